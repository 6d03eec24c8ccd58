#include "tools/integrity/signatures.h"

#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <memory>

#include "emulator/input_error.h"
#include "tools/files.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
using emulator::InputError;

using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Source = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Context = std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)>;

Source source_of(std::string_view bytes) {
  return {BIO_new_mem_buf(bytes.data(), static_cast<int>(bytes.size())), BIO_free};
}

const unsigned char* raw(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

int no_passphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) {
  return -1;
}

Key key_in(X509* parsed) {
  const Certificate certificate(parsed, X509_free);
  return {certificate ? X509_get_pubkey(certificate.get()) : nullptr, EVP_PKEY_free};
}

Key public_key_in(std::string_view bytes) {
  Key key(d2i_PUBKEY_bio(source_of(bytes).get(), nullptr), EVP_PKEY_free);
  if (!key) key.reset(PEM_read_bio_PUBKEY(source_of(bytes).get(), nullptr, no_passphrase, nullptr));
  if (!key) key = key_in(d2i_X509_bio(source_of(bytes).get(), nullptr));
  if (!key)
    key = key_in(PEM_read_bio_X509(source_of(bytes).get(), nullptr, no_passphrase, nullptr));
  return key;
}

const EVP_MD* digest_for(const Key& key) {
  return EVP_PKEY_is_a(key.get(), "ED25519") == 1 ? nullptr : EVP_sha256();
}

}  // namespace

std::string read_public_key(const fs::path& file) {
  const std::string bytes = read_file(file);
  if (bytes.find("PRIVATE KEY-----") != std::string::npos) {
    throw InputError(fmt::format(
        "{0} holds a private key; give only the public one, from `openssl pkey -pubout -in {0}`",
        file.string()));
  }
  const Key key = public_key_in(bytes);
  const int size = key ? i2d_PUBKEY(key.get(), nullptr) : 0;
  if (size <= 0) {
    throw InputError(fmt::format("{} is neither a public key nor a certificate", file.string()));
  }
  std::string encoded(size, '\0');
  auto* end = reinterpret_cast<unsigned char*>(encoded.data());
  i2d_PUBKEY(key.get(), &end);
  return encoded;
}

fs::path signature_file_of(const fs::path& file) {
  return file.string() + ".sig";
}

std::string signature_of(std::string_view contents, const fs::path& private_key) {
  const std::string bytes = read_file(private_key);
  const Key key(PEM_read_bio_PrivateKey(source_of(bytes).get(), nullptr, no_passphrase, nullptr),
                EVP_PKEY_free);
  if (!key) {
    throw InputError(
        fmt::format("{} is not a private key in PEM, without a passphrase", private_key.string()));
  }
  const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  std::string signature(EVP_PKEY_get_size(key.get()), '\0');
  std::size_t size = signature.size();
  if (EVP_DigestSignInit(context.get(), nullptr, digest_for(key), nullptr, key.get()) != 1 ||
      EVP_DigestSign(context.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                     raw(contents), contents.size()) != 1) {
    throw InputError(fmt::format("{} is no Ed25519, RSA or ECDSA key", private_key.string()));
  }
  signature.resize(size);
  return signature;
}

bool is_signature_of(std::string_view contents, std::string_view signature,
                     std::string_view public_key) {
  const Key key = public_key_in(public_key);
  const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  return key &&
         EVP_DigestVerifyInit(context.get(), nullptr, digest_for(key), nullptr, key.get()) == 1 &&
         EVP_DigestVerify(context.get(), raw(signature), signature.size(), raw(contents),
                          contents.size()) == 1;
}

}  // namespace tools
