#include "monitors/recognition.h"

#include <algorithm>
#include <array>
#include <utility>

#include "monitors/freebsd-guest/adapter.h"
#include "monitors/freebsd-guest/discovery.h"
#include "monitors/linux-guest/adapter.h"
#include "monitors/linux-guest/discovery.h"
#include "monitors/xen-guest/adapter.h"
#include "monitors/xen-guest/discovery.h"

namespace monitors {
namespace {

struct KnownOs {
  Os os;
  // The symbols that the kernel itself holds, with its types if it has them.
  std::optional<KernelFacts> (*discover)(const AddressSpace& space, const sva::Instruction& write);
  std::unique_ptr<GuestOs> (*make_adapter)(Hardware&, const Kernel&, GuestEvents);
  bool is_randomised;  // then LSTAR holds its landmark
  std::string_view release_symbol;
  std::string_view release_prefix;
};

constexpr std::array kKnown = {
    KnownOs{Os::kFreeBsd, freebsd_guest::discover, freebsd_guest::make_adapter, false, "osrelease",
            ""},
    KnownOs{Os::kXen, xen_guest::discover, xen_guest::make_adapter, false, "", ""},
    KnownOs{Os::kLinux, linux_guest::discover, linux_guest::make_adapter, true, "linux_banner",
            "Linux version "},
};

std::optional<KernelFacts> facts_from(const SymbolFile& file, const KnownOs& known,
                                      const AddressSpace& space, const sva::Instruction& write) {
  const auto landmark = file.symbols().find(landmark_of(known.os));
  if (file.is_module() || !landmark) {
    return std::nullopt;
  }
  const std::uint64_t slide = known.is_randomised ? sva::Virtual(write.target) - *landmark : 0;
  std::vector<std::byte> id(file.build_id().bytes.size());
  if (id.empty() || !space.read(file.build_id().address + slide, id) ||
      id != file.build_id().bytes) {
    return std::nullopt;
  }
  std::vector<Symbol> symbols = file.symbols().all();
  for (Symbol& symbol : symbols) {
    // The rest are constants, and offsets in per-CPU areas.
    symbol.address = symbol.address + (in_upper_half(symbol.address) ? slide : 0);
  }
  return KernelFacts{.symbols = SymbolTable(symbols)};
}

std::vector<char> read_release(const KnownOs& known, const SymbolTable& symbols,
                               const AddressSpace& space) {
  constexpr std::size_t kMaxSize = 80;
  const auto address = symbols.find(known.release_symbol);
  const std::string text = address ? space.read_text(*address, kMaxSize).value_or("") : "";
  if (known.release_symbol.empty() || !text.starts_with(known.release_prefix)) {
    return {};
  }
  const auto first = text.begin() + static_cast<std::ptrdiff_t>(known.release_prefix.size());
  return {first, std::find_if(first, text.end(), [](char c) { return c <= ' ' || c > '~'; })};
}

}  // namespace

std::unique_ptr<Kernel> recognise(const Hardware& hardware, const sva::Instruction& write,
                                  const SymbolFiles& files) {
  const AddressSpace space(hardware, hardware.registers(write.cpu));
  for (const KnownOs& known : kKnown) {
    std::optional<KernelFacts> facts;
    for (const SymbolFile& file : files) {
      facts = facts ? std::move(facts) : facts_from(file, known, space, write);
    }
    facts = facts ? std::move(facts) : known.discover(space, write);
    const auto anchor = facts ? facts->symbols.find(landmark_of(known.os)) : std::nullopt;
    if (const auto physical = anchor ? space.translate(*anchor) : std::nullopt) {
      facts->os = known.os;
      facts->anchor = *anchor;
      facts->physical_anchor = *physical;
      facts->release = read_release(known, facts->symbols, space);
      facts->found_at = hardware.position();
      return std::make_unique<Kernel>(std::move(*facts), files, hardware);
    }
  }
  return nullptr;
}

std::unique_ptr<GuestOs> make_adapter(Hardware& hardware, const Kernel& kernel,
                                      GuestEvents events) {
  return std::ranges::find(kKnown, kernel.os(), &KnownOs::os)
      ->make_adapter(hardware, kernel, std::move(events));
}

}  // namespace monitors
