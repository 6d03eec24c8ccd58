// What a policy may ask of the machine key, which it never sees. Each answer is recorded, so a
// replay needs no key.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>

namespace sva {

using Key = std::array<std::byte, 32>;

struct ProgramKeys {
  Key application = {};
  Key code = {};  // of what `sva-emu sign --encrypt` hid

  bool operator==(const ProgramKeys&) const = default;
};

class Keys {
 public:
  virtual ~Keys() = default;

  // Nothing unless `sva-emu sign` made this envelope for this manifest, with this machine's key.
  virtual std::optional<ProgramKeys> open(std::span<const std::byte> manifest,
                                          std::span<const std::byte> envelope) = 0;
  // A key that lasts as long as the machine key, and differs for each purpose. Nothing if there is
  // no machine key. Do not let the guest choose the purpose.
  virtual std::optional<Key> derive(std::span<const std::byte> purpose) = 0;
};

}  // namespace sva
