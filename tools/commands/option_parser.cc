#include "tools/commands/option_parser.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "emulator/input_error.h"
#include "tools/output.h"
#include "tools/text.h"
#include "tools/usage/usage.h"

namespace tools {

namespace {

using emulator::InputError;

std::filesystem::path as_path(const std::string& option, const std::string& value) {
  // Most likely the name was forgotten, and this is the next option.
  if (value.empty() || value.starts_with("--")) {
    throw InputError(fmt::format("{}: a file name is needed, not '{}'", option, value));
  }
  return value;
}

OptionParser::Take named(const std::string& option, const OptionParser::Take& take) {
  return [option, take](const std::string& value) {
    try {
      take(value);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", option, error.what()));
    }
  };
}

Usage usage_in(const CLI::App& app) {
  Usage usage;
  usage.description = app.get_description();
  usage.footer = app.get_footer();
  for (const CLI::Option* option : app.get_options()) {
    if (!option->nonpositional()) {
      usage.operand = option->get_name();
      usage.operand_help = option->get_description();
      continue;
    }
    OptionUsage& listed = usage.options.emplace_back();
    for (const std::string& name : option->get_snames()) listed.names.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) listed.names.push_back("--" + name);
    if (option->get_items_expected_max() > 0) listed.value = option->get_type_name();
    listed.help = option->get_description();
  }
  return usage;
}

}  // namespace

OptionParser::OptionParser(const std::string& command, const std::string& description,
                           const std::string& footer)
    : app_(std::make_unique<CLI::App>(description, command)) {
  app_->footer(footer);
  app_->allow_extras();
  app_->set_help_flag("-h,--help", "Print this help");
}

OptionParser::~OptionParser() = default;

void OptionParser::flag(const std::string& name, const std::string& help, bool& given) {
  app_->add_flag(name, given, help);
}

void OptionParser::option(const std::string& name, const std::string& value_name,
                          const std::string& help, const Take& take) {
  app_->add_option_function<std::string>(name, named(name, take), help)
      ->type_name(value_name)
      ->take_last();
}

void OptionParser::path_option(const std::string& name, const std::string& help,
                               std::filesystem::path& path) {
  app_->add_option_function<std::string>(
          name, [name, &path](const std::string& value) { path = as_path(name, value); }, help)
      ->type_name("FILE")
      ->take_last();
}

void OptionParser::repeated_path_option(const std::string& name, const std::string& help,
                                        std::vector<std::filesystem::path>& paths) {
  const auto take = [name, &paths](const std::vector<std::string>& values) {
    for (const std::string& value : values) paths.push_back(as_path(name, value));
  };
  app_->add_option_function<std::vector<std::string>>(name, take, help)
      ->type_name("FILE")
      ->allow_extra_args(false);
}

void OptionParser::repeated_option(const std::string& name, const std::string& value_name,
                                   const std::string& help, std::vector<std::string>& values) {
  app_->add_option(name, values, help)->type_name(value_name)->allow_extra_args(false);
}

void OptionParser::repeated_option(const std::string& name, const std::string& value_name,
                                   const std::string& help, const Take& take) {
  const auto take_all = [take = named(name, take)](const std::vector<std::string>& values) {
    std::ranges::for_each(values, take);
  };
  app_->add_option_function<std::vector<std::string>>(name, take_all, help)
      ->type_name(value_name)
      ->allow_extra_args(false);
}

void OptionParser::operands(const std::string& name, const std::string& help,
                            std::vector<std::string>& values) {
  app_->add_option(name, values, help)->type_name("");
}

bool OptionParser::parse(const std::vector<std::string>& arguments) {
  if (arguments.size() == 1 && arguments.front() == kAskForUsage) throw usage_in(*app_);
  std::vector<std::string> words;
  for (const std::string& word : arguments) {
    // After `--append=`, CLI11 would take the next word for the value.
    if (word.starts_with("--") && word.find('=') == word.size() - 1) {
      words.insert(words.end(), {word.substr(0, word.size() - 1), ""});
    } else {
      words.push_back(word);
    }
  }
  std::ranges::reverse(words);  // as CLI11 wants them
  try {
    app_->parse(words);
  } catch (const CLI::CallForHelp&) {
    print(app_->help());
    return false;
  } catch (const CLI::ArgumentMismatch& error) {
    const std::string message = error.what();
    throw InputError(fmt::format("{} needs a value", message.substr(0, message.find(':'))));
  } catch (const CLI::ParseError& error) {
    throw InputError(error.what());
  }
  refuse_extras();
  return true;
}

bool OptionParser::given(const std::string& name) const {
  return app_->count(name) != 0;
}

void OptionParser::refuse_extras() const {
  std::vector<std::string> extras = app_->remaining();
  std::erase(extras, "--");
  if (extras.empty()) return;
  if (!extras.front().starts_with('-')) {
    throw InputError(
        fmt::format("unexpected argument '{}'; see `{} --help`", extras.front(), app_->get_name()));
  }
  std::vector<std::string> known;
  for (const CLI::Option* option : app_->get_options()) {
    if (option->nonpositional()) known.push_back(option->get_name());
  }
  const std::string name = extras.front().substr(0, extras.front().find('='));
  throw InputError(fmt::format("unknown option {}; {}", name, suggestion(name, known)));
}

}  // namespace tools
