// What people and debuggers type: policy files, allowlists and GDB's packets.
#include <algorithm>
#include <string>

#include "cpu-model/check.h"
#include "tests/fuzz/target.h"
#include "tests/tools/debugger/recorded.h"
#include "tools/debugger/gdb/session.h"
#include "tools/integrity/allowlist.h"
#include "tools/run/policy_file.h"
#include "tools/text.h"

namespace fuzz {
namespace {

namespace gdb = tools::debugger::gdb;

Seeds policy_file_seeds() {
  return {copy_of("[mmu]\ndefault = 'audit'\n[cfi]\n"), copy_of(R"(version = 1
[mmu]  # a comment
root-table = "off"
[[mmu.exceptions]]
rule = "protection-bit"
module = "tamper"
symbol = "smep+0x12"
reason = """it restores \u00e9 at once"""
)"),
          copy_of("mmu.exceptions = [{rule = 'idt', symbol = 'f', reason = 'why not'}]\n")};
}

bool take_policy_file(ByteView input) {
  std::vector<tools::PolicyChoice> chosen;
  tools::apply_policy_file(as_file(input), chosen);
  cpu::check(!chosen.empty(), "a policy file turns on a policy");
  return true;
}

Seeds allowlist_seeds() {
  const std::string digest(64, 'a');
  std::string wide = "\xff\xfe";
  for (const char letter : digest + "  f\r\n") wide += {letter, '\0'};
  return {
      copy_of("\xef\xbb\xbf# a comment\r\n" + digest + "  /bin/sh\r\n\\" + digest + " *a\\nb\n"),
      copy_of("SHA1 (a file) = " + std::string(40, 'B') + '\0'), copy_of(wide)};
}

bool take_allowlist(ByteView input) {
  tools::AllowlistReader reader(std::nullopt);
  reader.add("list", emulator::as_text(input));
  cpu::check(!reader.digests().empty(), "an allowlist has a digest");
  return true;
}

// An input is a line for each packet. Checksums would turn most away, so they are added here.
Seeds gdb_seeds() {
  return {
      copy_of("qSupported\n?\nqfThreadInfo\nHg2\ng\np10\nm100000,40\nqThreadExtraInfo,1\nT1\nbs"),
      copy_of("Z0,100010,1\nZ2,100ffc,8\nz0,100010,1\nvCont;s:1;c\nM0,1:00\n$g#67\x03-"),
      copy_of("Hc1\nqXfer:features:read:target.xml:0,fff\nqXfer:libraries:read::0,fff"),
      copy_of("T1\nvFile:open:" + gdb::to_hex(gdb::kProgramPath) +
              ",0,0\nvFile:fstat:1\nvFile:pread:1,40,0\nvFile:close:1"),
      copy_of("!walk 0x100000\n!goto 1,000\n!violations off\n!backtrace\n!position\n!modules")};
}

bool take_gdb(ByteView input) {
  static const tools::debugger::Recorded recorded("debuggee_cpus", 4);
  static tools::Replay replay(recorded.options);
  if (replay.position() == 0) replay.run_to(replay.end() / 2);
  static const tools::debugger::GuestView guest(replay.machine(), replay.monitor());
  static gdb::Traps traps(guest, {});
  gdb::Session session(guest, traps, &replay);

  std::string wire(emulator::as_text(input));
  for (const std::string& line : tools::split(emulator::as_text(input), '\n')) {
    wire += gdb::framed(line.starts_with('!') ? "qRcmd," + gdb::to_hex(line.substr(1)) : line);
  }
  bool obeyed = false;
  gdb::PacketReader reader;
  for (const char byte : wire) {
    const auto received = reader.take(byte);
    if (!received || received->kind != gdb::Received::Kind::kPacket) continue;
    for (const std::string& reply : session.answer(received->contents).packets) {
      cpu::check(reply.size() <= gdb::kLongestPacket, "a reply fits in a packet");
      obeyed |= reply == "OK";
    }
  }
  traps.apply();
  traps.clear();
  return obeyed;
}

}  // namespace

std::vector<Target> text_targets() {
  return {{"policy-file", 8000, policy_file_seeds, take_policy_file},
          {"allowlist", 10'000, allowlist_seeds, take_allowlist},
          {"gdb", 2000, gdb_seeds, take_gdb}};
}

}  // namespace fuzz
