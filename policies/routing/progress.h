// How far a routed call has come.
//
// The kernel is used one errand at a time: each takes the place of the program's own call, which
// the program is then sent back to make again. So signals, forks and snapshots may come between any
// two, and find nothing half done but what is listed here.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "policies/routing/world.h"

namespace policies::routing {

using Words = std::array<std::uint64_t, 7>;  // a call's number, and its arguments

// What becomes of an errand's result.
enum class Purpose : std::uint8_t {
  kHandler,  // the handler goes on with it
  kStoring,  // Storing does
  kPause,    // it is dropped
  kPages,    // the same, unless they cannot be had
  kRoom,
  kFolder,
  kThreadNumber,
  kNone,  // the program gets Progress::answer
  kProgram,
};

// A file on its way to the guest's disk.
struct Storing {
  enum class Stage : std::uint8_t { kWaiting, kReady, kWriting, kSyncing, kTrimming };

  Stage stage = Stage::kWaiting;
  Id<File> file = {};
  std::int32_t descriptor = 0;
  std::string image = {};
  std::uint64_t offset = 0;
  std::uint64_t written = 0;
  std::uint64_t changes = 0;
  std::int64_t result = 0;

  void visit(sva::StateVisitor& visitor);
};

struct Progress {
  // The parts that are plain numbers.
  struct Counts {
    Words asked = {};
    Words errand = {};
    std::uint64_t process = 0;
    sva::ThreadName thread = sva::ThreadName::kUnknown;
    std::uint64_t serial = 0;
    std::uint64_t stage = 0;  // the handler's own; it starts at 0
    std::int64_t result = 0;  // of the handler's last errand
    std::int64_t answer = 0;
    std::uint64_t signals = 0;  // a bit for each whose handler has run meanwhile
    std::uint64_t raised = 0;   // the signal that the call has sent
    sva::Virtual room = {};
    sva::Virtual missing_page = {};
    std::int64_t folder = 0;  // the descriptor whose path is being asked for
    std::int64_t deadline = 0;
    std::uint64_t pauses = 0;
    std::uint64_t done = 0;
    std::int64_t descriptor = 0;
    std::int64_t storing_error = 0;
  };

  Counts counts = {};
  Purpose purpose = Purpose::kHandler;
  bool is_deferred = false;  // the errand is made when the program next calls
  bool opens_for_writing = false;
  bool holds_names = false;  // of `paths`, until the call ends
  std::array<std::string, 2> paths = {};
  std::array<std::string, 2> records = {};
  std::string data = {};
  std::optional<Storing> storing = std::nullopt;
  std::vector<Id<File>> stored = {};

  void visit(sva::StateVisitor& visitor);
};

// A thread can have one call under way for each signal handler, and each has its own stack pointer.
struct CallPlace {
  std::uint64_t process = 0;
  sva::Virtual stack = {};

  auto operator<=>(const CallPlace&) const = default;
};

}  // namespace policies::routing
