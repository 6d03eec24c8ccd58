#include "tools/debugger/gdb/symbol_file.h"

#include <elf.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <vector>

namespace tools::debugger::gdb {
namespace {

using emulator::append;
using emulator::Bytes;
using emulator::bytes_of;

constexpr std::size_t kLongestName = 200;

class Writer {
 public:
  Elf64_Word add_name(std::string_view name) {
    const auto offset = static_cast<Elf64_Word>(names_.size());
    append(names_, emulator::text_bytes(name));
    names_.push_back({});
    return offset;
  }

  Elf64_Shdr& add_section(std::string_view name, Elf64_Word type, emulator::ByteView contents) {
    Elf64_Shdr header = {};
    header.sh_name = add_name(name);
    header.sh_type = type;
    header.sh_offset = file_.size();
    header.sh_size = contents.size();
    append(file_, contents);
    file_.resize(emulator::round_up(file_.size(), 8));
    return sections_.emplace_back(header);
  }

  void add_region(const sva::VirtualRange& region) {
    Elf64_Shdr& section = add_section(".text", SHT_NOBITS, {});
    section.sh_flags = SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR;
    section.sh_addr = region.first.value();
    section.sh_size = region.size;
    Elf64_Phdr& segment = segments_.emplace_back();
    segment.p_type = PT_LOAD;
    segment.p_flags = PF_R | PF_W | PF_X;
    segment.p_offset = section.sh_offset;
    segment.p_vaddr = segment.p_paddr = section.sh_addr;
    segment.p_memsz = section.sh_size;
  }

  Elf64_Half next_section() const { return sections_.size(); }

  // The last section has the names of sections and symbols alike.
  Bytes finish() {
    Elf64_Ehdr header = {};
    std::memcpy(header.e_ident, ELFMAG, SELFMAG);
    header.e_ident[EI_CLASS] = ELFCLASS64;
    header.e_ident[EI_DATA] = ELFDATA2LSB;
    header.e_ident[EI_VERSION] = header.e_version = EV_CURRENT;
    header.e_type = ET_EXEC;
    header.e_machine = EM_X86_64;
    header.e_ehsize = sizeof header;
    header.e_shentsize = sizeof(Elf64_Shdr);
    header.e_shstrndx = next_section();
    const Elf64_Word own_name = add_name(".strtab");
    add_section("", SHT_STRTAB, Bytes(names_)).sh_name = own_name;
    header.e_shnum = next_section();
    header.e_shoff = file_.size();
    append(file_, std::as_bytes(std::span(sections_)));
    header.e_phentsize = sizeof(Elf64_Phdr);
    header.e_phnum = segments_.size();
    header.e_phoff = segments_.empty() ? 0 : file_.size();
    append(file_, std::as_bytes(std::span(segments_)));
    std::memcpy(file_.data(), &header, sizeof header);
    return std::move(file_);
  }

 private:
  Bytes file_ = Bytes(sizeof(Elf64_Ehdr));
  Bytes names_ = Bytes(1);
  std::vector<Elf64_Shdr> sections_ = std::vector<Elf64_Shdr>(1);
  std::vector<Elf64_Phdr> segments_;
};

// Of the names for one address GDB prints the one with a size, which is to be the one that we
// print.
std::vector<monitors::Symbol> with_sizes(std::span<const monitors::Symbol> symbols) {
  std::vector<monitors::Symbol> sorted =
      monitors::SymbolTable({symbols.begin(), symbols.end()}).all();
  for (auto first = sorted.begin(); first != sorted.end();) {
    auto next = first + 1;
    for (; next != sorted.end() && next->address == first->address; ++next) next->size = 0;
    if (first->size == 0 && next != sorted.end()) first->size = next->address - first->address;
    first = next;
  }
  return sorted;
}

}  // namespace

Bytes symbol_file(std::span<const sva::VirtualRange> regions,
                  std::span<const monitors::Symbol> symbols, emulator::ByteView debug_frame) {
  Writer writer;
  for (const sva::VirtualRange& region : regions) writer.add_region(region);
  if (!debug_frame.empty()) writer.add_section(".debug_frame", SHT_PROGBITS, debug_frame);

  Bytes table(sizeof(Elf64_Sym));
  for (const monitors::Symbol& symbol : with_sizes(symbols)) {
    const auto region = std::ranges::find_if(
        regions, [&](const sva::VirtualRange& each) { return each.contains(symbol.address); });
    if (region == regions.end()) continue;
    const Elf64_Sym entry = {.st_name = writer.add_name(harmless_name(symbol.name)),
                             .st_info = static_cast<unsigned char>(
                                 ELF64_ST_INFO(STB_GLOBAL, symbol.is_code ? STT_FUNC : STT_OBJECT)),
                             .st_other = 0,
                             .st_shndx = static_cast<Elf64_Section>(region - regions.begin() + 1),
                             .st_value = symbol.address.value(),
                             .st_size = symbol.size};
    append(table, bytes_of(entry));
  }
  Elf64_Shdr& section = writer.add_section(".symtab", SHT_SYMTAB, table);
  section.sh_link = writer.next_section();
  section.sh_info = 1;  // the first symbol that is not local
  section.sh_entsize = sizeof(Elf64_Sym);
  return writer.finish();
}

std::string harmless_name(std::string_view name) {
  std::string plain(name.substr(0, kLongestName));
  std::ranges::replace_if(
      plain, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.'; }, '_');
  return plain.empty() ? "_" : plain;
}

}  // namespace tools::debugger::gdb
