// Appends one run to a log. Any number of processes may do so at once, while others read.
//
// Each call is its own transaction (some tens of microseconds): once it returns, the row survives
// SIGKILL. So write first and print afterwards, and fold repeats with `set_count` now and then
// rather than at each one. Every call may throw LogFailure.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "emulator/input/journal.h"
#include "emulator/store/own_tables.h"
#include "emulator/store/records.h"

namespace emulator::store {

class Database;

class RunLog final : public JournalSink {
 public:
  // Creates the log if there is none, and brings an older one up to date. May throw BadLog.
  RunLog(const std::filesystem::path& file, const RunStart& start, const Recipe& recipe = {});
  ~RunLog() override;

  RunId id() const { return id_; }

  void add_armed(std::string_view policy, cpu::Steps instruction);
  void add_unarmed(const Unarmed& unarmed);
  void add_protected(const ProtectedProcess& process);
  // In place of those that the run had.
  void set_relaxations(const std::vector<Relaxation>& relaxations);
  ViolationId add_violation(const Violation& violation);
  void set_count(ViolationId violation, std::uint64_t count);
  void add_measurement(const Measurement& measurement);
  OwnTable own_table(const std::string& name, const std::vector<std::string>& columns) {
    return {*database_, id_, name, columns};
  }
  void append(const JournalEntry& entry) override;
  void end_burst() override;
  void add_digests(const StateDigests& digests);
  // What an image held before the run wrote through to it.
  void add_replaced_blocks(const std::filesystem::path& image, std::uint64_t offset,
                           ByteView blocks);
  // How far a replay may go if the run is killed.
  void set_reached(cpu::Steps instruction);

  // A run that never gets here keeps NULL in these columns.
  void finish(const RunEnd& end);

 private:
  void add_recipe(const Recipe& recipe);

  std::unique_ptr<Database> database_;
  RunId id_ = {};
  std::vector<JournalEntry> burst_;
};

}  // namespace emulator::store
