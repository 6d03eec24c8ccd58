#include "monitors/symbols/symbol_file.h"

#include <elfutils/libdwfl.h>
#include <fmt/core.h>
#include <gelf.h>

#include <algorithm>
#include <span>
#include <system_error>
#include <utility>

#include "emulator/input_error.h"
#include "monitors/symbols/btf_types.h"
#include "monitors/symbols/ctf_types.h"
#include "monitors/symbols/dwarf_types.h"
#include "monitors/symbols/elf_symbols.h"

namespace monitors {
namespace {

// Left to itself, libdwfl looks for more files on the host, and may ask a server.
const Dwfl_Callbacks kThisFileOnly = {
    .find_elf = [](Dwfl_Module*, void**, const char*, Dwarf_Addr, char**, Elf**) { return -1; },
    .find_debuginfo = [](Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*,
                         GElf_Word, char**) { return -1; },
    .section_address = dwfl_offline_section_address,
    .debuginfo_path = nullptr};

Elf* elf_of(Dwfl_Module* program) {
  GElf_Addr bias = 0;
  return dwfl_module_getelf(program, &bias);
}

std::span<const std::byte> section_named(Elf* elf, std::string_view wanted) {
  std::size_t names = 0;
  elf_getshdrstrndx(elf, &names);
  for (Elf_Scn* section = elf_nextscn(elf, nullptr); section != nullptr;
       section = elf_nextscn(elf, section)) {
    GElf_Shdr header;
    const char* name = gelf_getshdr(section, &header) == nullptr
                           ? nullptr
                           : elf_strptr(elf, names, header.sh_name);
    const Elf_Data* data =
        name != nullptr && name == wanted ? elf_rawdata(section, nullptr) : nullptr;
    if (data != nullptr && data->d_buf != nullptr) {
      return {static_cast<const std::byte*>(data->d_buf), data->d_size};
    }
  }
  return {};
}

// "patch-syscall.ko.debug" and "patch_syscall" are one module.
std::string plain_module_name(std::string_view name) {
  std::string plain(name.substr(0, name.find('.')));
  std::ranges::replace(plain, '-', '_');
  return plain;
}

}  // namespace

SymbolFile::SymbolFile(std::filesystem::path path)
    : path_(std::move(path)), session_(dwfl_begin(&kThisFileOnly), dwfl_end) {
  open();
  read_symbols();
  read_types();

  const unsigned char* bytes = nullptr;
  GElf_Addr address = 0;
  if (const int size = dwfl_module_build_id(program_, &bytes, &address); size > 0 && address != 0) {
    const auto id = std::as_bytes(std::span(bytes, static_cast<std::size_t>(size)));
    build_id_ = {.bytes = {id.begin(), id.end()}, .address = sva::Virtual(address)};
  }
}

bool SymbolFile::describes_module(std::string_view name) const {
  return is_module_ && plain_module_name(path_.filename().string()) == plain_module_name(name);
}

// dwfl_module_getsrc needs .debug_aranges, which clang does not write.
std::optional<SourceLine> SymbolFile::source_of(sva::Virtual address) const {
  Dwarf_Addr bias = 0;
  for (Dwarf_Die* unit = nullptr; (unit = dwfl_module_nextcu(program_, unit, &bias)) != nullptr;) {
    if (dwarf_haspc(unit, address.value() - bias) != 1) {
      continue;
    }
    Dwarf_Line* row = dwarf_getsrc_die(unit, address.value() - bias);
    const char* file = dwarf_linesrc(row, nullptr, nullptr);
    if (int line = 0; file != nullptr && dwarf_lineno(row, &line) == 0 && line != 0) {
      return SourceLine{.file = file, .line = line};
    }
  }
  return std::nullopt;
}

void SymbolFile::refuse(std::string_view complaint) const {
  throw emulator::InputError(fmt::format("the symbol file {} {}", path_.string(), complaint));
}

void SymbolFile::open() {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path_, error)) {
    refuse(error ? "cannot be read: " + error.message() : "is not a plain file");
  }
  program_ = dwfl_report_offline(session_.get(), "", path_.c_str(), -1);
  if (program_ == nullptr) {
    refuse(fmt::format("cannot be read: {}; give an uncompressed vmlinux, kernel or module",
                       dwfl_errmsg(-1)));
  }
  dwfl_report_end(session_.get(), nullptr, nullptr);

  GElf_Ehdr header;
  if (gelf_getehdr(elf_of(program_), &header) == nullptr || header.e_machine != EM_X86_64) {
    refuse("is not for x86-64");
  }
  is_module_ = header.e_type == ET_REL;
  if (!is_module_ && header.e_type != ET_EXEC) {
    refuse("is neither a kernel nor a module");
  }
}

void SymbolFile::read_symbols() {
  std::vector<Symbol> symbols;
  const int count = dwfl_module_getsymtab(program_);
  for (int i = 1; i < count; ++i) {
    GElf_Sym entry;
    GElf_Addr address = 0;
    GElf_Word section = 0;
    const char* name =
        dwfl_module_getsym_info(program_, i, &entry, &address, &section, nullptr, nullptr);
    const bool is_loaded = section != static_cast<GElf_Word>(-1);
    if (name != nullptr && is_loaded && names_a_place(entry)) {
      entry.st_value = address;
      symbols.push_back(symbol_from(entry, name));
    }
  }
  if (symbols.empty()) {
    refuse("has no symbols; give the file as it was before it was stripped or compressed");
  }

  symbols_ = SymbolTable(symbols);
}

// BTF is the quickest to search. A module's BTF and CTF lean on the kernel's, so only DWARF serves.
void SymbolFile::read_types() {
  if (!is_module_) {
    types_ = parse_btf(section_named(elf_of(program_), ".BTF"));
  }
  Dwarf_Addr bias = 0;
  if (Dwarf* dwarf = types_ ? nullptr : dwfl_module_getdwarf(program_, &bias)) {
    types_ = types_of(dwarf);
  }
  const auto ctf = section_named(elf_of(program_), ".SUNW_ctf");
  if (!types_ && !is_module_ && !ctf.empty()) {
    types_ = parse_ctf(ctf);
    if (!types_) {
      refuse("has damaged CTF, or a version other than 2 or 3");
    }
  }
}

}  // namespace monitors
