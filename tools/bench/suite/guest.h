// The speed suite's guest, from guest-images/suite: what it can run, and how it is told to.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tools::suite {

// Every run begins with it, whether or not it is in the table.
inline constexpr std::string_view kBoot = "boot";
// Unlike the size of any other memory that an emulator maps.
inline constexpr std::uint64_t kMebibytes = 768;

enum class Mitigations : std::uint8_t { kDefault, kOff };
std::string_view name_of(Mitigations mitigations);

// The sizes are in the workload's own unit, and stand for scale 1.
struct Workload {
  std::string name;
  double size = 0;
  double size_unmitigated = 0;
};

// The boot is the first.
std::vector<Workload> built_in_workloads();

struct Guest {
  std::filesystem::path kernel;
  std::filesystem::path initrd;
  std::string command_line = {};
  std::vector<std::string> workloads = {};  // in the order in which it runs them, after the boot
};

// Beside the demo guest's. It may not exist yet.
std::filesystem::path guest_folder();
// In a build tree, makes it first if it is missing. It runs nothing yet.
Guest stock_guest();

// Writes a new initrd, with the user's workloads and with a folder's files. Gives those workloads.
std::vector<Workload> add_own(Guest& guest, std::span<const std::filesystem::path> scripts,
                              std::span<const std::filesystem::path> folders,
                              const std::filesystem::path& new_initrd);

Guest told_to_run(Guest guest, std::span<const Workload> workloads, Mitigations mitigations,
                  double scale);

}  // namespace tools::suite
