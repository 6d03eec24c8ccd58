// The open frames of every kernel thread, kept where the guest cannot reach them. An interrupt's
// frames count as those of the thread that it interrupts, whichever stack they are on.
//
// The limits drop old frames, which can only make the policy stricter.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "sva/policy.h"

namespace policies {

// One processor's.
class ShadowStack {
 public:
  // A kernel stack with its interrupt stacks holds a quarter of this.
  static constexpr std::size_t kMostFrames = 16384;

  ShadowStack() { assign({}); }
  ShadowStack(const ShadowStack&) = delete;
  ShadowStack& operator=(const ShadowStack&) = delete;

  std::span<const sva::Frame> frames() const { return {storage_.data() + kFloor, top_ + 1}; }
  bool empty() const { return frames().empty(); }
  // Below the oldest lies a frame that looks like an interrupt, so that no return matches it.
  sva::Frame& newest() { return *top_; }

  bool has_room() const { return top_ != last_; }
  void push_into_room(const sva::Frame& frame) { *++top_ = frame; }
  void push(const sva::Frame& frame);
  void pop(std::size_t count = 1) { top_ -= count; }
  void clear() { pop(frames().size()); }
  void assign(std::span<const sva::Frame> frames);

 private:
  static constexpr std::size_t kFloor = 1;

  sva::Frame* top_ = nullptr;
  sva::Frame* last_ = nullptr;
  std::vector<sva::Frame> storage_;
};

class ShadowStacks {
 public:
  static constexpr std::size_t kMostParkedFrames = 1U << 22;

  ShadowStack& of(std::uint32_t cpu) { return running_[cpu % kMostCpus]; }
  std::span<ShadowStack> running() { return running_; }

  // A thread that is off its processor is known by the slot of its newest return address.
  void park(std::span<const sva::Frame> frames);
  // Empties the stack if no thread is parked there.
  void unpark(sva::Virtual slot, ShadowStack& stack);

  // Frames from before the policy armed. Each can be taken once.
  void inherit(const std::vector<sva::Frame>& frames);
  std::optional<sva::Frame> take_inherited_call(sva::Virtual slot);
  std::optional<sva::Frame> take_inherited_interrupt(sva::Virtual stack);

  void visit(sva::StateVisitor& visitor);

 private:
  static constexpr std::size_t kMostCpus = 64;
  using FrameMap = std::map<sva::Virtual, sva::Frame>;

  std::array<ShadowStack, kMostCpus> running_;
  std::map<sva::Virtual, std::vector<sva::Frame>> parked_;
  std::size_t parked_frames_ = 0;
  FrameMap inherited_calls_;
  FrameMap inherited_interrupts_;
};

}  // namespace policies
