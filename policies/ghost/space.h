// One protected address space, as the policy knows it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "policies/ghost/code/verifier.h"
#include "policies/ghost/regions.h"
#include "policies/ghost/sealer.h"
#include "sva/programs.h"
#include "sva/state.h"

namespace policies::ghost {

// A ghost page is either resident, in the clear in a guarded frame, or sealed and anywhere.
struct Page {
  static constexpr sva::Physical kSealed{1};
  // Each of these gives the kernel honest cause to touch the page's frame.
  static constexpr std::uint64_t kMayBeCopied = 1U
                                                << 0;  // it has faulted, and not been written since
  static constexpr std::uint64_t kMayBeOnItsWay = 1U << 1;  // it came back while going out to swap
  static constexpr std::uint64_t kPinned = 1U << 2;         // for a device to do a call's work

  // The program has asked for it to be discarded, so it may come back as new.
  static constexpr std::uint64_t kGivenUp = 1U << 3;

  // A device has done that work once, so a later one may be the kernel's own.
  static constexpr std::uint64_t kTransferred = 1U << 4;

  // A companion had it brought back at once, and opens it again whenever it is sealed. So a write
  // to swap, by a device or a CPU, may begin or go on at any time. Each seal counts it down.
  static constexpr std::uint64_t kOneRecall = 1U << 5;
  static constexpr std::uint64_t kRecalled = 3 * kOneRecall;

  sva::Physical frame = kSealed;
  Seal seal = {};
  std::uint64_t flags = 0;

  bool is_resident() const { return frame != kSealed; }
};

// A page that the program has used, and that is not ghost.
struct PlainPage {
  sva::Physical frame;
  // The frame's number among those that were checked, which it keeps until it is written.
  std::uint64_t check = 0;
  std::uint64_t was_fetched = 0;
};

struct Word {
  sva::Virtual address;
  std::uint64_t value = 0;
};

struct Space {
  sva::Owner owner = sva::Owner::kNobody;
  std::optional<sva::Physical> root;  // none while the kernel is still forking it
  bool is_wholly_ghost = false;       // rather than only what it asks for
  bool is_stopped = false;
  Regions regions;
  std::map<sva::Virtual, Page> pages;
  std::map<sva::Virtual, PlainPage> plain_pages;
  // What the kernel is taken to have written in pages that were away when it mattered.
  std::vector<Word> promised_words;
  // The arguments and the environment came from the kernel, and `ps` reads them.
  sva::VirtualRange public_bytes;
  sva::Virtual trampoline;           // by which signals come, once one has
  std::optional<CodeVerifier> code;  // of a signed or pinned program

  std::uint64_t record_count() const { return pages.size() + plain_pages.size() + regions.count(); }
  bool has_trampoline_in(sva::Virtual page) const {
    return trampoline != sva::Virtual() && trampoline.page() == page;
  }
  Regions::Traits traits_at(sva::Virtual address) const {
    return regions.at(address).value_or(is_wholly_ghost ? Regions::kGhost : 0);
  }

  void visit(sva::StateVisitor& visitor) {
    visitor.field("owner", owner);
    visit_optional(visitor, "root", root);
    visit_flag(visitor, "wholly ghost", is_wholly_ghost);
    visit_flag(visitor, "stopped", is_stopped);
    regions.visit(visitor);
    visit_map(visitor, "pages", pages);
    visit_map(visitor, "plain pages", plain_pages);
    visitor.field("public bytes", public_bytes);
    visitor.field("trampoline", trampoline);
    visitor.field("promised words", promised_words);
    visit_optional(visitor, "code", code);
  }
};

}  // namespace policies::ghost
