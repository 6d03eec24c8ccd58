// One system call of a routed program, as its handler sees it.
//
// A handler runs when the call is made, and again after each of its errands. What it asks for here
// may not be at hand, such as a page that is swapped out: a Step is then thrown to get it, and the
// handler runs once more at the same stage. So a handler changes nothing until it has all it needs.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "policies/routing/progress.h"
#include "policies/routing/sealed_file.h"
#include "policies/routing/world.h"

namespace policies::routing {

struct Step {
  Purpose purpose = Purpose::kProgram;
  Words errand = {};
  std::int64_t answer = 0;  // for Purpose::kNone
};

constexpr Step answer(std::int64_t value) {
  return {.purpose = Purpose::kNone, .answer = value};
}

constexpr Step failure(int error) {
  return answer(-error);
}

template <typename... Arguments>
constexpr Words words(Arguments... arguments) {
  const auto word = []<typename T>(T argument) {
    if constexpr (std::is_same_v<T, sva::Virtual>) {
      return argument.value();
    } else {
      return static_cast<std::uint64_t>(argument);
    }
  };
  return {word(arguments)...};
}

// How far the guest's clocks were ahead of the machine's at the end of the trusted boot.
struct ClockOffsets {
  std::int64_t monotonic = 0;
  std::int64_t real = 0;
};

// What all calls share.
struct PrivateOs {
  // Logs a violation, and gives whether it is denied.
  using Objector = std::function<bool(std::string_view rule, std::string detail)>;

  Routes routes;
  World world;
  Objector denies;
  std::function<std::optional<sva::Key>()> key;
  std::string secret;
  ClockOffsets clocks = {};
  std::map<CallPlace, Progress> calls = {};
  // What a thread that is in execve leaves to its next program.
  std::map<sva::ThreadName, Id<Table>> bequests = {};
};

using Pieces = std::vector<sva::VirtualRange>;

class Call {
 public:
  static constexpr std::uint64_t kRoomSize = 64 << 10;

  Call(PrivateOs& private_os, Process& caller, Table& files, Progress& so_far,
       sva::ProgramMemory& memory)
      : os(private_os),
        world(private_os.world),
        process(caller),
        table(files),
        progress(so_far),
        counts(so_far.counts),
        memory_(memory) {}

  std::uint32_t number() const { return counts.asked[0]; }
  std::uint64_t operator[](std::size_t index) const { return counts.asked.at(index + 1); }
  std::int32_t integer(std::size_t index) const {
    return static_cast<std::int32_t>((*this)[index]);
  }
  sva::Virtual address(std::size_t index) const { return sva::Virtual((*this)[index]); }
  // Null if the descriptor is not known.
  Description* described(std::int32_t descriptor) { return world.find(table, descriptor); }
  // One that was inherited is known from now on.
  Description& describe(std::int32_t descriptor);

  template <typename Stage>
  Stage stage() const {
    return static_cast<Stage>(counts.stage);
  }
  bool has_begun() const { return counts.stage != 0; }
  std::int64_t result() const { return counts.result; }

  // The kernel gets the call, and the program its result.
  Step forward() const { return {.errand = counts.asked}; }
  // The kernel gets the call, or another, and the handler its result at that stage.
  Step observe() { return then(1, counts.asked); }
  template <typename Stage>
  Step then(Stage stage, const Words& errand) {
    counts.stage = static_cast<std::uint64_t>(stage);
    return {.purpose = Purpose::kHandler, .errand = errand};
  }

  // Milliseconds for which to wait, before looking at the private side again.
  std::int64_t next_pause();
  Step pause();
  // A signal's handler has run, and one that does not ask for calls to be restarted.
  bool is_interrupted() const { return (counts.signals & ~table.restarting) != 0; }
  // Sends the thread a signal.
  Step raise(std::uint64_t signal);

  std::string read(sva::Virtual first, std::uint64_t size);
  std::string read(const Pieces& pieces, std::uint64_t skipped, std::uint64_t size);
  std::string text(sva::Virtual first);
  // Each is done wholly or not at all. Until then the bytes may be spoilt.
  void write(sva::Virtual first, std::string_view bytes);
  void write(const Pieces& pieces, std::uint64_t skipped, std::string_view bytes);
  void require_writable(sva::VirtualRange bytes);
  // False if it cannot be done at once.
  bool try_to_write(sva::Virtual first, std::string_view bytes);

  template <typename T>
  static std::string_view bytes_of(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
  }
  template <typename T>
  T read(sva::Virtual first) {
    T value = {};
    fill(first, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
  void fill(sva::Virtual first, std::span<std::byte> data);

  // kRoomSize bytes of the program's memory, which this call has to itself.
  sva::Virtual room();
  // In full, normal, and as it is from outside any chroot.
  std::string resolve(std::int32_t folder, const std::string& path);
  std::string outside(const std::string& absolute) const;
  std::string inside(const std::string& path) const;

  // The methods for a private resource. One that is for this program, but not as it was started,
  // ends the call.
  std::optional<Methods> route(Resource resource, const std::string& name);
  std::optional<Methods> route(const std::function<bool(const Route&)>& matches,
                               const std::string& name);
  // Ends the call if the table lacks it.
  void require(Methods methods, Method method, const std::string& name);
  // Ends the call if the kernel has given a number that is in use.
  void vet(std::int64_t descriptor, bool is_private);

  PrivateOs& os;
  World& world;
  Process& process;
  Table& table;
  Progress& progress;
  Progress::Counts& counts;

 private:
  [[noreturn]] void bring_in(sva::VirtualRange bytes, sva::Access access);

  sva::ProgramMemory& memory_;
};

// Takes the result of an errand. Gives the next step if that is not up to the handler.
std::optional<Step> take_result(Call& call, std::int64_t result);

}  // namespace policies::routing
