#include "monitors/freebsd-guest/adapter.h"

#include <utility>

#include "monitors/freebsd-guest/patching.h"
#include "monitors/freebsd-guest/structures.h"
#include "monitors/milestone.h"

namespace monitors::freebsd_guest {
namespace {

constexpr std::uint64_t kSystemCallEntrySize = 32;

class Adapter final : public GuestOs {
 public:
  Adapter(Hardware& hardware, const Kernel& kernel, GuestEvents events)
      : GuestOs(hardware, kernel),
        events_(std::move(events)),
        structures_(kernel, hardware),
        booted_(hardware, kernel, {"start_init"}, [this] { on_booted(); }),
        panicking_(hardware, kernel, {"vpanic"}),
        // By then it has printed its backtrace.
        panicked_(hardware, kernel, {"kdb_enter", "kern_reboot"}, events_.panicked, &panicking_) {
    try {
      image_ = kernel.section("btext", "_end");
      patching_.emplace(hardware, kernel);
    } catch (const sva::CannotArm& lack) {
      refusal_ = lack.what();
    }
  }

  bool has_booted() const override { return booted_.is_reached(); }

  std::string why_not_booted() const override {
    return booted_.is_reachable() ? GuestOs::why_not_booted()
                                  : "the FreeBSD kernel has no symbol start_init";
  }

  void visit(sva::StateVisitor& visitor) override {
    visitor.field("kernel root", kernel_root_);
    structures_.visit(visitor);
    booted_.visit(visitor);
    panicking_.visit(visitor);
    panicked_.visit(visitor);
    if (patching_) {
      patching_->visit(visitor);
    }
  }

  sva::VirtualRange image() const override { return image_; }

  std::vector<sva::KernelSection> kernel_code() const override {
    if (!patching_) {
      throw sva::CannotArm(refusal_);
    }
    return {kernel().frames_of(kernel().section("btext", "etext"))};
  }

  std::vector<sva::KernelSection> kernel_read_only_data() const override {
    return {kernel().frames_of(kernel().section("etext", "brwsection"))};
  }

  sva::SystemCallTable system_call_table() const override {
    const sva::Virtual first = kernel().symbol("sysent");
    return {.first = first,
            .count = kernel().symbols().lookup("sysent")->size / kSystemCallEntrySize,
            .entry_size = kSystemCallEntrySize};
  }

  bool is_kernel_patching(const sva::MemoryAccess& write) const override {
    return patching_ && patching_->is_honest(write);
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
    if (const auto variable = symbol("KPML4phys")) {
      kernel_root_ = read<sva::Physical>(*variable).value_or(sva::Physical());
    }
    if (patching_) {
      patching_->learn_tracepoints();
    }
    events_.booted();
  }

  GuestEvents events_;
  sva::VirtualRange image_;
  sva::Physical kernel_root_;
  Structures structures_;
  std::optional<Patching> patching_;
  std::string refusal_;  // why there is none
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
