// Finds where the kernel reads the same user address twice in one system call, as Bochspwn does:
// another thread could change it in between. Logs the first such read among a call's first 4,096.
#include <sva/policy.h>
#include <sva/state.h>
#include <sva/text.h>

#include <map>

struct OpenCall {
  std::string name;
  std::map<sva::Virtual, sva::Virtual> loads = {};  // each address, and the code that read it
  void visit(sva::StateVisitor& visitor) {
    sva::visit_value(visitor, "name", name);
    sva::visit_map(visitor, "loads", loads);
  }
};

struct DoubleFetch final : sva::Policy {
  void arm(sva::Context& context) override {
    guest = &context.guest();
    found = &context.table("double_fetches", {"call", "address", "first", "second"});
    context.watch_calls([this](const sva::Call& call) {
      if (calls.size() == 1024) calls.clear();  // a thread that ends leaves its call open
      calls[call.thread] = {.name = call.name};
      return sva::Verdict::allow();
    });
    context.watch_returns([this](const sva::Call& call) { calls.erase(call.thread); });
    // A load that has a page fault is shown again, so the search starts afresh there.
    context.probe_interrupts([this](const sva::InterruptTransfer& transfer) {
      const auto call = calls.find(thread());
      if (transfer.vector == 14 && call != calls.end()) call->second.loads.clear();
      return sva::Verdict::allow();
    });
    constexpr auto kKernel = sva::Privilege::kKernel;
    context.probe<&DoubleFetch::on_load>({{}, sva::InstructionClass::kLoad, kKernel}, *this);
  }

  sva::Verdict on_load(const sva::Instruction& load) {
    const auto call = load.target >> 47 == 0 ? calls.find(thread()) : calls.end();
    if (call == calls.end()) return sva::Verdict::allow();
    auto& [name, loads] = call->second;
    const auto [first, is_new] = loads.try_emplace(load.accessed().first, load.address);
    if (!is_new) {
      found->add({name, first->first, place(*guest, first->second), place(*guest, load.address)});
    }
    if (!is_new || loads.size() == 4096) calls.erase(call);
    return sva::Verdict::allow();
  }

  sva::Virtual thread() const { return guest->current_thread().value_or(sva::Virtual()); }
  void visit(sva::StateVisitor& visitor) override { sva::visit_map(visitor, "calls", calls); }

  const sva::Guest* guest = nullptr;
  sva::Table* found = nullptr;
  std::map<sva::Virtual, OpenCall> calls;  // by thread
};

SVA_POLICY(DoubleFetch, .name = "double-fetch")
