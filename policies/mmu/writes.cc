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
    watch_page(page, [this](const sva::MemoryAccess& write, sva::Virtual address) {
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

void Writes::guard_gates(sva::Virtual table) {
  if (table.page_offset() != 0) {
    throw sva::CannotArm("the interrupt table does not have a page to itself");
  }
  watch_page(table, [this](const sva::MemoryAccess& write, sva::Virtual address) {
    return vet_gates(write, address);
  });
  interrupt_table_ = table_pages_.back().frame;
}

void Writes::watch_page(
    sva::Virtual page,
    const std::function<sva::Verdict(const sva::MemoryAccess&, sva::Virtual)>& watcher) {
  const auto frame = guest_.translate(page);
  if (!frame) {
    throw sva::CannotArm("the table is not mapped");
  }
  table_pages_.push_back({.address = page, .frame = *frame});
  context_.watch({.first = *frame, .size = sva::kPageSize}, sva::Access::kWrite,
                 [page, watcher](const sva::MemoryAccess& write) {
                   return watcher(write, page + write.bytes.first.page_offset());
                 });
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

sva::Verdict Writes::vet_gates(const sva::MemoryAccess& write, sva::Virtual address) const {
  using Table = std::array<sva::Gate, sva::kPageSize / sizeof(sva::Gate)>;
  const Table before = guest_.read<Table>(write.bytes.first.page()).value_or(Table());
  Table after = before;
  std::ranges::copy(
      write.data, std::as_writable_bytes(std::span(after)).subspan(address.page_offset()).begin());
  for (unsigned vector = 0; vector < after.size(); ++vector) {
    if (std::memcmp(&before[vector], &after[vector], sizeof(sva::Gate)) != 0 &&
        !guest_.is_honest_gate(vector, before[vector], after[vector])) {
      return deny_write(context_, "idt", write, address,
                        "the gate of vector " + std::to_string(vector));
    }
  }
  return sva::Verdict::allow();
}

}  // namespace policies::mmu_rules
