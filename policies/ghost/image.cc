#include "policies/ghost/image.h"

#include <elf.h>

#include <algorithm>
#include <optional>

namespace policies::ghost {
namespace {

using Reader = sva::CallConventions::Reader;

constexpr std::uint64_t kMostHeaders = 256;
constexpr std::uint64_t kMostStackWords = 1 << 20;

template <typename T>
bool read_one(const Reader& read, sva::Virtual address, T& value) {
  return read(address, std::as_writable_bytes(std::span(&value, 1)));
}

// The headers lie in the first page of the first segment, unless one of them says where.
bool add_segments(const Reader& read, sva::Virtual first, std::uint64_t count,
                  std::vector<LoadedSegment>& segments) {
  std::vector<Elf64_Phdr> headers(std::min(count, kMostHeaders));
  if (!read(first, std::as_writable_bytes(std::span(headers)))) return false;
  std::optional<sva::Virtual> base;
  for (const Elf64_Phdr& header : headers) {
    if (header.p_type == PT_PHDR) base = first - header.p_vaddr;
    if (header.p_type != PT_LOAD) continue;
    if (!base) base = first.page() - sva::Virtual(header.p_vaddr).page().value();
    const sva::Virtual start = *base + header.p_vaddr;
    const sva::Virtual file_end = round_up(start + header.p_filesz);
    segments.push_back({.range = between(start.page(), file_end),
                        .traits = Regions::kGhost,
                        .flags = header.p_flags});
    segments.push_back({.range = between(file_end, round_up(start + header.p_memsz)),
                        .traits = Regions::kGhost | Regions::kZeroed,
                        .flags = header.p_flags});
  }
  return true;
}

}  // namespace

AuxiliaryVector AuxiliaryVector::after(sva::Virtual count, const Reader& read) {
  std::uint64_t word = 0;
  if (!read_one(read, count, word) || word > kMostStackWords) return {};
  // Past the count, the arguments, and the environment with its null pointer.
  sva::Virtual next = count + ((word + 2) * sizeof word);
  do {
    if (!read_one(read, next, word) || next - count > kMostStackWords * sizeof word) return {};
    next = next + sizeof word;
  } while (word != 0);
  AuxiliaryVector vector = {.first = next, .entries = {}};
  for (AuxiliaryValue entry; vector.entries.size() < kMostHeaders && read_one(read, next, entry);
       next = next + sizeof entry) {
    if (entry.type == AT_NULL) return vector;
    vector.entries.push_back(entry);
  }
  return {};
}

Image Image::of(const std::vector<AuxiliaryValue>& vector) {
  return {.program_headers = sva::Virtual(value_of(vector, AT_PHDR)),
          .program_header_count = value_of(vector, AT_PHNUM),
          .loader = sva::Virtual(value_of(vector, AT_BASE))};
}

std::vector<LoadedSegment> Image::take_segments(const Reader& read) {
  std::vector<LoadedSegment> segments;
  if (program_headers != sva::Virtual() &&
      add_segments(read, program_headers, program_header_count, segments)) {
    program_headers = {};
  }
  if (Elf64_Ehdr header; loader != sva::Virtual() && read_one(read, loader, header) &&
                         add_segments(read, loader + header.e_phoff, header.e_phnum, segments)) {
    loader = {};
  }
  return segments;
}

}  // namespace policies::ghost
