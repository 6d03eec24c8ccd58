#include "monitors/linux-guest/discovery.h"

#include <utility>

#include "emulator/bytes.h"
#include "monitors/linux-guest/kallsyms.h"

namespace monitors::linux_guest {
namespace {

// Read-only data, with the tables in it, follows the code. A distribution's is within 32 MiB.
constexpr std::size_t kSearchSize = std::size_t{128} << 20;

}  // namespace

std::optional<KernelFacts> discover(const AddressSpace& space, const sva::Instruction& write) {
  const sva::Virtual entry(write.target);
  const std::vector<std::byte> image = space.copy_while_mapped(entry.page(), kSearchSize);
  auto symbols = find_kallsyms(image, {.name = landmark_of(Os::kLinux), .address = entry});
  if (!symbols) {
    return std::nullopt;
  }

  KernelFacts facts = {.symbols = std::move(*symbols)};
  const auto start = facts.symbols.find("__start_BTF");
  const auto end = facts.symbols.find("__stop_BTF");
  if (const auto btf = start && end ? emulator::slice(image, *start - entry.page(), *end - *start)
                                    : std::nullopt) {
    facts.btf.assign(btf->begin(), btf->end());
  }
  return facts;
}

}  // namespace monitors::linux_guest
