#include "monitors/files/call_injector.h"

#include <Zydis/Zydis.h>
#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "cpu-model/check.h"

namespace monitors {
namespace {

constexpr std::array kArguments = {sva::kRdi, sva::kRsi, sva::kRdx, sva::kRcx, sva::kR8, sva::kR9};
constexpr std::uint64_t kLongestFunction = 4096;

// A call, jump or return.
struct Branch {
  sva::Virtual address;
  sva::Virtual next;
  ZydisMnemonic mnemonic;
  std::string target;  // the symbol that a direct one goes to
  std::optional<sva::Register> through;
};

// Linux ends the name of a thunk with its register. The first has a second name, for them all.
std::optional<sva::Register> register_of_thunk(std::string_view name) {
  if (name.starts_with("__x86_indirect_")) {
    for (std::uint8_t number = sva::kRax; number <= sva::kR15; ++number) {
      if (name.ends_with(
              ZydisRegisterGetString(ZydisRegisterEncode(ZYDIS_REGCLASS_GPR64, number)))) {
        return static_cast<sva::Register>(number);
      }
    }
    return sva::kRax;
  }
  return std::nullopt;
}

std::vector<Branch> branches_in(const GuestOs& os, std::string_view function) {
  const SymbolTable& symbols = os.kernel().symbols();
  const sva::Virtual first = os.kernel().symbol(function);
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  std::vector<Branch> branches;
  ZydisDecodedInstruction decoded;
  for (sva::Virtual at = first;
       at - first < kLongestFunction && symbols.around(at).value_or(Symbol()).address == first;
       at = at + decoded.length) {
    std::array<std::byte, ZYDIS_MAX_INSTRUCTION_LENGTH> bytes{};
    std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands{};
    if (!os.read(os.kernel().physical(at), bytes) ||
        !ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes.data(), bytes.size(), &decoded,
                                             operands.data()))) {
      break;
    }
    if (decoded.meta.branch_type == ZYDIS_BRANCH_TYPE_NONE) {
      continue;
    }
    Branch branch = {at, at + decoded.length, decoded.mnemonic, {}, std::nullopt};
    if (decoded.raw.imm[0].is_relative != 0) {
      branch.target =
          symbols.around(branch.next + decoded.raw.imm[0].value.u).value_or(Symbol()).name;
      branch.through = register_of_thunk(branch.target);
    } else if (operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER) {
      branch.through = static_cast<sva::Register>(ZydisRegisterGetId(operands[0].reg.value));
    }
    branches.push_back(std::move(branch));
  }
  return branches;
}

}  // namespace

std::vector<sva::Virtual> returns_from(const GuestOs& os, std::string_view callee,
                                       std::string_view caller) {
  std::vector<sva::Virtual> places;
  for (const Branch& branch : branches_in(os, caller)) {
    // The compiler may have added a suffix, such as ".isra.0".
    if (branch.mnemonic == ZYDIS_MNEMONIC_CALL &&
        branch.target.substr(0, branch.target.find('.')) == callee) {
      places.push_back(branch.next);
    }
  }
  if (places.empty()) {
    throw sva::CannotArm(fmt::format("the kernel's {} does not call {}", caller, callee));
  }
  return places;
}

CallInjector::CallInjector(Hardware& hardware, const GuestOs& os, std::string_view host,
                           Returned returned)
    : hardware_(hardware), hooks_(hardware) {
  const std::vector<Branch> branches = branches_in(os, host);
  const auto call = std::ranges::find_if(branches, [](const Branch& branch) {
    return branch.mnemonic == ZYDIS_MNEMONIC_CALL && branch.through &&
           std::ranges::count(kArguments, *branch.through) == 0;
  });
  const auto exit = std::ranges::find_if(branches, [](const Branch& branch) {
    return branch.mnemonic == ZYDIS_MNEMONIC_RET ||
           (branch.mnemonic == ZYDIS_MNEMONIC_JMP && branch.target.ends_with("return_thunk"));
  });
  if (call == branches.end() || exit == branches.end()) {
    throw sva::CannotArm(fmt::format("the kernel's {} has no indirect call to borrow", host));
  }
  call_ = call->address;
  target_ = call->through.value_or(sva::kRax);
  return_ = exit->address;
  hooks_.observe({.address = call->next, .privilege = sva::Privilege::kKernel},
                 [returned = std::move(returned)](const sva::Instruction& next) {
                   returned(sva::Virtual(next.registers[sva::kRsp]), next.registers[sva::kRax]);
                 });
}

void CallInjector::call(sva::Virtual stack, sva::Virtual function,
                        std::initializer_list<std::uint64_t> arguments) {
  cpu::check(arguments.size() <= kArguments.size(), "an injected call has only register arguments");
  std::array<std::uint64_t, 16> registers = hardware_.registers(hardware_.running()).general;
  for (std::size_t index = 0; const std::uint64_t argument : arguments) {
    registers.at(kArguments.at(index++)) = argument;
  }
  registers[sva::kRsp] = stack.value();
  registers.at(target_) = function.value();
  go_to(call_, registers);
}

void CallInjector::resume(const Detour& detour) {
  go_to(detour.address, detour.registers);
}

void CallInjector::skip_function(const Detour& entry, std::int64_t result) {
  std::array<std::uint64_t, 16> registers = entry.registers;
  registers[sva::kRax] = static_cast<std::uint64_t>(result);
  go_to(return_, registers);
}

void CallInjector::go_to(sva::Virtual address, const std::array<std::uint64_t, 16>& registers) {
  cpu::Registers next = hardware_.registers(hardware_.running());
  next.general = registers;
  next.rip = cpu::Virtual(address.value());
  hardware_.set_registers(next);
}

}  // namespace monitors
