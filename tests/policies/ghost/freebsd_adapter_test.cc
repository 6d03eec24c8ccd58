// What the FreeBSD adapter tells a listener, on a fixture with the same symbols.
#include <gmock/gmock.h>

#include "sva/programs.h"
#include "tests/monitors/loaded_kernel.h"

namespace monitors {
namespace {

using sva::Physical;
using sva::ThreadName;
using sva::Virtual;
using sva::VirtualRange;
using Access = const sva::MemoryAccess&;

struct Listener : sva::ProgramListener {
  MOCK_METHOD(void, on_kernel_entry, (const sva::KernelEntry&));
  MOCK_METHOD(void, on_user_return, ());
  MOCK_METHOD(sva::Verdict, on_page_use, (sva::PageUse&));
  MOCK_METHOD(void, on_page_fault, (Virtual));
  MOCK_METHOD(bool, allows, (Access));
  MOCK_METHOD(void, redact, (std::span<std::byte>));
  bool ignores(Access /*access*/) const override { return true; }
  bool is_ghost(Physical /*frame*/) const override { return false; }
  bool is_granted(Access /*access*/) const override { return true; }
  MOCK_METHOD(void, on_exec, ());
  MOCK_METHOD(void, on_tables_copied, (VirtualRange));
  MOCK_METHOD(void, on_spawn, (ThreadName, Physical));
  MOCK_METHOD(void, on_thread_end, (ThreadName));
  MOCK_METHOD(void, on_space_end, (Physical));
  MOCK_METHOD(void, on_pinning, (VirtualRange));
  MOCK_METHOD(void, on_device_start, ());
};

struct FreeBsdPrograms : testing::Test {
  struct Policy final : sva::Policy {
    explicit Policy(FreeBsdPrograms& owner) : test(owner) {}
    void arm(sva::Context& context) override {
      test.programs = &context.programs();
      test.programs->listen(test.listener);
    }
    FreeBsdPrograms& test;
  };

  FreeBsdPrograms() {
    hardware.poke(guest.frame("KPML4phys"), guest.root);
    hardware.poke(guest.frame("vmspace0") + 40, guest.root);
    hardware.poke(guest.frame("kernel_pmap_store") + 16, guest.root);
    hardware.cpu().gs_base = cpu::Virtual(guest.at("pcpu0").value());
  }

  void boot() {
    guest.set_system_call_entry("Xfast_syscall_pti");
    hardware.execute(guest.at("start_init"));
  }

  void call(std::string_view function, std::array<std::uint64_t, 4> arguments = {}) {
    auto& general = hardware.cpu().general;
    std::tie(general[cpu::kRdi], general[cpu::kRsi], general[cpu::kRdx], general[cpu::kRcx]) =
        std::tuple_cat(arguments);
    hardware.execute(guest.at(function));
  }

  testing::StrictMock<Listener> listener;
  sva::Programs* programs = nullptr;
  LoadedKernel guest{
      "mini_freebsd",
      {.policies = {{"listens", "", [this] { return std::make_unique<Policy>(*this); }}}}};
  FakeHardware& hardware = *guest.hardware;
};

TEST_F(FreeBsdPrograms, FindsTheRootsOfNewAndEndingSpaces) {
  boot();
  constexpr Physical kOther(0x77'7000);
  hardware.poke(guest.frame("vmspace0") + 40, kOther);
  EXPECT_CALL(listener, on_spawn(ThreadName{5}, kOther));
  call("cpu_fork", {0, guest.at("proc0").value(), 5});
  EXPECT_CALL(listener, on_space_end(kOther));
  call("pmap_remove_pages", {guest.at("vmspace0").value() + 24});
  // Pointers that lead nowhere.
  call("cpu_fork", {0, 8, 5});
  call("pmap_release", {8});
}

TEST_F(FreeBsdPrograms, TakesAUserRootForItsKernels) {
  boot();
  ASSERT_NE(programs, nullptr);
  EXPECT_EQ(programs->root(), guest.root);
  constexpr Physical kKernels(0x77'7000);
  hardware.poke(guest.frame("pcpu0") + 0x40, kKernels.value() + 3);
  hardware.poke(guest.frame("pcpu0") + 0x48, guest.root.value() + 0x803);
  EXPECT_EQ(programs->root(), kKernels);
}

TEST_F(FreeBsdPrograms, SaysWhenPagesAreHeldAndThreadsEnd) {
  boot();
  const testing::InSequence in_order;
  EXPECT_CALL(listener, on_pinning(VirtualRange{Virtual(0x5000), 0x2000}));
  EXPECT_CALL(listener, on_device_start());
  EXPECT_CALL(listener, on_thread_end(ThreadName{guest.at("thread0").value()}));
  call("vm_fault_quick_hold_pages", {0, 0x5fff, 2});
  hardware.execute(guest.at("vm_fault_quick_hold_pages") + 5);
  call("thread_exit");
}

TEST_F(FreeBsdPrograms, DoesNotArmIfAnOffsetCannotBeLearned) {
  hardware.poke(guest.frame("vmspace0") + 40, Physical());
  boot();
  EXPECT_EQ(programs, nullptr);
}

}  // namespace
}  // namespace monitors
