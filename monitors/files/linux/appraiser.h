// Stands between Linux's IMA and the labels of files: it sees each label before IMA compares it,
// and each before IMA stores it.
#pragma once

#include <cstdint>
#include <vector>

#include "monitors/files/call_injector.h"
#include "monitors/files/linux/structures.h"
#include "monitors/hooks.h"
#include "sva/files.h"

namespace monitors::linux_files {

// The calls that IMA made to store a label, while the same is done with another label.
using Relabellings = std::vector<Detour>;

class Appraiser {
 public:
  // Throws sva::CannotArm. Without a judge, it only lets relabellings that are under way finish.
  Appraiser(Hardware& hardware, const GuestOs& os, const Structures& structures,
            Relabellings& relabellings, const sva::Appraising& appraising);

  bool is_enforcing() const { return is_enforcing_; }

 private:
  void on_appraisal(const sva::Instruction& entry);
  void on_signature_check(const sva::Instruction& entry);
  void on_store(const sva::Instruction& entry);
  void on_stored(sva::Virtual stack, std::uint64_t result);

  std::vector<std::byte> read_label(sva::Virtual address, std::uint64_t size) const;

  Hardware& hardware_;
  const GuestOs& os_;
  const Structures& structures_;
  Relabellings& relabellings_;
  const sva::Appraising& appraising_;
  bool is_enforcing_;
  std::uint64_t hash_, digest_;  // offsets
  std::uint32_t failure_;
  CallInjector injector_;
  Hooks hooks_;
};

}  // namespace monitors::linux_files
