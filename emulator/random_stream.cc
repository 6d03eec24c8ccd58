#include "emulator/random_stream.h"

#include <openssl/evp.h>

#include <cstring>
#include <memory>
#include <stdexcept>

namespace emulator {

std::uint8_t RandomStream::next() {
  const std::uint64_t needed = position_ / chunk_.size();
  if (chunk_number_ != needed) {
    generate(needed);
  }
  return chunk_[position_++ % chunk_.size()];
}

void RandomStream::generate(std::uint64_t chunk_number) {
  // Each chunk has its own nonce, so any position can be reached at once.
  std::array<std::uint8_t, 16> counter_and_nonce = {};
  std::memcpy(&counter_and_nonce[8], &chunk_number, sizeof chunk_number);

  const std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> cipher(EVP_CIPHER_CTX_new(),
                                                                               EVP_CIPHER_CTX_free);
  chunk_.fill(0);
  int size = static_cast<int>(chunk_.size());
  if (!cipher ||
      EVP_EncryptInit(cipher.get(), EVP_chacha20(), seed_.bytes.data(), counter_and_nonce.data()) !=
          1 ||
      EVP_EncryptUpdate(cipher.get(), chunk_.data(), &size, chunk_.data(), size) != 1) {
    throw std::runtime_error("libcrypto could not run ChaCha20");
  }
  chunk_number_ = chunk_number;
}

void RandomStream::visit(cpu::StateVisitor& visitor) {
  visitor.field("seed", seed_);
  visitor.field("position", position_);
  if (visitor.loading()) {
    chunk_number_.reset();
  }
}

}  // namespace emulator
