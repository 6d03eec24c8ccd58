#include "tools/run/compiled_code.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <utility>

#include "emulator/disks/host_file.h"
#include "emulator/input_error.h"

namespace tools {

void cache_compiled_code(cpu::EngineOptions& options) {
  const std::filesystem::path folder = emulator::user_cache_folder();
  if (!folder.empty()) options.cache_folder = folder / "code";
}

void write_perf_map(cpu::EngineOptions& options, std::function<std::string(cpu::Virtual)> name_of) {
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  unlink(path.c_str());  // an earlier process had this number
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0) {
    throw emulator::InputError(
        fmt::format("--perf-map: cannot create {}: {}", path, std::strerror(errno)));
  }
  const std::shared_ptr<std::FILE> file(fdopen(descriptor, "w"), std::fclose);
  options.on_code = [file, name_of = std::move(name_of)](const cpu::CompiledCode& code) {
    std::string name = code.user ? "" : name_of(code.guest);
    // Whole functions and pages, so that a profile adds them up.
    name = name.empty() ? fmt::format("{:#x}", code.guest.page().value())
                        : emulator::escaped(name.substr(0, name.find('+')));
    fmt::print(file.get(), "{:x} {:x} {} {} {}\n", std::bit_cast<std::uintptr_t>(code.host.data()),
               code.host.size(), code.is_region ? "region" : "stitched",
               code.user ? "user" : "kernel", name);
    std::fflush(file.get());
  };
}

}  // namespace tools
