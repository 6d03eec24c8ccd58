#include "monitors/files/linux/reader.h"

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "emulator/bytes.h"

namespace monitors::linux_files {
namespace {

using enum Reading::Step;

constexpr std::uint64_t kLargestBuffer = 128 << 10;
// The buffer begins with the position in the file, which the kernel zeroes and moves itself.
constexpr std::uint64_t kDataOffset = 64;
constexpr std::uint64_t kReadOnlyAndLarge = 0x8000;  // O_RDONLY | O_LARGEFILE

}  // namespace

Reader::Reader(Hardware& hardware, const GuestOs& os, const Structures& structures,
               Readings& readings)
    : structures_(structures),
      readings_(readings),
      open_(os.kernel().symbol("dentry_open")),
      allocate_(os.kernel().symbol(os.symbol("vzalloc_noprof") ? "vzalloc_noprof" : "vzalloc")),
      read_(os.kernel().symbol("__kernel_read")),
      free_(os.kernel().symbol("vfree")),
      close_(os.kernel().symbol("fput")),
      hold_(os.kernel().symbol("get_mm_exe_file")),
      injector_(hardware, os, kInjectionHost,
                [this](sva::Virtual stack, std::uint64_t result) { on_return(stack, result); }) {}

bool Reader::start(const sva::Instruction& from, const File& file, const Inode& inode,
                   FileHash hash) {
  if (readings_.size() >= kMostReadings) {
    return false;
  }
  const Detour detour = Detour::from(from);
  const std::uint64_t wanted = std::min(inode.stamp.size, kLargestBuffer) + kDataOffset;
  // A memfd has no name, and its writers are not counted.
  Reading& reading = readings_[detour.stack()] = {
      .progress = {.detour = detour,
                   .stamp = inode.stamp,
                   .file = file.address,
                   .capacity = emulator::round_up(wanted, sva::kPageSize) - kDataOffset,
                   .may_change = inode.has_writers || !inode.has_name ? 1U : 0U},
      .hash = std::move(hash)};
  // Direct reads cannot go to the kernel's own memory.
  enter(reading.progress, file.is_direct ? kOpen : kAllocate);
  return true;
}

void Reader::hold_and_fail(const sva::Instruction& entry, sva::Virtual area) {
  send_on_errand(
      {.detour = Detour::from(entry), .step = kHold, .file = structures_.as_programs_owner(area)});
}

void Reader::close(sva::Virtual file, const Detour& next) {
  send_on_errand({.detour = next, .step = kDiscard, .own_file = file});
}

// One call, of which no probe waits to hear.
void Reader::send_on_errand(Reading::Progress progress) {
  enter(progress, progress.step);
  if (readings_.size() < 2 * kMostReadings) {
    readings_[progress.detour.stack()] = {.progress = progress, .hash = {}};
  }
}

void Reader::on_return(sva::Virtual stack, std::uint64_t result) {
  const auto found = readings_.find(stack);
  if (found == readings_.end()) {
    return;
  }
  Reading::Progress& progress = found->second.progress;
  switch (progress.step) {
    case kOpen:
      if (is_error(result)) {
        progress.error = static_cast<std::int64_t>(result);
        return enter(progress, kDone);
      }
      progress.file = progress.own_file = sva::Virtual(result);
      return enter(progress, kAllocate);
    case kAllocate:
      progress.buffer = sva::Virtual(result);
      if (result == 0) {
        progress.error = structures_.is_killed() ? -EINTR : -ENOMEM;
      }
      return enter(progress, result == 0 ? kFree : kRead);
    case kRead:
      take_piece(found->second, result);
      return enter(progress, result == 0 || progress.error != 0 ? kFree : kRead);
    case kFree:
      return enter(progress, progress.own_file == sva::Virtual() ? kDone : kClose);
    case kClose:
      return enter(progress, kDone);
    case kDiscard:
      injector_.resume(progress.detour);
      readings_.erase(found);
      return;
    case kHold:
      injector_.skip_function(progress.detour, -EAGAIN);
      readings_.erase(found);
      return;
    case kDone:
      return;
  }
}

void Reader::take_piece(Reading& reading, std::uint64_t size) {
  Reading::Progress& progress = reading.progress;
  if (is_error(size)) {
    progress.error = static_cast<std::int64_t>(size);
    return;
  }
  std::vector<std::byte> piece(std::min(size, kLargestBuffer + sva::kPageSize));
  if (size > progress.capacity || !structures_.space().read(progress.buffer + kDataOffset, piece)) {
    progress.error = -EIO;
  } else if (structures_.is_killed()) {  // or else a huge file would keep its reader alive
    progress.error = -EINTR;
  } else {
    reading.hash.add(piece);
  }
}

void Reader::enter(Reading::Progress& progress, Reading::Step step) {
  const sva::Virtual stack = progress.detour.stack();
  const std::uint64_t buffer = progress.buffer.value();
  switch (progress.step = step) {
    case kOpen:
      return injector_.call(stack, open_,
                            {structures_.location_of(progress.file).value(), kReadOnlyAndLarge,
                             structures_.credentials_of(progress.file).value()});
    case kAllocate:
      return injector_.call(stack, allocate_, {kDataOffset + progress.capacity});
    case kRead:
      return injector_.call(
          stack, read_, {progress.file.value(), buffer + kDataOffset, progress.capacity, buffer});
    case kFree:
      return injector_.call(stack, free_, {buffer});
    case kClose:
    case kDiscard:
      return injector_.call(stack, close_, {progress.own_file.value()});
    case kHold:
      return injector_.call(stack, hold_, {progress.file.value()});
    case kDone:
      return injector_.resume(progress.detour);
  }
}

}  // namespace monitors::linux_files
