// The secret from which all of a machine's lasting keys come. It never leaves this class, except to
// the state folder or a TPM.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "emulator/bytes.h"
#include "sva/keys.h"

namespace tools::keys {

sva::Key random_key();

class MachineKey {
 public:
  static constexpr std::uint32_t kEnvelopeSize = 176;

  explicit MachineKey(const sva::Key& secret) : secret_(secret) {}
  MachineKey(const MachineKey&) = default;
  MachineKey& operator=(const MachineKey&) = default;
  ~MachineKey();

  // Of the public half of the signing key. It is no secret.
  std::string fingerprint() const;
  static std::optional<std::string> fingerprint_in(emulator::ByteView envelope);

  // Encrypts the keys, and signs them together with the manifest.
  emulator::Bytes envelope(emulator::ByteView manifest, const sva::ProgramKeys& keys) const;
  std::optional<sva::ProgramKeys> open(emulator::ByteView manifest,
                                       emulator::ByteView envelope) const;

  sva::Key application_key(std::string_view name) const;
  sva::Key policy_key(emulator::ByteView purpose) const;

 private:
  sva::Key secret_;
};

}  // namespace tools::keys
