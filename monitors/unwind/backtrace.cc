#include "monitors/unwind/backtrace.h"

#include <array>
#include <cstdint>

namespace monitors::unwind {
namespace {

using Value = std::optional<std::uint64_t>;

struct State {
  Frame frame;
  std::array<Value, 16> registers = {};  // those that are known
};

Value load(const AddressSpace& space, Value base, std::int64_t offset) {
  return base ? space.read<std::uint64_t>(sva::Virtual(*base + offset)) : std::nullopt;
}

Value add(Value base, std::int64_t offset) {
  return base ? Value(*base + offset) : std::nullopt;
}

std::optional<State> state_of(Value rip, bool is_return_address, Value rsp, Value rbp) {
  if (!rip || *rip == 0 || !rsp) {
    return std::nullopt;
  }
  State state = {.frame = {sva::Virtual(*rip), is_return_address}};
  state.registers[cpu::kRsp] = rsp;
  state.registers[cpu::kRbp] = rbp;
  return state;
}

std::optional<State> caller_by_orc(const AddressSpace& space, const State& state,
                                   const OrcRule& rule) {
  if (rule.kind == OrcRule::Kind::kEndOfStack) {
    return std::nullopt;
  }
  const Value base = state.registers[rule.base];
  const Value frame =
      rule.indirect ? add(load(space, base, rule.offset), rule.added) : add(base, rule.offset);
  const CallerSlots slots = caller_slots(rule);
  Value rbp = state.registers[cpu::kRbp];
  if (rule.rbp == OrcRule::Saved::kByRbp) {
    rbp = load(space, rbp, rule.rbp_offset);
  } else if (slots.rbp) {
    rbp = load(space, frame, *slots.rbp);
  }
  auto caller = state_of(load(space, frame, slots.rip), rule.kind == OrcRule::Kind::kCall,
                         slots.rsp ? load(space, frame, *slots.rsp) : frame, rbp);
  if (caller && rule.kind == OrcRule::Kind::kSavedRegisters) {
    // The others that a rule can name, by their place in struct pt_regs.
    for (const auto& [name, offset] :
         {std::pair(cpu::kR13, 16), {cpu::kR10, 56}, {cpu::kRdx, 96}, {cpu::kRdi, 112}}) {
      caller->registers[name] = load(space, frame, offset);
    }
  }
  return caller;
}

// In a function's first two instructions and its last, RBP is still or again the caller's. Gives
// how far up the stack the return address then is.
std::optional<std::int64_t> depth_without_frame(const AddressSpace& space, const Frame& frame) {
  constexpr std::uint8_t kPushRbp = 0x55;
  constexpr std::uint8_t kReturn = 0xc3;
  constexpr std::array<std::uint8_t, 4> kEndBranch = {0xf3, 0x0f, 0x1e, 0xfa};
  constexpr std::array<std::uint8_t, 4> kPushThenMove = {kPushRbp, 0x48, 0x89, 0xe5};
  if (frame.is_return_address) {
    return std::nullopt;
  }
  using Four = std::array<std::uint8_t, 4>;
  const auto here = space.read<Four>(frame.address);
  if (here == kPushThenMove || here == kEndBranch ||
      space.read<std::uint8_t>(frame.address) == kReturn) {
    return 0;
  }
  return space.read<Four>(frame.address - 1) == kPushThenMove ? std::optional(8) : std::nullopt;
}

std::optional<State> caller_by_frame_pointer(const AddressSpace& space, const State& state) {
  const Value rsp = state.registers[cpu::kRsp];
  const Value rbp = state.registers[cpu::kRbp];
  std::optional<State> caller;
  if (const auto depth = depth_without_frame(space, state.frame)) {
    caller = state_of(load(space, rsp, *depth), true, add(rsp, *depth + 8), rbp);
  } else if (rbp && *rbp % 8 == 0 && *rbp >= *rsp) {
    caller = state_of(load(space, rbp, 8), true, add(rbp, 16), load(space, rbp, 0));
  }
  // RBP may hold anything in code without frame pointers, so the result must look like a caller.
  const bool plausible = caller && space.translate(caller->frame.place()) &&
                         in_upper_half(caller->frame.address) == in_upper_half(state.frame.address);
  return plausible ? caller : std::nullopt;
}

}  // namespace

std::vector<Frame> backtrace(const AddressSpace& space, const cpu::Registers& registers,
                             const FindOrcTable& find_table) {
  std::optional<State> state = State{.frame = {sva::Virtual(registers.rip.value())}};
  for (std::size_t i = 0; i < registers.general.size(); ++i) {
    state->registers[i] = registers.general[i];
  }
  const auto rule_at = [&](sva::Virtual address) {
    const auto table = find_table(address);
    const auto rule = table ? table->rule_at(space, address) : std::nullopt;
    return rule && rule->kind != OrcRule::Kind::kUnknown ? rule : std::nullopt;
  };
  std::vector<Frame> frames;
  while (state && frames.size() < kMostFrames) {
    frames.push_back(state->frame);
    if (frames.size() > 1 && in_upper_half(frames[frames.size() - 2].address) &&
        !in_upper_half(state->frame.address)) {
      break;
    }
    if (const auto rule = rule_at(state->frame.place())) {
      state = caller_by_orc(space, *state, *rule);
      continue;
    }
    // Code that the tables do not know, such as data, may have been called just now.
    const Value rsp = state->registers[cpu::kRsp];
    const auto caller =
        state_of(load(space, rsp, 0), true, add(rsp, 8), state->registers[cpu::kRbp]);
    state = !state->frame.is_return_address && caller && rule_at(caller->frame.place())
                ? caller
                : caller_by_frame_pointer(space, *state);
  }
  return frames;
}

}  // namespace monitors::unwind
