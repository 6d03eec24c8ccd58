// The addresses come before the names, as 32-bit offsets from the start of Xen's own gigabyte.
#include "monitors/xen-guest/discovery.h"

#include <utility>

#include "emulator/bytes.h"
#include "monitors/symbols/compressed_names.h"

namespace monitors::xen_guest {
namespace {

// The part of every address space that Xen keeps for itself.
constexpr sva::VirtualRange kHypervisorHole = {.first = sva::Virtual(0xffff'8000'0000'0000),
                                               .size = std::uint64_t{1} << 43};
constexpr std::uint64_t kImageAlignment = std::uint64_t{1} << 30;
constexpr std::size_t kSearchSize = std::size_t{16} << 20;

std::optional<SymbolTable> with_addresses(const CompressedNames& names, emulator::ByteView image,
                                          sva::Virtual origin) {
  std::vector<Symbol> symbols = names.symbols;
  std::uint64_t entry = names.start - (symbols.size() * sizeof(std::uint32_t));
  sva::Virtual previous;
  for (Symbol& symbol : symbols) {
    const auto offset = emulator::read_at<std::uint32_t>(image, entry);
    if (!offset || origin + *offset < previous) {
      return std::nullopt;
    }
    previous = symbol.address = origin + *offset;
    // A static function is called "file.c#name".
    symbol.name.erase(0, symbol.name.rfind('#') + 1);
    entry += sizeof(std::uint32_t);
  }
  SymbolTable table(symbols);
  return table.find(landmark_of(Os::kXen)) ? std::optional(std::move(table)) : std::nullopt;
}

}  // namespace

// LSTAR gets a stub outside the image, so the search starts at the instruction that sets it.
std::optional<KernelFacts> discover(const AddressSpace& space, const sva::Instruction& write) {
  if (!kHypervisorHole.contains(write.address)) {
    return std::nullopt;
  }
  const sva::Virtual origin = write.address - (write.address.value() % kImageAlignment);
  const std::vector<std::byte> image = space.copy_while_mapped(write.address.page(), kSearchSize);
  auto symbols = find_compressed_names(
      image, sizeof(std::uint32_t),
      [&](const CompressedNames& names) { return with_addresses(names, image, origin); });
  return symbols ? std::optional(KernelFacts{.symbols = std::move(*symbols)}) : std::nullopt;
}

}  // namespace monitors::xen_guest
