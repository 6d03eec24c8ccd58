#include "policies/ghost/code/verifier.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "guest-images/sva/ghost_abi.h"
#include "policies/ghost/state.h"

namespace policies::ghost {
namespace {

using sva::kPageSize;

// Far more than a loader does before a program's entry.
constexpr std::size_t kLongestPast = 1U << 16U;

Manifest parsed(std::span<const std::byte> stored) {
  std::optional<Manifest> manifest = Manifest::parse(stored);
  if (!manifest) throw std::runtime_error("the manifest of a pinned program is damaged");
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

std::uint32_t TrustedCode::add_pinned(std::span<const std::byte> manifest) {
  return add({.manifest = parsed(manifest), .keys = std::nullopt});
}

std::optional<std::uint32_t> TrustedCode::add_signed(std::span<const std::byte> manifest,
                                                     std::span<const std::byte> envelope) {
  const std::optional<sva::ProgramKeys> keys = keys_.open(manifest, envelope);
  std::optional<Manifest> contents = keys ? Manifest::parse(manifest) : std::nullopt;
  if (!contents) return std::nullopt;
  return add({.manifest = std::move(*contents), .keys = keys});
}

std::uint32_t TrustedCode::add(Program program) {
  const auto known = std::ranges::find(programs_, program);
  const auto number = static_cast<std::uint32_t>(known - programs_.begin());
  if (known == programs_.end()) programs_.push_back(std::move(program));
  return number;
}

std::optional<sva::Key> TrustedCode::application_key(std::uint32_t number) {
  const auto& [manifest, keys] = program(number);
  if (keys) return keys->application;
  // By the program's contents alone, so that the key outlasts a new name or new libraries.
  Manifest alone = {{manifest.images.front()}};
  alone.images.front().name = "pin";
  return keys_.derive(sha256(alone.stored()));
}

void TrustedCode::visit(sva::StateVisitor& visitor) {
  visitor.field("vdso", vdso_);
  std::uint64_t count = programs_.size();
  visitor.field("programs", count);
  programs_.resize(count);
  for (auto& [manifest, keys] : programs_) {
    std::vector<std::byte> stored = manifest.stored();
    visitor.field("manifest", stored);
    if (visitor.loading()) manifest = parsed(stored);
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

void CodeVerifier::unmapped(sva::VirtualRange range) {
  take({.kind = Event::Kind::kUnmapped, .address = range.first.value(), .size = range.size});
}

bool CodeVerifier::checks_reads(sva::Virtual caller) const {
  return !spoiled_ && (!program_ || layout_.is_in_interpreter(trusted_->program(*program_).manifest,
                                                              caller.value()));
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
    return noted(layout_.judge(trusted_->program(*program_).manifest, trusted_->vdso(), event));
  }
  // No signed program gets this far, so its entry lies where it does by chance.
  spoiled_ = past_.size() == kLongestPast;
  if (spoiled_) {
    past_ = {};
  } else {
    past_.push_back(event);
  }
  return std::nullopt;
}

Objection CodeVerifier::noted(Objection objection) {
  spoiled_ |= objection.has_value();
  return objection;
}

Objection CodeVerifier::judge_the_past() {
  Objection objection = noted(layout_.start(trusted_->program(*program_).manifest, start_));
  for (const Event& event : std::exchange(past_, {})) {
    if (!objection) objection = take(event);
  }
  return objection;
}

ServiceAnswer CodeVerifier::serve(std::uint32_t operation,
                                  const std::array<std::uint64_t, 3>& arguments) {
  if (operation == SVA_GHOST_PRESENT) {
    Objection objection = spoiled_ ? std::nullopt : noted(present(arguments));
    return {.status = spoiled_ ? SVA_GHOST_NO_KEY : SVA_GHOST_OK, .objection = objection};
  }
  const std::uint64_t offset = arguments[0];
  if (offset % sizeof offset != 0 ||
      (operation == SVA_GHOST_KEY && offset >= SVA_GHOST_KEY_BYTES)) {
    return {.status = SVA_GHOST_BAD_ARGUMENT};
  }
  if (!is_verified()) return {.status = SVA_GHOST_NO_KEY};
  if (operation == SVA_GHOST_KEY) {
    if (const auto key = trusted_->application_key(*program_)) {
      return {.status = SVA_GHOST_OK, .value = word_at(*key, offset)};
    }
  } else if (const auto& keys = trusted_->program(*program_).keys) {
    return {.status = SVA_GHOST_OK, .value = code_stream(keys->code, offset)};
  }
  return {.status = SVA_GHOST_NO_KEY};
}

Objection CodeVerifier::present(const std::array<std::uint64_t, 3>& words) {
  const auto more = std::as_bytes(std::span(words));
  presented_.insert(presented_.end(), more.begin(), more.end());
  SignatureHeader header;
  static_assert(sizeof header == sizeof words);
  std::memcpy(&header, presented_.data(), sizeof header);
  if (header.magic != SignatureHeader().magic || header.format != SignatureHeader().format ||
      std::max(header.manifest_size, header.envelope_size) > SignatureHeader::kLargestPart) {
    return "the signature is damaged, or from a newer sva-emu";
  }
  if (presented_.size() < sizeof header + header.manifest_size + header.envelope_size) {
    return std::nullopt;
  }

  const std::vector<std::byte> whole = std::exchange(presented_, {});
  const auto parts = std::span(whole).subspan(sizeof header);
  const std::optional<std::uint32_t> number = trusted_->add_signed(
      parts.first(header.manifest_size), parts.subspan(header.manifest_size, header.envelope_size));
  if (!number) return "the signature was not made with this machine's key, or has been changed";
  const std::optional<std::uint32_t> earlier = std::exchange(program_, number);
  stream_page_.reset();
  if (!earlier) return judge_the_past();
  if (trusted_->program(*earlier).manifest != trusted_->program(*number).manifest) {
    return "the signature is that of another program";
  }
  return std::nullopt;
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
  stream_page_.reset();
}

}  // namespace policies::ghost
