#include "tools/cases/test_case.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <string_view>

#include "emulator/input_error.h"
#include "monitors/injection/syntax.h"
#include "tools/cases/case_signing.h"
#include "tools/commands/machine_values.h"
#include "tools/files.h"
#include "tools/integrity/allowlist.h"
#include "tools/routing/request.h"
#include "tools/run/snapshot.h"
#include "tools/text.h"
#include "tools/toml_reading.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
using emulator::InputError;
using toml_reading::boolean;
using toml_reading::for_each_item;
using toml_reading::KeyReaders;
using toml_reading::number;
using toml_reading::PlacedError;
using toml_reading::read_placed;
using toml_reading::table;
using toml_reading::text;
using toml_reading::texts;
using toml_reading::Value;

constexpr Seconds kDefaultTimeout{300};

const std::vector<std::string>& top_level_values() {
  static const std::vector<std::string> kKeys = {"audit",       "commands", "cpu",      "cpus",
                                                 "description", "memory",   "policies", "seed",
                                                 "state",       "timeout"};
  return kKeys;
}

const std::vector<std::string>& guest_values() {
  static const std::vector<std::string> kKeys = {
      "append", "console", "devices", "disks",   "image", "initrd", "iommu",
      "kernel", "modules", "net",     "restore", "share", "symbols"};
  return kKeys;
}

std::string hint_for(const std::string& key) {
  if (std::ranges::count(top_level_values(), key) != 0) {
    return fmt::format("'{}' belongs above the first [table]", key);
  }
  if (std::ranges::count(guest_values(), key) != 0) {
    return fmt::format("'{}' belongs in the [guest] table", key);
  }
  return "";
}

void read_keys(Value node, const KeyReaders& readers) {
  toml_reading::read_table(node, readers, hint_for);
}

// The console is compared without its carriage returns.
std::string console_text(Value node) {
  std::string wanted = text(node);
  std::erase(wanted, '\r');
  if (wanted.empty()) throw InputError("empty text would match anything");
  return wanted;
}

std::vector<std::string> console_texts(Value node) {
  std::vector<std::string> all;
  for_each_item(node, [&](Value item) { all.push_back(console_text(item)); });
  return all;
}

fs::path host_file(Value node, const TestCase& test) {
  fs::path file = test.file.parent_path() / text(node);
  require_readable_file(file);
  return file;
}

ExitStatus exit_status(Value node) {
  const auto status = static_cast<ExitStatus>(parse_whole_number(number(node), 0, 4));
  if (status == ExitStatus::kBadInput) throw InputError("2 means that the guest never ran");
  return status;
}

ExpectedViolation expected_violation(Value node) {
  if (!node.is_table()) throw InputError("each must be a table, written [[expect.violations]]");
  ExpectedViolation expected;
  KeyReaders readers;
  for (const char* column : {"policy", "rule", "symbol", "process"}) {
    readers[column] = [&expected, column](Value value) { expected[column] = text(value); };
  }
  readers["action"] = [&](Value value) {
    const std::string& action = expected["action"] = text(value);
    if (action != "denied" && action != "audited" && action != "*") {
      throw InputError(fmt::format("'{}' is neither 'denied' nor 'audited'", action));
    }
  };
  read_keys(node, readers);
  if (expected.empty()) throw PlacedError(node.source(), "this violation needs a policy or a rule");
  return expected;
}

enum class Run : std::uint8_t { kProtected, kControl };

std::vector<PolicyChoice> policy_list(Value node, const TestCase& test) {
  const std::vector<std::string> lists = texts(node);
  return lists.empty() ? std::vector<PolicyChoice>()
                       : parse_policies(lists, test.file.parent_path());
}

Expectations expectations(Value node, Run run, const TestCase& test) {
  Expectations expect;
  std::optional<ExitStatus> exit;
  bool lists_violations = false;
  KeyReaders readers = {
      {"output", [&](Value value) { expect.output = console_texts(value); }},
      {"forbidden", [&](Value value) { expect.forbidden = console_texts(value); }},
      {"exit", [&](Value value) { exit = exit_status(value); }}};
  if (run == Run::kProtected) {
    readers["violations"] = [&](Value value) {
      lists_violations = true;
      for_each_item(value,
                    [&](Value item) { expect.violations.push_back(expected_violation(item)); });
    };
  } else {
    readers["policies"] = [&](Value value) { expect.policies = policy_list(value, test); };
  }
  read_keys(node, readers);
  if (expect.output.empty() && expect.forbidden.empty() && !lists_violations && !exit) {
    throw InputError("this asserts nothing; add output = [\"text\"], say");
  }
  expect.exit =
      exit.value_or(expect.violations.empty() ? ExitStatus::kClean : ExitStatus::kFindings);
  return expect;
}

