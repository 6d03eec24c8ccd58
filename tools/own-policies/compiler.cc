#include "tools/own-policies/compiler.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <system_error>

#include "cpu-model/probe_module.h"
#include "emulator/input_error.h"
#include "tools/files.h"
#include "tools/text.h"

// From headers.S.
extern "C" const char kSvaHeaders[];

namespace tools {
namespace {

namespace fs = std::filesystem;
using emulator::InputError;

// The JIT reads the bitcode of no other.
constexpr const char* kCompiler = "clang++-19";

void write_headers(const fs::path& folder) {
  fs::create_directories(folder);
  for (const char* next = &kSvaHeaders[0]; *next != '\0';) {
    const std::string_view name = next;
    const std::string_view text = next + name.size() + 1;
    write_file(folder / name, text);
    next += name.size() + text.size() + 2;
  }
}

// Makes the compiler's messages name the user's file.
std::string line_marker(const std::string& path) {
  std::string literal;
  for (const char letter : for_terminal(path)) {
    if (letter == '"' || letter == '\\') literal += '\\';
    literal += letter;
  }
  return fmt::format("#line 1 \"{}\"\n", literal);
}

emulator::Bytes read_bytes(const fs::path& file) {
  const std::string text = read_file(file);
  const emulator::ByteView bytes = emulator::text_bytes(text);
  return {bytes.begin(), bytes.end()};
}

}  // namespace

bool run_compiler(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), kCompiler);
  std::vector<char*> words;
  for (std::string& word : arguments) words.push_back(word.data());
  words.push_back(nullptr);
  // Our stdin and stdout are the guest's console.
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&streams, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, kCompiler, &streams, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&streams);
  if (error != 0) {
    throw InputError(fmt::format("cannot run {}: {}; Debian has it in clang-19, and lld-19",
                                 kCompiler, std::generic_category().message(error)));
  }
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

CompiledPolicy compile_policy(const PolicySource& source, const std::string& suffix) {
  // Alone in its folder, since a recording could not do without whatever else it included.
  const ScratchFolder folder;
  write_headers(folder / "include" / "sva");
  write_file(folder / "policy", line_marker(source.path) + source.text);
  // The JIT has fused arithmetic where the native copy has none, and the two must agree.
  if (!run_compiler({"-std=c++20",
                     "-O2",
                     "-fPIC",
                     "-ffp-contract=off",
                     "-Wall",
                     "-Werror=return-type",
                     "-Werror=date-time",
                     "-isystem",
                     folder / "include",
                     "-MMD",
                     "-MP",
                     "-MF",
                     folder / "headers",
                     "-emit-llvm",
                     "-c",
                     "-x",
                     "c++",
                     folder / "policy",
                     "-o",
                     folder / "raw.bc"})) {
    throw InputError(fmt::format("the policy {} does not compile{}", source.path,
                                 source.text.find("#include \"") == std::string::npos
                                     ? ""
                                     : "; it cannot include headers of your own"));
  }
  // The list has a line that ends so for each header but the system's and ours.
  if (read_file(folder / "headers").ends_with(":\n")) {
    throw InputError(
        fmt::format("the policy {} includes a header of your own, which a recording could not keep",
                    source.path));
  }
  CompiledPolicy compiled = {
      .bitcode = cpu::with_own_symbols(read_bytes(folder / "raw.bc"), suffix), .library = {}};
  if (compiled.bitcode.empty()) {
    throw InputError(fmt::format("{} is not clang 19: its bitcode cannot be read", kCompiler));
  }
  write_file(folder / "policy.bc", emulator::as_text(compiled.bitcode));
  if (!run_compiler({"-O2", "-fPIC", "-shared", "-fuse-ld=lld", folder / "policy.bc", "-o",
                     folder / "policy.so"})) {
    throw InputError(fmt::format("the policy {} cannot be linked", source.path));
  }
  compiled.library = read_bytes(folder / "policy.so");
  return compiled;
}

}  // namespace tools
