// --routes and `sva-emu private` as a user has them, with a copy of BusyBox as the routed program.
// Each run is replayed at the end, when its state, its terminal and its server have gone.
#include <fcntl.h>
#include <fmt/core.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <future>
#include <string>

#include "tests/tools/product.h"

namespace tools {
namespace {

constexpr int kPatience = 600'000;

// Reads until the text has come, or nothing more does.
std::string read_until(int descriptor, std::string_view wanted) {
  std::string got;
  pollfd input = {.fd = descriptor, .events = POLLIN, .revents = 0};
  for (char byte = 0; !contains(got, wanted) && poll(&input, 1, kPatience) == 1 &&
                      ::read(descriptor, &byte, 1) == 1;) {
    got += byte;
  }
  return got;
}

void send_text(int descriptor, std::string_view text) {
  EXPECT_EQ(::write(descriptor, text.data(), text.size()), std::ssize(text));
}

class RoutedGuest : public ProductTest {
 protected:
  static constexpr const char* kPinned = "--protect /tmp/busybox=root/bin/busybox";

  RoutedGuest() {
    expect_status(0, "mkdir root share && cpio -id --quiet -D root <initrd");
    expect_status(0, "sva-emu keygen --state state");
    write("routes", R"(DISK: ("/vault/", priv_fs))");
  }

  // In the script, `routed` starts that program.
  Result run(int status, const std::string& script, const std::string& options = kPinned) const {
    write("share/script", "routed() { /tmp/busybox \"$@\"; }\n" + script);
    write("keys",
          "mount-share; cp /bin/busybox /tmp; mkdir /vault; cd /vault; sh /share/script; "
          "poweroff -f\n");
    return expect_status(status,
                         "sva-emu --restore booted.snap --share share --state state "
                         "--routes routes <keys " +
                             options);
  }

  // What the guest printed after "NAME=" becomes that file of the share.
  void take_file(const Result& result, const std::string& name) const {
    write("console", result.out);
    expect_status(0, fmt::format("sed -n 's/^{0}=//p' console | base64 -di >share/{0}", name));
  }

  std::string violations() const {
    return sql("SELECT rule, detail FROM violations WHERE run_id = (SELECT max(id) FROM runs)");
  }
};

TEST_F(RoutedGuest, FilesGoInAndOutAndARollbackIsCaughtInALaterRun) {
  write("plain", "first\n");
  expect_status(0, "sva-emu private import /vault/notes plain -o share/old --state state");
  take_file(run(0, R"(cp /share/old notes; routed sh -c 'echo second >>notes'
                      printf new=; base64 -w 0 notes; echo)"),
            "new");
  EXPECT_FALSE(contains(read("share/new"), "second"));
  EXPECT_EQ(expect_status(0, "sva-emu private export /vault/notes share/new --state state").out,
            "first\nsecond\n");
  EXPECT_EQ(expect_status(0, "sva-emu private list --state state").out,
            "        13 /vault/notes\n");
  expect_refusal("sva-emu private export /vault/notes share/old --state state", "older");

  const Result later = run(1, R"(cp /share/old notes; routed cat notes
                                 cp /share/new notes
                                 routed sed s/^/read:/ notes)");
  EXPECT_CONTAINS(later.out, "Input/output error");
  EXPECT_CONTAINS(later.out, "read:second");
  EXPECT_CONTAINS(violations(), "file|/vault/notes is not what was last stored");

  expect_status(0, "cp -R state kept && sva-emu replay sva-emu.db --run 1 && diff -r state kept");
  expect_status(0, "sva-emu private forget /vault/notes --state state");
  EXPECT_EQ(expect_status(0, "sva-emu private list --state state; rm -r state").out, "");
}

TEST_F(RoutedGuest, AChangedCopyGetsNothingUnlessTheProgramIsNotPinned) {
  write("plain", "the secret\n");
  expect_status(0, "sva-emu private import /vault/notes plain -o share/notes --state state");
  const std::string script =
      "cp /share/notes .; cp /bin/bzip2 /tmp/busybox; routed -c notes | bzcat";
  const Result unpinned = run(0, script, "--protect /tmp/busybox");
  EXPECT_CONTAINS(unpinned.err, "warning: /tmp/busybox is not pinned");
  EXPECT_CONTAINS(unpinned.out, "the secret");
  const Result pinned = run(1, script);
  EXPECT_FALSE(contains(pinned.out, "the secret"));
  EXPECT_CONTAINS(violations(), "code|");
}

TEST_F(RoutedGuest, ATerminalAndAPortOfTheHostsAreReached) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  ASSERT_TRUE(terminal >= 0 && unlockpt(terminal) == 0);
  const int other_end = open(ptsname(terminal), O_RDWR | O_NOCTTY | O_CLOEXEC);
  const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  ASSERT_TRUE(bind(listener, generic, size) == 0 && listen(listener, 1) == 0 &&
              getsockname(listener, generic, &size) == 0);
  auto host = std::async(std::launch::async, [&] {
    const int server = accept(listener, nullptr, nullptr);
    if (server < 0) return std::string();
    send_text(server, "who is there?\n");
    std::string seen = read_until(terminal, "who is there?\r\n");
    send_text(terminal, "a frienx\177d\r");
    seen += read_until(server, "\n");
    close(server);
    return seen;
  });

  write("routes", R"(UI: (*, priv_ui) NETWORK: ("tcp:127.0.0.1:1337", priv_tcp))");
  const Result result = run(0, "routed nc 127.0.0.1 1337; echo status $?",
                            fmt::format("{} --trusted-terminal {} --route-to tcp:127.0.0.1:1337={}",
                                        kPinned, ptsname(terminal), ntohs(address.sin_port)));
  shutdown(listener, SHUT_RDWR);
  close(other_end);
  EXPECT_EQ(host.get(),
            "\r\n[sva-emu: this terminal is now for /tmp/busybox nc 127.0.0.1 1337]\r\n"
            "who is there?\r\na friend\n");
  EXPECT_CONTAINS(result.out, "status 0");
  EXPECT_FALSE(contains(result.out, "who is") || contains(result.out, "frien"));
  close(listener);
  close(terminal);
}

TEST_F(RoutedGuest, WhatCannotWorkIsRefused) {
  const std::string boot = "sva-emu --kernel vmlinuz --state state ";
  const std::string routed = boot + kPinned + " --routes routes ";
  expect_refusal(boot + "--routes routes", "needs a program to route");
  expect_refusal(boot + "--policy routing", "needs --routes");
  expect_refusal(boot + "--route-to unix:/a=1", "needs --routes");
  expect_refusal(routed + "--state empty", "`sva-emu keygen` makes one");
  expect_refusal(routed + "--route-to unix:/a=1", "not one socket of a NETWORK rule");
  expect_refusal(routed + "--trusted-terminal /dev/null", "is not a terminal");
  write("routes", "UI: (*, priv_ui)");
  expect_refusal(routed, "needs --trusted-terminal");
  write("routes", "PROGRAM: (\"/bin/x\")\nDISK: (\"/a\", priv_fs)");
  expect_refusal(routed, "needs --protect /bin/x=HOSTFILE");
  write("routes", "\nDISK: (/a, priv_fs)");
  expect_refusal(routed, "routes:2:8: expected a path in double quotes");
  expect_refusal("sva-emu private import /a routes --state state", "needs -o");
  expect_refusal("sva-emu private import a routes -o b --state state", "not a full path");
  expect_refusal("sva-emu private import /a routes -o routes --state state", "both");
  expect_refusal("sva-emu private export /a routes --state state", "no record of /a");
}

}  // namespace
}  // namespace tools
