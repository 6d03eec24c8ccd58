#include "monitors/vmx/exit_handlers.h"

#include <Zydis/Zydis.h>

#include <array>

namespace monitors {
namespace {

constexpr std::uint64_t kFarthest = 128;

}  // namespace

ExitHandlers::ExitHandlers(const GuestOs& os)
    : os_(os), named_(os.symbol("vmx_asm_vmexit_handler")) {}

bool ExitHandlers::includes(sva::Virtual entry, sva::Virtual handler) const {
  if (named_) {
    return handler == named_;
  }
  const Region* code = os_.map().region_at(entry);
  if (code == nullptr) {
    return follows(entry, handler);
  }
  const Pair asked = {.entry = entry, .handler = handler, .code_added_at = code->added_at};
  if (asked != last_found_ && !follows(entry, handler)) {
    return false;
  }
  last_found_ = asked;
  return true;
}

bool ExitHandlers::follows(sva::Virtual entry, sva::Virtual handler) const {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  bool has_passed_handler = false;
  for (sva::Virtual next = entry; next - entry < kFarthest;) {
    std::array<std::byte, ZYDIS_MAX_INSTRUCTION_LENGTH> bytes = {};
    ZydisDecodedInstruction decoded;
    if (!(os_.map().read(next, bytes) || os_.read(next, bytes)) ||
        !ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, nullptr, bytes.data(), bytes.size(),
                                                    &decoded))) {
      return false;
    }
    has_passed_handler |= next == handler;
    switch (decoded.mnemonic) {
      case ZYDIS_MNEMONIC_VMLAUNCH:
      case ZYDIS_MNEMONIC_VMRESUME:
      case ZYDIS_MNEMONIC_JMP:
      case ZYDIS_MNEMONIC_INT3:
        has_passed_handler = false;
        break;
      case ZYDIS_MNEMONIC_NOP:
        break;
      default:
        return has_passed_handler;
    }
    next = next + decoded.length;
  }
  return false;
}

}  // namespace monitors
