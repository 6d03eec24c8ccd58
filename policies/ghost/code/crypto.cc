#include "policies/ghost/code/crypto.h"

#include <openssl/evp.h>

#include <memory>
#include <stdexcept>

namespace policies::ghost {

Digest sha256(std::span<const std::byte> bytes) {
  static const EVP_MD* const kAlgorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  Digest digest;
  if (EVP_Digest(bytes.data(), bytes.size(), reinterpret_cast<unsigned char*>(digest.data()),
                 nullptr, kAlgorithm, nullptr) != 1) {
    throw std::runtime_error("libcrypto has no SHA-256");
  }
  return digest;
}

void apply_code_stream(const sva::Key& key, std::uint64_t address, std::span<std::byte> code) {
  constexpr std::size_t kBlock = 16;
  std::array<unsigned char, kBlock> counter = {};
  for (std::size_t i = 0; i < sizeof address; ++i) {
    counter[kBlock - 1 - i] = static_cast<unsigned char>(address / kBlock >> 8 * i);
  }
  const std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)> cipher(EVP_CIPHER_CTX_new(),
                                                                          EVP_CIPHER_CTX_free);
  const auto apply = [&](void* data, std::size_t size) {
    int done = 0;
    auto* const bytes = static_cast<unsigned char*>(data);
    return EVP_EncryptUpdate(cipher.get(), bytes, &done, bytes, static_cast<int>(size)) == 1;
  };
  std::array<std::byte, kBlock> skipped = {};
  if (EVP_EncryptInit_ex(cipher.get(), EVP_aes_256_ctr(), nullptr,
                         reinterpret_cast<const unsigned char*>(key.data()), counter.data()) != 1 ||
      !apply(skipped.data(), address % kBlock) || !apply(code.data(), code.size())) {
    throw std::runtime_error("libcrypto has no AES-256-CTR");
  }
}

}  // namespace policies::ghost
