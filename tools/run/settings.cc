#include "tools/run/settings.h"

#include <fmt/core.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <set>

#include "emulator/input_error.h"
#include "policies/ghost/side-channel/side_channel.h"
#include "policies/registry.h"
#include "tools/keys/signing.h"
#include "tools/own-policies/loader.h"
#include "tools/run/policy_file.h"
#include "tools/text.h"

namespace tools {
namespace {

using emulator::InputError;

// In the order of cpu::Engine.
constexpr std::array<std::string_view, 3> kEngineNames = {"interp", "jit", "lockstep"};

[[noreturn]] void refuse_policy(std::string_view name) {
  std::vector<std::string> available;
  for (const sva::PolicyDefinition& policy : policies::all()) available.push_back(policy.name);
  throw InputError(fmt::format(
      "this version has no policy '{}'; the choices are {}, default, none, FILE.toml or FILE.cc",
      name, join(available, ", ")));
}

std::vector<sva::PolicyDefinition> definitions_of(std::span<const PolicyChoice> choices) {
  std::vector<sva::PolicyDefinition> definitions;
  for (const PolicyChoice& choice : choices) definitions.push_back(definition_of(choice));
  return definitions;
}

void choose_own(const std::filesystem::path& file, std::vector<PolicyChoice>& chosen) {
  const PolicySource source = read_policy_source(file);
  const std::string& name = load_policy(source).definition.name;
  const PolicyChoice& choice = choose(chosen, {.name = name, .named = true, .source = source});
  if (choice.source.text != source.text) {
    throw InputError(
        fmt::format("{} and {} both define the policy {}", choice.source.path, source.path, name));
  }
}

monitors::RelaxationsByPolicy relaxations_of(std::span<const PolicyChoice> choices) {
  monitors::RelaxationsByPolicy all;
  for (const PolicyChoice& choice : choices) all[choice.name] = choice.relaxations;
  return all;
}

monitors::ProtectionOptions protection_of(const RunSettings& settings) {
  monitors::ProtectionOptions options;
  for (const auto& [path, pin] : settings.protect) {
    options.paths.push_back(path);
    if (!pin.empty()) options.pins[path] = pin;
  }
  const std::string source = "ghost memory " + settings.machine.seed.hex();
  SHA256(reinterpret_cast<const unsigned char*>(source.data()), source.size(),
         reinterpret_cast<unsigned char*>(options.secret.data()));
  return options;
}

}  // namespace

emulator::store::RunStart start_of(const RunSettings& settings) {
  const std::string full_seed = settings.machine.seed.hex();
  return {.command = settings.command,
          .policies = names_of(settings.policies),
          .seed = settings.seed ? std::to_string(*settings.seed) : full_seed,
          .full_seed = full_seed,
          .guest_start_time = settings.machine.start_time.time_since_epoch().count(),
          .machine_revision = emulator::kMachineRevision};
}

monitors::MonitorOptions monitor_options(const RunSettings& settings,
                                         std::span<const PolicyChoice> observers) {
  monitors::MonitorOptions options = {.policies = definitions_of(settings.policies),
                                      .observers = definitions_of(observers),
                                      .relaxations = relaxations_of(settings.policies),
                                      .observers_relaxations = relaxations_of(observers),
                                      .probe_bitcode = policies::probe_bitcode(),
                                      .symbol_files = settings.symbols,
                                      .audit = settings.audit,
                                      .stop_on_violation = settings.stop_on_violation,
                                      .protection = protection_of(settings),
                                      .injections = settings.injections};
  for (sva::PolicyDefinition& policy : options.policies) {
    if (policy.name == "integrity") policy = policies::integrity(settings.integrity);
  }
  std::erase_if(options.observers, [&](const sva::PolicyDefinition& observer) {
    return std::ranges::any_of(options.policies, [&](const sva::PolicyDefinition& policy) {
      return policy.name == observer.name && policy.revision == observer.revision;
    });
  });
  std::set<std::string> sources;
  for (const auto& choices : {std::span<const PolicyChoice>(settings.policies), observers}) {
    for (const PolicyChoice& choice : choices) {
      if (choice.source.text.empty() || !sources.insert(choice.source.text).second) continue;
      options.own_bitcode.emplace_back(trusted_policy(choice.source).bitcode);
    }
  }
  return options;
}

sva::PolicyDefinition definition_of(const PolicyChoice& policy) {
  if (!policy.source.text.empty()) return trusted_policy(policy.source).definition;
  std::optional<sva::PolicyDefinition> shipped = policies::find(policy.name);
  if (!shipped) refuse_policy(policy.name);
  return std::move(*shipped);
}

void trust_code(std::span<const PolicyChoice> policies) {
  for (const PolicyChoice& policy : policies) {
    if (!policy.source.text.empty()) load_policy(policy.source);
  }
}

PolicyChoice& choose(std::vector<PolicyChoice>& chosen, const PolicyChoice& policy) {
  if (policies::is_side_channel(policy.name)) choose(chosen, {.name = "ghost", .named = true});
  const auto earlier = std::ranges::find(chosen, policy.name, &PolicyChoice::name);
  if (earlier == chosen.end()) return chosen.emplace_back(policy);
  earlier->named |= policy.named;
  return *earlier;
}

std::vector<PolicyChoice> parse_policies(std::span<const std::string> lists,
                                         const std::filesystem::path& folder) {
  std::vector<PolicyChoice> chosen;
  bool none = false;
  const std::vector<std::string> parts = split(join(lists, ","), ',');
  // First, so that any policy file can name them.
  for (const std::string& part : parts) {
    if (is_policy_source(trim(part))) choose_own(folder / trim(part), chosen);
  }
  for (const std::string& part : parts) {
    const std::string name(trim(part));
    if (name == "none") {
      none = true;
    } else if (name == "default") {
      for (const PolicyChoice& policy : default_policies()) choose(chosen, policy);
    } else if (policies::find(name)) {
      choose(chosen, {.name = name, .named = true});
    } else if (lower_case(name).ends_with(".toml")) {
      apply_policy_file(folder / name, chosen);
    } else if (!is_policy_source(name)) {
      refuse_policy(name);
    }
  }
  if (none && !chosen.empty()) throw InputError("'none' cannot be combined with a policy");
  return chosen;
}

std::vector<PolicyChoice> default_policies() {
  std::vector<PolicyChoice> chosen;
  for (const std::string& name : policies::default_names()) chosen.push_back({.name = name});
  return chosen;
}

std::string names_of(std::span<const PolicyChoice> policies) {
  std::vector<std::string> names;
  for (const PolicyChoice& policy : policies) names.push_back(policy.name);
  return names.empty() ? "none" : join(names, ",");
}

ProtectedProgram parse_protected(std::string_view text, const std::filesystem::path& folder) {
  if (!text.starts_with('/')) {
    throw InputError(
        fmt::format("'{}' is not a full path in the guest, such as /usr/bin/ssh-agent", text));
  }
  const std::size_t sign = text.find('=');
  ProtectedProgram program = {.path =
                                  std::filesystem::path(text.substr(0, sign)).lexically_normal()};
  if (text.ends_with('=')) throw InputError(fmt::format("'{}' needs a file after the =", text));
  if (sign != std::string_view::npos) program.pin = keys::pin(folder / text.substr(sign + 1));
  return program;
}

void protect(RunSettings& settings, std::span<const ProtectedProgram> programs) {
  for (const ProtectedProgram& program : programs) {
    const auto earlier = std::ranges::find(settings.protect, program.path, &ProtectedProgram::path);
    if (earlier == settings.protect.end()) {
      settings.protect.push_back(program);
    } else if (!program.pin.empty()) {
      earlier->pin = program.pin;
    }
  }
  if (!settings.protect.empty()) choose(settings.policies, {.name = "ghost", .named = true});
}

void require_observer(const PolicyChoice& policy) {
  if (definition_of(policy).changes_the_run) {
    throw InputError(fmt::format(
        "the policy {} changes what the guest does, so it cannot be added to a replay; use --live",
        policy.name));
  }
}

std::uint64_t parse_memory(std::string_view text) {
  double amount = 0;
  const auto* const rest =
      std::from_chars(text.begin(), text.end(), amount, std::chars_format::fixed).ptr;
  const std::string unit = lower_case(trim({rest, text.end()}));
  constexpr double kMebibyte = 1 << 20;
  double bytes = 0;
  if (unit.empty() || unit == "m" || unit == "mb" || unit == "mib") bytes = amount * kMebibyte;
  if (unit == "g" || unit == "gb" || unit == "gib") bytes = amount * 1024 * kMebibyte;
  const bool in_range = bytes >= emulator::kMinMemory && bytes <= emulator::kMaxMemory;
  if (!in_range) {
    throw InputError(fmt::format("'{}' is not a size from {}M to {}G, such as 512M", text,
                                 emulator::kMinMemory >> 20U, emulator::kMaxMemory >> 30U));
  }
  return static_cast<std::uint64_t>(bytes / kMebibyte) << 20U;
}

std::string parse_cpu_model(std::string_view text) {
  const std::vector<std::string> models = cpu::model_names();
  std::string model = lower_case(text);
  if (std::ranges::find(models, model) == models.end()) {
    throw InputError(fmt::format("there is no CPU model '{}'; {}", text, suggestion(text, models)));
  }
  return model;
}

cpu::Engine parse_engine(std::string_view text) {
  const auto* const found = std::ranges::find(kEngineNames, text);
  if (found == kEngineNames.end()) {
    throw InputError(fmt::format("'{}' is not jit, interp or lockstep", text));
  }
  return static_cast<cpu::Engine>(found - kEngineNames.begin());
}

std::string_view name_of(cpu::Engine engine) {
  return kEngineNames.at(static_cast<std::size_t>(engine));
}

std::uint64_t parse_whole_number(std::string_view text, std::uint64_t lowest,
                                 std::uint64_t highest) {
  const bool hex = text.starts_with("0x");
  const std::string_view digits = text.substr(hex ? 2 : 0);
  std::uint64_t number = 0;
  const auto [rest, error] = std::from_chars(digits.begin(), digits.end(), number, hex ? 16 : 10);
  if (error != std::errc() || rest != digits.end() || number < lowest || number > highest) {
    throw InputError(
        fmt::format("'{}' is not a whole number from {} to {}", text, lowest, highest));
  }
  return number;
}

double parse_number(std::string_view text, double lowest, double highest) {
  double number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  const bool in_range = number >= lowest && number <= highest;  // NaN is not
  if (error != std::errc() || rest != text.end() || !in_range) {
    throw InputError(fmt::format("'{}' is not a number from {} to {}", text, lowest, highest));
  }
  return number;
}

Seconds parse_timeout(std::string_view text) {
  return Seconds(parse_number(text, 0.001, 1e8));
}

}  // namespace tools
