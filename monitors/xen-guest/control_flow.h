// Where an honest Xen leaves the plain pattern of calls to entries and returns to callers. It has
// no threads: each CPU has one stack, and a context switch empties it.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "monitors/control-flow/kernel_flow.h"
#include "monitors/xen-guest/cpu_areas.h"

namespace monitors::xen_guest {

class ControlFlow final : public KernelFlow {
 public:
  ControlFlow(Hardware& hardware, GuestOs& os, const CpuAreas& areas);

  bool may_call(std::span<const sva::Frame> frames, sva::Virtual from,
                sva::Virtual target) const override;
  sva::VirtualRange retpolines() const override;
  sva::Register retpoline_register(sva::Virtual address) const override;
  std::vector<sva::Virtual> thread_switches() const override { return {}; }
  std::vector<sva::Virtual> stack_resets() const override;
  std::optional<std::size_t> frames_ended(std::span<const sva::Frame> frames, sva::Virtual slot,
                                          sva::Virtual target) const override;
  Resumption resumption(const sva::Frame& interrupt, sva::Virtual target,
                        sva::Virtual stack) const override;

 private:
  Naming naming_of(const Symbol& symbol, bool in_image) const override;
  std::vector<Fixup> image_fixups() const override;
  std::vector<Fixup> module_fixups(const LoadedModule& /*module*/) const override { return {}; }
  std::vector<sva::Virtual> thread_stacks() const override { return {}; }

  bool starts_with_endbr(std::optional<sva::Virtual> address) const;

  const CpuAreas& areas_;
  std::array<std::optional<sva::Virtual>, sva::kR15 + 1> thunks_;  // by register
  sva::VirtualRange entry_code_;
  std::optional<sva::Virtual> idle_loop_;
  std::optional<sva::Virtual> exception_handler_;
};

}  // namespace monitors::xen_guest
