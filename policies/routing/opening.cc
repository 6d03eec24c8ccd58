// Opens files. A private one is read whole, and checked against the host's record.
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "policies/routing/handlers.h"
#include "policies/routing/storing.h"

namespace policies::routing {
namespace {

using Kind = Description::Kind;

enum class Stage : std::uint8_t {
  kStart,
  kOpenedPublic,
  kDuplicated,
  kOpenedTerminal,
  kOpened,
  kExamined,
  kReading,
  kAttached,
  kClosed,
};

// truncate is an open, an ftruncate and a close.
class Opening {
 public:
  explicit Opening(Call& call) : call_(call), counts_(call.counts), path_(call.progress.paths[0]) {
    const std::uint32_t number = call.number();
    const std::size_t first = number == SYS_openat || number == SYS_openat2 ? 1 : 0;
    if (first == 1) folder_ = call.integer(0);
    name_ = call.address(first);
    if (number == SYS_openat2) {
      how_ = call.read<open_how>(call.address(2));
    } else if (number == SYS_creat) {
      how_ = {.flags = O_WRONLY | O_CREAT | O_TRUNC, .mode = call[1], .resolve = 0};
    } else if (number == SYS_truncate) {
      how_.flags = O_WRONLY;
    } else {
      how_ = {.flags = call[first + 1], .mode = call[first + 2], .resolve = 0};
    }
  }

  Step go_on() {
    const Stage stage = call_.stage<Stage>();
    if (stage == Stage::kStart) return start();
    if (stage == Stage::kClosed) return answer(counts_.done);
    if (stage == Stage::kExamined) return examined();
    if (stage == Stage::kReading) return take_part();
    if (stage == Stage::kAttached) return attached();
    if (stage == Stage::kOpened && call_.result() == -ENOENT) return missing();
    if (call_.result() < 0) return answer(call_.result());
    call_.vet(call_.result(), stage != Stage::kOpenedPublic);
    const auto descriptor = static_cast<std::int32_t>(call_.result());
    if (stage == Stage::kOpened) {
      counts_.descriptor = descriptor;
      return call_.then(Stage::kExamined, words(SYS_fstat, descriptor, call_.room()));
    }
    if (stage == Stage::kOpenedPublic) {
      call_.world.install(call_.table, descriptor, Description{.name = std::move(path_)},
                          has(O_CLOEXEC));
    } else if (stage == Stage::kOpenedTerminal) {
      install(descriptor, {.kind = Kind::kTerminal, .name = "stdin"}, Resource::kUi);
    } else if (const auto source =
                   call_.table.descriptors.find(*descriptor_named(call_.inside(path_)));
               source != call_.table.descriptors.end()) {
      call_.world.install(call_.table, descriptor,
                          Descriptor{source->second.description, has(O_CLOEXEC) ? 1U : 0U});
    }
    return answer(descriptor);
  }

 private:
  bool has(std::uint64_t flag) const { return (how_.flags & flag) == flag; }
  bool is_truncate() const { return call_.number() == SYS_truncate; }
  bool writes() const { return (how_.flags & O_ACCMODE) != O_RDONLY || has(O_TRUNC); }
  std::int32_t descriptor() const { return static_cast<std::int32_t>(counts_.descriptor); }
  Record record() const { return Record::parse(call_.progress.records[0]).value(); }

  Step start() {
    const std::string name = call_.text(name_);
    if (name.empty()) return call_.forward();
    path_ = call_.resolve(folder_, name);
    if (const auto alias = is_truncate() ? std::nullopt : open_alias()) return *alias;
    // It could never be given its name.
    if (has(O_TMPFILE) &&
        call_.route([&](const Route& route) { return route.reaches_below(path_); }, path_)) {
      return failure(EOPNOTSUPP);
    }
    const auto methods =
        has(O_DIRECTORY) || has(O_PATH) ? std::nullopt : call_.route(Resource::kDisk, path_);
    if (!methods) {
      return is_truncate() ? call_.forward() : call_.then(Stage::kOpenedPublic, counts_.asked);
    }
    if (how_.resolve != 0) return failure(ENOSYS);
    if (is_truncate() && static_cast<std::int64_t>(call_[1]) < 0) return failure(EINVAL);
    call_.require(*methods, is_truncate() ? Method::kTruncate : Method::kOpen, path_);
    hold_names(call_);
    const Record known = look_up(call_, path_);
    const bool may_create = has(O_CREAT) && known.may_be_absent;
    if ((writes() || may_create) && !is_truncate()) call_.require(*methods, Method::kWrite, path_);
    // Once the kernel has opened it, the call must not fail for want of these.
    call_.room();
    key_for_files(call_);
    call_.progress.records[0] = known.text();
    call_.progress.opens_for_writing = writes() || may_create;
    const std::uint64_t kept = how_.flags & (O_CREAT | O_EXCL | O_NOFOLLOW | O_CLOEXEC | O_NOATIME);
    return call_.then(Stage::kOpened, words(SYS_openat, folder_, name_,
                                            kept | O_NOCTTY | O_NONBLOCK |
                                                (writes() || may_create ? O_RDWR : O_RDONLY),
                                            how_.mode));
  }

  // The kernel would give its own terminal, or the ciphertext.
  std::optional<Step> open_alias() {
    if (call_.inside(path_) == "/dev/tty" && call_.route(Resource::kUi, "stdin")) {
      if (!call_.process.has_terminal) return failure(EACCES);
      return call_.then(Stage::kOpenedTerminal,
                        words(SYS_eventfd2, 0, has(O_CLOEXEC) ? EFD_CLOEXEC : 0));
    }
    const auto named = descriptor_named(call_.inside(path_));
    const Description* description = named ? call_.described(*named) : nullptr;
    if (description == nullptr) return std::nullopt;
    if (!description->is_private()) {
      // One from O_PATH stands for its name.
      if (description->name.starts_with('/')) path_ = description->name;
      return std::nullopt;
    }
    return call_.then(Stage::kDuplicated,
                      words(SYS_fcntl, *named, has(O_CLOEXEC) ? F_DUPFD_CLOEXEC : F_DUPFD, 0));
  }

