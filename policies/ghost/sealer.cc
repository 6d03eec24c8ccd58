#include "policies/ghost/sealer.h"

#include <openssl/evp.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace policies::ghost {
namespace {

void require(int status) {
  if (status != 1) throw std::runtime_error("OpenSSL could not run AES-256-GCM");
}

}  // namespace

Sealer::Sealer(const std::array<std::byte, 32>& key)
    : cipher_(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free) {
  require(EVP_CipherInit_ex(cipher_.get(), EVP_aes_256_gcm(), nullptr,
                            reinterpret_cast<const unsigned char*>(key.data()), nullptr, 1));
}

Seal Sealer::seal(PageBytes& page, std::uint64_t secret_size) {
  Seal seal = {.number = ++numbers_used_, .secret_size = secret_size};
  run(page, seal, /*encrypts=*/true);
  return seal;
}

void Sealer::reseal(PageBytes& page, const Seal& seal) {
  Seal again = seal;
  run(page, again, /*encrypts=*/true);
  // A debugger may have changed it, and two texts under one number would give both away.
  if (again != seal) page = {};
}

bool Sealer::open(PageBytes& page, const Seal& seal) {
  Seal expected = seal;
  return run(page, expected, /*encrypts=*/false);
}

void Sealer::fill_with_random(std::span<std::byte> bytes) {
  std::ranges::fill(bytes, std::byte{0});
  Seal stream = {.number = ++numbers_used_, .secret_size = bytes.size()};
  run(bytes, stream, /*encrypts=*/true);
}

bool Sealer::run(std::span<std::byte> bytes, Seal& seal, bool encrypts) {
  EVP_CIPHER_CTX* cipher = cipher_.get();
  std::array<unsigned char, 12> nonce = {};
  std::memcpy(nonce.data(), &seal.number, sizeof seal.number);
  require(EVP_CipherInit_ex(cipher, nullptr, nullptr, nullptr, nonce.data(), encrypts ? 1 : 0));
  auto* data = reinterpret_cast<unsigned char*>(bytes.data());
  const int secret = static_cast<int>(std::min(seal.secret_size, bytes.size()));
  const int tag_size = static_cast<int>(seal.tag.size());
  int done = 0;
  require(EVP_CipherUpdate(cipher, nullptr, &done, data + secret,
                           static_cast<int>(bytes.size()) - secret));
  require(EVP_CipherUpdate(cipher, data, &done, data, secret));
  if (!encrypts) {
    require(EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, tag_size, seal.tag.data()));
    return EVP_CipherFinal_ex(cipher, data, &done) == 1;
  }
  require(EVP_CipherFinal_ex(cipher, data, &done));
  require(EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, tag_size, seal.tag.data()));
  return true;
}

}  // namespace policies::ghost
