// An x86-64 program or shared library on the host. What is wrong with one throws InputError, with
// its name.
#pragma once

#include <elf.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/bytes.h"

namespace tools::keys {

class ElfFile {
 public:
  explicit ElfFile(const std::filesystem::path& path);
  ElfFile(std::filesystem::path path, emulator::Bytes bytes);

  // Whether a loader would consider this file at all.
  static bool is_for_x86_64(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const emulator::Bytes& bytes() const { return bytes_; }
  const Elf64_Ehdr& header() const { return header_; }
  bool is_for_freebsd() const { return header_.e_ident[EI_OSABI] == ELFOSABI_FREEBSD; }

  std::vector<Elf64_Phdr> segments() const;
  std::vector<Elf64_Phdr> segments(std::uint32_t type) const;
  std::vector<Elf64_Shdr> sections() const;
  std::optional<Elf64_Shdr> section(std::string_view name) const;
  emulator::ByteView at(std::uint64_t offset, std::uint64_t size) const;

  std::optional<std::string> interpreter() const;
  // The values of the dynamic entries with this tag, and the strings that they point to.
  std::vector<std::uint64_t> dynamic(std::int64_t tag) const;
  std::vector<std::string> dynamic_strings(std::int64_t tag) const;

  template <typename T>
  std::vector<T> table(std::uint64_t offset, std::uint64_t size) const {
    const emulator::ByteView bytes = at(offset, size);
    std::vector<T> rows;
    while (const auto row = emulator::read_at<T>(bytes, rows.size() * sizeof(T))) {
      rows.push_back(*row);
    }
    return rows;
  }

  // `problem` finishes a sentence that begins with the file's name.
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  std::string string_at(std::uint64_t offset) const;
  std::uint64_t offset_of(std::uint64_t address) const;

  std::filesystem::path path_;
  emulator::Bytes bytes_;
  Elf64_Ehdr header_ = {};
};

}  // namespace tools::keys
