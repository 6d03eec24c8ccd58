// The demo guest, with a real violation by a module whose names are hostile.
#include <algorithm>

#include "tests/tools/debugger/debugger_fixture.h"

namespace tools {
namespace {

// As long as "patch_syscall", which it replaces in the module's name and in its symbols.
constexpr std::string_view kEvil = "<u>\"&\x1b[31m/#$";
constexpr const char* kEvilOnTerminal = "<u>\"&\\x1b[31m/#$";
constexpr const char* kEvilInGdb = "_u_____31m___";

class DebugLinux : public DebuggerTest {
 protected:
  void SetUp() override {
    std::string module = read_file(demo_folder() / "modules/patch_syscall.ko");
    for (std::size_t at = 0; (at = module.find("patch_syscall", at)) != std::string::npos;) {
      module.replace(at, kEvil.size(), kEvil);
    }
    expect_status(0, "mkdir share");
    write("share/evil.ko", module);
    write("input", R"(mount-share; name=$(printf '/<s>\033[2J'); ln -s /bin/busybox "$name"; )"
                   R"((exec -a insmod "$name" /share/evil.ko); poweroff -f)"
                   "\n");
  }

  std::filesystem::path demo_folder() const {
    return std::filesystem::read_symlink(folder_ / "vmlinuz").parent_path();
  }

  const std::string run_ = "--restore booted.snap --share share --policy mmu <input";
};

void expect_no_escape(const std::string& text) {
  EXPECT_EQ(std::ranges::count(text, '\x1b'), 0) << text;
}

TEST_F(DebugLinux, ExplainAndReportTellTheStoryInHarmlessText) {
  expect_status(1, "sva-emu " + run_);
  const std::string id = sql("SELECT min(id) FROM violations WHERE rule = 'code-write'");
  const std::string text = expect_status(0, "sva-emu explain sva-emu.db " + id).out;
  const std::string init = std::string(kEvilOnTerminal) + "_init+0x";
  expect_in_order(text, {"in <s>\\x1b[2J (pid", "> " + init, "Backtrace", init, "do_one_initcall",
                         "do_init_module", "entry_SYSCALL_64", "(user mode)", "Page walk",
                         "frame type: kernel code", "__do_sys_getppid", "What made it possible"});
  expect_no_escape(text);

  expect_in_order(expect_status(0, "sva-emu explain sva-emu.db --address jiffies_64").out,
                  {"Memory at jiffies", "Last write", "tick_do_update_jiffies64",
                   "__sysvec_apic_timer_interrupt", "asm_sysvec_apic_timer_interrupt"});

  expect_status(0, "sva-emu report sva-emu.db -o page.html");
  const std::string page = read("page.html");
  expect_in_order(page, {"mmu armed", "mmu / code-write", "&lt;s&gt;", "&lt;u&gt;&quot;&amp;",
                         "do_one_initcall", "What made it possible"});
  EXPECT_FALSE(contains(page, "<u>") || contains(page, "<s>"));
  expect_no_escape(page);
}

TEST_F(DebugLinux, GdbKnowsKernelAndModulesWithNoFiles) {
  const std::string init = std::string(kEvilInGdb) + "_init";
  const Result live =
      debug(run_, {"set breakpoint pending on", "break " + init, "continue", "backtrace",
                   "info threads", "monitor modules", "continue", "monitor backtrace", "detach"});
  expect_in_order(live.out, {"pending", "Breakpoint 1,", init, "do_one_initcall", "do_init_module",
                             "do_syscall_64", "in <s>\\x1b[2J (pid", kEvilOnTerminal,
                             "violation 1: mmu", "Program stopped", "do_one_initcall"});
  expect_no_escape(live.out);
  EXPECT_EQ(live.status, 1) << live.err;

  const Result replay = debug("replay sva-emu.db --to-violation 1",
                              {"break do_init_module", "reverse-continue", "delete",
                               "break update_process_times", "reverse-continue", "backtrace"});
  expect_in_order(replay.out, {"Breakpoint 1,", "Breakpoint 2,", "sysvec_apic_timer_interrupt",
                               "<signal handler called>"});
}

}  // namespace
}  // namespace tools
