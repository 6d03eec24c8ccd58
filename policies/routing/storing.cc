#include "policies/routing/storing.h"

#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace policies::routing {
namespace {

using Stage = Storing::Stage;

// A handler's call may take over from the one that its signal interrupted.
bool is_taken(const Call& call, const std::string& path) {
  const File* file = call.world.open_file(path);
  return std::ranges::any_of(call.os.calls, [&](const auto& entry) {
    const Progress& other = entry.second;
    return (other.counts.process != call.counts.process ||
            other.counts.thread != call.counts.thread) &&
           ((file != nullptr && other.counts.serial == file->storer) ||
            (other.holds_names && std::ranges::count(other.paths, path) != 0));
  });
}

// No disk block holds parts of two images, as a torn write could spoil both.
std::uint64_t place_for(std::uint64_t size, const Record& record) {
  const auto whole_blocks = [](std::uint64_t bytes) {
    return (sva::Virtual(bytes) + (sva::kPageSize - 1)).page().value();
  };
  std::uint64_t end = 0;
  bool fits_first = true;
  for (const Version& version : record.versions) {
    fits_first = fits_first && whole_blocks(size) <= version.offset;
    end = std::max(end, version.offset + version.size);
  }
  return fits_first ? 0 : whole_blocks(end);
}

void begin(Call& call, Storing& job, File& file) {
  const std::string source = call.os.secret + std::to_string(call.world.next_number());
  Nonce nonce = {};
  std::memcpy(nonce.data(), digest_of(source).data(), nonce.size());
  job.image = seal(key_for_files(call), nonce, file.contents);
  job.offset = place_for(job.image.size(), look_up(call, file.path));
  job.written = 0;
  job.changes = file.changes;
  job.stage = Stage::kReady;
  file.storer = call.counts.serial;
}

// Nothing once it is done. Gives an answer for a failure.
std::optional<Step> next_errand(Call& call, Storing& job, File& file) {
  const auto errand = [&](Stage stage, const Words& all) {
    job.stage = stage;
    return Step{.purpose = Purpose::kStoring, .errand = all};
  };
  if (job.stage == Stage::kTrimming) return std::nullopt;
  if (job.stage == Stage::kWaiting || file.storer != call.counts.serial) {
    job.stage = Stage::kWaiting;
    if (!file.is_unsaved()) return std::nullopt;
    if (is_taken(call, file.path)) return call.pause();
    begin(call, job, file);
  }
  if (job.stage != Stage::kReady && job.result < 0) return answer(job.result);
  if (job.stage == Stage::kSyncing) {
    if (file.path.empty()) return std::nullopt;
    if (!keep(call, file.path, Record::of(Version::of(job.image, job.offset)))) return failure(EIO);
    file.stored_changes = job.changes;
    if (!file.is_unsaved()) file.changers.clear();
    return errand(Stage::kTrimming,
                  words(SYS_ftruncate, job.descriptor, job.offset + job.image.size()));
  }
  if (job.stage == Stage::kWriting) {
    if (job.result == 0) return failure(ENOSPC);
    job.written += job.result;
    job.stage = Stage::kReady;
  }
  if (job.written >= job.image.size()) {
    return errand(Stage::kSyncing, words(SYS_fsync, job.descriptor));
  }
  const std::string_view part = std::string_view(job.image).substr(job.written, Call::kRoomSize);
  call.write(call.room(), part);
  return errand(Stage::kWriting, words(SYS_pwrite64, job.descriptor, call.room(), part.size(),
                                       job.offset + job.written));
}

}  // namespace

Record look_up(Call& call, const std::string& path) {
  const auto record = Record::parse(call.world.ask({.kind = Request::Kind::kLookUp, .name = path}));
  if (!record) throw failure(EIO);
  return *record;
}

bool keep(Call& call, const std::string& path, const Record& record) {
  return call.world.ask({.kind = Request::Kind::kKeep, .name = path, .bytes = record.text()})
      .empty();
}

bool accepts_absence(Call& call, const std::string& path) {
  const Record record = look_up(call, path);
  return record.may_be_absent && (record.versions.empty() || keep(call, path, {}));
}

sva::Key key_for_files(Call& call) {
  const auto key = call.os.key();
  if (!key) throw failure(ENOKEY);
  return *key;
}

void hold_names(Call& call) {
  if (call.progress.holds_names) return;
  for (const std::string& path : call.progress.paths) {
    if (!path.empty() && is_taken(call, path)) throw call.pause();
  }
  call.progress.holds_names = true;
}

std::optional<Step> go_on_storing(Call& call) {
  if (!call.progress.storing) return std::nullopt;
  Storing& job = *call.progress.storing;
  // Another thread may have closed it.
  const Description* description = call.described(job.descriptor);
  if (description != nullptr && description->file == job.file) {
    const std::optional<Step> step = next_errand(call, job, call.world.files.at(job.file));
    if (step && step->purpose != Purpose::kNone) return step;
    if (step) call.counts.storing_error = step->answer;
  }
  if (const auto file = call.world.files.find(job.file);
      file != call.world.files.end() && file->second.storer == call.counts.serial) {
    file->second.storer = 0;
  }
  call.progress.storing.reset();
  return std::nullopt;
}

void store(Call& call, const std::function<bool(std::int32_t, const Description&)>& is_chosen) {
  if (std::ranges::none_of(call.world.files,
                           [](const auto& entry) { return entry.second.is_unsaved(); })) {
    return;
  }
  std::vector<Id<File>>& stored = call.progress.stored;
  for (const auto& [number, entry] : call.table.descriptors) {
    const Description& description = call.world.descriptions.at(entry.description);
    if (description.kind != Description::Kind::kFile || !description.can_store ||
        !call.world.files.at(description.file).is_unsaved() ||
        std::ranges::count(stored, description.file) != 0 || !is_chosen(number, description)) {
      continue;
    }
    stored.push_back(description.file);
    call.progress.storing = {.file = description.file, .descriptor = number};
    if (const auto step = go_on_storing(call)) throw Step(*step);
  }
}

void store(Call& call, std::int32_t descriptor) {
  store(call, [=](std::int32_t number, const Description&) { return number == descriptor; });
}

void store_all(Call& call) {
  store(call, [](std::int32_t, const Description&) { return true; });
}

}  // namespace policies::routing
