// An emulator as a child process, which runs only while it is given a turn, and what it has used of
// the host. A turn stops all of its threads.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tools::suite {

using Seconds = std::chrono::duration<double>;

struct Times {
  Seconds host = {};       // of its turns
  Seconds guest_cpu = {};  // of the thread that runs the guest
  Seconds other_cpu = {};  // of the rest, such as a compiler

  Times operator-(const Times& earlier) const {
    return {host - earlier.host, guest_cpu - earlier.guest_cpu, other_cpu - earlier.other_cpu};
  }
};

struct Launch {
  std::vector<std::string> words;
  std::filesystem::path cache = {};  // its XDG_CACHE_HOME
  std::string guest_thread = {};     // part of that thread's name, unless it is the first
};

class HostProcess {
 public:
  // Its stderr goes to `messages`.
  HostProcess(const Launch& launch, const std::filesystem::path& messages);
  ~HostProcess();
  HostProcess(const HostProcess&) = delete;
  HostProcess& operator=(const HostProcess&) = delete;

  // Lets it run until `take`, which is given its stdout, returns true, or for `longest`, or until
  // it ends. Throws Interrupted on a stop signal.
  void run(Seconds longest, const std::function<bool(std::string_view)>& take);
  // As a shell gives it.
  std::optional<int> exit_status() const { return exit_status_; }

  // Of one that has ended, only the time of its turns is known.
  Times times() const;
  // Its most resident memory since the last call, less the guest RAM that is resident now.
  std::optional<std::uint64_t> take_peak_overhead(std::uint64_t guest_ram);

 private:
  void await_stop_or_end();
  std::filesystem::path proc() const;

  std::string guest_thread_;
  pid_t pid_ = 0;
  int output_ = -1;
  Seconds turns_ = {};
  std::optional<int> exit_status_;
};

// From the text of /proc/PID/smaps: the resident bytes of the writable mapping that is closest in
// size to `size`. It may be a little larger, since the host merges neighbours.
std::optional<std::uint64_t> resident_in_mapping(std::string_view smaps, std::uint64_t size);

// As a shell would find it.
std::optional<std::filesystem::path> find_on_path(std::string_view program);

}  // namespace tools::suite
