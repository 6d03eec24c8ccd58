#include "tools/integrity/allowlist.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>
#include <string>

#include "emulator/input_error.h"
#include "emulator/sha256.h"
#include "monitors/files/running_hash.h"

namespace tools {
namespace {

std::string digest(char digit = 'a', std::size_t digits = 64) {
  std::string all(digits, digit);
  return all;
}

std::string digests_in(const std::string& text) {
  AllowlistReader reader(std::nullopt);
  reader.add("list", text);
  return in_hex(reader.digests());
}

std::string error_in(const std::string& text) try {
  return digests_in(text);
} catch (const emulator::InputError& error) {
  return error.what();
}

TEST(Allowlist, TakesWhatPeopleHave) {
  const std::string a = digest();
  std::string wide = "\xff\xfe";
  for (const char letter : a + "  f\r\n") wide += {letter, '\0'};
  std::string big_endian = "\xfe\xff";
  for (const char letter : a + "  f\r\n") big_endian += {'\0', letter};
  for (const std::string& text :
       {big_endian, a + "  caf\xe9\r\n", a + "  /bin/sh\n", a + " *sh", a, a + "\tsh\n",
        digest('A') + "  sh\r\n", wide, "\xef\xbb\xbf" + a + "  sh\n",
        "# made today\n\n  \r\n  " + a + "  # a name\n", "\\" + a + "  two\\nlines\n",
        "SHA256 (a (b) = c) = " + a + "\r\n", "\\SHA256 (x\\\\y) = " + a, "SHA2-256(sh)= " + a,
        a + "  two\nlines" + '\0', a + "  one\n\xef\xbb\xbf" + a + "  the same again\n"}) {
    EXPECT_EQ(error_in(text), a) << text;
  }
}

TEST(Allowlist, TheDigestsTellTheAlgorithm) {
  AllowlistReader reader(std::nullopt);
  reader.add("list", "SHA512 (f) = " + digest('1', 128));
  EXPECT_EQ(reader.algorithm(), sva::Algorithm::kSha512);
  EXPECT_EQ(digests_in(digest('2', 40) + "  f"), digest('2', 40));
}

TEST(Allowlist, NamesTheBadLine) {
  const std::string start = "# comment\n" + digest() + "  good\n";
  for (const auto& [line, why] : std::initializer_list<std::pair<std::string, std::string>>{
           {digest('a', 63) + "  short", "has a digest of 63 digits, where sha256 has 64"},
           {digest('a', 32) + "  md5", "has a digest of 32 digits, where sha256 has 64"},
           {digest('a', 40) + "  f", "has a sha1 digest, but files are measured with sha256"},
           {"SHA512 (f) = " + digest(), "has a digest of 64 digits, where sha512 has 128"},
           {"SHA3-256 (f) = " + digest(), "is for SHA3-256, and not SHA1, SHA256 or SHA512"},
           {"SHA256 (f) = " + digest('g'),
            "ends with '" + digest('g', 40) + "...', which is no digest"},
           {digest() + "  f\r" + digest(), "has a carriage return in its middle"},
           {"sha256sum: f: Is a directory", "begins with 'sha256sum:', which is no digest"}}) {
    EXPECT_EQ(error_in(start + line + "\n"), "list:3: line 3 " + why);
  }
  EXPECT_EQ(error_in("# nothing\n"), "the allowlist list has no digest");
}

TEST(Allowlist, ReadsBackWhatItWritesInOrderWhateverTheNames) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::set<std::string> digests;
  std::string text;
  for (int line = 0; line < 2000; ++line) {
    std::string name(random() % 8, ' ');
    std::ranges::generate(name, [&] { return std::string_view("\n\r\\ *#()=a")[random() % 10]; });
    // Many begin alike.
    const std::string each =
        digest('0', 20) + emulator::Sha256::of(emulator::bytes_of(random() % 500)).substr(20);
    text += allowlist_line(*digests.insert(each).first, name);
  }
  std::string expected;
  for (const std::string& each : digests) expected += each;
  EXPECT_EQ(digests_in(text), expected);
}

TEST(FileHash, DoesNotDependOnHowTheFileIsCut) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int round = 0; round < 50; ++round) {
    emulator::Bytes file(round < 3 ? round * sva::kPageSize : random() % 30000);
    std::ranges::generate(file, [&] { return static_cast<std::byte>(random()); });
    monitors::FileHash hash(sva::Algorithm::kSha256, /*with_pages=*/true);
    for (emulator::ByteView rest = file; !rest.empty();) {
      const std::size_t size = std::min<std::size_t>(rest.size(), random() % 9000);
      hash.add(rest.first(size));
      rest = rest.subspan(size);
    }
    EXPECT_EQ(in_hex(hash.digest().bytes()), emulator::Sha256::of(file));

    file.resize(emulator::round_up(file.size(), sva::kPageSize));
    std::vector<monitors::PageHash> pages;
    for (std::size_t at = 0; at < file.size(); at += sva::kPageSize) {
      pages.push_back(monitors::hash_of_page(std::span(file).subspan(at).first<sva::kPageSize>()));
    }
    EXPECT_EQ(hash.pages(), pages);
  }
}

}  // namespace
}  // namespace tools
