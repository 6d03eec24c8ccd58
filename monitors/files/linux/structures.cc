#include "monitors/files/linux/structures.h"

#include <linux/magic.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>
#include <vector>

#include "emulator/bytes.h"

namespace monitors::linux_files {
namespace {

constexpr std::size_t kLongestPath = 4096;

constexpr std::uint32_t kModeRead = 1;
constexpr std::uint32_t kModeWrite = 2;
constexpr std::uint32_t kModeCreated = 0x10'0000;
constexpr std::uint32_t kFlagExec = 0x20;
constexpr std::uint32_t kFlagDirect = 0x4000;
constexpr std::uint16_t kTypeMask = 0xf000;
constexpr std::uint16_t kTypeRegular = 0x8000;
constexpr std::uint32_t kReadImpliesExec = 0x40'0000;
// Unless the kernel has chosen another place at random.
constexpr sva::Virtual kUsualPages(0xffff'ea00'0000'0000);

constexpr std::uint64_t kConfigfsMagic = 0x6265'6570;
constexpr std::uint64_t kMqueueMagic = 0x1980'0202;
constexpr auto kMadeUp = std::to_array<std::uint64_t>(
    {PROC_SUPER_MAGIC, SYSFS_MAGIC, DEBUGFS_MAGIC, TRACEFS_MAGIC, SECURITYFS_MAGIC, BINFMTFS_MAGIC,
     CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, NSFS_MAGIC, EFIVARFS_MAGIC, SELINUX_MAGIC,
     SMACK_MAGIC, AAFS_MAGIC, BPF_FS_MAGIC, PSTOREFS_MAGIC, kConfigfsMagic, kMqueueMagic});

std::optional<std::int32_t> as_load(std::optional<std::uint64_t> offset) {
  return offset && std::in_range<std::int32_t>(static_cast<std::int64_t>(*offset))
             ? std::optional(static_cast<std::int32_t>(*offset))
             : std::nullopt;
}

// The start of a structure, mostly found with one walk of the page tables.
class Fields {
 public:
  Fields(const KernelsView& memory, sva::Virtual address, std::uint64_t last_offset) {
    const std::uint64_t size = std::min(last_offset, sva::kPageSize) + sizeof(std::uint64_t);
    bytes_ = memory.in_place(address, size);
    if (bytes_.empty()) {
      copy_.resize(size);
      bytes_ = memory.space().read(address, copy_) ? copy_ : bytes_;
    }
  }

  bool is_whole() const { return !bytes_.empty(); }
  template <typename T>
  T at(std::uint64_t offset) const {
    return emulator::read_at<T>(bytes_, offset).value_or(T());
  }

 private:
  std::span<const std::byte> bytes_;
  std::vector<std::byte> copy_;
};

}  // namespace

Structures::Structures(const Hardware& hardware, const GuestOs& os, const linux_guest::Tasks& tasks)
    : hardware_(hardware),
      os_(os),
      memory_(hardware, os),
      tasks_(tasks),
      paths_(os.kernel()),
      entrys_inode_(os.kernel().offset("dentry", "d_inode")),
      magic_(os.kernel().offset("super_block", "s_magic")),
      exec_file_(os.kernel().offset("linux_binprm", "file")),
      mapped_file_(os.kernel().offset("vm_area_struct", "vm_file")),
      mapped_from_(os.kernel().offset("vm_area_struct", "vm_start")),
      program_(os.kernel().offset("mm_struct", "exe_file")),
      lookup_name_(os.kernel().offset("nameidata", "name")),
      name_text_(os.kernel().offset("filename", "name")),
      page_size_(os.kernel().types()->size_of("page").value_or(0)),
      pages_(kUsualPages) {
  const Kernel& kernel = os.kernel();
  const auto in = [&kernel](const char* structure) {
    return
        [&kernel, structure](const std::string& field) { return kernel.offset(structure, field); };
  };
  const auto file = in("file");
  file_ = {file("f_path"), file("f_inode"), file("f_mode"), file("f_flags"), file("f_cred")};
  const auto inode = in("inode");
  const std::string time = kernel.field("inode", "i_mtime_sec") ? "i_mtime_"
                           : kernel.field("inode", "__i_mtime") ? "__i_mtime.tv_"
                                                                : "i_mtime.tv_";
  inode_ = {inode("i_mode"),     inode("i_uid"),       inode("i_sb"),
            inode("i_ino"),      inode("i_nlink"),     inode("i_size"),
            inode(time + "sec"), inode(time + "nsec"), inode("i_writecount")};
  const auto task = in("task_struct");
  task_ = {task("nameidata"), task("personality"), task("pending.signal")};
  page_ = {kernel.offset("page", "compound_head"), kernel.offset("page", "mapping")};
  if (const auto base = os.symbol("vmemmap_base")) {
    pages_ = os.read<sva::Virtual>(*base).value_or(pages_);
  }
}

std::optional<File> Structures::file(sva::Virtual address) const {
  const Fields file(memory_, address, std::max({file_.inode, file_.mode, file_.flags}));
  if (!file.is_whole()) {
    return std::nullopt;
  }
  const auto mode = file.at<std::uint32_t>(file_.mode);
  const auto flags = file.at<std::uint32_t>(file_.flags);
  return File{.address = address,
              .inode = file.at<sva::Virtual>(file_.inode),
              .can_read = (mode & kModeRead) != 0,
              .can_write = (mode & kModeWrite) != 0,
              .is_created = (mode & kModeCreated) != 0,
              .is_for_exec = (flags & kFlagExec) != 0,
              .is_direct = (flags & kFlagDirect) != 0};
}

std::optional<Inode> Structures::inode(sva::Virtual address) const {
  const auto [mode, owner, super_block, number, links, size, seconds, nanoseconds, writers] =
      inode_;
  const Fields inode(
      memory_, address,
      std::max({mode, owner, super_block, number, links, size, seconds, nanoseconds, writers}));
  if (!inode.is_whole()) {
    return std::nullopt;
  }
  return Inode{.stamp = {.node = address,
                         .number = inode.at<std::uint64_t>(number),
                         .size = inode.at<std::uint64_t>(size),
                         .modified = {inode.at<std::uint64_t>(seconds),
                                      inode.at<std::uint32_t>(nanoseconds)}},
               .super_block = inode.at<sva::Virtual>(super_block),
               .owner = inode.at<std::uint32_t>(owner),
               .is_regular = (inode.at<std::uint16_t>(mode) & kTypeMask) == kTypeRegular,
               .has_writers = inode.at<std::int32_t>(writers) > 0,
               .has_name = inode.at<std::uint32_t>(links) != 0};
}

std::string Structures::path_of(sva::Virtual file) const {
  return paths_.path_of(space(), file);
}

bool Structures::is_made_up(const Inode& inode) const {
  return std::ranges::count(kMadeUp, at<std::uint64_t>(inode.super_block + magic_)) != 0;
}

sva::Virtual Structures::inode_of_dentry(sva::Virtual dentry) const {
  return at(dentry + entrys_inode_);
}

sva::Virtual Structures::file_of_exec(sva::Virtual binprm) const {
  return at(binprm + exec_file_);
}

sva::Virtual Structures::file_of_mapping(sva::Virtual area) const {
  return at(area + mapped_file_);
}

sva::Virtual Structures::start_of_mapping(sva::Virtual area) const {
  return at(area + mapped_from_);
}

sva::Virtual Structures::credentials_of(sva::Virtual file) const {
  return at(file + file_.credentials);
}

template <typename T>
T Structures::of_task(std::uint64_t offset) const {
  const cpu::Registers registers = hardware_.registers(hardware_.running());
  const AddressSpace space = memory_.space(registers);
  const auto task = tasks_.task_on(space, registers);
  return task ? space.read<T>(*task + offset).value_or(T()) : T();
}

std::string Structures::name_being_opened() const {
  const sva::Virtual text = at(at(of_task<sva::Virtual>(task_.lookup) + lookup_name_) + name_text_);
  return space().read_text(text, kLongestPath).value_or("");
}

bool Structures::read_implies_exec() const {
  return (of_task<std::uint32_t>(task_.personality) & kReadImpliesExec) != 0;
}

bool Structures::is_killed() const {
  return (of_task<std::uint64_t>(task_.signals) >> (SIGKILL - 1) & 1) != 0;
}

std::vector<cpu::Cue> Structures::cues_of_writable_file(unsigned file_register) const {
  const auto mode = as_load(file_.mode);
  if (!mode) {
    return {};
  }
  return {{.start = file_register, .loads = {*mode}, .bits = kModeWrite}};
}

std::vector<cpu::Cue> Structures::cues_of_executable_rights(unsigned rights_register) const {
  const auto task = as_load(tasks_.task_offset());
  const auto personality = as_load(task_.personality);
  if (!task || !personality) {
    return {};
  }
  return {{.start = rights_register, .bits = PROT_EXEC},
          {.start = cpu::Cue::kGsBase, .loads = {*task, *personality}, .bits = kReadImpliesExec}};
}

// Asked in user mode, where page-table isolation hides the kernel from `at`.
bool Structures::is_anonymous(sva::Physical frame) const {
  const auto word_at = [&](sva::Virtual address) {
    return os_.read<std::uint64_t>(address).value_or(0);
  };
  sva::Virtual page = pages_ + (frame.value() / sva::kPageSize * page_size_);
  if (const auto head = word_at(page + page_.head); head % 2 == 1) {
    page = sva::Virtual(head - 1);
  }
  const auto mapping = word_at(page + page_.mapping);
  return mapping == 0 || mapping % 2 == 1;
}

}  // namespace monitors::linux_files
