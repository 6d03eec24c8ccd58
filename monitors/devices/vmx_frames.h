// Which frames hold the structures of VMX. A VMCS is noted at its first VM entry, and counts for as
// long as it says that it is launched; the rest is read from it when a device asks.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_set>
#include <vector>

#include "monitors/hooks.h"
#include "monitors/vmx/vmcs.h"
#include "sva/policy.h"

namespace monitors {

class VmxFrames {
 public:
  // Limits on hostile guests. What lies beyond them is not known.
  static constexpr std::size_t kMostVmcs = 1024;
  static constexpr std::size_t kMostTablesSearched = 256;  // each maps 1 GiB or more

  explicit VmxFrames(Hardware& hardware);

  bool holds(sva::Physical frame) const;

  void visit(sva::StateVisitor& visitor);

 private:
  struct Entered {
    sva::Physical frame;
    std::uint64_t header;
  };

  void note_entry();
  std::uint64_t header_of(sva::Physical vmcs) const;
  bool is_launched(const Entered& vmcs) const;
  void gather() const;
  void gather_named_by(sva::Physical vmcs) const;
  void gather_root(sva::Physical root) const;
  void gather_tables(sva::Physical table, unsigned level) const;

  Hardware& hardware_;
  VmcsReader reader_;
  std::vector<Entered> entered_;
  Hooks hooks_;

  // Every page of a request is moved at one position, so one search serves them all.
  mutable std::optional<cpu::Steps> gathered_at_;
  mutable std::unordered_set<std::uint64_t> frames_;
  mutable std::unordered_set<std::uint64_t> searched_;
  mutable std::unordered_set<std::uint64_t> consulted_;  // a write to one may change the answers
};

}  // namespace monitors
