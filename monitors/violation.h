// What the monitors tell whoever keeps the log.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/bus.h"
#include "cpu-model/clock.h"

namespace monitors {

enum class Action : std::uint8_t { kDenied, kAudited };

// One row of the log. All text is printable ASCII of bounded length; empty means unknown.
struct Violation {
  cpu::Steps instruction = 0;  // of the first occurrence
  cpu::CpuIndex cpu = 0;
  std::string policy;
  std::string rule;
  Action action = Action::kDenied;
  cpu::Virtual rip;
  std::string symbol;
  std::optional<std::int64_t> pid;
  std::string process;
  std::optional<cpu::Virtual> address;
  std::optional<cpu::Physical> physical;
  std::string detail;
};

// Its text is as a violation's.
struct ProtectedProcess {
  cpu::Steps instruction = 0;
  std::optional<std::int64_t> pid;
  std::string process;
  std::string path;
  std::string cause;  // such as "exec" or "fork"
};

// The same goes for the text here.
struct Measurement {
  cpu::Steps instruction = 0;
  std::optional<std::int64_t> pid;
  std::string process;
  std::string path;
  std::string_view purpose;
  std::string algorithm;
  std::span<const std::byte> digest;
  std::string verdict;
};

// A policy's own table. Its names are fit for SQL.
struct TableShape {
  std::string policy;
  std::string name;
  std::vector<std::string> columns;
};

// Its text is as a violation's.
struct TableRow {
  cpu::Steps instruction = 0;
  cpu::CpuIndex cpu = 0;
  std::optional<std::int64_t> pid;
  std::string process;
  std::vector<std::variant<std::monostate, std::int64_t, std::string>> cells;
};

// Called in the middle of an instruction, before the guest runs on. An exception ends the run.
class Sink {
 public:
  using RowId = std::int64_t;

  virtual ~Sink() = default;

  virtual void armed(std::string_view policy, cpu::Steps instruction) = 0;
  // A new row, with a count of 1. The number of rows is bounded for each rule.
  virtual RowId violation(const Violation& violation) = 0;
  // A row's new total. Called when it reaches a power of two, and from Monitor::finish.
  virtual void recount(RowId row, std::uint64_t count) = 0;
  virtual void protects(const ProtectedProcess& /*process*/) {}
  // Every violation, repeats too, once it has its row.
  virtual void occurred(std::string_view /*policy*/, std::string_view /*rule*/) {}
  virtual void measured(const Measurement& /*measurement*/) {}
  // Once its policy has armed, which may be after its first rows.
  virtual void has_table(const TableShape& /*table*/) {}
  virtual void has_row(const TableShape& /*table*/, const TableRow& /*row*/) {}
};

}  // namespace monitors
