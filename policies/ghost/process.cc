#include "policies/ghost/process.h"

#include <algorithm>

namespace policies::ghost {

void Call::visit(sva::StateVisitor& visitor) {
  visitor.field("shown", shown);
  visitor.field("buffers", buffers);
  visitor.field("child's buffers", childs_buffers);
  visitor.field("effect", effect);
  visitor.field("largest result", largest_result);
  visit_flag(visitor, "known", is_known);
  visit_flag(visitor, "complete", is_complete);
  visitor.field("child", child);
  visitor.field("spawned", spawned);
  visitor.field("missing pages", missing_pages);
  visitor.field("decodings", decodings);
  visitor.field("moving", moving);
  visitor.field("lent before", lent_before);
  visitor.field("pinned", pinned);
  visitor.field("pins resolved", pins_resolved);
}

void Waiting::visit(sva::StateVisitor& visitor) {
  visitor.field("registers", registers);
  visitor.field("vectors", vectors);
  visitor.field("shown", shown);
  visitor.field("scratch", scratch);
  visit_optional(visitor, "call", call);
  buffers.visit(visitor);
  frame_bytes.visit(visitor);
  visitor.field("frame", frame);
  visitor.field("in frame", in_frame);
  visitor.field("changed", changed);
}

void Thread::visit(sva::StateVisitor& visitor) {
  visit_optional(visitor, "waiting", waiting);
  visit_each(visitor, "interrupted", interrupted);
  visit_optional(visitor, "broken off", broken_off);
  visitor.field("signal stack", signal_stack);
  visitor.field("exit word", exit_word);
  visitor.field("exit value", exit_value);
  visitor.field("robust lists", robust_lists);
  visitor.field("loans", loans);
  visit_flag(visitor, "shares files", shares_files);
  visit_flag(visitor, "ended", has_ended);
}

bool Inheritance::permit(const Handler& handler) {
  constexpr std::size_t kMostHandlers = 4096;
  if (std::ranges::count(handlers, handler) != 0) return true;
  if (handlers.size() == kMostHandlers) return false;
  handlers.push_back(handler);
  return true;
}

void Inheritance::visit(sva::StateVisitor& visitor) {
  visitor.field("handlers", handlers);
  visitor.field("random descriptors", random_descriptors);
  visit_optional(visitor, "heap", heap);
  visitor.field("image", image);
}

void Process::visit(sva::StateVisitor& visitor) {
  Inheritance::visit(visitor);
  space.visit(visitor);
  visit_map(visitor, "threads", threads);
  visit_flag(visitor, "new", is_new);
}

std::uint64_t Processes::record_count() const {
  std::uint64_t count = 0;
  for (const auto& [owner, process] : all_) {
    count += process.space.record_count() + process.handlers.size() +
             (process.threads.size() * kRecordsInThread);
  }
  return count;
}

Process& Processes::add() {
  const auto owner = static_cast<sva::Owner>(++owners_used_);
  Process& process = all_[owner];
  process.space.owner = owner;
  return process;
}

void Processes::give_root(Process& process, sva::Physical root) {
  process.space.root = root;
  by_root_[root] = &process;
  recent_ = {};
}

void Processes::erase(Process& process) {
  recent_ = {};
  if (process.space.root) by_root_.erase(*process.space.root);
  all_.erase(sva::Owner(process.space.owner));
}

void Processes::visit(sva::StateVisitor& visitor, sva::Programs& programs) {
  recent_ = {};
  visit_map(visitor, "processes", all_);
  visitor.field("running", running_);
  visitor.field("owners used", owners_used_);
  if (!visitor.loading()) return;
  by_root_.clear();
  for (auto& [owner, process] : all_) {
    if (process.space.root) by_root_[*process.space.root] = &process;
  }
  if (owners_used_ != 0) programs.follow_pages();
  for (unsigned cpu = 0; cpu < running_.size(); ++cpu) {
    if (running(cpu).owner != 0)
      programs.set_owner(cpu, static_cast<sva::Owner>(running(cpu).owner));
  }
}

}  // namespace policies::ghost
