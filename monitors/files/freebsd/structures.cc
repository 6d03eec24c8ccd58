#include "monitors/files/freebsd/structures.h"

#include <fmt/core.h>

#include <array>
#include <string_view>

#include "monitors/files/kernel_code.h"

namespace monitors::freebsd_files {
namespace {

constexpr unsigned kRelease = 15;

struct Field {
  std::uint64_t offset;
  std::string_view name;
  std::string_view witness;  // a small function that uses it
};

constexpr Field kOperations = {16, "vnode.v_op", "vn_writechk"};
constexpr Field kVnodesObject = {264, "vnode.v_object", "vn_pages_remove"};
constexpr Field kWriters = {432, "vnode.v_writecount", "vop_stdis_text"};
constexpr Field kOperand = {8, "vop_generic_args.a_vp", "vop_stdis_text"};
constexpr Field kFilesData = {8, "file.f_data", "finit"};
constexpr Field kFilesVnode = {24, "file.f_vnode", "vn_statfile"};
constexpr Field kFilesType = {40, "file.f_type", "finit"};
constexpr Field kExecsVnode = {16, "image_params.vp", "exec_map_first_page"};
constexpr Field kProcess = {8, "thread.td_proc", "sys_sigpending"};
constexpr Field kThreadsSignals = {168, "thread.td_sigqueue", "sys_sigpending"};
constexpr Field kCredentials = {392, "thread.td_ucred", "sys_geteuid"};
constexpr Field kProcessesSignals = {432, "proc.p_sigqueue", "sys_sigpending"};
constexpr Field kProcessesFlags = {184, "proc.p_flag", "thread_suspend_check_needed"};
constexpr Field kMap = {520, "proc.p_vmspace", "kern_mprotect"};
constexpr Field kEntrysRight = {8, "vm_map_entry.right", "vm_map_check_protection"};
constexpr Field kEntrysStart = {16, "vm_map_entry.start", "vm_map_check_protection"};
constexpr Field kEntrysEnd = {24, "vm_map_entry.end", "vm_map_check_protection"};
constexpr Field kEntrysObject = {48, "vm_map_entry.object", "vm_map_entry_set_vnode_text"};
constexpr Field kObjectsFlags = {124, "vm_object.flags", "vm_map_entry_set_vnode_text"};
constexpr Field kBacking = {144, "vm_object.backing_object", "vm_object_coalesce"};
constexpr Field kHandle = {184, "vm_object.handle", "vnode_pager_getvp"};
constexpr Field kPagesObject = {16, "vm_page.object", "vm_page_release"};

constexpr std::array kFields = {
    kOperations, kVnodesObject, kWriters,     kOperand,       kFilesData,      kFilesVnode,
    kFilesType,  kExecsVnode,   kProcess,     kCredentials,   kThreadsSignals, kProcessesSignals,
    kMap,        kEntrysRight,  kEntrysStart, kEntrysEnd,     kEntrysObject,   kObjectsFlags,
    kBacking,    kHandle,       kPagesObject, kProcessesFlags};

// These two are checked against the pages themselves.
constexpr std::uint64_t kPageStructureSize = 88;
constexpr std::uint64_t kPagesAddress = 32;

constexpr std::uint32_t kFlagRead = 1;
constexpr std::uint32_t kFlagWrite = 2;
constexpr std::uint16_t kTypeVnode = 1;
constexpr std::uint8_t kRegular = 1;
constexpr std::uint32_t kAnonymous = 0x10;
constexpr std::uint32_t kKillSignal = 1U << 8;
constexpr std::uint32_t kOthersMustExit = 0x400;  // P_SINGLE_EXIT

constexpr std::uint64_t kLongestWalk = 1U << 20;

sva::Virtual operator+(sva::Virtual structure, const Field& field) {
  return structure + field.offset;
}

void require_layout(const GuestOs& os) {
  if (os.kernel().version().major != kRelease) {
    throw sva::CannotArm(
        fmt::format("sva-emu knows the file structures of FreeBSD {} only, and this is {}",
                    kRelease, os.kernel().description()));
  }
  for (const Field& field : kFields) {
    if (!uses_offset(os, field.witness, field.offset)) {
      throw sva::CannotArm(fmt::format(
          "this kernel is not laid out as FreeBSD {}'s GENERIC: its {} does not use {} at {}",
          kRelease, field.witness, field.name, field.offset));
    }
  }
}

// The image's own frames are in the array, though they are never handed out.
sva::Virtual find_page_zero(const GuestOs& os) {
  const auto word = [&os](std::string_view name) {
    return os.read<std::uint64_t>(os.kernel().symbol(name)).value_or(0);
  };
  const sva::Virtual zero(word("vm_page_array") - (word("first_page") * kPageStructureSize));
  const std::uint64_t frame = os.kernel().physical(os.kernel().symbol("first_page")).page().value();
  if (os.read<std::uint64_t>(zero + (frame / sva::kPageSize * kPageStructureSize) +
                             kPagesAddress) != frame) {
    throw sva::CannotArm(fmt::format(
        "this kernel is not laid out as FreeBSD {}'s GENERIC: its vm_page_array differs",
        kRelease));
  }
  return zero;
}

}  // namespace

Structures::Structures(const Hardware& hardware, const GuestOs& os)
    : hardware_(hardware),
      os_(os),
      memory_(hardware, os),
      made_up_operations_(os.symbol("pfs_vnodeops")) {
  require_layout(os);
  page_zero_ = find_page_zero(os);
}

// A file starts with its flags, and a vnode with its type.
File Structures::file(sva::Virtual address) const {
  const auto flags = at<std::uint32_t>(address);
  const sva::Virtual vnode = at(address + kFilesVnode);
  const bool is_regular =
      at<std::uint16_t>(address + kFilesType) == kTypeVnode && at<std::uint8_t>(vnode) == kRegular;
  return {.vnode = is_regular ? vnode : sva::Virtual(),
          .data = at(address + kFilesData),
          .can_read = (flags & kFlagRead) != 0,
          .can_write = (flags & kFlagWrite) != 0};
}

sva::Virtual Structures::vnode_of_exec(sva::Virtual parameters) const {
  return at(parameters + kExecsVnode);
}

sva::Virtual Structures::vnode_of_operation(sva::Virtual arguments) const {
  return at(arguments + kOperand);
}

sva::Virtual Structures::operations_of(sva::Virtual vnode) const {
  return at(vnode + kOperations);
}

bool Structures::is_made_up(sva::Virtual vnode) const {
  return operations_of(vnode) == made_up_operations_;
}

sva::Virtual Structures::keeper_of(sva::Virtual vnode) const {
  const sva::Virtual object = at(vnode + kVnodesObject);
  return in_upper_half(object) ? at(object + kHandle) : sva::Virtual();
}

bool Structures::has_writers(sva::Virtual vnode) const {
  return at<std::int32_t>(vnode + kWriters) > 0;
}

sva::Virtual Structures::thread() const {
  return at(per_cpu_area(hardware_.registers(hardware_.running())));
}

sva::Virtual Structures::process() const {
  return at(thread() + kProcess);
}

sva::Virtual Structures::credentials() const {
  return at(thread() + kCredentials);
}

sva::Virtual Structures::map() const {
  return at(process() + kMap);
}

// Another thread may have taken the signal, or called exit.
bool Structures::is_killed() const {
  const std::uint32_t signals = at<std::uint32_t>(thread() + kThreadsSignals) |
                                at<std::uint32_t>(process() + kProcessesSignals);
  return (signals & kKillSignal) != 0 ||
         (at<std::uint32_t>(process() + kProcessesFlags) & kOthersMustExit) != 0;
}

// A map starts with an entry that stands before the first and after the last.
std::optional<Mapping> Structures::mapping_in(sva::Virtual first, sva::Virtual end) const {
  const sva::Virtual head = map();
  std::uint64_t steps_left = kLongestWalk;
  for (sva::Virtual entry = entry_after(head, steps_left);
       entry != head && in_upper_half(entry) && at(entry + kEntrysStart) < end;
       entry = entry_after(entry, steps_left)) {
    Mapping mapping = {.end = at(entry + kEntrysEnd), .object = at(entry + kEntrysObject)};
    if (mapping.end <= first) {
      continue;
    }
    for (; steps_left > 0 && in_upper_half(mapping.object); --steps_left) {
      if ((at<std::uint32_t>(mapping.object + kObjectsFlags) & kAnonymous) == 0) {
        return mapping;
      }
      mapping.object = at(mapping.object + kBacking);
    }
  }
  return std::nullopt;
}

// The tree is threaded: for a child that it lacks, an entry points at its neighbour on that side.
// The left pointer comes first.
sva::Virtual Structures::entry_after(sva::Virtual entry, std::uint64_t& steps_left) const {
  const sva::Virtual start = at(entry + kEntrysStart);
  sva::Virtual next = at(entry + kEntrysRight);
  const bool is_child = at(at(next) + kEntrysStart) > start;
  while (steps_left > 0) {
    --steps_left;
    if (!is_child || at(next) == entry) {
      return next;
    }
    next = at(next);
  }
  return {};
}

// Asked in user mode, where page-table isolation hides the kernel from `at`.
bool Structures::is_anonymous(sva::Physical frame) const {
  const sva::Virtual page = page_zero_ + (frame.value() / sva::kPageSize * kPageStructureSize);
  const sva::Virtual object = os_.read<sva::Virtual>(page + kPagesObject).value_or(sva::Virtual());
  return !in_upper_half(object) ||
         (os_.read<std::uint32_t>(object + kObjectsFlags).value_or(0) & kAnonymous) != 0;
}

}  // namespace monitors::freebsd_files
