#include "tools/bench/suite/contenders.h"

#include <fmt/core.h>

#include <utility>

#include "tools/bench/suite/bochs.h"

namespace tools::suite {
namespace {

namespace fs = std::filesystem;
using Program = Contender::Program;
using Words = std::vector<std::string>;

constexpr std::string_view kQemu = "qemu-system-x86_64";

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Launch sva_emu(const Contender& contender, const Guest& guest, std::uint64_t seed,
               const fs::path& folder) {
  const Words words = {fs::read_symlink("/proc/self/exe"),
                       "--kernel",
                       guest.kernel,
                       "--initrd",
                       guest.initrd,
                       "--append",
                       guest.command_line,
                       "--cpu",
                       "broadwell",
                       "--memory",
                       std::to_string(kMebibytes),
                       "--seed",
                       std::to_string(seed),
                       "--log",
                       folder / "log.db",
                       "--stats"};
  return {.words = words + contender.options + (contender.records ? Words() : Words{"--no-record"}),
          .cache = cache_in(folder)};
}

// A comma in the value of one of QEMU's options is written twice.
std::string for_qemu(const fs::path& file) {
  std::string text;
  for (const char letter : file.string()) text.append(letter == ',' ? 2 : 1, letter);
  return text;
}

Launch qemu(const Contender& contender, const Guest& guest, const fs::path& folder) {
  const Words words = {find_on_path(kQemu).value(),
                       "-accel",
                       "tcg",
                       "-cpu",
                       "Broadwell-noTSX,+pdpe1gb",
                       "-m",
                       std::to_string(kMebibytes),
                       "-nodefaults",
                       "-no-user-config",
                       "-no-reboot",
                       "-display",
                       "none",
                       "-serial",
                       "stdio",
                       "-name",
                       "suite,debug-threads=on",
                       "-kernel",
                       guest.kernel,
                       "-initrd",
                       guest.initrd,
                       "-append",
                       guest.command_line};
  // An instruction is a nanosecond, and idle time is skipped, as in sva-emu.
  const Words recording = {"-icount",
                           "shift=0,sleep=off,rr=record,rrfile=" + for_qemu(folder / "recording")};
  return {.words = words + contender.options + (contender.records ? recording : Words()),
          .guest_thread = "/TCG"};
}

}  // namespace

std::vector<Contender> all_contenders(const Words& policy_options) {
  return {{.name = "qemu", .program = Program::kQemu},
          {.name = "warm", .is_warm = true, .records = true, .options = policy_options},
          {.name = "cold", .records = true, .options = policy_options},
          {.name = "no-policy", .is_warm = true, .options = {"--policy", "none"}},
          {.name = "interpreter",
           .is_slow = true,
           .records = true,
           .options = policy_options + Words{"--engine", "interp"}},
          {.name = "qemu-record", .program = Program::kQemu, .is_slow = true, .records = true},
          {.name = "bochs", .program = Program::kBochs, .is_slow = true}};
}

std::string absence(const Contender& contender) {
  if (contender.program == Program::kQemu && !find_on_path(kQemu)) {
    return "Debian's package qemu-system-x86 has it";
  }
  if (contender.program == Program::kBochs && !fs::exists(bochs_program())) {
    return "`make bench-bochs` builds it";
  }
  return "";
}

Launch launch_of(const Contender& contender, const Guest& guest, std::uint64_t seed,
                 const fs::path& folder) {
  switch (contender.program) {
    case Program::kSvaEmu:
      return sva_emu(contender, guest, seed, folder);
    case Program::kQemu:
      return qemu(contender, guest, folder);
    case Program::kBochs:
      break;
  }
  return launch_bochs(guest, folder);
}

fs::path cache_in(const fs::path& folder) {
  return folder / "cache";
}

}  // namespace tools::suite
