#include "monitors/linux-guest/calls/conventions.h"

#include <asm/unistd_64.h>
#include <fmt/core.h>

#include <cerrno>

#include "monitors/linux-guest/calls/signal_frame.h"
#include "monitors/linux-guest/calls/table.h"
#include "monitors/linux-guest/errors.h"

namespace monitors::linux_guest::calls {
namespace {

void open(Call& call, const Pointer& pointer) {
  using enum Pointer::Shape;
  const sva::Virtual first = call.address(pointer.index);
  // Linux moves less than 2 GiB at once, and takes most counts as int.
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

// With no room at all, these say how much they need.
bool tells_size(std::uint32_t number) {
  return number == __NR_getgroups || (number >= __NR_getxattr && number <= __NR_flistxattr);
}

}  // namespace

sva::SystemCall Conventions::decode(const sva::GeneralRegisters& registers,
                                    const Reader& read) const {
  Call call(registers, read);
  const Row* row = row_for(registers[sva::kRax]);
  call.result.is_known = row != nullptr;
  call.show_arguments(row != nullptr ? row->argument_count : kArgumentRegisters.size());
  if (row != nullptr) {
    for (const Pointer& pointer : row->pointers) open(call, pointer);
    if (tells_size(row->number) && call.result.largest_result == 0)
      call.result.largest_result = sva::kUnbounded;
    if (row->rest != nullptr) row->rest(call);
  }
  return std::move(call.result);
}

std::string Conventions::name_of(const sva::GeneralRegisters& registers) const {
  const std::uint32_t number = registers[sva::kRax];
  const Row* row = row_for(number);
  if (row == nullptr) {
    const std::string name = kernels_name_(number);
    return name.empty() ? fmt::format("number {}", number) : name;
  }
  if (number == __NR_ioctl || number == __NR_fcntl || number == __NR_prctl) {
    const std::uint32_t request = registers[number == __NR_prctl ? sva::kRdi : sva::kRsi];
    return fmt::format("{} {:#x}", row->name, request);
  }
  return std::string(row->name);
}

sva::GeneralRegisters Conventions::idle_call() const {
  return {__NR_getpid};
}

std::uint64_t Conventions::continuation() const {
  return __NR_restart_syscall;
}

bool Conventions::is_error(std::uint64_t result) const {
  return linux_guest::is_error(result);
}

std::uint64_t Conventions::result_for(Error error) const {
  constexpr std::array<std::int64_t, 3> kNumbers = {EINTR, EIO, ENOMEM};
  return -kNumbers.at(static_cast<std::size_t>(error));
}

std::optional<sva::SignalEntry> Conventions::signal_entry(
    const sva::GeneralRegisters& registers) const {
  const std::uint64_t frame = registers[sva::kRsp];
  if (registers[sva::kRdx] != frame + signal_frame::kContext ||
      registers[sva::kRsi] != frame + signal_frame::kInformation) {
    return std::nullopt;
  }
  sva::SignalEntry entry = {.number = registers[sva::kRdi],
                            .frame = sva::Virtual(frame),
                            .frame_size = signal_frame::kSize,
                            .mask = sva::Virtual(frame + signal_frame::kMask)};
  using enum sva::Register;
  constexpr auto kOrder =
      std::to_array<std::size_t>({kR8, kR9, kR10, kR11, kR12, kR13, kR14, kR15, kRdi, kRsi, kRbp,
                                  kRbx, kRdx, kRax, kRcx, kRsp, sva::kFrameRip, sva::kFrameFlags});
  for (std::size_t index = 0; index < kOrder.size(); ++index) {
    entry.saved.at(kOrder.at(index)) =
        entry.frame + (signal_frame::kRegisters + (index * sizeof frame));
  }
  for (const sva::Register kept : {sva::kRdi, sva::kRsi, sva::kRdx, sva::kRsp}) {
    entry.arguments.at(kept) = registers.at(kept);
  }
  return entry;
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
