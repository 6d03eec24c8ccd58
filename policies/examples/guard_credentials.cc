// Linux never changes the credentials that a process has committed: it makes new ones. So a store
// to the running process's user IDs or capabilities is an exploit's last step.
#include <sva/policy.h>

#include <array>

class GuardCredentials final : public sva::Policy {
 public:
  void arm(sva::Context& context) override {
    const sva::Guest& guest = context.guest();
    context_ = &context;
    credentials_ = sva::Field(guest, "task_struct", "real_cred");
    first_ = sva::Field(guest, "cred", "uid");
    last_ = sva::Field(guest, "cred", "cap_ambient");
    constexpr auto kKernel = sva::Privilege::kKernel;
    context.probe<&GuardCredentials::on_switch>({guest.need("__switch_to"), {}, kKernel}, *this);
    context.probe<&GuardCredentials::on_commit>({guest.need("commit_creds"), {}, kKernel}, *this);
    context.probe<&GuardCredentials::on_store>({{}, sva::InstructionClass::kStore, kKernel}, *this);
  }

  sva::Verdict on_switch(const sva::Instruction& entry) {
    return guard(entry.cpu, credentials_.pointer(sva::Virtual(entry.argument(1))));
  }

  sva::Verdict on_commit(const sva::Instruction& entry) {
    return guard(entry.cpu, sva::Virtual(entry.argument(0)));
  }

  // The JIT inlines the comparison at every store. Only a report leaves compiled code.
  sva::Verdict on_store(const sva::Instruction& store) {
    if (!guarded_[store.cpu].overlaps(store.accessed())) return sva::Verdict::allow();
    return context_->report({.rule = "overwrite", .address = store.accessed().first});
  }

  void visit(sva::StateVisitor& visitor) override { visitor.field("guarded", guarded_); }

 private:
  sva::Verdict guard(unsigned cpu, sva::Virtual credentials) {
    const sva::Virtual first = first_.in(credentials).first;
    const sva::VirtualRange last = last_.in(credentials);
    guarded_[cpu] = {first, last.first + last.size - first};
    return sva::Verdict::allow();
  }

  sva::Context* context_ = nullptr;
  sva::Field credentials_, first_, last_;
  std::array<sva::VirtualRange, sva::kMostCpus> guarded_ = {};
};

SVA_POLICY(GuardCredentials, .name = "guard-credentials",
           .rules = {{"overwrite", "A process's committed credentials never change."}})
