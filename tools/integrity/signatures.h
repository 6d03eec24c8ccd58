// Signatures of whole files, as OpenSSL's own commands make and check them: Ed25519, or RSA or
// ECDSA over SHA-256. Failures throw InputError.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tools {

// From a public key or a certificate, in PEM or DER. The result is the key in DER.
std::string read_public_key(const std::filesystem::path& file);

std::filesystem::path signature_file_of(const std::filesystem::path& file);
std::string signature_of(std::string_view contents, const std::filesystem::path& private_key);
bool is_signature_of(std::string_view contents, std::string_view signature,
                     std::string_view public_key);

}  // namespace tools
