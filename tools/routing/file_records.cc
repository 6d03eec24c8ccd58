#include "tools/routing/file_records.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "emulator/disks/host_file.h"
#include "emulator/input_error.h"
#include "tools/files.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
namespace routing = policies::routing;
using emulator::InputError;

// Then the record, an empty line and the path. The file is named after the path's digest.
constexpr std::string_view kFirstLine = "sva-emu private file 1\n";

struct Entry {
  routing::Record record;
  std::string path;
};

Entry entry_in(const fs::path& file) {
  const std::string text = read_file(file);
  const std::size_t end = text.find("\n\n", kFirstLine.size());
  if (text.starts_with(kFirstLine) && end != std::string::npos) {
    const auto record =
        routing::Record::parse(text.substr(kFirstLine.size(), end - kFirstLine.size()));
    const std::string path = text.substr(end + 2);
    if (record && routing::digest_of(path) == file.filename()) return {*record, path};
  }
  throw InputError(fmt::format("{} is damaged, or from a newer sva-emu", file.string()));
}

void require(const std::error_code& error, const fs::path& place) {
  if (error) throw InputError(fmt::format("cannot use {}: {}", place.string(), error.message()));
}

void sync_folder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const int error = descriptor >= 0 && fsync(descriptor) == 0 ? 0 : errno;
  if (descriptor >= 0) close(descriptor);
  require({error, std::generic_category()}, folder);
}

}  // namespace

FileRecords::FileRecords(const fs::path& state)
    : state_(state), folder_(state_.key_file().parent_path() / "private-files") {}

fs::path FileRecords::file_for(std::string_view path) const {
  return folder_ / routing::digest_of(path);
}

sva::Key FileRecords::key() const {
  return state_.key().policy_key(emulator::text_bytes(routing::kKeyPurpose));
}

bool FileRecords::has(std::string_view path) const {
  std::error_code error;
  const bool is_there = fs::exists(file_for(path), error);
  require(error, folder_);
  return is_there;
}

FileRecords::Record FileRecords::look_up(std::string_view path) const {
  return has(path) ? entry_in(file_for(path)).record : Record();
}

void FileRecords::keep(std::string_view path, const Record& record) const {
  const fs::path file = file_for(path);
  std::error_code error;
  if (record.versions.empty()) {
    if (fs::remove(file, error)) sync_folder(folder_);
    return require(error, file);
  }
  if (fs::create_directory(folder_, error)) {
    fs::permissions(folder_, fs::perms::owner_all, error);
    sync_folder(folder_ / "..");
  }
  require(error, folder_);
  const fs::path partial = fmt::format("{}.{}", file.string(), getpid());
  emulator::HostFile copy(partial.string(), partial, O_RDWR | O_CREAT | O_TRUNC);
  copy.write(0, emulator::text_bytes(fmt::format("{}{}\n{}", kFirstLine, record.text(), path)));
  copy.sync();
  fs::rename(partial, file, error);
  require(error, file);
  sync_folder(folder_);
}

std::vector<std::string> FileRecords::paths() const {
  std::vector<std::string> all;
  std::error_code missing;
  for (const fs::path& file : fs::directory_iterator(folder_, missing)) {
    if (!file.has_extension()) all.push_back(entry_in(file).path);
  }
  std::ranges::sort(all);
  return all;
}

std::string FileRecords::sealed(std::string_view contents) const {
  if (contents.size() > routing::kLargestFile) {
    throw InputError(
        fmt::format("a private file holds at most {} MiB", routing::kLargestFile >> 20));
  }
  // With no nonce, importing the same contents again gives the same file.
  return routing::seal(key(), {}, contents);
}

std::string FileRecords::unsealed(const std::string& path, std::string_view stored) const {
  const Record record = look_up(path);
  if (record.versions.empty()) {
    throw InputError(fmt::format("{} has no record of {}", folder_.string(), path));
  }
  for (const auto& [offset, size, digest] : record.versions) {
    const std::string_view image = stored.substr(std::min(offset, stored.size()), size);
    if (routing::digest_of(image) != digest) continue;
    if (auto contents = routing::unseal(key(), image)) return std::move(*contents);
    throw InputError(fmt::format("{} was stored under another machine key", path));
  }
  throw InputError(fmt::format(
      "this is not what was last stored as {}: it is changed, older or another file", path));
}

}  // namespace tools
