// Finds where the kernel reads the same user address twice in one system call, as Bochspwn does:
// another thread could change the value in between. The table has the first such read of each call.
#include <sva/policy.h>
#include <sva/state.h>
#include <sva/text.h>

#include <map>

class DoubleFetch final : public sva::Policy {
 public:
  void arm(sva::Context& context) override {
    guest_ = &context.guest();
    found_ = &context.table("double_fetches", {"call", "address", "first", "second"});
    context.watch_calls([this](const sva::Call& call) {
      calls_[call.thread] = {.name = call.name};
      return sva::Verdict::allow();
    });
    context.watch_returns([this](const sva::Call& call) { calls_.erase(call.thread); });
    context.probe<&DoubleFetch::on_load>(
        {.instruction_class = sva::InstructionClass::kLoad, .privilege = sva::Privilege::kKernel},
        *this);
  }

  sva::Verdict on_load(const sva::Instruction& load) {
    const sva::Virtual address = load.accessed().first;
    // A load from a page that is not there faults, and is shown again.
    if (address.value() >> 47 != 0 || !guest_->translate(address)) return sva::Verdict::allow();
    const auto call = calls_.find(guest_->current_thread().value_or(sva::Virtual()));
    if (call == calls_.end()) return sva::Verdict::allow();
    const auto [first, is_new] = call->second.loads.try_emplace(address, load.address);
    if (!is_new) {
      found_->add({call->second.name, address, sva::place(*guest_, first->second),
                   sva::place(*guest_, load.address)});
    }
    if (!is_new || call->second.loads.size() == 4096) calls_.erase(call);
    return sva::Verdict::allow();
  }

  void visit(sva::StateVisitor& visitor) override { sva::visit_map(visitor, "calls", calls_); }

 private:
  struct OpenCall {
    std::string name;
    std::map<sva::Virtual, sva::Virtual> loads = {};  // each address, and the code that read it
    void visit(sva::StateVisitor& visitor) {
      sva::visit_value(visitor, "name", name);
      sva::visit_map(visitor, "loads", loads);
    }
  };

  const sva::Guest* guest_ = nullptr;
  sva::Table* found_ = nullptr;
  std::map<sva::Virtual, OpenCall> calls_;  // by thread
};

SVA_POLICY(DoubleFetch, .name = "double-fetch")
