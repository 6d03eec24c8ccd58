// Signed and pinned programs, and libghost, in the demo guest. Each run is replayed at the end,
// with no machine key at hand.
#include <filesystem>
#include <regex>
#include <string>
#include <vector>

#include "tests/tools/product.h"

namespace tools {
namespace {

class SignedGuest : public ProductTest {
 protected:
  SignedGuest() {
    expect_status(0, "cp -R \"$(dirname \"$(readlink initrd)\")/programs/ghost\" share");
    expect_status(0, "sva-emu keygen --state state");
  }

  void sign(const std::string& arguments) const {
    expect_status(0, "cd share/bin && sva-emu sign --state ../../state " + arguments);
  }

  Result run(int status, const std::string& script, const std::string& options = "") const {
    write("share/script", script);
    write("keys",
          "mount-share; cp -a /share/bin /share/lib/*.so /tmp; cd /tmp/bin; "
          "sh /share/script; poweroff -f\n");
    return expect_status(
        status, "sva-emu --restore booted.snap --share share --state state <keys " + options);
  }

  static std::vector<std::string> keys_in(const Result& result) {
    const std::regex line("the key is ([0-9a-f]{64})");
    return {std::sregex_token_iterator(result.out.begin(), result.out.end(), line, 1), {}};
  }

  std::string code_violations() const {
    return sql("SELECT process, detail FROM violations WHERE rule = 'code' ORDER BY id");
  }
};

TEST_F(SignedGuest, EachProgramGetsItsOwnKeyAndTheMachineKeyStaysOutOfTheLog) {
  write("own-key", std::string(32, 'k'));
  sign("ghost-services --key ../../own-key -o given");
  sign("ghost-services --application mail -o named");
  sign("ghost-services --application mail --encrypt -o hidden");
  sign("ghost-threads --encrypt -o threads");
  const Result result = run(0,
                            "./given key; ./named key; ./hidden key; ./ghost-services key\n"
                            "cp ghost-services other; ./other key; ./threads 3 1 4",
                            "--protect /tmp/bin/ghost-services=share/bin/ghost-services "
                            "--protect /tmp/bin/named=share/bin/named --protect /tmp/bin/other");
  const std::vector<std::string> keys = keys_in(result);
  ASSERT_EQ(keys.size(), 4U) << result.out;
  EXPECT_EQ(keys[0], std::regex_replace(read("own-key"), std::regex("k"), "6b"));
  EXPECT_EQ(keys[1], keys[2]);
  EXPECT_TRUE(keys[0] != keys[1] && keys[3] != keys[0] && keys[3] != keys[1]);
  EXPECT_CONTAINS(result.out, "no key: Permission denied");
  EXPECT_CONTAINS(result.out, expect_status(0, "share/bin/ghost-threads 3 1 4 | tr -d '\\n'").out);

  const std::string secret = expect_status(0, "sed -n 's/^secret //p' state/machine-key").out;
  const auto inputs_with = [&](const std::string& hex) {
    return sql("SELECT count(*) FROM inputs WHERE instr(lower(hex(data)), '" + hex + "')");
  };
  EXPECT_EQ(inputs_with(keys[0]), "1");
  const std::string dump = expect_status(0, "sqlite3 sva-emu.db .dump | tr A-F a-f").out;
  EXPECT_TRUE(contains(dump, keys[0]));
  EXPECT_FALSE(contains(dump, secret.substr(0, 64)));
  std::filesystem::remove_all(folder_ / "state");
}

TEST_F(SignedGuest, SubstitutedCodeIsStoppedAndGetsNoKey) {
  sign("ghost-services -o signed");
  sign("ghost-services --preload ../lib/libghost-malloc.so -o shimmed");
  expect_status(0,
                "sva-emu keygen --state other && "
                "sva-emu sign --state other share/bin/ghost-services -o share/bin/foreign");
  const Result result = run(1, R"(
    change() { printf X | dd of=$1 bs=1 seek=$2 conv=notrunc status=none; }
    ./foreign key
    cp signed patched; change patched 8191; ./patched key
    cp signed preloaded; LD_PRELOAD=/tmp/libghost-malloc.so ./preloaded key
    mkdir lib; cp /lib/x86_64-linux-gnu/libc.so.6 lib; change lib/libc.so.6 4095
    cp signed relinked; LD_LIBRARY_PATH=lib ./relinked key
    LD_PRELOAD=/tmp/libghost-malloc.so ./shimmed key; cp shimmed bare; ./bare key
    cp shimmed audited; LD_AUDIT=/tmp/libghost-malloc.so ./audited key
    cp ghost-services pinned; ./pinned key
    ./signed key)",
                            "--protect /tmp/bin/pinned=share/bin/ghost-threads");
  EXPECT_EQ(keys_in(result).size(), 2U) << result.out;
  EXPECT_CONTAINS(result.err, "a program is signed with machine key");
  const std::string found = code_violations();
  EXPECT_CONTAINS(found, "foreign|the signature was not made with this machine's key");
  EXPECT_CONTAINS(found, "patched|the page at ghost-services+0x1000 is not the trusted one");
  EXPECT_CONTAINS(found, "preloaded|the loader opened a library that is not among the trusted");
  EXPECT_CONTAINS(found, "relinked|the page at libc.so.6+0x0 is not the trusted one");
  EXPECT_CONTAINS(found, "bare|libghost-malloc.so was not preloaded");
  EXPECT_CONTAINS(found, "audited|libghost-malloc.so was unloaded");
  EXPECT_CONTAINS(found, "pinned|the program that was started is not ghost-threads");
}

TEST_F(SignedGuest, CodeThatChangesUnderARunningProgramIsCaught) {
  const Result result = run(1, R"(
    mkdir lib; cp /lib/x86_64-linux-gnu/libc.so.6 lib
    LD_LIBRARY_PATH=lib ./ghost-threads 2 1 100000 &
    while [ $(ls /proc/$!/task | wc -l) != 2 ]; do :; done
    dd if=/dev/zero of=lib/libc.so.6 bs=4096 seek=64 count=256 conv=notrunc status=none
    wait; echo ended)",
                            "--protect /tmp/bin/ghost-threads=share/bin/ghost-threads");
  EXPECT_CONTAINS(result.out, "ended");
  EXPECT_CONTAINS(code_violations(), "ghost-threads|the page at libc.so.6+");
}