emulator::ScriptStep script_step(Value node) {
  if (!node.is_table()) throw InputError("each step must be a table, written [[script]]");
  emulator::ScriptStep step;
  read_keys(node, {{"wait", [&](Value value) { step.wait_for = console_text(value); }},
                   {"type", [&](Value value) { step.type = text(value); }}});
  if (step.wait_for.empty() && step.type.empty()) {
    throw PlacedError(node.source(), "this step needs 'wait' or 'type'");
  }
  return step;
}

std::vector<fs::path> host_files(Value node, const TestCase& test) {
  std::vector<fs::path> all;
  for_each_item(node, [&](Value item) { all.push_back(host_file(item, test)); });
  return all;
}

std::vector<emulator::BootModule> modules(Value node, const TestCase& test) {
  std::vector<emulator::BootModule> all;
  for (const std::string& module : texts(node)) {
    all.push_back(parse_module(module, test.file.parent_path()));
    require_readable_file(all.back().file);
  }
  return all;
}

std::vector<std::string> devices(Value node) {
  std::vector<std::string> all;
  for_each_item(node, [&](Value item) { all.push_back(parse_device(text(item))); });
  return all;
}

emulator::ShareImage share(Value node, const TestCase& test) {
  if (text(node).empty()) throw InputError("a folder's name is needed");
  return read_share(test.file.parent_path() / text(node));
}

void read_guest(Value node, TestCase& test) {
  emulator::MachineOptions& machine = test.settings.machine;
  read_keys(node, {{"kernel", [&](Value v) { machine.kernel = host_file(v, test); }},
                   {"initrd", [&](Value v) { machine.initrd = host_file(v, test); }},
                   {"append", [&](Value v) { machine.command_line = text(v); }},
                   {"modules", [&](Value v) { machine.modules = modules(v, test); }},
                   {"image", [&](Value v) { machine.guest = host_file(v, test); }},
                   {"restore", [&](Value v) { test.settings.restore = host_file(v, test); }},
                   {"disks", [&](Value v) { machine.disks = host_files(v, test); }},
                   {"share", [&](Value v) { machine.share = share(v, test); }},
                   {"net", [&](Value v) { machine.net = parse_network(text(v)); }},
                   {"devices", [&](Value v) { machine.devices = devices(v); }},
                   {"iommu", [&](Value v) { machine.iommu = boolean(v); }},
                   {"console", [&](Value v) { machine.console = parse_console(text(v)); }},
                   {"symbols", [&](Value v) { test.settings.symbols = host_files(v, test); }}});
  if (machine.console == emulator::ConsoleChoice::kScreen && !table(node).contains("append")) {
    machine.command_line = kScreenAppend;
  }
}

void read_integrity(Value node, TestCase& test) {
  IntegrityRequest& request = test.integrity;
  const auto add_path = [&](Value v) { request.paths.push_back(parse_path_pattern(text(v))); };
  const auto add_owner = [&](Value v) { request.owners.push_back(parse_owner(number(v))); };
  read_keys(node, {{"allowlist", [&](Value v) { request.allowlists = host_files(v, test); }},
                   {"allowlist-key", [&](Value v) { request.allowlist_key = host_file(v, test); }},
                   {"digest", [&](Value v) { request.algorithm = parse_algorithm(text(v)); }},
                   {"measure", [&](Value v) { for_each_item(v, add_path); }},
                   {"measure-owner", [&](Value v) { for_each_item(v, add_owner); }},
                   {"ima-hmac", [&](Value v) { request.ima_hmac = boolean(v); }},
                   {"ima-key", [&](Value v) { request.ima_keys = host_files(v, test); }}});
}

