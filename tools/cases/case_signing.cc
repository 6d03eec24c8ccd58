#include "tools/cases/case_signing.h"

#include <fmt/core.h>

#include <memory>

#include "emulator/input_error.h"
#include "tools/files.h"
#include "tools/keys/signing.h"
#include "tools/keys/state_folder.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
using emulator::InputError;
using toml_reading::Value;

// A case does the same every time, so its keys are no secret.
sva::Key key_named(const std::string& name) {
  return policies::ghost::sha256(emulator::text_bytes("test case " + name));
}

std::vector<std::string> guest_paths(Value node, const TestCase& test) {
  std::vector<std::string> paths = toml_reading::texts(node);
  for (const std::string& path : paths) {
    if (!test.files.contains(path)) throw InputError(fmt::format("[files] has no '{}'", path));
  }
  return paths;
}

std::vector<fs::path> host_paths(Value node, const TestCase& test) {
  std::vector<fs::path> paths;
  for (const std::string& path : guest_paths(node, test)) paths.push_back(test.files.at(path));
  return paths;
}

}  // namespace

void sign_files(Value table, TestCase& test) {
  std::vector<std::string> programs;
  keys::SigningOptions options = {.keys = {.application = key_named("application")}};
  toml_reading::read_table(
      table,
      {{"programs", [&](Value v) { programs = guest_paths(v, test); }},
       {"preloads", [&](Value v) { options.search.preloads = host_paths(v, test); }},
       {"libraries", [&](Value v) { options.search.libraries = host_paths(v, test); }},
       {"encrypt", [&](Value v) { options.encrypt = toml_reading::boolean(v); }}},
      [](const std::string& /*key*/) { return std::string(); });
  if (programs.empty()) throw InputError("this needs a list of programs");
  if (!test.settings.state.empty()) {
    throw InputError("this makes a machine key of its own, so it cannot go with 'state'");
  }

  const auto folder = std::make_shared<const ScratchFolder>();
  test.scratch = folder;
  test.settings.state = folder->path();
  const keys::MachineKey key = keys::StateFolder(folder->path()).keep(key_named("machine"));
  for (std::size_t i = 0; i < programs.size(); ++i) {
    fs::path& file = test.files.at(programs[i]);
    const fs::path copy = *folder / std::to_string(i);
    options.keys.code = key_named(programs[i]);
    write_file(copy, emulator::as_text(sign(keys::ElfFile(file), key, options).bytes));
    fs::permissions(copy, fs::status(file).permissions());
    file = copy;
  }
}

}  // namespace tools
