#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/tools/debugger/debugger_fixture.h"

namespace tools {
namespace {

using Gdb = DebuggerTest;

constexpr const char* kCounter = "*(long*)$counter";
const std::string kWatchCounter = std::string("watch ") + kCounter;
const std::string kPrintCounter = std::string("print ") + kCounter;

std::string digest_in(const Result& result) {
  return capture(result.err, "state digest (\\w+)");
}

TEST_F(Gdb, ShowsRegistersAndMemoryAndRefusesToChangeThem) {
  const std::string guest = use_kernel("debuggee");
  const Result result = debug(guest, {"break *$store_counter",
                                      "continue",
                                      "print/x $rax",
                                      "print/x $xmm1.v2_int64",
                                      "print $st0",
                                      "print $cr0",
                                      "print $efer",
                                      "print/x $cr3",
                                      "print $cs",
                                      "print $gs_base",
                                      "x/i $pc",
                                      "continue",
                                      kPrintCounter,
                                      "set $rax = 1",
                                      "set *(long*)$counter = 9",
                                      "stepi",
                                      kPrintCounter,
                                      "x/g 0x7000000000",
                                      "reverse-stepi",
                                      "monitor goto 5",
                                      "delete",
                                      "continue"});
  expect_in_order(
      result.out,
      {"Breakpoint 1,", "$1 = 0x1122334455667788", "$2 = {0x1122334455667788, 0x0}", "$3 = 1\n",
       " WP PG ]", "[ LME LMA NXE ]", "$6 = " + address("kernel_root"), "$7 = 8", "$8 = 0",
       "mov    %rcx," + address("counter"), "Breakpoint 1,", "$9 = 1", "the guest is read-only",
       "Cannot access memory", "$10 = 2", "Cannot access memory at address 0x7000000000",
       "does not support this command", "needs a replay", "exited normally"});
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(digest_in(result), digest_in(expect_status(0, "sva-emu " + guest)));
  expect_status(0, "sva-emu replay sva-emu.db --run 1");
}

TEST_F(Gdb, StopsAfterWatchedAccesses) {
  const Result result =
      debug(use_kernel("debuggee"),
            {kWatchCounter, "continue", "print $pc == $after_store", "delete",
             std::string("awatch ") + kCounter, "continue", "delete",
             std::string("rwatch ") + kCounter, "continue", "print $pc == $after_load", "kill"});
  expect_in_order(result.out, {"Old value = 0\nNew value = 1", "$1 = 1", "New value = 2",
                               "Value = 5", "$2 = 1", "killed"});
  EXPECT_EQ(result.status, 3);
  EXPECT_CONTAINS(result.err, "GDB killed it");
}

TEST_F(Gdb, GoesBackwardsInAReplay) {
  expect_status(0, "sva-emu " + use_kernel("debuggee"));
  const Result result = debug("replay sva-emu.db", {"reverse-stepi",
                                                    "continue",
                                                    kPrintCounter,
                                                    kWatchCounter,
                                                    "reverse-continue",
                                                    "print $pc == $store_counter",
                                                    "reverse-continue",
                                                    "continue",
                                                    "delete",
                                                    "reverse-stepi",
                                                    "print $pc == $store_counter",
                                                    kPrintCounter,
                                                    "break *$next_number",
                                                    "reverse-continue",
                                                    "print $rcx",
                                                    "reverse-continue",
                                                    "print $rcx",
                                                    "monitor goto 7",
                                                    "continue",
                                                    "monitor position",
                                                    "reverse-stepi 2",
                                                    "monitor position",
                                                    "reverse-continue",
                                                    "monitor position",
                                                    "continue",
                                                    "print $rcx"});
  const std::string edge = "No more reverse-execution history";
  expect_in_order(result.out, {edge, edge, "$1 = 5", "Old value = 5\nNew value = 4", "$2 = 1",
                               "Old value = 4\nNew value = 3", "Old value = 3\nNew value = 4",
                               "$3 = 1", "$4 = 3", "Breakpoint 2,", "$5 = 3", "Breakpoint 2,",
                               "$6 = 2", "instruction 7 of", "instruction 5 of", edge,
                               "instruction 0 of", "Breakpoint 2,", "$7 = 0"});
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(read("guest.out"), "begin\nend\n");
}

TEST_F(Gdb, HasAThreadForEachCpu) {
  expect_status(0, "sva-emu --cpus 4 " + use_kernel("debuggee_cpus"));
  const std::string who = R"(printf "thread %d has %d\n", $_thread, $edi)";
  const Result result = debug(
      "replay sva-emu.db",
      {"break *$sign", "continue", who, "continue", who, "continue", who, "continue", who, "stepi",
       "print $pc == $signed_once", "delete", "thread 1", "set $before = $pc", "info threads",
       "reverse-stepi", "print $_thread == 1 && $pc != $before", "stepi", "print $pc == $before"});
  for (const char* line : {"1 has 0", "2 has 1", "3 has 2", "4 has 3"}) {
    EXPECT_CONTAINS(result.out, std::string("thread ") + line);
  }
  expect_in_order(result.out, {"$1 = 1", "(CPU 0", "(CPU 3", "$2 = 1", "$3 = 1"});

  // Here GDB first takes the other thread off its breakpoint.
  EXPECT_CONTAINS(debug("replay sva-emu.db", {"break *$sign thread 3", "continue", "thread 1",
                                              "reverse-stepi", "print $_thread"})
                      .out,
                  "$1 = 1");
}

TEST_F(Gdb, InterruptsCompiledCodeAndBreaksInIt) {
  const Result result = debug(
      use_kernel("spin"),
      {"shell (until grep -q spinning guest.out; do sleep 0.02; done; sleep 1; kill -INT $PPID) &",
       "continue", "break *$pc", "continue", "kill"});
  expect_in_order(result.out, {"received signal SIGINT", "Breakpoint 1,", "killed"});
}

TEST_F(Gdb, TheGuestRunsOnWhenGdbLeaves) {
  const Result result = debug(use_kernel("debuggee"), {"break *$store_counter", "continue"});
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(read("guest.out"), "begin\nend\n");
}

TEST_F(Gdb, AClientThatSendsRubbishOrASignalEndsTheWait) {
  const std::string waiting = ": >err; sva-emu " + use_kernel("hello") + R"( --gdb 0 2>err &
    until port=$(grep -oP '127.0.0.1:\K[0-9]+' err); do kill -0 $! || exit 99; sleep 0.02; done
  )";
  const Result rubbish = expect_status(0, waiting + R"(
    exec 3<>/dev/tcp/127.0.0.1/$port
    { printf '$'; head -c 1000000 /dev/zero; printf '#00\3$m100000,4#ee'; } >&3
    head -c 14 <&3
    exec 3>&-
    wait $!)");
  EXPECT_EQ(rubbish.out, "-+$02b0ad1b#4chello\n");
  expect_status(3, waiting + "kill $!; wait $!");
}

TEST_F(Gdb, APortInUseIsRefusedBeforeAnythingIsLogged) {
  const int taken = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in place = {};
  place.sin_family = AF_INET;
  place.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof place;
  ASSERT_EQ(bind(taken, reinterpret_cast<sockaddr*>(&place), size), 0);
  ASSERT_EQ(getsockname(taken, reinterpret_cast<sockaddr*>(&place), &size), 0);
  const std::string run = "sva-emu " + use_kernel("hello") + " --gdb ";
  expect_refusal(run + std::to_string(ntohs(place.sin_port)), "cannot listen for GDB");
  expect_refusal(run + "65536", "--gdb");
  expect_status(1, "test -e sva-emu.db");
  close(taken);
}

}  // namespace
}  // namespace tools
