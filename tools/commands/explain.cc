// sva-emu explain LOG ID, and sva-emu explain LOG --address ADDRESS
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "emulator/input_error.h"
#include "emulator/store/log_reader.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/debugger/explanation.h"
#include "tools/output.h"
#include "tools/text.h"
#include "tools/violation_listing.h"

namespace tools {
namespace {

namespace store = emulator::store;
using emulator::InputError;

constexpr std::uint64_t kHighest = std::numeric_limits<std::uint64_t>::max();

void add_query_options(OptionParser& parser, debugger::AddressQuery& query) {
  using Text = const std::string&;
  parser.option("--address", "ADDRESS", "Ask about this number, symbol or symbol+number",
                [&](Text text) { query.address = text; });
  parser.option("--physical", "ADDRESS", "Ask about this physical address",
                [&](Text text) { query.physical = parse_whole_number(text, 0, kHighest); });
  parser.option("--size", "BYTES", "How much memory to ask about (default 8)",
                [&](Text text) { query.size = parse_whole_number(text, 1, cpu::kPageSize); });
  parser.option("--at", "INSTRUCTION", "When to ask (default: at the violation, or the run's end)",
                [&](Text text) { query.at = parse_whole_number(text, 0, kHighest); });
}

store::LoggedViolation find_violation(const ReplayOptions& options, const std::string& text) {
  const auto id = static_cast<store::ViolationId>(
      parse_whole_number(text, 1, std::numeric_limits<std::int64_t>::max()));
  const std::vector<store::LoggedViolation> rows =
      store::LogReader(options.log).violations({.run = options.run});
  const auto found = std::ranges::find(rows, id, &store::LoggedViolation::id);
  if (found == rows.end()) {
    throw InputError(fmt::format("{}{} has no violation {}; `sva-emu log` lists them",
                                 options.run ? "that run of " : "", options.log.string(), text));
  }
  return *found;
}

}  // namespace

ExitStatus explain_command(const Invocation& invocation) {
  std::vector<std::string> operands;
  ReplayOptions options;
  debugger::AddressQuery query;
  OptionParser parser("sva-emu explain",
                      "Replays a run to say what happened at a violation and what made it "
                      "possible, or who last wrote an address.",
                      "Examples:\n"
                      "  sva-emu explain sva-emu.db 1\n"
                      "  sva-emu explain sva-emu.db --address jiffies_64 --at 500000000");
  parser.operands("LOG_AND_ID", "The log, and then the violation's id", operands);
  add_query_options(parser, query);
  options.add_to(parser);
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;
  const bool about_memory = parser.given("--address") || query.physical;
  if (operands.size() > 2) throw InputError(fmt::format("unexpected argument '{}'", operands[2]));
  if (operands.size() < (about_memory ? 1 : 2)) {
    throw InputError("explain needs a log, and a violation's id, --address or --physical");
  }
  if (parser.given("--address") && query.physical) {
    throw InputError("--address and --physical cannot be combined");
  }
  if (!about_memory && (query.at || parser.given("--size"))) {
    throw InputError("--at and --size need --address or --physical");
  }

  options.log = operands[0];
  std::optional<store::LoggedViolation> row;
  if (operands.size() == 2) {
    row = find_violation(options, operands[1]);
    options.run = row->run;
    query.at = query.at.value_or(row->violation.instruction);
  }
  if (about_memory) {
    print(as_text(explain_address(options, query)));
  } else {
    const auto explained = debugger::explain_violations(options, std::span(&*row, 1));
    print(as_line(*row) + "\n\n" + as_text(explained.documents.front()));
  }
  return ExitStatus::kClean;
}

}  // namespace tools
