#include "policies/ghost/code/layout.h"

#include <elf.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace policies::ghost {
namespace {

using Role = TrustedFile::Role;
using sva::kPageSize;

Elf64_Ehdr header_of(const TrustedFile& image) {
  Elf64_Ehdr header;
  std::memcpy(&header, image.head.data(), sizeof header);
  return header;
}

bool is_for_freebsd(const TrustedFile& image) {
  return header_of(image).e_ident[EI_OSABI] == ELFOSABI_FREEBSD;
}

sva::VirtualRange span_of(const TrustedFile& image, std::uint64_t bias) {
  const std::uint64_t first = image.segments.front().first_page();
  return {sva::Virtual(first + bias), image.segments.back().end_page() - first};
}

bool meet(sva::VirtualRange one, sva::VirtualRange other) {
  return one.size != 0 && other.size != 0 &&
         (one.contains(other.first) || other.contains(one.first));
}

bool has_headers_at(const TrustedFile& image, std::uint64_t linked) {
  const std::uint64_t offset = header_of(image).e_phoff;
  return std::ranges::any_of(image.segments, [&](const Segment& segment) {
    return offset - segment.offset < segment.file_size &&
           linked == segment.address + (offset - segment.offset);
  });
}

bool holds(const Segment& segment, std::uint64_t linked, const Digest& digest) {
  static const Digest kZeros = sha256(std::array<std::byte, kPageSize>{});
  const std::uint64_t index = (linked - segment.first_page()) / kPageSize;
  if (index >= segment.pages.size()) return digest == kZeros;
  return digest == segment.pages[index] ||
         (index + 1 == segment.pages.size() && digest == segment.other_last_page);
}

// A loader first maps either all of a library or its first segment.
bool begins_to_map(const TrustedFile& image, const Event& event) {
  const Segment& first = image.segments.front();
  const std::uint64_t pages = (event.size + kPageSize - 1) / kPageSize;
  return event.file_offset == first.offset - first.offset % kPageSize &&
         (pages == span_of(image, 0).size / kPageSize || pages == first.file_pages());
}

bool was_read_from(const TrustedFile& image, const Event& event) {
  const std::span<const std::byte> head = image.head;
  return event.file_offset <= head.size() && event.size <= head.size() - event.file_offset &&
         sha256(head.subspan(event.file_offset, event.size)) == event.digest;
}

}  // namespace

ProcessStart ProcessStart::of(sva::Virtual first_instruction,
                              std::span<const AuxiliaryValue> auxiliary) {
  ProcessStart start = {.first_instruction = first_instruction.value()};
  const auto take = [&](std::uint64_t type, std::uint64_t& value) {
    const auto found = std::ranges::find(auxiliary, type, &AuxiliaryValue::type);
    if (found != auxiliary.end()) value = found->value;
    if (std::ranges::count(auxiliary, type, &AuxiliaryValue::type) > 1) ++start.repeats;
  };
  take(AT_ENTRY, start.entry);
  take(AT_PHDR, start.headers);
  take(AT_PHNUM, start.header_count);
  take(AT_BASE, start.interpreter);
  take(AT_SYSINFO_EHDR, start.vdso);
  return start;
}

Objection Layout::start(const Manifest& manifest, const ProcessStart& start) {
  *this = {};
  if (start.repeats != 0) return "the auxiliary vector has an entry twice";
  vdso_ = start.vdso;
  const TrustedFile& program = manifest.images.front();
  const Elf64_Ehdr header = header_of(program);
  const std::uint64_t bias = start.entry - header.e_entry;
  if (bias % kPageSize != 0 || (header.e_type == ET_EXEC && bias != 0) ||
      start.header_count != header.e_phnum || !has_headers_at(program, start.headers - bias)) {
    return fmt::format("the program that was started is not {}", program.name);
  }
  placements_.push_back({0, bias});
  if (vdso_ != 0 && find(manifest, vdso_)) return "the vDSO is said to lie in the program";

  const bool is_dynamic =
      manifest.images.size() > 1 && manifest.images[1].role == Role::kInterpreter;
  const std::uint64_t first =
      is_dynamic ? start.interpreter + header_of(manifest.images[1]).e_entry : start.entry;
  if (start.first_instruction != first || (is_dynamic && start.interpreter % kPageSize != 0)) {
    return fmt::format("the process did not start at the entry of {}",
                       manifest.images[is_dynamic ? 1 : 0].name);
  }
  return is_dynamic ? place(manifest, {1, start.interpreter}) : std::nullopt;
}

