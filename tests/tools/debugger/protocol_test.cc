#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <random>

#include "tests/tools/debugger/recorded.h"
#include "tools/debugger/gdb/session.h"

namespace tools::debugger::gdb {
namespace {

using testing::ElementsAre;
using testing::StartsWith;

std::vector<Received> read_all(std::string_view bytes) {
  PacketReader reader;
  std::vector<Received> all;
  for (const char byte : bytes) {
    if (auto received = reader.take(byte)) all.push_back(std::move(*received));
  }
  return all;
}

TEST(Packets, AreFramedAndEscaped) {
  EXPECT_EQ(framed("OK"), "$OK#9a");
  EXPECT_EQ(framed("a#}"), "$a}\x03}]#bb");
}

TEST(Packets, DamagedOnesAreToldApartAndTheNextIsRead) {
  using enum Received::Kind;
  const std::string too_long = framed(std::string(kLongestPacket + 1, 'a'));
  std::vector<Received::Kind> kinds;
  for (const Received& each : read_all("+junk$g#00$g#zz" + too_long + "\x03-$cut short$g#67")) {
    kinds.push_back(each.kind);
    EXPECT_EQ(each.contents, each.kind == kPacket ? "g" : "");
  }
  EXPECT_THAT(kinds, ElementsAre(kDamaged, kDamaged, kDamaged, kInterrupt, kResend, kPacket));
}

class Protocol : public testing::Test {
 protected:
  Protocol() { replay_.run_to(replay_.end() / 2); }

  std::string ask(const std::string& packet) { return session_.answer(packet).packets.at(0); }
  std::string open(const std::string& path, const char* flags = "0") {
    return ask(fmt::format("vFile:open:{},{},0", to_hex(path), flags));
  }

  Recorded recorded_{"debuggee_cpus", 4};
  Replay replay_{recorded_.options};
  GuestView guest_{replay_.machine(), replay_.monitor()};
  Traps traps_{guest_, {.breakpoint = [] {}, .watchpoint = [](const auto&, const auto&) {}}};
  Session session_{guest_, traps_, &replay_};
};

TEST_F(Protocol, ServesItsOwnFilesAndNoneOfTheHost) {
  const std::string own(kProgramPath);
  EXPECT_EQ(open(own), "F1");
  EXPECT_EQ(ask("vFile:pread:1,4,0"), "F4;\177ELF");
  EXPECT_EQ(ask("vFile:pread:1,4,ffffffffffffffff"), "F0;");
  EXPECT_EQ(ask("vFile:close:1"), "F0");
  EXPECT_EQ(ask("vFile:pread:1,4,0"), "F-1,9");
  EXPECT_EQ(open(own, "1"), "F-1,1e");
  EXPECT_EQ(open(recorded_.options.log), "F-1,2");
  EXPECT_EQ(open("/guest/.." + recorded_.options.log.string()), "F-1,2");
  EXPECT_EQ(ask("vFile:unlink:" + to_hex(recorded_.options.log.string())), "");
}

TEST_F(Protocol, ReadsAsMuchMemoryAsThereIs) {
  EXPECT_EQ(ask("m100000,4"), "02b0ad1b");
  EXPECT_EQ(ask("m1fffffe,8").size(), 4U);
  EXPECT_THAT(ask("m2000000,8"), StartsWith("E"));
  EXPECT_EQ(ask("m0,ffffffffffffffff").size(), 2 * kMostBytesInReply);
}

TEST_F(Protocol, NoPacketChangesTheGuestOrGetsALongReply) {
  // clang-format off
  constexpr std::array kStarts = {"?", "g", "G", "p", "P", "m", "M", "X", "Hg", "Hc", "T", "Z0,",
      "Z2,", "Z3,", "Z4,", "z2,", "Z", "c", "s", "bs", "D", "vCont;", "vCont;s:", "vFile:open:",
      "vFile:pread:", "vFile:fstat:", "vFile:close:", "qXfer:features:read:target.xml:",
      "qXfer:libraries:read::", "qThreadExtraInfo,", "qRcmd,", "q", ""};
  constexpr std::array kParts = {"0", "1", "4", "8", "-1", "fff", "100000", "1ffffff", "z", "",
      "ffffffffffffffff", "8000000000000000", "10000000000000000", "2f67756573742f6d616368696e65"};
  constexpr std::array kWords = {"goto ", "violation ", "walk ", "violations", "backtrace", "+",
      "modules", "position", "0x", "99999999999999999999", "5", "\x1b[2J", "off", " "};
  // clang-format on
  std::mt19937 random(1);
  const auto any = [&](const auto& choices) { return choices[random() % choices.size()]; };
  const std::string digest = replay_.machine().state_digest();
  std::size_t accepted = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string packet = any(kStarts);
    const bool is_command = packet == "qRcmd,";
    for (unsigned part = random() % 4; part > 0; --part) {
      packet += is_command ? to_hex(any(kWords)) : any(kParts);
      if (part > 1 && !is_command) packet += any(std::string_view(",,,:;="));
    }
    if (random() % 8 == 0 && !packet.empty()) packet[random() % packet.size()] = char(random());
    for (const Received& received : read_all(framed(packet))) {
      const Session::Answer answer = session_.answer(received.contents);
      ASSERT_TRUE(answer.resume || !answer.packets.empty()) << packet;
      ASSERT_LT(answer.resume.value_or(Resume()).cpu, 4U) << packet;
      for (const std::string& reply : answer.packets) {
        ASSERT_LE(reply.size(), kLongestPacket) << packet;
        accepted += reply == "OK" ? 1 : 0;
        if (is_command && reply.starts_with('O') && reply != "OK") {
          ASSERT_EQ(from_hex(reply.substr(1)).value().find('\x1b'), std::string::npos);
        }
      }
    }
  }
  EXPECT_GT(accepted, 500U);
  EXPECT_EQ(replay_.machine().state_digest(), digest);
  traps_.apply();
  EXPECT_EQ(replay_.run_to(replay_.end()), Replay::Stop::kEnded);
}

}  // namespace
}  // namespace tools::debugger::gdb
