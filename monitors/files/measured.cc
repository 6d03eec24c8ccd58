#include "monitors/files/measured.h"

#include <utility>

namespace monitors {

using Pages = DigestCache::Pages;

void Measured::start(sva::Measuring measuring, const Code& code) {
  if (is_on()) {
    throw sva::CannotArm("another policy is already measuring files");
  }
  if (std::exchange(algorithm_, measuring.algorithm) != measuring.algorithm) {
    cache_.clear();
  }
  if (!measuring.judge_code) {
    knows_all_code_ = 0;
  } else if (hardware_.position() == booted_at_) {
    code_.approve(code.given_code());
    knows_all_code_ = 1;
  }
  measuring_ = std::move(measuring);
  if (knows_all_code()) {
    code_.start(
        [this, is_anonymous = code.is_anonymous](sva::Virtual page, sva::Physical frame) {
          return measuring_.judge_code(
              {.page = page, .frame = frame, .is_anonymous = is_anonymous(frame)});
        },
        code.blank);
  }
}

void Measured::stop() {
  code_.stop();
  cache_.let_none_pass();
  measuring_ = {};
}

const DigestCache::Entry* Measured::known(sva::FileUse use, const FileStamp& stamp) {
  const DigestCache::Entry* entry = cache_.find(stamp);
  return entry != nullptr && wants_pages(use) && entry->pages == Pages::kNotTaken ? nullptr : entry;
}

std::optional<sva::Verdict> Measured::recall(const Use& use, const FileStamp& stamp) {
  if (cache_.lets_pass(stamp)) {
    return sva::Verdict::allow();
  }
  const DigestCache::Entry* entry = known(use.purpose, stamp);
  if (entry == nullptr) {
    return std::nullopt;
  }
  const sva::Verdict verdict = judge(use, stamp.node, entry->digest);
  // A file that was refused before a snapshot may be allowed after it.
  if (verdict.allows() && wants_pages(use.purpose) && entry->pages != Pages::kApproved) {
    return std::nullopt;
  }
  const bool serves_every_use = !knows_all_code() || entry->pages == Pages::kApproved;
  if (serves_every_use && measuring_.lets_pass && measuring_.lets_pass(entry->digest.bytes())) {
    cache_.let_pass(stamp);
  }
  return verdict;
}

sva::Verdict Measured::conclude(const Use& use, const FileStamp& stamp, const FileHash& hash,
                                bool may_change) {
  DigestCache::Entry entry = {.stamp = stamp, .digest = hash.digest()};
  const sva::Verdict verdict = judge(use, stamp.node, entry.digest);
  if (hash.has_pages()) {
    entry.pages = verdict.allows() ? Pages::kApproved : Pages::kRefused;
  }
  if (entry.pages == Pages::kApproved) {
    code_.approve(hash.pages());
  }
  if (!may_change) {
    cache_.add(entry);
  }
  return verdict;
}

sva::Verdict Measured::judge(const Use& use, sva::Virtual node, const Digest& digest) {
  return measuring_.judge({.use = use.purpose,
                           .algorithm = name_of(algorithm_),
                           .digest = digest.bytes(),
                           .path = use.path,
                           .is_new = cache_.is_news(node, digest)});
}

void Measured::visit(sva::StateVisitor& visitor) {
  // Nobody has seen what changed since the last snapshot.
  if (!visitor.loading() && !is_on()) {
    cache_.clear();
    code_.approve_none();
    knows_all_code_ = 0;
  }
  visitor.field("algorithm", algorithm_);
  visitor.field("knows all code", knows_all_code_);
  code_.visit(visitor);
  cache_.visit(visitor);
}

}  // namespace monitors
