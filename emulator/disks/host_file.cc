#include "emulator/disks/host_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "emulator/input_error.h"

namespace emulator {

// Delegating makes the destructor run if this throws.
HostFile::HostFile(std::string title, const std::filesystem::path& path, int flags) : HostFile() {
  title_ = std::move(title);
  path_ = path;
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  descriptor_ = open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, S_IRUSR | S_IWUSR);
  struct stat status = {};
  if (descriptor_ < 0 || fstat(descriptor_, &status) != 0) {
    if (errno == ENOENT) {
      refuse("does not exist");
    }
    refuse_for_errno((flags & O_ACCMODE) == O_RDONLY ? "read" : "written");
  }
  if (!S_ISREG(status.st_mode)) {
    refuse(S_ISDIR(status.st_mode) ? "is a directory, not a file" : "is not a regular file");
  }
  size_ = status.st_size;
  identity_ = {status.st_dev, status.st_ino};
}

HostFile HostFile::temporary(std::string_view role) {
  const char* chosen = std::getenv("TMPDIR");
  const std::string folder = chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
  std::string name = folder + "/sva-emu-XXXXXX";
  HostFile file;
  file.title_ = fmt::format("the {} in {}", role, folder);
  file.descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  if (file.descriptor_ < 0 || unlink(name.c_str()) != 0) {
    file.refuse_for_errno("made (TMPDIR chooses the folder)");
  }
  return file;
}

HostFile::HostFile(HostFile&& other) noexcept {
  *this = std::move(other);
}

HostFile& HostFile::operator=(HostFile&& other) noexcept {
  std::swap(title_, other.title_);
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  std::swap(size_, other.size_);
  std::swap(identity_, other.identity_);
  return *this;
}

HostFile::~HostFile() {
  if (descriptor_ >= 0) {
    close(descriptor_);
  }
}

struct stat HostFile::status() const {
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0) {
    refuse_for_errno("read");
  }
  return status;
}

std::uint64_t HostFile::next_data(std::uint64_t offset) const {
  const off_t found = lseek(descriptor_, static_cast<off_t>(offset), SEEK_DATA);
  if (found < 0 && errno != ENXIO) {
    refuse_for_errno("read");
  }
  return found < 0 ? size_ : found;
}

void HostFile::read(std::uint64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(descriptor_, into.data(), into.size(), offset));
    if (count < 0) {
      refuse_for_errno("read");
    }
    if (count == 0) {
      refuse(fmt::format("is truncated: it has no byte {}", offset));
    }
    offset += count;
    into = into.subspan(count);
  }
}

Bytes HostFile::read_up_to(std::uint64_t offset, std::uint64_t length) const {
  Bytes bytes(offset < size_ ? std::min(length, size_ - offset) : 0);
  read(offset, bytes);
  return bytes;
}

void HostFile::write(std::uint64_t offset, ByteView data) {
  while (!data.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pwrite(descriptor_, data.data(), data.size(), offset));
    if (count <= 0) {
      refuse_for_errno("written");
    }
    offset += count;
    data = data.subspan(count);
  }
}

void HostFile::resize(std::uint64_t size) {
  if (TEMP_FAILURE_RETRY(ftruncate(descriptor_, size)) != 0) {
    refuse_for_errno("written");
  }
}

void HostFile::sync() {
  if (TEMP_FAILURE_RETRY(fdatasync(descriptor_)) != 0) {
    refuse_for_errno("written");
  }
}

bool HostFile::try_lock(Lock lock) {
  // A file system that has no locks is no reason to refuse an image.
  return flock(descriptor_, (lock == Lock::kShared ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0 ||
         errno != EWOULDBLOCK;
}

void HostFile::wait_for_exclusive_lock() {
  if (TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_EX)) != 0) {
    refuse_for_errno("locked");
  }
}

void HostFile::refuse(std::string_view complaint) const {
  throw InputError(fmt::format("{} {}", title_, complaint));
}

void HostFile::refuse_for_errno(std::string_view participle) const {
  refuse(fmt::format("cannot be {}: {}", participle, std::generic_category().message(errno)));
}

std::filesystem::path user_cache_folder() {
  // The XDG specification says to ignore a relative path.
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache != nullptr && *cache == '/') {
    return std::filesystem::path(cache) / "sva-emu";
  }
  const char* home = std::getenv("HOME");
  return home != nullptr && *home != '\0' ? std::filesystem::path(home) / ".cache/sva-emu" : "";
}

std::string escaped(std::string_view text) {
  std::string result;
  for (const unsigned char character : text) {
    if (character >= ' ' && character <= '~') {
      result += static_cast<char>(character);
    } else {
      result += fmt::format("\\x{:02x}", character);
    }
  }
  return result;
}

}  // namespace emulator
