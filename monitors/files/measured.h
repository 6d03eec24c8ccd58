// The part of measuring that is the same on every kernel: the policy's judges, the digests that
// are known, and the pages that may run.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "monitors/files/digest_cache.h"
#include "monitors/files/user_code.h"
#include "sva/files.h"

namespace monitors {

class Measured {
 public:
  // What the check of fetches must be told about a kernel.
  struct Code {
    // The pages that it gives to every program. Asked only at the end of the boot.
    std::function<std::vector<PageHash>()> given_code;
    std::function<bool(sva::Physical)> is_anonymous;
    UserCode::Blank blank = nullptr;
  };

  struct Use {
    sva::FileUse purpose;
    std::function<std::string()> path;
  };

  Measured(Hardware& hardware, const sva::Guest& guest)
      : hardware_(hardware), code_(hardware, guest) {}

  void note_end_of_boot() { booted_at_ = hardware_.position(); }
  // Throws sva::CannotArm if it is on already.
  void start(sva::Measuring measuring, const Code& code);
  void stop();

  bool is_on() const { return static_cast<bool>(measuring_.judge); }
  bool knows_all_code() const { return knows_all_code_ != 0; }
  bool wants_opens() const { return static_cast<bool>(measuring_.selects); }
  bool selects(const sva::OpenedFile& file) const {
    return wants_opens() && measuring_.selects(file);
  }
  sva::Algorithm algorithm() const { return algorithm_; }
  FileHash new_hash(sva::FileUse use) const { return {algorithm_, wants_pages(use)}; }
  DigestCache& cache() { return cache_; }

  // Whether `recall` has anything to go by.
  bool knows(sva::FileUse use, const FileStamp& stamp) { return known(use, stamp) != nullptr; }

  // These three ask the policy. The first gives nothing if the file must be read.
  std::optional<sva::Verdict> recall(const Use& use, const FileStamp& stamp);
  sva::Verdict conclude(const Use& use, const FileStamp& stamp, const FileHash& hash,
                        bool may_change);
  sva::Verdict judge(const Use& use, sva::Virtual node, const Digest& digest);

  void visit(sva::StateVisitor& visitor);

 private:
  const DigestCache::Entry* known(sva::FileUse use, const FileStamp& stamp);
  bool wants_pages(sva::FileUse use) const {
    return knows_all_code() && use != sva::FileUse::kOpen && use != sva::FileUse::kModule;
  }

  const Hardware& hardware_;
  std::optional<cpu::Steps> booted_at_;
  sva::Measuring measuring_;
  DigestCache cache_;
  UserCode code_;
  sva::Algorithm algorithm_ = sva::Algorithm::kSha256;  // of the cache
  std::uint8_t knows_all_code_ = 0;
};

}  // namespace monitors
