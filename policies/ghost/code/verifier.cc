#include "policies/ghost/code/verifier.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "guest-images/sva/ghost_abi.h"
#include "sva/state.h"

namespace policies::ghost {
namespace {

using sva::kPageSize;

// Far more than a loader does before a program's entry.
constexpr std::size_t kLongestPast = 1U << 15U;

Manifest manifest_in(std::span<const std::byte> stored) {
  const std::optional<Signature> signature = Signature::parse(stored);
  std::optional<Manifest> manifest =
      signature ? Manifest::parse(signature->manifest) : std::nullopt;
  if (!manifest) throw std::runtime_error("the manifest of a trusted program is damaged");
  return std::move(*manifest);
}

std::uint64_t word_at(std::span<const std::byte> bytes, std::uint64_t offset) {
  std::uint64_t word = 0;
  std::memcpy(&word, &bytes[offset], sizeof word);
  return word;
}

}  // namespace

TrustedCode::TrustedCode(sva::Keys& keys, std::span<const std::byte> vdso) : keys_(keys) {
  for (; vdso.size() >= kPageSize; vdso = vdso.subspan(kPageSize)) {
    vdso_.push_back(sha256(vdso.first(kPageSize)));
  }
}

std::uint32_t TrustedCode::add_pinned(std::span<const std::byte> pin) {
  const auto known = std::ranges::find_if(
      programs_, [&](const Program& each) { return std::ranges::equal(each.signature, pin); });
  const auto number = static_cast<std::uint32_t>(known - programs_.begin());
  if (known == programs_.end()) {
    programs_.push_back({{pin.begin(), pin.end()}, manifest_in(pin), std::nullopt});
  }
  return number;
}

std::optional<std::uint32_t> TrustedCode::add_signed(const Signature& signature) {
  if (signature.magic != Signature::kSigned) return std::nullopt;
  const auto keys = keys_.open(signature.manifest, signature.envelope);
  if (!keys || !Manifest::parse(signature.manifest)) return std::nullopt;
  const std::uint32_t number = add_pinned(signature.stored());
  programs_[number].keys = keys;
  return number;
}

const std::optional<sva::ProgramKeys>& TrustedCode::keys_of(std::uint32_t number) {
  Program& known = programs_.at(number);
  if (known.keys) return known.keys;
  const Signature signature = Signature::parse(known.signature).value();
  if (signature.magic == Signature::kSigned) {
    known.keys = keys_.open(signature.manifest, signature.envelope);
    return known.keys;
  }
  // By the file's digest alone, so that the key outlasts a new name or new libraries.
  std::vector<std::byte> purpose = {std::byte{'p'}, std::byte{'i'}, std::byte{'n'}};
  purpose.insert(purpose.end(), signature.envelope.begin(), signature.envelope.end());
  if (const auto key = keys_.derive(purpose)) known.keys = {.application = *key};
  return known.keys;
}

void TrustedCode::visit(sva::StateVisitor& visitor) {
  visitor.field("vdso", vdso_);
  std::uint64_t count = programs_.size();
  visitor.field("programs", count);
  programs_.resize(count);
  for (auto& [signature, manifest, keys] : programs_) {
    visitor.field("signature", signature);
    if (visitor.loading()) manifest = manifest_in(signature);
    visit_optional(visitor, "keys", keys);
  }
}

CodeVerifier::CodeVerifier(TrustedCode& trusted, std::optional<std::uint32_t> pinned)
    : trusted_(&trusted), program_(pinned) {}

Objection CodeVerifier::started(sva::Virtual first_instruction,
                                std::span<const AuxiliaryValue> auxiliary) {
  start_ = ProcessStart::of(first_instruction, auxiliary);
  return program_ ? judge_the_past() : std::nullopt;
}

Objection CodeVerifier::page_used(sva::Virtual page, std::span<const std::byte> bytes, bool fetch) {
  return take({.kind = fetch ? Event::Kind::kPageFetched : Event::Kind::kPageUsed,
               .address = page.value(),
               .digest = sha256(bytes)});
}

bool CodeVerifier::checks_page(sva::Virtual page) const {
  return !spoiled_ && (!program_ || layout_.concerns(trusted_->program(*program_).manifest,
                                                     trusted_->vdso(), page.value()));
}

Objection CodeVerifier::file_mapped(sva::VirtualRange range, std::uint64_t file_offset,
                                    bool executable) {
  return take({.kind = executable ? Event::Kind::kCodeMapped : Event::Kind::kDataMapped,
               .address = range.first.value(),
               .size = range.size,
               .file_offset = file_offset});
}

Objection CodeVerifier::unmapped(sva::VirtualRange range) {
  return take({.kind = Event::Kind::kUnmapped, .address = range.first.value(), .size = range.size});
}

Objection CodeVerifier::given(sva::VirtualRange range) {
  return take({.kind = Event::Kind::kGiven, .address = range.first.value(), .size = range.size});
}

bool CodeVerifier::is_loaders(sva::Virtual caller) const {
  if (spoiled_) return false;
  if (!program_ ||
      layout_.is_in_interpreter(trusted_->program(*program_).manifest, caller.value())) {
    return true;
  }
  other_caller_ = caller;
  return false;
}

Objection CodeVerifier::file_read(sva::Virtual caller, std::uint64_t offset,
                                  std::span<const std::byte> bytes) {
  if (bytes.empty()) return std::nullopt;
  return take({.kind = Event::Kind::kFileRead,
               .address = caller.value(),
               .size = bytes.size(),
               .file_offset = offset,
               .digest = sha256(bytes)});
}

Objection CodeVerifier::take(const Event& event) {
  if (spoiled_) return std::nullopt;
  if (program_) {
    other_caller_.reset();
    return noted(layout_.judge(trusted_->program(*program_).manifest, trusted_->vdso(), event));
  }
  // No signed program gets this far, so its entry lies where it does by chance.
  past_.push_back(event);
  if (past_.size() == kLongestPast) give_up();
  return std::nullopt;
}

void CodeVerifier::give_up() {
  spoiled_ = true;
  past_ = std::vector<Event>();
  presented_ = std::vector<std::byte>();
}

Objection CodeVerifier::noted(Objection objection) {
  if (objection) give_up();
  return objection;
}

Objection CodeVerifier::judge_the_past() {
  other_caller_.reset();
  Objection objection = noted(layout_.start(trusted_->program(*program_).manifest, start_));
  for (const Event& event : std::exchange(past_, {})) {
    if (!objection) objection = take(event);
  }
  return objection;
}

ServiceAnswer CodeVerifier::serve(std::uint32_t operation,
                                  const std::array<std::uint64_t, 3>& arguments) {
  if (operation == SVA_GHOST_PRESENT || operation == SVA_GHOST_BEGIN) {
    const Objection objection = noted(operation == SVA_GHOST_BEGIN ? begin() : present(arguments));
    return {.status = spoiled_ ? SVA_GHOST_NO_KEY : SVA_GHOST_OK, .objection = objection};
  }
  const std::uint64_t offset = arguments[0];
  if (offset % sizeof offset != 0 ||
      (operation == SVA_GHOST_KEY && offset >= SVA_GHOST_KEY_BYTES)) {
    return {.status = SVA_GHOST_BAD_ARGUMENT};
  }
  if (!is_verified()) return {.status = SVA_GHOST_NO_KEY};
  const std::optional<sva::ProgramKeys>& keys = trusted_->keys_of(*program_);
  if (!keys) return {.status = SVA_GHOST_NO_KEY};
  return {.status = SVA_GHOST_OK,
          .value = operation == SVA_GHOST_KEY ? word_at(keys->application, offset)
                                              : code_stream(keys->code, offset)};
}

// A pin has brought the signature from the host, so the guest's copy is of no account then.
Objection CodeVerifier::present(const std::array<std::uint64_t, 3>& words) {
  if (!awaits_signature()) return std::nullopt;
  const auto more = std::as_bytes(std::span(words));
  presented_.insert(presented_.end(), more.begin(), more.end());
  const std::optional<std::size_t> size = Signature::size_from(presented_);
  if (!size) return "the signature is damaged, or from a newer sva-emu";
  if (presented_.size() < *size) return std::nullopt;

  const std::vector<std::byte> whole = std::exchange(presented_, {});
  program_ = trusted_->add_signed(Signature::parse(whole).value());
  if (!program_) return "the signature was not made with this machine's key, or has been changed";
  return judge_the_past();
}

Objection CodeVerifier::begin() {
  if (!program_) return "the program came to its entry with no signature that could be checked";
  return spoiled_ ? std::nullopt : layout_.judge_preloads(trusted_->program(*program_).manifest);
}

std::uint64_t CodeVerifier::code_stream(const sva::Key& key, std::uint64_t address) {
  if (stream_page_ != address / kPageSize) {
    stream_page_ = address / kPageSize;
    stream_.assign(kPageSize, {});
    apply_code_stream(key, address - address % kPageSize, stream_);
  }
  return word_at(stream_, address % kPageSize);
}

void CodeVerifier::visit(sva::StateVisitor& visitor) {
  visit_optional(visitor, "program", program_);
  visit_flag(visitor, "spoiled", spoiled_);
  visitor.field("start", start_);
  layout_.visit(visitor);
  visitor.field("past", past_);
  visitor.field("presented", presented_);
  other_caller_.reset();
  stream_page_.reset();
}

}  // namespace policies::ghost
