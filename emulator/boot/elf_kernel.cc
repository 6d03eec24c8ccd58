#include "emulator/boot/elf_kernel.h"

#include <elf.h>
#include <fmt/core.h>

#include <algorithm>
#include <string>

namespace emulator {

bool ElfKernel::is_elf(ByteView file) {
  return as_text(file).starts_with(ELFMAG);
}

ElfKernel::ElfKernel(const ImageFile& file) {
  if (read_at<std::uint8_t>(file.bytes(), EI_CLASS) == ELFCLASS64) {
    read_headers<Elf64_Ehdr, Elf64_Phdr>(file);
  } else {
    read_headers<Elf32_Ehdr, Elf32_Phdr>(file);
  }
}

template <typename FileHeader, typename ProgramHeader>
void ElfKernel::read_headers(const ImageFile& file) {
  const auto header = read_at<FileHeader>(file.bytes(), 0);
  if (!header) {
    file.refuse("is truncated within its ELF header");
  }
  if (header->e_machine != EM_386 && header->e_machine != EM_X86_64) {
    file.refuse("is an ELF file for another processor than x86");
  }
  entry_ = cpu::Virtual(header->e_entry);
  for (std::uint64_t index = 0; index < header->e_phnum; ++index) {
    const auto segment =
        read_at<ProgramHeader>(file.bytes(), header->e_phoff + index * header->e_phentsize);
    if (!segment) {
      file.refuse("is truncated within its ELF program headers");
    }
    const bool loaded = segment->p_type == PT_LOAD && segment->p_memsz != 0;
    if (!loaded && segment->p_type != PT_NOTE) {
      continue;
    }
    const auto contents = segment->p_filesz == 0
                              ? ByteView()
                              : slice(file.bytes(), segment->p_offset, segment->p_filesz);
    if (!contents) {
      file.refuse("is truncated within an ELF segment");
    }
    if (!loaded) {
      note_segments_.push_back(*contents);
    } else if (segment->p_filesz > segment->p_memsz) {
      file.refuse("has an ELF segment that is larger in the file than in memory");
    } else {
      segments_.push_back({cpu::Virtual(segment->p_vaddr),
                           {cpu::Physical(segment->p_paddr), segment->p_memsz},
                           *contents});
    }
  }
}

std::optional<ByteView> ElfKernel::note(std::string_view owner, std::uint32_t type) const {
  const std::string wanted = std::string(owner) + '\0';
  for (const ByteView notes : note_segments_) {
    std::uint64_t offset = 0;
    while (const auto header = read_at<Elf32_Nhdr>(notes, offset)) {
      const auto name = slice(notes, offset + sizeof *header, header->n_namesz);
      offset += sizeof *header + round_up(header->n_namesz, 4);
      if (header->n_type == type && name && as_text(*name) == wanted) {
        return slice(notes, offset, header->n_descsz);
      }
      offset += round_up(header->n_descsz, 4);
    }
  }
  return std::nullopt;
}

cpu::Physical ElfKernel::physical_entry() const {
  for (const Segment& segment : segments_) {
    if (entry_ - segment.linked_at < segment.range.size) {
      return segment.range.first + (entry_ - segment.linked_at);
    }
  }
  return cpu::Physical(entry_.value());
}

void ElfKernel::load(BootMemory& memory, cpu::Physical entry) const {
  const auto holds_entry = [&](const Segment& segment) {
    return entry - segment.range.first < segment.contents.size();
  };
  if (std::ranges::none_of(segments_, holds_entry)) {
    memory.kernel().refuse(
        fmt::format("has its entry point, {:#x}, outside its segments", entry.value()));
  }
  for (const Segment& segment : segments_) {
    memory.put_kernel(segment.range.first, segment.contents, segment.range.size);
  }
}

}  // namespace emulator
