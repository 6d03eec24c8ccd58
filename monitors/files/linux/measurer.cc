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
using Pages = DigestCache::Pages;

Virtual pointer(const Instruction& entry, unsigned argument) {
  return Virtual(entry.argument(argument));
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

void Measured::forget() {
  cache.clear();
  code.approve_none();
  knows_all_code = 0;
}

void Measured::visit(sva::StateVisitor& visitor) {
  visitor.field("algorithm", algorithm);
  visitor.field("knows all code", knows_all_code);
  code.visit(visitor);
  cache.visit(visitor);
  readings.visit(visitor);
}

Measurer::Measurer(Hardware& hardware, const GuestOs& os, const Structures& structures,
                   Measured& state, const sva::Measuring& measuring)
    : os_(os),
      structures_(structures),
      state_(state),
      measuring_(measuring),
      memory_size_(hardware.frame_count() * sva::kPageSize),
      reading_module_(enumerator(os.kernel(), "kernel_read_file_id", "READING_MODULE")),
      loading_module_(enumerator(os.kernel(), "kernel_load_data_id", "LOADING_MODULE")),
      reader_(hardware, os, structures, state.readings),
      hooks_(hardware) {
  for (const auto& [function, handler] : std::to_array<std::pair<const char*, Handler>>(
           {{"security_bprm_check", &Measurer::on_exec},
            {"kernel_read", &Measurer::on_kernel_read},
            {"security_mmap_file", &Measurer::on_mmap},
            {"security_file_mprotect", &Measurer::on_mprotect},
            {"security_kernel_post_read_file", &Measurer::on_file_loaded},
            {"security_kernel_post_load_data", &Measurer::on_data_loaded},
            {"__fput", &Measurer::on_last_close},
            {"notify_change", &Measurer::on_attribute_change},
            {"__destroy_inode", &Measurer::on_destruction}})) {
    hook(os.kernel().symbol(function), handler);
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

void Measurer::hook(Virtual address, Handler handler) {
  hooks_.observe({.address = address, .privilege = sva::Privilege::kKernel},
                 [this, handler](const Instruction& instruction) {
                   if (measuring_.judge) {
                     (this->*handler)(instruction);
                   } else {
                     reader_.take_done(instruction);
                   }
                 });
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

void Measurer::on_mprotect(const Instruction& entry) {
  if ((entry.argument(2) & PROT_EXEC) != 0) {
    guard(entry, structures_.file_of_mapping(pointer(entry, 0)), FileUse::kMapping);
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
    reader_.discard_result(after, error);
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
  state_.cache.on_destruction(pointer(entry, 0));
}

void Measurer::note_change(Virtual inode) {
  state_.cache.on_change(inode);
  reader_.on_change(inode);
}

void Measurer::guard(const Instruction& entry, Virtual file, FileUse use) {
  if (const std::int64_t error = check(entry, file, use); error != 0) {
    reader_.injector().skip_function(Detour::from(entry), error);
  }
}

// The kernel's own copy is what it will load, so nothing can change it after this.
void Measurer::guard_module(const Instruction& entry, Virtual file, sva::VirtualRange contents) {
  RunningHash hash(state_.algorithm);
  bool is_whole = contents.size <= memory_size_;
  std::array<std::byte, sva::kPageSize> room{};
  for (std::uint64_t done = 0; is_whole && done < contents.size; done += room.size()) {
    const auto piece = std::span(room).first(std::min(room.size(), contents.size - done));
    is_whole = structures_.space().read(contents.first + done, piece);
    hash.add(piece);
  }
  const Virtual inode = structures_.file(file).value_or(File()).inode;
  if (const std::int64_t error =
          judge(FileUse::kModule, file, inode, is_whole ? hash.finish() : Digest());
      error != 0) {
    reader_.injector().skip_function(Detour::from(entry), error);
  }
}

std::int64_t Measurer::check(const Instruction& at, Virtual file, FileUse use) {
  // A snapshot may hold a reading that was begun with other settings.
  const auto reading = reader_.take_done(at);
  return reading && reading->hash.algorithm() == state_.algorithm ? conclude(*reading, file, use)
                                                                  : check_afresh(at, file, use);
}

std::int64_t Measurer::check_afresh(const Instruction& at, Virtual address, FileUse use) {
  const auto file = structures_.file(address);
  const auto inode = file && file->can_read ? structures_.inode(file->inode) : std::nullopt;
  if (!inode || !inode->is_regular || (use == FileUse::kOpen && !is_selected(*file, *inode))) {
    return 0;
  }
  DigestCache::Entry* known = inode->has_writers ? nullptr : state_.cache.find(inode->stamp);
  if (known != nullptr && (!wants_pages(use) || known->pages != Pages::kNotTaken)) {
    const std::int64_t error = judge(use, address, file->inode, known->digest);
    // A file that was refused before a snapshot may be allowed after it.
    if (error != 0 || !wants_pages(use) || known->pages == Pages::kApproved) {
      return error;
    }
  }
  if (structures_.is_made_up(*inode)) {
    return 0;
  }
  return reader_.start(at, *file, *inode, FileHash(state_.algorithm, wants_pages(use))) ? 0
                                                                                        : -ENOMEM;
}

std::int64_t Measurer::conclude(const Reading& reading, Virtual file, FileUse use) {
  const Reading::Progress& progress = reading.progress;
  if (progress.error != 0) {
    return is_interruption(progress.error) || progress.error == -ENOMEM
               ? progress.error
               : judge(use, file, progress.stamp.node, Digest());
  }
  DigestCache::Entry entry = {.stamp = progress.stamp, .digest = reading.hash.digest()};
  const std::int64_t error = judge(use, file, progress.stamp.node, entry.digest);
  if (reading.hash.has_pages()) {
    entry.pages = error == 0 ? Pages::kApproved : Pages::kRefused;
  }
  if (entry.pages == Pages::kApproved) {
    state_.code.approve(reading.hash.pages());
  }
  if (progress.may_change == 0) {
    state_.cache.add(entry);
  }
  return error;
}

std::int64_t Measurer::judge(FileUse use, Virtual file, Virtual inode, const Digest& digest) {
  const sva::Verdict verdict = measuring_.judge(
      {.use = use,
       .algorithm = name_of(state_.algorithm),
       .digest = digest.bytes(),
       .path = [this, file] { return file == Virtual() ? "" : structures_.path_of(file); },
       .is_new = state_.cache.is_news(inode, digest)});
  return verdict.allows() ? 0 : -EACCES;
}

// A file that is being created has no contents to judge yet.
bool Measurer::is_selected(const File& file, const Inode& inode) const {
  return measuring_.selects && !file.is_for_exec && !(file.can_write && inode.stamp.size == 0) &&
         measuring_.selects({.path = structures_.path_of(file.address),
                             .asked_for = structures_.name_being_opened(),
                             .owner = inode.owner});
}

bool Measurer::wants_pages(FileUse use) const {
  return state_.knows_all_code != 0 && use != FileUse::kOpen;
}

}  // namespace monitors::linux_files
