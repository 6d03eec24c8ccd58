// The emulators that the suite compares, and how each is started on the same guest.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "tools/bench/suite/guest.h"
#include "tools/bench/suite/host_process.h"

namespace tools::suite {

struct Contender {
  enum class Program : std::uint8_t { kSvaEmu, kQemu, kBochs };

  std::string name;
  Program program = Program::kSvaEmu;
  bool is_slow = false;  // and so given less to do
  bool is_warm = false;  // begins with the cache that a run of its own has left
  bool records = false;
  std::vector<std::string> options = {};  // of sva-emu or QEMU
};

// Plain QEMU is the first. `policy_options` are for all of sva-emu's but `no-policy`.
std::vector<Contender> all_contenders(const std::vector<std::string>& policy_options);

// What to do about a program that is missing; empty if it is there.
std::string absence(const Contender& contender);

// All that it writes goes in `folder`, and its cache in `cache_in` that.
Launch launch_of(const Contender& contender, const Guest& guest, std::uint64_t seed,
                 const std::filesystem::path& folder);
std::filesystem::path cache_in(const std::filesystem::path& folder);

}  // namespace tools::suite
