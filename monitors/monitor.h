// Attaches policies to a machine: recognises the guest's kernel, arms the policies when it has
// booted, records their violations, and ends the run if the kernel panics.
//
// With no policies it only observes, and is still worth attaching for the panics.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cpu-model/clock.h"
#include "cpu-model/state_visitor.h"
#include "monitors/programs/protection.h"
#include "monitors/relaxation.h"
#include "monitors/violation.h"
#include "sva/policy.h"

namespace emulator {
class Machine;
}

namespace monitors {

class Hardware;
class Inspection;

using RelaxationsByPolicy = std::map<std::string, std::vector<Relaxation>>;

struct MonitorOptions {
  std::vector<sva::PolicyDefinition> policies = {};
  // These only audit, whatever the others do, so they never change the run.
  std::vector<sva::PolicyDefinition> observers = {};
  RelaxationsByPolicy relaxations = {};
  // For one of `policies`, these decide in its place what is reported, but not what is denied.
  RelaxationsByPolicy observers_relaxations = {};
  // LLVM bitcode of the policies, for the JIT to inline. Must outlive the machine.
  std::span<const std::byte> probe_bitcode = {};
  std::vector<std::span<const std::byte>> own_bitcode = {};  // the same, of the user's
  // Kernels and modules, for guests that do not describe themselves. A bad one is an InputError.
  std::vector<std::filesystem::path> symbol_files = {};
  bool audit = false;  // log violations and deny nothing
  bool stop_on_violation = false;
  ProtectionOptions protection = {};
  // Each as docs/fault-injection.md describes it. A bad one is an InputError.
  std::vector<std::string> injections = {};
};

struct UnarmedRule {
  std::string rule;
  std::string why;
};

struct RelaxationUse {
  Relaxation relaxation;
  std::uint64_t count = 0;  // of the violations that it spared
};

struct PolicyStatus {
  std::string name;
  std::optional<cpu::Steps> armed_at;
  std::string why_not_armed;  // finishes the sentence "The policy could not arm: ..."
  std::vector<UnarmedRule> unarmed_rules = {};  // of a policy that did arm, unless they are off
  std::vector<RelaxationUse> relaxations = {};
};

// Why the monitor stopped the machine.
enum class StopCause : std::uint8_t { kNone, kViolation, kKernelPanic };

struct Summary {
  std::string kernel = {};  // such as "Linux 6.1.0-40-amd64"; empty if none was recognised
  std::vector<std::string> warnings = {};
  std::vector<PolicyStatus> policies = {};  // in the order given, and then the observers
  std::uint64_t violations = 0;             // with repeats
  StopCause stop_cause = StopCause::kNone;
  ProtectionSummary protection = {};
};

class Monitor {
 public:
  // Before the machine first runs. The machine and the sink must outlive this object.
  Monitor(emulator::Machine& machine, MonitorOptions options, Sink& sink);
  Monitor(std::unique_ptr<Hardware> hardware, MonitorOptions options, Sink& sink);
  ~Monitor();

  // After the run: gives the sink the final counts.
  Summary finish();

  // What is known of the guest, for debuggers. It holds until the machine next runs or loads.
  Inspection inspection() const;

  // For snapshots, between runs and after the machine's own state: what is known of the kernel, and
  // each policy's state. It is no part of the state digest, which observers must not change.
  // Loading passes over the state of other policies, and arms those that it has no state for.
  void visit(cpu::StateVisitor& visitor);

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace monitors
