#include "tools/keys/tpm.h"

#include <fmt/core.h>
#include <openssl/crypto.h>
#include <tss2/tss2_esys.h>
#include <tss2/tss2_mu.h>
#include <tss2/tss2_rc.h>
#include <tss2/tss2_tctildr.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

#include "emulator/input_error.h"

namespace tools::keys {
namespace {

constexpr TPMA_OBJECT kStaysInThisTpm =
    TPMA_OBJECT_FIXEDTPM | TPMA_OBJECT_FIXEDPARENT | TPMA_OBJECT_USERWITHAUTH | TPMA_OBJECT_NODA;

template <typename T>
using Answer = std::unique_ptr<T, decltype([](T* answer) { Esys_Free(answer); })>;

// The TPM derives the same key from this each time.
TPM2B_PUBLIC storage_key_template() {
  TPM2B_PUBLIC key = {};
  key.publicArea.type = TPM2_ALG_ECC;
  key.publicArea.nameAlg = TPM2_ALG_SHA256;
  key.publicArea.objectAttributes = kStaysInThisTpm | TPMA_OBJECT_SENSITIVEDATAORIGIN |
                                    TPMA_OBJECT_RESTRICTED | TPMA_OBJECT_DECRYPT;
  key.publicArea.parameters.eccDetail = {
      .symmetric = {.algorithm = TPM2_ALG_AES, .keyBits = {.aes = 128}, .mode = {TPM2_ALG_CFB}},
      .scheme = {.scheme = TPM2_ALG_NULL, .details = {}},
      .curveID = TPM2_ECC_NIST_P256,
      .kdf = {.scheme = TPM2_ALG_NULL, .details = {}}};
  return key;
}

class Tpm {
 public:
  explicit Tpm(std::string tcti) : name_(std::move(tcti)) {}
  Tpm(const Tpm&) = delete;
  Tpm& operator=(const Tpm&) = delete;

  // A TPM has room for only a few objects, and keeps them until it is told otherwise.
  ~Tpm() {
    for (const ESYS_TR handle : handles_) Esys_FlushContext(context_, handle);
    if (context_ != nullptr) Esys_Finalize(&context_);
    if (connection_ != nullptr) Tss2_TctiLdr_Finalize(&connection_);
  }

  void connect() {
    // Given no name, tpm2-tss would try devices and network ports in turn.
    if (name_.empty() || name_.starts_with(':')) {
      throw emulator::InputError("a TPM is named like device:/dev/tpmrm0");
    }
    setenv("TSS2_LOG", "all+none", /*replace=*/0);
    check(Tss2_TctiLdr_Initialize(name_.c_str(), &connection_), "cannot be reached");
    check(Esys_Initialize(&context_, connection_, nullptr), "cannot be reached");

    const TPM2B_SENSITIVE_CREATE no_password = {};
    const TPM2B_PUBLIC wanted = storage_key_template();
    const TPML_PCR_SELECTION no_registers = {};
    check(Esys_CreatePrimary(context_, ESYS_TR_RH_OWNER, ESYS_TR_PASSWORD, ESYS_TR_NONE,
                             ESYS_TR_NONE, &no_password, &wanted, nullptr, &no_registers,
                             &storage_key_, nullptr, nullptr, nullptr, nullptr),
          "gives no storage key");
    handles_.push_back(storage_key_);

    // Salted, so that the secret is encrypted on its way to and from the chip.
    const TPMT_SYM_DEF cipher = {
        .algorithm = TPM2_ALG_AES, .keyBits = {.aes = 128}, .mode = {TPM2_ALG_CFB}};
    check(Esys_StartAuthSession(context_, storage_key_, ESYS_TR_NONE, ESYS_TR_NONE, ESYS_TR_NONE,
                                ESYS_TR_NONE, nullptr, TPM2_SE_HMAC, &cipher, TPM2_ALG_SHA256,
                                &session_),
          "starts no session");
    handles_.push_back(session_);
  }

