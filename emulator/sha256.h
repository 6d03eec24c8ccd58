// Names contents where a guest or a stranger could profit from a collision.
#pragma once

#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>
#include <memory>
#include <stdexcept>
#include <string>

#include "emulator/bytes.h"

namespace emulator {

class Sha256 {
 public:
  Sha256() {
    if (!context_ || EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) != 1) {
      throw std::runtime_error("libcrypto has no SHA-256");
    }
  }

  static std::string of(ByteView data) {
    Sha256 hash;
    hash.add(data);
    return hash.finish();
  }

  void add(ByteView data) { EVP_DigestUpdate(context_.get(), data.data(), data.size()); }

  // In hex.
  std::string finish() {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> digest = {};
    EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr);
    std::string hex;
    for (const unsigned char byte : digest) {
      hex += fmt::format("{:02x}", byte);
    }
    return hex;
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

}  // namespace emulator
