#include "monitors/linux-guest/calls/conventions.h"

#include <asm/unistd_64.h>
#include <elf.h>
#include <fmt/core.h>

#include <cerrno>

#include "monitors/linux-guest/calls/signal_frame.h"
#include "monitors/linux-guest/calls/table.h"
#include "monitors/linux-guest/errors.h"

namespace monitors::linux_guest::calls {
namespace {

using namespace monitors::calls;  // NOLINT(google-build-using-namespace)

// With no room at all, these say how much they need.
bool tells_size(std::uint32_t number) {
  return number == __NR_getgroups || (number >= __NR_getxattr && number <= __NR_flistxattr);
}

}  // namespace

sva::Virtual Conventions::argument_count_at(const sva::GeneralRegisters& registers) const {
  return sva::Virtual(registers[sva::kRsp]);
}

sva::ProgramStart Conventions::start(const sva::GeneralRegisters& registers,
                                     std::span<const sva::AuxiliaryValue> auxiliary) const {
  constexpr std::uint64_t kRandomSize = 16;
  sva::ProgramStart start = {
      .path = sva::Virtual(value_of(auxiliary, AT_EXECFN)),
      .random = {.first = sva::Virtual(value_of(auxiliary, AT_RANDOM)), .size = kRandomSize}};
  start.registers[sva::kRsp] = registers[sva::kRsp];
  return start;
}

void Conventions::decode_into(sva::SystemCall& result, const sva::GeneralRegisters& registers,
                              const Reader& read) const {
  Call call(result, registers, read);
  const Row* row = row_for(registers[sva::kRax]);
  decode_by(row, call);
  if (row != nullptr && tells_size(row->number) && call.result.largest_result == 0)
    call.result.largest_result = sva::kUnbounded;
}

std::string Conventions::name_of(const sva::GeneralRegisters& registers) const {
  const std::uint32_t number = registers[sva::kRax];
  const Row* row = row_for(number);
  if (row == nullptr) return name_of_unknown(number, kernels_name_);
  if (number == __NR_ioctl || number == __NR_fcntl || number == __NR_prctl) {
    const std::uint32_t request = registers[number == __NR_prctl ? sva::kRdi : sva::kRsi];
    return fmt::format("{} {:#x}", row->name, request);
  }
  return std::string(row->name);
}

sva::GeneralRegisters Conventions::idle_call() const {
  return {__NR_getpid};
}

std::optional<std::uint64_t> Conventions::continuation() const {
  return __NR_restart_syscall;
}

sva::CallResult Conventions::result_in(const sva::GeneralRegisters& registers,
                                       std::uint64_t /*flags*/) const {
  return {.value = registers[sva::kRax], .is_error = is_error(registers[sva::kRax])};
}

sva::CallResult Conventions::result_for(Error error) const {
  constexpr std::array<std::int64_t, 3> kNumbers = {EINTR, EIO, ENOMEM};
  return {.value = static_cast<std::uint64_t>(-kNumbers.at(static_cast<std::size_t>(error))),
          .is_error = true};
}

void Conventions::give(const sva::CallResult& result, sva::GeneralRegisters& registers,
                       std::uint64_t& /*flags*/) const {
  registers[sva::kRax] = result.value;
}

std::optional<sva::SignalEntry> Conventions::signal_entry(
    const sva::GeneralRegisters& registers) const {
  const std::uint64_t frame = registers[sva::kRsp];
  if (registers[sva::kRdx] != frame + signal_frame::kContext ||
      registers[sva::kRsi] != frame + signal_frame::kInformation) {
    return std::nullopt;
  }
  sva::SignalEntry entry = {
      .number = registers[sva::kRdi],
      .frame = sva::Virtual(frame),
      .frame_size = signal_frame::kSize,
      .mask = {.first = sva::Virtual(frame + signal_frame::kMask), .size = sizeof frame},
      .saved = places_in(sva::Virtual(frame + signal_frame::kContext))};
  for (const sva::Register kept : {sva::kRdi, sva::kRsi, sva::kRdx, sva::kRsp}) {
    entry.arguments.at(kept) = registers.at(kept);
  }
  return entry;
}

sva::ContextPlaces Conventions::places_in(sva::Virtual context) const {
  using enum sva::Register;
  constexpr auto kOrder =
      std::to_array<std::size_t>({kR8, kR9, kR10, kR11, kR12, kR13, kR14, kR15, kRdi, kRsi, kRbp,
                                  kRbx, kRdx, kRax, kRcx, kRsp, sva::kFrameRip, sva::kFrameFlags});
  const sva::Virtual first = context + (signal_frame::kRegisters - signal_frame::kContext);
  sva::ContextPlaces places;
  for (std::size_t index = 0; index < kOrder.size(); ++index) {
    places.registers.at(kOrder.at(index)) = first + (index * sizeof(std::uint64_t));
  }
  return places;
}

std::vector<sva::Buffer> Conventions::robust_buffers(sva::Virtual head, const Reader& read) const {
  constexpr unsigned kMostLocks = 2048;
  struct Head {
    std::uint64_t first, lock_offset, pending;
  } list = {};
  std::vector<sva::Buffer> buffers = {{.bytes = {.first = head, .size = sizeof list}}};
  if (!read(head, std::as_writable_bytes(std::span(&list, 1)))) return buffers;
  // The lowest bit of a link marks a lock that passes on priority.
  const auto entry_of = [](std::uint64_t link) { return sva::Virtual(link & ~std::uint64_t{1}); };
  const auto open_lock = [&](sva::Virtual entry) {
    buffers.push_back({.bytes = {.first = entry + list.lock_offset, .size = sizeof(std::uint32_t)},
                       .direction = kBoth});
  };
  if (list.pending != 0) open_lock(entry_of(list.pending));
  std::uint64_t link = list.first;
  for (unsigned count = 0; count < kMostLocks && entry_of(link) != head; ++count) {
    const sva::Virtual entry = entry_of(link);
    open_lock(entry);
    buffers.push_back({.bytes = {.first = entry, .size = sizeof link}});
    if (!read(entry, std::as_writable_bytes(std::span(&link, 1)))) break;
  }
  return buffers;
}

}  // namespace monitors::linux_guest::calls
