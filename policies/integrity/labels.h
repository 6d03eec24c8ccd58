// The values of security.ima, and which of them vouch for a file.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sva/keys.h"

namespace policies::ima {

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

// What the key for VMI-HMAC is derived for.
inline constexpr std::string_view kKeyPurpose = "integrity: labels, version 1";

// As IMA writes a digest. Nothing for an algorithm that is unknown, or too weak to trust.
std::optional<Bytes> plain_label(std::string_view algorithm, ByteView digest);
// The same, with an HMAC of the plain label in the digest's place. Nothing if it is no such label.
std::optional<Bytes> keyed_label(const sva::Key& key, ByteView plain);

bool is_signature(ByteView label);
// Whether it is a signature of this digest, as `evmctl ima_sign` makes them, by this key in DER.
bool is_signed_by(const std::string& key, ByteView label, std::string_view algorithm,
                  ByteView digest);

}  // namespace policies::ima