  Step missing() {
    if (accepts_absence(call_, path_)) return failure(ENOENT);
    static_cast<void>(call_.os.denies("file", path_ + " has been taken away"));
    return failure(EIO);
  }

  Step close_with(std::int64_t result) {
    counts_.done = result;
    return call_.then(Stage::kClosed, words(SYS_close, descriptor()));
  }

  // Even an audit has no contents to give.
  Step refuse(const std::string& why) {
    static_cast<void>(call_.os.denies("file", path_ + " " + why));
    return close_with(-EIO);
  }

  Step examined() {
    if (call_.result() < 0) return close_with(call_.result());
    const auto status = call_.read<struct stat>(call_.room());
    const Record known = look_up(call_, path_);
    call_.progress.records[0] = known.text();
    if (S_ISDIR(status.st_mode) && known.may_be_absent) {
      call_.vet(descriptor(), /*is_private=*/true);
      install(descriptor(), {.kind = Kind::kFolder, .name = path_}, Resource::kDisk);
      return answer(descriptor());
    }
    if (!S_ISREG(status.st_mode)) return refuse("is not a regular file");
    if (call_.world.open_file(path_) != nullptr) return attach("", /*is_new=*/false);
    const bool is_absent = status.st_size == 0 && accepts_absence(call_, path_);
    if (is_absent && !has(O_CREAT)) return close_with(-ENOENT);
    if (is_absent || has(O_TRUNC)) return attach("", is_absent || known.versions.empty());
    if (known.versions.empty()) return refuse("is not known to the host: it was never imported");
    return read_version(0);
  }

  Step read_version(std::uint64_t index) {
    counts_.done = index;
    call_.progress.data.clear();
    return read_part();
  }

  Step read_part() {
    const Version version = record().versions.at(counts_.done);
    const std::uint64_t got = call_.progress.data.size();
    return call_.then(Stage::kReading,
                      words(SYS_pread64, descriptor(), call_.room(),
                            std::min(version.size - got, Call::kRoomSize), version.offset + got));
  }

  Step take_part() {
    if (call_.result() < 0) return close_with(call_.result());
    std::string& image = call_.progress.data;
    const Record known = record();
    const Version& version = known.versions.at(counts_.done);
    image += call_.read(call_.room(), std::min<std::uint64_t>(call_.result(), Call::kRoomSize));
    if (call_.result() > 0 && image.size() < version.size) return read_part();
    // Another program may have opened it, or stored it, meanwhile.
    if (call_.world.open_file(path_) != nullptr || look_up(call_, path_) != known) {
      return call_.then(Stage::kExamined, words(SYS_fstat, descriptor(), call_.room()));
    }
    if (digest_of(image) != version.digest) {
      if (counts_.done + 1 < known.versions.size()) return read_version(counts_.done + 1);
      return refuse(unseal(key_for_files(call_), image)
                        ? "is another private file, or an older version"
                        : "is not what was last stored");
    }
    auto contents = unseal(key_for_files(call_), std::exchange(image, {}));
    if (!contents) return refuse("was stored under another machine key");
    // After a crash the kernel may choose between two versions, but only once.
    if (known != Record::of(version) && !keep(call_, path_, Record::of(version))) {
      return close_with(-EIO);
    }
    return attach(std::move(*contents), /*is_new=*/false);
  }

  void install(std::int32_t descriptor, Description description, Resource resource) {
    description.methods = call_.route(resource, description.name).value_or(Methods());
    description.flags = how_.flags & (O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC);
    call_.world.install(call_.table, descriptor, std::move(description), has(O_CLOEXEC));
  }

  Step attach(std::string contents, bool is_new) {
    World& world = call_.world;
    call_.vet(descriptor(), /*is_private=*/true);
    const auto open = std::ranges::find_if(
        world.files, [&](const auto& entry) { return entry.second.path == path_; });
    if (open == world.files.end() && !has_room_for(world, contents.size())) {
      return close_with(-ENOMEM);
    }
    const Id<File> id =
        open != world.files.end()
            ? open->first
            : world.add(world.files, File{.path = path_, .contents = std::move(contents)});
    install(descriptor(),
            {.kind = Kind::kFile,
             .name = path_,
             .file = id,
             .can_store = call_.progress.opens_for_writing},
            Resource::kDisk);
    File& file = world.files.at(id);
    counts_.done = 0;
    if (is_new || has(O_TRUNC) || is_truncate()) {
      counts_.done = -resize(call_, file, is_truncate() ? call_[1] : 0);
    }
    if (!is_new && !is_truncate()) return answer(descriptor());
    counts_.stage = static_cast<std::uint64_t>(Stage::kAttached);
    return attached();
  }

  Step attached() {
    store(call_, descriptor());
    if (!is_truncate() && counts_.storing_error == 0) return answer(descriptor());
    call_.world.close(call_.table, descriptor());
    return close_with(counts_.done != 0 ? counts_.done : counts_.storing_error);
  }

  Call& call_;
  Progress::Counts& counts_;
  std::string& path_;
  std::int32_t folder_ = AT_FDCWD;
  sva::Virtual name_;
  open_how how_ = {};
};

}  // namespace

Step open_path(Call& call) {
  return Opening(call).go_on();
}

}  // namespace policies::routing
