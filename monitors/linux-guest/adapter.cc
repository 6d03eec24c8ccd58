#include "monitors/linux-guest/adapter.h"

#include <utility>

#include "monitors/hooks.h"
#include "monitors/linux-guest/modules.h"
#include "monitors/linux-guest/panic_watch.h"
#include "monitors/linux-guest/tasks.h"
#include "monitors/linux-guest/text_poke.h"

namespace monitors::linux_guest {
namespace {

constexpr std::uint64_t kMaxSystemCalls = 1024;

// Linux maps each section's last page whole, and frees what lies between there and the next one.
sva::KernelSection whole_frames(const Kernel& kernel, sva::VirtualRange section) {
  const sva::Virtual first = section.first.page();
  const sva::Virtual end = (section.first + section.size + (sva::kPageSize - 1)).page();
  return kernel.frames_of({.first = first, .size = end - first});
}

std::uint32_t running_state(const Kernel& kernel) {
  const std::uint32_t usual = kernel.version() >= Version{5, 16} ? 3 : 2;
  const Types* types = kernel.types();
  return types == nullptr ? usual
                          : types->enumerator("system_states", "SYSTEM_RUNNING").value_or(usual);
}

sva::VirtualRange image_of(const SymbolTable& symbols) {
  const sva::Virtual last = symbols.at(symbols.size() - 1).address;
  const sva::Virtual first = symbols.find("_text").value_or(symbols.find("_stext").value_or(last));
  return {.first = first, .size = symbols.find("_end").value_or(last) - first};
}

class Adapter final : public GuestOs {
 public:
  Adapter(Hardware& hardware, const Kernel& kernel, GuestEvents events)
      : GuestOs(hardware, kernel),
        events_(std::move(events)),
        image_(image_of(kernel.symbols())),
        running_(running_state(kernel)),
        system_state_(kernel.symbols().find("system_state")),
        kernel_root_(kernel.symbols().find("init_top_pgt")),
        tasks_(kernel),
        modules_(kernel),
        panic_watch_(hardware, kernel, events_.panicked),
        hooks_(hardware) {
    try {
      text_poke_.emplace(hardware, kernel);
    } catch (const sva::CannotArm& lack) {
      cannot_follow_patching(lack.what());
    }
    enter(Phase::kEarlyBoot);
  }

  bool has_booted() const override { return phase_ == Phase::kRunning; }

  std::string why_not_booted() const override {
    return system_state_ ? GuestOs::why_not_booted()
                         : "the Linux kernel does not name its variables (build it with "
                           "CONFIG_KALLSYMS_ALL, or give its vmlinux with --symbols)";
  }

  void visit(sva::StateVisitor& visitor) override {
    Phase phase = phase_;
    visitor.field("phase", phase);
    visitor.field("patching refusal", patching_refusal_);
    tasks_.visit(visitor);
    panic_watch_.visit(visitor);
    if (text_poke_) {
      text_poke_->visit(visitor);
    }
    if (phase != phase_) {
      enter(phase);
    }
  }

  sva::VirtualRange image() const override { return image_; }

  std::vector<sva::KernelSection> kernel_code() const override {
    if (!patching_refusal_.empty()) {
      throw sva::CannotArm({patching_refusal_.begin(), patching_refusal_.end()});
    }
    return {whole_frames(kernel(), kernel().section("_text", "_etext"))};
  }

  // With __ro_after_init.
  std::vector<sva::KernelSection> kernel_read_only_data() const override {
    return {whole_frames(kernel(), kernel().section("__start_rodata", "__end_rodata"))};
  }

  // Its size is recorded nowhere, but every entry points at code.
  sva::SystemCallTable system_call_table() const override {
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
    return table;
  }

  bool is_kernel_patching(const sva::MemoryAccess& write) const override {
    return text_poke_ && text_poke_->is_writing(write);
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
    if (text_poke_) {
      text_poke_->stop_following();
      if (phase != Phase::kEarlyBoot) {
        text_poke_->follow();
      }
    }
  }

  void on_system_state() {
    if (phase_ == Phase::kEarlyBoot) {
      begin_late_boot();
    }
    if (read<std::uint32_t>(kernel().physical(*system_state_)) == running_) {
      tasks_.infer_layout(address_space(), hardware().registers(hardware().running()));
      enter(Phase::kRunning);
      events_.booted();
    }
  }

  // The state first changes just before other threads are let run. That is the last moment when no
  // patch can be under way: at the end of boot, another CPU may be in the middle of one.
  void begin_late_boot() {
    try {
      if (text_poke_) {
        text_poke_->learn_mapping(address_space());
      }
    } catch (const sva::CannotArm& lack) {
      cannot_follow_patching(lack.what());
    }
    enter(Phase::kLateBoot);
  }

  void cannot_follow_patching(std::string_view why) {
    patching_refusal_.assign(why.begin(), why.end());
  }

  GuestEvents events_;
  sva::VirtualRange image_;
  std::uint32_t running_;
  std::optional<sva::Virtual> system_state_;
  std::optional<sva::Virtual> kernel_root_;
  Tasks tasks_;
  Modules modules_;
  PanicWatch panic_watch_;
  std::optional<TextPoke> text_poke_;
  std::vector<char> patching_refusal_;
  Phase phase_ = Phase::kEarlyBoot;
  Hooks hooks_;  // those that wait for the next phase
};

}  // namespace

std::unique_ptr<GuestOs> make_adapter(Hardware& hardware, const Kernel& kernel,
                                      GuestEvents events) {
  return std::make_unique<Adapter>(hardware, kernel, std::move(events));
}

}  // namespace monitors::linux_guest
