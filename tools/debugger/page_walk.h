// The page-table entries that map an address, as they are in memory. Long mode only.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "monitors/address_space.h"

namespace tools::debugger {

struct PageEntry {
  std::string_view level;  // "PML4E", "PDPTE", "PDE" or "PTE"
  sva::Physical place;
  std::uint64_t value = 0;
  bool is_leaf = false;

  // "present writable no-execute ..."
  std::string flags() const;
};

struct PageWalk {
  std::vector<PageEntry> entries;  // from the root down, up to the first that maps nothing
  std::optional<sva::Physical> physical;
  // What all the levels together allow.
  bool writable = false;
  bool user = false;
  bool executable = false;
};

// No entries if the CPU is not in long mode, or the address is not canonical.
PageWalk walk_pages(const monitors::PhysicalMemory& memory, const cpu::Registers& registers,
                    sva::Virtual address);

}  // namespace tools::debugger
