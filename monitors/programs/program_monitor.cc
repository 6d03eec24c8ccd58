#include "monitors/programs/program_monitor.h"

#include <cstddef>
#include <new>
#include <utility>

#include "cpu-model/cache.h"

namespace monitors {
namespace {

constexpr std::uint8_t kPageFault = 14;

// Each system call has them copied four times, which leaves no time to convert them too.
#define SVA_SAME_PLACE(ours, theirs) \
  static_assert(offsetof(sva::ThreadRegisters, ours) == offsetof(cpu::ThreadRegisters, theirs))
SVA_SAME_PLACE(general, general);
SVA_SAME_PLACE(rip, rip);
SVA_SAME_PLACE(flags, rflags);
SVA_SAME_PLACE(fs_base, fs_base);
SVA_SAME_PLACE(gs_base, gs_base);
#undef SVA_SAME_PLACE
static_assert(sizeof(sva::ThreadRegisters) == sizeof(cpu::ThreadRegisters));

sva::Virtual ours(cpu::Virtual address) {
  return sva::Virtual(address.value());
}

cpu::Physical theirs(sva::Physical address) {
  return cpu::Physical(address.value());
}

struct NoKeys final : sva::Keys {
  using Bytes = std::span<const std::byte>;
  std::optional<sva::ProgramKeys> open(Bytes /*manifest*/, Bytes /*envelope*/) override {
    return {};
  }
  std::optional<sva::Key> derive(Bytes /*purpose*/) override { return {}; }
};

class ProgramMonitor final : public sva::Programs {
 public:
  ProgramMonitor(Hardware& hardware, GuestOs& os, Protection& protection)
      : hardware_(hardware),
        guest_(os),
        os_(os.program_os()),
        protection_(protection),
        hooks_(hardware) {}
  ~ProgramMonitor() override {
    if (listener_ == nullptr) return;
    guest_.set_ghost_frames({});
    protection_.keeper = nullptr;
  }
  ProgramMonitor(const ProgramMonitor&) = delete;
  ProgramMonitor& operator=(const ProgramMonitor&) = delete;

  void listen(sva::ProgramListener& listener) override {
    if (protection_.keeper != nullptr) {
      throw sva::CannotArm("another policy already stands between programs and the kernel");
    }
    listener_ = &listener;
    protection_.keeper = &listener;
    os_->follow(hooks_, listener);
    hooks_.probe_crossings([this](const cpu::Crossing& crossing) {
      crossing_cpu_ = crossing.cpu;
      has_registers_ = false;
      on_crossing(crossing);
      crossing_cpu_.reset();
    });
    using Access = const emulator::MemoryAccess&;
    watcher_ = hooks_.add_watcher(
        {.allow = [&listener](Access access) { return listener.allows(for_policies(access)); },
         .redact = [&listener](Access /*read*/,
                               std::span<std::byte> data) { listener.redact(data); },
         .ignores = [&listener](Access access) { return listener.ignores(for_policies(access)); },
         .yields_to_owner = true});
    guest_.set_ghost_frames(
        {.contains =
             [&listener](sva::Physical address) { return listener.is_ghost(address.page()); },
         .is_granted =
             [&listener](const sva::MemoryAccess& access) { return listener.is_granted(access); }});
  }

  sva::ProgramListener* keeper() const override { return protection_.keeper; }

  void follow_pages() override {
    if (std::exchange(follows_pages_, true)) return;
    hooks_.vet([this](cpu::MappingUse& use) { return on_use(use); }, cpu::VmxContext::kAny);
    if (habits().has_copy_routine) return;
    hooks_.probe_interrupts([this](const sva::InterruptTransfer& transfer) {
      if (transfer.vector == kPageFault) listener_->on_page_fault(sva::Virtual(running().cr2));
      return sva::Verdict::allow();
    });
  }

  const sva::CallConventions& conventions() const override { return os_->conventions(); }
  sva::PagingHabits habits() const override { return os_->habits(); }
  const std::vector<std::string>& chosen_paths() const override {
    return protection_.options().paths;
  }
  std::span<const std::byte> pin_of(const std::string& path) const override {
    const auto& pins = protection_.options().pins;
    const auto pin = pins.find(path);
    return pin == pins.end() ? std::span<const std::byte>() : pin->second;
  }
  sva::Keys& keys() override {
    static NoKeys none;
    return protection_.options().keys ? *protection_.options().keys : none;
  }
  std::vector<std::byte> lent_code() const override { return os_->lent_code(); }
  void note_protected(std::string_view cause, const std::vector<std::string>& paths) override {
    const std::optional<sva::Process> process = guest_.current_process();
    const std::string path = program_path();
    protection_.note({.instruction = hardware_.position(),
                      .pid = process ? std::optional(process->pid) : std::nullopt,
                      .process = process ? process->name : "",
                      .path = path.empty() && !paths.empty() ? paths.front() : path,
                      .cause = std::string(cause)},
                     paths);
  }
  std::array<std::byte, 32> secret() const override { return protection_.options().secret; }

  unsigned cpu() const override { return crossing_cpu_ ? *crossing_cpu_ : hardware_.running(); }
  sva::Physical root() const override { return os_->space_of(root_of(running().cr3)); }
  sva::ThreadName thread() const override { return os_->thread(running()); }
  bool runs_64_bit_code() const override { return running().in_64_bit_code; }
  bool runs_copy_routine() const override { return os_->runs_copy_routine(); }
  std::string program_path() const override { return os_->program_path(); }
  sva::VirtualRange argument_bytes() const override { return os_->argument_bytes(); }

