#include "policies/ghost/calls.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <utility>

namespace policies::ghost {
namespace {

using Effect = sva::CallEffect;
using enum Effect::Kind;
using Error = sva::CallConventions::Error;

// The effects that are described in memory, and may be noted any number of times.
void note_settings(Process& process, Thread& thread, Waiting& waiting, const Effect& effect) {
  if ((effect.kind == kFsBase || effect.kind == kGsBase) && kUserHalf.contains(effect.address)) {
    (effect.kind == kFsBase ? waiting.registers.fs_base : waiting.registers.gs_base) =
        effect.address;
  }
  if (effect.kind == kRobustLists) {
    thread.robust_lists = {effect.address, effect.range.first, sva::Virtual(effect.value)};
  }
  if (effect.kind == kSignalStack) thread.signal_stack = effect.range;
  const Handler handler = {.function = effect.address,
                           .signal = effect.value,
                           .returns_to = effect.range.first,
                           .is_on_signal_stack = effect.has(Effect::kOnSignalStack) ? 1U : 0U};
  if (effect.kind == kHandler && handler.signal != Handler::kAnySignal) process.permit(handler);
}

// Of the commonest calls: they do nothing to the program until they end.
bool waits_for_result(const Effect& effect) {
  return effect.kind == kNone || effect.kind == kRead;
}

bool is_random(const Process& process, std::uint64_t descriptor) {
  return std::ranges::count(process.random_descriptors, descriptor) != 0;
}

void note_descriptor(Process& process, const Effect& effect, std::uint64_t descriptor) {
  const bool gives_random = effect.kind == kOpenRandom || is_random(process, effect.value);
  std::erase(process.random_descriptors, descriptor);
  if (gives_random) process.random_descriptors.push_back(descriptor);
}

void unpin(Space& space, Call& call) {
  for (const sva::VirtualRange pages : std::exchange(call.pinned, {})) {
    for (auto& [address, page] : entries_in(space.pages, pages)) page.flags &= ~Page::kPinned;
  }
  call.pins_resolved = 0;
}

}  // namespace

void Calls::decode(Process& process, const Waiting& waiting, Call& call, sva::SystemCall& into) {
  std::vector<sva::Virtual>& missing = call.missing_pages;
  const auto read = [&](sva::Virtual first, std::span<std::byte> data) {
    if (memory_.read(process.space, first, data)) return true;
    for (std::uint64_t offset = 0; offset < first.page_offset() + data.size();
         offset += sva::kPageSize) {
      missing.push_back(first.page() + offset);
    }
    return false;
  };
  conventions_.decode_into(into, waiting.registers.general, std::ref(read));
  if (missing.empty()) return;
  std::ranges::sort(missing);
  missing.erase(std::ranges::unique(missing).begin(), missing.end());
  process.may_miss_pages = true;
}

void Calls::begin(Process& process, Thread& thread, Waiting& waiting) {
  if (!process.image.is_known()) mappings_.note_image(process);
  Call& call = waiting.call.emplace();
  call.buffers.swap(spare_buffers_);
  call.decodings = 1;
  decode(process, waiting, call, call);
  if (thread.broken_off && call.effect.kind == kContinue) {
    call.buffers = thread.broken_off->buffers;
    call.largest_result = thread.broken_off->largest_result;
  }
  thread.broken_off.reset();
  if (!call.is_known) {
    // There is nothing to deny, as it opens nothing.
    static_cast<void>(context_.report(
        {.rule = "unknown-call",
         .address = waiting.registers.rip,
         .detail = "the system call " + conventions_.name_of(waiting.registers.general) +
                   " is not in the table, so no ghost memory was opened to it"}));
  }
  if (!waits_for_result(call.effect)) take_effect(process, thread, waiting, call);
  std::swap(waiting.buffers, spare_open_);
  waiting.buffers.assign(call.buffers);
  // It may split a region in three, or make a thread.
  static_cast<void>(
      memory_.charge(process.space, call.effect.kind == kSpawn ? kRecordsInThread : 2));
}

void Calls::take_spares(Waiting& waiting) {
  constexpr std::size_t kMostSpare = 16;
  if (!waiting.call || waiting.call->buffers.capacity() > kMostSpare) return;
  spare_buffers_.swap(waiting.call->buffers);
  spare_buffers_.clear();
  std::swap(spare_open_, waiting.buffers);
}

// Memory that a call unmaps is gone from the start, as another thread may be given it before this
// one is back.
void Calls::take_effect(Process& process, Thread& thread, Waiting& waiting, Call& call) {
  const Effect& effect = call.effect;
  note_settings(process, thread, waiting, effect);
  mappings_.begin(process, call);
  switch (effect.kind) {
    case kOutlives:
      if (effect.has(Effect::kOnlyAtStart) && !process.space.is_wholly_ghost) {
        call.effect = {};
      } else {
        call.shown = conventions_.idle_call();
      }
      break;
    case kSpawn:
      if (!effect.has(Effect::kShared)) {
        Process& child = processes_.add();
        call.child = child.space.owner;
        memory_.copy_for_fork(process.space, child.space);
      }
      break;
    case kExitWord:
      thread.exit_word = effect.range;
      thread.exit_value = effect.value;
      break;
    case kLend:
      // The call that ends or replaces a loan may still use it.
      call.lent_before = thread.loans.at(effect.value);
      if (effect.range.size == 0) break;
      thread.loans.at(effect.value) = effect.range;
      call.buffers.push_back(
          {.bytes = call.lent_before, .direction = sva::Buffer::Direction::kBoth});
      break;
    case kClose:
      std::erase_if(process.random_descriptors, [&](std::uint64_t descriptor) {
        return thread.shares_files && descriptor >= effect.value &&
               descriptor <= effect.address.value();
      });
      break;
    default:
      break;
  }
}

void Calls::complete(Process& process, sva::Virtual page) {
  process.may_miss_pages = false;
  for (auto& [name, thread] : process.threads) {
    if (!thread.waiting || !thread.waiting->call || thread.waiting->call->missing_pages.empty()) {
      continue;
    }
    process.may_miss_pages = true;
    if (std::ranges::binary_search(thread.waiting->call->missing_pages, page)) {
      complete(process, thread, *thread.waiting);
    }
  }
}

void Calls::complete(Process& process, Thread& thread, Waiting& waiting) {
  constexpr std::uint64_t kMostDecodings = 2048;
  // Once a handler has run, the call is over, and its memory is the program's again.
  if (!waiting.call || waiting.call->is_complete || waiting.frame != sva::Virtual() ||
      waiting.call->decodings >= kMostDecodings)
    return;
  Call& call = *waiting.call;
  ++call.decodings;
  call.missing_pages.clear();
  sva::SystemCall again;
  decode(process, waiting, call, again);
  if (again.buffers.size() < call.buffers.size()) return;  // what was there has gone meanwhile
  // The kernel may have replaced the size of an output by now.
  std::map<sva::Virtual, sva::Buffer> outputs;
  for (const sva::Buffer& buffer : call.buffers) {
    if (buffer.direction == sva::Buffer::Direction::kFromKernel && buffer.bytes.size != 0)
      outputs.emplace(buffer.bytes.first, buffer);
  }
  for (sva::Buffer& buffer : again.buffers) {
    const auto earlier = outputs.find(buffer.bytes.first);
    if (earlier != outputs.end() && buffer.direction == earlier->second.direction)
      buffer = earlier->second;
  }
  static_cast<sva::SystemCall&>(call) = std::move(again);
  waiting.buffers.assign(call.buffers);
  note_settings(process, thread, waiting, call.effect);
}

std::optional<sva::CallResult> Calls::end(Process& process, Thread& thread, Waiting& waiting,
                                          sva::CallResult result) {
  if (!waiting.call) return result;
  Call& call = *waiting.call;
  if (!call.is_complete) complete(process, thread, waiting);
  const Effect& effect = call.effect;
  if (effect.kind == kOutlives) return sva::CallResult{.value = effect.value, .is_error = true};
  // Whatever the kernel says, the program has lost the pages.
  if (effect.kind == kUnmap) return sva::CallResult();
  // On a failure, programs would make do with a constant.
  if (effect.kind == kRandomValue) {
    unpin(process.space, call);
    const std::array<sva::Buffer, 1> room = {
        {{.bytes = effect.range, .direction = sva::Buffer::Direction::kFromKernel}}};
    if (answer_with_random(process, room, effect.range.size)) return sva::CallResult();
    if (!result.is_error || Memory::has_pages(process.space, effect.range)) return std::nullopt;
  }
  if (result.is_error && !effect.has(Effect::kNeverFails)) {
    if (effect.kind == kLend) thread.loans.at(effect.value) = call.lent_before;
    abandon(process, call);
    return result;
  }
  if (!call.pinned.empty()) unpin(process.space, call);
  if (!call.is_complete && refuses(waiting, "succeeded without reading its arguments")) {
    return conventions_.result_for(Error::kInputOutput);
  }
  if (call.is_complete && result.value > call.largest_result &&
      refuses(waiting, "returned " + std::to_string(result.value) + ", with room for only " +
                           std::to_string(call.largest_result))) {
    return conventions_.result_for(Error::kInputOutput);
  }
  if (effect.kind == kNone) return sva::CallResult{.value = result.value};
  return end_success(process, thread, waiting, result.value);
}

std::optional<sva::CallResult> Calls::end_success(Process& process, Thread& thread,
                                                  Waiting& waiting, std::uint64_t value) {
  Call& call = waiting.call.value();
  const Effect& effect = call.effect;
  sva::CallResult result = {.value = value};
  switch (effect.kind) {
    case kMap:
    case kRemap:
    case kDiscard:
    case kBreak: {
      const auto given =
          mappings_.end(process, call, value, conventions_.name_of(waiting.registers.general));
      return given ? sva::CallResult{.value = *given} : conventions_.result_for(Error::kNoMemory);
    }
    case kSpawn:
      abandon(process, call);
      if (effect.has(Effect::kCallsFunction)) return result;
      result.is_child = false;
      // A process's number is an int.
      return static_cast<std::uint32_t>(value) == 0 &&
                     refuses(waiting, "told the parent that it is the child")
                 ? conventions_.result_for(Error::kNoMemory)
                 : result;
    case kLend:
      thread.loans.at(effect.value) = effect.range;
      return result;
    case kOpenRandom:
    case kDuplicate:
      if (thread.shares_files) note_descriptor(process, effect, value);
      return result;
    case kRead:
      if (process.space.code && process.space.code->checks_reads(waiting.registers.rip)) {
        verify_read(process, waiting, value);
      }
      if (!thread.shares_files || !is_random(process, effect.value)) return result;
      [[fallthrough]];
    case kRandom:
      return answer_with_random(process, call.buffers, value);
    default:
      return result;
  }
}

// A loader reads a library's headers into one small buffer. What cannot be shown to the verifier
// is shown as zeros, which no headers are.
void Calls::verify_read(Process& process, const Waiting& waiting, std::uint64_t size) {
  Space& space = process.space;
  const Call& call = *waiting.call;
  std::vector<std::byte> bytes(std::min(size, 2 * sva::kPageSize));
  if (call.buffers.empty() || !memory_.read(space, call.buffers.front().bytes.first, bytes)) {
    std::ranges::fill(bytes, std::byte{});
  }
  const sva::Virtual offset = call.effect.address;
  memory_.heed(space, waiting.registers.rip,
               space.code.value().file_read(
                   waiting.registers.rip, offset == Effect::kNoOffset ? 0 : offset.value(), bytes));
}

void Calls::abandon(Process& process, Call& call) {
  unpin(process.space, call);
  mappings_.abandon(process, call);
  if (Process* child = processes_.find(std::exchange(call.child, sva::Owner::kNobody))) {
    memory_.release_all(child->space);
    processes_.erase(*child);
  }
}

// The kernel has made the call too, so an honest one has brought the pages in.
std::optional<sva::CallResult> Calls::answer_with_random(Process& process,
                                                         std::span<const sva::Buffer> buffers,
                                                         std::uint64_t size) {
  // Up to here, programs count on getting all that they ask for.
  constexpr std::uint64_t kNeverShort = 256;
  size = std::max(size, kNeverShort);
  PageBytes bytes = {};
  std::uint64_t done = 0;
  for (const sva::Buffer& buffer : buffers) {
    for (sva::Virtual next = buffer.bytes.first;
         buffer.opens(sva::Access::kWrite) && done < size && next < end_of(buffer.bytes);) {
      const auto piece = std::span(bytes).first(std::min(
          {size - done, end_of(buffer.bytes) - next, sva::kPageSize - next.page_offset()}));
      sealer_.fill_with_random(piece);
      if (!memory_.write(process.space, next, piece)) {
        return done >= kNeverShort ? std::optional(sva::CallResult{.value = done}) : std::nullopt;
      }
      done += piece.size();
      next = next + piece.size();
    }
  }
  return sva::CallResult{.value = done};
}

bool Calls::refuses(const Waiting& waiting, const std::string& why) {
  return !context_
              .report({.rule = "iago",
                       .address = waiting.registers.rip,
                       .detail = conventions_.name_of(waiting.registers.general) + " " + why})
              .allows();
}

void Calls::note_pinning(Process& process, Waiting& waiting, sva::VirtualRange pages) {
  // To pin a page for writing, the kernel may copy it without a fault.
  if (!context_.programs().habits().has_copy_routine) {
    for (auto& [address, page] : entries_in(process.space.pages, pages))
      page.flags |= Page::kMayBeCopied;
    memory_.companion().on_cause_to_copy(process.space, pages);
  }
  constexpr std::size_t kMostPins = 1 << 16;
  if (waiting.call && waiting.call->pinned.size() < kMostPins)
    waiting.call->pinned.push_back(pages);
}

// A device uses no address of the program's, so this is the last moment to bring its pages back.
void Calls::unseal_pinned(Process& process, Waiting& waiting) {
  if (!waiting.call || waiting.call->pins_resolved == waiting.call->pinned.size()) return;
  Call& call = *waiting.call;
  for (; call.pins_resolved < call.pinned.size(); ++call.pins_resolved) {
    const sva::VirtualRange pinned = call.pinned[call.pins_resolved];
    bool is_mapped = true;
    for (const sva::Buffer& buffer : waiting.buffers.overlapping(pinned)) {
      const sva::VirtualRange pages = between(std::max(pinned.first, buffer.bytes.first.page()),
                                              std::min(end_of(pinned), end_of(buffer.bytes)));
      for (sva::Virtual page = pages.first; pages.contains(page); page = page + sva::kPageSize) {
        is_mapped = is_mapped && process.space.root &&
                    context_.programs().mapping(*process.space.root, page);
        memory_.pin(process.space, page,
                    buffer.opens(sva::Access::kWrite) ? sva::Access::kWrite : sva::Access::kRead);
      }
    }
    // The kernel may be swapping to make room for these very pages, and start their device later.
    if (!is_mapped && call.pins_resolved + 1 == call.pinned.size()) return;
  }
}

}  // namespace policies::ghost
