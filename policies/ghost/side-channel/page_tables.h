// Walks protected programs' page tables as the processor would, leaves them as any use would, and
// says when they change.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "policies/ghost/companion.h"
#include "sva/channels.h"

namespace policies::side_channel {

class PageTables {
 public:
  struct Found {
    sva::PageRights rights = {};  // those of the ones asked for that it gives
    sva::Physical frame = {};
    sva::Virtual next;        // the first page for which the rights may differ
    std::uint64_t entry = 0;  // of a small page that is not present
  };

  PageTables(sva::Context& context, const ghost::CompanionSlot& slot)
      : guest_(context.guest()), channels_(context.channels()), slot_(slot) {}

  // Sets every accessed and dirty bit that a use within these rights could. The tables on the way
  // are watched from then on.
  Found use(sva::Owner owner, sva::Physical top, sva::Virtual page, sva::PageRights rights);
  // Calls `changed` for the pages behind the entries, and forgets the tables below them.
  void on_write(sva::PhysicalRange bytes,
                const std::function<void(sva::Owner, sva::VirtualRange)>& changed);
  void forget(sva::Owner owner);

  // Whether an entry that is not present still has the frame's address, or its inverse.
  static bool names(std::uint64_t entry, sva::Physical frame);

  void visit(sva::StateVisitor& visitor);

 private:
  struct Place {
    std::uint64_t owner = 0;
    sva::Virtual first;
    std::uint64_t depth = 0;  // 0 for the top table

    auto operator<=>(const Place&) const = default;
  };

  std::span<const std::byte> contents_of_table(sva::Physical frame) const;
  void note(const Place& place, sva::Physical frame);
  void forget(const Place& first, const Place& end);
  void drop_use(const Place& place, sva::Physical frame);

  const sva::Guest& guest_;
  sva::Channels& channels_;
  const ghost::CompanionSlot& slot_;
  std::map<Place, sva::Physical> frames_;
  std::map<sva::Physical, std::set<Place>> places_;  // the reverse
};

}  // namespace policies::side_channel
