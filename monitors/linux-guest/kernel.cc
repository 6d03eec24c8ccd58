#include "monitors/linux-guest/kernel.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "monitors/linux-guest/kallsyms.h"

namespace monitors::linux_guest {
namespace {

// Read-only data, with the tables in it, follows the code. A distribution's is within 32 MiB.
constexpr std::size_t kSearchSize = std::size_t{128} << 20;
constexpr std::uint64_t kMaxSectionSize = std::uint64_t{1} << 30;

std::vector<std::byte> copy_while_mapped(const AddressSpace& space, sva::Virtual first) {
  std::vector<std::byte> copy;
  copy.reserve(kSearchSize);
  std::array<std::byte, sva::kPageSize> page = {};
  while (copy.size() < kSearchSize && space.read(first + copy.size(), page)) {
    copy.insert(copy.end(), page.begin(), page.end());
  }
  return copy;
}

}  // namespace

std::optional<Kernel> Kernel::discover(const AddressSpace& space, sva::Virtual system_call_entry) {
  const auto physical_entry = space.translate(system_call_entry);
  if (!physical_entry) {
    return std::nullopt;
  }
  const sva::Virtual first = system_call_entry.page();
  const std::vector<std::byte> image = copy_while_mapped(space, first);
  auto symbols = find_kallsyms(image, {.name = "entry_SYSCALL_64", .address = system_call_entry});
  if (!symbols) {
    return std::nullopt;
  }

  Kernel kernel;
  kernel.symbols_ = std::move(*symbols);
  kernel.entry_ = system_call_entry;
  kernel.physical_entry_ = *physical_entry;
  const auto btf_start = kernel.symbols_.find("__start_BTF");
  const auto btf_end = kernel.symbols_.find("__stop_BTF");
  if (btf_start && btf_end &&
      sva::VirtualRange{.first = first, .size = image.size()}.contains(
          {.first = *btf_start, .size = *btf_end - *btf_start})) {
    const auto btf = std::span(image).subspan(*btf_start - first, *btf_end - *btf_start);
    kernel.btf_.assign(btf.begin(), btf.end());
    kernel.types_ = BtfTypes::parse(btf);
  }
  return kernel;
}

std::optional<Field> Kernel::field(std::string_view structure, std::string_view path) const {
  return types_ ? types_->field(structure, path) : std::nullopt;
}

const BtfTypes& Kernel::types() const {
  if (!types_) {
    throw UnsupportedKernel(
        "the Linux kernel has no readable BTF (it needs CONFIG_DEBUG_INFO_BTF and "
        "CONFIG_KALLSYMS_ALL)");
  }
  return *types_;
}

sva::Virtual Kernel::symbol(std::string_view name) const {
  const auto address = symbols_.find(name);
  if (!address) {
    throw UnsupportedKernel(fmt::format("the Linux kernel has no symbol {}", name));
  }
  return *address;
}

std::uint64_t Kernel::offset(std::string_view structure, std::string_view path) const {
  const auto found = types().field(structure, path);
  if (!found) {
    throw UnsupportedKernel(fmt::format("the Linux kernel's {} has no field {}", structure, path));
  }
  return found->offset;
}

sva::VirtualRange Kernel::section(std::string_view first, std::string_view end) const {
  const sva::Virtual start = symbol(first);
  const std::uint64_t size = symbol(end) - start;
  if (size == 0 || size > kMaxSectionSize) {
    throw UnsupportedKernel(fmt::format("the Linux kernel's {} does not follow {}", end, first));
  }
  return {.first = start, .size = size};
}

void Kernel::visit(sva::StateVisitor& visitor) {
  symbols_.visit(visitor);
  visitor.field("btf", btf_);
  visitor.field("entry", entry_);
  visitor.field("physical entry", physical_entry_);
  if (visitor.loading()) {
    types_ = BtfTypes::parse(btf_);
  }
}

}  // namespace monitors::linux_guest