Objection Layout::judge(const Manifest& manifest, std::span<const Digest> vdso,
                        const Event& event) {
  switch (event.kind) {
    case Event::Kind::kPageUsed:
    case Event::Kind::kPageFetched:
      return judge_page(manifest, vdso, event);
    case Event::Kind::kDataMapped:
    case Event::Kind::kCodeMapped:
      return judge_mapping(manifest, event);
    case Event::Kind::kFileRead:
      return judge_read(manifest, event);
    case Event::Kind::kUnmapped:
      return judge_unmapping(manifest, event);
    case Event::Kind::kGiven:
      return judge_given(manifest, vdso, event);
  }
  return std::nullopt;
}

// A loader carries on without a preload that fails, but starts none that it has given up.
Objection Layout::judge_preloads(const Manifest& manifest) const {
  for (std::size_t i = 0; i < manifest.images.size(); ++i) {
    if (manifest.images[i].role == Role::kPreload &&
        std::ranges::none_of(placements_, [&](const Placement& each) {
          return each.image == i && each.has_run != 0;
        })) {
      return fmt::format("{} was not preloaded", manifest.images[i].name);
    }
  }
  return std::nullopt;
}

Objection Layout::judge_unmapping(const Manifest& manifest, const Event& event) {
  const sva::VirtualRange gone = {sva::Virtual(event.address),
                                  (event.size + kPageSize - 1) / kPageSize * kPageSize};
  Objection objection;
  std::erase_if(placements_, [&](const Placement& each) {
    const TrustedFile& image = manifest.images.at(each.image);
    const bool goes = gone.contains(span_of(image, each.bias));
    if (goes && image.role == Role::kPreload) objection = image.name + " was unloaded";
    return goes;
  });
  return objection;
}

// A page that the process writes is never checked again, so it must not write to its code unawares.
Objection Layout::judge_given(const Manifest& manifest, std::span<const Digest> vdso,
                              const Event& event) const {
  const sva::VirtualRange given = {sva::Virtual(event.address), event.size};
  for (const Placement& each : placements_) {
    const TrustedFile& image = manifest.images.at(each.image);
    if (meet(given, span_of(image, each.bias))) return "new memory lies on " + image.name;
  }
  if (vdso_ != 0 && meet(given, {sva::Virtual(vdso_), vdso.size() * kPageSize})) {
    return "new memory lies on the vDSO";
  }
  return std::nullopt;
}

// FreeBSD's loader may find a library's headers in any page.
bool Layout::concerns(const Manifest& manifest, std::span<const Digest> vdso,
                      std::uint64_t page) const {
  return find(manifest, page) ||
         (page - sva::Virtual(vdso_).page().value()) / kPageSize < vdso.size() ||
         (manifest.images.size() > 1 && is_for_freebsd(manifest.images.front()));
}

bool Layout::is_in_interpreter(const Manifest& manifest, std::uint64_t address) const {
  const std::optional<Place> found = find(manifest, address);
  return found && found->image->role == Role::kInterpreter;
}

std::optional<Layout::Place> Layout::find(const Manifest& manifest, std::uint64_t address) const {
  for (std::size_t i = 0; i < placements_.size(); ++i) {
    const TrustedFile& image = manifest.images.at(placements_[i].image);
    const std::uint64_t linked = address - placements_[i].bias;
    for (const Segment& segment : image.segments) {
      if (linked >= segment.first_page() && linked < segment.end_page()) {
        return Place{&image, &segment, linked, i};
      }
    }
  }
  return std::nullopt;
}

