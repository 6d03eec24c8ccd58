// Keeps a secret under a TPM 2.0's storage key. `tcti` is how tpm2-tss reaches the TPM, such as
// "device:/dev/tpmrm0". Failures throw InputError.
#pragma once

#include <string>

#include "emulator/bytes.h"
#include "sva/keys.h"

namespace tools::keys {

// What comes back is of use only to that TPM, which keeps nothing itself.
emulator::Bytes seal_in_tpm(const std::string& tcti, const sva::Key& secret);
sva::Key unseal_in_tpm(const std::string& tcti, emulator::ByteView sealed);

}  // namespace tools::keys
