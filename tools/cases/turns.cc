#include "tools/cases/turns.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <new>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "emulator/input/stop_signals.h"

namespace tools {
namespace {

// Long enough that refilling the host's caches is lost in it.
constexpr std::chrono::milliseconds kTurn(40);

Seconds host_time() {
  return std::chrono::steady_clock::now().time_since_epoch();
}

struct Paused {
  Runner runner;
  Seconds since = {};
  bool has_ended = false;
};

Paused pause(Runner runner) {
  kill(runner.child, SIGSTOP);
  siginfo_t change = {};
  while (waitid(P_PID, runner.child, &change, WSTOPPED | WEXITED | WNOWAIT) < 0 && errno == EINTR) {
  }
  return {.runner = runner, .since = host_time(), .has_ended = change.si_code != CLD_STOPPED};
}

// The cores of a shared host differ in speed from moment to moment, so each turn begins on the
// same one. While this lasts, the caller keeps to the others.
class Stage {
 public:
  Stage() {
    if (sched_getaffinity(0, sizeof all_, &all_) != 0) return;
    int last = CPU_SETSIZE - 1;
    while (last > 0 && CPU_ISSET(last, &all_) == 0) --last;
    CPU_SET(last, &one_);
    cpu_set_t others;
    CPU_XOR(&others, &all_, &one_);
    keep_to(0, others);
  }
  ~Stage() { keep_to(0, all_); }
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  void resume(const Paused& paused) const {
    keep_to(paused.runner.child, one_);
    paused.runner.pace->add_wait(host_time() - paused.since);
    kill(paused.runner.child, SIGCONT);
    // At once, as a thread that it starts meanwhile would keep to that core for good.
    keep_to(paused.runner.child, all_);
  }

 private:
  // An empty set is refused, and a refusal costs only steadiness.
  static void keep_to(pid_t thread, const cpu_set_t& cores) {
    sched_setaffinity(thread, sizeof cores, &cores);
  }

  cpu_set_t all_ = {};
  cpu_set_t one_ = {};
};

}  // namespace

struct Pace::Shared {
  std::atomic<double> seconds_waited = 0;
  std::atomic<unsigned> milestones = 0;
};

Pace::Pace() {
  void* memory =
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "cannot start a run");
  }
  shared_ = new (memory) Shared;
}

Pace::~Pace() {
  munmap(shared_, sizeof(Shared));
}

Seconds Pace::now() const {
  // The turn may end between the two readings.
  for (;;) {
    const double waited = shared_->seconds_waited;
    const Seconds time = host_time();
    if (waited == shared_->seconds_waited) return time - Seconds(waited);
  }
}

void Pace::add_wait(Seconds wait) {
  shared_->seconds_waited += wait.count();
}

unsigned Pace::milestones() const {
  return shared_->milestones;
}

void Pace::pass_milestone() {
  ++shared_->milestones;
}

void take_turns(std::span<const Runner> runners) {
  const Stage stage;
  std::vector<Paused> queue;
  for (const Runner runner : runners) queue.push_back(pause(runner));
  for (;;) {
    std::erase_if(queue, [](const Paused& paused) { return paused.has_ended; });
    if (queue.empty() || emulator::StopSignals::received()) break;
    const auto next = std::ranges::min_element(queue, {}, [](const Paused& paused) {
      return std::pair(paused.runner.pace->milestones(), paused.since);
    });
    stage.resume(*next);
    std::this_thread::sleep_for(kTurn);
    *next = pause(next->runner);
  }
  for (const Paused& paused : queue) {
    kill(paused.runner.child, SIGTERM);
    stage.resume(paused);
  }
}

}  // namespace tools
