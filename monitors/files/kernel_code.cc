#include "monitors/files/kernel_code.h"

#include <Zydis/Zydis.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

namespace monitors {
namespace {

constexpr std::uint64_t kLongestFunction = 4096;

struct Decoded {
  sva::Virtual address;
  ZydisDecodedInstruction instruction = {};
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands = {};
};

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

std::vector<Decoded> decode(const GuestOs& os, std::string_view function) {
  const SymbolTable& symbols = os.kernel().symbols();
  const sva::Virtual first = os.kernel().symbol(function);
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  std::vector<Decoded> all;
  for (sva::Virtual at = first;
       at - first < kLongestFunction && symbols.around(at).value_or(Symbol()).address == first;
       at = at + all.back().instruction.length) {
    std::array<std::byte, ZYDIS_MAX_INSTRUCTION_LENGTH> bytes{};
    Decoded next = {.address = at};
    if (!os.read(os.kernel().physical(at), bytes) ||
        !ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes.data(), bytes.size(),
                                             &next.instruction, next.operands.data()))) {
      break;
    }
    all.push_back(next);
  }
  return all;
}

std::vector<Branch> branches_in(const GuestOs& os, std::string_view function) {
  const SymbolTable& symbols = os.kernel().symbols();
  std::vector<Branch> branches;
  for (const auto& [at, decoded, operands] : decode(os, function)) {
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

std::vector<DirectCall> calls_of(const GuestOs& os, std::string_view callee,
                                 std::string_view caller) {
  std::vector<DirectCall> calls;
  for (const Branch& branch : branches_in(os, caller)) {
    // The compiler may have added a suffix, such as ".isra.0".
    if (branch.mnemonic == ZYDIS_MNEMONIC_CALL &&
        branch.target.substr(0, branch.target.find('.')) == callee) {
      calls.push_back({.call = branch.address, .next = branch.next});
    }
  }
  return calls;
}

std::vector<sva::Virtual> returns_from(const GuestOs& os, std::string_view callee,
                                       std::string_view caller) {
  std::vector<sva::Virtual> places;
  for (const DirectCall& call : calls_of(os, callee, caller)) {
    places.push_back(call.next);
  }
  if (places.empty()) {
    throw sva::CannotArm(fmt::format("the kernel's {} does not call {}", caller, callee));
  }
  return places;
}

bool uses_offset(const GuestOs& os, std::string_view function, std::uint64_t offset) {
  return std::ranges::any_of(decode(os, function), [offset](const Decoded& decoded) {
    return std::ranges::any_of(decoded.operands, [offset](const ZydisDecodedOperand& operand) {
      return operand.type == ZYDIS_OPERAND_TYPE_MEMORY &&
             ZydisRegisterGetClass(operand.mem.base) == ZYDIS_REGCLASS_GPR64 &&
             operand.mem.base != ZYDIS_REGISTER_RSP && operand.mem.base != ZYDIS_REGISTER_RBP &&
             std::cmp_equal(operand.mem.disp.value, offset);
    });
  });
}

std::optional<IndirectCall> indirect_call_in(const GuestOs& os, std::string_view function) {
  const std::vector<Branch> branches = branches_in(os, function);
  const auto call = std::ranges::find_if(branches, [](const Branch& branch) {
    return branch.mnemonic == ZYDIS_MNEMONIC_CALL && branch.through &&
           std::ranges::count(kArgumentRegisters, *branch.through) == 0;
  });
  const auto exit = std::ranges::find_if(branches, [](const Branch& branch) {
    return branch.mnemonic == ZYDIS_MNEMONIC_RET ||
           (branch.mnemonic == ZYDIS_MNEMONIC_JMP && branch.target.ends_with("return_thunk"));
  });
  if (call == branches.end() || exit == branches.end()) {
    return std::nullopt;
  }
  return IndirectCall{.call = call->address,
                      .next = call->next,
                      .target = call->through.value_or(sva::kRax),
                      .exit = exit->address};
}

}  // namespace monitors
