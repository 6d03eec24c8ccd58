#include "cpu-model/jit/stencils/object_reader.h"

#include <llvm/Object/ELFObjectFile.h>

#include <algorithm>
#include <map>

#include "cpu-model/jit/library.h"

namespace cpu {
namespace {

namespace object = llvm::object;

constexpr llvm::StringLiteral kHolePrefix = "sva_hole_";
constexpr std::size_t kMostNatives = 200;
constexpr unsigned kIndexShift = 8;

std::optional<Patch::Form> form_of(std::uint64_t relocation) {
  switch (relocation) {
    case llvm::ELF::R_X86_64_8:
      return Patch::Form::kLow8;
    case llvm::ELF::R_X86_64_32:
      return Patch::Form::kLow32;
    case llvm::ELF::R_X86_64_32S:
      return Patch::Form::kSigned32;
    case llvm::ELF::R_X86_64_PC32:
    case llvm::ELF::R_X86_64_PLT32:
      return Patch::Form::kRelative32;
    case llvm::ELF::R_X86_64_64:
      return Patch::Form::kWhole;
    default:
      return std::nullopt;
  }
}

void append(std::vector<std::byte>& bytes, const object::SectionRef& section) {
  const llvm::StringRef contents = llvm::cantFail(section.getContents());
  const auto* start = reinterpret_cast<const std::byte*>(contents.data());
  bytes.insert(bytes.end(), start, start + contents.size());
}

class Reader {
 public:
  explicit Reader(const object::ObjectFile& file) : file_(file) {}

  std::optional<Stencil> read() {
    for (const object::SectionRef& section : file_.sections()) {
      if (section.isText()) {
        append(stencil_.code, section);
      } else if (llvm::cantFail(section.getName()).starts_with(".rodata")) {
        stencil_.data.resize(llvm::alignTo(stencil_.data.size(), section.getAlignment()));
        data_at_[section.getIndex()] = static_cast<std::int64_t>(stencil_.data.size());
        append(stencil_.data, section);
      }
    }
    for (const object::SectionRef& section : file_.sections()) {
      for (const object::ELFRelocationRef relocation : section.relocations()) {
        if (!llvm::cantFail(section.getRelocatedSection())->isText() || !add(relocation)) {
          return std::nullopt;
        }
      }
    }
    return std::move(stencil_);
  }

 private:
  bool add(const object::ELFRelocationRef& relocation) {
    const std::optional<Patch::Form> form = form_of(relocation.getType());
    if (!form) return false;
    Patch& patch = stencil_.patches.emplace_back();
    patch.addend = llvm::cantFail(relocation.getAddend());
    patch.at = static_cast<std::uint32_t>(relocation.getOffset());
    patch.form = *form;
    const object::SymbolRef& symbol = *relocation.getSymbol();
    if (const auto section = llvm::cantFail(symbol.getSection()); section != file_.section_end()) {
      const auto found = data_at_.find(section->getIndex());
      if (found == data_at_.end()) return false;
      patch.hole = Hole::kData;
      patch.addend += found->second + static_cast<std::int64_t>(llvm::cantFail(symbol.getValue()));
      return true;
    }
    llvm::StringRef name = llvm::cantFail(symbol.getName());
    if (std::size_t number = 0; name.consume_front(kHolePrefix) && !name.getAsInteger(10, number)) {
      patch.hole = static_cast<Hole>(number);
      patch.index = number >> kIndexShift;
      return true;
    }
    patch.hole = Hole::kNative;
    patch.index = std::ranges::find(stencil_.natives, name.str()) - stencil_.natives.begin();
    if (patch.index == stencil_.natives.size()) stencil_.natives.emplace_back(name);
    // Only a call can go by way of a nearer jump.
    const bool reachable =
        *form == Patch::Form::kWhole || relocation.getType() == llvm::ELF::R_X86_64_PLT32;
    return reachable && stencil_.natives.size() <= kMostNatives &&
           Library::native_address(name) != nullptr;
  }

  const object::ObjectFile& file_;
  Stencil stencil_;
  std::map<std::uint64_t, std::int64_t> data_at_;  // by section
};

}  // namespace

std::string symbol_of(Hole hole, std::size_t index) {
  return kHolePrefix.str() + std::to_string(static_cast<std::size_t>(hole) | index << kIndexShift);
}

std::optional<Stencil> read_stencil(std::span<const std::byte> object_file) {
  const llvm::StringRef bytes(reinterpret_cast<const char*>(object_file.data()),
                              object_file.size());
  const auto file = llvm::cantFail(object::ObjectFile::createELFObjectFile({bytes, "stencil"}));
  return Reader(*file).read();
}

}  // namespace cpu
