// Logs the system calls of every 64-bit program, on Linux or FreeBSD, to the table own_calls.
#include <sva/policy.h>

class TraceCalls final : public sva::Policy {
 public:
  void arm(sva::Context& context) override {
    guest_ = &context.guest();
    calls_ = &context.table("calls", {"name", "path", "arg0", "arg1", "arg2", "result"});
    context.watch_returns([this](const sva::Call& call) {
      if (call.name != "execve" || call.result) log(call, call.result);
    });
    // These leave no program to return to. An execve that fails gets a second row, with its error.
    context.watch_calls([this](const sva::Call& call) {
      const bool is_exit = call.name.find("exit") != std::string::npos;
      if (is_exit || call.name == "execve") log(call, std::nullopt);
      return sva::Verdict::allow();
    });
  }

 private:
  void log(const sva::Call& call, std::optional<std::int64_t> result) {
    const auto argument = [&](std::size_t index) { return sva::Virtual(call.arguments[index]); };
    std::optional<std::string> path;
    if (call.name == "execve" || call.name == "open") path = guest_->read_text(argument(0));
    if (call.name == "openat") path = guest_->read_text(argument(1));
    calls_->add({call.name, path, argument(0), argument(1), argument(2), result});
  }

  const sva::Guest* guest_ = nullptr;
  sva::Table* calls_ = nullptr;
};

SVA_POLICY(TraceCalls, .name = "trace-calls")
