#include "tools/debugger/explanation.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "emulator/input/stop_signals.h"
#include "emulator/input_error.h"
#include "policies/registry.h"
#include "tools/debugger/causes.h"
#include "tools/output.h"
#include "tools/own-policies/loader.h"
#include "tools/run/policy_file.h"
#include "tools/text.h"

namespace tools::debugger {
namespace {

using emulator::InputError;
using emulator::store::LoggedViolation;

struct Context {
  std::size_t before;
  std::size_t after;
};
constexpr Context kAroundViolation = {.before = 8, .after = 3};
constexpr Context kAroundCause = {.before = 3, .after = 0};
constexpr std::size_t kFramesOfCause = 10;
constexpr std::size_t kBytesShown = 32;
constexpr std::chrono::seconds kProgressInterval{10};

void append(Document& document, const Document& more) {
  document.insert(document.end(), more.begin(), more.end());
}

Section command(const ReplayOptions& options, std::string_view name, const std::string& arguments,
                const std::string& purpose) {
  return {.text = purpose + ":",
          .rows = {{{fmt::format("sva-emu {} {} {}", name, for_shell(options.log.string()),
                                 arguments)}}}};
}

// An account grows in three passes: at its own moment, in the search, and at each cause's moment.
struct Account {
  Document document = {};
  std::vector<Cause> causes = {};
  Document next = {};
  bool can_be_excepted = true;  // as far as is known
};

class Explainer {
 public:
  explicit Explainer(const ReplayOptions& options)
      : options_(options),
        replay_(options),
        timeline_(replay_),
        guest_(replay_.machine(), replay_.monitor()) {
    replay_.on_heartbeat([this] { say_progress(); });
  }

  void look_at(const LoggedViolation& row, Account& account);
  void look_at(const AddressQuery& query, Account& account);
  void add_causes(std::span<Account> accounts, const std::string& heading);

 private:
  std::vector<Row> code_around(const Moment& moment, Context context) const;
  std::string value_text(const Cause& cause, emulator::ByteView bytes) const;
  Document describe(const Cause& cause, cpu::Steps later);
  std::string run_option() const;
  void say_progress();

