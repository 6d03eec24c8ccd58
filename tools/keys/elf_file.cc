#include "tools/keys/elf_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <utility>

#include "emulator/input_error.h"
#include "tools/files.h"

namespace tools::keys {
namespace {

emulator::Bytes contents_of(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  const emulator::ByteView bytes = emulator::text_bytes(text);
  return {bytes.begin(), bytes.end()};
}

bool is_x86_64(const Elf64_Ehdr& header) {
  return std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
         header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_machine == EM_X86_64 &&
         (header.e_type == ET_EXEC || header.e_type == ET_DYN);
}

}  // namespace

ElfFile::ElfFile(const std::filesystem::path& path) : ElfFile(path, contents_of(path)) {}

ElfFile::ElfFile(std::filesystem::path path, emulator::Bytes bytes)
    : path_(std::move(path)),
      bytes_(std::move(bytes)),
      header_(emulator::read_at<Elf64_Ehdr>(bytes_, 0).value_or(Elf64_Ehdr{})) {
  if (!is_x86_64(header_)) refuse("is not an x86-64 ELF program or library");
  if (header_.e_phentsize != sizeof(Elf64_Phdr) ||
      (header_.e_shnum != 0 &&
       (header_.e_shentsize != sizeof(Elf64_Shdr) || header_.e_shstrndx >= header_.e_shnum))) {
    refuse("has a damaged header");
  }
}

bool ElfFile::is_for_x86_64(const std::filesystem::path& path) {
  Elf64_Ehdr header = {};
  std::error_code unreadable;
  return std::filesystem::is_regular_file(path, unreadable) &&
         std::ifstream(path, std::ios::binary)
             .read(reinterpret_cast<char*>(&header), sizeof header) &&
         is_x86_64(header);
}

std::vector<Elf64_Phdr> ElfFile::segments() const {
  return table<Elf64_Phdr>(header_.e_phoff, header_.e_phnum * sizeof(Elf64_Phdr));
}

std::vector<Elf64_Phdr> ElfFile::segments(std::uint32_t type) const {
  std::vector<Elf64_Phdr> chosen = segments();
  std::erase_if(chosen, [&](const Elf64_Phdr& segment) { return segment.p_type != type; });
  return chosen;
}

std::vector<Elf64_Shdr> ElfFile::sections() const {
  if (header_.e_shnum == 0) return {};
  return table<Elf64_Shdr>(header_.e_shoff, header_.e_shnum * sizeof(Elf64_Shdr));
}

std::optional<Elf64_Shdr> ElfFile::section(std::string_view name) const {
  const std::vector<Elf64_Shdr> all = sections();
  for (const Elf64_Shdr& each : all) {
    if (string_at(all[header_.e_shstrndx].sh_offset + each.sh_name) == name) return each;
  }
  return std::nullopt;
}

emulator::ByteView ElfFile::at(std::uint64_t offset, std::uint64_t size) const {
  const auto part = emulator::slice(bytes_, offset, size);
  if (!part) refuse("is cut short or damaged");
  return *part;
}

std::optional<std::string> ElfFile::interpreter() const {
  const std::vector<Elf64_Phdr> named = segments(PT_INTERP);
  return named.empty() ? std::nullopt : std::optional(string_at(named.front().p_offset));
}

std::vector<std::uint64_t> ElfFile::dynamic(std::int64_t tag) const {
  std::vector<std::uint64_t> values;
  for (const Elf64_Phdr& segment : segments(PT_DYNAMIC)) {
    for (const Elf64_Dyn& entry : table<Elf64_Dyn>(segment.p_offset, segment.p_filesz)) {
      if (entry.d_tag == DT_NULL) break;
      if (entry.d_tag == tag) values.push_back(entry.d_un.d_val);
    }
  }
  return values;
}

std::vector<std::string> ElfFile::dynamic_strings(std::int64_t tag) const {
  const std::vector<std::uint64_t> tables = dynamic(DT_STRTAB);
  std::vector<std::string> strings;
  for (const std::uint64_t index : dynamic(tag)) {
    if (tables.empty()) refuse("has no table of dynamic strings");
    strings.push_back(string_at(offset_of(tables.front()) + index));
  }
  return strings;
}

void ElfFile::refuse(std::string_view problem) const {
  throw emulator::InputError(fmt::format("{} {}", path_.string(), problem));
}

std::string ElfFile::string_at(std::uint64_t offset) const {
  const std::string_view rest = emulator::as_text(at(offset, bytes_.size() - offset));
  return std::string(rest.substr(0, rest.find('\0')));
}

std::uint64_t ElfFile::offset_of(std::uint64_t address) const {
  for (const Elf64_Phdr& segment : segments(PT_LOAD)) {
    if (address - segment.p_vaddr < segment.p_filesz) {
      return segment.p_offset + (address - segment.p_vaddr);
    }
  }
  refuse("has a dynamic table outside its segments");
}

}  // namespace tools::keys