Objection Layout::place(const Manifest& manifest, Placement placement) {
  const TrustedFile& image = manifest.images.at(placement.image);
  const sva::VirtualRange span = span_of(image, placement.bias);
  if (vdso_ != 0 && span.contains(sva::Virtual(vdso_))) {
    return fmt::format("the vDSO is said to lie in {}", image.name);
  }
  for (const auto& [index, bias, has_run] : placements_) {
    if (meet(span, span_of(manifest.images.at(index), bias))) {
      return fmt::format("{} was mapped over {}", image.name, manifest.images[index].name);
    }
  }
  placements_.push_back(placement);
  return std::nullopt;
}

Objection Layout::judge_page(const Manifest& manifest, std::span<const Digest> vdso,
                             const Event& event) {
  const bool fetch = event.kind == Event::Kind::kPageFetched;
  if (const std::uint64_t index = (event.address - sva::Virtual(vdso_).page().value()) / kPageSize;
      vdso_ != 0 && index < vdso.size()) {
    if (vdso_ % kPageSize != 0 || event.digest != vdso[index]) {
      return fmt::format("page {} of the vDSO is not as it was at arming", index);
    }
    if (!find(manifest, event.address)) return std::nullopt;
  }
  if (const std::optional<Place> found = find(manifest, event.address)) {
    const auto& [image, segment, linked, placement] = *found;
    if (fetch) placements_[placement].has_run = 1;
    if (!holds(*segment, linked, event.digest)) {
      return fmt::format("the page at {}+{:#x} is not the trusted one", image->name, linked);
    }
    if (fetch && !segment->is_code()) {
      return fmt::format("the data at {}+{:#x} was run", image->name, linked);
    }
    return std::nullopt;
  }
  if (fetch) return fmt::format("the code at {:#x} is from no trusted file", event.address);

  // FreeBSD's loader maps a library's first page to read its headers.
  for (std::size_t i = 0; i < manifest.images.size(); ++i) {
    const TrustedFile& image = manifest.images[i];
    if (image.role >= Role::kPreload && !image.segments.front().pages.empty() &&
        image.segments.front().pages.front() == event.digest &&
        is_for_freebsd(manifest.images.front())) {
      opened_ = i;
    }
  }
  return std::nullopt;
}

Objection Layout::judge_mapping(const Manifest& manifest, const Event& event) {
  if (opened_ == kNone || !begins_to_map(manifest.images.at(opened_), event)) {
    if (event.kind == Event::Kind::kDataMapped || find(manifest, event.address)) {
      return std::nullopt;
    }
    return fmt::format("the code that was mapped at {:#x} is from no trusted file", event.address);
  }
  const std::uint64_t index = std::exchange(opened_, kNone);
  // A preload takes effect only if it comes before the libraries, so none may be late or missing.
  const auto preloads =
      std::ranges::equal_range(manifest.images, Role::kPreload, {}, &TrustedFile::role);
  if (preloaded_ < preloads.size()) {
    const TrustedFile& due = preloads[static_cast<std::ptrdiff_t>(preloaded_++)];
    if (&due != &manifest.images[index]) return fmt::format("{} was not preloaded", due.name);
  }
  return place(manifest,
               {index, event.address - manifest.images[index].segments.front().first_page()});
}

Objection Layout::judge_read(const Manifest& manifest, const Event& event) {
  if (!is_in_interpreter(manifest, event.address)) return std::nullopt;
  if (event.file_offset != 0) {
    if (opened_ != kNone && was_read_from(manifest.images.at(opened_), event)) return std::nullopt;
  } else if (event.size >= sizeof(Elf64_Ehdr)) {
    for (std::size_t i = 0; i < manifest.images.size(); ++i) {
      if (was_read_from(manifest.images[i], event)) {
        opened_ = i;
        return std::nullopt;
      }
    }
  }
  return "the loader opened a library that is not among the trusted ones";
}

void Layout::visit(sva::StateVisitor& visitor) {
  visitor.field("placements", placements_);
  visitor.field("vdso", vdso_);
  visitor.field("preloaded", preloaded_);
  visitor.field("opened", opened_);
}

}  // namespace policies::ghost
