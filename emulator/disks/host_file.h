// An open regular file on the host. Every failure throws InputError, which names the file.
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "emulator/bytes.h"

namespace emulator {

class HostFile {
 public:
  using Identity = std::pair<dev_t, ino_t>;
  enum class Lock : unsigned char { kShared, kExclusive };

  // `title` starts each message, as in "the disk image a.img". `flags` are those of open(2). A file
  // that they create is private to the user.
  HostFile(std::string title, const std::filesystem::path& path, int flags);
  // A file with no name, in $TMPDIR or else /var/tmp: /tmp is often held in RAM.
  static HostFile temporary(std::string_view role);

  HostFile(HostFile&& other) noexcept;
  HostFile& operator=(HostFile&& other) noexcept;
  ~HostFile();

  const std::string& title() const { return title_; }
  const std::filesystem::path& path() const { return path_; }
  // As it was when opened.
  std::uint64_t size() const { return size_; }
  Identity identity() const { return identity_; }
  bool contains(std::uint64_t offset, std::uint64_t length) const {
    return offset <= size_ && length <= size_ - offset;
  }

  struct stat status() const;
  // The first offset from here on that is not in a hole, or else `size`.
  std::uint64_t next_data(std::uint64_t offset) const;

  void read(std::uint64_t offset, std::span<std::byte> into) const;
  // Fewer than `length` bytes if the file ends first.
  Bytes read_up_to(std::uint64_t offset, std::uint64_t length) const;
  void write(std::uint64_t offset, ByteView data);
  void resize(std::uint64_t size);
  void sync();

  // Locks last until the file is closed. False if somebody else's lock is in the way.
  bool try_lock(Lock lock);
  void wait_for_exclusive_lock();

  // Throws InputError: "<title> <complaint>".
  [[noreturn]] void refuse(std::string_view complaint) const;

 private:
  HostFile() = default;
  [[noreturn]] void refuse_for_errno(std::string_view participle) const;

  std::string title_;
  std::filesystem::path path_;
  int descriptor_ = -1;
  std::uint64_t size_ = 0;
  Identity identity_;
};

// $XDG_CACHE_HOME/sva-emu, which may not exist yet. Empty if the user has no home.
std::filesystem::path user_cache_folder();

// For text that comes from an image: all but printable ASCII is written as \xNN.
std::string escaped(std::string_view text);

}  // namespace emulator
