#include "tools/debugger/gdb/monitor_commands.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "emulator/input_error.h"
#include "tools/debugger/gdb/packets.h"
#include "tools/text.h"
#include "tools/violation_listing.h"

namespace tools::debugger::gdb {
namespace {

using emulator::InputError;

std::vector<Row> help() {
  return {{{"monitor position", "The number of the instruction that runs next"}},
          {{"monitor goto N|start|end", "Make the next `continue` go straight there"}},
          {{"monitor goto violation ID", "The same, to just before a violation"}},
          {{"monitor violations", "List the run's violations"}},
          {{"monitor violations on|off", "Whether to stop at them"}},
          {{"monitor backtrace", "As `sva-emu explain` shows it"}},
          {{"monitor walk ADDRESS", "The page walk and frame type of a number or a symbol"}},
          {{"monitor modules", "Where the kernel and its modules lie"}}};
}

const Replay& required(const Replay* replay) {
  if (replay == nullptr) throw InputError("that needs a replay, and this run is live");
  return *replay;
}

cpu::Steps parse_destination(Fields words, const Replay& replay) {
  if (words.rest() == "start") return replay.start();
  if (words.rest() == "end") return replay.end();
  if (!words.skip("violation ")) {
    std::string digits(words.rest());
    std::erase(digits, ',');
    return parse_whole_number(digits, replay.start(), replay.end());
  }
  const auto id = static_cast<emulator::store::ViolationId>(
      parse_whole_number(trim(words.rest()), 1, std::numeric_limits<std::int64_t>::max()));
  const auto row =
      std::ranges::find(replay.violations(), id, &emulator::store::LoggedViolation::id);
  if (row == replay.violations().end()) throw InputError("this run has no such violation");
  return row->violation.instruction;
}

std::string position(const GuestView& guest, const Replay* replay) {
  return fmt::format("instruction {}{}, on {}", with_commas(guest.machine().position()),
                     replay == nullptr ? "" : " of " + with_commas(replay->end()),
                     guest.whereabouts(guest.processors().running()));
}

std::vector<Row> violations(const Replay& replay) {
  std::vector<Row> rows;
  for (const auto& row : replay.violations()) {
    rows.push_back({{with_commas(row.violation.instruction), as_line(row)}});
  }
  return rows.empty() ? std::vector<Row>{{{"no violations"}}} : rows;
}

std::vector<Row> modules(const monitors::Inspection& guest) {
  if (guest.kernel() == nullptr) throw InputError("no kernel has been recognised so far");
  std::vector<Row> rows = {{{guest.kernel()->description(), hex(guest.kernel_image().first)}}};
  for (const monitors::LoadedModule& module : guest.modules()) {
    rows.push_back({{module.name}});
    for (const auto& region : module.regions) rows.back().cells.push_back(hex(region.first));
  }
  return rows;
}

std::string line_of(const std::string& text) {
  return for_terminal(text) + '\n';
}

std::string table_of(std::vector<Row> rows) {
  return as_text({{.rows = std::move(rows)}});
}

}  // namespace

std::string run_monitor_command(std::string_view line, const GuestView& guest, cpu::CpuIndex cpu,
                                const Replay* replay, Wishes& wishes) try {
  Fields words(trim(line));
  const std::string_view name = words.until(' ');
  const std::string_view argument = trim(words.rest());
  if (name == "goto") {
    wishes.destination = parse_destination(Fields(argument), required(replay));
    return line_of("`continue` will go to instruction " + with_commas(*wishes.destination));
  }
  if (name == "violations" && (argument == "on" || argument == "off")) {
    wishes.stop_at_violations = argument == "on";
    return line_of(fmt::format("stopping at violations is {}", argument));
  }
  if (name == "walk") return as_text(guest.mapping_of(cpu, guest.resolve(argument)));
  if (argument.empty()) {
    if (name == "position") return line_of(position(guest, replay));
    if (name == "violations") return table_of(violations(required(replay)));
    if (name == "backtrace") return table_of(guest.backtrace_rows(cpu));
    if (name == "modules") return table_of(modules(guest.inspection()));
  }
  return line_of(name == "help" ? "The commands are:" : "Unknown command. The commands are:") +
         table_of(help());
} catch (const InputError& error) {
  return line_of(error.what());
}

}  // namespace tools::debugger::gdb
