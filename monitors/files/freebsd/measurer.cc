#include "monitors/files/freebsd/measurer.h"

#include <array>
#include <string>
#include <utility>
#include <vector>

namespace monitors::freebsd_files {
namespace {

using sva::FileUse;
using sva::Instruction;
using sva::Virtual;
using Kind = Request::Kind;

constexpr std::uint64_t kExecute = 4;  // PROT_EXEC

Virtual pointer(const Instruction& entry, unsigned argument) {
  return Virtual(entry.argument(argument));
}

std::string name_in_log(const Reading& reading) {
  return reading.progress.request.kind == Kind::kSharedMemory ? "[shared memory]"
         : reading.path().empty()                             ? "[no name]"
                                                              : std::string(reading.path());
}

}  // namespace

void Calls::visit(sva::StateVisitor& visitor) {
  struct Open {
    Virtual thread;
    Name name;
  };
  std::vector<Open> list;
  list.reserve(opens.size());
  for (const auto& [thread, name] : opens) {
    list.push_back({thread, name});
  }
  readings.visit(visitor);
  visitor.field("opens", list);
  visitor.field("refused loader", refused_loader);
  opens.clear();
  for (const Open& open : list) {
    opens[open.thread] = open.name;
  }
}

Measurer::Measurer(Hardware& hardware, const GuestOs& os, const Structures& structures,
                   Measured& measured, Calls& calls)
    : os_(os),
      structures_(structures),
      measured_(measured),
      calls_(calls),
      reader_(hardware, os, structures, measured, calls.readings),
      hooks_(hardware) {
  for (const auto& [function, handler] : std::to_array<std::pair<const char*, Handler>>(
           {{"exec_map_first_page", &Measurer::on_exec},
            {"vm_mmap_vnode", &Measurer::on_mmap},
            {"shm_mmap", &Measurer::on_shared_memory_mmap},
            {"sys_mprotect", &Measurer::on_mprotect},
            {"kern_mprotect", &Measurer::on_foreign_mprotect},
            {"mac_kld_check_load", &Measurer::on_module},
            {"vop_stdadd_writecount", &Measurer::on_writers_change},
            {"vop_stdadd_writecount_nomsync", &Measurer::on_writers_change},
            {"VOP_SETATTR_APV", &Measurer::on_attribute_change},
            {"VOP_RECLAIM_APV", &Measurer::on_reclaim}})) {
    hook(os.kernel().symbol(function), handler);
  }
  for (const Virtual place : returns_from(os, "linker_load_module", "kern_kldload")) {
    hook(place, &Measurer::after_loading);
  }
}

void Measurer::follow_opens() {
  if (follows_opens_) {
    return;
  }
  hook(os_.kernel().symbol("openatfp"), &Measurer::on_open);
  hook(os_.kernel().symbol("finstall_refed"), &Measurer::on_opened);
  hook(os_.kernel().symbol("finstall"), &Measurer::on_opened_otherwise);
  follows_opens_ = true;
}

void Measurer::hook(Virtual address, Handler handler) {
  hooks_.observe({.address = address, .privilege = sva::Privilege::kKernel},
                 [this, handler](const Instruction& instruction) {
                   if (measured_.is_on()) {
                     (this->*handler)(instruction);
                   } else {
                     calls_.readings.take_done(instruction);
                   }
                 });
}

// For a program, a script, and the interpreter of either. None can have a writer by now.
void Measurer::on_exec(const Instruction& entry) {
  guard(entry, FileUse::kProgram,
        {.kind = Kind::kLockedVnode, .subject = structures_.vnode_of_exec(pointer(entry, 0))});
}

void Measurer::on_mmap(const Instruction& entry) {
  if ((entry.argument(2) & kExecute) != 0) {
    guard(entry, FileUse::kMapping, {.kind = Kind::kVnode, .subject = pointer(entry, 5)});
  }
}

void Measurer::on_shared_memory_mmap(const Instruction& entry) {
  if ((entry.argument(4) & kExecute) != 0) {
    guard(entry, FileUse::kMapping, {.kind = Kind::kSharedMemory, .subject = pointer(entry, 0)});
  }
}

// It has the next inlined.
void Measurer::on_mprotect(const Instruction& entry) {
  const auto [first, size, rights] =
      structures_.at<std::array<std::uint64_t, 3>>(pointer(entry, 1));
  guard_range(entry, {Virtual(first), size}, rights);
}

// Of a 32-bit or a Linux program.
void Measurer::on_foreign_mprotect(const Instruction& entry) {
  guard_range(entry, {pointer(entry, 1), entry.argument(2)}, entry.argument(3));
}

void Measurer::guard_range(const Instruction& entry, sva::VirtualRange range,
                           std::uint64_t rights) {
  if ((rights & kExecute) != 0) {
    guard(entry, FileUse::kMapping,
          {.kind = Kind::kMappings, .subject = range.first, .end = range.first + range.size});
  }
}

void Measurer::on_module(const Instruction& entry) {
  const Error error =
      guard(entry, FileUse::kModule, {.kind = Kind::kLockedVnode, .subject = pointer(entry, 1)});
  calls_.refused_loader = error == kNoAccess ? structures_.thread() : Virtual();
}

// The linker turns whatever kept it from a file into "bad format".
void Measurer::after_loading(const Instruction& after) {
  if (std::exchange(calls_.refused_loader, Virtual()) == structures_.thread() &&
      static_cast<std::int32_t>(after.registers[sva::kRax]) == kBadFormat) {
    reader_.injector().resume(Detour::from(after).with_result(kNoAccess));
  }
}

void Measurer::on_open(const Instruction& entry) {
  if (calls_.opens.size() >= kMostReadings) {
    calls_.opens.clear();
  }
  if (measured_.wants_opens()) {
    calls_.opens[structures_.thread()] = {
        .folder = entry.argument(1), .text = pointer(entry, 2), .segment = entry.argument(3)};
  }
}

// As by fhopen, on the way to the next. The name of an earlier open may be gone from memory by now.
void Measurer::on_opened_otherwise(const Instruction& /*entry*/) {
  calls_.opens.erase(structures_.thread());
}

// The file is about to get its descriptor. No lock is held, and an error closes it.
void Measurer::on_opened(const Instruction& entry) {
  const auto open = calls_.opens.extract(structures_.thread());
  const File file = structures_.file(pointer(entry, 1));
  if (!measured_.wants_opens()) {
    calls_.readings.take_done(entry);
  } else if (file.vnode != Virtual() && file.can_read && !structures_.is_made_up(file.vnode)) {
    guard(entry, FileUse::kOpen,
          {.kind = Kind::kVnode,
           .subject = file.vnode,
           .name = open ? open.mapped() : Name(),
           .can_write = file.can_write ? 1U : 0U});
  }
}

// No digest is kept or used while a file has writers, and a shared mapping is one of them.
void Measurer::on_writers_change(const Instruction& entry) {
  note_change(structures_.vnode_of_operation(pointer(entry, 0)));
}

void Measurer::on_attribute_change(const Instruction& entry) {
  note_change(structures_.vnode_of_operation(pointer(entry, 1)));
}

void Measurer::on_reclaim(const Instruction& entry) {
  const Virtual vnode = structures_.vnode_of_operation(pointer(entry, 1));
  note_change(vnode);
  measured_.cache().on_destruction(vnode);
}

void Measurer::note_change(Virtual vnode) {
  measured_.cache().on_change(vnode);
  calls_.readings.on_change(vnode);
}

Error Measurer::guard(const Instruction& entry, FileUse use, Request request) {
  Error error = kNoError;
  bool must_go = true;
  if (const auto reading = calls_.readings.take_done(entry)) {
    const Reading::Progress& progress = reading->progress;
    const std::optional<Error> result = conclude(*reading, use);
    request = progress.request;
    request.must_read = result ? 0 : 1;
    error = result.value_or(kNoError);
    // More files may be mapped in the rest of the range.
    const bool has_more = result == kNoError && request.kind == Kind::kMappings &&
                          progress.vnode != Virtual() && progress.mapping.end < request.end;
    if (has_more) {
      request.subject = progress.mapping.end;
    }
    must_go = has_more || !result;
  }
  if (must_go && !reader_.start(entry, use, request)) {
    error = kNoMemory;
  }
  if (error != kNoError) {
    reader_.injector().skip_function(Detour::from(entry), error);
  }
  return error;
}

std::optional<Error> Measurer::conclude(const Reading& reading, FileUse use) {
  const Reading::Progress& progress = reading.progress;
  if (progress.outcome == Reading::Outcome::kPassedOver) {
    return kNoError;
  }
  if (progress.error == kInterrupted || progress.error == kRestart) {
    return static_cast<Error>(progress.error);
  }
  const Measured::Use file = {use, [&reading] { return name_in_log(reading); }};
  std::optional<sva::Verdict> verdict;
  if (progress.error != 0) {
    verdict = measured_.judge(file, progress.stamp.node, Digest());
  } else if (progress.outcome == Reading::Outcome::kKnown) {
    verdict = measured_.recall(file, progress.stamp);
  } else if (reading.hash.algorithm() == measured_.algorithm()) {  // a snapshot's may be another
    verdict = measured_.conclude(file, progress.stamp, reading.hash, progress.may_change != 0);
  }
  return verdict ? std::optional(verdict->allows() ? kNoError : kNoAccess) : std::nullopt;
}

}  // namespace monitors::freebsd_files
