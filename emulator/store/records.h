// The rows of the log, as docs/log.md describes them. Names and details may come from the guest:
// the store makes them valid UTF-8, and whoever shows them escapes the rest.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "cpu-model/address.h"
#include "cpu-model/clock.h"
#include "emulator/bytes.h"

namespace emulator::store {

enum class RunId : std::int64_t {};
enum class ViolationId : std::int64_t {};

enum class Action : std::uint8_t { kDenied, kAudited };

constexpr std::string_view name_of(Action action) {
  return action == Action::kDenied ? "denied" : "audited";
}

struct RunStart {
  std::string command;
  std::string policies;               // comma-separated, or "none"
  std::string seed;                   // the number after --seed, or else the same as full_seed
  std::string full_seed;              // in hex
  std::int64_t guest_start_time = 0;  // seconds since 1970
  std::uint32_t machine_revision = 0;
  std::optional<RunId> replay_of = std::nullopt;  // if it only holds what observers found there
};

struct RecipeFile {
  std::string path = {};  // where it was
  // Either the contents, which the log then keeps, or a digest by which to know the file again.
  std::shared_ptr<const Bytes> contents = nullptr;
  std::string digest = {};
};

// All that a run is made from, but for its inputs. Empty for a run that was not recorded.
struct Recipe {
  std::map<std::string, std::string> settings = {};  // values are any bytes
  std::map<std::string, RecipeFile> files = {};
};

struct StateDigests {
  cpu::Steps instruction = 0;
  bool at_end = false;  // rather than on first getting there
  std::map<std::string, std::string> by_component = {};

  bool operator==(const StateDigests&) const = default;
};

struct RunEnd {
  cpu::Steps instructions = 0;
  std::string state_digest;
  std::string exit_reason;
};

// What is not known stays empty, and is NULL in the log.
struct Violation {
  cpu::Steps instruction = 0;
  unsigned cpu = 0;
  std::string policy = {};
  std::string rule = {};
  Action action = Action::kDenied;
  std::uint64_t count = 1;
  cpu::Virtual rip = {};
  std::string symbol = {};
  std::optional<std::int64_t> pid = std::nullopt;
  std::string process = {};
  std::optional<cpu::Virtual> address = std::nullopt;
  std::optional<cpu::Physical> physical = std::nullopt;
  std::string detail = {};

  bool operator==(const Violation&) const = default;
};

struct Unarmed {
  std::string policy = {};
  std::string rule = {};  // empty for the whole policy
  std::string reason = {};

  bool operator==(const Unarmed&) const = default;
};

// A rule that a policy file audits or turns off, or an exception to one.
struct Relaxation {
  std::string policy = {};
  std::string rule = {};
  std::string kind = {};  // "audit", "off" or "exception"
  std::string symbol = {};
  std::string module = {};
  std::string reason = {};
  std::optional<std::int64_t> count = std::nullopt;  // of its uses, once the run has ended

  bool operator==(const Relaxation&) const = default;
};

struct ProtectedProcess {
  cpu::Steps instruction = 0;
  std::optional<std::int64_t> pid = std::nullopt;
  std::string process = {};
  std::string path = {};
  std::string cause = {};
};

struct Measurement {
  cpu::Steps instruction = 0;
  std::optional<std::int64_t> pid = std::nullopt;
  std::string process = {};
  std::string path = {};
  std::string algorithm = {};
  std::string digest = {};
  std::string verdict = {};
  std::string purpose = {};
  std::string aggregate = {};  // of the run's measurements, up to this one
};

// Both messages are one sentence that names the file and the cause.

// The file is missing, damaged, not a log of ours, or from a newer version. It was not changed.
class BadLog : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The log cannot be written: no permission, no space, or locked for too long.
class LogFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace emulator::store
