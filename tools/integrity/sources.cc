#include "tools/integrity/sources.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "emulator/disks/host_file.h"
#include "emulator/input_error.h"
#include "monitors/files/running_hash.h"
#include "tools/files.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
using emulator::Bytes;
using emulator::ByteView;
using emulator::InputError;

constexpr std::size_t kPieceSize = 256 << 10;
constexpr std::string_view kPackageMagic = "!<arch>\ndebian-binary";

// Gives the next piece, which lasts until the next call; an empty one at the end.
using Stream = std::function<ByteView()>;

class Archive {
 public:
  Archive(std::string name, Stream stream, int (*format)(archive*))
      : name_(std::move(name)), stream_(std::move(stream)) {
    format(archive_.get());
    // Not all filters, as some of those would run programs.
    for (const auto filter : {archive_read_support_filter_gzip, archive_read_support_filter_xz,
                              archive_read_support_filter_zstd, archive_read_support_filter_bzip2,
                              archive_read_support_filter_lzma}) {
      filter(archive_.get());
    }
    require(archive_read_open(archive_.get(), this, nullptr, feed, nullptr));
  }
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;

  // Null at the end.
  archive_entry* next() {
    archive_entry* entry = nullptr;
    return require(archive_read_next_header(archive_.get(), &entry)) == ARCHIVE_EOF ? nullptr
                                                                                    : entry;
  }

  Stream contents() {
    return [this] {
      const la_ssize_t size = archive_read_data(archive_.get(), piece_.data(), piece_.size());
      require(size < 0 ? ARCHIVE_FATAL : ARCHIVE_OK);
      return ByteView(piece_).first(size);
    };
  }

 private:
  // No exception may pass through the library.
  static la_ssize_t feed(archive* reader, void* self, const void** data) try {
    const ByteView piece = static_cast<Archive*>(self)->stream_();
    *data = piece.data();
    return std::ssize(piece);
  } catch (const std::exception& error) {
    static_cast<Archive*>(self)->failure_ = error.what();
    archive_set_error(reader, 0, "cannot read");
    return -1;
  }

  // A name that is not in the locale's encoding is only a warning.
  int require(int status) const {
    if (!failure_.empty()) throw InputError(failure_);
    if (status >= ARCHIVE_WARN) return status;
    const char* why = archive_error_string(archive_.get());
    throw InputError(fmt::format("{} is damaged: {}", name_, why == nullptr ? "cut short" : why));
  }

  std::string name_;
  Stream stream_;
  std::string failure_;
  Bytes piece_ = Bytes(kPieceSize);
  std::unique_ptr<archive, int (*)(archive*)> archive_{archive_read_new(), archive_read_free};
};

Stream stream_of(const fs::path& path) {
  const auto file = std::make_shared<emulator::HostFile>(path.string(), path, O_RDONLY);
  return [file, offset = std::uint64_t{0}, piece = Bytes()]() mutable {
    piece = file->read_up_to(offset, kPieceSize);
    offset += piece.size();
    return ByteView(piece);
  };
}

std::string name_of_entry(archive_entry* entry) {
  const char* name = archive_entry_pathname(entry);
  return name == nullptr ? "" : name;
}

Bytes copy_of(const monitors::RunningHash& hash) {
  const monitors::Digest digest = hash.finish();
  return {digest.bytes().begin(), digest.bytes().end()};
}

Bytes digest_of(const Stream& stream, sva::Algorithm algorithm) {
  monitors::RunningHash hash(algorithm);
  for (ByteView piece = stream(); !piece.empty(); piece = stream()) hash.add(piece);
  return copy_of(hash);
}

class Hasher {
 public:
  Hasher(sva::Algorithm algorithm, const std::function<void(const HashedFile&)>& take)
      : algorithm_(algorithm), take_(take) {}

  void file(const std::string& name, const Stream& stream) {
    monitors::RunningHash hash(algorithm_);
    const Stream hashed = [&] {
      const ByteView piece = stream();
      hash.add(piece);
      return piece;
    };
    const fs::path path = name;
    const bool is_packed_module =
        path.stem().extension() == ".ko" &&
        (path.extension() == ".xz" || path.extension() == ".zst" || path.extension() == ".gz");
    if (is_packed_module) {
      Archive module(name, hashed, archive_read_support_format_raw);
      module.next();
      take_({fs::path(path).replace_extension(), digest_of(module.contents(), algorithm_)});
    }
    while (!hashed().empty()) {
    }
    take_({name, copy_of(hash)});
  }

  void folder(const fs::path& top) {
    for (const fs::path& path : regular_files_in(top)) {
      file("/" / path.lexically_relative(top), stream_of(path));
    }
  }

  // Its maintainer's scripts run in the guest too.
  void package(const fs::path& path) {
    Archive outer(path.string(), stream_of(path), archive_read_support_format_ar);
    bool has_data = false;
    while (archive_entry* member = outer.next()) {
      const std::string part = name_of_entry(member);
      const bool is_data = part.starts_with("data.tar");
      if (!is_data && !part.starts_with("control.tar")) continue;
      has_data = has_data || is_data;
      const fs::path place = is_data ? fs::path("/") : path.filename();
      Archive inner(path.string(), outer.contents(), archive_read_support_format_tar);
      while (archive_entry* entry = inner.next()) {
        if (archive_entry_filetype(entry) == AE_IFREG && archive_entry_hardlink(entry) == nullptr) {
          file((place / name_of_entry(entry)).lexically_normal(), inner.contents());
        }
      }
    }
    if (!has_data) throw InputError(fmt::format("{} is damaged: it has no data", path.string()));
  }

 private:
  sva::Algorithm algorithm_;
  const std::function<void(const HashedFile&)>& take_;
};

}  // namespace

std::vector<fs::path> regular_files_in(const fs::path& top) try {
  if (std::error_code missing; !fs::is_directory(top, missing)) {
    require_readable_file(top);
    return {top};
  }
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(top)) {
    if (fs::is_regular_file(entry.symlink_status())) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
} catch (const fs::filesystem_error& error) {
  throw InputError(fmt::format("cannot read all of {}: {}", top.string(), error.code().message()));
}

Bytes hash_file(const fs::path& file, sva::Algorithm algorithm) {
  return digest_of(stream_of(file), algorithm);
}

void hash_files_in(const fs::path& source, sva::Algorithm algorithm,
                   const std::function<void(const HashedFile&)>& take) {
  Hasher hasher(algorithm, take);
  if (std::error_code missing; fs::is_directory(source, missing)) return hasher.folder(source);
  require_readable_file(source);
  if (const Stream start = stream_of(source);
      emulator::as_text(start()).starts_with(kPackageMagic)) {
    return hasher.package(source);
  }
  if (source.extension() == ".deb") {
    throw InputError(fmt::format("{} is not a Debian package", source.string()));
  }
  hasher.file(source.string(), stream_of(source));
}

}  // namespace tools
