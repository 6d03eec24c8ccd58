#include "monitors/devices/device_hooks.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace monitors {
namespace {

#define SVA_SAME_ROUTE(name) \
  static_assert(static_cast<int>(sva::Route::name) == static_cast<int>(emulator::DmaRoute::name))
SVA_SAME_ROUTE(kUntranslated);
SVA_SAME_ROUTE(kPassedThrough);
SVA_SAME_ROUTE(kWalked);
SVA_SAME_ROUTE(kCached);
SVA_SAME_ROUTE(kIommuTable);
#undef SVA_SAME_ROUTE

// Each is entered before its kernel switches the IOMMU off for good.
std::vector<std::string_view> shutdown_routines(Os os) {
  switch (os) {
    case Os::kLinux:
      return {"native_machine_shutdown"};
    case Os::kFreeBsd:
      return {"kern_reboot"};
    case Os::kXen:
      return {"acpi_enter_sleep", "machine_halt", "machine_restart"};
  }
  return {};
}

std::uint64_t key_of(unsigned device, unsigned job) {
  return std::uint64_t{device} << 16 | job;
}

sva::Transfer transfer_of(const emulator::DmaAccess& access) {
  const cpu::Requester who = {cpu::Requester::Kind::kDevice, static_cast<unsigned>(access.device)};
  return {.access = for_policies({who, access.access, access.address, access.bytes}),
          .bus_address = sva::BusAddress(access.bus_address.value()),
          .route = static_cast<sva::Route>(access.route),
          .job = static_cast<std::uint16_t>(access.job)};
}

std::optional<sva::Physical> table_of(emulator::TranslationRoot root) {
  return root ? std::optional(sva::Physical(root->value())) : std::nullopt;
}

}  // namespace

DeviceHooks::DeviceHooks(Hardware& hardware, GuestOs& os)
    : hardware_(hardware), os_(os), vmx_(hardware), hooks_(hardware) {
  os.page_tables().follow();
  inspectors_.push_back(hardware.dma().add_inspector(
      {.begun = [this](emulator::DeviceId device, emulator::DmaJob job) {
        note_start(device, job);
      }}));
  for (const std::string_view routine : shutdown_routines(os.kernel().os())) {
    if (const auto entry = os.symbol(routine)) {
      hooks_.observe({.address = *entry, .privilege = sva::Privilege::kKernel},
                     [this](const sva::Instruction&) { is_shutting_down_ = true; });
    }
  }
}

DeviceHooks::~DeviceHooks() {
  for (const auto inspector : inspectors_) {
    hardware_.dma().remove_inspector(inspector);
  }
}

void DeviceHooks::vet_transfers(std::function<sva::Verdict(const sva::Transfer&)> vetter) {
  inspectors_.push_back(hardware_.dma().add_inspector(
      {.allow = [vetter = std::move(vetter)](const emulator::DmaAccess& access) {
        return vetter(transfer_of(access)).allows();
      }}));
}

void DeviceHooks::vet_root_changes(std::function<sva::Verdict(const sva::RootChange&)> vetter) {
  using Root = emulator::TranslationRoot;
  inspectors_.push_back(hardware_.dma().add_inspector(
      {.allow_root = [vetter = std::move(vetter)](Root before, Root after) {
        return vetter({.before = table_of(before), .after = table_of(after)}).allows();
      }}));
}

void DeviceHooks::note_start(emulator::DeviceId device, emulator::DmaJob job) {
  const cpu::CpuIndex cpu = hardware_.running();
  Start start = {.position = hardware_.position(),
                 .instruction = sva::Virtual(hardware_.registers(cpu).rip.value()),
                 .cpu = cpu};
  if (const auto process = os_.current_process()) {
    start.has_process = 1;
    start.pid = process->pid;
    process->name.copy(start.process.data(), start.process.size());
  }
  starts_[key_of(static_cast<unsigned>(device), static_cast<unsigned>(job))] = start;
}

std::string DeviceHooks::name_of(const sva::Transfer& transfer) const {
  return hardware_.dma().name_of(static_cast<emulator::DeviceId>(transfer.access.requester));
}

sva::Origin DeviceHooks::origin_of(const sva::Transfer& transfer) const {
  const auto found = starts_.find(key_of(transfer.access.requester, transfer.job));
  if (found == starts_.end()) {
    return {.position = hardware_.position()};
  }
  const Start& start = found->second;
  // Code that has come to that address since must not take the blame, or lend its exceptions.
  const Region* region = os_.map().region_at(start.instruction);
  const bool is_gone = region != nullptr && region->added_at > start.position;
  sva::Origin origin = {.position = start.position,
                        .instruction = is_gone ? sva::Virtual() : start.instruction,
                        .cpu = start.cpu};
  if (start.has_process != 0) {
    origin.process = {.pid = start.pid,
                      .name = {start.process.begin(), std::ranges::find(start.process, '\0')}};
  }
  return origin;
}

bool DeviceHooks::is_stale(const sva::Transfer& transfer) const {
  return hardware_.dma().is_stale(
      {.device = static_cast<emulator::DeviceId>(transfer.access.requester),
       .job = emulator::DmaJob{transfer.job},
       .access = static_cast<cpu::Access>(transfer.access.access),
       .bus_address = emulator::BusAddress(transfer.bus_address.value()),
       .route = static_cast<emulator::DmaRoute>(transfer.route),
       .address = cpu::Physical(transfer.access.bytes.first.value())});
}

// A root is freed with its user half emptied, but its kernel half as it was. The next owner may
// overwrite just the first, so only an entry that leads to a known table is a sign of life.
bool DeviceHooks::holds_live_page_table(sva::Physical frame) const {
  constexpr unsigned kRootLevel = 4;
  for (cpu::CpuIndex cpu = 0; cpu < hardware_.cpu_count(); ++cpu) {
    const cpu::Registers registers = hardware_.registers(cpu);
    if (!registers.in_vmx_guest && root_of(registers.cr3) == frame.page()) {
      return true;
    }
  }
  const PageTables& tables = os_.page_tables();
  const unsigned level = tables.level_of(frame);
  if (level != kRootLevel || tables.is_kernel_root(frame)) {
    return level != 0;
  }
  using UserHalf = std::array<std::uint64_t, 256>;
  return std::ranges::any_of(
      os_.read<UserHalf>(frame.page()).value_or(UserHalf()), [&tables](std::uint64_t entry) {
        return (entry & 1) != 0 && tables.level_of(root_of(entry)) == kRootLevel - 1;
      });
}

void DeviceHooks::visit(sva::StateVisitor& visitor) {
  struct Saved {
    std::uint64_t key;
    Start start;
  };
  std::vector<Saved> all;
  for (const auto& [key, start] : starts_) {
    all.push_back({key, start});
  }
  visitor.field("starts", all);
  starts_.clear();
  for (const Saved& saved : all) {
    starts_.emplace(saved.key, saved.start);
  }
  visitor.field("shutting down", is_shutting_down_);
  vmx_.visit(visitor);
}

}  // namespace monitors
