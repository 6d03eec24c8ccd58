// The PC: processors, memory, devices and virtual time, with a guest loaded and ready to run.
// One machine can be alive in a process at a time, and every call belongs on one thread.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cpu-model/clock.h"
#include "cpu-model/processors.h"
#include "cpu-model/state_visitor.h"
#include "emulator/boot/boot_module.h"
#include "emulator/disks/open_disk.h"
#include "emulator/disks/share.h"
#include "emulator/input/console.h"
#include "emulator/input/journal.h"
#include "emulator/input/network_options.h"
#include "emulator/memory/gate.h"
#include "emulator/outcome.h"
#include "emulator/seed.h"
#include "emulator/state/sections.h"

namespace emulator {

class DmaGate;

// Goes up whenever equal images, options and inputs would no longer give an equal run.
inline constexpr unsigned kMachineRevision = 2;

inline constexpr std::uint64_t kMinMemory = std::uint64_t{2} << 20;
inline constexpr std::uint64_t kMaxMemory = std::uint64_t{16} << 30;
inline constexpr std::size_t kMaxDisks = 16;
inline constexpr std::size_t kMaxDevices = 4;
inline constexpr std::array<std::string_view, 1> kDeviceNames = {"edu"};
// 2025-01-01 00:00:00 UTC
inline constexpr std::chrono::sys_seconds kSeededStartTime{std::chrono::seconds(1735689600)};

struct MachineOptions {
  std::filesystem::path kernel = {};     // Linux bzImage, PVH ELF or Multiboot ELF, told by content
  std::filesystem::path initrd = {};     // empty for none
  std::string command_line = {};         // passed on as it is
  std::vector<BootModule> modules = {};  // not for a bzImage; the initrd follows them
  // A disk or CD that the firmware boots, in place of those four.
  std::filesystem::path guest = {};
  std::filesystem::path firmware = "/usr/share/seabios/bios-256k.bin";
  std::vector<std::filesystem::path> disks = {};  // virtio, with either kind of boot
  DiskOptions disk_options = {};
  // From make_share_image, or null for no such disk. A saved state holds none of it, and loads into
  // a machine with any other image: the guest sees that one once it mounts the disk again.
  ShareImage share = nullptr;
  std::optional<NetworkOptions> net = std::nullopt;
  std::vector<std::string> devices = {};  // further cards, each one of kDeviceNames
  bool iommu = false;
  ConsoleChoice console = ConsoleChoice::kAuto;
  std::uint64_t memory_bytes = std::uint64_t{1} << 30;
  cpu::ProcessorOptions processors = {};
  Seed seed = {};
  std::chrono::sys_seconds start_time = kSeededStartTime;  // of the real-time clock
  bool resuming = false;  // a saved state will be loaded, so no kernel is

  // A number fixes both `seed` and `start_time`. Without one, both come from the host.
  void set_seed(std::optional<std::uint64_t> number);
};

struct RunOptions {
  // Takes the guest's output and gives its input. Null: output is only observed, and none is typed.
  Console* console = nullptr;
  // Is given every input from the host before the guest sees it.
  JournalSink* record = nullptr;
  // Replaces the console's input and pacing. It must start with the first entry that this machine
  // has not seen. A mismatch throws ReplayDiverged.
  JournalSource* replay = nullptr;
  // In host time, from the start of the call.
  std::optional<std::chrono::duration<double>> timeout = std::nullopt;
  // Called between steps, about every million of them and while the guest idles: for progress
  // reports and periodic commits. It must not change the guest.
  std::function<void()> heartbeat = nullptr;
};

class Machine {
 public:
  // Throws InputError for a bad option or image.
  explicit Machine(const MachineOptions& options);
  ~Machine();

  // Binds the forwarded ports, if there are any, or throws InputError. The first run that is not a
  // replay does so otherwise; a machine that only replays opens no socket.
  void open_network();

  // Runs until the guest ends or is stopped. After a timeout, an interruption or a requested stop,
  // another call carries on; any other outcome is final. Exceptions from probes, watchers and the
  // journal pass through.
  Outcome run(const RunOptions& options = {});
  // The same, but pauses and gives nothing on reaching `position`. The guest cannot tell.
  std::optional<Outcome> run_until(cpu::Steps position, const RunOptions& options = {});
  // Ends the run once the step in progress completes. Safe from probes, watchers and observers.
  // The first reason stands.
  void request_stop(std::string reason);
  // Makes `run_until` give nothing once the step in progress completes. As safe, and never
  // recorded.
  void pause();
  // For good, by the guest's own doing.
  bool has_ended() const;
  // Of the last run, if it has ended.
  const std::optional<Outcome>& outcome() const;

  cpu::Steps position() const;
  cpu::Time now() const;
  cpu::Processors& processors();
  MemoryGate& memory();
  DmaGate& dma();

  // Sees the guest's console output, during the step that sends it, or a little later if it is
  // on the screen.
  void observe_output(std::function<void(std::string_view)> observer);
  // Calls `due` between two steps each time the position reaches a multiple of `interval`. Unlike
  // a timer this is no part of the machine's state, so observers may use it.
  void every(cpu::Steps interval, std::function<void()> due);

  // The rest is for use between steps only.

  Sections& sections();
  // Adds state of an upper room to `save` and `load`, under a unique name. Digests leave it out.
  void add_section(std::string name, std::function<void(cpu::StateVisitor&)> visit);
  std::vector<std::byte> save();
  // Takes what a machine with the same memory size, processors, firmware and disks saved, or throws
  // InputError. An added section that only one side knows is passed over.
  void load(std::span<const std::byte> saved);
  // Of RAM, processors and devices: 32 hex digits.
  std::string state_digest();

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace emulator