void read_routing(Value node, TestCase& test) {
  const auto add_step = [&](Value step) { test.terminal.push_back(script_step(step)); };
  read_keys(node, {{"routes",
                    [&](Value v) { use_routes(read_routes(host_file(v, test)), test.settings); }},
                   {"terminal", [&](Value v) { for_each_item(v, add_step); }}});
  if (test.settings.routing.routes.empty()) throw InputError("this needs routes = \"FILE\"");
  check_routed_programs(test.settings);
}

void read_files(Value node, TestCase& test) {
  for (const auto& entry : table(node)) {
    read_placed(entry.first, [&] {
      const fs::path in_guest = fs::path(entry.first.str()).lexically_normal();
      const fs::path on_host = test.file.parent_path() / text(entry.second);
      if (std::error_code missing; in_guest.is_absolute() && !in_guest.has_filename() &&
                                   fs::is_directory(on_host, missing)) {
        return add_folder(in_guest, on_host, test);
      }
      if (!in_guest.is_absolute() || !in_guest.has_filename()) {
        throw InputError(R"(this must be a file's full path in the guest, such as "/bin/tool")");
      }
      test.files[in_guest] = host_file(entry.second, test);
    });
  }
}

std::vector<ProtectedProgram> protected_programs(Value node, const TestCase& test) {
  std::vector<ProtectedProgram> all;
  for_each_item(node, [&](Value item) {
    all.push_back(parse_protected(text(item), test.file.parent_path()));
  });
  return all;
}

std::vector<std::string> faults(Value node) {
  for_each_item(node, [](Value item) { monitors::injection::parse(text(item)); });
  return texts(node);
}

void read_top_level(const toml::table& root, TestCase& test) {
  RunSettings& settings = test.settings;
  cpu::ProcessorOptions& processors = settings.machine.processors;
  constexpr std::uint64_t kAnySeed = std::numeric_limits<std::int64_t>::max();
  read_keys(root,
            {{"description", [&](Value v) { test.description = trim(text(v)); }},
             {"commands", [&](Value v) { test.commands = texts(v); }},
             {"policies", [&](Value v) { settings.policies = policy_list(v, test); }},
             {"protect", [&](Value v) { settings.protect = protected_programs(v, test); }},
             {"inject", [&](Value v) { settings.injections = faults(v); }},
             {"audit", [&](Value v) { settings.audit = boolean(v); }},
             {"cpus",
              [&](Value v) { processors.count = parse_whole_number(number(v), 1, cpu::kMaxCpus); }},
             {"cpu", [&](Value v) { processors.model = parse_cpu_model(text(v)); }},
             {"cache", [&](Value v) { processors.cache = parse_cache(text(v)); }},
             {"memory", [&](Value v) { settings.machine.memory_bytes = parse_memory(text(v)); }},
             {"seed", [&](Value v) { settings.seed = parse_whole_number(number(v), 0, kAnySeed); }},
             {"timeout", [&](Value v) { settings.timeout = parse_timeout(number(v)); }},
             {"state", [&](Value v) { settings.state = test.file.parent_path() / text(v); }},
             {"guest", [&](Value v) { read_guest(v, test); }},
             {"integrity", [&](Value v) { read_integrity(v, test); }},
             {"files", [&](Value v) { read_files(v, test); }},
             {"routing", [](Value /*read once the programs are known*/) {}},
             {"sign", [](Value /*read once the files are known*/) {}},
             {"script",
              [&](Value v) {
                for_each_item(v, [&](Value step) { test.script.push_back(script_step(step)); });
              }},
             {"expect", [&](Value v) { test.expect = expectations(v, Run::kProtected, test); }},
             {"control", [&](Value v) { test.control = expectations(v, Run::kControl, test); }}});
}

bool uses_demo_guest(const RunSettings& settings) {
  return settings.machine.kernel.empty() && settings.machine.guest.empty() &&
         settings.restore.empty();
}

void refuse_keys(const toml::table& root, std::initializer_list<const char*> keys,
                 std::string_view why) {
  for (const char* key : keys) {
    if (const toml::node* value = root.at_path(key).node()) {
      throw PlacedError(value->source(), fmt::format("'{}' cannot be used, because {}", key, why));
    }
  }
}

