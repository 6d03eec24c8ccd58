#include <fcntl.h>
#include <gtest/gtest.h>
#include <pty.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <functional>

#include "emulator/input/host_console.h"
#include "emulator/input/host_watch.h"
#include "emulator/input/scripted_console.h"

namespace emulator {
namespace {

using Input = Console::Input;

TEST(ScriptedConsoleTest, TypesOnceItsTextHasAppeared) {
  ScriptedConsole console({{"", "first "}, {"aab", "second"}, {"ab", "!"}});
  EXPECT_EQ(console.read(4), "firs");
  EXPECT_EQ(console.read(16), "t ");
  console.write("aaa");
  EXPECT_EQ(console.input(16), Input::kNone);
  console.write("b");
  EXPECT_EQ(console.input(16), Input::kReady);
  EXPECT_EQ(console.read(16), "second");
  ASSERT_NE(console.waiting_for(), nullptr) << "matched text is used up";
  console.write("abc");
  EXPECT_EQ(console.read(16), "!");
  EXPECT_EQ(console.waiting_for(), nullptr);
}

void send(int descriptor, std::string_view text) {
  ASSERT_EQ(write(descriptor, text.data(), text.size()), static_cast<ssize_t>(text.size()));
}

std::string receive(int descriptor, std::size_t size) {
  std::string text(size, '\0');
  for (std::size_t done = 0; done < size;) {
    const ssize_t more = read(descriptor, &text[done], size - done);
    if (more <= 0) {
      return text.substr(0, done);
    }
    done += more;
  }
  return text;
}

struct PipeTest : testing::Test {
  PipeTest() { EXPECT_EQ(pipe(to_guest.data()) | pipe(from_guest.data()), 0); }
  ~PipeTest() override {
    for (const int descriptor : {to_guest[0], to_guest[1], from_guest[0], from_guest[1]}) {
      close(descriptor);
    }
  }
  HostConsoleOptions options(std::chrono::milliseconds patience = std::chrono::hours(1)) const {
    return {to_guest[0], from_guest[1], patience};
  }

  std::array<int, 2> to_guest = {};
  std::array<int, 2> from_guest = {};
};

TEST_F(PipeTest, BytesPassUnchangedAndThereIsNoEscapeKey) {
  HostConsole console(options());
  const std::string bytes("\1x\r\n\0\3\xff", 7);
  send(to_guest[1], bytes);
  ASSERT_EQ(console.input(7), Input::kReady);
  console.write(console.read(7));
  EXPECT_TRUE(console.flush());
  EXPECT_EQ(receive(from_guest[0], 7), bytes);
  EXPECT_FALSE(console.quit_reason());
  EXPECT_FALSE(console.paced());
}

TEST_F(PipeTest, TheGuestIsHeldUntilAFullReadOrTheEnd) {
  HostConsole console(options());
  send(to_guest[1], "ab");
  EXPECT_EQ(console.input(4), Input::kUndecided);
  send(to_guest[1], "cde");
  EXPECT_EQ(console.input(4), Input::kReady);
  EXPECT_EQ(console.read(4), "abcd");
  close(std::exchange(to_guest[1], -1));
  EXPECT_EQ(console.input(4), Input::kReady);
  EXPECT_EQ(console.read(4), "e");
  EXPECT_EQ(console.input(4), Input::kNone);
}

TEST_F(PipeTest, ASlowPipeIsNotWaitedForAgain) {
  HostConsole console(options(std::chrono::milliseconds(1)));
  while (console.input(4) == Input::kUndecided) {
  }
  EXPECT_EQ(console.input(4), Input::kNotYet);
  send(to_guest[1], "a");
  EXPECT_EQ(console.input(4), Input::kReady);
}

TEST_F(PipeTest, AClosedOutputEndsTheRun) {
  HostConsole console(options());
  close(std::exchange(from_guest[0], -1));
  console.write("lost\n");
  EXPECT_EQ(HostWatch(&console, std::nullopt, nullptr).check(),
            (Outcome{Outcome::Kind::kInterrupted, "the console's output was closed"}));
}

TEST_F(PipeTest, AStuckReaderLosesNothingAndDoesNotDefeatTheTimeout) {
  HostConsole console(options());
  const std::size_t room = fcntl(from_guest[1], F_GETPIPE_SZ);
  console.write(std::string(room, 'x') + "end");
  EXPECT_EQ(HostWatch(&console, std::chrono::milliseconds(60), nullptr).check().value().kind,
            Outcome::Kind::kTimeout);
  EXPECT_EQ(receive(from_guest[0], room), std::string(room, 'x'));
  EXPECT_TRUE(console.flush());
  EXPECT_EQ(receive(from_guest[0], 3), "end");
}

struct TerminalTest : testing::Test {
  TerminalTest() { EXPECT_EQ(openpty(&keyboard, &terminal, nullptr, nullptr, nullptr), 0); }
  ~TerminalTest() override {
    close(keyboard);
    close(terminal);
  }

