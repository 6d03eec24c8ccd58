#include "tools/debugger/gdb/libraries.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "monitors/unwind/orc_tables.h"
#include "tools/debugger/gdb/call_frames.h"
#include "tools/debugger/gdb/symbol_file.h"

namespace tools::debugger::gdb {
namespace {

// GDB keeps each library's file open.
constexpr std::size_t kMostLibraries = 1000;
constexpr std::size_t kMostOpenFiles = 2 * kMostLibraries;
constexpr std::size_t kMostOpenBytes = std::size_t{512} << 20;

// With the protocol's own numbers for errors.
constexpr const char* kNoSuchFile = "F-1,2";
constexpr const char* kBadDescriptor = "F-1,9";
constexpr const char* kInvalid = "F-1,16";
constexpr const char* kTooManyFiles = "F-1,18";
constexpr const char* kReadOnly = "F-1,1e";

// The protocol's struct stat, of a regular file that all may read.
std::string status_of(std::uint64_t size) {
  return from_hex(
             fmt::format("{:016x}{:08x}{:08x}{:024x}{:016x}{:056x}", 0, 0100444, 1, 0, size, 0))
      .value();
}

// An unknown guest's is what the symbols from the user's file span.
std::optional<sva::VirtualRange> image_of(const monitors::Inspection& guest) {
  if (guest.kernel() != nullptr) return guest.kernel_image();
  const std::vector<monitors::Symbol> symbols = guest.kernel_symbols();
  if (symbols.empty()) return std::nullopt;
  const sva::Virtual first = symbols.front().address;
  return {
      {first, symbols.back().address - first + std::max<std::uint64_t>(symbols.back().size, 1)}};
}

std::string with_data(std::string_view data) {
  return fmt::format("F{:x};{}", data.size(), data);
}

}  // namespace

std::vector<Libraries::Library> Libraries::libraries() const {
  const monitors::Inspection guest = guest_.inspection();
  const std::optional<sva::VirtualRange> image = image_of(guest);
  if (!image) return {};
  std::vector<Library> all = {
      {guest.kernel() == nullptr ? "/guest/symbols" : "/guest/kernel", {*image}, std::nullopt}};
  for (const monitors::LoadedModule& module : guest.modules()) {
    Library library = {.path = "/guest", .regions = module.regions, .module = module};
    std::erase_if(library.regions, [](const sva::VirtualRange& region) {
      return region.size == 0 || region.first + region.size <= region.first;
    });
    // GDB fails an assertion unless the last segment ends above the first one's start.
    std::ranges::sort(library.regions, {}, &sva::VirtualRange::first);
    if (library.regions.empty() || all.size() >= kMostLibraries) continue;
    // GDB knows a library by its path, so that changes when a module moves or frees a region.
    library.path += fmt::format("/{:x}-{}/{}.ko", library.regions.front().first.value(),
                                library.regions.size(), harmless_name(module.name));
    all.push_back(std::move(library));
  }
  return all;
}

std::string Libraries::list() const {
  std::string xml = "<library-list>";
  for (const Library& library : libraries()) {
    xml += fmt::format(R"(<library name="{}">)", library.path);
    for (const sva::VirtualRange& region : library.regions) {
      xml += fmt::format(R"(<segment address="{}"/>)", hex(region.first));
    }
    xml += "</library>";
  }
  return xml + "</library-list>";
}

std::optional<emulator::Bytes> Libraries::make_file(std::string_view path) const {
  if (path == kProgramPath) return symbol_file({}, {}, {});
  const std::vector<Library> all = libraries();
  const auto library = std::ranges::find(all, path, &Library::path);
  if (library == all.end()) return std::nullopt;

  const monitors::Inspection guest = guest_.inspection();
  if (guest.kernel() == nullptr) return symbol_file(library->regions, guest.kernel_symbols(), {});
  const monitors::Kernel& kernel = *guest.kernel();
  const monitors::AddressSpace space = guest_.space(guest_.processors().running());
  const auto& module = library->module;
  const auto table = module ? monitors::unwind::orc_table_of(*module, kernel, space)
                            : monitors::unwind::orc_table_of(kernel);
  return symbol_file(library->regions, module ? guest.symbols_of(*module) : guest.kernel_symbols(),
                     table ? debug_frame_of(table->rows(space)) : emulator::Bytes());
}

std::string Libraries::open(Fields request) {
  const auto path = from_hex(request.until(','));
  const auto flags = request.number();
  if (!path || !flags) return kInvalid;
  if (*flags != 0) return kReadOnly;
  std::size_t bytes = 0;
  for (const auto& [descriptor, file] : open_files_) bytes += file.size();
  if (open_files_.size() >= kMostOpenFiles || bytes > kMostOpenBytes) return kTooManyFiles;
  auto file = make_file(*path);
  if (!file) return kNoSuchFile;
  open_files_.emplace(++files_opened_, std::move(*file));
  return fmt::format("F{:x}", files_opened_);
}

std::string Libraries::serve(Fields request) {
  const std::string_view operation = request.until(':');
  if (operation == "open") return open(request);
  if (operation != "pread" && operation != "fstat" && operation != "close") return "";

  const auto file = open_files_.find(request.number().value_or(0));
  if (file == open_files_.end()) return kBadDescriptor;
  const std::string_view contents = emulator::as_text(file->second);
  if (operation == "fstat") return with_data(status_of(contents.size()));
  if (operation == "close") {
    open_files_.erase(file);
    return "F0";
  }
  const auto count = request.number();
  const auto offset = request.number();
  if (!count || !offset) return kInvalid;
  return with_data(
      contents.substr(std::min(*offset, contents.size()), std::min(*count, kMostBytesInReply)));
}

}  // namespace tools::debugger::gdb
