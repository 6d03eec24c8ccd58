#include "tools/keys/state_folder.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "emulator/input_error.h"
#include "tools/commands/option_parser.h"
#include "tools/files.h"
#include "tools/keys/tpm.h"
#include "tools/text.h"

namespace tools::keys {
namespace {

namespace fs = std::filesystem;
using emulator::InputError;

// Then "secret HEX"; or "tpm TCTI" and "sealed HEX".
constexpr std::string_view kFirstLine = "sva-emu machine key 1";

fs::path default_folder() {
  for (const auto& [variable, below] :
       {std::pair{"XDG_STATE_HOME", "sva-emu"}, {"HOME", ".local/state/sva-emu"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value == '/') return fs::path(value) / below;
  }
  throw InputError("neither XDG_STATE_HOME nor HOME is set, so --state DIR is needed");
}

std::string to_hex(emulator::ByteView bytes) {
  std::string digits;
  for (const std::byte byte : bytes) digits += fmt::format("{:02x}", static_cast<unsigned>(byte));
  return digits;
}

// What follows `word` in the line. Empty unless it is all hex.
emulator::Bytes hex_after(std::string_view word, std::string_view line) {
  if (!line.starts_with(word)) return {};
  emulator::Bytes bytes;
  for (line.remove_prefix(word.size()); !line.empty(); line.remove_prefix(2)) {
    std::uint8_t byte = 0;
    if (line.size() < 2 ||
        std::from_chars(line.data(), &line[1] + 1, byte, 16).ptr != &line[1] + 1) {
      return {};
    }
    bytes.push_back(std::byte{byte});
  }
  return bytes;
}

// The file appears whole or not at all, and is never readable by others.
void create_private_file(const fs::path& file, std::string_view contents) {
  std::error_code ignored;  // making the file says what is wrong
  if (fs::create_directories(file.parent_path(), ignored)) {
    fs::permissions(file.parent_path(), fs::perms::owner_all, ignored);
  }
  std::string partial = file.string() + ".XXXXXX";
  const int descriptor = mkstemp(partial.data());
  const bool made = descriptor >= 0 &&
                    write(descriptor, contents.data(), contents.size()) == std::ssize(contents) &&
                    fsync(descriptor) == 0 && link(partial.c_str(), file.c_str()) == 0;
  const std::string cause = std::generic_category().message(errno);
  if (descriptor >= 0) {
    close(descriptor);
    unlink(partial.c_str());
  }
  if (!made) throw InputError(fmt::format("cannot write {}: {}", file.string(), cause));
}

}  // namespace

void add_state_option(OptionParser& parser, fs::path& folder) {
  parser.option("--state", "DIR", "Where the machine key is (default $XDG_STATE_HOME/sva-emu)",
                [&folder](const std::string& text) {
                  std::error_code missing;
                  if (text.empty() || (fs::exists(text, missing) && !fs::is_directory(text))) {
                    throw InputError(fmt::format("'{}' is not a folder", text));
                  }
                  folder = text;
                });
}

StateFolder::StateFolder(fs::path folder)
    : folder_(folder.empty() ? default_folder() : std::move(folder)) {}

bool StateFolder::has_key() const {
  std::error_code unreadable;
  return fs::symlink_status(key_file(), unreadable).type() != fs::file_type::not_found;
}

MachineKey StateFolder::key() const {
  if (!has_key()) {
    throw InputError(
        fmt::format("there is no machine key in {}; `sva-emu keygen` makes one", folder_.string()));
  }
  const std::string file = key_file();
  const std::vector<std::string> lines = split(trim(read_file(file)), '\n');
  if ((fs::status(file).permissions() & (fs::perms::group_all | fs::perms::others_all)) !=
      fs::perms::none) {
    throw InputError(fmt::format("{} is open to other users; its mode must be 0600", file));
  }
  if (lines.size() == 2 && lines[0] == kFirstLine) {
    const emulator::Bytes secret = hex_after("secret ", lines[1]);
    if (secret.size() == sizeof(sva::Key)) {
      return MachineKey(emulator::read_at<sva::Key>(secret, 0).value());
    }
  }
  if (constexpr std::string_view kTpm = "tpm ";
      lines.size() == 3 && lines[0] == kFirstLine && lines[1].starts_with(kTpm)) {
    const emulator::Bytes sealed = hex_after("sealed ", lines[2]);
    if (!sealed.empty()) return MachineKey(unseal_in_tpm(lines[1].substr(kTpm.size()), sealed));
  }
  throw InputError(fmt::format("{} is damaged, or from a newer sva-emu", file));
}

MachineKey StateFolder::keep(const sva::Key& secret, const std::optional<std::string>& tpm) const {
  if (has_key()) {
    throw InputError(fmt::format(
        "{} exists, and all that was signed or encrypted under it would be lost with it",
        key_file().string()));
  }
  if (tpm && tpm->find('\n') != std::string::npos) throw InputError("a TPM's name is one line");
  create_private_file(key_file(), tpm ? fmt::format("{}\ntpm {}\nsealed {}\n", kFirstLine, *tpm,
                                                    to_hex(seal_in_tpm(*tpm, secret)))
                                      : fmt::format("{}\nsecret {}\n", kFirstLine, to_hex(secret)));
  return MachineKey(secret);
}

}  // namespace tools::keys
