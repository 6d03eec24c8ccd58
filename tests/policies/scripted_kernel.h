// A kernel that is only symbols and tables, under cfi. A test makes each of its calls and returns.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "monitors/armed_policy.h"
#include "monitors/guest_os.h"
#include "tests/monitors/fake_hardware.h"
#include "tests/monitors/recording_sink.h"

namespace policies {

class ScriptedKernel {
 public:
  using Virtual = sva::Virtual;

  static constexpr std::uint64_t kFunctionSize = 0x40;
  static constexpr Virtual kModule{0xffff'ffff'c000'0000};  // has "work", then "vmx_do_interrupt"
  static constexpr Virtual kGenerated{0xffff'ffff'c010'0000};  // one page from the boot
  static constexpr Virtual kStack{0xffff'c900'0000'3000};      // the top of the first thread's
  static constexpr Virtual kOtherStack{0xffff'c900'0000'7000};

  struct Report {
    std::string rule;
    std::string symbol;
    std::string detail;
  };

  explicit ScriptedKernel(monitors::Os os);
  ~ScriptedKernel();

  // A place in the function or variable of this name.
  Virtual at(std::string_view name, std::uint64_t offset = 0) const;
  template <typename T>
  void poke(Virtual address, const T& value) {
    hardware.poke(os().translate(address).value(), value);
  }

  // Adds the image's code, with the tables as they are by then, and arms.
  void boot();
  void arm();
  void load_module();
  monitors::GuestOs& os() const { return *os_; }
  std::vector<std::byte> save();
  void load(std::span<const std::byte> saved);

  // Each says whether it was allowed, and then moves `stack` as the instruction would.
  bool call(Virtual from, Virtual target);
  bool call_indirectly(Virtual from, Virtual target);
  bool jump_indirectly(Virtual from, Virtual target);
  bool ret(Virtual target, Virtual from = {});
  void interrupt(std::uint8_t vector, Virtual interrupted, bool from_user = false);
  // A denial is followed by its fault.
  bool iret(Virtual target, Virtual new_stack, bool to_user = false);
  // Shows the adapter a function's first instruction.
  void enter(std::string_view function, Virtual first, Virtual second, Virtual third);

  monitors::FakeHardware hardware;
  Virtual stack = kStack;
  bool audit = false;
  std::vector<Report> reports;

 private:
  bool transfer(cpu::InstructionClass kind, Virtual from, Virtual target, std::int64_t pushed);
  bool show(const cpu::InterruptTransfer& transfer);

  monitors::SymbolFiles files_;
  std::unique_ptr<monitors::Kernel> kernel_;
  std::unique_ptr<monitors::GuestOs> os_;
  monitors::RecordingSink sink_;
  monitors::Protection protection_{{}, sink_};
  std::optional<monitors::ArmedPolicy> policy_;
};

}  // namespace policies
