#include "monitors/linux-guest/adapter.h"

#include <algorithm>
#include <utility>

#include "monitors/files/linux/monitor.h"
#include "monitors/hooks.h"
#include "monitors/linux-guest/call_depth.h"
#include "monitors/linux-guest/control_flow.h"
#include "monitors/linux-guest/modules.h"
#include "monitors/linux-guest/panic_watch.h"
#include "monitors/linux-guest/programs.h"
#include "monitors/linux-guest/regions.h"
#include "monitors/linux-guest/roads.h"
#include "monitors/linux-guest/tasks.h"

namespace monitors::linux_guest {
namespace {

constexpr std::uint64_t kMaxSystemCalls = 1024;

std::uint32_t running_state(const Kernel& kernel) {
  const std::uint32_t usual = kernel.version() >= Version{5, 16} ? 3 : 2;
  const Types* types = kernel.types();
  return types == nullptr ? usual
                          : types->enumerator("system_states", "SYSTEM_RUNNING").value_or(usual);
}

class Adapter final : public GuestOs {
 public:
  Adapter(Hardware& hardware, const Kernel& kernel, GuestEvents events)
      : GuestOs(hardware, kernel),
        events_(std::move(events)),
        image_(kernel.image_from(kernel.symbols().find("_text") ? "_text" : "_stext")),
        running_(running_state(kernel)),
        system_state_(kernel.symbols().find("system_state")),
        kernel_root_(kernel.symbols().find("init_top_pgt")),
        tasks_(kernel),
        modules_(kernel),
        panic_watch_(hardware, kernel, events_.panicked),
        roads_(hardware, *this, modules_),
        control_flow_(hardware, *this),
        files_(linux_files::make_monitor(hardware, *this, tasks_, events_)),
        patching_(hardware),
        hooks_(hardware) {
    if (const auto routine = symbol("__text_poke")) {
      patching_.observe({.address = routine, .privilege = sva::Privilege::kKernel},
                        [this](const sva::Instruction& entry) { on_text_poke(entry); });
    }
    allow_call_depth_counters(*this);
    enter(Phase::kEarlyBoot);
  }

  bool has_booted() const override { return phase_ == Phase::kRunning; }

  std::string why_not_booted() const override {
    return system_state_ ? GuestOs::why_not_booted()
                         : "the Linux kernel does not name its variables (build it with "
                           "CONFIG_KALLSYMS_ALL, or give its vmlinux with --symbols)";
  }

  void visit_own(sva::StateVisitor& visitor) override {
    Phase phase = phase_;
    visitor.field("phase", phase);

    tasks_.visit(visitor);
    panic_watch_.visit(visitor);
    roads_.visit(visitor);
    control_flow_.visit(visitor);
    files_->visit(visitor);
    if (phase != phase_) {
      enter(phase);
    }
  }

  FileMonitor& files() override { return *files_; }

  sva::VirtualRange image() const override { return image_; }

  // Its size is recorded nowhere, but every entry points at code.
  sva::SystemCallTable find_system_calls() const override {
    const sva::VirtualRange code = kernel().section("_text", "_etext");
    sva::SystemCallTable table = {.first = kernel().symbol("sys_call_table"),
                                  .entry_size = sizeof(sva::Virtual)};
    for (sva::Virtual entry = table.first;
         table.count < kMaxSystemCalls &&
         kernel().symbols().around(entry)->address == table.first &&
         code.contains(read<sva::Virtual>(entry).value_or(sva::Virtual()));
         entry = entry + table.entry_size) {
      ++table.count;
    }
    table.fixed = {{.first = table.first, .size = table.count * table.entry_size}};
    return table;
  }

  bool is_kernel_patching(const sva::MemoryAccess& write) const override {
    return patches().covers(write) || roads_.is_generating(write);
  }

  const sva::ControlFlow& control_flow() const override {
    require(sva::Knowledge::kAllCode);
    return control_flow_;
  }

  std::unique_ptr<ProgramOs> program_os() const override {
    return make_program_os(hardware(), *this, tasks_);
  }

  std::optional<sva::Virtual> thread_of(const cpu::Registers& registers) const override {
    return tasks_.task_on(address_space(registers), registers);
  }

  std::optional<sva::Process> process_on(cpu::CpuIndex cpu) const override {
    return tasks_.current(address_space(cpu), hardware().registers(cpu));
  }

