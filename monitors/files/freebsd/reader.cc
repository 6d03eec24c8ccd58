#include "monitors/files/freebsd/reader.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "emulator/bytes.h"

namespace monitors::freebsd_files {
namespace {

using enum Reading::Step;
using Kind = Request::Kind;
using Outcome = Reading::Outcome;
using sva::Virtual;

// Functions that the kernel hardly uses, and that call what they are given. Whether through a
// register is up to the compiler.
constexpr auto kInjectionHosts =
    std::to_array<std::string_view>({"vn_vget_ino_gen", "smp_rendezvous_cpus", "kvprintf"});

// All that is named below.
constexpr auto kSymbols = std::to_array<std::string_view>({"_vm_map_lock_read",
                                                           "_vm_map_unlock_read",
                                                           "__rw_rlock_int",
                                                           "_rw_runlock_cookie_int",
                                                           "vm_object_kvme_type",
                                                           "vref",
                                                           "vrele",
                                                           "_vn_lock",
                                                           "VOP_UNLOCK_APV",
                                                           "vop_unlock_desc",
                                                           "VOP_STAT_APV",
                                                           "vop_stat_desc",
                                                           "vn_fullpath",
                                                           "kern_statat",
                                                           "vn_rdwr",
                                                           "shm_stat",
                                                           "shm_read",
                                                           "maybe_yield",
                                                           "malloc",
                                                           "free",
                                                           "M_TEMP"});

constexpr std::uint64_t kLargestBuffer = 64 << 10;
constexpr std::uint64_t kMayWait = 2;                    // M_WAITOK
constexpr std::uint64_t kSharedAndInsistent = 0x200400;  // LK_SHARED | LK_RETRY
constexpr std::uint64_t kToRead = 0;                     // UIO_READ
constexpr std::uint64_t kInKernel = 1;                   // UIO_SYSSPACE
constexpr std::uint64_t kAtOffset = 1;                   // FOF_OFFSET
// IO_NODELOCKED, IO_NOMACCHECK, and all the reading ahead that there is.
constexpr std::uint64_t kReadFlags = 0x7f'1008;
constexpr std::uint16_t kTypeMask = 0xf000;
constexpr std::uint16_t kTypeRegular = 0x8000;

// The struct stat of FreeBSD's ABI.
struct Attributes {
  std::uint64_t device, number, links;
  std::uint16_t mode, flags;
  std::uint32_t owner, group, padding;
  std::uint64_t special_device;
  std::array<std::uint64_t, 2> accessed, modified, changed, born;
  std::uint64_t size;
  std::array<std::uint64_t, 13> rest;
};

// What the calls need of the thread's stack, just below the return address that it was taken with.
struct Frame {
  std::array<std::uint64_t, 6> last_arguments;
  std::array<std::uint64_t, 8> given;
  std::array<Virtual, 2> results;
  Attributes attributes;
};
static_assert(sizeof(Frame) % 16 == 0);
constexpr std::uint64_t kRoom = sizeof(Frame) + 8;  // so that a call finds the stack aligned
// A struct uio is given with its one iovec after it.
constexpr std::uint64_t kLeftInUio = 24;
constexpr std::uint64_t kUioSize = 48;

std::string_view injection_host(const GuestOs& os) {
  const auto* found = std::ranges::find_if(kInjectionHosts, [&os](std::string_view function) {
    return os.symbol(function) && indirect_call_in(os, function);
  });
  return found != kInjectionHosts.end() ? *found : kInjectionHosts.front();
}

Virtual frame_of(const Reading::Progress& progress) {
  return progress.detour.stack() - kRoom;
}

Virtual result_of(const Reading::Progress& progress, std::uint64_t index) {
  return frame_of(progress) + offsetof(Frame, results) + (index * sizeof(Virtual));
}

Virtual attributes_of(const Reading::Progress& progress) {
  return frame_of(progress) + offsetof(Frame, attributes);
}

Reading::Step first_step(Kind kind) {
  switch (kind) {
    case Kind::kLockedVnode:
      return kUnlockFirst;  // finding a path locks the folders above
    case Kind::kSharedMemory:
      return kStat;
    case Kind::kMappings:
      return kLockMap;
    default:
      return kName;
  }
}

// A vnode that came locked is left so.
Reading::Step last_step(Kind kind) {
  return kind == Kind::kLockedVnode || kind == Kind::kSharedMemory ? kDone : kUnlock;
}

}  // namespace

std::string_view Reading::path() const {
  return {progress.path.begin(), std::ranges::find(progress.path, '\0')};
}

Reader::Reader(Hardware& hardware, const GuestOs& os, const Structures& structures,
               Measured& measured, Readings& readings)
    : os_(os),
      structures_(structures),
      measured_(measured),
      readings_(readings),
      injector_(hardware, os, injection_host(os),
                [this](Virtual stack, std::uint64_t result) { on_return(stack, result); }) {
  for (const std::string_view symbol : kSymbols) {
    address_of(symbol);
  }
}

bool Reader::start(const sva::Instruction& entry, sva::FileUse use, const Request& request) {
  if (readings_.size() >= kMostReadings) {
    return false;
  }
  const Detour detour = Detour::from(entry);
  Reading& reading = readings_[detour.stack()] = {
      .progress = {.detour = detour, .request = request, .use = static_cast<std::uint64_t>(use)},
      .hash = measured_.new_hash(use)};
  (request.kind == Kind::kMappings ? reading.progress.mapping.end : reading.progress.vnode) =
      request.subject;
  enter(reading.progress, first_step(request.kind));
  return true;
}

void Reader::on_return(Virtual stack, std::uint64_t result) {
  const auto found = readings_.find(stack + kRoom);
  if (found != readings_.end() && found->second.progress.step != kDone) {
    enter(found->second.progress, step_after(found->second, result));
  }
}

Reading::Step Reader::step_after(Reading& reading, std::uint64_t result) {
  Progress& progress = reading.progress;
  const Kind kind = progress.request.kind;
  const auto error = static_cast<std::int32_t>(result);
  switch (progress.step) {
    case kLockMap:
      return find_mapping(progress);
    case kLockObject:
      return kFindVnode;
    case kFindVnode:
      progress.vnode = structures_.at(result_of(progress, 0));
      return progress.vnode == Virtual() ? kUnlockObject : kHold;
    case kHold:
      return kUnlockObject;
    case kUnlockObject:
      return progress.vnode == Virtual() ? find_mapping(progress) : kUnlockMap;
    case kUnlockMap:
      return progress.vnode == Virtual() ? kDone : kName;
    case kUnlockFirst:
      return kName;
    case kName:
    case kNameAgain:
      return take_name(progress, error);
    case kLookUp:
      return kNameAgain;
    case kFreeName:
      return kLock;
    case kLock:
      return kStat;
    case kStat:
      progress.error = error;
      progress.outcome = take_attributes(reading);
      return progress.outcome == Outcome::kRead && error == 0 ? kAllocate : last_step(kind);
    case kAllocate:
      progress.buffer = Virtual(result);
      return kRead;
    case kRead:
      progress.error = error;
      return error == 0 && take_piece(reading) ? kYield : kFree;
    case kYield:
      return kRead;
    case kFree:
      return last_step(kind);
    case kUnlock:
      return kind == Kind::kMappings ? kRelease : kDone;
    default:
      return kDone;
  }
}

Reading::Step Reader::find_mapping(Progress& progress) const {
  const auto mapping = structures_.mapping_in(progress.mapping.end, progress.request.end);
  if (!mapping) {
    return kUnlockMap;
  }
  progress.mapping = *mapping;
  return kLockObject;
}

// The kernel knows only the names that it has cached, and an open that may create caches none.
Reading::Step Reader::take_name(Progress& progress, std::int32_t error) const {
  if (error != 0) {
    return progress.step == kName && progress.request.name.text != Virtual() ? kLookUp : kLock;
  }
  structures_.space()
      .read_text(structures_.at(result_of(progress, 0)), progress.path.size())
      .value_or("")
      .copy(progress.path.data(), progress.path.size());
  return kFreeName;
}

Outcome Reader::take_attributes(Reading& reading) {
  Progress& progress = reading.progress;
  const Request& request = progress.request;
  const auto use = static_cast<sva::FileUse>(progress.use);
  const auto file =
      progress.error == 0 ? structures_.at<Attributes>(attributes_of(progress)) : Attributes();
  const bool is_vnode = request.kind != Kind::kSharedMemory;
  const Virtual keeper = is_vnode ? structures_.keeper_of(progress.vnode) : Virtual();
  progress.stamp = {.node = keeper != Virtual() ? keeper
                            : is_vnode          ? progress.vnode
                                                : structures_.file(request.subject).data,
                    .number = file.number,
                    .size = file.size,
                    .modified = file.changed};  // which a user cannot set back
  progress.may_change = keeper == Virtual() || structures_.has_writers(keeper) ? 1 : 0;
  progress.capacity =
      emulator::round_up(std::min(file.size, kLargestBuffer - 1) + 1, sva::kPageSize);

  // A file that is being created has no contents to judge yet.
  const bool is_empty_or_odd = progress.error == 0 && ((file.mode & kTypeMask) != kTypeRegular ||
                                                       (request.can_write != 0 && file.size == 0));
  const auto is_selected = [&] {
    const auto asked_for = structures_.space().read_text(request.name.text, progress.path.size());
    return measured_.selects(
        {.path = reading.path(), .asked_for = asked_for.value_or(""), .owner = file.owner});
  };
  if (!measured_.is_on() || is_empty_or_odd || (use == sva::FileUse::kOpen && !is_selected())) {
    return Outcome::kPassedOver;
  }
  return progress.error == 0 && progress.may_change == 0 && request.must_read == 0 &&
                 measured_.knows(use, progress.stamp)
             ? Outcome::kKnown
             : Outcome::kRead;
}

// False at the end of the file, or at an error.
bool Reader::take_piece(Reading& reading) const {
  Progress& progress = reading.progress;
  const auto left =
      structures_.at<std::uint64_t>(progress.request.kind == Kind::kSharedMemory
                                        ? frame_of(progress) + offsetof(Frame, given) + kLeftInUio
                                        : result_of(progress, 0));
  std::vector<std::byte> piece(std::min(progress.capacity - left, kLargestBuffer));
  if (left > progress.capacity || !structures_.space().read(progress.buffer, piece)) {
    progress.error = kInputError;
  } else if (structures_.is_killed()) {  // or else a huge file would keep its reader alive
    progress.error = kInterrupted;
  } else {
    reading.hash.add(piece);
    progress.offset += piece.size();
  }
  return progress.error == 0 && !piece.empty();
}

void Reader::enter(Progress& progress, Reading::Step step) {
  const std::uint64_t vnode = progress.vnode.value();
  const std::uint64_t object = progress.mapping.object.value();
  const std::uint64_t attributes = attributes_of(progress).value();
  const Name& name = progress.request.name;
  // The zeros at the end of a call that locks are for a source file and line.
  switch (progress.step = step) {
    case kLockMap:
      return call(progress, "_vm_map_lock_read", {structures_.map().value(), 0, 0});
    case kLockObject:
      return call(progress, "__rw_rlock_int", {object, 0, 0});
    case kFindVnode:
      return call(progress, "vm_object_kvme_type", {object, result_of(progress, 0).value()});
    case kHold:
      return call(progress, "vref", {vnode});
    case kUnlockObject:
      return call(progress, "_rw_runlock_cookie_int", {object, 0, 0});
    case kUnlockMap:
      return call(progress, "_vm_map_unlock_read", {structures_.map().value(), 0, 0});
    case kName:
    case kNameAgain:
      return call(progress, "vn_fullpath",
                  {vnode, result_of(progress, 0).value(), result_of(progress, 1).value()});
    case kLookUp:
      return call(progress, "kern_statat",
                  {structures_.thread().value(), 0, name.folder, name.text.value(), name.segment,
                   attributes});
    case kFreeName:
      return call(progress, "free",
                  {structures_.at(result_of(progress, 1)).value(), address_of("M_TEMP")});
    case kLock:
      return call(progress, "_vn_lock", {vnode, kSharedAndInsistent, 0, 0});
    case kStat:
      if (progress.request.kind == Kind::kSharedMemory) {
        return call(
            progress, "shm_stat",
            {progress.request.subject.value(), attributes, structures_.credentials().value()});
      }
      return call(progress, "VOP_STAT_APV",
                  {structures_.operations_of(progress.vnode).value(),
                   put(progress, {address_of("vop_stat_desc"), vnode, attributes,
                                  structures_.credentials().value(), 0})});
    case kAllocate:
      return call(progress, "malloc", {progress.capacity, address_of("M_TEMP"), kMayWait});
    case kRead:
      return enter_read(progress);
    case kYield:  // nothing else takes the CPU from a thread in the kernel, for one of its rank
      return call(progress, "maybe_yield", {});
    case kFree:
      return call(progress, "free", {progress.buffer.value(), address_of("M_TEMP")});
    case kUnlockFirst:
    case kUnlock:
      return call(progress, "VOP_UNLOCK_APV",
                  {structures_.operations_of(progress.vnode).value(),
                   put(progress, {address_of("vop_unlock_desc"), vnode})});
    case kRelease:
      return call(progress, "vrele", {vnode});
    case kDone:
      return injector_.resume(progress.detour);
  }
}

void Reader::enter_read(const Progress& progress) {
  const std::uint64_t thread = structures_.thread().value();
  const std::uint64_t credentials = structures_.credentials().value();
  const std::uint64_t buffer = progress.buffer.value();
  if (progress.request.kind != Kind::kSharedMemory) {
    return call(progress, "vn_rdwr",
                {kToRead, progress.vnode.value(), buffer, progress.capacity, progress.offset,
                 kInKernel, kReadFlags, credentials, 0, result_of(progress, 0).value(), thread});
  }
  const Virtual vector = frame_of(progress) + offsetof(Frame, given) + kUioSize;
  const std::uint64_t uio =
      put(progress, {vector.value(), 1, progress.offset, progress.capacity,
                     kInKernel | kToRead << 32, thread, buffer, progress.capacity});
  call(progress, "shm_read",
       {progress.request.subject.value(), uio, credentials, kAtOffset, thread});
}

void Reader::call(const Progress& progress, std::string_view function,
                  std::initializer_list<std::uint64_t> arguments) {
  injector_.call(frame_of(progress), os_.kernel().symbol(function), arguments);
}

std::uint64_t Reader::put(const Progress& progress, std::initializer_list<std::uint64_t> words) {
  const Virtual place = frame_of(progress) + offsetof(Frame, given);
  injector_.write(place, std::as_bytes(std::span(words)));
  return place.value();
}

std::uint64_t Reader::address_of(std::string_view symbol) const {
  return os_.kernel().symbol(symbol).value();
}

}  // namespace monitors::freebsd_files
