#include "monitors/files/linux/measurer.h"

#include <elf.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string>
#include <utility>

namespace monitors::linux_files {
namespace {

using sva::FileUse;
using sva::Instruction;
using sva::Virtual;

constexpr std::uint32_t kBitsOfHeaderSizes = sizeof(Elf64_Ehdr) | sizeof(Elf32_Ehdr);

Virtual pointer(const Instruction& entry, unsigned argument) {
  return Virtual(entry.argument(argument));
}

std::int64_t error_for(sva::Verdict verdict) {
  return verdict.allows() ? 0 : -EACCES;
}

// EINTR, or one of the kernel's own that restart the call once the signal is handled.
bool is_interruption(std::int64_t error) {
  constexpr std::int64_t kFirstRestart = 512;
  constexpr std::int64_t kLastRestart = 514;
  return error == -EINTR || (-error >= kFirstRestart && -error <= kLastRestart);
}

std::uint32_t enumerator(const Kernel& kernel, std::string_view type, std::string_view name) {
  const auto value = kernel.types()->enumerator(type, name);
  if (!value) {
    throw sva::CannotArm(fmt::format("the Linux kernel's {} has no {}", type, name));
  }
  return *value;
}

}  // namespace

Measurer::Measurer(Hardware& hardware, const GuestOs& os, const Structures& structures,
                   Measured& measured, Readings& readings, Protections& protections)
    : os_(os),
      structures_(structures),
      measured_(measured),
      readings_(readings),
      protections_(protections),
      memory_size_(hardware.frame_count() * sva::kPageSize),
      reading_module_(enumerator(os.kernel(), "kernel_read_file_id", "READING_MODULE")),
      loading_module_(enumerator(os.kernel(), "kernel_load_data_id", "LOADING_MODULE")),
      reader_(hardware, os, structures, readings),
      hooks_(hardware) {
  const auto on = [&](const char* function, Handler handler, std::vector<cpu::Cue> cues = {}) {
    hook(os.kernel().symbol(function), handler, std::move(cues));
  };
  // Those with cues are called many times at each start of a program, mostly to no purpose.
  on("security_bprm_check", &Measurer::on_exec);
  on("kernel_read", &Measurer::on_kernel_read,
     {{.start = sva::kRdx, .bits = ~kBitsOfHeaderSizes, .wants = cpu::Cue::Wants::kNoBit}});
  on("security_mmap_file", &Measurer::on_mmap, structures.cues_of_executable_rights(sva::kRsi));
  on("security_file_mprotect", &Measurer::on_mprotect, {{.start = sva::kRdx, .bits = PROT_EXEC}});
  on("security_kernel_post_read_file", &Measurer::on_file_loaded);
  on("security_kernel_post_load_data", &Measurer::on_data_loaded);
  on("__fput", &Measurer::on_last_close, structures.cues_of_writable_file(sva::kRdi));
  on("notify_change", &Measurer::on_attribute_change);
  on("__destroy_inode", &Measurer::on_destruction);
  follow_mprotect();
}

void Measurer::follow_mprotect() {
  for (const char* caller : {"__x64_sys_mprotect", "__x64_sys_pkey_mprotect", "__ia32_sys_mprotect",
                             "__ia32_sys_pkey_mprotect"}) {
    if (!os_.symbol(caller)) {
      continue;
    }
    for (const auto [call, next] : calls_of(os_, "do_mprotect_pkey", caller)) {
      hook(call, &Measurer::before_mprotect, structures_.cues_of_executable_rights(sva::kRdx));
      // Even with no judge, for a snapshot may hold a call that was made to fail.
      hooks_.observe({.address = next, .privilege = sva::Privilege::kKernel},
                     [this](const Instruction& after) { after_mprotect(after); },
                     {protections_.cue_of_any()});
    }
  }
}

// Every open ends here, whichever way its file system opens files.
void Measurer::follow_opens() {
  if (follows_opens_) {
    return;
  }
  const auto by_name = returns_from(os_, "path_openat", "do_filp_open");
  const auto by_handle = returns_from(os_, "path_openat", "do_file_open_root");
  for (const auto& places : {by_name, by_handle}) {
    for (const Virtual place : places) {
      hook(place, &Measurer::on_open);
    }
  }
  follows_opens_ = true;
}

void Measurer::hook(Virtual address, Handler handler, std::vector<cpu::Cue> cues) {
  hooks_.observe(
      {.address = address, .privilege = sva::Privilege::kKernel},
      [this, handler](const Instruction& instruction) {
        if (measured_.is_on()) {
          (this->*handler)(instruction);
        } else {
          readings_.take_done(instruction);
        }
      },
      std::move(cues));
}

void Measurer::on_exec(const Instruction& entry) {
  guard(entry, structures_.file_of_exec(pointer(entry, 0)), FileUse::kProgram);
}

// Reading the header of a program's loader is the last that an exec does before it can no longer
// return an error.
void Measurer::on_kernel_read(const Instruction& entry) {
  const std::uint64_t size = entry.argument(2);
  if (size == sizeof(Elf64_Ehdr) || size == sizeof(Elf32_Ehdr)) {
    if (const auto file = structures_.file(pointer(entry, 0)); file && file->is_for_exec) {
      guard(entry, file->address, FileUse::kProgram);
    }
  }
}

void Measurer::on_mmap(const Instruction& entry) {
  const std::uint64_t rights = entry.argument(1);
  if (entry.argument(0) != 0 && ((rights & PROT_EXEC) != 0 ||
                                 ((rights & PROT_READ) != 0 && structures_.read_implies_exec()))) {
    guard(entry, pointer(entry, 0), FileUse::kMapping);
  }
}

void Measurer::before_mprotect(const Instruction& call) {
  protections_.begin(Detour::from(call));
}

void Measurer::on_mprotect(const Instruction& entry) {
  if ((entry.argument(2) & PROT_EXEC) == 0) {
    return;
  }
  const Virtual area = pointer(entry, 0);
  const Virtual file = structures_.file_of_mapping(area);
  Protection* const protection = protections_.around(Detour::from(entry).stack());
  if (protection == nullptr) {  // it began before the policy did
    return guard(entry, file, FileUse::kMapping);
  }
  if (structures_.file(file).value_or(File()).inode == protection->allowed_inode) {
    return;
  }
  if (const auto error = check_unread(file, FileUse::kMapping); !error) {
    protection->postpone(file, structures_.start_of_mapping(area));
    reader_.hold_and_fail(entry, area);
  } else if (*error != 0) {
    reader_.injector().skip_function(Detour::from(entry), *error);
  }
}

void Measurer::after_mprotect(const Instruction& after) {
  const Detour here = Detour::from(after);
  Protection* const protection = protections_.around(here.stack());
  if (protection == nullptr || protection->held_file == Virtual()) {
    return protections_.end(here.stack());
  }
  std::int64_t error = 0;
  if (measured_.is_on()) {
    error = check(after, protection->held_file, FileUse::kMapping);
  } else {
    readings_.take_done(after);
  }
  if (!readings_.contains(here.stack())) {
    const Virtual file = std::exchange(protection->held_file, Virtual());
    protection->allowed_inode = structures_.file(file).value_or(File()).inode;
    reader_.close(file, error == 0 ? protection->call : here.with_result(error));
  }
}

void Measurer::on_file_loaded(const Instruction& entry) {
  if (static_cast<std::uint32_t>(entry.argument(3)) == reading_module_) {
    guard_module(entry, pointer(entry, 0), {pointer(entry, 1), entry.argument(2)});
  }
}

void Measurer::on_data_loaded(const Instruction& entry) {
  if (static_cast<std::uint32_t>(entry.argument(2)) == loading_module_) {
    guard_module(entry, Virtual(), {pointer(entry, 0), entry.argument(1)});
  }
}

void Measurer::on_open(const Instruction& after) {
  const std::uint64_t result = after.registers[sva::kRax];
  if (is_error(result)) {
    return;
  }
  if (const std::int64_t error = check(after, Virtual(result), FileUse::kOpen); error != 0) {
    reader_.close(Virtual(result), Detour::from(after).with_result(error));
  }
}

// No digest is kept or used while a file has writers. Both of these come before the last has gone,
// so no write is missed, whether by a call or through a mapping.
void Measurer::on_last_close(const Instruction& entry) {
  if (const auto file = structures_.file(pointer(entry, 0)); file && file->can_write) {
    note_change(file->inode);
  }
}

void Measurer::on_attribute_change(const Instruction& entry) {
  note_change(structures_.inode_of_dentry(pointer(entry, 1)));
}

void Measurer::on_destruction(const Instruction& entry) {
  measured_.cache().on_destruction(pointer(entry, 0));
  protections_.on_destruction(pointer(entry, 0));
}

void Measurer::note_change(Virtual inode) {
  measured_.cache().on_change(inode);
  readings_.on_change(inode);
}

void Measurer::guard(const Instruction& entry, Virtual file, FileUse use) {
  if (const std::int64_t error = check(entry, file, use); error != 0) {
    reader_.injector().skip_function(Detour::from(entry), error);
  }
}

// The kernel's own copy is what it will load, so nothing can change it after this.
void Measurer::guard_module(const Instruction& entry, Virtual file, sva::VirtualRange contents) {
  RunningHash hash(measured_.algorithm());
  bool is_whole = contents.size <= memory_size_;
  std::array<std::byte, sva::kPageSize> room{};
  for (std::uint64_t done = 0; is_whole && done < contents.size; done += room.size()) {
    const auto piece = std::span(room).first(std::min(room.size(), contents.size - done));
    is_whole = structures_.space().read(contents.first + done, piece);
    hash.add(piece);
  }
  const Virtual inode = structures_.file(file).value_or(File()).inode;
  const Digest digest = is_whole ? hash.finish() : Digest();
  if (!measured_.judge(use_of(file, FileUse::kModule), inode, digest).allows()) {
    reader_.injector().skip_function(Detour::from(entry), -EACCES);
  }
}

std::int64_t Measurer::check(const Instruction& at, Virtual file, FileUse use) {
  // A snapshot may hold a reading that was begun with other settings.
  if (const auto reading = readings_.take_done(at);
      reading && reading->hash.algorithm() == measured_.algorithm()) {
    return conclude(*reading, file, use);
  }
  if (const auto error = check_unread(file, use)) {
    return *error;
  }
  const File opened = structures_.file(file).value_or(File());
  const Inode inode = structures_.inode(opened.inode).value_or(Inode());
  return reader_.start(at, opened, inode, measured_.new_hash(use)) ? 0 : -ENOMEM;
}

std::optional<std::int64_t> Measurer::check_unread(Virtual address, FileUse use) {
  const auto file = structures_.file(address);
  const auto inode = file && file->can_read ? structures_.inode(file->inode) : std::nullopt;
  if (!inode || !inode->is_regular || (use == FileUse::kOpen && !is_selected(*file, *inode))) {
    return 0;
  }
  if (const auto verdict = inode->has_writers
                               ? std::nullopt
                               : measured_.recall(use_of(address, use), inode->stamp)) {
    return error_for(*verdict);
  }
  return structures_.is_made_up(*inode) ? std::optional<std::int64_t>(0) : std::nullopt;
}

std::int64_t Measurer::conclude(const Reading& reading, Virtual file, FileUse use) {
  const Reading::Progress& progress = reading.progress;
  if (is_interruption(progress.error) || progress.error == -ENOMEM) {
    return progress.error;
  }
  return error_for(progress.error != 0
                       ? measured_.judge(use_of(file, use), progress.stamp.node, Digest())
                       : measured_.conclude(use_of(file, use), progress.stamp, reading.hash,
                                            progress.may_change != 0));
}

Measured::Use Measurer::use_of(Virtual file, FileUse use) const {
  return {use, [this, file] { return file == Virtual() ? "" : structures_.path_of(file); }};
}

// A file that is being created has no contents to judge yet.
bool Measurer::is_selected(const File& file, const Inode& inode) const {
  return measured_.wants_opens() && !file.is_for_exec &&
         !(file.can_write && inode.stamp.size == 0) &&
         measured_.selects({.path = structures_.path_of(file.address),
                            .asked_for = structures_.name_being_opened(),
                            .owner = inode.owner});
}

}  // namespace monitors::linux_files
