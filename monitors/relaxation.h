// A departure from denying every violation, as a policy file asks for it.
#pragma once

#include <cstdint>
#include <string>

namespace monitors {

struct Relaxation {
  enum class Kind : std::uint8_t { kAudit, kOff, kException };

  std::string rule = {};
  Kind kind = Kind::kAudit;
  // An exception has one or both. Without a module, the symbol is one of the kernel's own.
  std::string symbol = {};  // "function", or "function+0x12" for one instruction
  std::string module = {};
  std::string reason = {};  // for people

  bool operator==(const Relaxation&) const = default;
};

}  // namespace monitors
