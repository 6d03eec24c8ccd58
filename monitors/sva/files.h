// What a policy can learn of the guest's files, and refuse: Context::files().
//
// To measure a file, sva-emu makes the guest's kernel read it. That changes the run, so a policy
// that uses this header sets PolicyDefinition::changes_the_run. Whatever denies here makes the
// system call fail with EACCES. Paths, owners and contents are the kernel's word; only `judge_code`
// rests on nothing but the processor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sva/policy.h"

namespace sva {

enum class Algorithm : std::uint8_t { kSha1, kSha256, kSha512 };

// As Linux and OpenSSL spell it.
constexpr std::string_view name_of(Algorithm algorithm) {
  return algorithm == Algorithm::kSha1     ? "sha1"
         : algorithm == Algorithm::kSha256 ? "sha256"
                                           : "sha512";
}

enum class FileUse : std::uint8_t {
  kProgram,  // or a script, or the interpreter of either
  kMapping,  // an executable one
  kModule,
  kOpen,
  kAppraisal,  // any use that the guest's own IMA appraises
};

// A regular file that has just been opened for reading.
struct OpenedFile {
  std::string_view path;       // from the top of the process's mounts, without symbolic links
  std::string_view asked_for;  // as the process wrote it
  std::uint32_t owner = 0;
};

struct Measurement {
  FileUse use = FileUse::kProgram;
  std::string_view algorithm;
  std::span<const std::byte> digest;  // empty if the file could not be read
  std::function<std::string()> path;  // slow; empty for a module that came from memory
  bool is_new = true;                 // false if this run has seen the file with this digest
};

// A page that user mode is about to run, and that no file had when it was allowed to run.
struct UnknownCode {
  Virtual page;
  Physical frame;
  bool is_anonymous = false;  // rather than a page of some file
};

struct Measuring {
  Algorithm algorithm = Algorithm::kSha256;
  // Sees each use. A file is read for the first, and again when it may have changed.
  std::function<Verdict(const Measurement&)> judge = nullptr;
  // Which opens count as uses. Without it, none does.
  std::function<bool(const OpenedFile&)> selects = nullptr;
  // Sees such a page at its first fetch, and at the first after each write. A denial raises #GP(0).
  std::function<Verdict(const UnknownCode&)> judge_code = nullptr;
  // True if `judge` would do nothing but allow a further use of a file with this digest. It is then
  // not shown those uses.
  std::function<bool(std::span<const std::byte> digest)> lets_pass = nullptr;
};

// The guest's IMA has hashed a file, and is about to compare the digest with the file's label.
struct Appraisal {
  Measurement measurement;
  std::span<const std::byte> label;  // security.ima
  std::uint64_t size = 0;
  bool is_being_written = false;
};

struct Appraising {
  struct Ruling {
    Verdict verdict;
    // Shown to IMA in the label's place, if it is as long. IMA takes any signature on trust.
    std::vector<std::byte> label = {};
  };

  std::function<Ruling(const Appraisal&)> judge = nullptr;
  // Given a label that IMA is about to store for a file that has changed, gives the one to store,
  // or nothing to leave it as it is.
  std::function<std::vector<std::byte>(std::span<const std::byte> label)> relabel = nullptr;
};

class Files {
 public:
  virtual ~Files() = default;

  // For `arm`, and for one policy at a time. Both may throw CannotArm.
  virtual void measure(Measuring measuring) = 0;
  virtual void appraise(Appraising appraising) = 0;

  // After `measure`. False if programs ran before it was given a `judge_code`, which is then
  // unused.
  virtual bool knows_all_code() const = 0;
  // After `appraise`. False if IMA only labels files, or only logs; `judge` is then unused.
  virtual bool enforces_appraisal() const = 0;

  // Adds a row to the log's measurements.
  virtual void log(const Measurement& measurement, std::string_view verdict) = 0;
};

}  // namespace sva
