// Reads what Linux knows of a file. All of it is hostile, so every walk is bounded.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "monitors/files/digest_cache.h"
#include "monitors/files/kernels_view.h"
#include "monitors/guest_os.h"
#include "monitors/linux-guest/errors.h"
#include "monitors/linux-guest/file_paths.h"
#include "monitors/linux-guest/tasks.h"

namespace monitors::linux_files {

using linux_guest::is_error;

struct File {
  sva::Virtual address;
  sva::Virtual inode;
  bool can_read = false;
  bool can_write = false;
  bool is_created = false;  // by this open
  bool is_for_exec = false;
  bool is_direct = false;  // O_DIRECT
};

struct Inode {
  FileStamp stamp;
  sva::Virtual super_block;
  std::uint32_t owner = 0;
  bool is_regular = false;
  bool has_writers = false;
  bool has_name = false;
};

class Structures {
 public:
  // Throws sva::CannotArm if the kernel does not describe them.
  Structures(const Hardware& hardware, const GuestOs& os, const linux_guest::Tasks& tasks);

  AddressSpace space() const { return memory_.space(); }

  std::optional<File> file(sva::Virtual address) const;
  std::optional<Inode> inode(sva::Virtual address) const;
  std::string path_of(sva::Virtual file) const;
  // As in /proc and /sys, where reading has side effects and contents do not last.
  bool is_made_up(const Inode& inode) const;

  // These give zero for what is not there.
  sva::Virtual inode_of_dentry(sva::Virtual dentry) const;
  sva::Virtual file_of_exec(sva::Virtual binprm) const;
  sva::Virtual file_of_mapping(sva::Virtual area) const;
  sva::Virtual start_of_mapping(sva::Virtual area) const;
  // Where an mm_struct would be that had the mapping's file as its program. Of such a structure,
  // get_mm_exe_file reads nothing else.
  sva::Virtual as_programs_owner(sva::Virtual area) const { return area + mapped_file_ - program_; }
  // What dentry_open needs to open the file again.
  sva::Virtual location_of(sva::Virtual file) const { return file + file_.path; }
  sva::Virtual credentials_of(sva::Virtual file) const;

  // Of the running thread.
  std::string name_being_opened() const;
  bool read_implies_exec() const;
  bool is_killed() const;

  // For probes. None if it cannot be told, and then a probe is always called.
  std::vector<cpu::Cue> cues_of_writable_file(unsigned file_register) const;
  std::vector<cpu::Cue> cues_of_executable_rights(unsigned rights_register) const;

  bool is_anonymous(sva::Physical frame) const;

 private:
  template <typename T = sva::Virtual>
  T at(sva::Virtual address) const {
    return memory_.at<T>(address);
  }
  // A field of the running one.
  template <typename T>
  T of_task(std::uint64_t offset) const;

  const Hardware& hardware_;
  const GuestOs& os_;
  KernelsView memory_;
  const linux_guest::Tasks& tasks_;
  linux_guest::FilePaths paths_;
  // Offsets.
  std::uint64_t entrys_inode_;
  struct {
    std::uint64_t path, inode, mode, flags, credentials;
  } file_ = {};
  struct {
    std::uint64_t mode, owner, super_block, number, links, size, seconds, nanoseconds, writers;
  } inode_ = {};
  struct {
    std::uint64_t lookup, personality, signals;
  } task_ = {};
  struct {
    std::uint64_t head, mapping;
  } page_ = {};
  std::uint64_t magic_, exec_file_, mapped_file_, mapped_from_, program_, lookup_name_, name_text_;
  std::uint64_t page_size_;
  sva::Virtual pages_;
};

}  // namespace monitors::linux_files
