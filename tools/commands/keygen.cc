// sva-emu keygen [--tpm TCTI]
#include <fmt/core.h>

#include "emulator/input_error.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/keys/state_folder.h"
#include "tools/output.h"

namespace tools {

ExitStatus keygen_command(const Invocation& invocation) {
  std::filesystem::path folder;
  std::optional<std::string> tpm;
  bool show = false;
  OptionParser parser("sva-emu keygen",
                      "Makes the machine key, which signs programs and guards their keys.",
                      "It prints the key's fingerprint. An existing key is never replaced.");
  keys::add_state_option(parser, folder);
  parser.option("--tpm", "TCTI", "Seal the key in this TPM, such as device:/dev/tpmrm0",
                [&](const std::string& text) { tpm = text; });
  parser.flag("--show", "Only print the fingerprint of the key that there is", show);
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;
  if (show && tpm) throw emulator::InputError("--show cannot be combined with --tpm");

  const keys::StateFolder state(folder);
  const keys::MachineKey key = show ? state.key() : state.keep(keys::random_key(), tpm);
  if (!show) {
    say(fmt::format("wrote {}{}", state.key_file().string(), tpm ? ", sealed by the TPM" : ""));
  }
  print(key.fingerprint() + "\n");
  return ExitStatus::kClean;
}

}  // namespace tools
