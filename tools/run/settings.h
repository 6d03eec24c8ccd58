// What a run is asked to do, whether by options or by a test case. The functions read one setting
// as users write it, or throw InputError.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/machine.h"
#include "emulator/store/records.h"
#include "monitors/monitor.h"
#include "policies/integrity/integrity.h"
#include "tools/own-policies/source.h"

namespace tools {

inline constexpr std::string_view kDefaultLog = "sva-emu.db";
inline constexpr std::string_view kDefaultAppend = "console=ttyS0";

using Seconds = std::chrono::duration<double>;
using ViolationCallback = std::function<void(std::string_view policy, std::string_view rule)>;

class Copies;
class TrustedTerminal;

struct PolicyChoice {
  std::string name;
  bool named = false;  // rather than part of `default`: then it is an error if it cannot arm
  std::vector<monitors::Relaxation> relaxations = {};
  PolicySource source = {};  // empty for a shipped one

  bool operator==(const PolicyChoice&) const = default;
};

struct ProtectedProgram {
  std::string path;                 // in the guest
  std::vector<std::byte> pin = {};  // the manifest of a trusted copy, if there is one

  bool operator==(const ProtectedProgram&) const = default;
};

struct RoutingSettings {
  std::string routes = {};  // the file's text
  std::shared_ptr<TrustedTerminal> terminal = nullptr;
  std::map<std::string, std::uint16_t> host_ports = {};  // by the names of private sockets
};

struct SaveRequest {
  std::filesystem::path file = {};
  std::string on_text = {};  // of the console; without one, wherever the run is stopped
  bool incremental = false;
};

// What a recording keeps of these is listed in recipe.cc.
struct RunSettings {
  emulator::MachineOptions machine = {.command_line = std::string(kDefaultAppend)};
  std::optional<std::uint64_t> seed = std::nullopt;  // in place of the machine's
  std::vector<PolicyChoice> policies = {};
  std::vector<ProtectedProgram> protect = {};
  std::vector<std::filesystem::path> symbols = {};
  bool audit = false;
  bool stop_on_violation = false;
  std::optional<Seconds> timeout = std::nullopt;
  std::filesystem::path log = kDefaultLog;
  std::string command = {};  // for the log
  bool statistics = false;
  bool perf_map = false;
  bool record = true;
  std::filesystem::path restore = {};              // a snapshot to begin with
  std::vector<std::filesystem::path> images = {};  // where those that it names are now
  // With --live: the run that was first carried on from, and that found the disks as this does.
  std::optional<emulator::store::RunId> continues = std::nullopt;
  std::optional<SaveRequest> save = std::nullopt;
  std::filesystem::path state = {};  // empty for the default folder
  policies::IntegrityOptions integrity = {};
  std::vector<std::string> injections = {};
  RoutingSettings routing = {};
  std::shared_ptr<Copies> copies = nullptr;  // that paths in here lead to
};

emulator::store::RunStart start_of(const RunSettings& settings);
// An observer that is also in force only changes what the policy reports.
monitors::MonitorOptions monitor_options(const RunSettings& settings,
                                         std::span<const PolicyChoice> observers = {});

// Throws InputError for a user's policy that came from a file which nobody has vouched for.
sva::PolicyDefinition definition_of(const PolicyChoice& policy);
// For --trust-code.
void trust_code(std::span<const PolicyChoice> policies);

// Each list is comma-separated. Files in them are relative to `folder`.
std::vector<PolicyChoice> parse_policies(std::span<const std::string> lists,
                                         const std::filesystem::path& folder = {});
// Adds the policy unless it is there, and gives its entry.
PolicyChoice& choose(std::vector<PolicyChoice>& chosen, const PolicyChoice& policy);
std::vector<PolicyChoice> default_policies();
// "mmu,cfi", or "none".
std::string names_of(std::span<const PolicyChoice> policies);

// "PATH", or "PATH=HOSTFILE" with that relative to `folder`.
ProtectedProgram parse_protected(std::string_view text, const std::filesystem::path& folder = {});
// Adds those that are not there, and turns on the policy that protects them.
void protect(RunSettings& settings, std::span<const ProtectedProgram> programs);
// Throws InputError for a policy that a replay cannot gain.
void require_observer(const PolicyChoice& policy);

std::uint64_t parse_memory(std::string_view text);
std::string parse_cpu_model(std::string_view text);
cpu::Engine parse_engine(std::string_view text);
std::string_view name_of(cpu::Engine engine);

// Decimal, or hex after 0x.
std::uint64_t parse_whole_number(std::string_view text, std::uint64_t lowest,
                                 std::uint64_t highest);
double parse_number(std::string_view text, double lowest, double highest);
Seconds parse_timeout(std::string_view text);

}  // namespace tools
