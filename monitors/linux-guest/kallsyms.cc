// The addresses are 32-bit offsets and then their base, each aligned to 8 bytes. They come before
// the names up to Linux 6.3, and after them from 6.4.
#include "monitors/linux-guest/kallsyms.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "emulator/bytes.h"
#include "monitors/symbols/compressed_names.h"

namespace monitors::linux_guest {
namespace {

std::uint64_t size_of_offsets(std::size_t count) {
  return emulator::round_up(count * sizeof(std::int32_t), sizeof(std::uint64_t));
}

std::optional<SymbolTable> with_addresses(std::vector<Symbol> symbols, emulator::ByteView image,
                                          std::uint64_t offsets) {
  const auto offset_of = [&](std::size_t i) -> std::int64_t {
    return emulator::read_at<std::int32_t>(image, offsets + (i * sizeof(std::int32_t))).value_or(0);
  };
  const auto base =
      emulator::read_at<sva::Virtual>(image, offsets + size_of_offsets(symbols.size()));
  if (!base) {
    return std::nullopt;
  }
  // Where per-CPU symbols are absolute, all the others are stored as negative numbers.
  const bool absolute_per_cpu = offset_of(symbols.size() - 1) < 0;
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    const std::int64_t offset = offset_of(i);
    sva::Virtual& address = symbols[i].address;
    address = *base + static_cast<std::uint32_t>(offset);
    if (absolute_per_cpu) {
      address = offset < 0 ? *base + static_cast<std::uint64_t>(-1 - offset)
                           : sva::Virtual(static_cast<std::uint64_t>(offset));
    }
    if (i > 0 && address < symbols[i - 1].address) {
      return std::nullopt;
    }
  }
  return SymbolTable(symbols);
}

}  // namespace

std::optional<SymbolTable> find_kallsyms(std::span<const std::byte> image, const Anchor& anchor) {
  return find_compressed_names(
      image, sizeof(std::uint64_t),
      [&](const CompressedNames& names) -> std::optional<SymbolTable> {
        const std::uint64_t size = size_of_offsets(names.symbols.size()) + sizeof(sva::Virtual);
        for (const std::uint64_t offsets : {names.start - size, names.end}) {
          auto table = with_addresses(names.symbols, image, offsets);
          if (table && table->find(anchor.name) == anchor.address) {
            return table;
          }
        }
        return std::nullopt;
      });
}

}  // namespace monitors::linux_guest
