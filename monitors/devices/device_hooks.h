// One policy's hold on the DMA gate: the other side of sva::Devices.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "emulator/memory/dma_gate.h"
#include "monitors/devices/vmx_frames.h"
#include "monitors/guest_os.h"
#include "monitors/hooks.h"
#include "sva/devices.h"

namespace monitors {

class DeviceHooks final : public sva::Devices {
 public:
  DeviceHooks(Hardware& hardware, GuestOs& os);
  ~DeviceHooks() override;
  DeviceHooks(const DeviceHooks&) = delete;
  DeviceHooks& operator=(const DeviceHooks&) = delete;

  void vet_transfers(std::function<sva::Verdict(const sva::Transfer&)> vetter) override;
  void vet_root_changes(std::function<sva::Verdict(const sva::RootChange&)> vetter) override;
  std::string name_of(const sva::Transfer& transfer) const override;
  sva::Origin origin_of(const sva::Transfer& transfer) const override;
  bool is_stale(const sva::Transfer& transfer) const override;
  bool holds_live_page_table(sva::Physical frame) const override;
  bool holds_vmx_structure(sva::Physical frame) const override { return vmx_.holds(frame); }
  bool is_shutting_down() const override { return is_shutting_down_; }

  void visit(sva::StateVisitor& visitor);

 private:
  // An sva::Origin that can be saved.
  struct Start {
    cpu::Steps position = 0;
    sva::Virtual instruction;
    std::int64_t pid = 0;
    std::uint32_t cpu = 0;
    std::uint32_t has_process = 0;
    std::array<char, 32> process = {};
  };

  void note_start(emulator::DeviceId device, emulator::DmaJob job);

  Hardware& hardware_;
  GuestOs& os_;
  std::vector<emulator::DmaGate::InspectorId> inspectors_;
  std::map<std::uint64_t, Start> starts_;  // by device and job
  VmxFrames vmx_;
  bool is_shutting_down_ = false;
  Hooks hooks_;
};

}  // namespace monitors
