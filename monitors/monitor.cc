#include "monitors/monitor.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "emulator/bytes.h"
#include "emulator/input_error.h"
#include "monitors/files/measurement_row.h"
#include "monitors/hardware.h"
#include "monitors/hooks.h"
#include "monitors/injection/injector.h"
#include "monitors/inspection.h"
#include "monitors/policy_slot.h"
#include "monitors/recognition.h"
#include "monitors/violation_table.h"

namespace monitors {
namespace {

constexpr std::uint32_t kLstar = 0xc000'0082;
// A search copies megabytes, and an unknown guest may write LSTAR all the time.
constexpr std::uint32_t kMaxSearches = 4;
// A fault's state is filed among those of the policies, so that any snapshot can gain or lose one.
constexpr const char* kFaultKey = "--inject ";

class PublicVisitor final : public sva::StateVisitor {
 public:
  explicit PublicVisitor(cpu::StateVisitor& inner) : inner_(inner) {}

  bool loading() const override { return inner_.loading(); }
  void bytes(std::string_view name, std::span<std::byte> data) override {
    inner_.bytes(name, data);
  }

 private:
  cpu::StateVisitor& inner_;
};

bool is_same_kernel(const KernelFacts& one, const KernelFacts& other) {
  return one.found_at == other.found_at && one.anchor == other.anchor &&
         one.physical_anchor == other.physical_anchor && one.release == other.release &&
         one.symbols.size() == other.symbols.size();
}

}  // namespace

class Monitor::Implementation {
 public:
  Implementation(std::unique_ptr<Hardware> hardware, MonitorOptions options, Sink& sink)
      : hardware_(std::move(hardware)),
        sink_(sink),
        stop_on_violation_(options.stop_on_violation),
        files_(options.symbol_files.begin(), options.symbol_files.end()),
        violations_(*hardware_, sink),
        protection_(std::move(options.protection), sink),
        search_(*hardware_),
        faults_(std::move(options.injections)) {
    for (const sva::PolicyDefinition& definition : options.policies) {
      const RuleBook own(options.relaxations[definition.name],
                         options.audit ? Action::kAudited : Action::kDenied);
      const auto other = options.observers_relaxations.find(definition.name);
      if (other == options.observers_relaxations.end()) {
        slots_.emplace_back(definition, own);
      } else {
        slots_.emplace_back(definition, RuleBook(other->second, Action::kAudited), own);
      }
      if (std::ranges::any_of(options.observers, [&](const sva::PolicyDefinition& observer) {
            return observer.name == definition.name && observer.revision != definition.revision;
          })) {
        slots_.back().supersede();
      }
    }
    for (const sva::PolicyDefinition& definition : options.observers) {
      slots_.emplace_back(
          definition, RuleBook(options.observers_relaxations[definition.name], Action::kAudited));
    }
    if (!slots_.empty() && !options.probe_bitcode.empty()) {
      hardware_->add_probe_bitcode(options.probe_bitcode);
    }
    for (const std::span<const std::byte> bitcode : options.own_bitcode) {
      hardware_->add_probe_bitcode(bitcode);
    }
    adopt(nullptr);
  }

  Summary finish() {
    violations_.flush();
    Summary summary = {.kernel = kernel_ ? kernel_->description() : "",
                       .violations = violations_.total(),
                       .stop_cause = stop_cause_,
                       .protection = protection_.summary()};
    for (const SymbolFile& file : files_) {
      if (!file.is_module() && kernel_ && std::ranges::count(kernel_->own_files(), &file) == 0) {
        summary.warnings.push_back(fmt::format(
            "the symbol file {} was not used: its build ID is not that of the guest's kernel",
            file.path().string()));
      }
    }
    for (std::size_t i = 0; i < faults_.size(); ++i) {
      if (const auto why = has_booted() ? injectors_.at(i).why_not_made() : why_not_booted()) {
        summary.warnings.push_back(
            fmt::format("the fault '{}' was not injected: {}", faults_[i], *why));
      }
    }
    for (const PolicySlot& slot : slots_) {
      if (slot.is_superseded()) continue;
      summary.policies.push_back(slot.status());
      if (!has_booted()) {
        summary.policies.back().why_not_armed = why_not_booted();
        continue;
      }
      for (std::string& warning : slot.rules().warnings(*os_)) {
        summary.warnings.push_back(std::move(warning));
      }
    }
    return summary;
  }

