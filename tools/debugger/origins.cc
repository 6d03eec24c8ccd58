#include "tools/debugger/origins.h"

#include <algorithm>

namespace tools::debugger {
namespace {

using emulator::Bytes;
using emulator::MemoryAccess;
using Kind = cpu::Requester::Kind;

Bytes copy_of(emulator::ByteView bytes) {
  return {bytes.begin(), bytes.end()};
}

class Search {
 public:
  Search(Timeline& timeline, std::span<Question> questions)
      : timeline_(timeline), machine_(timeline.replay().machine()) {
    for (Question& question : questions) open_.push_back({&question, question.before});
    watcher_ = machine_.memory().add_watcher(
        {.allow = [this](const MemoryAccess& write) { return before_write(write); },
         .written = [this](const MemoryAccess& write) { after_write(write); }});
    // A probe of a whole class costs all compiled code.
    if (std::ranges::any_of(questions, [](const Question& question) {
          return std::holds_alternative<ControlBit>(question.subject);
        })) {
      probe_ = machine_.processors().add_probe(
          {.filter = {.instruction_class = cpu::InstructionClass::kControlRegisterWrite},
           .function = &Search::on_control_write,
           .state = this});
    }
  }

  ~Search() {
    machine_.memory().unwatch_all(watcher_);
    if (probe_) machine_.processors().remove_probe(*probe_);
  }

  void run() {
    while (close_settled(), !open_.empty()) {
      const cpu::Steps upper = std::ranges::max(open_, {}, &Open::unsearched).unsearched;
      timeline_.rewind_before(upper);
      const cpu::Steps lower = timeline_.position();
      watch_questions_after(lower);
      timeline_.run_to(upper);
      for (Open& open : open_) open.unsearched = std::min(open.unsearched, lower);
    }
  }

 private:
  struct Open {
    Question* question;
    cpu::Steps unsearched;  // are the steps below this
    Bytes before_write = {};

    const sva::PhysicalRange* bytes() const {
      return std::get_if<sva::PhysicalRange>(&question->subject);
    }
  };

  void close_settled() {
    std::erase_if(open_, [&](const Open& open) {
      return open.question->answer || open.unsearched <= timeline_.replay().start();
    });
  }

  void watch_questions_after(cpu::Steps position) {
    machine_.memory().unwatch_all(watcher_);
    for (const Open& open : open_) {
      if (open.bytes() != nullptr && open.unsearched > position) {
        machine_.memory().watch(watcher_, cpu::Physical(open.bytes()->first.value()),
                                open.bytes()->size, emulator::Watch::kWrites);
      }
    }
  }

  // A device also writes between two steps, which counts with the step before.
  bool concerns(const Open& open, const MemoryAccess& write) const {
    const sva::PhysicalRange written = {sva::Physical(write.address.value()), write.bytes.size()};
    return open.bytes() != nullptr && write.who.kind != Kind::kPageWalk &&
           machine_.position() < open.unsearched + (write.who.kind == Kind::kDevice ? 1 : 0) &&
           (written.contains(open.bytes()->first) || open.bytes()->contains(written.first));
  }

  Bytes contents(const Open& open) const {
    return copy_of(
        machine_.memory().view(cpu::Physical(open.bytes()->first.value()), open.bytes()->size));
  }

  bool before_write(const MemoryAccess& write) {
    for (Open& open : open_) {
      if (concerns(open, write)) open.before_write = contents(open);
    }
    return true;
  }

  void after_write(const MemoryAccess& write) {
    for (const Open& open : open_) {
      if (!concerns(open, write)) continue;
      open.question->answer = {
          .position = machine_.position(),
          .device = write.who.kind == Kind::kDevice ? std::optional(write.who.index) : std::nullopt,
          .before = open.before_write,
          .after = contents(open)};
    }
  }

  static cpu::Verdict on_control_write(void* state, const cpu::ProbeEvent* event) {
    const Search& search = *static_cast<Search*>(state);
    const cpu::Registers registers = search.machine_.processors().registers(event->cpu);
    const std::uint64_t old = event->register_number == 0 ? registers.cr0 : registers.cr4;
    for (const Open& open : search.open_) {
      const auto* bit = std::get_if<ControlBit>(&open.question->subject);
      if (bit != nullptr && bit->cpu == event->cpu &&
          bit->register_number == event->register_number &&
          (old & ~event->target & bit->mask) != 0 && search.machine_.position() < open.unsearched) {
        open.question->answer = {.position = search.machine_.position(),
                                 .before = copy_of(emulator::bytes_of(old)),
                                 .after = copy_of(emulator::bytes_of(event->target))};
      }
    }
    return cpu::Verdict::kAllow;
  }

  Timeline& timeline_;
  emulator::Machine& machine_;
  std::vector<Open> open_;
  emulator::WatcherId watcher_ = {};
  std::optional<cpu::ProbeId> probe_;
};

}  // namespace

void find_origins(Timeline& timeline, std::span<Question> questions) {
  Search(timeline, questions).run();
}

}  // namespace tools::debugger