  bool is_raw() const {
    termios mode = {};
    tcgetattr(terminal, &mode);
    return (mode.c_lflag & (ICANON | ECHO | ISIG)) == 0;
  }
  // Runs `body` in a process that has the console open and has seen it raw.
  pid_t spawn(const std::function<void()>& body) const {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
      const rlimit no_core = {0, 0};
      setrlimit(RLIMIT_CORE, &no_core);
      setpgid(0, 0);  // an orphaned group could not be suspended
      for (const int signal : {SIGINT, SIGQUIT, SIGHUP, SIGTSTP}) {
        std::signal(signal, SIG_DFL);  // a background job inherits some as ignored
      }
      const HostConsole console({terminal, terminal});
      if (is_raw()) {
        body();
      }
      _exit(99);
    }
    return child;
  }
  static int wait_for(pid_t child) {
    int status = 0;
    waitpid(child, &status, WUNTRACED);
    return status;
  }

  int keyboard = -1;
  int terminal = -1;
};

TEST_F(TerminalTest, KeysPassRawExceptForTheEscape) {
  {
    HostConsole console({terminal, terminal});
    EXPECT_TRUE(is_raw());
    EXPECT_TRUE(console.paced());
    EXPECT_EQ(console.input(16), Input::kNotYet);
    send(keyboard, "\3\r\1\1x\1e\1x");
    std::optional<std::string> reason;
    while (!(reason = console.quit_reason())) {
      console.wait(Console::kLongestWait);
    }
    EXPECT_EQ(reason, "Ctrl-A x");
    EXPECT_EQ(console.read(16), "\3\r\1x\1e");
  }
  EXPECT_FALSE(is_raw());
}

TEST_F(TerminalTest, AHangUpEndsTheRun) {
  HostConsole console({terminal, terminal});
  close(std::exchange(keyboard, -1));
  EXPECT_EQ(console.quit_reason(), "the terminal hung up");
}

TEST_F(TerminalTest, PoliteSignalsOnlyInterruptTheRun) {
  for (const auto& [signal, name] :
       {std::pair{SIGINT, "SIGINT"}, {SIGTERM, "SIGTERM"}, {SIGHUP, "SIGHUP"}}) {
    const int status = wait_for(spawn([&] {
      raise(signal);
      std::exit(HostWatch(nullptr, std::nullopt, nullptr).check() ==
                        Outcome{Outcome::Kind::kInterrupted, name}
                    ? 0
                    : 1);
    }));
    EXPECT_EQ(status, 0) << name;
    EXPECT_FALSE(is_raw()) << "after exit()";
  }
}

TEST_F(TerminalTest, IsRestoredAfterAFatalSignal) {
  for (const int signal : {SIGSEGV, SIGABRT, SIGQUIT, SIGILL}) {
    const int status = wait_for(spawn([&] { raise(signal); }));
    EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == signal) << signal;
    EXPECT_FALSE(is_raw()) << signal;
  }
}

TEST_F(TerminalTest, IsRestoredWhileSuspended) {
  const pid_t child = spawn([&] {
    raise(SIGTSTP);
    std::exit(is_raw() ? 0 : 1);
  });
  ASSERT_TRUE(WIFSTOPPED(wait_for(child)));
  EXPECT_FALSE(is_raw());
  kill(child, SIGCONT);
  EXPECT_EQ(wait_for(child), 0);
}

}  // namespace
}  // namespace emulator
