#include "tools/files.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "emulator/input_error.h"

namespace tools {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(std::string_view verb, const fs::path& file) {
  throw emulator::InputError(
      fmt::format("cannot {} {}: {}", verb, file.string(), std::generic_category().message(errno)));
}

// Relative to the executable, so that a build tree or an installation may be moved.
fs::path data_folder() {
  const fs::path beside = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path built = beside / "guest-images";
  const fs::path installed =
      (beside / fs::path(SVA_PKGDATADIR).lexically_relative(SVA_BINDIR)).lexically_normal();
  for (const fs::path& folder : {built, installed}) {
    std::error_code unreadable;
    if (fs::exists(folder / "demo" / "initrd", unreadable)) return folder;
  }
  throw emulator::InputError(
      fmt::format("the demo guest is in neither {} nor {}; `make demo-guest` builds it",
                  built.string(), installed.string()));
}

}  // namespace

void require_readable_file(const fs::path& file) {
  if (access(file.c_str(), R_OK) != 0) fail_to("read", file);
  if (!fs::is_regular_file(file)) {
    throw emulator::InputError(fmt::format("{} is not a regular file", file.string()));
  }
}

std::string read_file(const fs::path& file) {
  constexpr std::uintmax_t kMostGibibytes = 3;  // which is also the largest initrd
  require_readable_file(file);
  const std::uintmax_t size = fs::file_size(file);
  if (size > kMostGibibytes << 30) {
    throw emulator::InputError(
        fmt::format("{} is larger than {} GiB, so it is not read", file.string(), kMostGibibytes));
  }
  std::string contents(size, '\0');
  if (!std::ifstream(file, std::ios::binary).read(contents.data(), std::ssize(contents))) {
    fail_to("read", file);
  }
  return contents;
}

void write_file(const fs::path& file, std::string_view contents) {
  std::ofstream stream(file, std::ios::binary);
  if (!(stream << contents << std::flush)) fail_to("write", file);
}

fs::path demo_guest_folder() {
  return data_folder() / "demo";
}

fs::path demos_folder() {
  return data_folder() / "demos";
}

ScratchFolder::ScratchFolder() {
  std::error_code unusable;
  const fs::path chosen = fs::temp_directory_path(unusable);
  std::string name = (unusable ? "/tmp" : chosen) / "sva-emu-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_to("create", name);
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace tools
