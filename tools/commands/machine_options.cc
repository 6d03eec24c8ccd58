#include "tools/commands/machine_options.h"

#include <fmt/core.h>

#include <utility>

#include "emulator/input_error.h"
#include "tools/commands/machine_values.h"
#include "tools/output.h"
#include "tools/run/settings.h"
#include "tools/text.h"

namespace tools {
namespace {

void add_disk_options(OptionParser& parser, emulator::MachineOptions& machine) {
  parser.repeated_path_option("--disk", "A further image, as a virtio disk; may be repeated",
                              machine.disks);
  emulator::DiskOptions& disks = machine.disk_options;
  parser.flag("--write-through", "Let the guest change raw images, instead of an overlay",
              disks.write_through);
  parser.flag("--allow-outside-backing", "Allow backing files outside an image's own folder",
              disks.allow_outside_backing);
  disks.on_failure = say;
  disks.on_progress = [last_tenth = -1](const emulator::UnpackProgress& progress) mutable {
    if (std::exchange(last_tenth, progress.percent / 10) != progress.percent / 10) {
      say(fmt::format("unpacking {}: {}%", progress.source.string(), progress.percent));
    }
  };
}

}  // namespace

void add_machine_options(OptionParser& parser, emulator::MachineOptions& machine) {
  using Text = const std::string&;
  cpu::ProcessorOptions& processors = machine.processors;
  parser.path_option("--guest", "A disk image or ISO, to boot by firmware", machine.guest);
  parser.path_option("--kernel", "A Linux bzImage, or a PVH or Multiboot ELF", machine.kernel);
  parser.path_option("--initrd", "Its initial RAM disk", machine.initrd);
  parser.option("--append", "TEXT", fmt::format("Its command line (default {})", kDefaultAppend),
                [&](Text text) { machine.command_line = text; });
  parser.repeated_option("--module", "'FILE ARGS'",
                         "A module for a Multiboot or PVH kernel; may be repeated",
                         [&](Text text) { machine.modules.push_back(parse_module(text)); });
  parser.option("--memory", "SIZE", "RAM, such as 512M (default 1G)",
                [&](Text text) { machine.memory_bytes = parse_memory(text); });
  parser.option("--cpus", "N", fmt::format("1 to {} (default 1)", cpu::kMaxCpus),
                [&](Text text) { processors.count = parse_whole_number(text, 1, cpu::kMaxCpus); });
  parser.option("--cpu", "MODEL",
                fmt::format("{} (default {})", join(cpu::model_names(), ", "), cpu::kDefaultModel),
                [&](Text text) { processors.model = parse_cpu_model(text); });
  parser.option("--cache", "SIZE,WAYS", "Model a last-level cache, such as 8M,16 or default",
                [&](Text text) { processors.cache = parse_cache(text); });
  parser.option("--engine", "NAME", "jit (default), interp, or lockstep to check one by the other",
                [&](Text text) { processors.engine.engine = parse_engine(text); });
  add_disk_options(parser, machine);
  parser.option("--share", "DIR",
                fmt::format("A folder, as a read-only disk labelled {}", emulator::kShareLabel),
                [&](Text text) { machine.share = read_share(text); });
  parser.option("--net", "user[,forward=HOST:GUEST]",
                "A network card, with TCP ports forwarded from loopback; HOST 0 picks one",
                [&](Text text) { machine.net = parse_network(text); });
  parser.repeated_option("--device", "NAME", "A further PCI card: edu; may be repeated",
                         [&](Text text) { machine.devices.push_back(parse_device(text)); });
  parser.flag("--iommu", "An Intel VT-d unit, for the guest to drive", machine.iommu);
  parser.option("--console", "NAME", "auto (default), serial or screen", [&](Text text) {
    machine.console = parse_console(text);
    if (machine.console == emulator::ConsoleChoice::kScreen && !parser.given("--append")) {
      machine.command_line = kScreenAppend;
    }
  });
}

void check_machine_options(const OptionParser& parser) {
  using emulator::InputError;
  if (!parser.given("--guest") && !parser.given("--kernel")) {
    throw InputError("name a guest with --guest or --kernel, or try `sva-emu demo` or --help");
  }
  for (const char* name : {"--kernel", "--initrd", "--append", "--module"}) {
    if (parser.given("--guest") && parser.given(name)) {
      throw InputError(fmt::format(
          "--guest cannot be combined with {}, because the image's own loader starts its kernel",
          name));
    }
  }
  for (const char* name : {"--write-through", "--allow-outside-backing"}) {
    if (parser.given(name) && !parser.given("--guest") && !parser.given("--disk")) {
      throw InputError(fmt::format("{} needs an image from --guest or --disk", name));
    }
  }
}

}  // namespace tools
