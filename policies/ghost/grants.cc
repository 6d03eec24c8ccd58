#include "policies/ghost/grants.h"

#include <algorithm>
#include <cstring>
#include <optional>

namespace policies::ghost {
namespace {

using Direction = sva::Buffer::Direction;

// The kernel reads strings a word at a time, past their ends.
constexpr std::uint64_t kWordSize = 8;

sva::VirtualRange window_under(sva::Virtual top, sva::Virtual bottom) {
  return between(top > bottom && top - bottom > kWindowSize ? top - kWindowSize : bottom, top);
}

// A quick test, which most accesses fail.
bool may_be_in_window(const Thread& thread, const Waiting& waiting, sva::VirtualRange bytes) {
  const sva::Virtual top(waiting.registers.general[sva::kRsp] - kRedZone);
  return window_under(top, {}).overlaps(bytes) || thread.signal_stack.overlaps(bytes);
}

bool is_in_window(const Process& process, const Thread& thread, sva::VirtualRange bytes) {
  return thread.waiting && may_be_in_window(thread, *thread.waiting, bytes) &&
         std::ranges::any_of(frame_windows(process, thread, *thread.waiting),
                             [&](sva::VirtualRange window) { return window.contains(bytes); });
}

// What a write leaves in a word, if it has all of it.
std::optional<std::uint64_t> value_in(sva::VirtualRange word, sva::Virtual first,
                                      std::span<const std::byte> data) {
  std::uint64_t value = 0;
  if (word.size == 0 || word.size > sizeof value ||
      !sva::VirtualRange{.first = first, .size = data.size()}.contains(word)) {
    return std::nullopt;
  }
  std::memcpy(&value, &data[word.first - first], word.size);
  return value;
}

bool takes(const Process& process, const sva::Buffer& buffer, sva::VirtualRange bytes,
           std::span<const std::byte> data) {
  if (!buffer.opens(sva::Access::kWrite)) return false;
  if (!buffer.is_bounded()) return true;
  const auto value = value_in(buffer.bytes, bytes.first, data);
  if (!value) return false;
  return (*value >= buffer.least_value && *value <= buffer.largest_value) ||
         (buffer.takes_handlers != 0 &&
          std::ranges::count(process.handlers, sva::Virtual(*value), &Handler::function) != 0);
}

// The child that has borrowed a stack gets its own results and signals there.
bool is_for_borrower(const Process& process, const Waiting& waiting, sva::VirtualRange bytes) {
  const Thread* borrower = borrower_of(process, waiting);
  if (borrower == nullptr || !borrower->waiting) return false;
  return is_in_window(process, *borrower, bytes) ||
         std::ranges::any_of(
             borrower->waiting->buffers.overlapping(bytes), [&](const sva::Buffer& buffer) {
               return buffer.opens(sva::Access::kWrite) && buffer.bytes.contains(bytes);
             });
}

}  // namespace

std::array<sva::VirtualRange, 2> frame_windows(const Process& process, const Thread& thread,
                                               const Waiting& waiting) {
  const auto has_handler = [&](bool on_signal_stack) {
    return std::ranges::any_of(process.handlers, [&](const Handler& handler) {
      return handler.signal == Handler::kAnySignal ||
             (handler.is_on_signal_stack != 0 && thread.signal_stack.size != 0) == on_signal_stack;
    });
  };
  const sva::Virtual stack(waiting.registers.general[sva::kRsp]);
  const sva::VirtualRange other = thread.signal_stack;
  const Thread* borrower = borrower_of(process, waiting);
  if (thread.has_ended || process.handlers.empty() || stack.value() < kRedZone ||
      (borrower != nullptr && !borrower->waiting))
    return {};
  if (other.contains(stack - 1)) return {window_under(stack - kRedZone, other.first)};
  // It ends where the stack's mapping does, whatever the kernel has put below.
  const sva::Virtual bottom =
      process.space.regions.range_at(stack - 1).value_or(sva::VirtualRange()).first;
  const bool is_ghost = (process.space.traits_at(stack - 1) & Regions::kGhost) != 0;
  return {
      is_ghost && has_handler(false) ? window_under(stack - kRedZone, bottom) : sva::VirtualRange(),
      has_handler(true) ? window_under(end_of(other), other.first) : sva::VirtualRange()};
}

bool is_mere_copy(const Process& process, sva::VirtualRange bytes, sva::Access access) {
  const auto overlaps = [&](sva::VirtualRange range) { return range.overlaps(bytes); };
  const auto holds = [&](sva::VirtualRange loan) { return loan.contains(bytes); };
  bool is_open = false;
  for (const auto& [name, thread] : process.threads) {
    if (!thread.waiting || thread.has_ended) continue;
    if (overlaps(thread.exit_word) ||
        (may_be_in_window(thread, *thread.waiting, bytes) &&
         std::ranges::any_of(frame_windows(process, thread, *thread.waiting), overlaps))) {
      return false;
    }
    is_open = is_open || thread.waiting->buffers.open_plainly(bytes, access) ||
              std::ranges::any_of(thread.loans, holds);
  }
  return is_open;
}

Grants::Grants(const Process& process, sva::VirtualRange bytes) : process_(process), bytes_(bytes) {
  for (const auto& [name, thread] : process.threads) {
    // The memory of one that has ended may be another's by now.
    if (!thread.waiting || thread.has_ended) continue;
    thread.waiting->buffers.add_overlapping(bytes, buffers_);
    add({.bytes = thread.exit_word,
         .direction = Direction::kFromKernel,
         .largest_value = thread.exit_value,
         .least_value = thread.exit_value});
    for (const sva::VirtualRange loan : thread.loans) {
      add({.bytes = loan, .direction = Direction::kBoth});
    }
    if (!may_be_in_window(thread, *thread.waiting, bytes)) continue;
    for (const sva::VirtualRange window : frame_windows(process, thread, *thread.waiting)) {
      if (window.contains(bytes)) framed_ = &*thread.waiting;
    }
  }
}

void Grants::add_robust_lists(const sva::CallConventions& conventions, const Memory& memory) {
  const auto peek = [&](sva::Virtual first, std::span<std::byte> data) {
    return memory.peek(process_.space, first, data);
  };
  for (const auto& [name, thread] : process_.threads) {
    if (!thread.waiting || thread.has_ended) continue;
    for (const sva::Virtual head : thread.robust_lists) {
      if (head == sva::Virtual()) continue;
      for (const sva::Buffer& buffer : conventions.robust_buffers(head, peek)) add(buffer);
    }
  }
}

void Grants::add(const sva::Buffer& buffer) {
  if (buffer.bytes.overlaps(bytes_)) buffers_.push_back(buffer);
}

// A device may take neighbouring buffers at once.
template <typename Test>
bool Grants::are_covered(Test test) const {
  for (sva::Virtual next = bytes_.first; next < end_of(bytes_);) {
    const auto found = std::ranges::find_if(buffers_, [&](const sva::Buffer& buffer) {
      return buffer.bytes.contains(next) && test(buffer);
    });
    if (found == buffers_.end()) return false;
    next = end_of(found->bytes);
  }
  return true;
}

bool Grants::allow(const sva::MemoryAccess& access) const {
  if (framed_ != nullptr && access.road == sva::Road::kInstruction) return true;
  if (access.access == sva::Access::kWrite) {
    return are_covered(
        [&](const sva::Buffer& buffer) { return takes(process_, buffer, bytes_, access.data); });
  }
  // An output reads as zeros.
  const auto is_named = [](const sva::Buffer& buffer) { return !buffer.is_bounded(); };
  return are_covered(is_named) ||
         (bytes_.size <= kWordSize && std::ranges::any_of(buffers_, is_named));
}

bool Grants::is_length() const {
  return std::ranges::any_of(buffers_, [&](const sva::Buffer& buffer) {
    return bytes_.contains(buffer.bytes) && buffer.is_bounded() && buffer.least_value == 0 &&
           buffer.largest_value != 0 && buffer.takes_handlers == 0;
  });
}

bool Grants::end_a_buffer() const {
  return std::ranges::any_of(
      buffers_, [&](const sva::Buffer& buffer) { return end_of(buffer.bytes) == end_of(bytes_); });
}

void Grants::redact(std::span<std::byte> data) const {
  if (are_covered([](const sva::Buffer& buffer) { return buffer.opens(sva::Access::kRead); })) {
    return;
  }
  for (std::size_t offset = 0; offset < data.size(); ++offset) {
    const sva::Virtual address = bytes_.first + offset;
    if (std::ranges::any_of(buffers_, [&](const sva::Buffer& buffer) {
          return buffer.bytes.contains(address) && buffer.opens(sva::Access::kRead);
        })) {
      continue;
    }
    data[offset] =
        framed_ != nullptr ? framed_->frame_bytes.at(address).value_or(std::byte{}) : std::byte{};
  }
}

const Thread* borrower_of(const Process& process, const Waiting& waiting) {
  if (!waiting.lends_stack()) return nullptr;
  const auto child = process.threads.find(waiting.call->spawned);
  return child == process.threads.end() ? nullptr : &child->second;
}

void end_borrower(Process& process, const Waiting& waiting) {
  if (waiting.call && borrower_of(process, waiting) != nullptr)
    process.threads[waiting.call->spawned].has_ended = true;
}

void note_kernels_write(Process& process, sva::Virtual first, std::span<const std::byte> data) {
  for (auto& [name, thread] : process.threads) {
    if (thread.waiting && value_in(thread.exit_word, first, data) == thread.exit_value) {
      thread.has_ended = true;
    }
    if (!thread.waiting || !is_in_window(process, thread, {.first = first, .size = data.size()}))
      continue;
    if (!is_for_borrower(process, *thread.waiting, {.first = first, .size = data.size()})) {
      end_borrower(process, *thread.waiting);
    }
    thread.waiting->frame_bytes.write(first, data);
  }
}

}  // namespace policies::ghost
