#include "policies/integrity/labels.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/x509.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

namespace policies::ima {
namespace {

// A label's first byte.
constexpr std::byte kSha1Digest{1};
constexpr std::byte kSignature{3};
constexpr std::byte kNamedDigest{4};

// Its type, version, algorithm, key's id and size come before a signature.
constexpr std::byte kSignatureVersion{2};
constexpr std::size_t kSignatureHeader = 9;

struct Algorithm {
  std::string_view name;
  std::byte number;  // in Linux's ABI
  std::size_t size;
  const EVP_MD* (*function)();
};

constexpr std::array<Algorithm, 5> kAlgorithms = {{{"sha1", std::byte{2}, 20, EVP_sha1},
                                                   {"sha256", std::byte{4}, 32, EVP_sha256},
                                                   {"sha384", std::byte{5}, 48, EVP_sha384},
                                                   {"sha512", std::byte{6}, 64, EVP_sha512},
                                                   {"sha224", std::byte{7}, 28, EVP_sha224}}};

const Algorithm* find(std::string_view name, ByteView digest) {
  const auto* found = std::ranges::find(kAlgorithms, name, &Algorithm::name);
  return found != kAlgorithms.end() && found->size == digest.size() ? found : nullptr;
}

Bytes header_of(const Algorithm& algorithm) {
  return algorithm.name == "sha1" ? Bytes{kSha1Digest} : Bytes{kNamedDigest, algorithm.number};
}

const unsigned char* raw(ByteView bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

}  // namespace

std::optional<Bytes> plain_label(std::string_view algorithm, ByteView digest) {
  const Algorithm* known = find(algorithm, digest);
  if (known == nullptr) {
    return std::nullopt;
  }
  Bytes label = header_of(*known);
  label.insert(label.end(), digest.begin(), digest.end());
  return label;
}

std::optional<Bytes> keyed_label(const sva::Key& key, ByteView plain) {
  for (const Algorithm& algorithm : kAlgorithms) {
    Bytes label = header_of(algorithm);
    const std::size_t header = label.size();
    if (plain.size() == header + algorithm.size && std::ranges::equal(label, plain.first(header))) {
      label.resize(plain.size());
      if (HMAC(algorithm.function(), key.data(), static_cast<int>(key.size()), raw(plain),
               plain.size(), reinterpret_cast<unsigned char*>(&label[header]),
               nullptr) != nullptr) {
        return label;
      }
    }
  }
  return std::nullopt;
}

bool is_signature(ByteView label) {
  return !label.empty() && label[0] == kSignature;
}

bool is_signed_by(const std::string& key, ByteView label, std::string_view algorithm,
                  ByteView digest) {
  const Algorithm* known = find(algorithm, digest);
  if (known == nullptr || label.size() <= kSignatureHeader || label[0] != kSignature ||
      label[1] != kSignatureVersion || label[2] != known->number) {
    return false;
  }
  const ByteView signature = label.subspan(kSignatureHeader);
  const unsigned char* encoded = raw(std::as_bytes(std::span(key)));
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> decoded(
      d2i_PUBKEY(nullptr, &encoded, std::ssize(key)), EVP_PKEY_free);
  const std::unique_ptr<EVP_PKEY_CTX, decltype(&EVP_PKEY_CTX_free)> context(
      decoded ? EVP_PKEY_CTX_new(decoded.get(), nullptr) : nullptr, EVP_PKEY_CTX_free);
  return (std::to_integer<std::size_t>(label[7]) << 8U | std::to_integer<std::size_t>(label[8])) ==
             signature.size() &&
         context && EVP_PKEY_verify_init(context.get()) == 1 &&
         EVP_PKEY_CTX_set_signature_md(context.get(), known->function()) == 1 &&
         EVP_PKEY_verify(context.get(), raw(signature), signature.size(), raw(digest),
                         digest.size()) == 1;
}

}  // namespace policies::ima
