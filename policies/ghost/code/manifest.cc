#include "policies/ghost/code/manifest.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "sva/policy.h"

namespace policies::ghost {
namespace {

using sva::kPageSize;

constexpr std::uint32_t kFormat = 1;
constexpr std::uint64_t kHighestAddress = std::uint64_t{1} << 47U;

std::uint64_t page_end(std::uint64_t address) {
  return (address + kPageSize - 1) / kPageSize * kPageSize;
}

struct SignatureHeader {
  Signature::Magic magic = {};
  std::uint32_t format = kFormat;
  std::uint32_t manifest_size = 0;
  std::uint32_t envelope_size = 0;
};

std::optional<SignatureHeader> header_in(std::span<const std::byte> bytes) {
  constexpr std::uint32_t kLargestEnvelope = 1024;
  SignatureHeader header;
  if (bytes.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, bytes.data(), sizeof header);
  if ((header.magic != Signature::kSigned && header.magic != Signature::kPinned) ||
      header.format != kFormat || header.manifest_size > Signature::kLargestManifest ||
      header.envelope_size > kLargestEnvelope) {
    return std::nullopt;
  }
  return header;
}

struct Writer {
  void bytes(std::span<const std::byte> data) { out.insert(out.end(), data.begin(), data.end()); }
  void count(const auto& items) {
    const auto size = static_cast<std::uint32_t>(items.size());
    bytes(std::as_bytes(std::span(&size, 1)));
  }

  std::vector<std::byte> out;
};

struct Reader {
  void bytes(std::span<std::byte> data) {
    whole = whole && data.size() <= rest.size();
    if (!whole) return;
    std::ranges::copy(rest.first(data.size()), data.begin());
    rest = rest.subspan(data.size());
  }
  // Items take about as much room here as when stored, which bounds what a false count can cost.
  template <typename Items>
  void count(Items& items) {
    std::uint32_t size = 0;
    bytes(std::as_writable_bytes(std::span(&size, 1)));
    whole = whole && size <= rest.size() / std::min<std::size_t>(sizeof(items[0]), sizeof(Digest));
    items.resize(whole ? size : 0);
  }

  std::span<const std::byte> rest;
  bool whole = true;
};

void list(auto& stream, std::uint32_t& format, Manifest& manifest) {
  const auto field = [&](auto& value) {
    stream.bytes(std::as_writable_bytes(std::span(&value, 1)));
  };
  const auto row = [&](auto& values) {
    stream.count(values);
    stream.bytes(std::as_writable_bytes(std::span(values)));
  };
  field(format);
  stream.count(manifest.images);
  for (auto& [role, name, head, segments] : manifest.images) {
    field(role);
    row(name);
    row(head);
    stream.count(segments);
    for (auto& [address, offset, file_size, memory_size, flags, pages, other_last_page] :
         segments) {
      field(address);
      field(offset);
      field(file_size);
      field(memory_size);
      field(flags);
      row(pages);
      field(other_last_page);
    }
  }
}

bool is_sound(const TrustedFile& image) {
  std::uint64_t end = 0;
  for (const Segment& segment : image.segments) {
    if (segment.address > kHighestAddress || segment.memory_size > kHighestAddress ||
        segment.file_size > segment.memory_size || segment.first_page() < end ||
        segment.pages.size() != segment.file_pages()) {
      return false;
    }
    end = segment.end_page();
  }
  return image.role <= TrustedFile::Role::kLibrary && image.head.size() >= sizeof(Elf64_Ehdr) &&
         !image.segments.empty();
}

}  // namespace

std::uint64_t Segment::first_page() const {
  return address - address % kPageSize;
}

std::uint64_t Segment::end_page() const {
  return page_end(address + memory_size);
}

std::uint64_t Segment::file_pages() const {
  return file_size == 0 ? 0 : (page_end(address + file_size) - first_page()) / kPageSize;
}

bool Segment::is_code() const {
  return (flags & PF_X) != 0;
}

std::vector<std::byte> Manifest::stored() const {
  Writer writer;
  std::uint32_t format = kFormat;
  Manifest copy = *this;
  list(writer, format, copy);
  return std::move(writer.out);
}

std::optional<Manifest> Manifest::parse(std::span<const std::byte> stored) {
  Reader reader = {.rest = stored};
  std::uint32_t format = 0;
  Manifest manifest;
  list(reader, format, manifest);
  const std::vector<TrustedFile>& images = manifest.images;
  if (!reader.whole || !reader.rest.empty() || format != kFormat || images.empty() ||
      images.front().role != TrustedFile::Role::kProgram ||
      !std::ranges::is_sorted(images, {}, &TrustedFile::role) ||
      !std::ranges::all_of(images, is_sound)) {
    return std::nullopt;
  }
  return manifest;
}

std::vector<std::byte> Signature::stored() const {
  const SignatureHeader header = {.magic = magic,
                                  .manifest_size = static_cast<std::uint32_t>(manifest.size()),
                                  .envelope_size = static_cast<std::uint32_t>(envelope.size())};
  Writer writer;
  writer.bytes(std::as_bytes(std::span(&header, 1)));
  writer.bytes(manifest);
  writer.bytes(envelope);
  return std::move(writer.out);
}

std::optional<std::size_t> Signature::size_from(std::span<const std::byte> start) {
  const std::optional<SignatureHeader> header = header_in(start);
  if (!header) return std::nullopt;
  return sizeof *header + header->manifest_size + header->envelope_size;
}

std::optional<Signature> Signature::parse(std::span<const std::byte> stored) {
  const std::optional<SignatureHeader> header = header_in(stored);
  if (!header || stored.size() < size_from(stored)) return std::nullopt;
  const auto parts = stored.subspan(sizeof *header);
  return Signature{.magic = header->magic,
                   .manifest = parts.first(header->manifest_size),
                   .envelope = parts.subspan(header->manifest_size, header->envelope_size)};
}

}  // namespace policies::ghost
