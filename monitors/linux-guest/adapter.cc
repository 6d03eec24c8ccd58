#include "monitors/linux-guest/adapter.h"

#include <utility>

#include "monitors/hooks.h"
#include "monitors/linux-guest/kernel.h"
#include "monitors/linux-guest/modules.h"
#include "monitors/linux-guest/panic_watch.h"
#include "monitors/linux-guest/tasks.h"
#include "monitors/linux-guest/text_poke.h"

namespace monitors::linux_guest {
namespace {

constexpr std::uint32_t kLstar = 0xc000'0082;
// A search copies megabytes, and a guest that is not Linux may write LSTAR all the time.
constexpr std::uint32_t kMaxSearches = 4;

// Linux maps each section's last page whole, and frees what lies between there and the next one.
sva::KernelSection frames_of(const Kernel& kernel, sva::VirtualRange section) {
  const sva::Virtual first = section.first.page();
  const sva::Virtual end = (section.first + section.size + (sva::kPageSize - 1)).page();
  return {.frames = {.first = kernel.physical(first), .size = end - first}, .address = first};
}

std::uint32_t running_state(const Kernel& kernel) {
  const auto value = kernel.types().enumerator("system_states", "SYSTEM_RUNNING");
  if (!value) {
    throw UnsupportedKernel("the Linux kernel has no SYSTEM_RUNNING state");
  }
  return *value;
}

// All that policies need of a kernel. Constructing it throws UnsupportedKernel if any is missing.
struct Facts {
  Facts(Hardware& hardware, const Kernel& kernel)
      : running(running_state(kernel)),
        system_state(kernel.physical(kernel.symbol("system_state"))),
        kernel_root(kernel.physical(kernel.symbol("init_top_pgt"))),
        image(kernel.section("_text", "_end")),
        code(frames_of(kernel, kernel.section("_text", "_etext"))),
        read_only_data(frames_of(kernel, kernel.section("__start_rodata", "__end_rodata"))),
        tasks(kernel),
        text_poke(hardware, kernel) {
    if (kernel.symbols().find("modules")) {
      modules.emplace(kernel);
    }
  }

  std::uint32_t running;
  sva::Physical system_state;
  sva::Physical kernel_root;
  sva::VirtualRange image;
  sva::KernelSection code;
  sva::KernelSection read_only_data;  // with __ro_after_init
  Tasks tasks;
  TextPoke text_poke;
  std::optional<Modules> modules;
};

class Adapter final : public GuestOs {
 public:
  Adapter(Hardware& hardware, GuestEvents events, Patching patching)
      : hardware_(hardware), events_(std::move(events)), patching_(patching), hooks_(hardware) {
    hooks_.observe({.instruction_class = sva::InstructionClass::kMsrWrite},
                   [this](const sva::Instruction& write) { on_msr_write(write); });
  }

  bool has_booted() const override { return phase_ == Phase::kRunning; }

  std::string why_not_booted() const override {
    switch (phase_) {
      case Phase::kSearching:
        return searches_ == 0 ? "no 64-bit kernel set up its system calls before the run ended"
                              : "the guest is not a Linux kernel with kallsyms";
      case Phase::kUnsupported:
        return {refusal_.begin(), refusal_.end()};
      default:
        return "the run ended before Linux had finished booting";
    }
  }

  void visit(sva::StateVisitor& visitor) override {
    visitor.field("phase", phase_);
    visitor.field("searches", searches_);
    if (phase_ == Phase::kSearching) {
      return;
    }
    kernel_.visit(visitor);
    if (visitor.loading()) {
      const Phase saved = phase_;
      adopt_kernel();
      phase_ = facts_ ? saved : Phase::kUnsupported;
      if (phase_ == Phase::kUnsupported || phase_ == Phase::kRunning) {
        hooks_.clear();
      }
      if (phase_ == Phase::kLateBoot || phase_ == Phase::kRunning) {
        follow_patching();
      }
    }
    visitor.field("refusal", refusal_);
    panic_watch_->visit(visitor);
    if (facts_) {
      facts_->text_poke.visit(visitor);
    }
  }

