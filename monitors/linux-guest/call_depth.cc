#include "monitors/linux-guest/call_depth.h"

#include <Zydis/Zydis.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace monitors::linux_guest {
namespace {

// The template as it must read when it ends at `entry`. The map has it only as read-only data.
std::vector<std::uint8_t> counter_before(const KernelMap& map, sva::VirtualRange original,
                                         sva::Virtual entry) {
  std::vector<std::uint8_t> bytes(original.size);
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisDecodedInstruction decoded;
  if (!map.read(original.first, std::as_writable_bytes(std::span(bytes))) ||
      !ZYAN_SUCCESS(
          ZydisDecoderDecodeInstruction(&decoder, nullptr, bytes.data(), bytes.size(), &decoded)) ||
      decoded.length != bytes.size()) {
    return {};
  }
  if ((decoded.attributes & ZYDIS_ATTRIB_IS_RELATIVE) != 0) {
    const auto distance = static_cast<std::uint32_t>(decoded.raw.disp.value +
                                                     (original.first + original.size - entry));
    std::memcpy(&bytes.at(decoded.raw.disp.offset), &distance, sizeof distance);
  }
  return bytes;
}

}  // namespace

void allow_call_depth_counters(GuestOs& os) {
  const auto first = os.symbol("skl_call_thunk_template");
  const auto end = os.symbol("skl_call_thunk_tail");
  if (first && end && *end - *first <= ZYDIS_MAX_INSTRUCTION_LENGTH) {
    const sva::VirtualRange original = {.first = *first, .size = *end - *first};
    os.patches().allow_preamble([&map = os.map(), original](sva::Virtual entry) {
      return counter_before(map, original, entry);
    });
  }
}

}  // namespace monitors::linux_guest
