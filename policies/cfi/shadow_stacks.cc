#include "policies/cfi/shadow_stacks.h"

#include <algorithm>
#include <utility>

namespace policies {
namespace {

std::optional<sva::Frame> take(std::map<sva::Virtual, sva::Frame>& frames, sva::Virtual stack) {
  const auto taken = frames.extract(stack);
  return taken ? std::optional(taken.mapped()) : std::nullopt;
}

}  // namespace

void ShadowStack::push(const sva::Frame& frame) {
  if (!has_room()) {
    const auto kept =
        frames().last(frames().size() < kMostFrames ? frames().size() : kMostFrames / 2);
    assign(std::vector(kept.begin(), kept.end()));
  }
  push_into_room(frame);
}

void ShadowStack::assign(std::span<const sva::Frame> frames) {
  frames = frames.last(std::min(frames.size(), kMostFrames));
  const std::size_t wanted = kFloor + std::min((2 * frames.size()) + 1, kMostFrames);
  storage_.resize(std::max(storage_.size(), wanted));
  top_ = std::ranges::copy(frames, storage_.data() + kFloor).out - 1;
  last_ = &storage_.back();
}

void ShadowStacks::park(std::span<const sva::Frame> frames) {
  if (frames.empty()) {
    return;
  }
  std::vector<sva::Frame>& place = parked_[frames.back().stack];
  parked_frames_ += frames.size() - place.size();
  place = std::vector(frames.begin(), frames.end());
  while (parked_frames_ > kMostParkedFrames) {
    parked_frames_ -= parked_.extract(parked_.begin()).mapped().size();
  }
}

void ShadowStacks::unpark(sva::Virtual slot, ShadowStack& stack) {
  stack.clear();
  if (const auto thread = parked_.extract(slot)) {
    parked_frames_ -= thread.mapped().size();
    stack.assign(thread.mapped());
  }
}

void ShadowStacks::inherit(const std::vector<sva::Frame>& frames) {
  for (const sva::Frame& frame : frames) {
    (frame.is_interrupt() ? inherited_interrupts_ : inherited_calls_)[frame.stack] = frame;
  }
}

std::optional<sva::Frame> ShadowStacks::take_inherited_call(sva::Virtual slot) {
  return take(inherited_calls_, slot);
}

std::optional<sva::Frame> ShadowStacks::take_inherited_interrupt(sva::Virtual stack) {
  return take(inherited_interrupts_, stack);
}

void ShadowStacks::visit(sva::StateVisitor& visitor) {
  std::vector<sva::Frame> inherited;
  for (const FrameMap* frames : {&inherited_calls_, &inherited_interrupts_}) {
    for (const auto& [stack, frame] : *frames) {
      inherited.push_back(frame);
    }
  }
  visitor.field("inherited frames", inherited);
  for (ShadowStack& stack : running_) {
    std::vector frames(stack.frames().begin(), stack.frames().end());
    visitor.field("running frames", frames);
    stack.assign(frames);
  }
  std::uint64_t threads = parked_.size();
  visitor.field("parked threads", threads);
  if (!visitor.loading()) {
    for (auto& [slot, frames] : parked_) {
      visitor.field("parked frames", frames);
    }
    return;
  }
  inherited_calls_.clear();
  inherited_interrupts_.clear();
  inherit(inherited);
  parked_.clear();
  parked_frames_ = 0;
  for (std::vector<sva::Frame> frames; threads > 0; --threads) {
    visitor.field("parked frames", frames);
    park(frames);
  }
}

}  // namespace policies
