#include "tools/debugger/gdb/call_frames.h"

#include <dwarf.h>

#include <array>
#include <cstdint>
#include <utility>

namespace tools::debugger::gdb {
namespace {

using emulator::append;
using emulator::Bytes;
using emulator::bytes_of;
using monitors::unwind::OrcRule;
using Row = monitors::unwind::OrcTable::Row;

// DWARF's numbers, by cpu::Register.
constexpr std::array<std::uint8_t, 16> kNumbers = {0, 2, 1,  3,  7,  6,  4,  5,
                                                   8, 9, 10, 11, 12, 13, 14, 15};
constexpr int kRbp = kNumbers[cpu::kRbp];
constexpr int kRsp = kNumbers[cpu::kRsp];
constexpr int kReturnAddress = 16;
// GDB runs an entry's program from its start for every frame.
constexpr std::size_t kRowsPerEntry = 256;
constexpr std::uint64_t kLongestRow = 1U << 24;

// As signed LEB128, in which the numbers below 64 are themselves.
void put(Bytes& to, std::initializer_list<std::int64_t> numbers) {
  for (std::int64_t number : numbers) {
    for (; number < -64 || number > 63; number >>= 7) to.push_back(std::byte(number | 0x80));
    to.push_back(std::byte(number & 0x7f));
  }
}

void put_expression(Bytes& to, int base, std::int64_t offset, const Bytes& then = {}) {
  Bytes expression = {std::byte(DW_OP_breg0 + kNumbers[base])};
  put(expression, {offset});
  append(expression, then);
  put(to, {std::ssize(expression)});
  append(to, expression);
}

// How to find the frame address, RIP, RSP and RBP.
using Rules = std::array<Bytes, 4>;

Rules rules_of(const OrcRule& rule) {
  Rules rules;
  auto& [frame, rip, rsp, rbp] = rules;
  if (rule.indirect) {
    Bytes then;
    put(then, {DW_OP_deref, DW_OP_consts, rule.added, DW_OP_plus});
    put(frame, {DW_CFA_def_cfa_expression});
    put_expression(frame, rule.base, rule.offset, then);
  } else {
    put(frame, {DW_CFA_def_cfa_sf, kNumbers[rule.base], rule.offset});
  }
  const monitors::unwind::CallerSlots slots = caller_slots(rule);
  if (rule.kind == OrcRule::Kind::kEndOfStack) {
    put(rip, {DW_CFA_undefined, kReturnAddress});
  } else {
    put(rip, {DW_CFA_offset_extended_sf, kReturnAddress, slots.rip});
  }
  put(rsp,
      {slots.rsp ? DW_CFA_offset_extended_sf : DW_CFA_val_offset_sf, kRsp, slots.rsp.value_or(0)});
  if (rule.rbp == OrcRule::Saved::kByRbp) {
    put(rbp, {DW_CFA_expression, kRbp});
    put_expression(rbp, cpu::kRbp, rule.rbp_offset);
  } else if (slots.rbp) {
    put(rbp, {DW_CFA_offset_extended_sf, kRbp, *slots.rbp});
  } else {
    put(rbp, {DW_CFA_same_value, kRbp});
  }
  return rules;
}

void put_entry(Bytes& section, Bytes contents) {
  contents.resize(emulator::round_up(contents.size() + 4, 8) - 4);  // with DW_CFA_nop
  append(section, bytes_of(static_cast<std::uint32_t>(contents.size())));
  append(section, contents);
}

// Gives its offset. The augmentation "S" marks frames that were entered by an interrupt.
std::uint32_t put_common_entry(Bytes& section, bool interrupt) {
  const auto offset = static_cast<std::uint32_t>(section.size());
  Bytes contents(4, std::byte{0xff});
  put(contents, {/*version=*/1});
  if (interrupt) contents.push_back(std::byte{'S'});
  put(contents, {0, /*code alignment=*/1, /*data alignment=*/1, kReturnAddress});
  put_entry(section, std::move(contents));
  return offset;
}

// The last row only ends the one before it.
Bytes entry_for(std::span<const Row> rows, std::uint32_t common_entry) {
  Bytes contents;
  append(contents, bytes_of(common_entry));
  append(contents, bytes_of(rows.front().first));
  append(contents, bytes_of(rows.back().first - rows.front().first));
  Rules before;
  for (std::size_t i = 0; i + 1 < rows.size(); ++i) {
    const Rules rules = rules_of(rows[i].rule);
    for (std::size_t n = 0; n < rules.size(); ++n) {
      if (rules[n] != before[n]) append(contents, rules[n]);
    }
    before = rules;
    if (const std::uint64_t size = rows[i + 1].first - rows[i].first; size < DW_CFA_advance_loc) {
      contents.push_back(std::byte(DW_CFA_advance_loc + size));
    } else {
      put(contents, {DW_CFA_advance_loc4});
      append(contents, bytes_of(static_cast<std::uint32_t>(size)));
    }
  }
  return contents;
}

bool is_interrupt(const Row& row) {
  return row.rule.kind == OrcRule::Kind::kSavedRegisters ||
         row.rule.kind == OrcRule::Kind::kInterrupt;
}

}  // namespace

Bytes debug_frame_of(std::span<const Row> rows) {
  Bytes section;
  const std::array common = {put_common_entry(section, false), put_common_entry(section, true)};
  while (rows.size() > 1) {
    std::size_t count = 0;
    while (count + 1 < rows.size() && count < kRowsPerEntry &&
           rows[count].rule.kind != OrcRule::Kind::kUnknown &&
           is_interrupt(rows[count]) == is_interrupt(rows[0]) &&
           rows[count + 1].first - rows[count].first < kLongestRow) {
      ++count;
    }
    if (count > 0) {
      put_entry(section, entry_for(rows.first(count + 1), common[is_interrupt(rows[0]) ? 1 : 0]));
    }
    rows = rows.subspan(count > 0 ? count : 1);
  }
  return section;
}

}  // namespace tools::debugger::gdb
