#include "tools/debugger/causes.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace tools::debugger {
namespace {

using Flow = Disassembled::Flow;

constexpr std::uint64_t kWriteProtect = 1 << 16;
constexpr std::uint64_t kSmep = 1 << 20;
constexpr std::uint64_t kSmap = 1 << 21;
constexpr std::uint64_t kPointerSize = 8;

class Finder {
 public:
  Finder(const emulator::store::Violation& violation, const GuestView& guest, const Moment& moment)
      : violation_(violation),
        guest_(guest),
        moment_(moment),
        registers_(guest.processors().registers(moment.cpu)),
        instruction_(guest.next_instruction(moment.cpu)) {}

  std::vector<Cause> find() {
    const auto address = violation_.address
                             ? std::optional(sva::Virtual(violation_.address->value()))
                             : std::nullopt;
    // An address may also be a value, such as an MSR's. Then it comes with no frame.
    const bool is_operand =
        address && instruction_.operand && address->page() == instruction_.operand->page();
    const bool is_access = is_operand || (address && violation_.physical);
    if (address == instruction_.address ||
        (is_access && !is_operand && address->page() == instruction_.address.page())) {
      ask_mapping(instruction_.address, /*fetch=*/true);
      ask_bytes(Cause::Kind::kBytes, "The instruction",
                {instruction_.address, std::max(instruction_.size, 1U)});
      ask_load_of(instruction_.address);
    } else if (instruction_.flow != Flow::kNext && !violation_.physical) {
      ask_pointer(address);
    } else if (is_access) {
      ask_mapping(*address, /*fetch=*/false);
    }
    return std::move(causes_);
  }

 private:
  void ask_bytes(Cause::Kind kind, std::string_view noun, sva::VirtualRange range) {
    const auto frames = guest_.frames_of(moment_.cpu, range);
    if (frames.empty()) return;
    causes_.push_back({kind,
                       fmt::format("{} at {}", noun, guest_.name_of(range.first)),
                       {frames.front(), violation_.instruction}});
  }

  void ask_bit(std::string name, unsigned register_number, std::uint64_t mask) {
    causes_.push_back({Cause::Kind::kControlBit,
                       std::move(name),
                       {ControlBit{moment_.cpu, register_number, mask}, violation_.instruction}});
  }

  void ask_mapping(sva::Virtual address, bool fetch) {
    const PageWalk walk = guest_.walk(moment_.cpu, address);
    if (!walk.physical) return;
    const bool kernel = registers_.privilege_level < 3;
    if (kernel && walk.user && (registers_.cr4 & (fetch ? kSmep : kSmap)) == 0) {
      ask_bit(fetch ? "CR4.SMEP" : "CR4.SMAP", 4, fetch ? kSmep : kSmap);
    }
    if (kernel && !fetch && !walk.writable && (registers_.cr0 & kWriteProtect) == 0) {
      return ask_bit("CR0.WP", 0, kWriteProtect);
    }
    const PageEntry& leaf = walk.entries.back();
    causes_.push_back({Cause::Kind::kPageEntry,
                       fmt::format("The {} at {}", leaf.level, hex(leaf.place)),
                       {sva::PhysicalRange{leaf.place, sizeof leaf.value}, violation_.instruction},
                       leaf});
  }

  void ask_pointer(std::optional<sva::Virtual> target) {
    const sva::Virtual top(registers_.general[cpu::kRsp]);
    if (instruction_.flow == Flow::kReturn) {
      // A retpoline puts a register's value there, and may then jump to a shared return.
      const auto last = std::find_if(moment_.earlier.rbegin(), moment_.earlier.rend(),
                                     [](const Executed& step) { return !step.instruction.target; });
      const auto value = guest_.space(moment_.cpu).read<sva::Virtual>(top);
      if (value && last != moment_.earlier.rend() && last->instruction.operand == top) {
        ask_load_of(*value);
      }
      if (causes_.empty()) {
        ask_bytes(Cause::Kind::kPointer, "The return address", {top, kPointerSize});
      }
    } else if (instruction_.operand) {
      ask_bytes(Cause::Kind::kPointer, "The pointer", {*instruction_.operand, kPointerSize});
    } else if (target) {
      ask_load_of(*target);
    }
  }

  // For a target that came in a register. A retpoline's own use of the stack is not its source.
  void ask_load_of(sva::Virtual target) {
    const sva::Virtual top(registers_.general[cpu::kRsp]);
    for (auto step = moment_.earlier.rbegin(); step != moment_.earlier.rend(); ++step) {
      const std::optional<sva::Virtual> place = step->instruction.operand;
      if (step->operand_value == target.value() && place != top && place != top - kPointerSize) {
        return ask_bytes(Cause::Kind::kPointer, "The pointer", {*place, kPointerSize});
      }
    }
  }

  const emulator::store::Violation& violation_;
  const GuestView& guest_;
  const Moment& moment_;
  cpu::Registers registers_;
  Disassembled instruction_;
  std::vector<Cause> causes_;
};

}  // namespace

std::vector<Cause> causes_of(const emulator::store::Violation& violation, const GuestView& guest,
                             const Moment& moment) {
  return Finder(violation, guest, moment).find();
}

}  // namespace tools::debugger
