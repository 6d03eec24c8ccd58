#include "tools/debugger/moment.h"

#include <algorithm>
#include <map>

namespace tools::debugger {
namespace {

constexpr cpu::Steps kStepsTraced = 200;

class Tracer final : public cpu::StepObserver {
 public:
  Tracer(const GuestView& guest, cpu::Steps position,
         const std::function<void(const Moment&)>& look)
      : guest_(guest), position_(position), look_(look) {
    guest_.processors().observe_steps(this);
  }
  ~Tracer() override { guest_.processors().observe_steps(nullptr); }

  void before_instruction() override {
    if (guest_.machine().position() >= position_) return arrive();
    const cpu::CpuIndex cpu = guest_.processors().running();
    const Disassembled instruction = guest_.next_instruction(cpu);
    std::vector<Executed>& trace = traces_[cpu];
    // Each iteration of a REP instruction is a step.
    if (!trace.empty() && trace.back().instruction.address == instruction.address) return;
    trace.push_back({instruction, instruction.operand
                                      ? guest_.space(cpu).read<std::uint64_t>(*instruction.operand)
                                      : std::nullopt});
  }

  void arrive() {
    const cpu::CpuIndex cpu = guest_.processors().running();
    if (!std::exchange(arrived_, true)) look_({cpu, traces_[cpu]});
  }

 private:
  const GuestView& guest_;
  cpu::Steps position_;
  const std::function<void(const Moment&)>& look_;
  std::map<cpu::CpuIndex, std::vector<Executed>> traces_;
  bool arrived_ = false;
};

}  // namespace

void visit(Timeline& timeline, const GuestView& guest, cpu::Steps position,
           const std::function<void(const Moment&)>& look) {
  timeline.go_to(position - std::min(position, kStepsTraced));
  Tracer tracer(guest, position, look);
  timeline.run_to(position + 1);
  tracer.arrive();  // at the end of the run, or after a step that fetched nothing
}

}  // namespace tools::debugger
