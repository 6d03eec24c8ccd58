#include "tools/run/policy_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <limits>
#include <map>
#include <optional>

#include "monitors/symbols/symbol_table.h"
#include "policies/registry.h"
#include "tools/text.h"
#include "tools/toml_reading.h"

namespace tools {
namespace {

using emulator::InputError;
using monitors::Relaxation;
using toml_reading::KeyReaders;
using toml_reading::PlacedError;
using toml_reading::text;
using toml_reading::Value;

constexpr std::string_view kVersion = "1";

// Nothing stands for "deny".
using Treatment = std::optional<Relaxation::Kind>;

Treatment treatment(Value node) {
  if (!node.is_string()) throw InputError(R"(this must be "deny", "audit" or "off", in quotes)");
  const std::string word = text(node);
  if (word == "deny") return std::nullopt;
  if (word == "audit") return Relaxation::Kind::kAudit;
  if (word == "off") return Relaxation::Kind::kOff;
  const std::array<std::string, 3> words = {"deny", "audit", "off"};
  throw InputError(fmt::format("unknown value '{}'; {}", word, suggestion(word, words)));
}

std::vector<std::string> rules_of(const sva::PolicyDefinition& policy) {
  std::vector<std::string> names;
  names.reserve(policy.rules.size());
  for (const sva::Rule& rule : policy.rules) names.push_back(rule.name);
  return names;
}

std::string hint_for_rule(const std::string& key) {
  for (const sva::PolicyDefinition& policy : policies::all()) {
    if (std::ranges::count(policy.rules, key, &sva::Rule::name) != 0) {
      return fmt::format("'{}' is a rule of {}, and belongs right under [{}]", key, policy.name,
                         policy.name);
    }
  }
  return "";
}

std::string hint_for(const std::string& key) {
  if (key == "version") return "'version' belongs above the first [table]";
  if (key == "default") return "'default' belongs right under a policy's table, such as [mmu]";
  if (key == "rule" || key == "symbol" || key == "module" || key == "reason") {
    return fmt::format("'{}' belongs in an exception, such as [[mmu.exceptions]]", key);
  }
  return hint_for_rule(key);
}

bool is_name(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_.$-").find(static_cast<char>(letter)) != std::string_view::npos;
  });
}

std::string name(const std::string& written) {
  if (written.find_first_not_of("*?. ") == std::string::npos) {
    throw InputError(fmt::format(
        R"('{}' would match everything; name one, or set the rule to "audit" or "off")", written));
  }
  if (!is_name(written)) {
    throw InputError(fmt::format("'{}' is not one exact name, without pattern or folder", written));
  }
  return written;
}

std::string symbol(Value node) {
  const std::string written = text(node);
  if (written.ends_with(']')) {
    throw InputError("the name in brackets goes on a line of its own, as module = \"NAME\"");
  }
  if (written.starts_with("0x")) throw InputError("addresses change; name the function");
  const std::size_t plus = written.find('+');
  if (plus == std::string::npos) return name(written);
  return monitors::symbol_with_offset(
      name(written.substr(0, plus)),
      parse_whole_number(written.substr(plus + 1), 0, std::numeric_limits<std::uint32_t>::max()));
}

std::string rule(Value node, const sva::PolicyDefinition& policy) {
  const std::vector<std::string> rules = rules_of(policy);
  std::string written = text(node);
  if (std::ranges::count(rules, written) == 0) {
    throw InputError(
        fmt::format("{} has no rule '{}'; {}", policy.name, written, suggestion(written, rules)));
  }
  return written;
}

Relaxation exception(Value node, const sva::PolicyDefinition& policy) {
  if (!node.is_table()) {
    throw InputError(fmt::format("each must be a table, written [[{}.exceptions]]", policy.name));
  }
  Relaxation read = {.kind = Relaxation::Kind::kException};
  toml_reading::read_table(node,
                           {{"rule", [&](Value v) { read.rule = rule(v, policy); }},
                            {"symbol", [&](Value v) { read.symbol = symbol(v); }},
                            {"module", [&](Value v) { read.module = name(text(v)); }},
                            {"reason", [&](Value v) { read.reason = trim(text(v)); }}},
                           hint_for);
  if (read.rule.empty()) throw PlacedError(node.source(), "this exception needs a rule");
  if (read.symbol.empty() && read.module.empty()) {
    throw PlacedError(node.source(),
                      "this exception would match everything; give it a symbol or a module, or set "
                      "the rule to \"audit\" or \"off\"");
  }
  return read;
}

