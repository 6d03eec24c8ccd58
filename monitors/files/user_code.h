// Holds every page that user mode runs to the contents of the files that were allowed to run. It
// asks the kernel nothing: a frame is hashed at its first fetch, and watched for writes from then.
#pragma once

#include <functional>
#include <set>
#include <span>
#include <vector>

#include "monitors/files/running_hash.h"
#include "monitors/hooks.h"

namespace monitors {

class UserCode {
 public:
  using Judge = std::function<sva::Verdict(sva::Virtual page, sva::Physical frame)>;
  // Blanks what is not to be hashed, in a copy of a frame.
  using Blank = std::function<void(sva::Physical frame, std::span<std::byte, sva::kPageSize>)>;

  UserCode(Hardware& hardware, const sva::Guest& guest);
  ~UserCode() { stop(); }
  UserCode(const UserCode&) = delete;
  UserCode& operator=(const UserCode&) = delete;

  // `judge` is shown the pages that are not approved.
  void start(Judge judge, Blank blank);
  void stop();
  void approve(std::span<const PageHash> pages);
  void approve_none();

  void visit(sva::StateVisitor& visitor);

 private:
  bool is_approved(sva::Physical frame) const;
  cpu::Verdict vet(const cpu::MappingUse& use);
  void watch(sva::Physical frame, emulator::Watch what);
  void on_write(sva::Physical frame);
  void forget_frames();

  Hardware& hardware_;
  const sva::Guest& guest_;
  Judge judge_;
  Blank blank_;
  std::set<PageHash> approved_;
  std::vector<bool> is_verified_;     // by frame number; only saves hashing again
  std::set<sva::Physical> let_pass_;  // by the judge, and not written since
  emulator::WatcherId watcher_;
  Hooks hooks_;
};

}  // namespace monitors
