// Meets each use of a file where Linux can still refuse it, and each change that ends a digest.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "monitors/files/digest_cache.h"
#include "monitors/files/linux/reader.h"
#include "monitors/files/user_code.h"
#include "monitors/hooks.h"
#include "sva/files.h"

namespace monitors::linux_files {

// What a snapshot keeps of measuring.
struct Measured {
  Measured(Hardware& hardware, const sva::Guest& guest) : code(hardware, guest) {}

  void forget();
  void visit(sva::StateVisitor& visitor);

  Readings readings;
  DigestCache cache;
  UserCode code;
  sva::Algorithm algorithm = sva::Algorithm::kSha256;  // of the cache
  std::uint8_t knows_all_code = 0;
};

class Measurer {
 public:
  // Throws sva::CannotArm. Without a judge, it only lets the readings that are under way finish.
  Measurer(Hardware& hardware, const GuestOs& os, const Structures& structures, Measured& state,
           const sva::Measuring& measuring);

  // Costs at every open, from now on.
  void follow_opens();

 private:
  using Handler = void (Measurer::*)(const sva::Instruction&);

  void hook(sva::Virtual address, Handler handler);
  void on_exec(const sva::Instruction& entry);
  void on_kernel_read(const sva::Instruction& entry);
  void on_mmap(const sva::Instruction& entry);
  void on_mprotect(const sva::Instruction& entry);
  void on_file_loaded(const sva::Instruction& entry);
  void on_data_loaded(const sva::Instruction& entry);
  void on_open(const sva::Instruction& after);
  void on_last_close(const sva::Instruction& entry);
  void on_attribute_change(const sva::Instruction& entry);
  void on_destruction(const sva::Instruction& entry);

  // These two make the function fail if the file is not allowed.
  void guard(const sva::Instruction& entry, sva::Virtual file, sva::FileUse use);
  void guard_module(const sva::Instruction& entry, sva::Virtual file, sva::VirtualRange contents);

  // Each gives 0, or the error for the system call. The first two give 0 also where they have sent
  // the thread to read, and will be called again.
  std::int64_t check(const sva::Instruction& at, sva::Virtual file, sva::FileUse use);
  std::int64_t check_afresh(const sva::Instruction& at, sva::Virtual address, sva::FileUse use);
  std::int64_t conclude(const Reading& reading, sva::Virtual file, sva::FileUse use);
  std::int64_t judge(sva::FileUse use, sva::Virtual file, sva::Virtual inode, const Digest& digest);

  bool is_selected(const File& file, const Inode& inode) const;
  bool wants_pages(sva::FileUse use) const;
  void note_change(sva::Virtual inode);

  const GuestOs& os_;
  const Structures& structures_;
  Measured& state_;
  const sva::Measuring& measuring_;
  std::uint64_t memory_size_;
  std::uint32_t reading_module_, loading_module_;
  bool follows_opens_ = false;
  Reader reader_;
  Hooks hooks_;
};

}  // namespace monitors::linux_files
