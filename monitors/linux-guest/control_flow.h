// Where an honest Linux leaves the plain pattern of calls to entries and returns to callers.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "monitors/control-flow/kernel_flow.h"
#include "monitors/linux-guest/generated_code.h"

namespace monitors::linux_guest {

class ControlFlow final : public KernelFlow {
 public:
  ControlFlow(Hardware& hardware, GuestOs& os);

  void visit(sva::StateVisitor& visitor) override;

  bool is_entry(sva::Virtual address) const override;
  bool may_call(std::span<const sva::Frame> frames, sva::Virtual from,
                sva::Virtual target) const override;
  bool may_jump(sva::Virtual from, sva::Virtual target) const override;
  bool is_thunk(sva::Virtual address) const override;
  sva::VirtualRange retpolines() const override { return retpolines_; }
  std::optional<std::size_t> frames_ended(std::span<const sva::Frame> frames, sva::Virtual slot,
                                          sva::Virtual target) const override;
  Resumption resumption(const sva::Frame& interrupt, sva::Virtual target,
                        sva::Virtual stack) const override;

 private:
  Naming naming_of(const Symbol& symbol, bool in_image) const override;
  std::vector<Fixup> image_fixups() const override;
  std::vector<Fixup> module_fixups(const LoadedModule& module) const override;
  std::vector<sva::Virtual> thread_stacks() const override;
  bool is_patch_target(sva::Virtual address) const override;
  void on_released(sva::VirtualRange code) override { generated_.forget(code); }

  bool is_tracing(const sva::Frame& frame) const;
  bool is_return_to(const sva::Frame& frame, sva::Virtual slot, sva::Virtual target) const;
  std::optional<std::size_t> frames_ended_by_tracer(std::span<const sva::Frame> frames,
                                                    sva::Virtual slot, sva::Virtual target) const;
  std::optional<std::size_t> frames_ended_by_throw(std::span<const sva::Frame> frames,
                                                   sva::Virtual slot, sva::Virtual target) const;
  bool is_fixup_in_generated_code(const sva::Frame& interrupt, sva::Virtual target) const;

  unsigned cpus_;
  sva::VirtualRange retpolines_;
  sva::VirtualRange entry_code_;
  std::string_view thread_start_;
  std::optional<sva::Virtual> gates_;
  std::optional<sva::Virtual> repeat_nmi_;
  std::optional<sva::Virtual> last_iret_;
  std::optional<sva::Virtual> protection_fault_;
  GeneratedCode generated_;
};

}  // namespace monitors::linux_guest
