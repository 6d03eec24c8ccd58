#include "monitors/files/user_code.h"

#include <array>
#include <utility>

#include "cpu-model/user_fetch_probe.h"
#include "monitors/probe_tally.h"

namespace monitors {
namespace {

// Frames outside RAM are never written, and an audited guest could name any number of them.
constexpr std::size_t kMostLetPass = 1U << 20;

}  // namespace

UserCode::UserCode(Hardware& hardware, const sva::Guest& guest)
    : hardware_(hardware),
      guest_(guest),
      is_verified_(hardware.memory().ram().ranges().back().end().page_number()),
      watcher_(hardware.memory().add_watcher(ProbeTally::counted(
          emulator::Watcher{.written =
                                [this](const emulator::MemoryAccess& write) {
                                  on_write(sva::Physical(write.address.value()).page());
                                }}))),
      hooks_(hardware) {}

void UserCode::start(Judge judge, Blank blank) {
  blank_ = std::move(blank);
  judge_ = std::move(judge);
  for (const sva::Physical frame : let_pass_) {
    watch(frame, emulator::Watch::kWrites);
  }
  hooks_.vet(cpu::UserFetchProbe{.probe = [this](const cpu::MappingUse& use) { return vet(use); },
                                 .allowed_frames = &is_verified_});
}

void UserCode::stop() {
  hooks_.clear();
  judge_ = nullptr;
  forget_frames();
}

void UserCode::approve(std::span<const PageHash> pages) {
  for (const PageHash& page : pages) {
    if (approved_.size() < FileHash::kMostPages) {
      approved_.insert(page);
    }
  }
}

void UserCode::approve_none() {
  approved_.clear();
  let_pass_.clear();
  forget_frames();
}

void UserCode::visit(sva::StateVisitor& visitor) {
  std::vector<PageHash> approved(approved_.begin(), approved_.end());
  std::vector<sva::Physical> let_pass(let_pass_.begin(), let_pass_.end());
  visitor.field("approved pages", approved);
  visitor.field("let pass", let_pass);
  if (!visitor.loading()) {
    return;
  }
  approved_ = {approved.begin(), approved.end()};
  let_pass_ = {let_pass.begin(), let_pass.end()};
  forget_frames();
  for (const sva::Physical frame : let_pass_) {
    watch(frame, emulator::Watch::kWrites);
  }
}

bool UserCode::is_approved(sva::Physical frame) const {
  std::array<std::byte, sva::kPageSize> contents{};
  if (!hardware_.read(frame, contents)) {
    return false;
  }
  if (blank_) {
    blank_(frame, contents);
  }
  return approved_.contains(hash_of_page(contents));
}

cpu::Verdict UserCode::vet(const cpu::MappingUse& use) {
  const sva::Physical frame(use.frame.value());
  const std::uint64_t number = use.frame.page_number();
  const bool is_ram = hardware_.frame_index(frame).has_value();
  if ((is_ram && is_verified_[number]) || let_pass_.contains(frame)) {
    return cpu::Verdict::kAllow;
  }
  if (is_ram && is_approved(frame)) {
    // Sealing changes a ghost frame with no write that a watcher sees.
    is_verified_[number] = guest_.frame_type(frame) != sva::FrameType::kGhost;
  } else if (!judge_(sva::Virtual(use.page.value()), frame).allows()) {
    return cpu::Verdict::kFault;
  } else if (let_pass_.size() < kMostLetPass) {
    let_pass_.insert(frame);
  }
  watch(frame, emulator::Watch::kWrites);
  return cpu::Verdict::kAllow;
}

void UserCode::watch(sva::Physical frame, emulator::Watch what) {
  hardware_.memory().watch(watcher_, cpu::Physical(frame.value()), sva::kPageSize, what);
}

void UserCode::on_write(sva::Physical frame) {
  if (hardware_.frame_index(frame)) {
    is_verified_[frame.value() / sva::kPageSize] = false;
  }
  let_pass_.erase(frame);
  watch(frame, emulator::Watch::kNothing);
  hardware_.recheck_mappings(cpu::Physical(frame.value()), sva::kPageSize, cpu::Privilege::kUser);
}

void UserCode::forget_frames() {
  is_verified_.assign(is_verified_.size(), false);
  hardware_.memory().unwatch_all(watcher_);
}

}  // namespace monitors
