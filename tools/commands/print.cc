// sva-emu print WHAT
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <stdexcept>

#include "emulator/input_error.h"
#include "policies/registry.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/files.h"
#include "tools/output.h"
#include "tools/run/settings.h"
#include "tools/text.h"
#include "tools/usage/completion.h"
#include "tools/usage/man_page.h"

namespace tools {
namespace {

Usage usage_of(const Command& command) {
  try {
    command.run({.arguments = {std::string(kAskForUsage)}, .command_line = ""});
  } catch (Usage& usage) {
    usage.command = command.name;
    usage.summary = command.summary;
    return usage;
  }
  throw std::logic_error(fmt::format("the command '{}' has no parser", command.name));
}

std::vector<Usage> all_usages() {
  std::vector<Usage> usages = {usage_of({"", "", run_command})};
  for (const Command& command : kCommands) usages.push_back(usage_of(command));
  return usages;
}

std::vector<std::string> printable_names();

Candidates candidates_for_operands(const Usage& usage) {
  if (usage.command == "print") return {.words = printable_names()};
  if (usage.command == "demo") return {.demos = true};
  return {.files = true};
}

Candidates candidates_for(const Usage& usage, const OptionUsage* option) {
  if (option == nullptr) return candidates_for_operands(usage);
  const std::string& name = option->names.back();
  Candidates candidates = {.files = option->value.find("FILE") != std::string::npos,
                           .folders = option->value == "DIR"};
  std::vector<std::string>& words = candidates.words;
  if (name == "--policy") {
    for (const sva::PolicyDefinition& policy : policies::all()) words.emplace_back(policy.name);
    candidates.files = option->value == "LIST";
    if (candidates.files) words.insert(words.end(), {"default", "none"});
  } else if (name == "--engine") {
    using enum cpu::Engine;
    for (const auto engine : {kJit, kInterpreter, kLockstep}) words.emplace_back(name_of(engine));
  } else if (name == "--cpu") {
    words = cpu::model_names();
  } else if (name == "--device") {
    words.assign(emulator::kDeviceNames.begin(), emulator::kDeviceNames.end());
  }
  return candidates;
}

std::string kernel_headers_line() {
  const std::filesystem::path headers = demo_guest_folder() / "headers";
  require_readable_file(headers / "Module.symvers");
  return headers.string() + "\n";
}

struct Printable {
  std::string_view name;
  std::string_view summary;
  std::string (*text)();
};

constexpr std::array kPrintables = {
    Printable{"data-folder", "The folder with the demo guest, the demos and the template project",
              [] { return demo_guest_folder().parent_path().string() + "\n"; }},
    Printable{"kernel-headers", "The folder to build the demo guest's modules against",
              kernel_headers_line},
    Printable{"man-page", "The man page, in roff", [] { return man_page(all_usages()); }},
    Printable{"bash-completion", "A script for bash to source",
              [] { return bash_completion(all_usages(), candidates_for); }},
    Printable{"zsh-completion", "The function _sva-emu, for a folder of zsh's fpath",
              [] { return zsh_completion(all_usages(), candidates_for); }},
};

std::vector<std::string> printable_names() {
  std::vector<std::string> names;
  for (const Printable& each : kPrintables) names.emplace_back(each.name);
  return names;
}

}  // namespace

ExitStatus print_command(const Invocation& invocation) {
  std::vector<std::string> rows;
  for (const Printable& each : kPrintables) {
    rows.push_back(fmt::format("  {:<18}{}", each.name, each.summary));
  }
  std::vector<std::string> words;
  OptionParser parser("sva-emu print", "Prints what scripts, makefiles and shells need to know.",
                      join(rows, "\n"));
  parser.operands("WHAT", "One of those below", words);
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;
  if (words.size() != 1) {
    throw emulator::InputError("name one of " + join(printable_names(), ", "));
  }
  const auto* chosen = std::ranges::find(kPrintables, words.front(), &Printable::name);
  if (chosen == kPrintables.end()) {
    throw emulator::InputError(fmt::format("cannot print '{}'; {}", words.front(),
                                           suggestion(words.front(), printable_names())));
  }
  print(chosen->text());
  return ExitStatus::kClean;
}

}  // namespace tools
