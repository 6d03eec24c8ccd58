#include "cpu-model/jit/stencils/stencil.h"

#include <bit>
#include <cstring>

#include "cpu-model/jit/record.h"
#include "cpu-model/jit/state_layout.h"

namespace cpu {
namespace {

template <typename T>
bool put(std::byte* at, std::int64_t value) {
  const auto narrow = static_cast<T>(value);
  std::memcpy(at, &narrow, sizeof narrow);
  return static_cast<std::int64_t>(narrow) == value;
}

}  // namespace

bool Patch::apply(std::byte* code, std::int64_t value) const {
  std::byte* const field = code + at;
  value += addend;
  switch (form) {
    case Form::kLow8:
      put<std::uint8_t>(field, value);
      return true;
    case Form::kLow32:
      put<std::uint32_t>(field, value);
      return true;
    case Form::kSigned8:
      return put<std::int8_t>(field, value);
    case Form::kSigned32:
      return put<std::int32_t>(field, value);
    case Form::kRelative32:
      return put<std::int32_t>(field, value - std::bit_cast<std::int64_t>(field));
    case Form::kWhole:
      return put<std::int64_t>(field, value);
  }
  return false;
}

std::vector<std::byte> to_bytes(const std::optional<Stencil>& stencil) {
  RecordWriter record;
  if (stencil) {
    record.put(stencil->facts);
    record.put_all(stencil->code);
    record.put_all(stencil->patches);
    record.put_all(stencil->data);
    for (const std::string& name : stencil->natives) record.put_all(name);
  }
  return record.take();
}

std::optional<Stencil> stencil_from(std::span<const std::byte> bytes) {
  RecordReader record(bytes);
  if (record.at_end()) return std::nullopt;
  Stencil stencil;
  record.get(stencil.facts);
  record.get_all(stencil.code);
  record.get_all(stencil.patches);
  record.get_all(stencil.data);
  while (!record.at_end()) record.get_all(stencil.natives.emplace_back());
  return stencil;
}

std::int64_t state_bias() {
  const Field registers = StateLayout::get().general_registers;
  return registers.offset + registers.size;
}

}  // namespace cpu