void require_sense(const toml::table& root, const TestCase& test) {
  const auto refuse = [&](std::string_view key, std::string_view problem) {
    throw PlacedError(root.contains(key) ? root.at(key).source() : root.source(), problem);
  };
  const emulator::MachineOptions& machine = test.settings.machine;
  if (!root.contains("expect")) {
    refuse("expect", "the case asserts nothing; add an [expect] table with output or violations");
  }
  if (!machine.guest.empty()) {
    refuse_keys(root, {"guest.kernel", "guest.initrd", "guest.append", "guest.modules"},
                "an image's own loader starts its kernel");
  }
  if (!test.settings.restore.empty()) {
    refuse_keys(root,
                {"guest.kernel", "guest.initrd", "guest.append", "guest.modules", "guest.image",
                 "guest.disks", "guest.devices", "guest.iommu", "guest.console", "memory", "cpus",
                 "cpu", "cache", "seed"},
                "the snapshot holds the machine");
  }
  if (!machine.guest.empty() || !test.settings.restore.empty()) {
    refuse_keys(root, {"commands", "files"},
                "there is no initrd to put them in; use a [[script]] and a share");
  }
  if (!machine.modules.empty() && machine.kernel.empty()) {
    refuse("guest", "modules need a Multiboot or PVH kernel");
  }
  if (!test.commands.empty() && !test.script.empty()) {
    refuse("commands", "a case has either commands or a script, not both");
  }
  if (!test.commands.empty() && test.files.contains("/autorun")) {
    refuse("commands", "commands become /autorun, which [files] also names");
  }
  if (!test.commands.empty() && !machine.kernel.empty() && machine.initrd.empty()) {
    refuse("commands", "commands need an initrd whose /init runs /autorun; or use [[script]]");
  }
  if (uses_demo_guest(test.settings) && machine.initrd.empty() && test.commands.empty() &&
      test.script.empty() && test.files.empty() && test.expect.exit != ExitStatus::kUnfinished) {
    refuse("commands", "the demo guest would wait at its prompt; add commands or a [[script]]");
  }
  if (!test.expect.violations.empty() && test.settings.policies.empty() &&
      !root.contains("integrity")) {
    refuse("policies", "violations are expected, but no policy is on");
  }
}

}  // namespace

TestCase read_test_case(const fs::path& file) {
  const toml::table root = toml_reading::parse_file(file, "a test case");
  TestCase test = {
      .file = file,
      .settings = {.seed = 1, .policies = default_policies(), .timeout = kDefaultTimeout}};
  read_top_level(root, test);
  protect(test.settings, {});
  require_sense(root, test);
  if (const auto sign = root.find("sign"); sign != root.end()) {
    read_placed(sign->first, [&] { sign_files(sign->second, test); });
  }
  if (const auto restore = root.at_path("guest.restore")) {
    try {
      const std::vector<ProtectedProgram> programs = test.settings.protect;
      test.settings = with_snapshot(test.settings, root.contains("policies"));
      protect(test.settings, programs);
    } catch (const InputError& error) {
      throw PlacedError(restore.node()->source(), error.what());
    }
  }
  if (const auto table = root.find("integrity"); table != root.end()) {
    toml_reading::read_placed(table->first, [&] { apply(test.integrity, test.settings); });
  }
  if (const auto table = root.find("routing"); table != root.end()) {
    read_placed(table->first, [&] { read_routing(table->second, test); });
  }
  if (uses_demo_guest(test.settings)) {
    use_demo_guest(test.settings);
    if (const auto append = root["guest"]["append"].value<std::string>()) {
      test.settings.machine.command_line = *append;
    }
  }
  return test;
}

void add_folder(const fs::path& in_guest, const fs::path& on_host, TestCase& test) {
  std::error_code error;
  for (fs::recursive_directory_iterator each(on_host, error), end; !error && each != end;
       each.increment(error)) {
    if (std::error_code dangling; each->is_directory(dangling)) continue;
    require_readable_file(each->path());
    test.files.emplace(in_guest / each->path().lexically_relative(on_host), each->path());
  }
  if (error) throw InputError(fmt::format("cannot read {}: {}", on_host.string(), error.message()));
}

void use_demo_guest(RunSettings& settings) {
  settings.machine.kernel = demo_guest_folder() / "vmlinuz";
  // The kernel's tests of its ciphers are half of the boot.
  settings.machine.command_line =
      fmt::format("{} cryptomgr.notests", settings.machine.command_line);
  if (settings.machine.initrd.empty()) settings.machine.initrd = demo_guest_folder() / "initrd";
}

}  // namespace tools
