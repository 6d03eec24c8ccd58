#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <termios.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "tests/policies/routing/program.h"

namespace policies::routing {
namespace {

using Rules = std::vector<std::string>;
using Texts = std::vector<std::string>;

auto answering(std::uint64_t number, std::int64_t result) {
  return
      [=](const Words& call) { return call[0] == number ? std::optional(result) : std::nullopt; };
}

TEST_F(RoutedProgram, OnlyTheNamedProgramAsItWasToBeStartedGetsItsFiles) {
  put("secret", "text");
  boot(R"(PROGRAM: ("/bin/a") ARGUMENTS: ("-x", "*.txt"), () ENVIRONMENT: ("HOME=/root")
          DISK: ("~/secret", priv_fs))");
  const auto get_as = [&](const sva::ProgramIdentity& program) {
    start(program);
    return get("secret");
  };
  EXPECT_EQ(get_as({"/bin/a", Texts{"a", "-x", "b.txt"}, Texts{"HOME=/root"}}), "text");
  EXPECT_EQ(get_as({"/bin/a", Texts{"/bin/a"}, Texts{}}), "text");
  EXPECT_EQ(get_as({"/bin/b", Texts{"a"}, Texts{}}), on_disk("secret"));
  EXPECT_EQ(violations_, Rules());
  EXPECT_EQ(get_as({"/bin/a", Texts{"a", "-x"}, Texts{}}), error(EACCES));
  EXPECT_EQ(get_as({"/bin/a", Texts{"a", "-x", "b.txt", "-y"}, Texts{}}), error(EACCES));
  EXPECT_EQ(get_as({"/bin/a", Texts{"cat"}, Texts{}}), error(EACCES));
  EXPECT_EQ(get_as({"/bin/a", Texts{}, Texts{}}), error(EACCES));
  EXPECT_EQ(get_as({"/bin/a", Texts{"a"}, Texts{"OPENSSL_CONF=/tmp/mine"}}), error(EACCES));
  EXPECT_EQ(get_as({"/bin/a", std::nullopt, std::nullopt}), error(EACCES));
  EXPECT_EQ(violations_, Rules(6, "identity"));
}

TEST_F(RoutedProgram, AnInheritedDescriptorServesOnlyAProgramWithItsRoute) {
  put("secret", "text");
  boot(R"(PROGRAM: ("/bin/a") DISK: ("~/secret", priv_fs)
          PROGRAM: ("/bin/reader") DISK: ("~/secret", priv_readonly))");
  for (const auto& [heir, written] :
       {std::pair{"/bin/a", 1}, {"/bin/reader", -EBADF}, {"/bin/other", -EBADF}}) {
    start({.path = "/bin/a"});
    const std::int64_t file = open("secret", O_RDWR);
    call(SYS_execve, heir, 0, 0);
    start({.path = heir});
    EXPECT_EQ(call(SYS_write, file, "n", 1), written) << heir;
  }
}

TEST_F(RoutedProgram, TheKernelCannotGiveOneNumberToAPrivateThingAndAnother) {
  put("secret", "text");
  const std::int64_t secret = open("secret", O_RDONLY);
  const std::int64_t peer = call(SYS_socket, AF_UNIX, SOCK_STREAM, 0);
  kernel_ = answering(SYS_accept, secret);
  EXPECT_EQ(call(SYS_accept, peer, 0, 0), -EIO);
  kernel_ = answering(SYS_open, secret);
  EXPECT_EQ(open("public", O_RDONLY), -EIO);
  kernel_ = answering(SYS_dup, peer);
  EXPECT_EQ(call(SYS_dup, secret), -EIO);
  for (const std::int64_t in_use : {peer, std::int64_t{STDIN_FILENO}}) {
    kernel_ = answering(SYS_openat, in_use);
    EXPECT_EQ(open("secret", O_RDONLY), -EIO);
  }
  EXPECT_EQ(violations_, Rules(5, "descriptor"));
}

TEST_F(RoutedProgram, NorCanItGetThereByWayOfPublicDescriptors) {
  put("secret", "text");
  const std::int64_t folder = open("", O_RDONLY | O_DIRECTORY);
  kernel_ = answering(SYS_open, folder);
  EXPECT_EQ(call(SYS_open, "/elsewhere", O_RDONLY), -EIO);
  kernel_ = [](const Words& /*call*/) { return std::optional<std::int64_t>(STDIN_FILENO); };
  EXPECT_EQ(open("public", O_RDONLY), STDIN_FILENO);
  EXPECT_EQ(call(SYS_close, STDIN_FILENO), 0);
  EXPECT_EQ(open("secret", O_RDONLY), -EIO);
  EXPECT_EQ(violations_, Rules(2, "descriptor"));
}

TEST_F(RoutedProgram, PathsInAChrootAreMatchedAsFromOutside) {
  boot(R"(DISK: ("/jail/secret", priv_readonly), ("/outer", priv_readonly))");
  kernel_ = [](const Words& call) {
    return call[0] == SYS_mmap ? std::nullopt
                               : std::optional<std::int64_t>(call[0] == SYS_creat ? -EROFS : 0);
  };
  call(SYS_chroot, "/jail");
  call(SYS_chdir, "/");
  for (const char* name : {"/secret", "/../secret", "../../secret"}) {
    EXPECT_EQ(call(SYS_creat, name, 0600), -EACCES) << name;
  }
  EXPECT_EQ(call(SYS_creat, "/outer", 0600), -EROFS);
}

TEST_F(RoutedProgram, TheTerminalHasOneUserAtATimeAndNoKeysOfTheLast) {
  boot("UI: (*, priv_ui)");
  kernel_ = [](const Words& /*call*/) { return std::optional<std::int64_t>(0); };
  typed_ = "half a passwo";
  start({"/bin/next", Texts{"next", "\033[2J]"}, Texts{}});
  EXPECT_EQ(typed_, "");
  EXPECT_NE(shown_.find("for /bin/next ?[2J?]"), std::string::npos) << shown_;
  start_beside({.path = "/bin/second"});
  EXPECT_EQ(call(SYS_write, STDOUT_FILENO, "x", 1), -EBADF);
  EXPECT_EQ(call(SYS_open, "/dev/tty", O_RDWR), -EACCES);
  EXPECT_EQ(violations_, Rules(3, "identity"));
}

TEST_F(RoutedProgram, ARedirectionHoldsWhateverTheKernelSays) {
  const std::int64_t secret = open("secret", O_WRONLY | O_CREAT);
  const std::int64_t other = open("public", O_WRONLY | O_CREAT);
  kernel_ = answering(SYS_dup2, -EBUSY);
  EXPECT_EQ(call(SYS_dup2, secret, other), other);
  EXPECT_EQ(call(SYS_write, other, "text", 4), 4);
  EXPECT_EQ(on_disk("public"), "");
}

TEST_F(RoutedProgram, APrivateSocketIsNeverTheKernels) {
  boot(R"(NETWORK: ("unix:~/socket", priv_unix))");
  sockaddr_un name = {.sun_family = AF_UNIX, .sun_path = {}};
  path("./socket").copy(name.sun_path, sizeof name.sun_path - 1);
  const int impostor = socket(AF_UNIX, SOCK_STREAM, 0);
  ASSERT_EQ(bind(impostor, reinterpret_cast<sockaddr*>(&name), sizeof name), 0);
  ASSERT_EQ(listen(impostor, 1), 0);
  EXPECT_EQ(call(SYS_connect, call(SYS_socket, AF_UNIX, SOCK_STREAM, 0), &name, sizeof name),
            -ECONNREFUSED);
  const std::int64_t datagrams = call(SYS_socket, AF_UNIX, SOCK_DGRAM, 0);
  EXPECT_EQ(call(SYS_sendto, datagrams, "x", 1, 0, &name, sizeof name), -EPROTOTYPE);
}

TEST_F(RoutedProgram, TheTerminalEditsLinesAndCanKeepAPasswordOffTheScreen) {
  boot("UI: (*, priv_ui)");
  EXPECT_NE(std::exchange(shown_, {}).find("is now for /bin/program]"), std::string::npos);
  std::vector<std::uint64_t> made;
  kernel_ = [&](const Words& call) {
    if (call[0] != SYS_getpid) made.push_back(call[0] == SYS_tkill ? call[2] : call[0]);
    return std::optional<std::int64_t>(0);
  };
  const auto read_after = [&](const std::string& keys) {
    typed_ = keys;
    std::string line(80, '\0');
    return line.substr(0, call(SYS_read, 0, line.data(), line.size()));
  };
  EXPECT_EQ(read_after("ab cd\x17\xc3\xa9\x7fz\rnext\r"), "ab z\n");
  EXPECT_EQ(read_after(""), "next\n");
  EXPECT_EQ(std::exchange(shown_, {}), "ab cd\b \b\b \b\xc3\xa9\b \bz\r\nnext\r\n");
  TerminalModes modes;
  call(SYS_ioctl, 0, TCGETS, &modes);
  modes.local &= ~ECHO;
  call(SYS_ioctl, 0, TCSETS, &modes);
  EXPECT_EQ(read_after("password\r"), "password\n");
  EXPECT_EQ(shown_, "");
  EXPECT_TRUE(made.empty());
  EXPECT_EQ(read_after("lost\003kept\r"), "kept\n");
  EXPECT_EQ(made, (std::vector<std::uint64_t>{SYS_gettid, SIGINT}));
}

}  // namespace
}  // namespace policies::routing
