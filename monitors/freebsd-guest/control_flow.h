// Where an honest FreeBSD leaves the plain pattern of calls to entries and returns to callers.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "monitors/control-flow/kernel_flow.h"

namespace monitors::freebsd_guest {

class ControlFlow final : public KernelFlow {
 public:
  ControlFlow(Hardware& hardware, GuestOs& os);

  bool may_call(std::span<const sva::Frame> frames, sva::Virtual from,
                sva::Virtual target) const override;
  bool may_jump(sva::Virtual from, sva::Virtual target) const override;
  sva::VirtualRange retpolines() const override { return {}; }
  std::optional<std::size_t> frames_ended(std::span<const sva::Frame> frames, sva::Virtual slot,
                                          sva::Virtual target) const override;
  Resumption resumption(const sva::Frame& interrupt, sva::Virtual target,
                        sva::Virtual stack) const override;

 private:
  Naming naming_of(const Symbol& symbol, bool in_image) const override;
  std::vector<Fixup> image_fixups() const override;
  std::vector<Fixup> module_fixups(const LoadedModule& module) const override;
  std::vector<sva::Virtual> thread_stacks() const override;

  std::optional<std::size_t> frames_ended_by_longjmp(std::span<const sva::Frame> frames,
                                                     sva::Virtual slot, sva::Virtual target) const;
  std::optional<std::size_t> frames_ended_by_filler(std::span<const sva::Frame> frames,
                                                    sva::Virtual slot, sva::Virtual target) const;

  std::optional<sva::Virtual> gates_;
  std::optional<sva::Virtual> call_trap_;
  std::optional<sva::Virtual> last_iret_;
  std::optional<sva::Virtual> setjmp_;
};

}  // namespace monitors::freebsd_guest
