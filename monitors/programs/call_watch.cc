#include "monitors/programs/call_watch.h"

#include <cstddef>
#include <utility>

#include "cpu-model/late_crossing_probe.h"
#include "sva/state.h"

namespace monitors {
namespace {

constexpr std::uint16_t kSyscallOpcode = 0x050f;
constexpr std::int64_t kHighestError = 4095;
// A thread that is killed leaves its call open, and the guest chooses how many do.
constexpr std::size_t kMostOpenCalls = 65536;

}  // namespace

CallWatch::CallWatch(Hardware& hardware, const GuestOs& os)
    : hardware_(hardware),
      guest_(os),
      os_(os.program_os()),
      negates_errors_(os_->conventions().result_for(sva::CallConventions::Error::kNoMemory).value >
                      kHighestError),
      hooks_(hardware) {
  hooks_.probe(
      {.instruction_class = sva::InstructionClass::kSystemCall, .privilege = sva::Privilege::kUser},
      [](void* self, const sva::Instruction* instruction) {
        return static_cast<CallWatch*>(self)->enter(*instruction).code();
      },
      this);
}

void CallWatch::on_entry(std::function<sva::Verdict(sva::Call&)> watcher) {
  entry_watchers_.push_back(std::move(watcher));
}

void CallWatch::on_return(std::function<void(const sva::Call&)> watcher) {
  if (return_watchers_.empty()) {
    hooks_.probe_crossings(cpu::LateCrossingProbe{[this](const cpu::Crossing& crossing) {
      if (crossing.kind == cpu::Crossing::Kind::kSystemCall) open();
      if (crossing.kind == cpu::Crossing::Kind::kToUser) leave();
    }});
  }
  return_watchers_.push_back(std::move(watcher));
}

void CallWatch::visit(sva::StateVisitor& visitor) {
  sva::visit_map(visitor, "open calls", open_calls_);
}

sva::Verdict CallWatch::enter(const sva::Instruction& instruction) {
  entering_.reset();
  // SYSENTER, and SYSCALL in 32-bit code, have other numbers.
  if (!hardware_.registers(instruction.cpu).in_64_bit_code ||
      guest_.read<std::uint16_t>(instruction.next - 2).value_or(kSyscallOpcode) != kSyscallOpcode) {
    return sva::Verdict::allow();
  }
  const sva::GeneralRegisters registers = os_->direct_form(instruction.registers);
  sva::Call call = call_in(registers, guest_.current_thread().value_or(sva::Virtual()));
  for (const auto& watcher : entry_watchers_) {
    const sva::Verdict verdict = watcher(call);
    if (verdict.allows()) continue;
    if (verdict.code() == static_cast<std::uint8_t>(sva::Denial::kSkip))
      answer(call.result.value_or(-1));
    return verdict;
  }
  if (!return_watchers_.empty() && call.name.find("exit") == std::string::npos) {
    entering_ = {.registers = registers, .returns_to = instruction.next, .pid = pid()};
  }
  return sva::Verdict::allow();
}

void CallWatch::open() {
  const std::optional<OpenCall> call = std::exchange(entering_, std::nullopt);
  if (!call) return;
  if (open_calls_.size() >= kMostOpenCalls) open_calls_.erase(open_calls_.begin());
  open_calls_[guest_.current_thread().value_or(sva::Virtual())] = *call;
}

std::int64_t CallWatch::pid() const {
  return guest_.current_process().value_or(sva::Process()).pid;
}

void CallWatch::leave() {
  const auto open = open_calls_.extract(guest_.current_thread().value_or(sva::Virtual()));
  if (!open || open.mapped().pid != pid()) return;
  const cpu::Registers registers = hardware_.registers(hardware_.running());
  sva::Call call = call_in(open.mapped().registers, open.key());
  const sva::CallResult result = os_->conventions().result_in(registers.general, registers.rflags);
  call.result =
      static_cast<std::int64_t>(result.is_error && !negates_errors_ ? -result.value : result.value);
  if (open.mapped().returns_to.value() != registers.rip.value()) call.result.reset();
  for (const auto& watcher : return_watchers_) watcher(call);
}

sva::Call CallWatch::call_in(const sva::GeneralRegisters& registers, sva::Virtual thread) const {
  using enum sva::Register;
  const std::string name = os_->conventions().name_of(registers);
  return {.number = static_cast<std::uint32_t>(registers[kRax]),
          .name = name.substr(0, name.find(" 0x")),
          .arguments = {registers[kRdi], registers[kRsi], registers[kRdx], registers[kR10],
                        registers[kR8], registers[kR9]},
          .thread = thread};
}

void CallWatch::answer(std::int64_t result) {
  const bool is_error = result < 0 && result >= -kHighestError;
  cpu::Registers registers = hardware_.registers(hardware_.running());
  os_->conventions().give(
      {.value = static_cast<std::uint64_t>(is_error && !negates_errors_ ? -result : result),
       .is_error = is_error},
      registers.general, registers.rflags);
  hardware_.set_registers(thread_part_of(registers));
}

}  // namespace monitors
