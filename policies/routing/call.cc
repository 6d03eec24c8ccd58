#include "policies/routing/call.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <utility>

namespace policies::routing {
namespace {

// Gives the part of `pieces` that holds so many bytes after the first `skipped`.
Pieces part_of(const Pieces& pieces, std::uint64_t skipped, std::uint64_t size) {
  Pieces part;
  for (const sva::VirtualRange piece : pieces) {
    const std::uint64_t passed = std::min(skipped, piece.size);
    const std::uint64_t taken = std::min(size, piece.size - passed);
    if (taken != 0) part.push_back({.first = piece.first + passed, .size = taken});
    skipped -= passed;
    size -= taken;
  }
  return part;
}

// It may run again, as the room can have been swapped out.
std::optional<Step> take_folder(Call& call, std::int64_t size) {
  if (size <= 0 || size > PATH_MAX) return answer(size < 0 ? size : -ENOENT);
  std::string path = call.read(call.room(), size);
  path.resize(std::min(path.size(), path.find('\0')));
  const auto folder = static_cast<std::int32_t>(call.counts.folder);
  if (!path.starts_with('/')) return failure(folder == AT_FDCWD ? ENOENT : ENOTDIR);
  (folder == AT_FDCWD ? call.table.folder : call.describe(folder).name) = call.outside(path);
  return std::nullopt;
}

}  // namespace

std::optional<Step> take_result(Call& call, std::int64_t result) {
  switch (call.progress.purpose) {
    case Purpose::kHandler:
      call.counts.result = result;
      break;
    case Purpose::kStoring:
      call.progress.storing.value().result = result;
      break;
    case Purpose::kPause:
      break;
    case Purpose::kPages:
      if (result < 0 && result != -EINTR) return failure(EFAULT);
      break;
    case Purpose::kRoom:
      if (result <= 0) return failure(ENOMEM);
      call.counts.room = sva::Virtual(result);
      break;
    case Purpose::kFolder:
      return take_folder(call, result);
    case Purpose::kThreadNumber:
      return Step{.purpose = Purpose::kPause,
                  .errand = words(SYS_tkill, result, call.counts.raised)};
    case Purpose::kNone:
      return answer(call.counts.answer);
    case Purpose::kProgram:
      return answer(result);
  }
  return std::nullopt;
}

Description& Call::describe(std::int32_t descriptor) {
  Description* known = described(descriptor);
  return known != nullptr ? *known : world.assume(table, descriptor);
}

std::int64_t Call::next_pause() {
  constexpr std::uint64_t kMostDoublings = 4;
  constexpr std::uint64_t kPausesOfEachLength = 4;
  return std::int64_t{1} << std::min(counts.pauses++ / kPausesOfEachLength, kMostDoublings);
}

// The other side may need only the processor.
Step Call::pause() {
  const bool is_first = counts.pauses == 0;
  const std::int64_t milliseconds = next_pause();
  return {.purpose = Purpose::kPause,
          .errand = is_first ? words(SYS_sched_yield) : words(SYS_poll, 0, 0, milliseconds)};
}

Step Call::raise(std::uint64_t signal) {
  counts.raised = signal;
  return {.purpose = Purpose::kThreadNumber, .errand = words(SYS_gettid)};
}

// Only a real write is sure to make a page dirty, and more sandboxes allow it.
void Call::bring_in(sva::VirtualRange bytes, sva::Access access) {
  const sva::Virtual page = bytes.first.page();
  // In whole pages, as the exact size is private.
  const std::uint64_t size = (bytes.first + bytes.size + (sva::kPageSize - 1)).page() - page;
  const bool was_asked_for = std::exchange(counts.missing_page, page) == page;
  if (page == sva::Virtual() || !sva::kUserHalf.contains(bytes)) throw failure(EFAULT);
  if (access == sva::Access::kRead) {
    throw Step{.purpose = Purpose::kPages,
               .errand = words(SYS_madvise, page, size, MADV_POPULATE_READ)};
  }
  if (size > sva::kPageSize && !was_asked_for) {
    throw Step{.purpose = Purpose::kPause,
               .errand = words(SYS_madvise, page, size, MADV_POPULATE_WRITE)};
  }
  throw Step{.purpose = Purpose::kPages,
             .errand = words(SYS_getrandom, bytes.first, 1, GRND_INSECURE)};
}

void Call::fill(sva::Virtual first, std::span<std::byte> data) {
  if (!data.empty() && !memory_.read(first, data)) {
    bring_in({.first = first, .size = data.size()}, sva::Access::kRead);
  }
}

std::string Call::read(sva::Virtual first, std::uint64_t size) {
  std::string bytes(size, '\0');
  fill(first, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string Call::read(const Pieces& pieces, std::uint64_t skipped, std::uint64_t size) {
  std::string bytes;
  for (const sva::VirtualRange piece : part_of(pieces, skipped, size)) {
    bytes += read(piece.first, piece.size);
  }
  return bytes;
}

std::string Call::text(sva::Virtual first) {
  std::array<char, 256> letters = {};
  for (std::string text; text.size() < PATH_MAX;) {
    // The page after the end need not be mapped.
    const sva::Virtual next = first + text.size();
    const auto part =
        std::span(letters).first(std::min(letters.size(), sva::kPageSize - next.page_offset()));
    fill(next, std::as_writable_bytes(part));
    const auto end = std::ranges::find(part, '\0');
    text.append(part.begin(), end);
    if (end != part.end()) return text;
  }
  throw failure(ENAMETOOLONG);
}

void Call::require_writable(sva::VirtualRange bytes) {
  if (!sva::kUserHalf.contains(bytes)) throw failure(EFAULT);
  for (sva::Virtual next = bytes.first; bytes.contains(next); next = next.page() + sva::kPageSize) {
    if (memory_.can_write(next.page())) continue;
    bring_in({.first = next, .size = bytes.size - (next - bytes.first)}, sva::Access::kWrite);
  }
}

bool Call::try_to_write(sva::Virtual first, std::string_view bytes) {
  return memory_.write(first, std::as_bytes(std::span(bytes)));
}

void Call::write(sva::Virtual first, std::string_view bytes) {
  if (bytes.empty()) return;
  require_writable({.first = first, .size = bytes.size()});
  if (!try_to_write(first, bytes)) throw failure(EFAULT);
}

void Call::write(const Pieces& pieces, std::uint64_t skipped, std::string_view bytes) {
  const Pieces part = part_of(pieces, skipped, bytes.size());
  for (const sva::VirtualRange piece : part) require_writable(piece);
  for (const sva::VirtualRange piece : part) {
    if (!try_to_write(piece.first, bytes.substr(0, piece.size))) throw failure(EFAULT);
    bytes.remove_prefix(piece.size);
  }
}

sva::Virtual Call::room() {
  if (counts.room != sva::Virtual()) return counts.room;
  if (process.spare_rooms.empty()) {
    throw Step{.purpose = Purpose::kRoom,
               .errand = words(SYS_mmap, 0, kRoomSize, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
  }
  counts.room = process.spare_rooms.back();
  process.spare_rooms.pop_back();
  return counts.room;
}

std::string Call::outside(const std::string& absolute) const {
  return table.root.empty() ? normal_path(absolute)
                            : normal_path(table.root + normal_path(absolute));
}

std::string Call::inside(const std::string& path) const {
  return path.starts_with(table.root + "/") ? path.substr(table.root.size()) : path;
}

std::string Call::resolve(std::int32_t folder, const std::string& path) {
  if (path.starts_with('/')) return outside(path);
  if (folder < 0 && folder != AT_FDCWD) throw failure(EBADF);
  const Description* description = described(folder);
  const std::string base = folder == AT_FDCWD       ? table.folder
                           : description != nullptr ? description->name
                                                    : "";
  if (base.starts_with('/')) {
    const std::string whole = base + "/" + path;
    return whole.starts_with(table.root + "/") ? outside(inside(whole)) : normal_path(whole);
  }
  if (description != nullptr && description->is_private()) throw failure(ENOTDIR);
  counts.folder = folder;
  if (folder == AT_FDCWD) {
    throw Step{.purpose = Purpose::kFolder, .errand = words(SYS_getcwd, room(), PATH_MAX)};
  }
  const sva::Virtual link = room() + PATH_MAX;
  write(link, "/proc/self/fd/" + std::to_string(folder) + '\0');
  throw Step{.purpose = Purpose::kFolder, .errand = words(SYS_readlink, link, room(), PATH_MAX)};
}

std::optional<Methods> Call::route(Resource resource, const std::string& name) {
  return route([&](const Route& each) { return each.resource == resource && each.matches(name); },
               name);
}

std::optional<Methods> Call::route(const std::function<bool(const Route&)>& matches,
                                   const std::string& name) {
  const auto first_in = [&](const std::vector<std::uint32_t>& sections) -> std::optional<Methods> {
    for (const std::uint32_t section : sections) {
      const std::vector<Route>& routes = os.routes.sections.at(section).routes;
      if (const auto found = std::ranges::find_if(routes, matches); found != routes.end()) {
        return found->methods;
      }
    }
    return std::nullopt;
  };
  if (const auto methods = first_in(process.sections)) return methods;
  const auto refused = first_in(process.refused_sections);
  if (refused && os.denies("identity", name + " is not for this process: " + process.objection)) {
    throw failure(EACCES);
  }
  return refused;
}

void Call::require(Methods methods, Method method, const std::string& name) {
  if (!methods.has(method) &&
      os.denies("method", "the table for " + name + " has no ." + std::string(name_of(method)))) {
    throw failure(EACCES);
  }
}

void Call::vet(std::int64_t descriptor, bool is_private) {
  // A guest must not fill the host's memory.
  constexpr std::size_t kMostDescriptions = 1 << 18;
  if (world.descriptions.size() >= kMostDescriptions) throw failure(ENFILE);
  if (descriptor < 0 || descriptor > INT_MAX) throw failure(EIO);
  const auto in_use = table.descriptors.find(static_cast<std::int32_t>(descriptor));
  if (in_use == table.descriptors.end()) return;
  if (in_use->second.is_assumed != 0 && !is_private && !described(in_use->first)->is_private()) {
    return table.doubtful.push_back(in_use->first);
  }
  if (os.denies("descriptor", "the kernel gave out descriptor " + std::to_string(descriptor) +
                                  ", which the program has not closed")) {
    throw failure(EIO);
  }
}

}  // namespace policies::routing