  std::optional<sva::Virtual> symbol(std::string_view name) const override {
    return kernel_.symbols().find(name);
  }

  std::optional<std::uint64_t> field_offset(std::string_view structure,
                                            std::string_view field) const override {
    const auto found = kernel_.field(structure, field);
    return found ? std::optional(found->offset) : std::nullopt;
  }

  std::vector<sva::KernelSection> kernel_code() const override { return {facts_->code}; }

  std::vector<sva::KernelSection> kernel_read_only_data() const override {
    return {facts_->read_only_data};
  }

  bool is_kernel_patching(const sva::MemoryAccess& write) const override {
    return facts_->text_poke.is_writing(write);
  }

  bool read(sva::Physical address, std::span<std::byte> data) const override {
    return hardware_.read(address, data);
  }
  using GuestOs::read;

  std::optional<sva::Process> current_process() const override {
    return facts_->tasks.current(address_space(), registers());
  }

  std::string name_of(sva::Virtual address) const override {
    if (facts_->image.contains(address)) {
      return kernel_.symbols().name_of(address);
    }
    return facts_->modules ? facts_->modules->name_of(address_space(), address) : "";
  }

 protected:
  AddressSpace address_space() const override {
    return AddressSpace(hardware_, registers()).with_kernel_root(facts_->kernel_root);
  }

 private:
  enum class Phase : std::uint32_t { kSearching, kUnsupported, kEarlyBoot, kLateBoot, kRunning };

  cpu::Registers registers() const { return hardware_.registers(hardware_.running()); }

  void on_msr_write(const sva::Instruction& write) {
    if (write.register_number != kLstar || write.user || searches_ >= kMaxSearches) {
      return;
    }
    ++searches_;
    if (auto found = Kernel::discover({hardware_, registers()}, sva::Virtual(write.target))) {
      kernel_ = std::move(*found);
      adopt_kernel();
    }
  }

  void adopt_kernel() {
    hooks_.clear();
    panic_watch_ = std::make_unique<PanicWatch>(hardware_, kernel_, events_.panicked);
    try {
      facts_ = std::make_unique<Facts>(hardware_, kernel_);
    } catch (const UnsupportedKernel& lack) {
      give_up(lack.what());
      return;
    }
    phase_ = Phase::kEarlyBoot;
    hooks_.after_write({.first = facts_->system_state, .size = sizeof facts_->running},
                       [this] { on_system_state(); });
  }

  void on_system_state() {
    if (phase_ == Phase::kEarlyBoot) {
      begin_late_boot();
    }
    if (phase_ == Phase::kLateBoot &&
        read<std::uint32_t>(facts_->system_state) == facts_->running) {
      hooks_.clear();
      phase_ = Phase::kRunning;
      events_.booted();
    }
  }

  // The state first changes just before other threads are let run. That is the last moment when no
  // patch can be under way: at the end of boot, another CPU may be in the middle of one.
  void begin_late_boot() {
    try {
      facts_->text_poke.learn_mapping(address_space());
    } catch (const UnsupportedKernel& lack) {
      give_up(lack.what());
      return;
    }
    phase_ = Phase::kLateBoot;
    follow_patching();
  }

  void follow_patching() {
    if (patching_ == Patching::kFollow) {
      facts_->text_poke.follow();
    }
  }

  void give_up(std::string_view why) {
    hooks_.clear();
    phase_ = Phase::kUnsupported;
    refusal_.assign(why.begin(), why.end());
  }

  Hardware& hardware_;
  GuestEvents events_;
  Patching patching_;
  Phase phase_ = Phase::kSearching;
  std::uint32_t searches_ = 0;
  std::vector<char> refusal_;
  Kernel kernel_;
  std::unique_ptr<PanicWatch> panic_watch_;  // once the kernel is found
  std::unique_ptr<Facts> facts_;             // if it is supported too
  Hooks hooks_;                              // those that wait for the next phase
};

}  // namespace

std::unique_ptr<GuestOs> make_adapter(Hardware& hardware, GuestEvents events, Patching patching) {
  return std::make_unique<Adapter>(hardware, std::move(events), patching);
}

}  // namespace monitors::linux_guest