  std::vector<LoadedModule> loaded_modules() const override {
    return modules_.list(address_space());
  }

  std::optional<ElfSymbols> symbols_of(const LoadedModule& module) const override {
    return modules_.symbols_of(address_space(), module.descriptor);
  }

 private:
  enum class Phase : std::uint32_t { kEarlyBoot, kLateBoot, kRunning };

  std::optional<sva::Physical> kernel_root() const override {
    return kernel_root_ ? std::optional(kernel().physical(*kernel_root_)) : std::nullopt;
  }

  void enter(Phase phase) {
    phase_ = phase;
    hooks_.clear();
    if (phase != Phase::kRunning && system_state_) {
      hooks_.after_write({.first = kernel().physical(*system_state_), .size = sizeof running_},
                         [this] { on_system_state(); });
    }
  }

  void on_system_state() {
    if (phase_ == Phase::kEarlyBoot) {
      begin_late_boot();
    }
    if (read<std::uint32_t>(kernel().physical(*system_state_)) == running_) {
      tasks_.infer_layout(address_space(), hardware().registers(hardware().running()));
      finish_boot();
      enter(Phase::kRunning);
      files_->note_end_of_boot();
      events_.booted();
    }
  }

  // The state first changes just before other threads are let run. That is the last moment when no
  // patch can be under way: at the end of boot, another CPU may be in the middle of one.
  void begin_late_boot() {
    learn(sva::Knowledge::kImageCode, [this] {
      kernel().symbol("__text_poke");
      add_to_map(image_code(kernel(), address_space()));
    });
    enter(Phase::kLateBoot);
  }

  void finish_boot() {
    using enum sva::Knowledge;
    learn(kImageReadOnlyData, [this] { add_to_map(image_read_only_data(kernel())); });
    learn(kAllCode, [this] {
      require(kImageCode);
      roads_.require_complete();
      roads_.add_present_code();
    });
    learn(kModulePatching, [this] {
      require(kAllCode);
      if (!roads_.guards_module_code() && symbol("modules")) {
        kernel().offset("module", "mem");
      }
    });
    learn(kPageTables, [this] { learn_roots(); });
  }

  void learn_roots() {
    const sva::Virtual root = kernel().symbol("init_top_pgt");
    page_tables().add_kernel_root(kernel().physical(root));
    if (has_paired_roots(kernel())) {
      page_tables().add_kernel_root(kernel().physical(root + sva::kPageSize));
    }
  }

  // Linux changes its code a byte at a time, but names the whole change here. From 5.19 the
  // address, the new bytes and their number follow another argument.
  void on_text_poke(const sva::Instruction& entry) {
    const unsigned first = kernel().version() >= Version{5, 19} ? 1 : 0;
    std::vector<std::byte> bytes(std::min(entry.argument(first + 2), CodePatches::kLongest + 1));
    const sva::Virtual address(entry.argument(first));
    // Several bytes could be left half written, so they must lie under an INT3, as Linux has them.
    // Only the padding between functions, which nothing runs yet, is written without one.
    std::byte before{};
    if (!read(sva::Virtual(entry.argument(first + 1)), bytes) ||
        (bytes.size() > 1 &&
         !patches().is_place_for_preamble({.first = address, .size = bytes.size()}) &&
         (!map().read(address - 1, {&before, 1}) || before != std::byte{0xcc}))) {
      bytes.clear();
    }
    patches().consider(address, bytes);
  }

  GuestEvents events_;
  sva::VirtualRange image_;
  std::uint32_t running_;
  std::optional<sva::Virtual> system_state_;
  std::optional<sva::Virtual> kernel_root_;
  Tasks tasks_;
  Modules modules_;
  PanicWatch panic_watch_;
  Roads roads_;
  ControlFlow control_flow_;
  std::unique_ptr<FileMonitor> files_;
  Hooks patching_;
  Phase phase_ = Phase::kEarlyBoot;
  Hooks hooks_;  // those that wait for the next phase
};

}  // namespace

std::unique_ptr<GuestOs> make_adapter(Hardware& hardware, const Kernel& kernel,
                                      GuestEvents events) {
  return std::make_unique<Adapter>(hardware, kernel, std::move(events));
}

}  // namespace monitors::linux_guest
