// Meets each use of a file where Linux can still refuse it, and each change that ends a digest.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "monitors/files/linux/protections.h"
#include "monitors/files/linux/reader.h"
#include "monitors/files/measured.h"
#include "monitors/hooks.h"
#include "sva/files.h"

namespace monitors::linux_files {

class Measurer {
 public:
  // Throws sva::CannotArm. Without a judge, it only lets the readings that are under way finish.
  Measurer(Hardware& hardware, const GuestOs& os, const Structures& structures, Measured& measured,
           Readings& readings, Protections& protections);

  // Costs at every open, from now on.
  void follow_opens();

 private:
  using Handler = void (Measurer::*)(const sva::Instruction&);

  void hook(sva::Virtual address, Handler handler, std::vector<cpu::Cue> cues = {});
  void follow_mprotect();
  void on_exec(const sva::Instruction& entry);
  void on_kernel_read(const sva::Instruction& entry);
  void on_mmap(const sva::Instruction& entry);
  void before_mprotect(const sva::Instruction& call);
  void on_mprotect(const sva::Instruction& entry);
  void after_mprotect(const sva::Instruction& after);
  void on_file_loaded(const sva::Instruction& entry);
  void on_data_loaded(const sva::Instruction& entry);
  void on_open(const sva::Instruction& after);
  void on_last_close(const sva::Instruction& entry);
  void on_attribute_change(const sva::Instruction& entry);
  void on_destruction(const sva::Instruction& entry);

  // These two make the function fail if the file is not allowed.
  void guard(const sva::Instruction& entry, sva::Virtual file, sva::FileUse use);
  void guard_module(const sva::Instruction& entry, sva::Virtual file, sva::VirtualRange contents);

  // Each gives 0, or the error for the system call. The first gives 0 also where it has sent the
  // thread to read, and will be called again. The second gives nothing if the file must be read.
  std::int64_t check(const sva::Instruction& at, sva::Virtual file, sva::FileUse use);
  std::optional<std::int64_t> check_unread(sva::Virtual address, sva::FileUse use);
  std::int64_t conclude(const Reading& reading, sva::Virtual file, sva::FileUse use);

  Measured::Use use_of(sva::Virtual file, sva::FileUse use) const;
  bool is_selected(const File& file, const Inode& inode) const;
  void note_change(sva::Virtual inode);

  const GuestOs& os_;
  const Structures& structures_;
  Measured& measured_;
  Readings& readings_;
  Protections& protections_;
  std::uint64_t memory_size_;
  std::uint32_t reading_module_, loading_module_;
  bool follows_opens_ = false;
  Reader reader_;
  Hooks hooks_;
};

}  // namespace monitors::linux_files
