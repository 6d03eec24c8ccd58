// sva-emu label PATH...
#include <fmt/core.h>

#include "emulator/input_error.h"
#include "policies/integrity/labels.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/integrity/allowlist.h"
#include "tools/integrity/request.h"
#include "tools/integrity/sources.h"
#include "tools/keys/state_folder.h"
#include "tools/output.h"

namespace tools {
namespace {

namespace ima = policies::ima;

// As setfattr reads a name.
std::string escaped(std::string_view name) {
  std::string text;
  for (const unsigned char letter : name) {
    text += letter < ' ' || letter == '\\' || letter == '\x7f'
                ? fmt::format("\\{:03o}", letter)
                : std::string(1, static_cast<char>(letter));
  }
  return text;
}

}  // namespace

ExitStatus label_command(const Invocation& invocation) {
  std::vector<std::string> paths;
  std::filesystem::path state;
  sva::Algorithm algorithm = sva::Algorithm::kSha256;
  OptionParser parser("sva-emu label", "Prints the security.ima that --ima-hmac wants on files.",
                      "The output is for `setfattr --restore`. The files are not changed.");
  parser.operands("PATH", "Files, or folders with all that is below them", paths);
  parser.option("--digest", "NAME", "sha256 (default), sha1 or sha512",
                [&](const std::string& text) { algorithm = parse_algorithm(text); });
  keys::add_state_option(parser, state);
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;
  if (paths.empty()) throw emulator::InputError("name a file or a folder");

  const sva::Key key = ima_secret_in(state);
  std::string dump;
  for (const std::string& path : paths) {
    for (const std::filesystem::path& file : regular_files_in(path)) {
      const ima::Bytes plain =
          ima::plain_label(name_of(algorithm), hash_file(file, algorithm)).value_or(ima::Bytes());
      dump += fmt::format("# file: {}\nsecurity.ima=0x{}\n\n", escaped(file.string()),
                          in_hex(ima::keyed_label(key, plain).value_or(ima::Bytes())));
    }
  }
  print(dump);
  return ExitStatus::kClean;
}

}  // namespace tools
