#include "emulator/store/contents.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>

#include "emulator/compression.h"
#include "emulator/sha256.h"
#include "emulator/store/records.h"

namespace emulator::store {
namespace {

constexpr std::size_t kShortestPiece = std::size_t{64} << 10;
constexpr std::size_t kLongestPiece = std::size_t{512} << 10;
constexpr unsigned kCutBits = 15;

// A piece ends where a rolling hash of its last 64 bytes says so. A module that grows in the middle
// of an initrd then changes the pieces around it, and not all those after it.
std::size_t first_piece_size(ByteView contents) {
  static const auto scatter = [] {
    std::array<std::uint64_t, 256> table = {};
    std::ranges::generate(table, std::mt19937_64());  // NOLINT(cert-msc*): must repeat
    return table;
  }();
  const std::size_t longest = std::min(contents.size(), kLongestPiece);
  std::uint64_t hash = 0;
  for (std::size_t size = kShortestPiece; size < longest; ++size) {
    hash = (hash << 1U) + scatter[static_cast<std::uint8_t>(contents[size])];
    if (hash >> (64 - kCutBits) == 0) return size;
  }
  return longest;
}

bool has_row(Database& database, std::string_view query, const std::string& digest) {
  bool found = false;
  database.run(query, {digest}, [&](const Row&) { found = true; });
  return found;
}

}  // namespace

std::string keep_contents(Database& database, ByteView contents) {
  std::string digest = Sha256::of(contents);
  if (has_row(database, "SELECT 1 FROM contents WHERE digest = ? LIMIT 1", digest)) return digest;
  for (std::int64_t number = 0; !contents.empty(); ++number) {
    const ByteView piece = contents.first(first_piece_size(contents));
    contents = contents.subspan(piece.size());
    const std::string piece_digest = Sha256::of(piece);
    if (!has_row(database, "SELECT 1 FROM pieces WHERE digest = ?", piece_digest)) {
      const Bytes frame = compress(piece);
      database.run("INSERT INTO pieces (digest, data) VALUES (?, ?)", {piece_digest, frame});
    }
    database.run("INSERT INTO contents (digest, number, piece) VALUES (?, ?, ?)",
                 {digest, number, piece_digest});
  }
  return digest;
}

Bytes read_contents(Database& database, const std::string& digest) {
  Bytes contents;
  database.run(
      "SELECT data FROM contents JOIN pieces ON pieces.digest = piece WHERE contents.digest = ?"
      " ORDER BY number",
      {digest}, [&](const Row& row) {
        append(contents, decompress(text_bytes(row.bytes(0)), kLongestPiece).value_or(Bytes()));
      });
  if (Sha256::of(contents) != digest) {
    throw BadLog(fmt::format("the log {} is damaged: a file that it keeps is not whole",
                             database.file().string()));
  }
  return contents;
}

}  // namespace emulator::store