  Inspection inspection() const { return {*hardware_, os_.get(), files_}; }

  // What never changes comes first, so that checkpoints can share it.
  void visit(sva::StateVisitor& visitor) {
    std::uint32_t is_known = kernel_ ? 1 : 0;
    visitor.field("kernel known", is_known);
    if (visitor.loading()) {
      stop_cause_ = StopCause::kNone;
      load_kernel(visitor, is_known != 0);
    } else if (kernel_) {
      kernel_->facts().visit(visitor);
    }
    visitor.field("searches", searches_);
    protection_.visit(visitor);
    if (os_) {
      os_->visit(visitor);
    }
    if (visitor.loading()) {
      load_policies(visitor);
    } else {
      save_policies(visitor);
    }
  }

 private:
  bool has_booted() const { return os_ && os_->has_booted(); }

  std::string why_not_booted() const {
    if (os_) {
      return os_->why_not_booted();
    }
    if (searches_ > 0 && !files_.empty()) {
      return "the guest is not Linux, FreeBSD or Xen, or no symbol file has its build ID";
    }
    return searches_ == 0 ? "no 64-bit kernel set up its system calls before the run ended"
                          : "the guest is not Linux, FreeBSD or Xen, or holds no symbols "
                            "(--symbols may supply them)";
  }

  void on_msr_write(const sva::Instruction& write) {
    if (write.register_number != kLstar || write.user || searches_ >= kMaxSearches) {
      return;
    }
    ++searches_;
    if (auto kernel = recognise(*hardware_, write, files_)) {
      adopt(std::move(kernel));
    }
  }

  void adopt(std::unique_ptr<Kernel> kernel) {
    for (PolicySlot& slot : slots_) {
      slot.disarm();
    }
    injectors_.clear();
    os_.reset();
    search_.clear();
    kernel_ = std::move(kernel);
    if (!kernel_) {
      search_.observe({.instruction_class = sva::InstructionClass::kMsrWrite},
                      [this](const sva::Instruction& write) { on_msr_write(write); });
      return;
    }
    const auto booted = [this] {
      os_->note_entry_tables();
      for (PolicySlot& slot : slots_) {
        arm(slot);
        slot.announce(sink_);
      }
    };
    const auto panicked = [this] { stop(StopCause::kKernelPanic, "the guest's kernel panicked"); };
    const auto measured = [this](const sva::Measurement& file, std::string_view verdict) {
      sink_.measured(row_of(file, verdict, hardware_->position(), *os_));
    };
    os_ = make_adapter(*hardware_, *kernel_,
                       {.booted = booted, .panicked = panicked, .measured = measured});
    for (const std::string& fault : faults_) {
      injectors_.emplace_back(*hardware_, *os_, fault);
    }
  }

  void load_kernel(sva::StateVisitor& visitor, bool is_known) {
    if (!is_known) {
      if (kernel_) {
        adopt(nullptr);
      }
      return;
    }
    KernelFacts facts;
    facts.visit(visitor);
    if (!kernel_ || !is_same_kernel(facts, kernel_->facts())) {
      adopt(std::make_unique<Kernel>(std::move(facts), files_, *hardware_));
    }
  }

  void save_policies(sva::StateVisitor& visitor) {
    std::uint64_t count = std::ranges::count_if(slots_, &PolicySlot::is_armed) + injectors_.size();
    visitor.field("policies", count);
    const auto save = [&visitor](const std::string& key, std::vector<std::byte> state) {
      std::vector<char> letters(key.begin(), key.end());
      visitor.field("policy", letters);
      visitor.field("policy state", state);
    };
    for (PolicySlot& slot : slots_) {
      if (slot.is_armed()) {
        save(slot.key(), slot.save());
      }
    }
    for (const injection::Injector& injector : injectors_) {
      const std::uint64_t arrivals = injector.arrivals();
      const emulator::ByteView state = emulator::bytes_of(arrivals);
      save(kFaultKey + injector.text(), {state.begin(), state.end()});
    }
  }

  void load_injectors(const std::multimap<std::string, std::vector<std::byte>>& states) {
    for (injection::Injector& injector : injectors_) {
      const auto state = states.find(kFaultKey + injector.text());
      injector.resume_with(state == states.end()
                               ? 0
                               : emulator::read_at<std::uint64_t>(state->second, 0).value_or(0));
    }
  }

