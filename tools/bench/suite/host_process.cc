#include "tools/bench/suite/host_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <sstream>
#include <system_error>

#include "emulator/input/stop_signals.h"
#include "tools/exit_status.h"
#include "tools/text.h"

namespace tools::suite {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kKibibyte = 1024;

Seconds host_time() {
  return std::chrono::steady_clock::now().time_since_epoch();
}

// Files in /proc do not tell their size.
std::string contents_of(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

// Of a line such as "Rss:  12 kB".
std::uint64_t bytes_after(std::string_view label, const std::string& text) {
  const std::size_t at = text.find(label);
  if (at == std::string::npos) return 0;
  return std::strtoull(text.c_str() + at + label.size(), nullptr, 10) * kKibibyte;
}

[[noreturn]] void become(const Launch& launch, int output, const fs::path& messages) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Or else a shell's `fg` would start every child at once.
  setpgid(0, 0);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(open(messages.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), STDERR_FILENO);
  if (!launch.cache.empty()) setenv("XDG_CACHE_HOME", launch.cache.c_str(), 1);
  std::vector<std::string> words = launch.words;
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  raise(SIGSTOP);
  execv(arguments.front(), arguments.data());
  std::perror(arguments.front());
  _exit(127);
}

}  // namespace

HostProcess::HostProcess(const Launch& launch, const fs::path& messages)
    : guest_thread_(launch.guest_thread) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0 || (pid_ = fork()) < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot start " + launch.words.front());
  }
  if (pid_ == 0) become(launch, ends[1], messages);
  close(ends[1]);
  output_ = ends[0];
  await_stop_or_end();
}

HostProcess::~HostProcess() {
  close(output_);
  if (exit_status_) return;
  kill(pid_, SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void HostProcess::await_stop_or_end() {
  int status = 0;
  while (waitpid(pid_, &status, WUNTRACED) < 0 && errno == EINTR) {
  }
  if (WIFEXITED(status)) exit_status_ = WEXITSTATUS(status);
  if (WIFSIGNALED(status)) exit_status_ = 128 + WTERMSIG(status);
}

void HostProcess::run(Seconds longest, const std::function<bool(std::string_view)>& take) {
  if (exit_status_) return;
  const Seconds began = host_time();
  kill(pid_, SIGCONT);
  bool is_ending = false;
  for (Seconds left = longest; left > Seconds(0); left = longest - (host_time() - began)) {
    if (const auto signal = emulator::StopSignals::received()) {
      throw Interrupted("interrupted by " + *signal);
    }
    pollfd output = {.fd = output_, .events = POLLIN, .revents = 0};
    if (poll(&output, 1, static_cast<int>(std::ceil(1000 * std::min(left.count(), 1.0)))) <= 0) {
      continue;
    }
    std::array<char, 4096> bytes = {};
    const ssize_t size = read(output_, bytes.data(), bytes.size());
    is_ending = size == 0;
    if (is_ending || (size > 0 && take({bytes.data(), static_cast<std::size_t>(size)}))) break;
  }
  if (!is_ending) kill(pid_, SIGSTOP);
  turns_ += host_time() - began;
  await_stop_or_end();
  // It may have ended just as its turn did.
  std::array<char, 4096> bytes = {};
  for (ssize_t size = 0; exit_status_ && (size = read(output_, bytes.data(), bytes.size())) > 0;) {
    take({bytes.data(), static_cast<std::size_t>(size)});
  }
}

fs::path HostProcess::proc() const {
  return fs::path("/proc") / std::to_string(pid_);
}

Times HostProcess::times() const {
  if (exit_status_) return {.host = turns_};
  fs::path thread = proc() / "task" / std::to_string(pid_);
  for (const fs::path& each : fs::directory_iterator(proc() / "task")) {
    if (!guest_thread_.empty() &&
        contents_of(each / "comm").find(guest_thread_) != std::string::npos) {
      thread = each;
    }
  }
  std::int64_t nanoseconds = 0;
  std::ifstream(thread / "schedstat") >> nanoseconds;
  const Seconds guest = std::chrono::nanoseconds(nanoseconds);

  clockid_t clock = {};
  timespec all = {};
  if (clock_getcpuclockid(pid_, &clock) == 0) clock_gettime(clock, &all);
  return {.host = turns_,
          .guest_cpu = guest,
          .other_cpu =
              std::chrono::seconds(all.tv_sec) + std::chrono::nanoseconds(all.tv_nsec) - guest};
}

std::optional<std::uint64_t> HostProcess::take_peak_overhead(std::uint64_t guest_ram) {
  if (exit_status_) return std::nullopt;
  const std::uint64_t peak = bytes_after("VmHWM:", contents_of(proc() / "status"));
  std::ofstream(proc() / "clear_refs") << "5";  // resets that peak
  const auto touched = resident_in_mapping(contents_of(proc() / "smaps"), guest_ram);
  if (!touched || peak < *touched) return std::nullopt;
  return peak - *touched;
}

std::optional<std::uint64_t> resident_in_mapping(std::string_view smaps, std::uint64_t size) {
  std::optional<std::uint64_t> resident;
  std::uint64_t closest = size + size / 8;
  bool is_writable = false;
  bool is_closest = false;
  for (const std::string& line : split(smaps, '\n')) {
    if (const std::size_t space = line.find(' '); line.find('-') < space && space != line.npos) {
      is_writable = line.compare(space, 4, " rw-") == 0;
    } else if (line.starts_with("Size:")) {
      const std::uint64_t found = bytes_after("Size:", line);
      is_closest = is_writable && found >= size && found < closest;
      if (is_closest) closest = found;
    } else if (is_closest && line.starts_with("Rss:")) {
      resident = bytes_after("Rss:", line);
    }
  }
  return resident;
}

std::optional<fs::path> find_on_path(std::string_view program) {
  const char* path = std::getenv("PATH");
  for (const std::string& folder : split(path != nullptr ? path : "", ':')) {
    const fs::path file = fs::path(folder) / program;
    if (!folder.empty() && access(file.c_str(), X_OK) == 0) return file;
  }
  return std::nullopt;
}

}  // namespace tools::suite
