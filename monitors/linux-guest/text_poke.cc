#include "monitors/linux-guest/text_poke.h"

namespace monitors::linux_guest {
namespace {

constexpr std::string_view kRoutine = "__text_poke";
constexpr std::uint64_t kMappingSize = 2 * sva::kPageSize;
constexpr std::uint64_t kStackDepth = sva::kPageSize;  // more than it and its callees use

// From Linux 5.19 the routine takes a function before the address, the new bytes and their number.
unsigned first_argument(const Kernel& kernel) {
  return kernel.version() >= Version{5, 19} ? 1 : 0;
}

// Without types, it is where init_mm points at the kernel's own root.
std::uint64_t root_offset(const Kernel& kernel, const AddressSpace& space) {
  constexpr std::uint64_t kSearched = 512;
  if (const auto field = kernel.field("mm_struct", "pgd")) {
    return field->offset;
  }
  const sva::Virtual mm = kernel.symbol("init_mm");
  const sva::Virtual root = kernel.symbol("init_top_pgt");
  for (std::uint64_t offset = 0; offset < kSearched; offset += sizeof root) {
    if (space.read<sva::Virtual>(mm + offset) == root) {
      return offset;
    }
  }
  throw sva::CannotArm("the Linux kernel's init_mm cannot be read");
}

}  // namespace

TextPoke::TextPoke(Hardware& hardware, const Kernel& kernel)
    : hardware_(hardware),
      kernel_(kernel),
      code_(kernel.section("_text", "_etext")),
      routine_(kernel.symbol(kRoutine)),
      address_argument_(first_argument(kernel)),
      size_argument_(first_argument(kernel) + 2),
      hooks_(hardware) {}

void TextPoke::learn_mapping(const AddressSpace& space) {
  const auto mapping = space.read<sva::Virtual>(kernel_.symbol("poking_addr"));
  const auto mm = space.read<sva::Virtual>(kernel_.symbol("poking_mm"));
  const auto table =
      mm ? space.read<sva::Virtual>(*mm + root_offset(kernel_, space)) : std::nullopt;
  const auto root = table ? space.translate(*table) : std::nullopt;
  if (!mapping || !root) {
    throw sva::CannotArm("the Linux kernel's poking_mm cannot be read");
  }
  mapping_ = *mapping;
  mapping_root_ = *root;
}

void TextPoke::follow() {
  hooks_.observe({.address = routine_, .privilege = sva::Privilege::kKernel},
                 [this](const sva::Instruction& entry) { on_entry(entry); });
  hooks_.observe({.instruction_class = sva::InstructionClass::kControlRegisterWrite,
                  .privilege = sva::Privilege::kKernel},
                 [this](const sva::Instruction& write) {
                   if (write.register_number == 3) {
                     on_cr3_write(write);
                   }
                 });
}

bool TextPoke::is_writing(const sva::MemoryAccess& write) const {
  if (request_.phase != Phase::kMapped || write.road != sva::Road::kInstruction ||
      write.requester != request_.cpu || !request_.bytes.contains(write.bytes) ||
      write.address != mapping_ + (write.bytes.first - request_.bytes.first.page())) {
    return false;
  }
  // An NMI runs on another stack, and a VM entry changes CR3 without writing it.
  const cpu::Registers registers = hardware_.registers(request_.cpu);
  return registers.privilege_level == 0 && !registers.in_vmx_guest &&
         root_of(registers.cr3) == mapping_root_ &&
         request_.stack.contains(sva::Virtual(registers.general[cpu::kRsp]));
}

void TextPoke::visit(sva::StateVisitor& visitor) {
  visitor.field("poking root", mapping_root_);
  visitor.field("poking address", mapping_);
  visitor.field("poking request", request_);
}

void TextPoke::on_entry(const sva::Instruction& entry) {
  const sva::VirtualRange target = {.first = sva::Virtual(entry.argument(address_argument_)),
                                    .size = entry.argument(size_argument_)};
  request_ = {};
  if (code_.contains(target) && target.first.page_offset() + target.size <= kMappingSize) {
    const sva::Virtual stack_top(entry.registers[sva::kRsp]);
    request_ = {.phase = Phase::kAsked,
                .bytes = {.first = kernel_.physical(target.first), .size = target.size},
                .stack = {.first = stack_top - kStackDepth, .size = kStackDepth}};
  }
}

void TextPoke::on_cr3_write(const sva::Instruction& write) {
  const bool to_mapping = root_of(write.target) == mapping_root_;
  if (request_.phase == Phase::kAsked && to_mapping &&
      request_.stack.contains(sva::Virtual(write.registers[sva::kRsp]))) {
    request_.phase = Phase::kMapped;
    request_.cpu = write.cpu;
  } else if (request_.phase == Phase::kMapped && !to_mapping && write.cpu == request_.cpu) {
    request_ = {};
  }
}

}  // namespace monitors::linux_guest
