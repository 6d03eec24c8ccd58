#include "monitors/files/linux/protections.h"

#include <sys/mman.h>

#include <cstdint>
#include <vector>

#include "monitors/files/readings.h"

namespace monitors::linux_files {

void Protection::postpone(sva::Virtual file, sva::Virtual start_of_mapping) {
  held_file = file;
  std::uint64_t& start = call.registers[sva::kRdi];
  if (start_of_mapping.value() > start) {
    call.registers[sva::kRsi] -= start_of_mapping.value() - start;
    call.registers[sva::kRdx] &= ~std::uint64_t{PROT_GROWSDOWN};  // it is about the first mapping
    start = start_of_mapping.value();
  }
}

void Protections::begin(const Detour& call) {
  if (all_.size() < kMostReadings) {
    all_[call.stack()].call = call;
  }
  count_ = all_.size();
}

void Protections::end(sva::Virtual stack) {
  all_.erase(stack);
  count_ = all_.size();
}

void Protections::on_destruction(sva::Virtual inode) {
  for (auto& [stack, protection] : all_) {
    if (protection.allowed_inode == inode) {
      protection.allowed_inode = {};
    }
  }
}

// The hook is far less than a page deeper, and a thread's stack is several.
Protection* Protections::around(sva::Virtual stack) {
  const auto found = all_.lower_bound(stack);
  return found != all_.end() && found->first - stack < sva::kPageSize ? &found->second : nullptr;
}

void Protections::visit(sva::StateVisitor& visitor) {
  std::vector<Protection> list;
  list.reserve(all_.size());
  for (const auto& [stack, protection] : all_) {
    list.push_back(protection);
  }
  visitor.field("mprotect calls", list);
  if (visitor.loading()) {
    all_.clear();
    for (const Protection& protection : list) {
      all_[protection.call.stack()] = protection;
    }
    count_ = all_.size();
  }
}

}  // namespace monitors::linux_files