  const ReplayOptions& options_;
  emulator::StopSignals signals_;
  Replay replay_;
  Timeline timeline_;
  GuestView guest_;
  std::string_view activity_ = "replaying";
  std::chrono::steady_clock::time_point last_progress_ = std::chrono::steady_clock::now();
};

void Explainer::look_at(const LoggedViolation& row, Account& account) {
  const emulator::store::Violation& violation = row.violation;
  Document& document = account.document;
  if (violation.instruction > replay_.end()) {
    document.push_back({"No replay", fmt::format("The recording ends earlier, at instruction {}.",
                                                 with_commas(replay_.end()))});
    return;
  }
  visit(timeline_, guest_, violation.instruction, [&](const Moment& moment) {
    document.push_back(
        {.heading = fmt::format("Instruction {} on {}", with_commas(violation.instruction),
                                guest_.whereabouts(moment.cpu)),
         .rows = code_around(moment, kAroundViolation)});
    document.push_back({.rows = guest_.register_rows(moment.cpu)});
    document.push_back({.heading = "Backtrace", .rows = guest_.backtrace_rows(moment.cpu)});
    if (violation.address) {
      append(document, guest_.mapping_of(moment.cpu, sva::Virtual(violation.address->value())));
    } else if (violation.physical) {
      document.push_back(
          {"Memory", guest_.describe_frame(sva::Physical(violation.physical->value()))});
    }
    account.causes = causes_of(violation, guest_, moment);
    // A row names another place than `rip` only when that is a thunk, called from honest code.
    account.can_be_excepted =
        guest_.inspection().can_be_excepted(sva::Virtual(violation.rip.value())) ||
        guest_.inspection().name_of(sva::Virtual(violation.rip.value())) != violation.symbol;
  });
  const auto id = static_cast<std::int64_t>(row.id);
  account.next.push_back(command(options_, "replay",
                                 fmt::format("--to-violation {} --gdb 1234", id),
                                 "To debug from here, in both directions"));
  if (violation.physical) {
    account.next.push_back(command(
        options_, "explain", fmt::format("{} --physical {:#x}", id, violation.physical->value()),
        "To see who last wrote the memory itself"));
  }
}

void Explainer::look_at(const AddressQuery& query, Account& account) {
  const cpu::Steps at = query.at.value_or(replay_.end());
  if (at < replay_.start() || at > replay_.end()) {
    throw InputError(fmt::format("the recording runs from instruction {} to {}, and not to {}",
                                 with_commas(replay_.start()), with_commas(replay_.end()),
                                 with_commas(at)));
  }
  visit(timeline_, guest_, at, [&](const Moment& moment) {
    const auto address = query.physical ? sva::Virtual() : guest_.resolve(query.address);
    const std::string name = query.physical
                                 ? "physical address " + hex(sva::Physical(*query.physical))
                                 : guest_.name_of(address);
    Document& document = account.document;
    document.push_back({fmt::format("Memory at {}", name),
                        fmt::format("Before instruction {}, as seen by {}.", with_commas(at),
                                    guest_.whereabouts(moment.cpu))});
    std::vector<sva::PhysicalRange> frames;
    if (query.physical) {
      frames = {{sva::Physical(*query.physical), query.size}};
      document.push_back({.text = guest_.describe_frame(frames.front().first)});
    } else {
      frames = guest_.frames_of(moment.cpu, {address, query.size});
      append(document, guest_.mapping_of(moment.cpu, address));
      if (const PageWalk walk = guest_.walk(moment.cpu, address); !walk.entries.empty()) {
        account.next.push_back(
            command(options_, "explain",
                    fmt::format("{} --physical {} --at {}", run_option(),
                                hex(walk.entries.back().place), at),
                    fmt::format("To see who last wrote its {}", walk.entries.back().level)));
      }
    }
    for (const sva::PhysicalRange& frame : frames) {
      const Cause cause = {
          frame.size == 8 ? Cause::Kind::kPointer : Cause::Kind::kBytes,
          fmt::format("The {}-byte value at physical address {}", frame.size, hex(frame.first)),
          {frame, at}};
      const auto bytes =
          replay_.machine().memory().view(cpu::Physical(frame.first.value()), frame.size);
      if (bytes.empty()) throw InputError(fmt::format("the guest has no RAM at {}", name));
      document.front().rows.push_back({{"holds", value_text(cause, bytes)}});
      account.causes.push_back(cause);
    }
  });
}

void Explainer::add_causes(std::span<Account> accounts, const std::string& heading) {
  std::vector<Question> questions;
  for (const Account& account : accounts) {
    for (const Cause& cause : account.causes) questions.push_back(cause.question);
  }
  activity_ = "searching backwards";
  find_origins(timeline_, questions);

  auto answered = questions.begin();
  for (Account& account : accounts) {
    for (Cause& cause : account.causes) {
      cause.question = *answered++;
      Document description = describe(cause, cause.question.before);
      if (&cause == account.causes.data()) description.front().heading = heading;
      append(account.document, description);
      if (const auto& origin = cause.question.answer) {
        account.next.push_back(command(
            options_, "replay",
            fmt::format("{} --to-instruction {} --gdb 1234", run_option(), origin->position),
            "To debug from the earlier instruction"));
      }
    }
    if (!account.next.empty()) account.next.front().heading = "What to type next";
    append(account.document, account.next);
  }
}

std::vector<Row> Explainer::code_around(const Moment& moment, Context context) const {
  std::vector<Row> rows;
  for (const Executed& step :
       std::span(moment.earlier).last(std::min(context.before, moment.earlier.size()))) {
    rows.push_back(guest_.code_row(step.instruction));
  }
  Disassembled instruction = guest_.next_instruction(moment.cpu);
  rows.push_back(guest_.code_row(instruction));
  rows.back().marked = true;
  for (std::size_t i = 0;
       i < context.after && instruction.size > 0 && instruction.flow == Disassembled::Flow::kNext;
       ++i) {
    instruction = guest_.instruction_at(moment.cpu, instruction.address + instruction.size);
    rows.push_back(guest_.code_row(instruction));
  }
  return rows;
}

std::string Explainer::value_text(const Cause& cause, emulator::ByteView bytes) const {
  if (cause.kind == Cause::Kind::kBytes || bytes.size() != sizeof(std::uint64_t)) {
    std::vector<std::string> shown;
    for (const std::byte byte : bytes.first(std::min(bytes.size(), kBytesShown))) {
      shown.push_back(fmt::format("{:02x}", std::to_integer<unsigned>(byte)));
    }
    return join(shown, " ") + (bytes.size() > kBytesShown ? " ..." : "");
  }
  PageEntry entry = cause.entry;
  entry.value = *emulator::read_at<std::uint64_t>(bytes, 0);
  return fmt::format("{:016x}  {}", entry.value,
                     cause.kind == Cause::Kind::kPageEntry ? entry.flags()
                     : cause.kind == Cause::Kind::kPointer
                         ? guest_.inspection().name_of(sva::Virtual(entry.value))
                         : "");
}

Document Explainer::describe(const Cause& cause, cpu::Steps later) {
  const bool is_bit = cause.kind == Cause::Kind::kControlBit;
  const std::optional<Origin>& origin = cause.question.answer;
  if (!origin) {
    return {{.text = fmt::format("{} was not {} between the start of the recording and here.",
                                 cause.subject, is_bit ? "cleared by a MOV" : "written")}};
  }
  Document document;
  visit(timeline_, guest_, origin->position, [&](const Moment& moment) {
    document.push_back(
        {.text = fmt::format("{} was {} at instruction {} ({} earlier) by {}.", cause.subject,
                             is_bit ? "cleared" : "last written", with_commas(origin->position),
                             with_commas(later - origin->position),
                             origin->device ? fmt::format("device {}", *origin->device)
                                            : guest_.whereabouts(moment.cpu)),
         .rows = {{{"from", value_text(cause, origin->before)}},
                  {{"to", value_text(cause, origin->after)}}}});
    if (origin->device) return;
    document.push_back({.rows = code_around(moment, kAroundCause)});
    document.push_back({.rows = guest_.backtrace_rows(moment.cpu)});
    std::vector<Row>& frames = document.back().rows;
    if (frames.size() > kFramesOfCause + 1) {
      frames.resize(kFramesOfCause);
      frames.push_back({{"..."}});
    }
  });
  return document;
}

std::string Explainer::run_option() const {
  return fmt::format("--run {}", static_cast<std::int64_t>(replay_.run().id));
}

void Explainer::say_progress() {
  const auto now = std::chrono::steady_clock::now();
  if (now - last_progress_ < kProgressInterval) return;
  last_progress_ = now;
  say(fmt::format("{}: at instruction {} of {}", activity_, with_commas(replay_.position()),
                  with_commas(replay_.end())));
}

Section rule_of(const emulator::store::Violation& violation) {
  const std::string sentence = rule_sentence(violation);
  const bool denied = violation.action == emulator::store::Action::kDenied;
  return {
      fmt::format("Rule {} of {}", violation.rule, violation.policy),
      fmt::format("{} {}", sentence.empty() ? "This program has no description of it." : sentence,
                  denied ? "The attempt was denied."
                         : "The attempt was only audited, so this rule did not stop it.")};
}

Section how_to_allow(const emulator::store::Violation& violation, bool can_be_excepted) {
  Section section = {"If it is honest"};
  std::vector<std::string> lines =
      exception_for(violation.policy, violation.rule, violation.symbol);
  if (can_be_excepted && !lines.empty()) {
    section.text = "This exception allows it, whoever calls that code.";
  } else {
    section.text = "No exception can name this place, so the whole rule has to give way.";
    lines = {fmt::format("[{}]", violation.policy), fmt::format("{} = \"audit\"", violation.rule)};
  }
  section.text += fmt::format(" Put it in a policy file, and run with --policy {},FILE.toml:",
                              policies::find(violation.policy) ? "default" : "FILE.cc");
  for (const std::string& line : lines) section.rows.push_back({{line}});
  return section;
}

Section logged_facts(const emulator::store::Violation& violation, const std::string& why) {
  Section section = {"No replay", fmt::format("Only the log's row can be shown: {}.", why)};
  section.rows = {{{"instruction", with_commas(violation.instruction)}},
                  {{"cpu", std::to_string(violation.cpu)}},
                  {{"rip", hex(sva::Virtual(violation.rip.value()))}}};
  if (violation.address) {
    section.rows.push_back({{"address", hex(sva::Virtual(violation.address->value()))}});
  }
  if (violation.physical) {
    section.rows.push_back({{"physical", hex(sva::Physical(violation.physical->value()))}});
  }
  return section;
}

}  // namespace

std::string rule_sentence(const emulator::store::Violation& violation) {
  auto policy = policies::find(violation.policy);
  if (!policy) policy = loaded_policy(violation.policy);
  if (!policy) return "";
  const auto rule = std::ranges::find(policy->rules, violation.rule, &sva::Rule::name);
  return rule == policy->rules.end() ? "" : rule->sentence;
}

Explanations explain_violations(const ReplayOptions& options,
                                std::span<const LoggedViolation> violations) {
  Explanations result;
  std::optional<Explainer> explainer;
  try {
    explainer.emplace(options);
  } catch (const InputError& error) {
    // Then the mistake may be on the command line.
    if (!options.images.empty() || !options.symbols.empty()) throw;
    result.why_not_replayed = error.what();
  }
  std::vector<Account> accounts;
  for (const LoggedViolation& row : violations) {
    Account& account = accounts.emplace_back(Account{{rule_of(row.violation)}});
    if (explainer) {
      explainer->look_at(row, account);
    } else {
      account.document.push_back(logged_facts(row.violation, result.why_not_replayed));
    }
  }
  if (explainer) explainer->add_causes(accounts, "What made it possible");
  for (std::size_t i = 0; i < accounts.size(); ++i) {
    Document& document = result.documents.emplace_back(std::move(accounts[i].document));
    if (!rule_sentence(violations[i].violation).empty()) {
      document.push_back(how_to_allow(violations[i].violation, accounts[i].can_be_excepted));
    }
  }
  return result;
}

Document explain_address(const ReplayOptions& options, const AddressQuery& query) {
  Explainer explainer(options);
  Account account;
  explainer.look_at(query, account);
  explainer.add_causes(std::span(&account, 1), "Last write");
  return account.document;
}

}  // namespace tools::debugger
