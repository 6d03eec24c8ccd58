#include "monitors/freebsd-guest/calls/conventions.h"

#include <fmt/core.h>

#include <array>

#include "monitors/freebsd-guest/calls/abi.h"
#include "monitors/freebsd-guest/calls/table.h"

namespace monitors::freebsd_guest::calls {
namespace {

using enum sva::Register;

constexpr std::uint64_t kCarry = 1;  // says that a call has failed

std::uint32_t number_in(const sva::GeneralRegisters& registers) {
  return registers[is_indirect(registers) ? kRdi : kRax];
}

}  // namespace

bool is_indirect(const sva::GeneralRegisters& registers) {
  const std::uint32_t number = registers[kRax];
  return number == abi::kSyscall || number == abi::kWideSyscall;
}

sva::Virtual Conventions::argument_count_at(const sva::GeneralRegisters& registers) const {
  return sva::Virtual(registers[kRdi]);
}

// The canary lies between the arguments and the structure that leads `ps` to them. Without it, the
// C library asks for random bytes. The kernel's own library could define any symbol, and only
// describes the trampoline.
sva::ProgramStart Conventions::start(const sva::GeneralRegisters& registers,
                                     std::span<const sva::AuxiliaryValue> auxiliary) const {
  constexpr std::uint64_t kPath = 15;
  constexpr std::uint64_t kCanary = 16;
  constexpr std::uint64_t kStrings = 32;
  constexpr std::uint64_t kKernelsLibrary = 34;
  constexpr std::uint64_t kStringsSize = 32;
  const sva::Virtual vector = argument_count_at(registers) + kLong;
  const sva::Virtual end(value_of(auxiliary, kStrings) + kStringsSize);
  sva::ProgramStart start = {
      .path = sva::Virtual(value_of(auxiliary, kPath)),
      .withheld_types = {kCanary, kKernelsLibrary},
      .arguments = {.first = vector, .size = end > vector ? end - vector : 0}};
  start.registers[kRdi] = registers[kRdi];
  // Not the kernel's own value, which could put the stack among the arguments.
  start.registers[kRsp] = ((registers[kRdi] - kLong) & ~std::uint64_t{15}) + kLong;
  return start;
}

void Conventions::decode_into(sva::SystemCall& result, const sva::GeneralRegisters& registers,
                              const Reader& read) const {
  Call call(result, registers, read, is_indirect(registers));
  decode_by(row_for(number_in(registers)), call);
}

std::string Conventions::name_of(const sva::GeneralRegisters& registers) const {
  const std::uint32_t number = number_in(registers);
  const Row* row = row_for(number);
  if (row == nullptr) return name_of_unknown(number, kernels_name_);
  if (number == abi::kIoctl || number == abi::kFcntl || number == abi::kUmtxOp) {
    const std::uint32_t request = registers[is_indirect(registers) ? kRdx : kRsi];
    return fmt::format("{} {:#x}", row->name, request);
  }
  return std::string(row->name);
}

sva::GeneralRegisters Conventions::idle_call() const {
  return {abi::kGetpid};
}

sva::CallConventions::RegisterSet Conventions::scratch_registers() const {
  RegisterSet set = 0;
  for (const sva::Register each : {kRax, kRcx, kRdx, kR8, kR9, kR10, kR11}) set |= 1U << each;
  return set;
}

sva::CallResult Conventions::result_in(const sva::GeneralRegisters& registers,
                                       std::uint64_t flags) const {
  return {.value = registers[kRax], .is_error = (flags & kCarry) != 0};
}

sva::CallResult Conventions::result_for(Error error) const {
  constexpr std::array kNumbers = {abi::kInterrupted, abi::kInputOutput, abi::kNoMemory};
  return {.value = kNumbers.at(static_cast<std::size_t>(error)), .is_error = true};
}

// Some of the C library's calls return the error's number as their result, so it is never 0.
void Conventions::give(const sva::CallResult& result, sva::GeneralRegisters& registers,
                       std::uint64_t& flags) const {
  const bool is_nameless = result.is_error && static_cast<std::uint32_t>(result.value) == 0;
  registers[kRax] = is_nameless ? abi::kInputOutput : result.value;
  if (result.is_child) registers[kRdx] = *result.is_child ? 1 : 0;
  flags = result.is_error ? flags | kCarry : flags & ~kCarry;
}

std::optional<sva::SignalEntry> Conventions::signal_entry(
    const sva::GeneralRegisters& registers) const {
  const sva::Virtual frame(registers[kRsp]);
  const sva::Virtual context = frame + abi::kContextInFrame;
  if (registers[kRdx] != context.value()) return std::nullopt;
  sva::SignalEntry entry = {.number = registers[kRdi],
                            .frame = frame,
                            .frame_size = abi::kFrameSize,
                            .mask = {.first = context, .size = abi::kMaskSize},
                            .saved = places_in(context)};
  for (const sva::Register kept : {kRdi, kRdx, kRcx, kRsp}) {
    entry.arguments.at(kept) = registers.at(kept);
  }
  // An old kind of handler gets a small code there. The kernel must not choose any other pointer.
  constexpr std::uint64_t kCodes = 0x1'1000;
  entry.arguments[kRsi] =
      registers[kRsi] < kCodes ? registers[kRsi] : frame.value() + abi::kInformationInFrame;
  return entry;
}

std::span<const std::byte> Conventions::trampoline() const {
  static constexpr auto kCode = std::to_array<std::uint8_t>({
      0xff, 0x14, 0x24,                          // call the handler
      0x48, 0x8d, 0x7c, 0x24, 0x10,              // RDI = the context
      0x6a, 0x00,                                // push 0
      0x48, 0xc7, 0xc0, 0xa1, 0x01, 0x00, 0x00,  // RAX = sigreturn
      0x0f, 0x05,                                // syscall
  });
  return std::as_bytes(std::span(kCode));
}

sva::ContextPlaces Conventions::places_in(sva::Virtual context) const {
  constexpr std::uint64_t kFirst = 24;
  constexpr auto kOrder = std::to_array<sva::Register>(
      {kRdi, kRsi, kRdx, kRcx, kR8, kR9, kRax, kRbx, kRbp, kR10, kR11, kR12, kR13, kR14, kR15});
  sva::ContextPlaces places = {
      .mark = context + abi::kSpareInContext, .length = context + 216, .good_length = 800};
  for (std::size_t index = 0; index < kOrder.size(); ++index) {
    places.registers.at(kOrder.at(index)) = context + (kFirst + (index * kLong));
  }
  places.registers[sva::kFrameRip] = context + 176;
  places.registers[sva::kFrameFlags] = context + 192;
  places.registers[kRsp] = context + 200;
  return places;
}

// The head points to a lock, and each lock to the next. The kernel reads them whole, and changes
// their owners.
std::vector<sva::Buffer> Conventions::robust_buffers(sva::Virtual head, const Reader& read) const {
  constexpr std::size_t kMostBuffers = 2048;
  constexpr std::uint64_t kLockSize = 32;
  constexpr std::uint64_t kLinkInLock = 16;
  std::vector<sva::Buffer> buffers = {{.bytes = {.first = head, .size = kLong}}};
  sva::Virtual lock;
  for (sva::Virtual link = head; buffers.size() < kMostBuffers; link = lock + kLinkInLock) {
    if (!read(link, std::as_writable_bytes(std::span(&lock, 1))) || lock == sva::Virtual()) break;
    buffers.push_back({.bytes = {.first = lock, .size = kLockSize}});
    buffers.push_back({.bytes = {.first = lock, .size = kInt}, .direction = kBoth});
  }
  return buffers;
}

}  // namespace monitors::freebsd_guest::calls
