// The host's end of the trusted path.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace tools {

class TrustedTerminal {
 public:
  virtual ~TrustedTerminal() = default;

  virtual void show(std::string_view text) = 0;
  // Since the last call. It never waits.
  virtual std::string typed() = 0;
  // A struct winsize, or nothing.
  virtual std::string window_size() { return ""; }
};

// It is in raw mode for as long as it lives. Throws InputError.
std::shared_ptr<TrustedTerminal> open_trusted_terminal(const std::filesystem::path& device);

}  // namespace tools
