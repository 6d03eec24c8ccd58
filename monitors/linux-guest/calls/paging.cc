#include "monitors/linux-guest/calls/paging.h"

#include <asm/unistd_64.h>
#include <linux/mman.h>

namespace monitors::linux_guest::calls {
namespace {

class Paging final : public sva::PagingCalls {
 public:
  std::optional<RightsChange> rights_in(const sva::GeneralRegisters& call) const override {
    const auto number = static_cast<std::uint32_t>(call[sva::kRax]);
    const sva::PageRights rights = {.is_readable = (call[sva::kRdx] & PROT_READ) != 0,
                                    .is_writable = (call[sva::kRdx] & PROT_WRITE) != 0,
                                    .is_executable = (call[sva::kRdx] & PROT_EXEC) != 0};
    if (number == __NR_mmap) return RightsChange{.pages = {}, .rights = rights};
    const sva::VirtualRange pages = {
        .first = sva::Virtual(call[sva::kRdi]),
        .size = sva::Virtual(call[sva::kRsi] + (sva::kPageSize - 1)).page().value()};
    if ((number != __NR_mprotect && number != __NR_pkey_mprotect) ||
        pages.first.page_offset() != 0 || !sva::kUserHalf.contains(pages)) {
      return std::nullopt;
    }
    return RightsChange{.pages = pages, .rights = rights};
  }

  sva::GeneralRegisters populate(sva::VirtualRange pages, sva::Access access) const override {
    sva::GeneralRegisters call = {};
    call[sva::kRax] = __NR_madvise;
    call[sva::kRdi] = pages.first.value();
    call[sva::kRsi] = pages.size;
    call[sva::kRdx] = access == sva::Access::kWrite ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    return call;
  }

  // The kernel reads the mask, and only then finds that it has not been told what to do with it.
  sva::GeneralRegisters grow_stack(sva::Virtual page) const override {
    sva::GeneralRegisters call = {};
    call[sva::kRax] = __NR_rt_sigprocmask;
    call[sva::kRdi] = ~std::uint64_t{0};
    call[sva::kRsi] = page.value();
    call[sva::kR10] = sizeof(std::uint64_t);
    return call;
  }
};

}  // namespace

const sva::PagingCalls& paging_calls() {
  static const Paging calls;
  return calls;
}

}  // namespace monitors::linux_guest::calls
