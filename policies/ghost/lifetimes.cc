#include "policies/ghost/lifetimes.h"

#include <elf.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

namespace policies::ghost {
namespace {

using Effect = sva::CallEffect;

// The kernel keeps at least twice as much free of other mappings.
constexpr std::uint64_t kStackSize = 64 << 20;
constexpr std::uint64_t kMostPublicBytes = 8 << 20;
constexpr std::size_t kLongestPath = 4096;
constexpr std::ptrdiff_t kMostAwaitingSignatures = 128;
constexpr std::size_t kMostStarting = 1024;

std::string text_at(const sva::Guest& guest, sva::Virtual first) {
  std::string text;
  while (text.size() < kLongestPath) {
    const char letter = guest.read<char>(first + text.size()).value_or('\0');
    if (letter == '\0') break;
    text += letter;
  }
  return text;
}

// It starts in a function, or else where its parent's call returns, with a result of 0.
Thread child_of(const Thread& parent, const Waiting& waiting, const Call& call,
                const sva::CallConventions& conventions) {
  const Effect& effect = call.effect;
  Thread child = {.exit_word = effect.range,
                  .shares_files = !effect.has(Effect::kShared) ||
                                  (parent.shares_files && effect.has(Effect::kSharesFiles))};
  Waiting& start = child.waiting.emplace();
  start.registers = waiting.registers;
  start.vectors = waiting.vectors;
  start.shown = waiting.shown;
  start.scratch = waiting.scratch;
  start.buffers.assign(call.childs_buffers);
  if (effect.has(Effect::kCallsFunction)) {
    start.registers.general = {};
    start.registers.general[sva::kRdi] = effect.argument;
    start.registers.rip = effect.function;
    start.scratch = ~(1U << sva::kRsp);
  } else {
    conventions.give({.is_child = true}, start.registers.general, start.registers.flags);
  }
  if (effect.address != sva::Virtual()) {
    start.registers.general[sva::kRsp] = start.shown[sva::kRsp] = effect.address.value();
  }
  if (effect.has(Effect::kSetsFsBase)) start.registers.fs_base = sva::Virtual(effect.value);
  if (effect.has(Effect::kKeepsLoans)) {
    child.signal_stack = parent.signal_stack;
    child.loans = parent.loans;
    child.robust_lists = parent.robust_lists;
  }
  if (!effect.has(Effect::kShared)) {
    child.signal_stack = parent.signal_stack;
    child.interrupted = parent.interrupted;
    for (Waiting& interrupted : child.interrupted) {
      if (interrupted.call) interrupted.call->child = sva::Owner::kNobody;
    }
  }
  return child;
}

}  // namespace

std::optional<Lifetimes::Caller> Lifetimes::caller() {
  Process* process = processes_.empty() ? nullptr : processes_.with_root(programs_.root());
  if (process == nullptr) return std::nullopt;
  Thread* thread = process->find(programs_.thread());
  if (thread == nullptr || !thread->waiting) return std::nullopt;
  return Caller{.process = *process, .thread = *thread, .waiting = *thread->waiting};
}

Process& Lifetimes::protect_running() {
  programs_.follow_pages();
  Process& process = processes_.add();
  processes_.give_root(process, programs_.root());
  contexts_.run_as(process, programs_.thread());
  return process;
}

void Lifetimes::on_user_return() {
  if (processes_.empty() && starting_.empty()) return;
  const sva::Physical root = programs_.root();
  if (Process* process = processes_.with_root(root)) {
    if (std::exchange(process->is_new, false)) programs_.note_protected("fork", {});
    contexts_.on_user_return(*process);
  } else if (std::erase(starting_, root) != 0) {
    if (programs_.runs_64_bit_code()) on_first_instruction(root);
    if (router() != nullptr) router()->on_exec_end(programs_.thread());
  }
}

void Lifetimes::on_exec() {
  on_thread_end(programs_.thread());
  if (starting_.size() == kMostStarting) starting_.erase(starting_.begin());
  starting_.push_back(programs_.root());
}

void Lifetimes::on_first_instruction(sva::Physical root) {
  const std::vector<std::string>& chosen = programs_.chosen_paths();
  const sva::CallConventions& conventions = programs_.conventions();
  const sva::GeneralRegisters registers = programs_.registers().general;
  Space unprotected;
  unprotected.root = root;
  const auto auxiliary = AuxiliaryVector::after(conventions.argument_count_at(registers),
                                                [&](sva::Virtual first, std::span<std::byte> data) {
                                                  return memory_.peek(unprotected, first, data);
                                                });
  const sva::ProgramStart start = conventions.start(registers, auxiliary.entries);
  // By the name that it was started by, or by the one without links.
  const std::array names = {text_at(guest_, start.path), programs_.program_path()};
  std::vector<std::string> paths = chosen;
  std::erase_if(paths,
                [&](const std::string& path) { return std::ranges::count(names, path) == 0; });

  std::optional<CodeVerifier> code;
  if (looks_signed(sva::Virtual(value_of(auxiliary.entries, AT_ENTRY)))) code.emplace(trusted_);
  if (paths.empty() && !code) return;
  for (const std::string& path : paths) {
    if (const auto pin = programs_.pin_of(path); !pin.empty()) {
      code.emplace(trusted_, trusted_.add_pinned(pin));
    }
  }
  const auto awaits_signature = [](const auto& entry) {
    return entry.second.space.code && entry.second.space.code->awaits_signature();
  };
  if (code && code->awaits_signature() &&
      std::ranges::count_if(processes_.all(), awaits_signature) >= kMostAwaitingSignatures) {
    code->give_up();
  }
  protect_whole(auxiliary, start, std::move(code));
  Space& space = processes_.with_root(root)->space;
  if (auto types = contexts_.routed().start(space, paths, auxiliary); !types.empty()) {
    edit_auxiliary(space, auxiliary, {.withheld_types = std::move(types)}, {});
  }
  programs_.note_protected(paths.empty() ? "signature" : "exec", paths);
}

void Lifetimes::protect_whole(const AuxiliaryVector& auxiliary, const sva::ProgramStart& start,
                              std::optional<CodeVerifier> code) {
  const sva::ThreadRegisters given = programs_.registers();
  const sva::Virtual stack = programs_.conventions().argument_count_at(given.general);
  const sva::Virtual vector_end = std::max(stack, auxiliary.place_of(auxiliary.entries.size() + 1));
  programs_.load_thread({.general = start.registers, .rip = given.rip, .flags = given.flags}, {});

  Process& process = protect_running();
  Space& space = process.space;
  space.is_wholly_ghost = true;
  process.image = Image::of(auxiliary.entries);
  space.code = std::move(code);
  if (space.code) memory_.heed(space, given.rip, space.code->started(given.rip, auxiliary.entries));
  const sva::VirtualRange arguments =
      start.arguments.size != 0 ? start.arguments : programs_.argument_bytes();
  if (sva::VirtualRange{.first = stack, .size = kMostPublicBytes}.contains(arguments)) {
    space.public_bytes = between(arguments.first, round_up(end_of(arguments)));
  }
  const sva::VirtualRange given_pages = between(
      stack.page(),
      std::max({end_of(space.public_bytes), round_up(vector_end), stack.page() + sva::kPageSize}));
  // So that the program reads the same auxiliary vector as we have.
  bool are_claimed = true;
  for (sva::Virtual page = given_pages.first; given_pages.contains(page);
       page = page + sva::kPageSize) {
    are_claimed = memory_.claim(space, page) && are_claimed;
  }
  const sva::VirtualRange room =
      between(stack.page() - std::min(kStackSize, stack.page().value()), end_of(given_pages));
  space.regions.set(room, Regions::kGhost | (are_claimed ? Regions::kZeroed : 0));
  memory_.companion().on_stack(space, room, given_pages);
  if (space.code) verify_stack(space, between(stack.page(), round_up(vector_end)), given_pages);
  edit_auxiliary(space, auxiliary, start, given_pages);
}

// Stack canaries come from the random bytes.
void Lifetimes::edit_auxiliary(Space& space, const AuxiliaryVector& auxiliary,
                               const sva::ProgramStart& start, sva::VirtualRange given) {
  std::vector<std::byte> random(start.random.size);
  sealer_.fill_with_random(random);
  if (given.contains(start.random.first)) memory_.write(space, start.random.first, random);
  static constexpr AuxiliaryValue kIgnored = {.type = AT_IGNORE};
  for (std::size_t index = 0; index < auxiliary.entries.size() && !space.is_stopped; ++index) {
    const sva::Virtual place = auxiliary.place_of(index);
    if (std::ranges::count(start.withheld_types, auxiliary.entries[index].type) == 0 ||
        memory_.write(space, place, std::as_bytes(std::span(&kIgnored, 1)))) {
      continue;
    }
    static_cast<void>(
        memory_.stop(space, {.rule = "iago",
                             .address = place,
                             .detail = "the kernel could still change the auxiliary vector"}));
  }
}

void Lifetimes::verify_stack(Space& space, sva::VirtualRange vector, sva::VirtualRange given) {
  const sva::Virtual lowest = given.first - std::min(kStackSize, given.first.value());
  memory_.heed(space, given.first, space.code->given(between(lowest, end_of(given))));
  for (sva::Virtual page = vector.first; vector.contains(page); page = page + sva::kPageSize) {
    if (space.is_stopped || space.pages.contains(page)) continue;
    space.code->give_up();
    memory_.heed(space, page, "the kernel could still change the auxiliary vector");
    return;
  }
}

// Other threads have run on since the call began.
void Lifetimes::on_tables_copied(sva::VirtualRange pages) {
  const auto parent = caller();
  if (!parent || !parent->waiting.call || parent->process.threads.size() == 1) return;
  Process* child = processes_.find(parent->waiting.call->child);
  if (child == nullptr) return;
  if (pages == sva::kUserHalf) return memory_.copy_for_fork(parent->process.space, child->space);
  memory_.copy_pages(parent->process.space, child->space, pages);
}

void Lifetimes::on_spawn(sva::ThreadName name, sva::Physical root) {
  const auto parent = caller();
  if (!parent || !parent->waiting.call) return;
  Call& call = *parent->waiting.call;
  if (call.effect.kind != Effect::Kind::kSpawn || call.spawned != sva::ThreadName::kUnknown ||
      !call.is_complete || name == sva::ThreadName::kUnknown)
    return;
  call.spawned = name;
  Thread thread = child_of(parent->thread, parent->waiting, call, programs_.conventions());
  const auto tell_router = [&](sva::Owner owner, bool shares_files) {
    if (router() == nullptr) return;
    router()->on_spawn({parent->process.space.owner, programs_.thread()}, {owner, name},
                       shares_files);
  };
  if (call.effect.has(Effect::kShared)) {
    parent->process.threads.try_emplace(name, std::move(thread));
    tell_router(parent->process.space.owner, call.effect.has(Effect::kSharesFiles));
    return;
  }
  Process* child = processes_.find(call.child);
  if (child == nullptr || processes_.with_root(root) != nullptr) return;
  call.child = sva::Owner::kNobody;
  static_cast<Inheritance&>(*child) = parent->process;
  child->threads[name] = std::move(thread);
  child->is_new = true;
  tell_router(child->space.owner, call.effect.has(Effect::kSharesFiles));
  processes_.give_root(*child, root);
  // From here on, a write parts the two.
  programs_.recheck_all(sva::Privilege::kUser);
}

void Lifetimes::abandon_calls(Process& process, Thread& thread) {
  if (thread.waiting && thread.waiting->call) calls_.abandon(process, *thread.waiting->call);
  for (Waiting& interrupted : thread.interrupted) {
    if (interrupted.call) calls_.abandon(process, *interrupted.call);
  }
}

void Lifetimes::on_thread_end(sva::ThreadName name) {
  for (auto& [owner, process] : processes_.all()) {
    const auto thread = process.threads.find(name);
    // One that is running has not ended, whatever the kernel says.
    if (thread == process.threads.end() || !thread->second.waiting) continue;
    if (router() != nullptr) router()->on_thread_end({owner, name});
    return abandon_calls(process, process.threads.extract(thread).mapped());
  }
}

void Lifetimes::on_space_end(sva::Physical root) {
  std::erase(starting_, root);
  Process* process = processes_.with_root(root);
  if (process == nullptr) return;
  for (auto& [name, thread] : process->threads) abandon_calls(*process, thread);
  if (router() != nullptr) router()->on_process_end(process->space.owner);
  memory_.release_all(process->space);
  processes_.erase(*process);
}

void Lifetimes::visit(sva::StateVisitor& visitor) {
  visitor.field("starting", starting_);
  trusted_.visit(visitor);
  for (auto& [owner, process] : processes_.all()) {
    if (process.space.code) process.space.code->rely_on(trusted_);
  }
}

}  // namespace policies::ghost
