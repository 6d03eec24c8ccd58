#include "monitors/programs/call_table.h"

namespace monitors::calls {
namespace {

void open(Call& call, const Pointer& pointer) {
  using enum Pointer::Shape;
  const sva::Virtual first = call.address(pointer.index);
  // Kernels take most counts as int.
  const std::uint64_t count = call.word(pointer.other);
  switch (pointer.shape) {
    case kNone:
      return;
    case kFixed:
      return call.bytes(first, pointer.size, pointer.direction);
    case kBounded:
      call.result.largest_result = call[pointer.other];
      return call.bytes(first, pointer.size == 1 ? call[pointer.other] : count * pointer.size,
                        pointer.direction);
    case kCounted:
      return call.bytes(first, count * pointer.size, pointer.direction);
    case kText:
      return call.text(first);
    case kVector:
      call.result.largest_result = call.vector(first, count, pointer.direction);
      return;
    case kSized:
      return call.sized_output(first, call.address(pointer.other));
  }
}

}  // namespace

void decode_by(const Row* row, Call& call) {
  call.result.is_known = row != nullptr;
  if (row == nullptr) return call.show_registers();
  call.show_arguments(row->argument_count);
  for (const Pointer& pointer : row->pointers) {
    if (pointer.shape == Pointer::Shape::kNone) break;
    open(call, pointer);
  }
  if (row->rest != nullptr) row->rest(call);
}

std::string name_of_unknown(std::uint32_t number, const Namer& kernels_name) {
  const std::string name = kernels_name(number);
  return name.empty() ? "number " + std::to_string(number) : name;
}

}  // namespace monitors::calls
