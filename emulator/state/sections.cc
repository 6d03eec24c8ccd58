#include "emulator/state/sections.h"

#include <fmt/core.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <string_view>
#include <utility>

#include "cpu-model/check.h"
#include "emulator/bytes.h"
#include "emulator/input_error.h"

namespace emulator {
namespace {

constexpr std::string_view kMagic = "SVASTAT1";

class Saver final : public cpu::StateVisitor {
 public:
  explicit Saver(Bytes& out) : out_(out) {}
  bool loading() const override { return false; }
  void bytes(std::string_view /*name*/, std::span<std::byte> data) override { append(out_, data); }

 private:
  Bytes& out_;
};

class Loader final : public cpu::StateVisitor {
 public:
  explicit Loader(ByteView in) : in_(in) {}
  bool loading() const override { return true; }
  void bytes(std::string_view /*name*/, std::span<std::byte> data) override {
    std::ranges::copy(take(data.size()), data.begin());
  }

  bool finished() const { return in_.empty(); }
  ByteView take_sized() {
    std::uint64_t size = 0;
    field("size", size);
    return take(size);
  }

 private:
  ByteView take(std::uint64_t size) {
    if (size > in_.size()) {
      throw InputError("the saved state has a section that is too short");
    }
    return std::exchange(in_, in_.subspan(size)).first(size);
  }

  ByteView in_;
};

class Digester final : public cpu::StateVisitor {
 public:
  Digester() { XXH3_128bits_reset(&state_); }
  bool loading() const override { return false; }
  void bytes(std::string_view /*name*/, std::span<std::byte> data) override {
    XXH3_128bits_update(&state_, data.data(), data.size());
  }

  std::string hex() const {
    const XXH128_hash_t hash = XXH3_128bits_digest(&state_);
    return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
  }

 private:
  XXH3_state_t state_ = {};
};

XXH128_hash_t checksum(ByteView data) {
  return XXH3_128bits(data.data(), data.size());
}

std::map<std::string_view, ByteView> split_into_sections(ByteView saved) {
  if (saved.size() < kMagic.size() + sizeof(XXH128_hash_t) || !as_text(saved).starts_with(kMagic)) {
    throw InputError("this is not a saved state that this version can read");
  }
  const ByteView body = saved.first(saved.size() - sizeof(XXH128_hash_t));
  if (!std::ranges::equal(bytes_of(checksum(body)), saved.subspan(body.size()))) {
    throw InputError("the saved state is damaged");
  }
  std::map<std::string_view, ByteView> sections;
  for (Loader reader(body.subspan(kMagic.size())); !reader.finished();) {
    const std::string_view name = as_text(reader.take_sized());
    sections[name] = reader.take_sized();
  }
  return sections;
}

bool is_listed(const Sections::Section& section, Sections::Pages pages) {
  return section.pages == nullptr || pages == Sections::Pages::kIncluded;
}

}  // namespace

Bytes Sections::Section::save() const {
  Bytes fields;
  Saver saver(fields);
  visit(saver);
  return fields;
}

void Sections::Section::load(ByteView fields) const {
  Loader loader(fields);
  visit(loader);
  if (!loader.finished()) {
    throw InputError(fmt::format("the saved state's section for the {} is too long", name));
  }
}

void Sections::add(std::string name, Role role, Visit visit) {
  cpu::check(std::ranges::count(sections_, name, &Section::name) == 0, "section names are unique");
  sections_.push_back({std::move(name), role, std::move(visit)});
}

void Sections::add_pages(std::string name, PagedState& pages) {
  add(std::move(name), Role::kMachine,
      [&pages](cpu::StateVisitor& visitor) { pages.visit_pages(visitor); });
  sections_.back().pages = &pages;
}

std::vector<std::byte> Sections::save(Pages pages) const {
  Bytes out;
  Saver saver(out);
  append(out, text_bytes(kMagic));
  for (const Section& section : sections_) {
    if (!is_listed(section, pages)) {
      continue;
    }
    append(out, bytes_of(std::uint64_t{section.name.size()}));
    append(out, text_bytes(section.name));
    append(out, bytes_of(std::uint64_t{0}));
    const std::size_t start = out.size();
    section.visit(saver);
    const std::uint64_t size = out.size() - start;
    std::memcpy(&out[start - sizeof size], &size, sizeof size);
  }
  append(out, bytes_of(checksum(out)));
  return out;
}

void Sections::require_fit(std::span<const std::byte> saved, Pages pages) const {
  const auto found = split_into_sections(saved);
  for (const Section& section : sections_) {
    const std::string& name = section.name;
    if (section.role != Role::kExtra && is_listed(section, pages) && !found.contains(name)) {
      throw InputError(fmt::format("the saved state has no section for the {}", name));
    }
    if (section.role == Role::kIdentity && !std::ranges::equal(found.at(name), section.save())) {
      throw InputError(fmt::format("the saved state is from a machine with another {}", name));
    }
  }
}

void Sections::load(std::span<const std::byte> saved, Pages pages) const {
  require_fit(saved, pages);
  const auto found = split_into_sections(saved);
  for (const Section& section : sections_) {
    if (section.role != Role::kIdentity && found.contains(section.name)) {
      section.load(found.at(section.name));
    }
  }
}

Sections::Digests Sections::digests() const {
  Digests digests;
  for (const Section& section : sections_) {
    if (section.role != Role::kMachine) {
      continue;
    }
    Digester digester;
    if (section.pages != nullptr) {
      std::uint64_t pages = section.pages->digest();
      digester.field("pages", pages);
    } else {
      section.visit(digester);
    }
    digests[section.name] = digester.hex();
  }
  return digests;
}

std::string Sections::digest() const {
  Digester digester;
  for (auto& [name, digest] : digests()) {
    digester.bytes(name, std::as_writable_bytes(std::span(digest)));
  }
  return digester.hex();
}

}  // namespace emulator
