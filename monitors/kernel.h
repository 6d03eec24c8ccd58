// What a kernel says about itself, copied out early in the trusted boot: its symbols, its types,
// and where it was loaded. Nothing that the guest does later changes it.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "monitors/address_space.h"
#include "monitors/symbols/symbol_file.h"
#include "monitors/symbols/symbol_table.h"
#include "monitors/symbols/types.h"
#include "sva/policy.h"

namespace monitors {

enum class Os : std::uint32_t { kLinux, kFreeBsd, kXen };

std::string_view name_of(Os os);

struct Version {
  unsigned major = 0;
  unsigned minor = 0;

  auto operator<=>(const Version&) const = default;
};

struct KernelFacts {
  Os os = Os::kLinux;
  // Any one place in the image, which is contiguous in physical memory.
  sva::Virtual anchor = {};
  sva::Physical physical_anchor = {};
  SymbolTable symbols = {};
  std::vector<std::byte> btf = {};
  std::vector<char> release = {};  // "6.1.0-40-amd64"
  std::uint64_t found_at = 0;      // the position

  void visit(sva::StateVisitor& visitor);
};

class Kernel {
 public:
  // Takes types and source lines from the files, if any, whose build ID the kernel in `memory` has.
  // The files must outlive this object.
  Kernel(KernelFacts facts, const SymbolFiles& files, const PhysicalMemory& memory);

  KernelFacts& facts() { return facts_; }
  Os os() const { return facts_.os; }
  std::string description() const;
  Version version() const;
  const SymbolTable& symbols() const { return facts_.symbols; }
  // For an address in the kernel's image.
  sva::Physical physical(sva::Virtual address) const {
    return facts_.physical_anchor + (address - facts_.anchor);
  }

  // FreeBSD splits a kernel into one file with types and one with lines.
  const std::vector<const SymbolFile*>& own_files() const { return own_files_; }
  const SymbolFile* file_of_module(std::string_view name) const;
  std::optional<SourceLine> source_of(sva::Virtual address) const;
  // Null if neither the kernel nor its files have any.
  const Types* types() const;
  // From the kernel's types, or else those of the modules' files.
  std::optional<Field> field(std::string_view structure, std::string_view path) const;

  // From this symbol to the end of the data, or as far as the symbols go.
  sva::VirtualRange image_from(std::string_view first) const;

  // These throw sva::CannotArm if the kernel lacks what is asked for.
  sva::Virtual symbol(std::string_view name) const;
  std::uint64_t offset(std::string_view structure, std::string_view path) const;
  // From one symbol up to another.
  sva::VirtualRange section(std::string_view first, std::string_view end) const;

 private:
  std::optional<std::uint64_t> slide_of(const SymbolFile& file, const PhysicalMemory& memory) const;

  KernelFacts facts_;
  std::unique_ptr<Types> own_types_;
  const SymbolFiles& files_;
  std::vector<const SymbolFile*> own_files_;
  std::uint64_t slide_ = 0;  // from the file's addresses to the guest's
};

// A function that every kernel of this kind has, and no other.
std::string_view landmark_of(Os os);

}  // namespace monitors
