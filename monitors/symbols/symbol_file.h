// An ELF file that the user gave to describe a kernel or a module. Addresses are the file's own.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "monitors/symbols/symbol_table.h"
#include "monitors/symbols/types.h"

struct Dwfl;
struct Dwfl_Module;

namespace monitors {

struct SourceLine {
  std::string file;
  int line = 0;
};

// The linker's digest of a program, and where the program itself holds it.
struct BuildId {
  std::vector<std::byte> bytes;
  sva::Virtual address;
};

class SymbolFile {
 public:
  // Throws emulator::InputError.
  explicit SymbolFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  bool is_module() const { return is_module_; }
  // By the file's name, as Linux and FreeBSD name their modules.
  bool describes_module(std::string_view name) const;
  // Its bytes are empty if the file has none.
  const BuildId& build_id() const { return build_id_; }

  const SymbolTable& symbols() const { return symbols_; }
  // From BTF, DWARF or CTF. Null if the file has none of them.
  const Types* types() const { return types_.get(); }
  std::optional<SourceLine> source_of(sva::Virtual address) const;

 private:
  [[noreturn]] void refuse(std::string_view complaint) const;
  void open();
  void read_symbols();
  void read_types();

  std::filesystem::path path_;
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_;
  Dwfl_Module* program_ = nullptr;
  bool is_module_ = false;
  BuildId build_id_;
  SymbolTable symbols_;
  std::unique_ptr<Types> types_;
};

using SymbolFiles = std::vector<SymbolFile>;

}  // namespace monitors
