#include "monitors/freebsd-guest/spaces.h"

#include <fmt/core.h>

#include <array>
#include <string_view>

namespace monitors::freebsd_guest {
namespace {

constexpr std::uint64_t kWord = sizeof(std::uint64_t);

std::uint64_t offset_of_word(const GuestOs& os, std::string_view structure, std::uint64_t word) {
  const sva::Virtual first = os.kernel().symbol(structure);
  const std::uint64_t size = os.kernel().symbols().lookup(structure).value_or(Symbol()).size;
  for (std::uint64_t offset = 0; word != 0 && offset + kWord <= size; offset += kWord) {
    if (os.read<std::uint64_t>(first + offset) == word) return offset;
  }
  throw sva::CannotArm(fmt::format("the kernel's {} does not lead to its page tables", structure));
}

// The entry's first load from the per-CPU area fetches the kernel's root.
std::uint64_t offset_of_roots(const GuestOs& os) {
  using Opcode = std::array<std::uint8_t, 5>;
  constexpr Opcode kLoadRaxFromGs = {0x65, 0x48, 0x8b, 0x04, 0x25};
  constexpr std::uint64_t kSearched = 64;
  const sva::Virtual entry = os.kernel().symbol("Xfast_syscall_pti");
  for (sva::Virtual next = entry; next < entry + kSearched; next = next + 1) {
    if (os.read<Opcode>(next) != kLoadRaxFromGs) continue;
    return os.read<std::uint32_t>(next + sizeof(Opcode)).value_or(0);
  }
  throw sva::CannotArm("the kernel's Xfast_syscall_pti does not load its page tables");
}

}  // namespace

Spaces::Spaces(const Hardware& hardware, const GuestOs& os) : hardware_(hardware), os_(os) {
  const Kernel& kernel = os.kernel();
  const std::uint64_t root = os.read<std::uint64_t>(kernel.symbol("KPML4phys")).value_or(0);
  space_in_process_ = offset_of_word(os, "proc0", kernel.symbol("vmspace0").value());
  root_in_space_ = offset_of_word(os, "vmspace0", root);
  root_in_pmap_ = offset_of_word(os, "kernel_pmap_store", root);
  if (os.read<std::uint32_t>(kernel.symbol("pti")) != 0U) roots_in_cpu_ = offset_of_roots(os);
}

sva::Physical Spaces::kernels_root(sva::Physical root) const {
  if (!roots_in_cpu_) return root;
  struct Roots {
    std::uint64_t kernel, user;
  };
  const auto roots =
      os_.read<Roots>(per_cpu_area(hardware_.registers(hardware_.running())) + *roots_in_cpu_);
  return roots && root_of(roots->user) == root ? root_of(roots->kernel) : root;
}

std::optional<sva::Physical> Spaces::root_of_process(sva::Virtual process) const {
  const auto space = os_.read<sva::Virtual>(process + space_in_process_);
  const auto root = space ? os_.read<std::uint64_t>(*space + root_in_space_) : std::nullopt;
  return root ? std::optional(root_of(*root)) : std::nullopt;
}

std::optional<sva::Physical> Spaces::root_of_pmap(sva::Virtual pmap) const {
  const auto root = os_.read<std::uint64_t>(pmap + root_in_pmap_);
  return root ? std::optional(root_of(*root)) : std::nullopt;
}

}  // namespace monitors::freebsd_guest