TEST_F(SignedGuest, TheKernelCannotReadCodeThatHasBeenDecrypted) {
  sign("ghost-threads --encrypt -o hidden");
  const Result result = run(1, R"(
    before=$(sha256sum <hidden)
    ./hidden 2 1 100000 &
    while [ $(ls /proc/$!/task | wc -l) != 2 ]; do :; done
    code=0x$(grep -m 1 r-xp /proc/$!/maps | cut -d- -f1)
    dd if=/proc/$!/mem of=seen bs=4096 skip=$((code / 4096)) count=1 status=none
    head -c 4096 /dev/zero | cmp - seen && echo 'memory gives zeros'
    after=$(sha256sum <hidden)
    [ "$after" = "$before" ] && echo 'the file is as it was'
    kill $!)");
  EXPECT_CONTAINS(result.out, "memory gives zeros");
  EXPECT_CONTAINS(result.out, "the file is as it was");
  EXPECT_EQ(sql("SELECT DISTINCT rule, process FROM violations"), "read|dd");
}

TEST_F(SignedGuest, LibghostKeepsFromTheKernelWhatItIsAskedTo) {
  const Result result = run(1, R"(
    with() { LD_PRELOAD=/tmp/libghost-malloc.so "$@"; }
    GHOSTING=0 with ./ghost-services | sed 's/^/off: /'
    GHOSTING=1 with ./ghost-services | sed 's/^/on: /'
    GHOSTING=1 with ./ghost-threads 3 1 4)");
  for (const char* line :
       {"off: ghost memory is available", "off: the kernel cannot read allocgm's",
        "off: the kernel reads malloc's", "off: all services work",
        "on: the kernel cannot read malloc's", "on: no key: Permission denied",
        "on: all services work", "threads sum"}) {
    EXPECT_CONTAINS(result.out, line);
  }
  EXPECT_EQ(sql("SELECT DISTINCT rule, process FROM violations"), "read|ghost-services");
}

}  // namespace
}  // namespace tools
