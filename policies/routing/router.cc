#include "policies/routing/router.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>

#include "policies/routing/handlers.h"
#include "policies/routing/storing.h"
#include "sva/state.h"

namespace policies::routing {
namespace {

using Kind = Description::Kind;

constexpr std::array kWordRegisters = {sva::kRax, sva::kRdi, sva::kRsi, sva::kRdx,
                                       sva::kR10, sva::kR8,  sva::kR9};
constexpr std::array<const char*, 3> kStreamNames = {"stdin", "stdout", "stderr"};

Words words_in(const sva::GeneralRegisters& registers) {
  Words all = {};
  for (std::size_t index = 0; index < all.size(); ++index) {
    all[index] = registers[kWordRegisters[index]];
  }
  return all;
}

void put(const Words& all, sva::GeneralRegisters& registers) {
  for (std::size_t index = 0; index < all.size(); ++index) {
    registers[kWordRegisters[index]] = all[index];
  }
}

CallPlace place_of(sva::Owner process, const sva::GeneralRegisters& registers) {
  return {static_cast<std::uint64_t>(process), sva::Virtual(registers[sva::kRsp])};
}

Step next_step(Call& call, std::optional<std::int64_t> result) {
  try {
    if (const auto step = result ? take_result(call, *result) : std::nullopt) return *step;
    if (const auto step = go_on_storing(call)) return *step;
    return row_for(call.number())->handler(call);
  } catch (const Step& step) {
    return step;
  }
}

// The program is in the kernel by now, so even an answer takes a call.
void note(const Step& step, Progress& progress) {
  progress.purpose = step.purpose;
  progress.counts.errand = step.purpose == Purpose::kNone ? words(SYS_getpid) : step.errand;
  progress.counts.answer = step.answer;
}

// Before a program's first instruction, nothing of its memory is needed.
struct NoMemory final : sva::ProgramMemory {
  bool read(sva::Virtual /*first*/, std::span<std::byte> /*data*/) override { return false; }
  bool write(sva::Virtual /*first*/, std::span<const std::byte> /*data*/) override { return false; }
  bool can_write(sva::Virtual /*page*/) override { return false; }
};

// The arguments are the kernel's, so they must not steer the terminal or pass for our own words.
std::string command_of(const sva::ProgramIdentity& program) {
  constexpr std::size_t kLongest = 200;
  std::string arguments;
  for (std::size_t index = 1; program.arguments && index < program.arguments->size(); ++index) {
    arguments += " " + program.arguments->at(index);
  }
  if (arguments.size() > kLongest) arguments = arguments.substr(0, kLongest) + "...";
  std::ranges::replace_if(
      arguments, [](char letter) { return letter < ' ' || letter > '~' || letter == ']'; }, '?');
  return program.path + arguments;
}

// None where the program has no route, or is refused it.
Methods methods_for(Call& call, Resource resource, const std::string& name) {
  try {
    return call.route(resource, name).value_or(Methods());
  } catch (const Step& /*refusal*/) {
    return {};
  }
}

}  // namespace

Router::ThreadKey Router::key_of(sva::ProtectedThread thread) {
  return {static_cast<std::uint64_t>(thread.process), thread.name};
}

std::vector<std::uint64_t> Router::on_start(sva::ProtectedThread thread,
                                            const sva::ProgramIdentity& program) {
  World& world = os_.world;
  Process& process = world.processes[thread.process];
  for (std::uint32_t index = 0; index < os_.routes.sections.size(); ++index) {
    const Section& section = os_.routes.sections[index];
    if (!section.program.empty() && section.program != program.path) continue;
    const auto objection = section.objection_to(program.arguments, program.environment);
    (objection ? process.refused_sections : process.sections).push_back(index);
    process.objection = objection.value_or(process.objection);
    process.has_streams |= std::ranges::any_of(
        section.routes, [](const Route& route) { return route.resource != Resource::kDisk; });
  }
  last_caller_.reset();
  Table& table = world.tables.at(threads_[key_of(thread)] = world.copy({}));
  Progress none;
  NoMemory memory;
  Call call(os_, process, table, none, memory);
  if (const auto bequest = os_.bequests.find(thread.name); bequest != os_.bequests.end()) {
    inherit(call, world.tables.at(bequest->second));
  }
  give_streams(call, program);
  // The vDSO would tell it the kernel's time.
  return {AT_SYSINFO_EHDR};
}

// The kernel says whose heir a program is, so it gets only what its own routes would give it.
void Router::inherit(Call& call, const Table& bequest) {
  call.table.root = bequest.root;
  for (const auto& [number, entry] : bequest.descriptors) {
    const Description& description = os_.world.descriptions.at(entry.description);
    const bool is_terminal = description.kind == Kind::kTerminal;
    call.process.has_terminal |= is_terminal;
    if (entry.closes_on_exec != 0 || !description.is_private()) continue;
    const Resource resource = is_terminal               ? Resource::kUi
                              : description.is_socket() ? Resource::kNetwork
                                                        : Resource::kDisk;
    if ((description.methods.bits & ~methods_for(call, resource, description.name).bits) == 0) {
      os_.world.install(call.table, number, entry);
    } else {
      os_.world.install(call.table, number,
                        Description{.kind = Kind::kWithheld, .name = description.name},
                        /*closes_on_exec=*/false);
    }
  }
}

// Programs count on having three streams, so their numbers are in use whatever the kernel says.
void Router::give_streams(Call& call, const sva::ProgramIdentity& program) {
  for (std::int32_t number = 0; std::cmp_less(number, kStreamNames.size()); ++number) {
    if (call.described(number) != nullptr) continue;
    Description stream = {
        .kind = Kind::kWithheld, .name = kStreamNames.at(number), .flags = O_RDWR};
    try {
      const auto methods = call.route(Resource::kUi, stream.name);
      if (!methods) {
        call.describe(number);
        continue;
      }
      stream.methods = *methods;
      call.process.has_terminal = call.process.has_terminal || hands_over_terminal(program);
      if (call.process.has_terminal) stream.kind = Kind::kTerminal;
    } catch (const Step& /*refusal*/) {
      stream.methods = {};
    }
    os_.world.install(call.table, number, std::move(stream), /*closes_on_exec=*/false);
  }
}

bool Router::hands_over_terminal(const sva::ProgramIdentity& program) {
  constexpr int kMostReads = 64;
  World& world = os_.world;
  const auto is_terminal = [](const auto& entry) { return entry.second.kind == Kind::kTerminal; };
  if (std::ranges::any_of(world.descriptions, is_terminal) &&
      os_.denies("identity", "another program has the trusted terminal")) {
    return false;
  }
  // The kernel may have killed its last user half-way through a password.
  world.terminal = {};
  for (int reads = 0; world.terminal_users != 0 && reads < kMostReads; ++reads) {
    if (world.ask({.kind = Request::Kind::kTyped}).empty()) break;
  }
  ++world.terminal_users;
  world.ask({.kind = Request::Kind::kShow,
             .bytes = "\r\n[sva-emu: this terminal is now for " + command_of(program) + "]\r\n"});
  return true;
}

void Router::on_exec_end(sva::ThreadName thread) {
  if (const auto bequest = os_.bequests.extract(thread)) os_.world.release(bequest.mapped());
}

void Router::on_spawn(sva::ProtectedThread parent, sva::ProtectedThread child, bool shares_files) {
  World& world = os_.world;
  const auto found = threads_.find(key_of(parent));
  if (found == threads_.end() || threads_.contains(key_of(child))) return;
  Table& table = world.tables.at(found->second);
  if (shares_files) ++table.holders;
  threads_[key_of(child)] = shares_files ? found->second : world.copy(table);
  // Other threads may have opened these after the kernel made its copy.
  for (auto& [number, entry] : world.tables.at(threads_.at(key_of(child))).descriptors) {
    if (!shares_files && entry.description.value > table.last_spawn) entry.is_assumed = 1;
  }
  if (child.process == parent.process) return;
  world.processes[child.process] = world.processes.at(parent.process);
  // A fork in a signal's handler returns to the interrupted call twice.
  const std::uint64_t process = key_of(parent).process;
  for (auto call = os_.calls.lower_bound({.process = process});
       call != os_.calls.end() && call->first.process == process; ++call) {
    if (call->second.counts.thread != parent.name) continue;
    Progress& copy = os_.calls[{key_of(child).process, call->first.stack}] = call->second;
    copy.counts.process = key_of(child).process;
    copy.counts.thread = child.name;
    copy.counts.serial = world.next_number();
    copy.holds_names = false;
  }
}

Router::CallEntry Router::forget(CallEntry call) {
  if (const sva::Virtual room = call->second.counts.room; room != sva::Virtual()) {
    os_.world.processes.at(static_cast<sva::Owner>(call->first.process))
        .spare_rooms.push_back(room);
  }
  return os_.calls.erase(call);
}

void Router::on_thread_end(sva::ProtectedThread thread) {
  const auto ended = threads_.extract(key_of(thread));
  if (!ended) return;
  last_caller_.reset();
  for (auto call = os_.calls.lower_bound({.process = ended.key().process});
       call != os_.calls.end() && call->first.process == ended.key().process;) {
    call = call->second.counts.thread == thread.name ? forget(call) : std::next(call);
  }
  os_.world.release(ended.mapped());
}

void Router::on_process_end(sva::Owner process) {
  const ThreadKey first = key_of({.process = process});
  for (auto thread = threads_.lower_bound(first);
       thread != threads_.end() && thread->first.process == first.process;
       thread = threads_.lower_bound(first)) {
    on_thread_end({.process = process, .name = thread->first.name});
  }
  os_.world.processes.erase(process);
}

void Router::on_call(sva::ProtectedThread thread, sva::GeneralRegisters& registers,
                     sva::ProgramMemory& memory) {
  const CallPlace place = place_of(thread.process, registers);
  const Row* row = row_for(registers[sva::kRax]);
  if (const auto earlier = os_.calls.find(place); earlier != os_.calls.end()) {
    Progress& progress = earlier->second;
    if (std::exchange(progress.is_deferred, false) && progress.counts.thread == thread.name &&
        progress.counts.asked == words_in(registers)) {
      return put(progress.counts.errand, registers);
    }
    forget(earlier);  // a handler has jumped out of it
  }
  if (row == nullptr) return;
  World& world = os_.world;
  if (last_caller_ != thread) {
    const auto known = threads_.find(key_of(thread));
    if (known == threads_.end()) return;
    last_caller_ = thread;
    last_table_ = &world.tables.at(known->second);
  }
  Table& table = *last_table_;
  if (row->only == Row::Only::kOnPrivate) {
    const Description* subject = world.find(table, static_cast<std::int32_t>(registers[sva::kRdi]));
    if (subject == nullptr || !subject->is_private()) return;
  }
  Process& process = world.processes.at(thread.process);
  if (row->only == Row::Only::kWithStreams && !process.has_streams) return;
  begin(thread, process, table, registers, memory);
}

void Router::begin(sva::ProtectedThread thread, Process& process, Table& table,
                   sva::GeneralRegisters& registers, sva::ProgramMemory& memory) {
  const CallPlace place = place_of(thread.process, registers);
  Progress progress = {.counts = {.asked = words_in(registers),
                                  .process = place.process,
                                  .thread = thread.name,
                                  .serial = os_.world.next_number()}};
  Call call(os_, process, table, progress, memory);
  const Step step = next_step(call, std::nullopt);
  if (step.purpose == Purpose::kProgram && step.errand == progress.counts.asked &&
      progress.counts.room == sva::Virtual()) {
    return;
  }
  note(step, progress);
  put(progress.counts.errand, registers);
  os_.calls.emplace(place, std::move(progress));
}

void Router::on_signal(sva::Owner process, sva::Virtual stack, std::uint64_t signal) {
  const auto call = os_.calls.find({static_cast<std::uint64_t>(process), stack});
  if (call != os_.calls.end()) call->second.counts.signals |= std::uint64_t{1} << (signal - 1) % 64;
}

bool Router::on_return(sva::Owner process, sva::GeneralRegisters& registers, bool is_repeated,
                       sva::ProgramMemory& memory) {
  const auto entry = os_.calls.find(place_of(process, registers));
  if (entry == os_.calls.end() || entry->second.is_deferred) return is_repeated;
  Progress& progress = entry->second;
  const auto result = static_cast<std::int64_t>(registers[sva::kRax]);
  // After a vfork, two threads have one stack.
  Words made = words_in(registers);
  made[0] = progress.counts.errand[0];
  if (made != progress.counts.errand) return is_repeated;
  put(progress.counts.asked, registers);
  // What has been answered is done, even if the kernel would have it done again.
  if (!is_repeated || progress.purpose == Purpose::kNone) {
    World& world = os_.world;
    Table& table = world.tables.at(threads_.at({entry->first.process, progress.counts.thread}));
    Call call(os_, world.processes.at(process), table, progress, memory);
    const Step step = next_step(call, result);
    if (step.purpose == Purpose::kNone) {
      registers[sva::kRax] = step.answer;
      forget(entry);
      return false;
    }
    note(step, progress);
  }
  progress.is_deferred = true;
  return true;
}

void Router::visit(sva::StateVisitor& visitor) {
  last_caller_.reset();
  os_.world.visit(visitor);
  visitor.field("clocks", os_.clocks);
  visit_map(visitor, "calls", os_.calls);
  visit_map(visitor, "bequests", os_.bequests);
  visit_map(visitor, "threads", threads_);
}

}  // namespace policies::routing
