#include "policies/mmu/writes.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <string>

#include "policies/mmu/reports.h"

namespace policies::mmu_rules {

void Writes::guard_code() {
  guest_.require(sva::Knowledge::kImageCode);
  context_.watch(
      sva::FrameType::kCode, sva::Access::kWrite, [this](const sva::MemoryAccess& write) {
        if (guest_.is_kernel_patching(write)) {
          return sva::Verdict::allow();
        }
        const sva::Virtual address = guest_.trusted_address(write.bytes.first).value();
        return deny_write(context_, "code-write", write, address, place(guest_, address));
      });
}

void Writes::guard_read_only_data() {
  guest_.require(sva::Knowledge::kImageReadOnlyData);
  context_.watch(
      sva::FrameType::kReadOnlyData, sva::Access::kWrite, [this](const sva::MemoryAccess& write) {
        const sva::Virtual address = guest_.trusted_address(write.bytes.first).value();
        // The more exact rule has it.
        const bool is_system_call =
            std::ranges::any_of(system_calls_.fixed, [&](sva::VirtualRange fixed) {
              return fixed.contains({.first = address, .size = write.bytes.size});
            });
        return is_system_call
                   ? sva::Verdict::allow()
                   : deny_write(context_, "rodata-write", write, address, place(guest_, address));
      });
}

void Writes::guard_system_calls() {
  system_calls_ = guest_.system_call_table();
  std::set<sva::Virtual> pages;
  for (const sva::VirtualRange fixed : system_calls_.fixed) {
    for (sva::Virtual page = fixed.first.page(); page < fixed.first + fixed.size;
         page = page + sva::kPageSize) {
      pages.insert(page);
    }
  }
  for (const sva::Virtual page : pages) {
    watch({.first = page, .size = sva::kPageSize}, [this](const sva::MemoryAccess& write,
                                                          sva::Virtual address) {
      const auto changed = fixed_byte_changed(write, address);
      if (!changed) {
        return sva::Verdict::allow();
      }
      const std::uint64_t number = (*changed - system_calls_.first) / system_calls_.entry_size;
      return deny_write(context_, "syscall-table", write, address,
                        number < system_calls_.count
                            ? "the entry of system call " + std::to_string(number)
                            : place(guest_, address));
    });
  }
}

void Writes::guard_gates() {
  constexpr std::uint32_t kMostCpus = 64;
  const sva::VirtualRange common = guest_.interrupt_table();
  guard_gates(common);
  for (std::uint32_t cpu = 0; cpu < kMostCpus; ++cpu) {
    if (const auto own = guest_.own_interrupt_table(cpu); own && own != common) {
      guard_gates(*own);
    }
  }
}

void Writes::guard_gates(sva::VirtualRange gates) {
  if (gates.first.value() % sizeof(sva::Gate) != 0) {
    throw sva::CannotArm("the gates of the interrupt table are not aligned");
  }
  for (const sva::Virtual end : {gates.first, gates.first + (gates.size - 1)}) {
    gate_frames_.push_back(guest_.trusted_frame(end.page()).value());
  }
  watch(gates, [this, gates](const sva::MemoryAccess& write, sva::Virtual address) {
    return vet_gates(gates, write, address);
  });
}

void Writes::watch(
    sva::VirtualRange bytes,
    const std::function<sva::Verdict(const sva::MemoryAccess&, sva::Virtual)>& watcher) {
  while (bytes.size > 0) {
    const std::uint64_t size = std::min(bytes.size, sva::kPageSize - bytes.first.page_offset());
    context_.watch({.first = guest_.trusted_frame(bytes.first).value(), .size = size},
                   sva::Access::kWrite,
                   [page = bytes.first.page(), watcher](const sva::MemoryAccess& write) {
                     return watcher(write, page + write.bytes.first.page_offset());
                   });
    bytes = {.first = bytes.first + size, .size = bytes.size - size};
  }
}

std::optional<sva::Virtual> Writes::fixed_byte_changed(const sva::MemoryAccess& write,
                                                       sva::Virtual address) const {
  const sva::VirtualRange written = {.first = address, .size = write.bytes.size};
  for (const sva::VirtualRange fixed : system_calls_.fixed) {
    if (!fixed.contains(written.first) && !written.contains(fixed.first)) {
      continue;
    }
    for (std::uint64_t i = 0; i < written.size; ++i) {
      if (fixed.contains(address + i) &&
          guest_.read<std::byte>(write.bytes.first + i) != write.data[i]) {
        return address + i;
      }
    }
  }
  return std::nullopt;
}

sva::Verdict Writes::vet_gates(sva::VirtualRange gates, const sva::MemoryAccess& write,
                               sva::Virtual address) const {
  using Page = std::array<sva::Gate, sva::kPageSize / sizeof(sva::Gate)>;
  const Page before = guest_.read<Page>(write.bytes.first.page()).value_or(Page());
  Page after = before;
  std::ranges::copy(
      write.data, std::as_writable_bytes(std::span(after)).subspan(address.page_offset()).begin());
  for (std::size_t i = 0; i < after.size(); ++i) {
    const sva::Virtual gate = address.page() + (i * sizeof(sva::Gate));
    const auto vector = static_cast<unsigned>((gate - gates.first) / sizeof(sva::Gate));
    if (gates.contains(gate) && std::memcmp(&before[i], &after[i], sizeof(sva::Gate)) != 0 &&
        !guest_.is_honest_gate(vector, before[i], after[i])) {
      return deny_write(context_, "idt", write, address,
                        "the gate of vector " + std::to_string(vector));
    }
  }
  return sva::Verdict::allow();
}

}  // namespace policies::mmu_rules