  emulator::Bytes seal(const sva::Key& secret) {
    TPM2B_SENSITIVE_CREATE contents = {};
    contents.sensitive.data.size = sizeof secret;
    std::memcpy(contents.sensitive.data.buffer, secret.data(), sizeof secret);
    TPM2B_PUBLIC wanted = {};
    wanted.publicArea.type = TPM2_ALG_KEYEDHASH;
    wanted.publicArea.nameAlg = TPM2_ALG_SHA256;
    wanted.publicArea.objectAttributes = kStaysInThisTpm;
    wanted.publicArea.parameters.keyedHashDetail.scheme.scheme = TPM2_ALG_NULL;
    const TPML_PCR_SELECTION no_registers = {};
    TPM2B_PRIVATE* hidden = nullptr;
    TPM2B_PUBLIC* shown = nullptr;
    encrypt(TPMA_SESSION_DECRYPT);
    check(Esys_Create(context_, storage_key_, session_, ESYS_TR_NONE, ESYS_TR_NONE, &contents,
                      &wanted, nullptr, &no_registers, &hidden, &shown, nullptr, nullptr, nullptr),
          "does not seal the key");
    const Answer<TPM2B_PRIVATE> own_hidden(hidden);
    const Answer<TPM2B_PUBLIC> own_shown(shown);

    emulator::Bytes sealed(sizeof *shown + sizeof *hidden);
    auto* const out = reinterpret_cast<std::uint8_t*>(sealed.data());
    std::size_t size = 0;
    check(Tss2_MU_TPM2B_PUBLIC_Marshal(shown, out, sealed.size(), &size), "answers badly");
    check(Tss2_MU_TPM2B_PRIVATE_Marshal(hidden, out, sealed.size(), &size), "answers badly");
    sealed.resize(size);
    return sealed;
  }

  sva::Key unseal(emulator::ByteView sealed) {
    constexpr std::string_view kRefuses = "does not unseal the machine key";
    TPM2B_PUBLIC shown = {};
    TPM2B_PRIVATE hidden = {};
    const auto* const in = reinterpret_cast<const std::uint8_t*>(sealed.data());
    std::size_t offset = 0;
    check(Tss2_MU_TPM2B_PUBLIC_Unmarshal(in, sealed.size(), &offset, &shown), kRefuses);
    check(Tss2_MU_TPM2B_PRIVATE_Unmarshal(in, sealed.size(), &offset, &hidden), kRefuses);
    ESYS_TR object = ESYS_TR_NONE;
    check(Esys_Load(context_, storage_key_, ESYS_TR_PASSWORD, ESYS_TR_NONE, ESYS_TR_NONE, &hidden,
                    &shown, &object),
          kRefuses);
    handles_.push_back(object);

    TPM2B_SENSITIVE_DATA* data = nullptr;
    encrypt(TPMA_SESSION_ENCRYPT);
    check(Esys_Unseal(context_, object, session_, ESYS_TR_NONE, ESYS_TR_NONE, &data), kRefuses);
    const Answer<TPM2B_SENSITIVE_DATA> own_data(data);
    sva::Key secret;
    check(data->size == sizeof secret ? TSS2_RC_SUCCESS : TSS2_ESYS_RC_BAD_SIZE, kRefuses);
    std::memcpy(secret.data(), data->buffer, sizeof secret);
    OPENSSL_cleanse(data, sizeof *data);
    return secret;
  }

 private:
  void check(TSS2_RC result, std::string_view problem) const {
    if (result == TSS2_RC_SUCCESS) return;
    throw emulator::InputError(
        fmt::format("the TPM at {} {} ({})", name_, problem, Tss2_RC_Decode(result)));
  }

  void encrypt(TPMA_SESSION direction) {
    check(Esys_TRSess_SetAttributes(context_, session_, direction | TPMA_SESSION_CONTINUESESSION,
                                    0xff),
          "starts no session");
  }

  std::string name_;
  TSS2_TCTI_CONTEXT* connection_ = nullptr;
  ESYS_CONTEXT* context_ = nullptr;
  ESYS_TR storage_key_ = ESYS_TR_NONE;
  ESYS_TR session_ = ESYS_TR_NONE;
  std::vector<ESYS_TR> handles_;
};

}  // namespace

emulator::Bytes seal_in_tpm(const std::string& tcti, const sva::Key& secret) {
  Tpm tpm(tcti);
  tpm.connect();
  return tpm.seal(secret);
}

sva::Key unseal_in_tpm(const std::string& tcti, emulator::ByteView sealed) {
  Tpm tpm(tcti);
  tpm.connect();
  return tpm.unseal(sealed);
}

}  // namespace tools::keys
