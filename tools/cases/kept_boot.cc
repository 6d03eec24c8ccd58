#include "tools/cases/kept_boot.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <string>
#include <system_error>

#include "emulator/disks/host_file.h"
#include "emulator/input_error.h"
#include "emulator/sha256.h"
#include "tools/files.h"
#include "tools/run/recipe.h"

namespace tools {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kBooted = "sva-emu: this boot is kept";

constexpr std::string_view kDomainStarted = "domain: started";

bool runs_demo_domain(const TestCase& test, const emulator::MachineOptions& machine) {
  const auto is_demo = [](const fs::path& file, const char* name) {
    std::error_code missing;
    return fs::equivalent(file, demo_guest_folder() / name, missing);
  };
  return machine.modules.size() == 1 && test.script.empty() && machine.initrd.empty() &&
         is_demo(machine.kernel, "xen") && is_demo(machine.modules[0].file, "xen-domain");
}

bool runs_demo_commands(const TestCase& test, const emulator::MachineOptions& machine) {
  return !test.commands.empty() && machine.kernel == demo_guest_folder() / "vmlinuz" &&
         machine.initrd == demo_guest_folder() / "initrd";
}

bool lends_itself(const TestCase& test, const RunSettings& settings) {
  const emulator::MachineOptions& machine = settings.machine;
  return settings.seed && !machine.share && !machine.net &&
         machine.console != emulator::ConsoleChoice::kScreen && settings.restore.empty() &&
         (runs_demo_commands(test, machine) || runs_demo_domain(test, machine));
}

// The settings choose the name. A new kernel or a new sva-emu replaces the boot of that name.
struct Identity {
  std::string name;
  std::string stamp;
};

Identity identity_of(const RunSettings& settings) {
  const Recipe recipe = recipe_of(settings);
  emulator::Sha256 name;
  for (const auto& [key, value] : recipe.settings) {
    name.add(emulator::text_bytes(fmt::format("{} {} {}", key, value.size(), value)));
  }
  std::string stamp = digest_of_file(fs::read_symlink("/proc/self/exe"));
  for (const auto& [key, file] : recipe.files) {
    const std::string digest = file.contents ? emulator::Sha256::of(*file.contents) : file.digest;
    stamp += digest;
    if (key != "kernel" && key != "initrd") name.add(emulator::text_bytes(key + digest));
  }
  return {.name = name.finish().substr(0, 16), .stamp = stamp};
}

std::optional<std::string> boot(RunSettings settings, const fs::path& snapshot,
                                const RunCase& run) {
  const ScratchFolder scratch;
  write_file(scratch / "autorun",
             fmt::format("echo '{}'; read -r _; mount-share && exec sh /share/start\n", kBooted));
  settings.log.clear();
  const bool is_linux = !settings.machine.initrd.empty();
  const std::string mark(is_linux ? kBooted : kDomainStarted);
  settings.save = {.file = snapshot, .on_text = mark};
  const CaseRun booted =
      run(is_linux ? TestCase{.files = {{"/autorun", scratch / "autorun"}}} : TestCase(), settings);
  if (booted.status != ExitStatus::kClean) return std::nullopt;
  return is_linux ? booted.console.substr(0, booted.console.rfind(mark)) : booted.console;
}

emulator::ShareImage share_for(const TestCase& test) {
  const ScratchFolder share;
  std::string archive;
  append_files(archive, files_of(test));
  write_file(share / "files", archive);
  write_file(share / "start", "cd / && cpio -idu </share/files 2>/dev/null && exec sh /autorun\n");
  return emulator::make_share_image(share.path());
}

}  // namespace

std::optional<CaseRun> run_from_kept_boot(const TestCase& test, const RunSettings& settings,
                                          const fs::path& folder, const RunCase& run) {
  if (!lends_itself(test, settings)) return std::nullopt;
  if (std::error_code error; fs::create_directories(folder, error), error) {
    throw emulator::InputError(
        fmt::format("--boots: cannot make {}: {}", folder.string(), error.message()));
  }
  RunSettings booting = settings;
  booting.protect.clear();
  booting.injections.clear();
  std::erase_if(booting.policies, [](const PolicyChoice& each) { return each.name == "routing"; });
  const Identity identity = identity_of(booting);
  const auto part = [&](std::string_view kind) {
    return folder / fmt::format("{}.{}", identity.name, kind);
  };
  {
    emulator::HostFile lock(part("stamp").string(), part("stamp"), O_RDWR | O_CREAT);
    lock.wait_for_exclusive_lock();
    if (read_file(part("stamp")) != identity.stamp || !fs::exists(part("snapshot"))) {
      lock.resize(0);
      const std::optional<std::string> console = boot(booting, part("snapshot"), run);
      if (!console) return std::nullopt;
      write_file(part("console"), *console);
      lock.write(0, emulator::text_bytes(identity.stamp));
    }
  }

  RunSettings resuming = settings;
  resuming.restore = part("snapshot");
  resuming.machine.set_seed(settings.seed);
  resuming.machine.share = share_for(test);
  TestCase rest = {.script = test.script, .terminal = test.terminal};
  rest.script.insert(rest.script.begin(), {.type = "\n"});
  CaseRun result = run(rest, resuming);
  result.console.insert(0, read_file(part("console")));
  return result;
}

}  // namespace tools