void treat(const std::string& rule, Treatment treatment, std::vector<Relaxation>& relaxations) {
  std::erase_if(relaxations, [&](const Relaxation& earlier) {
    return earlier.rule == rule && earlier.kind != Relaxation::Kind::kException;
  });
  if (treatment) relaxations.push_back({.rule = rule, .kind = *treatment});
}

void read_policy(Value node, const sva::PolicyDefinition& policy,
                 std::vector<Relaxation>& relaxations) {
  if (!node.is_table()) throw InputError(fmt::format("this must be a table, [{}]", policy.name));
  const std::vector<std::string> rules = rules_of(policy);
  std::map<std::string, Treatment> treatments;
  std::vector<Relaxation> exceptions;
  KeyReaders readers;
  for (const std::string& each : rules) {
    readers[each] = [&](Value value) { treatments[each] = treatment(value); };
  }
  readers["default"] = [&](Value value) {
    for (const std::string& each : rules) treatments.try_emplace(each, treatment(value));
  };
  readers["exceptions"] = [&](Value value) {
    toml_reading::for_each_item(value,
                                [&](Value item) { exceptions.push_back(exception(item, policy)); });
  };
  toml_reading::read_table(node, readers, hint_for);

  for (const std::string& each : rules) {
    if (treatments.contains(each)) treat(each, treatments[each], relaxations);
  }
  for (const Relaxation& each : exceptions) {
    if (std::ranges::count(relaxations, each) == 0) relaxations.push_back(each);
  }
}

void check_version(Value node) {
  if (const std::string version = toml_reading::number(node); version != kVersion) {
    throw InputError(fmt::format("this sva-emu reads version {}, not {}", kVersion, version));
  }
}

}  // namespace

void apply_policy_file(const std::filesystem::path& file, std::vector<PolicyChoice>& chosen) {
  const toml::table root = toml_reading::parse_file(file, "a policy file");
  // First, as a later version may have keys that this one lacks.
  if (const auto version = root.find("version"); version != root.end()) {
    toml_reading::read_placed(version->first, [&] { check_version(version->second); });
  }

  std::vector<sva::PolicyDefinition> known = policies::all();
  for (const PolicyChoice& choice : chosen) {
    if (!choice.source.text.empty()) known.push_back(definition_of(choice));
  }
  std::vector<std::string> names;
  KeyReaders readers = {{"version", check_version}};
  for (const sva::PolicyDefinition& policy : known) {
    names.push_back(policy.name);
    if (root.contains(policy.name)) choose(chosen, {.name = policy.name, .named = true});
    readers[policy.name] = [&](Value value) {
      read_policy(value, policy, choose(chosen, {.name = policy.name}).relaxations);
    };
  }
  toml_reading::read_table(root, readers, [&](const std::string& key) {
    const std::string hint = hint_for(key);
    return hint.empty()
               ? fmt::format("unknown policy '{}'; {} (one of your own needs its FILE.cc too)", key,
                             suggestion(key, names))
               : hint;
  });
  if (root.size() == (root.contains("version") ? 1 : 0)) {
    throw InputError(
        fmt::format("{} turns on no policy; add a table such as [mmu]", file.string()));
  }
}

std::vector<std::string> exception_for(std::string_view policy, std::string_view rule,
                                       std::string_view symbol) {
  // "function+0x12", "function+0x12 [module]" or "[module]".
  const std::size_t bracket = std::min(symbol.find('['), symbol.size());
  const std::string_view function = trim(symbol.substr(0, std::min(symbol.find('+'), bracket)));
  std::string_view module = symbol.substr(bracket);
  const bool in_module = !module.empty();
  if (module.ends_with(']')) module = module.substr(1, module.size() - 2);
  if (!is_name(policy) || !is_name(rule) || !is_name(in_module ? module : function)) return {};

  std::vector<std::string> lines = {fmt::format("[[{}.exceptions]]", policy),
                                    fmt::format("rule = \"{}\"", rule)};
  if (in_module) lines.push_back(fmt::format("module = \"{}\"", module));
  if (is_name(function)) lines.push_back(fmt::format("symbol = \"{}\"", function));
  return lines;
}

}  // namespace tools