  void load_policies(sva::StateVisitor& visitor) {
    std::uint64_t count = 0;
    visitor.field("policies", count);
    // One policy may be both enforced and an observer.
    std::multimap<std::string, std::vector<std::byte>> states;
    for (; count > 0; --count) {
      std::vector<char> letters;
      visitor.field("policy", letters);
      const auto entry = states.insert({{letters.begin(), letters.end()}, {}});
      visitor.field("policy state", entry->second);
    }
    load_injectors(states);
    for (PolicySlot& slot : slots_) {
      if (!has_booted()) {
        slot.disarm();
        continue;
      }
      const auto state = states.lower_bound(slot.key());
      const bool is_saved = state != states.end() && state->first == slot.key();
      if (!is_saved || !slot.is_armed()) {
        arm(slot);
      }
      if (is_saved && slot.is_armed()) {
        slot.load(states.extract(state).mapped());
      }
      slot.announce(sink_);
    }
    for (const std::string needed : {"ghost", "routing"}) {
      const auto is_needed = [&](const auto& state) {
        return state.first.starts_with(needed + " ");
      };
      if (protection_.summary().processes == 0 || std::ranges::none_of(states, is_needed)) continue;
      throw emulator::InputError(
          "the snapshot has protected programs, which cannot run on without the policy " + needed);
    }
  }

  void arm(PolicySlot& slot) {
    const auto on_violation = [this, &slot](const sva::Violation& given) {
      const sva::Violation report = with_blame(given);
      const sva::Virtual running(hardware_->registers(hardware_->running()).rip.value());
      const sva::Virtual rip = report.origin ? report.origin->instruction : running;
      const auto [is_reported, action] = slot.judge(report, rip, *os_);
      if (is_reported) {
        violations_.add(slot.name(), report, action, *os_);
        if (stop_on_violation_) {
          stop(StopCause::kViolation, "a policy was violated");
        }
      }
      return action == Action::kDenied;
    };
    const auto on_row = [this, &slot](const TableShape& table, const TableRow& row) {
      if (!slot.is_superseded()) sink_.has_row(table, row);
    };
    slot.arm(*hardware_, *os_, protection_, {.violation = on_violation, .row = on_row});
  }

  // A nested guest's addresses mean nothing in the hypervisor, even where it is the same kernel.
  sva::Violation with_blame(sva::Violation report) const {
    const cpu::CpuIndex cpu = hardware_->running();
    const cpu::Registers registers = hardware_->registers(cpu);
    if (registers.in_vmx_guest && !report.origin) {
      report.origin = {.position = hardware_->position(), .cpu = cpu};
      report.detail += fmt::format(", by a nested guest at {:#x}", registers.rip.value());
    }
    return report;
  }

  void stop(StopCause cause, const char* reason) {
    if (stop_cause_ == StopCause::kNone) {
      stop_cause_ = cause;
    }
    hardware_->request_stop(reason);
  }

  std::unique_ptr<Hardware> hardware_;
  Sink& sink_;
  bool stop_on_violation_;
  SymbolFiles files_;
  ViolationTable violations_;
  Protection protection_;
  Hooks search_;
  std::uint32_t searches_ = 0;
  std::unique_ptr<Kernel> kernel_;  // once it is recognised
  std::unique_ptr<GuestOs> os_;     // the same
  std::vector<std::string> faults_;
  std::deque<injection::Injector> injectors_;  // one for each of those, once there is an adapter
  std::vector<PolicySlot> slots_;
  StopCause stop_cause_ = StopCause::kNone;
};

Monitor::Monitor(emulator::Machine& machine, MonitorOptions options, Sink& sink)
    : Monitor(hardware_of(machine), std::move(options), sink) {}

Monitor::Monitor(std::unique_ptr<Hardware> hardware, MonitorOptions options, Sink& sink)
    : implementation_(
          std::make_unique<Implementation>(std::move(hardware), std::move(options), sink)) {}

Monitor::~Monitor() = default;

Summary Monitor::finish() {
  return implementation_->finish();
}

Inspection Monitor::inspection() const {
  return implementation_->inspection();
}

void Monitor::visit(cpu::StateVisitor& visitor) {
  PublicVisitor public_visitor(visitor);
  implementation_->visit(public_visitor);
}

}  // namespace monitors
