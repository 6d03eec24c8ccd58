#include "monitors/xen-guest/adapter.h"

#include <utility>

#include "monitors/milestone.h"

namespace monitors::xen_guest {
namespace {

// The hypervisor is the kernel here. Its domains are not processes, and are not looked into.
class Adapter final : public GuestOs {
 public:
  Adapter(Hardware& hardware, const Kernel& kernel, GuestEvents events)
      : GuestOs(hardware, kernel),
        image_(kernel.image_from("_stext")),
        kernel_root_(kernel.symbols().find("idle_pg_table")),
        booted_(hardware, kernel, {"init_done"},
                [this, booted = std::move(events.booted)] {
                  finish_boot();
                  booted();
                }),
        panicking_(hardware, kernel, {"panic"}),
        panicked_(hardware, kernel, {"machine_halt", "machine_restart"}, std::move(events.panicked),
                  &panicking_) {}

  bool has_booted() const override { return booted_.is_reached(); }

  std::string why_not_booted() const override {
    return booted_.is_reachable() ? GuestOs::why_not_booted() : "Xen has no symbol init_done";
  }

  void visit_own(sva::StateVisitor& visitor) override {
    booted_.visit(visitor);
    panicking_.visit(visitor);
    panicked_.visit(visitor);
  }

  sva::VirtualRange image() const override { return image_; }

  sva::SystemCallTable find_system_calls() const override {
    throw sva::CannotArm("Xen has no system-call table");
  }

  // Only a live patch would be, and nothing tells an honest one from any other.
  bool is_kernel_patching(const sva::MemoryAccess& /*write*/) const override { return false; }

  std::optional<sva::Process> process_on(cpu::CpuIndex /*cpu*/) const override {
    return std::nullopt;
  }
  std::vector<LoadedModule> loaded_modules() const override { return {}; }
  std::optional<ElfSymbols> symbols_of(const LoadedModule& /*module*/) const override {
    return std::nullopt;
  }

 private:
  std::optional<sva::Physical> kernel_root() const override {
    return kernel_root_ ? std::optional(kernel().physical(*kernel_root_)) : std::nullopt;
  }

  void finish_boot() {
    using enum sva::Knowledge;
    learn(kImageCode, [this] { add_to_map({{.bytes = kernel().section("_stext", "_etext")}}); });
    learn(kImageReadOnlyData, [this] {
      add_to_map(
          {{.bytes = kernel().section("_srodata", "_erodata")}, sva::FrameType::kReadOnlyData});
    });
    for (const sva::Knowledge knowledge : {kAllCode, kPageTables, kEntryPoints}) {
      lack(knowledge, "of Xen, only its own code and read-only data are known");
    }
  }

  sva::VirtualRange image_;
  std::optional<sva::Virtual> kernel_root_;
  Milestone booted_;
  Milestone panicking_;
  Milestone panicked_;
};

}  // namespace

std::unique_ptr<GuestOs> make_adapter(Hardware& hardware, const Kernel& kernel,
                                      GuestEvents events) {
  return std::make_unique<Adapter>(hardware, kernel, std::move(events));
}

}  // namespace monitors::xen_guest
