// Reads a log of any released version, also while runs append to it. Every call may throw BadLog.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "emulator/input/journal.h"
#include "emulator/store/records.h"

namespace emulator::store {

class Database;

// By its first bytes alone. False if it cannot be read.
bool looks_like_log(const std::filesystem::path& file);

struct LoggedRun {
  RunId id = {};
  std::string started;
  RunStart start;
  std::optional<RunEnd> end;  // none while it runs, or if it was killed
  cpu::Steps reached = 0;     // at least, if it has no end
};

struct LoggedViolation {
  ViolationId id = {};
  RunId run = {};
  Violation violation;
};

struct LoggedMeasurement {
  std::int64_t id = 0;
  RunId run = {};
  Measurement measurement;
};

// Every part that is given must be equal.
struct ViolationFilter {
  std::optional<RunId> run = std::nullopt;
  std::optional<std::string> policy = std::nullopt;
  std::optional<std::string> rule = std::nullopt;
  std::optional<std::string> process = std::nullopt;
};

class LogReader {
 public:
  explicit LogReader(const std::filesystem::path& file);
  ~LogReader();

  // All are in the order of their ids.
  std::vector<LoggedRun> runs() const;
  std::vector<LoggedViolation> violations(const ViolationFilter& filter = {}) const;
  std::vector<LoggedMeasurement> measurements(std::optional<RunId> run) const;
  // Without a run, of the last that has any.
  std::vector<LoggedMeasurement> measurements_of_one_run(std::optional<RunId> run) const;
  std::vector<JournalEntry> inputs(RunId run) const;
  std::vector<Unarmed> unarmed(RunId run) const;
  std::vector<Relaxation> relaxations(RunId run) const;
  // Where each policy armed.
  std::map<std::string, cpu::Steps> armed(RunId run) const;

  Recipe recipe(RunId run) const;
  // In the order in which they were taken.
  std::vector<StateDigests> digests(RunId run) const;
  // What this run and all later ones replaced in the image, the latest first.
  void replaced_blocks(RunId since, const std::filesystem::path& image,
                       const std::function<void(std::uint64_t offset, ByteView)>& take) const;

 private:
  std::unique_ptr<Database> database_;
};

}  // namespace emulator::store
