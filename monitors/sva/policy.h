// All that a policy sees of sva-emu. Needs C++20 and its standard library, nothing else.
//
// A policy is armed once, when the guest's kernel has booted. It then watches frames and probes
// instructions, and denies by reporting a violation. Everything happens on one thread, while the
// guest stands still. A policy must be a function of what it reads here (no host time, files or
// randomness), or runs stop being repeatable.
//
// Guest memory is hostile once the policy is armed: use it to name things, never to grant access.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "sva/events.h"  // IWYU pragma: export
#include "sva/guest.h"   // IWYU pragma: export
#include "sva/table.h"   // IWYU pragma: export

// Rises when this header gains something. Source written for an earlier version still compiles.
#define SVA_POLICY_VERSION 1

namespace sva {

// A plain function for each probe, which the JIT finds by its symbol and inlines. In a shipped
// policy that needs external linkage, so keep the probe's class out of anonymous namespaces.
template <typename Owner, Verdict (Owner::*Method)(const Instruction&)>
std::uint8_t probe_entry(void* owner, const Instruction* instruction) {
  return (static_cast<Owner*>(owner)->*Method)(*instruction).code();
}

class Devices;  // in sva/devices.h
class Programs;
class Vmx;
class Channels;
class Files;

// One policy's view of the machine. It lives as long as the policy.
class Context {
 public:
  using Watcher = std::function<Verdict(const MemoryAccess&)>;
  using InterruptProbe = std::function<Verdict(const InterruptTransfer&)>;
  using ProbeFunction = std::uint8_t (*)(void* owner, const Instruction* instruction);

  virtual ~Context() = default;

  virtual const Guest& guest() const = 0;
  // The first call belongs in `arm`.
  virtual Devices& devices() = 0;
  // See sva/programs.h. May throw CannotArm.
  virtual Programs& programs() = 0;
  // See sva/vmx.h. The first call belongs in `arm`, and may throw CannotArm.
  virtual Vmx& vmx() { throw CannotArm("the processors have no VMX"); }

  // See sva/channels.h. May throw CannotArm.
  virtual Channels& channels() = 0;

  // See sva/files.h. May throw CannotArm.
  virtual Files& files() = 0;

  // Shows `watcher` each access of this kind that touches these bytes, through any mapping and by
  // any road. Such accesses to the rest of their frames become slower; other frames pay nothing.
  virtual void watch(PhysicalRange bytes, Access access, Watcher watcher) = 0;

  // The same for every frame that holds the kernel's code, or its read-only data, now or later.
  virtual void watch(FrameType type, Access access, Watcher watcher) = 0;

  // Shows `vetter` the first use of each mapping outside VMX guests, and the first after any frame
  // changes its type. It sees later uses too, but how many depends on the engine: so once it has
  // let a use pass, it must let that use pass in silence. Denial::kSkip makes the processor use
  // `frame` as the vetter left it, until it next walks the tables.
  virtual void vet_mappings(std::function<Verdict(MappingUse&)> vetter) = 0;

  // Is told of each region that comes or goes, but not of those that loading a snapshot changes.
  virtual void on_code_change(std::function<void(const CodeRegion&, bool added)> listener) = 0;

  // Calls `owner.*Method`, a `Verdict (const Instruction&)`, at each matching instruction. Adding
  // a probe throws away all compiled code, so add them when arming.
  template <auto Method, typename Owner>
  void probe(const ProbeFilter& filter, Owner& owner) {
    add_probe(filter, &probe_entry<Owner, Method>, &owner);
  }

  // Shows `probe` every such transfer outside VMX guests. Denying an IRET raises #GP(0) at its
  // destination, before anything there has run; a delivery cannot be denied.
  virtual void probe_interrupts(InterruptProbe probe) = 0;

  // Shows `watcher` each SYSCALL of a 64-bit program. A denied call returns its `result`, which the
  // watcher may change, and the kernel never sees it. May throw CannotArm.
  virtual void watch_calls(std::function<Verdict(Call&)> watcher) = 0;
  // Shows each call again when its thread is next in user mode. It belongs in `arm`, and may throw
  // CannotArm.
  virtual void watch_returns(std::function<void(const Call&)> watcher) = 0;

  // The log's table own_NAME. It belongs in `arm`, and lives as long as the policy. Names are made
  // of a-z, 0-9 and _; a bad one throws CannotArm.
  virtual Table& table(std::string_view name, std::vector<std::string> columns) = 0;

  // For a rule that this guest gives no hold for, while the policy's others work. The user is told.
  virtual void leave_unarmed(std::string_view rule, std::string_view why) = 0;

  // Logs the violation with its instruction, symbol and process. Return the verdict from the
  // watcher or probe: it denies, unless the run only audits.
  [[nodiscard]] Verdict report(const Violation& violation) {
    return record(violation) ? Verdict(static_cast<std::uint8_t>(violation.denial))
                             : Verdict::allow();
  }

 protected:
  virtual void add_probe(const ProbeFilter& filter, ProbeFunction function, void* owner) = 0;
  virtual bool record(const Violation& violation) = 0;  // true to deny
};

// Saves or loads a policy's state: one list of fields serves both.
class StateVisitor {
 public:
  virtual ~StateVisitor() = default;

  virtual bool loading() const = 0;
  // Reads `data`, or overwrites it when loading.
  virtual void bytes(std::string_view name, std::span<std::byte> data) = 0;

  template <typename T>
    requires std::has_unique_object_representations_v<T>
  void field(std::string_view name, T& value) {
    bytes(name, std::as_writable_bytes(std::span(&value, 1)));
  }

  template <typename T>
    requires std::has_unique_object_representations_v<T>
  void field(std::string_view name, std::vector<T>& values) {
    std::uint64_t count = values.size();
    field(name, count);
    values.resize(count);
    bytes(name, std::as_writable_bytes(std::span(values)));
  }
};

class Policy {
 public:
  virtual ~Policy() = default;

  // Sets up watches and probes. After CannotArm, those already added are taken back.
  virtual void arm(Context& context) = 0;
  // Lists the state that must survive a snapshot. Loading one visits a policy that is armed, just
  // now or long ago; so whatever `arm` reads from guest memory belongs in this list too.
  virtual void visit(StateVisitor& /*visitor*/) {}
};

struct Rule {
  std::string name;
  std::string sentence;  // what must hold, with a capital and a full stop
};

struct PolicyDefinition {
  std::string name;
  std::string summary = {};  // one line, for help texts
  std::function<std::unique_ptr<Policy>()> make = nullptr;
  std::vector<Rule> rules = {};
  // Raise it when the policy would deny differently, or its state changes: recordings depend on it.
  // That of a file given to --policy follows from its text.
  unsigned revision = 1;
  // Even where it denies nothing. It then cannot be added to a replay.
  bool changes_the_run = false;
};

}  // namespace sva

// Ends a file that is given to --policy. The rest are fields of its PolicyDefinition:
//
//   SVA_POLICY(MyPolicy, .name = "my-policy", .rules = {{"my-rule", "What must hold."}})
#define SVA_POLICY(Class, ...)                                           \
  extern "C" void sva_define_policy(sva::PolicyDefinition& definition) { \
    definition = {__VA_ARGS__};                                          \
    definition.make = [] { return std::make_unique<Class>(); };          \
  }
