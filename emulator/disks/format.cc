#include "emulator/disks/format.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "emulator/disks/disk.h"

namespace emulator {
namespace {

using std::string_view_literals::operator""sv;

struct Signature {
  std::size_t offset;
  std::string_view text;

  bool is_in(ByteView sector) const {
    const auto found = slice(sector, offset, text.size());
    return found && as_text(*found) == text;
  }
};

struct Readable {
  Signature signature;
  ImageFormat format;
};

constexpr auto kReadable = std::to_array<Readable>({
    {{0, "QFI\xfb"}, ImageFormat::kQcow2},
    {{0, "\xfd\x37zXZ\0"sv}, ImageFormat::kXz},
    {{0, "\x1f\x8b\x08"}, ImageFormat::kGzip},
    {{0, "\x28\xb5\x2f\xfd"}, ImageFormat::kZstd},
    {{0, "\x50\x2a\x4d\x18"}, ImageFormat::kZstd},  // the skippable frame that pzstd starts with
});

struct Foreign {
  Signature signature;
  std::string_view name;
  std::string_view qemu_name;  // empty for an archive
};

constexpr Foreign kVhd = {{0, "conectix"}, "VHD", "vpc"};
constexpr auto kForeign = std::to_array<Foreign>({
    kVhd,
    {{0, "vhdxfile"}, "VHDX", "vhdx"},
    {{0, "KDMV"}, "VMDK", "vmdk"},
    {{0, "COWD"}, "VMDK", "vmdk"},
    {{0, "# Disk DescriptorFile"}, "VMDK", "vmdk"},
    {{64, "\x7f\x10\xda\xbe"}, "VDI", "vdi"},
    {{0, "QED\0"sv}, "QED", "qed"},
    {{0, "QFI\xfb\0\0\0\1"sv}, "qcow version 1", "qcow"},
    {{257, "ustar"}, "tar", ""},
    {{0, "PK\3\4"}, "zip", ""},
    {{0, "7z\xbc\xaf\x27\x1c"}, "7z", ""},
    {{4, "1AY&SY"}, "bzip2", ""},
});

template <typename Table>
const Table::value_type* find_in(const Table& table, ByteView sector) {
  const auto found =
      std::ranges::find_if(table, [&](const auto& row) { return row.signature.is_in(sector); });
  return found == table.end() ? nullptr : &*found;
}

// The path is absolute, so that qemu-img cannot take it for an option or a protocol.
std::string shell_word(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::string text = std::filesystem::absolute(path, ignored).string();
  std::string word = "'";
  for (const char character : text) {
    word += character == '\'' ? R"('\'')" : std::string(1, character);
  }
  return word + "'";
}

[[noreturn]] void refuse_foreign(const HostFile& file, const std::filesystem::path& origin,
                                 const Foreign& foreign) {
  if (foreign.qemu_name.empty()) {
    file.refuse(fmt::format("is a {} archive; take the image out of it first", foreign.name));
  }
  const std::string command =
      fmt::format("qemu-img convert -f {} -O qcow2 {} {}", foreign.qemu_name,
                  shell_word(file.path()), shell_word(origin.string() + ".qcow2"));
  // A backing file's name is chosen by an image, and must not steer the terminal.
  const bool has_controls =
      std::ranges::any_of(command, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; });
  file.refuse(fmt::format("is in the {} format, which is not supported; convert it with: {}",
                          foreign.name, has_controls ? escaped(command) : command));
}

}  // namespace

ImageFormat detect_format(const HostFile& file, const std::filesystem::path& origin) {
  const Bytes first = file.read_up_to(0, Disk::kSectorSize);
  const Readable* readable = find_in(kReadable, first);
  // Data that did not compress shows through its wrapper, signatures and all.
  if (readable != nullptr && readable->format != ImageFormat::kQcow2) {
    return readable->format;
  }
  if (const Foreign* foreign = find_in(kForeign, first)) {
    refuse_foreign(file, origin, *foreign);
  }
  if (readable != nullptr) {
    return readable->format;
  }
  // A VHD of fixed size has only a footer.
  if (file.size() > Disk::kSectorSize &&
      kVhd.signature.is_in(file.read_up_to(file.size() - Disk::kSectorSize, Disk::kSectorSize))) {
    refuse_foreign(file, origin, kVhd);
  }
  return ImageFormat::kRaw;
}

bool has_format_signature(ByteView first_sector) {
  return find_in(kReadable, first_sector) != nullptr || find_in(kForeign, first_sector) != nullptr;
}

}  // namespace emulator
