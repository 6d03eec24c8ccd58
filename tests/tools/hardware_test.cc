// The options and case keys that add hardware, through the real program.
#include <fmt/core.h>

#include "tests/emulator/loopback_socket.h"
#include "tests/tools/product.h"

namespace tools {
namespace {

using Hardware = ProductTest;

TEST_F(Hardware, BadValuesAreRefusedByCause) {
  const std::string hello = "sva-emu --kernel kernels/hello.elf ";
  expect_refusal(hello + "--net tap", "--net: 'tap' is not user[,forward=HOST:GUEST]");
  expect_refusal(hello + "--net user,hostfwd=tcp::1-:2", "is not forward=HOST:GUEST");
  expect_refusal(hello + "--net user,forward=70000:22", "'70000' is not a whole number from 0");
  expect_refusal(hello + "--net user,forward=2222:22,forward=2222:80", "2222 is forwarded twice");
  expect_refusal(hello + "--console vga", "'vga' is not auto, serial or screen");
  expect_refusal(hello + "--share absent", "cannot share absent: it does not exist");
  expect_refusal(hello + "--module 'absent quiet'", "the module absent does not exist");
  expect_refusal("sva-emu --kernel vmlinuz --module initrd", "takes an initrd but no modules");
  expect_refusal("sva-emu --guest initrd --module initrd", "cannot be combined with --module");
  const emulator::LoopbackSocket rival;
  expect_refusal(hello + fmt::format("--net user,forward={}:22", rival.listen_on(0)),
                 "Address already in use");
}

TEST_F(Hardware, AKernelMayBeGzippedAndAModulesNameMayHaveSpaces) {
  expect_status(0, "gzip <kernels/hello.elf >k.gz; head -c 200 k.gz >cut.gz; echo x >'a b'");
  expect_status(0, "sva-emu --kernel k.gz --module 'a b quiet' --module 'a b' --policy none");
  expect_refusal("sva-emu --kernel cut.gz", "is a gzip file that is damaged or cut short");
}

TEST_F(Hardware, ALogIsNotSharedIntoItself) {
  const std::string run = "sva-emu --kernel kernels/hello.elf --policy none --share .";
  expect_status(0, run);
  EXPECT_CONTAINS(expect_status(0, run).err, "sva-emu.db is a log, so it is not shared");
}

TEST_F(Hardware, ACaseBootsAnImageAndTypesToItsLoader) {
  write("case.toml", R"(
    policies = "none"
    memory = "64M"
    guest = { image = "kernels/../emulator/boot_disk.img", share = "." }
    script = [{ wait = "type:", type = "some keys\r" }]
    expect.output = ["from the disk", "type:"])");
  expect_status(0, "sva-emu test case.toml");
}

TEST_F(Hardware, ACaseReadsTheScreenAndTypesOnTheKeyboard) {
  write("case.toml", R"(
    policies = "none"
    guest.kernel = "kernels/../emulator/peripherals.elf"
    script = [{ wait = ">", type = "\u001b" }]
    expect.output = ["0\n1\n2\n", "98\n99\n>"])");
  expect_status(0, "sva-emu test case.toml --compare-engines");
}

TEST_F(Hardware, LinuxOnTheScreenServesANewShareThroughAForwardedPort) {
  expect_status(0,
                "sva-emu --kernel vmlinuz --initrd initrd --append 'console=tty0 "
                "cryptomgr.notests' --net user --save booted --save-on 'guest# '");
  const std::uint16_t port = emulator::free_port();
  expect_status(0, "mkdir 'my files'; seq 100000 >'my files/Numbers.txt'; touch out");
  write("user", fmt::format(R"(
    await() {{ until "$@" || test -s ended; do sleep 0.1; done; }}
    fetch() {{ cat </dev/tcp/127.0.0.1/{} >got && test -s got; }}
    echo 'mount-share; seq 900 999; nc -l -p 80 -e cat /share/N*; read; exit'
    await grep -q ^999 out
    await fetch
    echo)",
                            port));
  expect_status(0, fmt::format("bash user | {{ sva-emu --restore booted --share 'my files' --net "
                               "user,forward={}:80 --timeout 120 >out; echo $? >ended; }}",
                               port));
  EXPECT_EQ(read("ended"), "0\n");
  expect_status(0, "cmp got 'my files/Numbers.txt'");
  std::string lines;
  for (int line = 900; line <= 999; ++line) lines += fmt::format("{}\r\n", line);
  EXPECT_CONTAINS(read("out"), "exit\r\n" + lines);
  EXPECT_EQ(expect_status(0, "sva-emu replay sva-emu.db --engine interp").out, read("out"));

  write("case.toml", R"(
    guest = { restore = "booted", share = "my files" }
    script = [{ type = "mount-share; wc -l /share/*; poweroff\n" }]
    expect.output = "100000 /share/Numbers.txt")");
  expect_status(0, "sva-emu test case.toml");
}

}  // namespace
}  // namespace tools
