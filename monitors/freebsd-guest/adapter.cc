#include "monitors/freebsd-guest/adapter.h"

#include <array>
#include <cstring>
#include <utility>

#include "monitors/files/freebsd/monitor.h"
#include "monitors/frames/frame_watch.h"
#include "monitors/freebsd-guest/control_flow.h"
#include "monitors/freebsd-guest/entry_points.h"
#include "monitors/freebsd-guest/programs.h"
#include "monitors/freebsd-guest/roads.h"
#include "monitors/freebsd-guest/structures.h"
#include "monitors/milestone.h"

namespace monitors::freebsd_guest {
namespace {

class Adapter final : public GuestOs {
 public:
  Adapter(Hardware& hardware, const Kernel& kernel, GuestEvents events)
      : GuestOs(hardware, kernel),
        events_(std::move(events)),
        image_(kernel.image_from("btext")),
        structures_(kernel, hardware),
        roads_(hardware, *this, structures_),
        control_flow_(hardware, *this),
        gates_(kernel),
        files_(freebsd_files::make_monitor(hardware, *this, events_)),
        patch_watch_(hardware, map(), sva::FrameType::kCode, sva::Access::kWrite,
                     [this](const sva::MemoryAccess& write) {
                       on_code_write(write);
                       return sva::Verdict::allow();
                     }),
        booted_(hardware, kernel, {"start_init"}, [this] { on_booted(); }),
        panicking_(hardware, kernel, {"vpanic"}),
        // By then it has printed its backtrace.
        panicked_(hardware, kernel, {"kdb_enter", "kern_reboot"}, events_.panicked, &panicking_) {}

  bool has_booted() const override { return booted_.is_reached(); }

  std::string why_not_booted() const override {
    return booted_.is_reachable() ? GuestOs::why_not_booted()
                                  : "the FreeBSD kernel has no symbol start_init";
  }

  void visit_own(sva::StateVisitor& visitor) override {
    visitor.field("kernel root", kernel_root_);
    structures_.visit(visitor);
    booted_.visit(visitor);
    panicking_.visit(visitor);
    panicked_.visit(visitor);
    roads_.visit(visitor);
    control_flow_.visit(visitor);
    files_->visit(visitor);
  }

  FileMonitor& files() override { return *files_; }

  sva::VirtualRange image() const override { return image_; }

  sva::SystemCallTable find_system_calls() const override {
    return freebsd_guest::system_call_table(*this);
  }

  bool is_kernel_patching(const sva::MemoryAccess& write) const override {
    return patches().covers(write);
  }

  bool is_honest_gate(unsigned vector, const sva::Gate& before,
                      const sva::Gate& after) const override {
    return gates_.allow(vector, before, after);
  }

  // All its patching goes through there. The frames stay guarded meanwhile.
  bool may_clear_write_protection(sva::Virtual instruction) const override {
    const auto function = kernel().symbols().around(instruction);
    return function && function->name == "disable_wp";
  }

  const sva::ControlFlow& control_flow() const override {
    require(sva::Knowledge::kAllCode);
    return control_flow_;
  }

  std::unique_ptr<ProgramOs> program_os() const override {
    return make_program_os(hardware(), *this);
  }

  std::optional<sva::Virtual> thread_of(const cpu::Registers& registers) const override {
    return address_space(registers).read<sva::Virtual>(per_cpu_area(registers));
  }

  std::optional<sva::Process> process_on(cpu::CpuIndex cpu) const override {
    return structures_.current_process(address_space(cpu), hardware().registers(cpu));
  }

  std::vector<LoadedModule> loaded_modules() const override {
    return structures_.modules(address_space());
  }

  std::optional<ElfSymbols> symbols_of(const LoadedModule& module) const override {
    return Structures::symbols_of(address_space(), module.descriptor);
  }

 private:
  std::optional<sva::Physical> kernel_root() const override {
    return kernel_root_ == sva::Physical() ? std::nullopt : std::optional(kernel_root_);
  }

  void on_booted() {
    using enum sva::Knowledge;
    learn(kPageTables, [this] { learn_roots(); });
    learn(kImageCode, [this] { add_to_map(image_code(kernel(), address_space())); });
    learn(kImageReadOnlyData, [this] {
      // It starts in the last page of the code.
      const sva::Virtual first = (kernel().symbol("etext") + (sva::kPageSize - 1)).page();
      add_to_map({{.bytes = {.first = first, .size = kernel().symbol("brwsection").page() - first}},
                  sva::FrameType::kReadOnlyData});
    });
    learn(kAllCode, [this] {
      require(kImageCode);
      roads_.require_complete();
      roads_.add_present_code();
    });
    learn(kModulePatching, [this] { require(kAllCode); });
    files_->note_end_of_boot();
    events_.booted();
  }

  void learn_roots() {
    kernel_root_ = read<sva::Physical>(kernel().symbol("KPML4phys")).value_or(sva::Physical());
    page_tables().add_kernel_root(kernel_root_);
    // With page-table isolation, the pattern for user-mode roots.
    const auto pointer = symbol("pti_pml4");
    const auto pattern = pointer ? read<sva::Virtual>(*pointer) : std::nullopt;
    if (const auto frame =
            pattern && in_upper_half(*pattern) ? translate(*pattern) : std::nullopt) {
      page_tables().add_kernel_root(*frame);
    }
  }

  // This watch is older than any policy's, so it sees each write first. A tracepoint's five bytes
  // come as two overlapping words, of which the first says which form is meant.
  void on_code_write(const sva::MemoryAccess& write) {
    const sva::Virtual address = map().address_of(write.bytes.first).value();
    const PatchSite* site = map().region_at(address)->site_around(address);
    if (site == nullptr) {
      patches().consider(address, write.data);
      return;
    }
    std::array<std::byte, 5> jump = {std::byte{0xe9}};
    const auto distance = static_cast<std::uint32_t>(site->target - site->address - jump.size());
    std::memcpy(&jump[1], &distance, sizeof distance);
    patches().consider(site->address, jump);
    if (!patches().covers(write)) {
      jump.fill(std::byte{0x90});
      patches().consider(site->address, jump);
    }
    if (!patches().covers(write)) {
      patches().consider(address, write.data);
    }
  }

  GuestEvents events_;
  sva::VirtualRange image_;
  sva::Physical kernel_root_;
  Structures structures_;
  Roads roads_;
  ControlFlow control_flow_;
  HonestGates gates_;
  std::unique_ptr<FileMonitor> files_;
  FrameWatch patch_watch_;
  Milestone booted_;
  Milestone panicking_;
  Milestone panicked_;
};

}  // namespace

std::unique_ptr<GuestOs> make_adapter(Hardware& hardware, const Kernel& kernel,
                                      GuestEvents events) {
  return std::make_unique<Adapter>(hardware, kernel, std::move(events));
}

}  // namespace monitors::freebsd_guest
