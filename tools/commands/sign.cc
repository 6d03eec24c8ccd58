// sva-emu sign PROGRAM... -o OUTPUT
#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <map>

#include "emulator/input_error.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/files.h"
#include "tools/keys/signing.h"
#include "tools/keys/state_folder.h"
#include "tools/output.h"
#include "tools/text.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
using emulator::InputError;

sva::Key read_key(const fs::path& file) {
  const std::string bytes = read_file(file);
  if (bytes.size() != sizeof(sva::Key)) {
    throw InputError(fmt::format("{} has {}, and a key has {}", file.string(),
                                 counted(bytes.size(), "byte"), sizeof(sva::Key)));
  }
  return emulator::read_at<sva::Key>(emulator::text_bytes(bytes), 0).value();
}

// From each output to its program.
std::map<fs::path, fs::path> outputs_for(const std::vector<std::string>& programs,
                                         const fs::path& output) {
  std::error_code missing;
  const bool is_folder = fs::is_directory(output, missing);
  if (programs.size() > 1 && !is_folder) {
    throw InputError(
        fmt::format("several programs need a folder, which {} is not", output.string()));
  }
  std::map<fs::path, fs::path> outputs;
  for (const fs::path program : programs) {
    const fs::path file = is_folder ? output / program.filename() : output;
    if (fs::equivalent(file, program, missing)) {
      throw InputError(
          fmt::format("{} would be overwritten, and is needed to sign it again", program.string()));
    }
    if (!outputs.emplace(file, program).second) {
      throw InputError(fmt::format("two programs would both become {}", file.string()));
    }
  }
  return outputs;
}

// An earlier signed copy may hold the only copy of its key, and any other file is not ours to lose.
std::optional<sva::Key> key_to_keep(const fs::path& output, const keys::MachineKey& key) {
  std::error_code missing;
  if (!fs::exists(output, missing) || (fs::is_regular_file(output) && fs::is_empty(output))) {
    return std::nullopt;
  }
  if (keys::ElfFile::is_for_x86_64(output)) {
    const keys::ElfFile file(output);
    if (const auto signature = signature_in(file)) {
      if (const auto keys = key.open(signature->manifest, signature->envelope)) {
        return keys->application;
      }
    }
  }
  throw InputError(fmt::format(
      "{} exists, and was not signed with this machine key; remove it first", output.string()));
}

void replace_file(const fs::path& file, emulator::ByteView contents, fs::perms permissions) {
  const fs::path partial = fmt::format("{}.{}.partial", file.string(), getpid());
  try {
    write_file(partial, emulator::as_text(contents));
    fs::permissions(partial, permissions);
    fs::rename(partial, file);
  } catch (const std::exception&) {
    std::error_code missing;
    fs::remove(partial, missing);
    throw;
  }
}

std::string libraries_in(const policies::ghost::Manifest& manifest) {
  std::vector<std::string> names;
  for (const auto& image : std::span(manifest.images).subspan(1)) names.push_back(image.name);
  return names.empty() ? "" : ", with " + join(names, ", ");
}

}  // namespace

ExitStatus sign_command(const Invocation& invocation) {
  std::vector<std::string> programs;
  fs::path output;
  fs::path state;
  fs::path key_file;
  std::optional<std::string> application;
  keys::SigningOptions options;
  OptionParser parser(
      "sva-emu sign", "Writes copies of programs that hold a signature and an application key.",
      "Programs that are signed together share their key. Without --application or\n"
      "--key, it is that of the signed copy that is replaced, or else a new one.");
  parser.operands("PROGRAM", "x86-64 ELF programs, for Linux or FreeBSD", programs);
  parser.path_option("-o,--output", "The file to write, or a folder", output);
  parser.option("--application", "NAME", "Use the key that this name always has on this machine",
                [&](const std::string& text) {
                  if (text.empty()) throw InputError("the name is empty");
                  application = text;
                });
  parser.path_option("--key", "Use the 32 bytes of this file as the key", key_file);
  parser.flag("--encrypt", "Also encrypt the program's code", options.encrypt);
  parser.path_option("--root", "A copy of the guest's files, to take libraries from",
                     options.search.root);
  parser.repeated_path_option("--preload", "A library that must be preloaded; may be repeated",
                              options.search.preloads);
  parser.repeated_path_option("--library", "A further library that may be loaded; may be repeated",
                              options.search.libraries);
  keys::add_state_option(parser, state);
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;
  if (programs.empty() || output.empty()) {
    throw InputError("name a program and its signed copy: sva-emu sign PROGRAM -o FILE");
  }
  if (application && !key_file.empty()) {
    throw InputError("--application cannot be combined with --key");
  }

  const std::map<fs::path, fs::path> outputs = outputs_for(programs, output);
  const keys::MachineKey key = keys::StateFolder(state).key();
  std::optional<sva::Key> chosen;
  if (application) chosen = key.application_key(*application);
  if (!key_file.empty()) chosen = read_key(key_file);
  for (const auto& [file, program] : outputs) {
    const std::optional<sva::Key> earlier = key_to_keep(file, key);
    if (earlier && chosen && earlier != chosen) {
      throw InputError(fmt::format(
          "{} has another application key, which would be lost; remove it first", file.string()));
    }
    if (earlier) chosen = earlier;
  }
  options.keys.application = chosen.value_or(keys::random_key());
  // Nothing is written unless all can be signed.
  std::map<fs::path, keys::SignedProgram> results;
  for (const auto& [file, program] : outputs) {
    options.keys.code = keys::random_key();
    results.emplace(file, sign(keys::ElfFile(program), key, options));
  }
  for (const auto& [file, result] : results) {
    replace_file(file, result.bytes, fs::status(outputs.at(file)).permissions() & fs::perms::all);
    say(fmt::format("signed {}{}", file.string(), libraries_in(result.manifest)));
  }
  return ExitStatus::kClean;
}

}  // namespace tools
