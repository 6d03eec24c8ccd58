// The calls that take the name of a private file without opening it.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstddef>
#include <cstdio>

#include "policies/routing/handlers.h"
#include "policies/routing/storing.h"

namespace policies::routing {
namespace {

using Kind = Description::Kind;

constexpr std::string_view kTerminalPath = "/dev/tty";

// Of the path in this argument, or in the next if that is a folder's descriptor.
std::string path_at(Call& call, std::size_t index, bool has_folder) {
  const std::string name = call.text(call.address(has_folder ? index + 1 : index));
  return name.empty() ? "" : call.resolve(has_folder ? call.integer(index) : AT_FDCWD, name);
}

Step look_at(Call& call, const std::string& path) {
  if (!call.route(Resource::kDisk, path)) return call.forward();
  hold_names(call);
  return call.observe();
}

// A program could take the kernel's word that a file is absent for the file's own.
Step checked_result(Call& call, const std::string& path) {
  if (call.result() != -ENOENT || accepts_absence(call, path)) return answer(call.result());
  return failure(call.os.denies("file", path + " has been taken away") ? EIO : ENOENT);
}

// The same by name and by descriptor, which is how ttyname knows it.
Step describe_terminal(Call& call, sva::Virtual place) {
  constexpr mode_t kMode = S_IFCHR | 0666;
  constexpr unsigned kMajor = 5;
  constexpr unsigned kBlockSize = 1024;
  if (call.number() == SYS_statx) {
    struct statx status = {};
    status.stx_mask = STATX_BASIC_STATS;
    status.stx_mode = kMode;
    status.stx_ino = status.stx_nlink = 1;
    status.stx_rdev_major = kMajor;
    status.stx_blksize = kBlockSize;
    call.write(place, Call::bytes_of(status));
  } else {
    struct stat status = {};
    status.st_mode = kMode;
    status.st_ino = status.st_nlink = 1;
    status.st_rdev = makedev(kMajor, 0);
    status.st_blksize = kBlockSize;
    call.write(place, Call::bytes_of(status));
  }
  return answer(0);
}

std::optional<std::uint64_t> size_of(Call& call, const std::string& path) {
  if (path.empty()) {
    const Description* description = call.described(call.integer(0));
    if (description == nullptr || description->kind != Kind::kFile) return std::nullopt;
    return call.world.files.at(description->file).contents.size();
  }
  if (const File* file = call.world.open_file(path)) return file->contents.size();
  const Record record = look_up(call, path);
  if (record.versions.empty()) return std::nullopt;
  return record.versions.front().size - kImageOverhead;
}

enum class Stage : std::uint8_t { kStart, kLookedFor, kDone, kSynced };

Record record_in(const Call& call, std::size_t index) {
  return Record::parse(call.progress.records.at(index)).value();
}

// What each name may hold until the kernel's work is safe on its disk.
Record either(Record one, const Record& other) {
  for (const Version& version : other.versions) {
    if (std::ranges::count(one.versions, version) == 0) one.versions.push_back(version);
  }
  one.may_be_absent = one.may_be_absent || other.may_be_absent;
  return one;
}

// Unless a signal's handler has changed or removed the file meanwhile.
bool settle(Call& call, const std::string& path, const Record& choices, const Record& outcome) {
  const auto is_a_choice = [&](const Version& version) {
    return std::ranges::count(choices.versions, version) != 0;
  };
  const Record now = look_up(call, path);
  return now.versions.empty() || !std::ranges::all_of(now.versions, is_a_choice) ||
         keep(call, path, outcome);
}

Step start_renaming(Call& call) {
  const bool has_folders = call.number() != SYS_rename;
  auto& [from, to] = call.progress.paths;
  from = path_at(call, 0, has_folders);
  to = path_at(call, has_folders ? 2 : 1, has_folders);
  if (from.empty() || to.empty() || from == to) return call.forward();
  const auto source = call.route(Resource::kDisk, from);
  const auto target = call.route(Resource::kDisk, to);
  const auto is_above = [&](const Route& route) {
    return route.reaches_below(call.progress.paths[0]) ||
           route.reaches_below(call.progress.paths[1]);
  };
  if (!source && !target && !call.route(is_above, from)) return call.forward();
  store(call, [&](std::int32_t, const Description& each) {
    return call.world.files.at(each.file).path == call.progress.paths[0];
  });
  if (call.counts.storing_error != 0) return answer(call.counts.storing_error);
  hold_names(call);
  const Record moved = source && target ? look_up(call, from) : Record();
  if (moved.versions.empty()) {
    return call.then(Stage::kLookedFor,
                     words(SYS_newfstatat, has_folders ? call[0] : AT_FDCWD,
                           call[has_folders ? 1 : 0], call.room(), AT_SYMLINK_NOFOLLOW));
  }
  if (call.number() == SYS_renameat2 && (call[4] & ~std::uint64_t{RENAME_NOREPLACE}) != 0) {
    return failure(EINVAL);
  }
  call.require(*source, Method::kRename, from);
  call.require(*target, Method::kRename, to);
  const Record replaced = look_up(call, to);
  call.progress.records = {moved.text(), replaced.text()};
  if (!keep(call, to, either(moved, replaced)) || !keep(call, from, either(moved, {}))) {
    return failure(EIO);
  }
  return call.then(Stage::kDone, call.counts.asked);
}

}  // namespace

std::optional<std::int32_t> descriptor_named(const std::string& path) {
  if (path == "/dev/stdin") return STDIN_FILENO;
  if (path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  for (const std::string_view folder : {"/dev/fd/", "/proc/self/fd/", "/proc/thread-self/fd/"}) {
    std::int32_t number = 0;
    const char* end = path.data() + path.size();
    if (path.starts_with(folder) && std::from_chars(&path[folder.size()], end, number).ptr == end) {
      return number;
    }
  }
  return std::nullopt;
}

// The size is the private side's. Owner, mode and times are the kernel's.
Step examine(Call& call) {
  const std::uint32_t number = call.number();
  const bool has_folder = number == SYS_newfstatat || number == SYS_statx;
  const sva::Virtual place = call.address(number == SYS_statx ? 4 : has_folder ? 2 : 1);
  std::string& path = call.progress.paths[0];
  if (call.has_begun()) {
    if (call.result() < 0) return path.empty() ? answer(call.result()) : checked_result(call, path);
    if (const auto size = size_of(call, path)) {
      call.write(place + (number == SYS_statx ? offsetof(struct statx, stx_size)
                                              : offsetof(struct stat, st_size)),
                 Call::bytes_of(*size));
    }
    return answer(0);
  }
  if (number != SYS_fstat && (!has_folder || call[1] != 0)) path = path_at(call, 0, has_folder);
  if (path.empty()) {
    const Description* description =
        number == SYS_fstat || has_folder ? call.described(call.integer(0)) : nullptr;
    const Kind kind = description != nullptr ? description->kind : Kind::kPublic;
    if (kind == Kind::kTerminal) return describe_terminal(call, place);
    return kind == Kind::kFile ? call.observe() : call.forward();
  }
  if (call.inside(path) == kTerminalPath && call.route(Resource::kUi, "stdin")) {
    return describe_terminal(call, place);
  }
  return look_at(call, path);
}

Step check_access(Call& call) {
  std::string& path = call.progress.paths[0];
  if (call.has_begun()) return checked_result(call, path);
  path = path_at(call, 0, call.number() != SYS_access);
  return look_at(call, path);
}

// Or else a program that opens its terminal by name would get the kernel's.
Step read_link(Call& call) {
  const bool has_folder = call.number() == SYS_readlinkat;
  const auto named = descriptor_named(call.inside(path_at(call, 0, has_folder)));
  const Description* description = named ? call.described(*named) : nullptr;
  const std::int32_t room = call.integer(has_folder ? 3 : 2);
  if (description == nullptr || description->kind != Kind::kTerminal || room <= 0) {
    return call.forward();
  }
  const std::string_view name = kTerminalPath.substr(0, room);
  call.write(call.address(has_folder ? 2 : 1), name);
  return answer(std::ssize(name));
}

// Between the two worlds, and for a folder of private files, it fails as between two disks.
Step rename_file(Call& call) {
  const Stage stage = call.stage<Stage>();
  if (stage == Stage::kStart) return start_renaming(call);
  const auto& [from, to] = call.progress.paths;
  if (stage == Stage::kLookedFor) {
    if (call.result() < 0) return answer(call.result());
    const bool is_public = !S_ISDIR(call.read<struct stat>(call.room()).st_mode) &&
                           !call.route(Resource::kDisk, from) && !call.route(Resource::kDisk, to);
    return is_public ? call.forward() : failure(EXDEV);
  }
  const Record moved = record_in(call, 0);
  const Record replaced = record_in(call, 1);
  const bool has_failed = stage == Stage::kDone && call.result() < 0;
  if (stage == Stage::kDone && !has_failed) {
    if (File* file = call.world.open_file(to)) file->path.clear();
    if (File* file = call.world.open_file(from)) file->path = to;
    return call.then(Stage::kSynced, words(SYS_sync));
  }
  if (!settle(call, to, either(moved, replaced), has_failed ? replaced : moved) ||
      !settle(call, from, moved, has_failed ? moved : Record())) {
    return failure(EIO);
  }
  return answer(has_failed ? call.result() : 0);
}

Step remove_file(Call& call) {
  const Stage stage = call.stage<Stage>();
  std::string& path = call.progress.paths[0];
  if (stage == Stage::kStart) {
    const bool has_folder = call.number() == SYS_unlinkat;
    if (has_folder && (call[2] & AT_REMOVEDIR) != 0) return call.forward();
    path = path_at(call, 0, has_folder);
    const auto methods = call.route(Resource::kDisk, path);
    if (!methods) return call.forward();
    call.require(*methods, Method::kUnlink, path);
    hold_names(call);
    const Record removed = look_up(call, path);
    call.progress.records[0] = removed.text();
    if (!keep(call, path, either(removed, {}))) return failure(EIO);
    return call.then(Stage::kDone, call.counts.asked);
  }
  const Record removed = record_in(call, 0);
  const bool is_gone = stage == Stage::kSynced || call.result() == 0 || call.result() == -ENOENT;
  if (stage == Stage::kDone && is_gone) {
    if (File* file = call.world.open_file(path)) file->path.clear();
    if (removed.versions.empty()) return answer(call.result());
    return call.then(Stage::kSynced, words(SYS_sync));
  }
  if (!settle(call, path, removed, is_gone ? Record() : removed)) return failure(EIO);
  return answer(is_gone ? 0 : call.result());
}

// A record is of one name. Programs take this error for a file system without links.
Step link_file(Call& call) {
  const bool has_folders = call.number() == SYS_linkat;
  const std::string from = path_at(call, 0, has_folders);
  const std::string to = path_at(call, has_folders ? 2 : 1, has_folders);
  return call.route(Resource::kDisk, from) || call.route(Resource::kDisk, to) ? failure(EPERM)
                                                                              : call.forward();
}

}  // namespace policies::routing