  sva::ThreadRegisters registers() const override {
    const cpu::Registers& all = running();
    return {.general = all.general,
            .rip = ours(all.rip),
            .flags = all.rflags,
            .fs_base = ours(all.fs_base),
            .gs_base = ours(all.gs_base)};
  }

  void set_registers(const sva::ThreadRegisters& registers) override {
    has_registers_ = false;
    hardware_.set_registers(reinterpret_cast<const cpu::ThreadRegisters&>(registers));
  }
  void save_thread(sva::ThreadRegisters& registers, sva::VectorRegisters& vectors) override {
    hardware_.save_thread(reinterpret_cast<cpu::ThreadRegisters&>(registers), vectors);
  }
  void load_thread(const sva::ThreadRegisters& registers,
                   const sva::VectorRegisters& vectors) override {
    has_registers_ = false;
    hardware_.load_thread(reinterpret_cast<const cpu::ThreadRegisters&>(registers), vectors);
  }

  sva::VectorRegisters vector_registers() const override { return hardware_.vector_state(); }
  void set_owner(unsigned cpu, sva::Owner owner) override {
    hardware_.set_owner(cpu, static_cast<cpu::Owner>(owner));
  }

  // No CPU model has five levels.
  std::optional<sva::UserMapping> mapping(sva::Physical root, sva::Virtual address) const override {
    const auto found =
        AddressSpace(hardware_, AddressSpace::Paging::kFourLevel, root).look_up(address);
    if (!found) return std::nullopt;
    return sva::UserMapping{.frame = found->address.page(),
                            .is_writable = found->rights.writable,
                            .is_dirty = found->is_dirty};
  }

  std::span<const std::byte> contents(sva::Physical frame) const override {
    return hardware_.memory().view(theirs(frame), sva::kPageSize);
  }
  void write(sva::Physical address, std::span<const std::byte> data) override {
    hardware_.memory().poke(theirs(address), data);
    if (cpu::Cache* cache = hardware_.cache()) cache->use_as_trusted(theirs(address), data.size());
  }

  void guard(sva::Physical frame, Guard guard) override {
    using enum emulator::Watch;
    constexpr std::array kWatches = {kNothing, kWrites, kReadsAndWrites};
    hardware_.memory().watch(watcher_, theirs(frame), sva::kPageSize,
                             kWatches.at(static_cast<std::size_t>(guard)));
  }
  void drop_guards() override { hardware_.memory().unwatch_all(watcher_); }

  void recheck(sva::Physical frame) override {
    hardware_.recheck_mappings(theirs(frame), sva::kPageSize, cpu::Privilege::kUser);
  }
  void recheck_all(sva::Privilege privilege) override {
    hardware_.recheck_mappings(cpu::Physical(), ~std::uint64_t{0},
                               static_cast<cpu::Privilege>(privilege));
  }

 private:
  // A crossing asks several times, and nothing but the listener changes them meanwhile.
  const cpu::Registers& running() const {
    // In place: a copy would have to wait for the stores that it reads.
    if (!crossing_cpu_ || !has_registers_)
      new (&registers_) cpu::Registers(hardware_.registers(cpu()));
    has_registers_ = true;
    return registers_;
  }

  void on_crossing(const cpu::Crossing& crossing) {
    using Road = sva::KernelEntry::Road;
    switch (crossing.kind) {
      case cpu::Crossing::Kind::kToUser:
        return listener_->on_user_return();
      case cpu::Crossing::Kind::kSystemCall:
        return listener_->on_kernel_entry({.road = Road::kSystemCall});
      case cpu::Crossing::Kind::kInterrupt:
        return listener_->on_kernel_entry(
            {.road = Road::kInterrupt, .code = ours(crossing.code), .stack = ours(crossing.stack)});
      case cpu::Crossing::Kind::kSuspension:
        return listener_->on_kernel_entry({.road = Road::kSuspension});
      case cpu::Crossing::Kind::kOther:
        return listener_->on_kernel_entry({.road = Road::kOther});
    }
  }

  cpu::Verdict on_use(cpu::MappingUse& use) {
    const bool is_user_page = use.user_page && !use.in_vmx_guest;
    sva::PageUse shown = {
        .page = ours(use.page),
        .frame = sva::Physical(use.frame.value()),
        .root = is_user_page ? os_->space_of(root_of(use.root.value())) : sva::Physical(),
        .access = use.access == cpu::Access::kWrite ? sva::Access::kWrite : sva::Access::kRead,
        .is_fetch = use.access == cpu::Access::kFetch,
        .is_user_page = is_user_page,
        .by_owner = use.by_owner,
        .is_fresh = !use.entries.empty()};
    const sva::Verdict verdict = listener_->on_page_use(shown);
    use.frame = theirs(shown.frame);
    use.is_owned = shown.is_owned;
    use.is_settled = shown.is_settled && os_->space_follows_from_root();
    return shown.is_refused ? cpu::Verdict::kFault : static_cast<cpu::Verdict>(verdict.code());
  }

  Hardware& hardware_;
  GuestOs& guest_;
  std::unique_ptr<ProgramOs> os_;
  Protection& protection_;
  sva::ProgramListener* listener_ = nullptr;
  emulator::WatcherId watcher_ = {};
  bool follows_pages_ = false;
  std::optional<cpu::CpuIndex> crossing_cpu_;
  mutable bool has_registers_ = false;
  mutable cpu::Registers registers_ = {};
  Hooks hooks_;
};

}  // namespace

std::unique_ptr<sva::Programs> monitor_programs(Hardware& hardware, GuestOs& os,
                                                Protection& protection) {
  return std::make_unique<ProgramMonitor>(hardware, os, protection);
}

}  // namespace monitors
