#include "emulator/disks/image_chain.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "emulator/disks/format.h"
#include "emulator/disks/qcow2.h"
#include "emulator/disks/qcow2_header.h"
#include "emulator/disks/unpack.h"
#include "emulator/disks/volume.h"

namespace emulator {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxChainLength = 32;

std::optional<Decoder::Codec> wrapper_codec(ImageFormat format) {
  switch (format) {
    case ImageFormat::kXz:
      return Decoder::Codec::kXz;
    case ImageFormat::kGzip:
      return Decoder::Codec::kGzip;
    case ImageFormat::kZstd:
      return Decoder::Codec::kZstd;
    default:
      return std::nullopt;
  }
}

// Both are free of links. Hidden names count as outside, or an image that lies in a home folder
// could read the keys there.
bool is_plainly_within(const fs::path& folder, const fs::path& path) {
  return std::ranges::none_of(path.lexically_relative(folder),
                              [](const fs::path& part) { return part.native().starts_with('.'); });
}

class ChainOpener {
 public:
  explicit ChainOpener(const DiskOptions& options) : options_(options) {}

  // `stated_format` is what the image above says that this one is, if anything.
  std::unique_ptr<Image> open(HostFile file, const std::string& stated_format) {
    admit(file);
    // A guest may have written anything at the start of a raw file.
    if (stated_format == "raw") {
      return std::make_unique<RawImage>(std::move(file));
    }
    const fs::path origin = file.path();
    ImageFormat format = detect_format(file, origin);
    if (const auto codec = wrapper_codec(format)) {
      file = open_unpacked(file, *codec, options_);
      format = detect_format(file, origin);
      if (wrapper_codec(format)) {
        file.refuse("is compressed twice; unpack it once first");
      }
    }
    if (format == ImageFormat::kQcow2) {
      Qcow2Header header = read_qcow2_header(file);
      auto backing =
          header.backing_name.empty()
              ? nullptr
              : open(open_backing_file(file, origin, header.backing_name), header.backing_format);
      return std::make_unique<Qcow2Image>(std::move(file), std::move(header), std::move(backing));
    }
    if (!stated_format.empty()) {
      file.refuse(fmt::format("is not in the {} format, as it should be", escaped(stated_format)));
    }
    if (chain_.size() == 1) {
      check_raw_is_whole(file);
    }
    return std::make_unique<RawImage>(std::move(file));
  }

 private:
  void admit(HostFile& file) {
    if (chain_.empty()) {
      top_title_ = file.title();
    }
    if (!chain_.insert(file.identity()).second) {
      file.refuse("backs itself, in a loop");
    }
    if (chain_.size() > kMaxChainLength) {
      file.refuse(fmt::format("makes a chain of more than {} images", kMaxChainLength));
    }
    if (!file.try_lock(HostFile::Lock::kShared)) {
      file.refuse("is in use by a run that writes to it");
    }
  }

  HostFile open_backing_file(const HostFile& image, const fs::path& origin,
                             const std::string& name) const {
    const auto resolve = [&](const fs::path& path) {
      std::error_code error;
      fs::path resolved = fs::canonical(path, error);
      if (error) {
        image.refuse(fmt::format("needs the backing file {}, which cannot be found: {}",
                                 escaped(path.native()), error.message()));
      }
      return resolved;
    };
    const fs::path folder = resolve(origin).parent_path();
    const fs::path path = resolve(folder / name);
    if (!options_.allow_outside_backing && !is_plainly_within(folder, path)) {
      image.refuse(
          fmt::format("would read {}, which is outside its own folder or hidden, as a backing "
                      "file; if you trust the image, add --allow-outside-backing",
                      escaped(path.native())));
    }
    return {fmt::format("the backing file {} of {}", escaped(path.native()), top_title_), path,
            O_RDONLY | O_NOFOLLOW};
  }

  const DiskOptions& options_;
  std::string top_title_;
  std::set<HostFile::Identity> chain_;
};

}  // namespace

std::unique_ptr<Image> open_image_chain(HostFile file, const DiskOptions& options) {
  return ChainOpener(options).open(std::move(file), "");
}

}  // namespace emulator
