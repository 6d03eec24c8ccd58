#include "emulator/disks/share.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "emulator/disks/host_file.h"
#include "emulator/input_error.h"

#define LIBISOFS_WITHOUT_LIBBURN
extern "C" {
#include <libisofs/libisofs.h>
}

namespace emulator {
namespace {

namespace fs = std::filesystem;

constexpr time_t kFileTime = 1735689600;  // 2025-01-01
constexpr int kBlockSize = 2048;
constexpr unsigned kMostEntries = 50'000;
constexpr unsigned kDeepest = 64;

class ShareBuilder {
 public:
  ShareBuilder(fs::path folder, FileTest leave_out)
      : folder_(std::move(folder)), leave_out_(std::move(leave_out)) {
    check(iso_init_with_flag(1));  // leaves the locale alone
    iso_set_msgs_severities(const_cast<char*>("NEVER"), const_cast<char*>("NEVER"),
                            const_cast<char*>(""));
    check(iso_set_local_charset(const_cast<char*>("UTF-8"), 0));
    IsoImage* image = nullptr;
    check(iso_image_new(std::string(kShareLabel).c_str(), &image));
    image_.reset(image);
  }

  Bytes build() {
    std::error_code error;
    if (!fs::is_directory(folder_, error)) {
      refuse(fs::exists(folder_, error) ? "it is not a folder" : "it does not exist");
    }
    try {
      add_folder(folder_, iso_image_get_root(image_.get()), 0);
    } catch (const fs::filesystem_error& failure) {
      refuse(
          fmt::format("{} cannot be read: {}", failure.path1().string(), failure.code().message()));
    }
    return write();
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    throw InputError(fmt::format("cannot share {}: {}", folder_.string(), why));
  }

  void check(int result, const fs::path& about = "libisofs") const {
    if (result < 0) {
      refuse(fmt::format("{}: {}", about.string(), iso_error_to_msg(result)));
    }
  }

  void check_size(std::uint64_t size) const {
    if (size > kMaxShareSize) {
      refuse(fmt::format("it takes more than {} MiB; put it in an image for --disk",
                         kMaxShareSize >> 20));
    }
  }

  void add_folder(const fs::path& folder, IsoDir* parent, unsigned depth) {
    if (depth > kDeepest) {
      refuse(fmt::format("its folders are nested more than {} deep", kDeepest));
    }
    iso_node_set_permissions(ISO_NODE(parent), 0555);
    std::vector<fs::path> entries;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (++entry_count_ > kMostEntries) {
        refuse(fmt::format("it holds more than {} files", kMostEntries));
      }
      entries.push_back(entry.path());
    }
    std::ranges::sort(entries);
    for (const fs::path& path : entries) {
      const fs::file_status status = fs::symlink_status(path);
      const std::string name = path.filename();
      if (fs::is_directory(status)) {
        IsoDir* child = nullptr;
        check(iso_tree_add_new_dir(parent, name.c_str(), &child), path);
        add_folder(path, child, depth + 1);
      } else if (fs::is_symlink(status)) {
        IsoSymlink* link = nullptr;
        check(iso_tree_add_new_symlink(parent, name.c_str(), fs::read_symlink(path).c_str(), &link),
              path);
      } else if (leave_out_ && leave_out_(path)) {
        continue;  // it may have gone since the folder was listed
      } else if (!fs::is_regular_file(status)) {
        refuse(fmt::format("{} is not a file, a folder or a symbolic link", path.string()));
      } else {
        add_file(path, parent, (status.permissions() & fs::perms::owner_exec) != fs::perms::none);
      }
    }
  }

  // From memory, so that the host's inode numbers decide nothing.
  void add_file(const fs::path& path, IsoDir* parent, bool executable) {
    const HostFile file("the shared file " + path.string(), path, O_RDONLY | O_NOFOLLOW);
    contents_size_ += round_up(file.size(), kBlockSize);
    check_size(contents_size_);
    std::unique_ptr<unsigned char, decltype(&std::free)> contents(
        static_cast<unsigned char*>(std::malloc(file.size() + 1)), std::free);
    check(contents ? ISO_SUCCESS : static_cast<int>(ISO_OUT_OF_MEM), path);
    file.read(0, std::as_writable_bytes(std::span(contents.get(), file.size())));
    IsoStream* stream = nullptr;
    check(iso_memory_stream_new(contents.release(), file.size(), &stream), path);
    IsoFile* node = nullptr;
    check(iso_tree_add_new_file(parent, path.filename().c_str(), stream, &node), path);
    iso_node_set_permissions(ISO_NODE(node), executable ? 0555 : 0444);
  }

  static void set_options(IsoWriteOpts* options) {
    constexpr int kOwnValue = 2;
    iso_write_opts_set_iso_level(options, 3);
    iso_write_opts_set_rockridge(options, 1);
    // The later version has inode numbers, which libisofs gives to folders in order of address.
    iso_write_opts_set_rrip_version_1_10(options, 1);
    iso_write_opts_set_joliet(options, 1);
    iso_write_opts_set_joliet_long_names(options, 1);
    iso_write_opts_set_joliet_longer_paths(options, 1);
    iso_write_opts_set_allow_deep_paths(options, 1);
    iso_write_opts_set_allow_longer_paths(options, 1);
    iso_write_opts_set_replace_mode(options, 0, 0, kOwnValue, kOwnValue);
    iso_write_opts_set_default_uid(options, 0);
    iso_write_opts_set_default_gid(options, 0);
    iso_write_opts_set_replace_timestamps(options, kOwnValue);
    iso_write_opts_set_default_timestamp(options, kFileTime);
    iso_write_opts_set_always_gmt(options, 1);
    iso_write_opts_set_pvd_times(options, kFileTime, kFileTime, 0, 0, const_cast<char*>(""));
  }

  Bytes write() {
    IsoWriteOpts* made = nullptr;
    check(iso_write_opts_new(&made, 0));
    const std::unique_ptr<IsoWriteOpts, decltype(&iso_write_opts_free)> options(
        made, iso_write_opts_free);
    set_options(options.get());
    burn_source* opened = nullptr;
    check(iso_image_create_burn_source(image_.get(), options.get(), &opened));
    const auto close = [](burn_source* source) {
      source->free_data(source);
      std::free(source);
    };
    const std::unique_ptr<burn_source, decltype(close)> source(opened, close);
    check_size(source->get_size(opened));
    Bytes bytes(source->get_size(opened));
    for (std::size_t done = 0; done < bytes.size(); done += kBlockSize) {
      auto* block = reinterpret_cast<unsigned char*>(&bytes[done]);
      if (source->read_xt(opened, block, kBlockSize) != kBlockSize) {
        refuse("libisofs could not write its image");
      }
    }
    return bytes;
  }

  fs::path folder_;
  FileTest leave_out_;
  std::unique_ptr<IsoImage, decltype(&iso_image_unref)> image_{nullptr, iso_image_unref};
  unsigned entry_count_ = 0;
  std::uint64_t contents_size_ = 0;
};

}  // namespace

ShareImage make_share_image(const std::filesystem::path& folder, const FileTest& leave_out) {
  return std::make_shared<const Bytes>(ShareBuilder(folder, leave_out).build());
}

}  // namespace emulator
