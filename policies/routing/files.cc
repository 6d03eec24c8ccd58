// The calls on an open private file.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "policies/routing/handlers.h"
#include "policies/routing/storing.h"

namespace policies::routing {
namespace {

using Kind = Description::Kind;

// The handler's first argument, which another thread may have closed since the call began.
Description& open_file(Call& call, int otherwise) {
  Description* description = call.described(call.integer(0));
  if (description == nullptr) throw failure(EBADF);
  if (description->kind != Kind::kFile) throw failure(otherwise);
  return *description;
}

Step read_file(Call& call, Description& description, const Transfer& transfer) {
  const std::string_view contents = call.world.files.at(description.file).contents;
  const std::uint64_t offset = transfer.offset.value_or(description.offset);
  const std::string_view part = contents.substr(std::min(offset, contents.size()), transfer.size);
  call.write(transfer.pieces, 0, part);
  if (!transfer.offset) description.offset += part.size();
  return answer(std::ssize(part));
}

Step write_file(Call& call, Description& description, const Transfer& transfer) {
  File& file = call.world.files.at(description.file);
  const std::uint64_t offset = (description.flags & O_APPEND) != 0
                                   ? file.contents.size()
                                   : transfer.offset.value_or(description.offset);
  if (!call.has_begun() && transfer.size != 0) {
    if (offset >= kLargestFile) return failure(EFBIG);
    const std::string bytes = call.read(transfer.pieces, 0, kLargestFile - offset);
    if (const int error =
            resize(call, file, std::max(file.contents.size(), offset + bytes.size()))) {
      return failure(error);
    }
    file.contents.replace(offset, bytes.size(), bytes);
    if (!transfer.offset) description.offset = offset + bytes.size();
    call.counts.done = bytes.size();
    call.counts.stage = 1;
  }
  if ((description.flags & O_DSYNC) != 0) store(call, call.integer(0));
  return answer(call.counts.storing_error != 0 ? call.counts.storing_error : call.counts.done);
}

}  // namespace

bool has_room_for(const World& world, std::uint64_t more_bytes) {
  constexpr std::uint64_t kMostOpenBytes = 4 * kLargestFile;
  for (const auto& [id, file] : world.files) more_bytes += file.contents.size();
  return more_bytes <= kMostOpenBytes;
}

int resize(Call& call, File& file, std::uint64_t size) {
  if (size > kLargestFile) return EFBIG;
  if (size > file.contents.size() && !has_room_for(call.world, size - file.contents.size())) {
    return ENOSPC;
  }
  const bool shrinks = size < file.contents.size();
  file.contents.resize(size);
  if (shrinks) file.contents.shrink_to_fit();
  ++file.changes;
  if (std::ranges::count(file.changers, call.table.number) == 0)
    file.changers.push_back(call.table.number);
  return 0;
}

Step transfer_file(Call& call, Description& description, const Transfer& transfer) {
  return transfer.is_write ? write_file(call, description, transfer)
                           : read_file(call, description, transfer);
}

Step seek(Call& call) {
  if (call.describe(call.integer(0)).kind == Kind::kFolder) return call.forward();
  Description& description = open_file(call, ESPIPE);
  const std::uint64_t size = call.world.files.at(description.file).contents.size();
  const int whence = call.integer(2);
  if (whence < SEEK_SET || whence > SEEK_HOLE) return failure(EINVAL);
  if (whence >= SEEK_DATA && call[1] >= size) return failure(ENXIO);
  const std::uint64_t offset = whence == SEEK_HOLE  ? size
                               : whence == SEEK_END ? size + call[1]
                               : whence == SEEK_CUR ? description.offset + call[1]
                                                    : call[1];
  if (static_cast<std::int64_t>(offset) < 0) return failure(EINVAL);
  description.offset = offset;
  return answer(static_cast<std::int64_t>(offset));
}

Step resize(Call& call) {
  const Description& description = open_file(call, EINVAL);
  if (!description.is_writable() || static_cast<std::int64_t>(call[1]) < 0) return failure(EINVAL);
  call.require(description.methods, Method::kTruncate, description.name);
  return failure(resize(call, call.world.files.at(description.file), call[1]));
}

// C libraries then write zeros.
Step allocate(Call& call) {
  open_file(call, ESPIPE);
  return failure(EOPNOTSUPP);
}

Step synchronise(Call& call) {
  if (call.number() == SYS_sync || call.number() == SYS_syncfs) {
    store_all(call);
    return call.forward();
  }
  if (call.describe(call.integer(0)).kind == Kind::kFolder) return call.forward();
  const Id<File> file = open_file(call, EINVAL).file;
  store(call, [&](std::int32_t, const Description& each) { return each.file == file; });
  return answer(call.counts.storing_error);
}

// The mapping is new ghost memory with a copy of the contents.
Step map_file(Call& call) {
  enum class Stage : std::uint8_t { kStart, kMapped, kProtected };
  const std::uint64_t size = call[1];
  const int protection = call.integer(2);
  const int flags = call.integer(3);
  if (call.stage<Stage>() == Stage::kProtected) {
    return answer(call.result() < 0 ? call.result() : call.counts.done);
  }
  if (call.stage<Stage>() == Stage::kMapped) {
    if (call.result() < 0) return answer(call.result());
    call.write(sva::Virtual(call.result()), call.progress.data);
    call.counts.done = call.result();
    return call.then(Stage::kProtected, words(SYS_mprotect, call.result(), size, protection));
  }
  const Description* description =
      (flags & MAP_ANONYMOUS) == 0 ? call.described(call.integer(4)) : nullptr;
  if (description == nullptr || !description->is_private()) return call.forward();
  const bool is_shared = (flags & MAP_TYPE) != MAP_PRIVATE;
  if (description->kind != Kind::kFile || (is_shared && (protection & PROT_WRITE) != 0)) {
    return failure(ENODEV);
  }
  if (call.address(5).page_offset() != 0) return failure(EINVAL);
  if ((description->flags & O_ACCMODE) == O_WRONLY) return failure(EACCES);
  if ((protection & PROT_EXEC) != 0) return failure(EPERM);
  call.require(description->methods, Method::kMap, description->name);
  const std::string& contents = call.world.files.at(description->file).contents;
  call.progress.data = contents.substr(std::min(call[5], contents.size()),
                                       (sva::Virtual(size) + (sva::kPageSize - 1)).page().value());
  const int placing = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_32BIT | MAP_NORESERVE);
  return call.then(Stage::kMapped, words(SYS_mmap, call[0], size, PROT_READ | PROT_WRITE,
                                         placing | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

}  // namespace policies::routing
