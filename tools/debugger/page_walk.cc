#include "tools/debugger/page_walk.h"

#include <array>
#include <span>
#include <utility>

#include "tools/text.h"

namespace tools::debugger {
namespace {

constexpr std::uint64_t kEferLongModeActive = 1 << 10;
constexpr std::uint64_t kPresent = 1;
constexpr std::uint64_t kWritable = 1 << 1;
constexpr std::uint64_t kUser = 1 << 2;
constexpr std::uint64_t kDirty = 1 << 6;
constexpr std::uint64_t kLarge = 1 << 7;
constexpr std::uint64_t kGlobal = 1 << 8;
constexpr std::uint64_t kNoExecute = std::uint64_t{1} << 63;

constexpr std::array<std::pair<std::string_view, unsigned>, 4> kLevelsAndShifts = {
    {{"PML4E", 39}, {"PDPTE", 30}, {"PDE", 21}, {"PTE", 12}}};

}  // namespace

std::string PageEntry::flags() const {
  if ((value & kPresent) == 0) return "not present";
  std::vector<std::string> words = {(value & kWritable) != 0 ? "writable" : "read-only",
                                    (value & kUser) != 0 ? "user" : "kernel"};
  if ((value & kNoExecute) != 0) words.emplace_back("no-execute");
  if (is_leaf && level != "PTE") words.emplace_back("large");
  if (is_leaf && (value & kGlobal) != 0) words.emplace_back("global");
  if (is_leaf && (value & kDirty) != 0) words.emplace_back("dirty");
  return join(words, " ");
}

PageWalk walk_pages(const monitors::PhysicalMemory& memory, const cpu::Registers& registers,
                    sva::Virtual address) {
  const std::int64_t top = static_cast<std::int64_t>(address.value()) >> 47;
  if ((registers.efer & kEferLongModeActive) == 0 || (top != 0 && top != -1)) return {};

  PageWalk walk;
  std::uint64_t in_all = ~std::uint64_t{0};
  std::uint64_t in_any = 0;
  sva::Physical table = monitors::root_of(registers.cr3);
  for (const auto& [level, shift] : kLevelsAndShifts) {
    PageEntry entry = {.level = level, .place = table + ((address.value() >> shift) % 512 * 8)};
    if (!memory.read(entry.place, std::as_writable_bytes(std::span(&entry.value, 1)))) break;
    entry.is_leaf = level == "PTE" || (level != "PML4E" && (entry.value & kLarge) != 0);
    walk.entries.push_back(entry);
    if ((entry.value & kPresent) == 0) break;
    in_all &= entry.value;
    in_any |= entry.value;
    table = monitors::root_of(entry.value);
    if (entry.is_leaf) {
      const std::uint64_t offset_bits = (std::uint64_t{1} << shift) - 1;
      walk.physical =
          sva::Physical((table.value() & ~offset_bits) | (address.value() & offset_bits));
      walk.writable = (in_all & kWritable) != 0;
      walk.user = (in_all & kUser) != 0;
      walk.executable = (in_any & kNoExecute) == 0;
      break;
    }
  }
  return walk;
}

}  // namespace tools::debugger
