#include "tools/keys/machine_key.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>

#include <array>
#include <bit>
#include <cstddef>
#include <memory>
#include <stdexcept>

#include "emulator/sha256.h"
#include "policies/ghost/code/crypto.h"

namespace tools::keys {
namespace {

using emulator::Bytes;
using emulator::bytes_of;
using emulator::ByteView;
using policies::ghost::Digest;
using policies::ghost::sha256;

template <std::size_t Size>
using Octets = std::array<unsigned char, Size>;
template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

struct Envelope {
  Octets<32> signer = {};  // Ed25519
  Octets<16> tag = {};     // AES-256-SIV
  Octets<sizeof(sva::ProgramKeys)> keys = {};
  Octets<64> signature = {};
};
static_assert(sizeof(Envelope) == MachineKey::kEnvelopeSize);

void require(bool worked) {
  if (!worked) throw std::runtime_error("libcrypto failed in an operation on the machine key");
}

const unsigned char* octets(const void* data) {
  return static_cast<const unsigned char*>(data);
}

// HKDF-SHA-256. No label is the start of another.
template <typename Result>
Result derive(const sva::Key& secret, std::string_view label, ByteView detail = {}) {
  const Owned<EVP_PKEY_CTX> context(EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, nullptr), EVP_PKEY_CTX_free);
  Bytes information;
  emulator::append(information, emulator::text_bytes(label));
  emulator::append(information, sha256(detail));
  Result result = {};
  std::size_t size = result.size();
  require(context && EVP_PKEY_derive_init(context.get()) == 1 &&
          EVP_PKEY_CTX_set_hkdf_md(context.get(), EVP_sha256()) == 1 &&
          EVP_PKEY_CTX_set1_hkdf_key(context.get(), octets(secret.data()), sizeof secret) == 1 &&
          EVP_PKEY_CTX_add1_hkdf_info(context.get(), octets(information.data()),
                                      static_cast<int>(information.size())) == 1 &&
          EVP_PKEY_derive(context.get(), reinterpret_cast<unsigned char*>(result.data()), &size) ==
              1);
  return result;
}

Owned<EVP_PKEY> signing_key(const sva::Key& secret) {
  const auto seed = derive<Octets<32>>(secret, "sva-emu 1 signing");
  Owned<EVP_PKEY> key(
      EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, seed.data(), seed.size()),
      EVP_PKEY_free);
  require(key != nullptr);
  return key;
}

Octets<32> public_half(const Owned<EVP_PKEY>& key) {
  Octets<32> half = {};
  std::size_t size = half.size();
  require(EVP_PKEY_get_raw_public_key(key.get(), half.data(), &size) == 1);
  return half;
}

std::string fingerprint_of(const Octets<32>& signer) {
  return emulator::Sha256::of(bytes_of(signer)).substr(0, 16);
}

Bytes signed_part(const Digest& manifest, const Envelope& envelope) {
  Bytes message(manifest.begin(), manifest.end());
  emulator::append(message, bytes_of(envelope).first(offsetof(Envelope, signature)));
  return message;
}

enum class Direction : std::uint8_t { kUnwrap = 0, kWrap = 1 };

// In place. False if the tag does not fit.
bool wrap(const sva::Key& secret, Direction direction, const Digest& manifest, Envelope& envelope) {
  const auto key = derive<Octets<64>>(secret, "sva-emu 1 wrapping");
  const Owned<EVP_CIPHER> siv(EVP_CIPHER_fetch(nullptr, "AES-256-SIV", nullptr), EVP_CIPHER_free);
  const Owned<EVP_CIPHER_CTX> owned(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  EVP_CIPHER_CTX* const context = owned.get();
  const auto move_tag = [&](int how) {
    return EVP_CIPHER_CTX_ctrl(context, how, sizeof envelope.tag, envelope.tag.data()) == 1;
  };
  require(siv && context != nullptr &&
          EVP_CipherInit_ex(context, siv.get(), nullptr, key.data(), nullptr,
                            static_cast<int>(direction)) == 1);
  const auto input = envelope.keys;
  int size = 0;
  return (direction == Direction::kWrap || move_tag(EVP_CTRL_AEAD_SET_TAG)) &&
         EVP_CipherUpdate(context, nullptr, &size, octets(manifest.data()), sizeof manifest) == 1 &&
         EVP_CipherUpdate(context, envelope.keys.data(), &size, input.data(), sizeof input) == 1 &&
         EVP_CipherFinal_ex(context, envelope.keys.data(), &size) == 1 &&
         (direction == Direction::kUnwrap || move_tag(EVP_CTRL_AEAD_GET_TAG));
}

}  // namespace

sva::Key random_key() {
  sva::Key key;
  require(RAND_priv_bytes(reinterpret_cast<unsigned char*>(key.data()), sizeof key) == 1);
  return key;
}

MachineKey::~MachineKey() {
  OPENSSL_cleanse(secret_.data(), secret_.size());
}

std::string MachineKey::fingerprint() const {
  return fingerprint_of(public_half(signing_key(secret_)));
}

std::optional<std::string> MachineKey::fingerprint_in(ByteView envelope) {
  const auto parts = emulator::read_at<Envelope>(envelope, 0);
  return parts ? std::optional(fingerprint_of(parts->signer)) : std::nullopt;
}

Bytes MachineKey::envelope(ByteView manifest, const sva::ProgramKeys& keys) const {
  const Owned<EVP_PKEY> signer = signing_key(secret_);
  const Digest digest = sha256(manifest);
  Envelope envelope = {.signer = public_half(signer),
                       .keys = std::bit_cast<decltype(Envelope::keys)>(keys)};
  require(wrap(secret_, Direction::kWrap, digest, envelope));

  const Bytes message = signed_part(digest, envelope);
  const Owned<EVP_MD_CTX> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  std::size_t size = envelope.signature.size();
  require(context &&
          EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, signer.get()) == 1 &&
          EVP_DigestSign(context.get(), envelope.signature.data(), &size, octets(message.data()),
                         message.size()) == 1);
  const ByteView bytes = bytes_of(envelope);
  return {bytes.begin(), bytes.end()};
}

std::optional<sva::ProgramKeys> MachineKey::open(ByteView manifest, ByteView envelope) const {
  if (envelope.size() != kEnvelopeSize) return std::nullopt;
  Envelope parts = emulator::read_at<Envelope>(envelope, 0).value();
  const Owned<EVP_PKEY> signer = signing_key(secret_);
  const Digest digest = sha256(manifest);
  const Bytes message = signed_part(digest, parts);
  const Owned<EVP_MD_CTX> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  require(context &&
          EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, signer.get()) == 1);
  if (EVP_DigestVerify(context.get(), parts.signature.data(), parts.signature.size(),
                       octets(message.data()), message.size()) != 1 ||
      !wrap(secret_, Direction::kUnwrap, digest, parts)) {
    return std::nullopt;
  }
  return std::bit_cast<sva::ProgramKeys>(parts.keys);
}

sva::Key MachineKey::application_key(std::string_view name) const {
  return derive<sva::Key>(secret_, "sva-emu 1 application", emulator::text_bytes(name));
}

sva::Key MachineKey::policy_key(ByteView purpose) const {
  return derive<sva::Key>(secret_, "sva-emu 1 policy", purpose);
}

}  // namespace tools::keys
