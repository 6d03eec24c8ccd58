// ghost: a program's memory, registers and control flow are its own, whatever the kernel does. The
// rules are listed at the end of this file.
#include "policies/ghost/ghost.h"

#include <memory>
#include <optional>
#include <utility>

#include "policies/ghost/calls.h"
#include "policies/ghost/contexts.h"
#include "policies/ghost/guard.h"
#include "policies/ghost/lifetimes.h"
#include "policies/ghost/services.h"

namespace policies {
namespace {

using namespace ghost;  // NOLINT(google-build-using-namespace)

// Holds the parts, and hands each event to its own.
class Parts final : public sva::ProgramListener, public CompanionHost, public sva::RoutingKeeper {
 public:
  explicit Parts(sva::Context& context)
      : programs_(context.programs()),
        sealer_(programs_.secret()),
        frames_(programs_, sealer_, *slot_),
        memory_(context, frames_, [this] { return processes_.record_count(); }),
        calls_(context, processes_, memory_, sealer_),
        guard_(context, processes_, frames_, memory_, calls_),
        contexts_(context, processes_, memory_, calls_),
        lifetimes_(context, processes_, memory_, calls_, contexts_, sealer_),
        services_(programs_, processes_, memory_, lifetimes_, sealer_) {
    programs_.listen(*this);
    context.probe<&Services::on_cpuid>(
        {.instruction_class = sva::InstructionClass::kCpuid, .privilege = sva::Privilege::kUser},
        services_);
    slot_->ghost.emplace(programs_, processes_, frames_, memory_, contexts_);
  }
  ~Parts() override { slot_->ghost.reset(); }
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;

  std::shared_ptr<CompanionSlot> companion_slot() override { return slot_; }

  void visit(sva::StateVisitor& visitor) {
    sealer_.visit(visitor);
    processes_.visit(visitor, programs_);
    frames_.visit(visitor,
                  [this](sva::Owner owner) -> Space& { return processes_.all().at(owner).space; });
    memory_.visit(visitor);
    calls_.visit(visitor);
    lifetimes_.visit(visitor);
  }

 private:
  void on_kernel_entry(const sva::KernelEntry& entry) override { contexts_.on_kernel_entry(entry); }
  void on_user_return() override { lifetimes_.on_user_return(); }
  sva::Verdict on_page_use(sva::PageUse& use) override { return guard_.on_page_use(use); }
  void on_page_fault(sva::Virtual address) override { guard_.on_page_fault(address); }
  bool allows(const sva::MemoryAccess& access) override { return guard_.allows(access); }
  void redact(std::span<std::byte> data) override { guard_.redact(data); }
  bool ignores(const sva::MemoryAccess& access) const override { return guard_.ignores(access); }
  bool is_ghost(sva::Physical frame) const override { return guard_.is_ghost(frame); }
  bool is_granted(const sva::MemoryAccess& access) const override {
    return guard_.is_granted(access);
  }
  void on_exec() override { lifetimes_.on_exec(); }
  void on_tables_copied(sva::VirtualRange pages) override { lifetimes_.on_tables_copied(pages); }
  void on_spawn(sva::ThreadName child, sva::Physical root) override {
    lifetimes_.on_spawn(child, root);
  }
  void on_thread_end(sva::ThreadName thread) override {
    lifetimes_.on_thread_end(thread);
    if (sva::CallRouter* router = contexts_.routed().router()) router->on_exec_end(thread);
  }
  void route_by(std::shared_ptr<sva::CallRouter> router) override {
    contexts_.routed().route_by(std::move(router));
  }
  void on_space_end(sva::Physical root) override { lifetimes_.on_space_end(root); }

  void on_pinning(sva::VirtualRange pages) override {
    if (const auto caller = lifetimes_.caller()) {
      calls_.note_pinning(caller->process, caller->waiting, pages);
    }
  }
  void on_device_start() override {
    if (const auto caller = lifetimes_.caller())
      calls_.unseal_pinned(caller->process, caller->waiting);
  }

  sva::Programs& programs_;
  std::shared_ptr<CompanionSlot> slot_ = std::make_shared<CompanionSlot>();
  Sealer sealer_;
  Processes processes_;
  Frames frames_;
  Memory memory_;
  Calls calls_;
  Guard guard_;
  Contexts contexts_;
  Lifetimes lifetimes_;
  Services services_;
};

class Ghost final : public sva::Policy {
 public:
  void arm(sva::Context& context) override { parts_ = std::make_unique<Parts>(context); }
  void visit(sva::StateVisitor& visitor) override { parts_->visit(visitor); }

 private:
  std::unique_ptr<Parts> parts_;
};

}  // namespace

sva::PolicyDefinition ghost_memory() {
  return {
      .name = "ghost",
      .summary = "protected programs keep their memory, registers and control flow to themselves",
      .make = [] { return std::make_unique<Ghost>(); },
      .rules =
          {
              {"read", "Only its owner reads ghost memory, beyond what a system call sends."},
              {"write", "Only its owner writes ghost memory, beyond what a system call receives."},
              {"mapping", "A ghost page has one address and its own frame, and starts as zeros."},
              {"seal", "A page that the kernel took away comes back as it was."},
              {"context",
               "A protected thread goes on where it was, with the registers that it had."},
              {"signal", "A signal runs only a handler that the program registered."},
              {"iago",
               "A system call returns no memory that is in use, and no length past its buffer."},
              {"code", "A signed or pinned program runs only the code that it was signed with."},
              {"unknown-call",
               "A protected program makes only calls whose use of memory is known."},
          },
      .changes_the_run = true};
}

}  // namespace policies
