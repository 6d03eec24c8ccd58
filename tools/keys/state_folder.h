// The folder of `--state`: what a machine keeps from one run to the next. Failures throw
// InputError.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tools/keys/machine_key.h"

namespace tools {
class OptionParser;
}

namespace tools::keys {

void add_state_option(OptionParser& parser, std::filesystem::path& folder);

class StateFolder {
 public:
  // An empty path is the default, under $XDG_STATE_HOME.
  explicit StateFolder(std::filesystem::path folder);

  std::filesystem::path key_file() const { return folder_ / "machine-key"; }
  bool has_key() const;
  MachineKey key() const;
  // Never replaces a key. With `tpm`, the file holds it only as that TPM has sealed it.
  MachineKey keep(const sva::Key& secret,
                  const std::optional<std::string>& tpm = std::nullopt) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace tools::keys
