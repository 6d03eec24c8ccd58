// Judges a change to kernel code by its site and its bytes. Who makes it does not matter.
//
//   at a listed site       the forms of its kind, and the steps to them under an INT3
//   at any instruction     INT3 on its first byte, and then that byte back; LOCK for a DS prefix
//   under such an INT3     a jump to generated code, and then the old bytes back
//   in generated code      a NOP, call or jump of five bytes becomes another, as at a listed site
//   in the NOPs before an  the kernel's one preamble, which a listed call may then go to
//   entry
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "monitors/frames/kernel_map.h"

namespace monitors {

class CodePatches {
 public:
  static constexpr std::size_t kLongest = 16;
  // The bytes that may end just before this entry, and run on into it. Empty if there are none.
  using Preamble = std::function<std::vector<std::uint8_t>(sva::Virtual entry)>;

  explicit CodePatches(const KernelMap& map) : map_(map) {}

  void allow_preamble(Preamble preamble) { preamble_ = std::move(preamble); }
  bool is_place_for_preamble(sva::VirtualRange bytes) const {
    return preamble_from(bytes.first).size() == bytes.size;
  }
  bool starts_preamble(sva::Virtual address) const;

  // Takes it that the change is made, if it is honest. Until the next call, `covers` then holds for
  // writes of these bytes, whole or in pieces.
  void consider(sva::Virtual address, std::span<const std::byte> bytes);
  bool covers(const sva::MemoryAccess& write) const;
  // Whether an INT3 of the kernel's own hides the instruction that starts here.
  bool is_breakpoint(sva::Virtual address) const { return breakpoints_.contains(address); }
  void forget(sva::VirtualRange bytes);

  void visit(sva::StateVisitor& visitor);

 private:
  using Code = std::array<std::uint8_t, kLongest>;
  struct Change {
    sva::Virtual address;
    std::uint64_t size = 0;
    Code bytes = {};
  };
  struct Breakpoint {
    Code original = {};
    std::uint32_t hidden = 1;  // how many of those bytes are: 5 under a jump
    std::uint32_t known = 1;   // 5 once it has ever been
  };

  bool accept(const Change& change);
  std::vector<std::uint8_t> preamble_from(sva::Virtual address) const;
  bool adds_preamble(const Change& change) const;
  bool fits_site(const PatchSite& site, const Change& change) const;
  bool is_form_of(const PatchSite& site, const Code& code) const;
  bool accept_generated(const Change& change);
  bool accept_at_breakpoint(sva::Virtual address, Breakpoint& breakpoint, const Change& change);
  bool leads_to_generated_code(sva::Virtual address, Code code) const;
  bool is_restored(sva::Virtual address, const Breakpoint& breakpoint) const;
  bool starts_instruction(const Region& region, sva::Virtual address) const;
  Code code_at(sva::Virtual address, std::size_t size) const;

  const KernelMap& map_;
  Preamble preamble_;
  std::map<sva::Virtual, Breakpoint> breakpoints_;
  Change accepted_;
};

}  // namespace monitors
