// Reads a log of any released version, also while runs append to it. Every call may throw BadLog.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "emulator/input/journal.h"
#include "emulator/store/records.h"

namespace emulator::store {

class Database;

struct LoggedRun {
  RunId id = {};
  std::string started;
  RunStart start;
  std::optional<RunEnd> end;  // none while it runs, or if it was killed
};

struct LoggedViolation {
  ViolationId id = {};
  RunId run = {};
  Violation violation;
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
  std::vector<JournalEntry> inputs(RunId run) const;

 private:
  std::unique_ptr<Database> database_;
};

}  // namespace emulator::store
