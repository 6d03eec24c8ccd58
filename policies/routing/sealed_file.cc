#include "policies/routing/sealed_file.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include <memory>
#include <sstream>
#include <stdexcept>

namespace policies::routing {
namespace {

// Then come the tag, and the nonce and the contents in cipher.
constexpr std::string_view kMagic = "SVA-PRIVATE 1\n\n\n";
constexpr std::size_t kTagSize = 16;
constexpr std::string_view kAbsent = "absent";
static_assert(kMagic.size() + kTagSize + sizeof(Nonce) == kImageOverhead);

unsigned char* raw(std::string& text) {
  return reinterpret_cast<unsigned char*>(text.data());
}

// In place. `tag` is a result of encrypting, and an argument of decrypting.
bool run_cipher(const sva::Key& key, std::string& text, std::string& tag, bool encrypts) {
  std::array<unsigned char, SHA512_DIGEST_LENGTH> both_keys = {};
  SHA512(reinterpret_cast<const unsigned char*>(key.data()), key.size(), both_keys.data());
  const std::unique_ptr<EVP_CIPHER, decltype(&EVP_CIPHER_free)> cipher(
      EVP_CIPHER_fetch(nullptr, "AES-256-SIV", nullptr), EVP_CIPHER_free);
  const std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> owned(EVP_CIPHER_CTX_new(),
                                                                              EVP_CIPHER_CTX_free);
  EVP_CIPHER_CTX* context = owned.get();
  if (!cipher || !owned ||
      EVP_CipherInit_ex(context, cipher.get(), nullptr, both_keys.data(), nullptr,
                        encrypts ? 1 : 0) != 1) {
    throw std::runtime_error("OpenSSL has no AES-256-SIV");
  }
  int size = 0;
  return (encrypts ||
          EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, kTagSize, raw(tag)) == 1) &&
         EVP_CipherUpdate(context, raw(text), &size, raw(text), static_cast<int>(text.size())) ==
             1 &&
         EVP_CipherFinal_ex(context, raw(text), &size) == 1 &&
         (!encrypts ||
          EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, kTagSize, raw(tag)) == 1);
}

}  // namespace

std::string seal(const sva::Key& key, const Nonce& nonce, std::string_view contents) {
  std::string text(reinterpret_cast<const char*>(nonce.data()), nonce.size());
  text += contents;
  std::string tag(kTagSize, '\0');
  if (!run_cipher(key, text, tag, /*encrypts=*/true)) throw std::runtime_error("AES-SIV failed");
  return std::string(kMagic) + tag + text;
}

std::optional<std::string> unseal(const sva::Key& key, std::string_view image) {
  if (image.size() < kImageOverhead || !image.starts_with(kMagic)) return std::nullopt;
  std::string tag(image.substr(kMagic.size(), kTagSize));
  std::string text(image.substr(kMagic.size() + kTagSize));
  if (!run_cipher(key, text, tag, /*encrypts=*/false)) return std::nullopt;
  return text.substr(sizeof(Nonce));
}

std::string digest_of(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest = {};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  std::string hex;
  for (const unsigned byte : digest) hex += {kDigits[byte / 16], kDigits[byte % 16]};
  return hex;
}

Version Version::of(std::string_view image, std::uint64_t offset) {
  return {.offset = offset, .size = image.size(), .digest = digest_of(image)};
}

std::optional<Record> Record::parse(std::string_view text) {
  constexpr std::uint64_t kFarthest = std::uint64_t{1} << 40;
  Record record = {.may_be_absent = text.empty()};
  std::istringstream words{std::string(text)};
  for (Version version; words >> version.digest;) {
    if (version.digest == kAbsent) {
      record.may_be_absent = true;
    } else if (words >> version.offset >> version.size && version.offset < kFarthest &&
               version.size - kImageOverhead <= kLargestFile) {
      record.versions.push_back(version);
    } else {
      return std::nullopt;
    }
  }
  return record.versions.empty() && !text.empty() ? std::nullopt : std::optional(record);
}

std::string Record::text() const {
  std::string lines;
  for (const auto& [offset, size, digest] : versions) {
    lines += digest + " " + std::to_string(offset) + " " + std::to_string(size) + "\n";
  }
  if (may_be_absent && !versions.empty()) lines.append(kAbsent).append("\n");
  return lines;
}

}  // namespace policies::routing
