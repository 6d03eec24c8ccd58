#include "monitors/files/call_injector.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace monitors {
namespace {

IndirectCall borrow(const GuestOs& os, std::string_view host) {
  const auto call = indirect_call_in(os, host);
  if (!call) {
    throw sva::CannotArm(fmt::format("the kernel's {} has no indirect call to borrow", host));
  }
  return *call;
}

}  // namespace

CallInjector::CallInjector(Hardware& hardware, const GuestOs& os, std::string_view host,
                           Returned returned)
    : hardware_(hardware), os_(os), borrowed_(borrow(os, host)), hooks_(hardware) {
  hooks_.observe({.address = borrowed_.next, .privilege = sva::Privilege::kKernel},
                 [returned = std::move(returned)](const sva::Instruction& next) {
                   returned(sva::Virtual(next.registers[sva::kRsp]), next.registers[sva::kRax]);
                 });
}

void CallInjector::call(sva::Virtual stack, sva::Virtual function,
                        std::initializer_list<std::uint64_t> arguments) {
  std::array<std::uint64_t, 16> registers = hardware_.registers(hardware_.running()).general;
  const std::span all(arguments);
  const std::size_t in_registers = std::min(all.size(), kArgumentRegisters.size());
  for (std::size_t index = 0; index < in_registers; ++index) {
    registers.at(kArgumentRegisters.at(index)) = all[index];
  }
  write(stack, std::as_bytes(all.subspan(in_registers)));
  registers[sva::kRsp] = stack.value();
  registers.at(borrowed_.target) = function.value();
  go_to(borrowed_.call, registers);
}

void CallInjector::resume(const Detour& detour) {
  go_to(detour.address, detour.registers);
}

void CallInjector::skip_function(const Detour& entry, std::int64_t result) {
  go_to(borrowed_.exit, entry.with_result(result).registers);
}

void CallInjector::write(sva::Virtual address, std::span<const std::byte> data) {
  while (!data.empty()) {
    const auto piece = data.first(std::min(data.size(), sva::kPageSize - address.page_offset()));
    if (const auto frame = os_.translate(address); frame && hardware_.frame_index(*frame)) {
      hardware_.memory().write(
          {.index = hardware_.running(), .address = cpu::Virtual(address.value())},
          cpu::Physical(frame->value()), piece);
    }
    address = address + piece.size();
    data = data.subspan(piece.size());
  }
}

void CallInjector::go_to(sva::Virtual address, const std::array<std::uint64_t, 16>& registers) {
  cpu::Registers next = hardware_.registers(hardware_.running());
  next.general = registers;
  next.rip = cpu::Virtual(address.value());
  hardware_.set_registers(thread_part_of(next));
}

}  // namespace monitors
