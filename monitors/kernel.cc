#include "monitors/kernel.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <utility>

#include "monitors/symbols/btf_types.h"

namespace monitors {
namespace {

constexpr std::uint64_t kMaxSectionSize = std::uint64_t{1} << 30;

}  // namespace

std::string_view name_of(Os os) {
  constexpr std::array<std::string_view, 3> kNames = {"Linux", "FreeBSD", "Xen"};
  return kNames.at(static_cast<std::size_t>(os));
}

std::string_view landmark_of(Os os) {
  constexpr std::array<std::string_view, 3> kLandmarks = {"entry_SYSCALL_64", "Xfast_syscall",
                                                          "do_xen_version"};
  return kLandmarks.at(static_cast<std::size_t>(os));
}

void KernelFacts::visit(sva::StateVisitor& visitor) {
  visitor.field("os", os);
  visitor.field("anchor", anchor);
  visitor.field("physical anchor", physical_anchor);
  symbols.visit(visitor);
  visitor.field("btf", btf);
  visitor.field("release", release);
  visitor.field("found at", found_at);
}

Kernel::Kernel(KernelFacts facts, const SymbolFiles& files, const PhysicalMemory& memory)
    : facts_(std::move(facts)), own_types_(parse_btf(facts_.btf)), files_(files) {
  for (const SymbolFile& file : files) {
    if (const auto slide = slide_of(file, memory)) {
      own_files_.push_back(&file);
      slide_ = *slide;
    }
  }
}

std::string Kernel::description() const {
  const std::string_view release(facts_.release.data(), facts_.release.size());
  return fmt::format("{}{}{}", name_of(os()), release.empty() ? "" : " ", release);
}

Version Kernel::version() const {
  Version version;
  const char* end = facts_.release.data() + facts_.release.size();
  if (const char* dot = std::from_chars(facts_.release.data(), end, version.major).ptr;
      dot != end) {
    std::from_chars(dot + 1, end, version.minor);
  }
  return version;
}

const SymbolFile* Kernel::file_of_module(std::string_view name) const {
  for (const SymbolFile& file : files_) {
    if (file.describes_module(name)) {
      return &file;
    }
  }
  return nullptr;
}

std::optional<SourceLine> Kernel::source_of(sva::Virtual address) const {
  for (const SymbolFile* file : own_files_) {
    if (auto line = file->source_of(address - slide_)) {
      return line;
    }
  }
  return std::nullopt;
}

const Types* Kernel::types() const {
  const Types* types = own_types_.get();
  for (const SymbolFile* file : own_files_) {
    types = types == nullptr ? file->types() : types;
  }
  return types;
}

std::optional<Field> Kernel::field(std::string_view structure, std::string_view path) const {
  auto found = types() == nullptr ? std::nullopt : types()->field(structure, path);
  for (const SymbolFile& file : files_) {
    if (!found && file.is_module() && file.types() != nullptr) {
      found = file.types()->field(structure, path);
    }
  }
  return found;
}

sva::VirtualRange Kernel::image_from(std::string_view first) const {
  const sva::Virtual last = symbols().at(symbols().size() - 1).address;
  const sva::Virtual start = symbols().find(first).value_or(last);
  return {.first = start, .size = symbols().find("_end").value_or(last) - start};
}

sva::Virtual Kernel::symbol(std::string_view name) const {
  const auto address = symbols().find(name);
  if (!address) {
    throw sva::CannotArm(fmt::format("the {} kernel has no symbol {}{}", name_of(os()), name,
                                     own_files_.empty() ? " (--symbols may supply it)" : ""));
  }
  return *address;
}

std::uint64_t Kernel::offset(std::string_view structure, std::string_view path) const {
  if (const auto found = field(structure, path)) {
    return found->offset;
  }
  throw sva::CannotArm(
      types() == nullptr
          ? fmt::format("the {} kernel does not describe its types (--symbols may supply them)",
                        name_of(os()))
          : fmt::format("the {} kernel's {} has no field {}", name_of(os()), structure, path));
}

sva::VirtualRange Kernel::section(std::string_view first, std::string_view end) const {
  const sva::Virtual start = symbol(first);
  const std::uint64_t size = symbol(end) - start;
  if (size > kMaxSectionSize) {
    throw sva::CannotArm(
        fmt::format("the {} kernel's {} does not follow {}", name_of(os()), end, first));
  }
  return {.first = start, .size = size};
}

std::optional<std::uint64_t> Kernel::slide_of(const SymbolFile& file,
                                              const PhysicalMemory& memory) const {
  const auto in_guest = symbols().find(landmark_of(os()));
  const auto in_file = file.is_module() ? std::nullopt : file.symbols().find(landmark_of(os()));
  if (!in_guest || !in_file) {
    return std::nullopt;
  }
  const std::uint64_t slide = *in_guest - *in_file;
  std::vector<std::byte> id(file.build_id().bytes.size());
  if (id.empty() || !memory.read(physical(file.build_id().address + slide), id) ||
      id != file.build_id().bytes) {
    return std::nullopt;
  }
  return slide;
}

}  // namespace monitors
