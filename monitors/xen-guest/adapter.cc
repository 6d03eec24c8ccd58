#include "monitors/xen-guest/adapter.h"

#include <bitset>
#include <utility>

#include "monitors/milestone.h"
#include "monitors/xen-guest/control_flow.h"
#include "monitors/xen-guest/cpu_areas.h"

namespace monitors::xen_guest {
namespace {

// Slots 256 to 271 of each root are Xen's, but three of those differ from one root to the next.
std::bitset<512> own_slots() {
  std::bitset<512> slots;
  for (std::size_t slot = 256; slot <= 271; ++slot) {
    slots[slot] = slot < 258 || slot > 260;
  }
  return slots;
}

// The hypervisor is the kernel here. Its domains stand for processes, and are not looked into.
class Adapter final : public GuestOs {
 public:
  Adapter(Hardware& hardware, const Kernel& kernel, GuestEvents events)
      : GuestOs(hardware, kernel),
        image_(kernel.image_from("_stext")),
        kernel_root_(kernel.symbols().find("idle_pg_table")),
        idle_gate_(kernel.symbols().find("trap_nop")),
        areas_(hardware, *this),
        control_flow_(hardware, *this, areas_),
        booted_(hardware, kernel, {"init_done"},
                [this, booted = std::move(events.booted)] {
                  finish_boot();
                  booted();
                }),
        panicking_(hardware, kernel, {"panic"}),
        panicked_(hardware, kernel, {"machine_halt", "machine_restart"}, std::move(events.panicked),
                  &panicking_),
        hooks_(hardware) {
    page_tables().confine(image_.first, own_slots());
    if (const auto freeing = kernel.symbols().find("init_xenheap_pages")) {
      hooks_.observe({.address = freeing, .privilege = sva::Privilege::kKernel},
                     [this](const sva::Instruction&) { map().release(image_.first); });
    }
  }

  bool has_booted() const override { return booted_.is_reached(); }

  std::string why_not_booted() const override {
    return booted_.is_reachable() ? GuestOs::why_not_booted() : "Xen has no symbol init_done";
  }

  void visit_own(sva::StateVisitor& visitor) override {
    booted_.visit(visitor);
    panicking_.visit(visitor);
    panicked_.visit(visitor);
    if (knows_all_code()) {
      areas_.visit(visitor);
      control_flow_.visit(visitor);
    } else {
      areas_.forget();
    }
  }

  sva::VirtualRange image() const override { return image_; }

  sva::SystemCallTable find_system_calls() const override {
    throw sva::CannotArm("Xen has no system-call table");
  }

  // Nothing tells an honest live patch from any other write.
  bool is_kernel_patching(const sva::MemoryAccess& write) const override {
    return areas_.is_honest_stub_write(write);
  }

  // A CPU that goes offline stops handling NMIs.
  bool is_honest_gate(unsigned vector, const sva::Gate& before,
                      const sva::Gate& after) const override {
    constexpr unsigned kNmi = 2;
    constexpr std::uint16_t kStackBits = 7;
    return vector == kNmi && after.handler() == idle_gate_ && after.selector == before.selector &&
           after.attributes == (before.attributes & ~kStackBits);
  }

  std::optional<sva::VirtualRange> own_interrupt_table(std::uint32_t cpu) const override {
    return areas_.interrupt_table(cpu);
  }
  std::optional<std::uint64_t> own_msr(std::uint32_t cpu, std::uint32_t number) const override {
    return areas_.msr(cpu, number);
  }

  const sva::ControlFlow& control_flow() const override {
    require(sva::Knowledge::kAllCode);
    return control_flow_;
  }

  std::optional<sva::Process> process_on(cpu::CpuIndex cpu) const override {
    return areas_.vcpu_on(cpu);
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
    learn(kPageTables, [this] { learn_roots(); });
    learn(kAllCode, [this] {
      require(kImageCode);
      areas_.learn();
      learn_stubs();
      learn_boot_code();
    });
    learn(kEntryPoints, [this] {
      require(kAllCode);
      for (cpu::CpuIndex cpu = 0; cpu < hardware().cpu_count(); ++cpu) {
        trust_pages(areas_.interrupt_table(cpu).value_or(sva::VirtualRange()));
      }
    });
    if (!knows_all_code()) {
      areas_.forget();
    }
  }

  bool knows_all_code() const {
    try {
      require(sva::Knowledge::kAllCode);
      return has_booted();
    } catch (const sva::CannotArm&) {
      return false;
    }
  }

  void learn_stubs() {
    for (const sva::VirtualRange stub : areas_.stubs()) {
      if (trusted_address(translate(stub.first).value())) {
        trust_pages(stub);
      } else {
        add_to_map({{.bytes = stub, .origin = sva::CodeOrigin::kGenerated, .name = "stubs"}});
      }
    }
  }

  // init_done runs a little more of it, clears it, and gives it to the heap.
  void learn_boot_code() {
    if (symbol("_sinittext")) {
      add_to_map({{.bytes = kernel().section("_sinittext", "_einittext"),
                   .origin = sva::CodeOrigin::kGenerated,
                   .name = "init"},
                  sva::FrameType::kCode,
                  /*is_guarded=*/false,
                  /*maker=*/0,
                  /*allocation=*/image_.first});
    }
  }

  void learn_roots() {
    page_tables().add_kernel_root(kernel().physical(kernel().symbol("idle_pg_table")));
    // With page-table isolation, each CPU has a root for running paravirtualised guests.
    const auto pointer = symbol("per_cpu__root_pgt");
    const auto offsets = symbol("__per_cpu_offset");
    for (cpu::CpuIndex cpu = 0; pointer && offsets && cpu < hardware().cpu_count(); ++cpu) {
      const auto offset = read<std::uint64_t>(*offsets + (cpu * sizeof(std::uint64_t)));
      const auto root = offset ? read<sva::Virtual>(*pointer + *offset) : std::nullopt;
      if (const auto frame = root && in_upper_half(*root) ? translate(*root) : std::nullopt) {
        page_tables().add_kernel_root(*frame);
      }
    }
  }

  sva::VirtualRange image_;
  std::optional<sva::Virtual> kernel_root_;
  std::optional<sva::Virtual> idle_gate_;
  CpuAreas areas_;
  ControlFlow control_flow_;
  Milestone booted_;
  Milestone panicking_;
  Milestone panicked_;
  Hooks hooks_;
};

}  // namespace

std::unique_ptr<GuestOs> make_adapter(Hardware& hardware, const Kernel& kernel,
                                      GuestEvents events) {
  return std::make_unique<Adapter>(hardware, kernel, std::move(events));
}

}  // namespace monitors::xen_guest
