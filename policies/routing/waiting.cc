// select, poll and epoll over both worlds. The kernel waits on the public descriptors, but only
// for a few milliseconds at a time, and the private ones are looked at in between.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>
#include <limits>

#include "policies/routing/handlers.h"

namespace policies::routing {
namespace {

constexpr std::int64_t kMillisecond = 1'000'000;
constexpr std::int64_t kSecond = 1'000'000'000;
constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::max();
constexpr std::uint32_t kAlwaysReported = POLLERR | POLLHUP | POLLNVAL;
constexpr std::uint64_t kMostPolled = (Call::kRoomSize - sizeof(timespec)) / sizeof(pollfd);

using Entries = std::vector<pollfd>;

// Where a call has its time-out.
struct Limit {
  enum class Unit : std::uint8_t { kMilliseconds, kTimeval, kTimespec };

  std::size_t argument = 0;
  Unit unit = Unit::kMilliseconds;

  std::int64_t tick() const { return unit == Unit::kTimeval ? 1000 : 1; }

  void set_deadline(Call& call) const {
    constexpr std::int64_t kLongest = std::int64_t{1} << 32;
    if (call.counts.deadline != 0) return;
    std::int64_t deadline = kNever;
    if (unit == Unit::kMilliseconds) {
      const std::int64_t milliseconds = call.integer(argument);
      if (milliseconds >= 0) deadline = call.world.now() + (milliseconds * kMillisecond);
    } else if (call[argument] != 0) {
      const auto [seconds, ticks] = call.read<timespec>(call.address(argument));
      if (seconds < 0 || ticks < 0 || ticks > kLongest) throw failure(EINVAL);
      deadline = call.world.now() + (std::min(seconds, kLongest) * kSecond) + (ticks * tick());
    }
    call.counts.deadline = deadline;
  }

  void give_back_the_rest(Call& call) const {
    if (unit == Unit::kMilliseconds || call[argument] == 0) return;
    const std::int64_t rest = std::max<std::int64_t>(call.counts.deadline - call.world.now(), 0);
    call.try_to_write(call.address(argument),
                      Call::bytes_of(timespec{rest / kSecond, rest % kSecond / tick()}));
  }
};

std::int64_t time_to_wait(Call& call, bool has_ready) {
  if (has_ready || call.counts.signals != 0) return 0;
  return std::clamp<std::int64_t>(call.counts.deadline - call.world.now(), 0,
                                  call.next_pause() * kMillisecond);
}

// What a call that has found nothing returns, unless it is to wait on.
std::optional<Step> end_of_waiting(Call& call) {
  if (call.counts.signals != 0 || call.result() == -EINTR) return failure(EINTR);
  if (call.world.now() >= call.counts.deadline) return answer(0);
  return std::nullopt;
}

Readiness readiness_of(Call& call, const Description& stream) {
  if (stream.is_socket()) return readiness_of_socket(call.world, stream);
  listen_to_terminal(call);
  return {
      .events = POLLOUT | POLLWRNORM | (call.world.terminal.readable() ? POLLIN | POLLRDNORM : 0U),
      .changes = call.world.terminal_events};
}

const Description* stream_of(Call& call, const Interest& interest) {
  const auto found = call.world.descriptions.find(interest.description);
  return found != call.world.descriptions.end() && found->second.is_stream() ? &found->second
                                                                             : nullptr;
}

Readiness news_for(Call& call, const Interest& interest) {
  const Description* stream = stream_of(call, interest);
  if (stream == nullptr || interest.is_spent != 0) return {};
  Readiness news = readiness_of(call, *stream);
  news.events &= interest.events | kAlwaysReported;
  ++news.changes;
  const bool is_old = (interest.events & EPOLLET) != 0 && interest.reported_at == news.changes;
  return is_old ? Readiness() : news;
}

bool watches_streams(Call& call, const Description& description) {
  return std::ranges::any_of(description.interests,
                             [&](const Interest& each) { return stream_of(call, each); });
}

bool has_news(Call& call, const Description& description) {
  return std::ranges::any_of(description.interests, [&](const Interest& each) {
    return news_for(call, each).events != 0;
  });
}

bool needs_private_side(Call& call, const Entries& entries) {
  return std::ranges::any_of(entries, [&](const pollfd& entry) {
    const Description* description = call.described(entry.fd);
    return description != nullptr &&
           (description->is_stream() || watches_streams(call, *description));
  });
}

std::uint32_t private_events(Call& call, const pollfd& entry) {
  const Description* description = call.described(entry.fd);
  if (description == nullptr) return 0;
  const std::uint32_t events = description->is_stream() ? readiness_of(call, *description).events
                               : has_news(call, *description) ? POLLIN
                                                              : 0;
  return events & (static_cast<std::uint16_t>(entry.events) | kAlwaysReported);
}

template <typename T>
std::string_view bytes_in(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// The call's entries are kept, as making their place writable may spoil them.
Entries kept_entries(const Call& call) {
  Entries entries(call.progress.data.size() / sizeof(pollfd));
  std::ranges::copy(call.progress.data, reinterpret_cast<char*>(entries.data()));
  return entries;
}

Step ask_kernel(Call& call, sva::Virtual mask) {
  Entries entries = kept_entries(call);
  bool has_ready = false;
  for (pollfd& entry : entries) {
    has_ready = private_events(call, entry) != 0 || has_ready;
    entry.revents = 0;
    const Description* description = call.described(entry.fd);
    if (description != nullptr && description->is_stream()) entry = {-1, 0, 0};
  }
  const sva::Virtual list = call.room() + sizeof(timespec);
  call.write(call.room(), std::string(Call::bytes_of(timespec{0, time_to_wait(call, has_ready)})) +
                              std::string(bytes_in(entries)));
  return call.then(1, words(SYS_ppoll, list, entries.size(), call.room(), mask, sizeof(long)));
}

// `give` writes the results, and says how many there are.
template <typename Give>
Step poll_both(Call& call, Limit limit, sva::Virtual mask, Give give) {
  limit.set_deadline(call);
  if (!call.has_begun()) return ask_kernel(call, mask);
  if (call.result() < 0 && call.result() != -EINTR) return answer(call.result());
  Entries entries = kept_entries(call);
  Entries heard(entries.size());
  call.fill(call.room() + sizeof(timespec), std::as_writable_bytes(std::span(heard)));
  bool has_ready = false;
  for (std::size_t index = 0; index < entries.size(); ++index) {
    pollfd& entry = entries[index];
    const Description* description = call.described(entry.fd);
    const bool is_ours = entry.fd < 0 || (description != nullptr && description->is_stream());
    const int kernels = is_ours ? 0 : heard[index].revents & (entry.events | kAlwaysReported);
    entry.revents = static_cast<short>(kernels | private_events(call, entry));
    has_ready = has_ready || entry.revents != 0;
  }
  std::optional<Step> end = has_ready ? answer(0) : end_of_waiting(call);
  if (end && end->answer == 0) {
    end = answer(give(entries));
  }
  if (!end) {
    call.counts.stage = 0;
    return ask_kernel(call, mask);
  }
  limit.give_back_the_rest(call);
  return *end;
}

constexpr std::array<short, 3> kSelected = {POLLIN, POLLOUT, POLLPRI};
constexpr std::array<short, 3> kSelectable = {POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR,
                                              POLLPRI};

Entries selected_entries(Call& call, std::size_t set_size) {
  std::array<std::string, 3> sets;
  for (std::size_t set = 0; set < sets.size(); ++set) {
    if (call[set + 1] != 0) sets.at(set) = call.read(call.address(set + 1), set_size);
  }
  Entries entries;
  for (std::int32_t descriptor = 0; descriptor < call.integer(0); ++descriptor) {
    int events = 0;
    for (std::size_t set = 0; set < sets.size(); ++set) {
      const std::string& bits = sets.at(set);
      if (!bits.empty() && (bits[descriptor / 8] & 1 << descriptor % 8) != 0) {
        events |= kSelected.at(set);
      }
    }
    if (events != 0) entries.push_back({descriptor, static_cast<short>(events), 0});
  }
  return entries;
}

std::int64_t give_sets(Call& call, std::size_t set_size, const Entries& entries) {
  if (std::ranges::any_of(entries, [](pollfd entry) { return (entry.revents & POLLNVAL) != 0; })) {
    return -EBADF;
  }
  std::int64_t count = 0;
  for (std::size_t set = 0; set < kSelected.size(); ++set) {
    std::string bits(set_size, '\0');
    for (const auto [descriptor, events, happened] : entries) {
      if ((events & kSelected.at(set)) == 0 || (happened & kSelectable.at(set)) == 0) continue;
      bits[descriptor / 8] = static_cast<char>(bits[descriptor / 8] | 1 << descriptor % 8);
      ++count;
    }
    if (call[set + 1] != 0) call.write(call.address(set + 1), bits);
  }
  return count;
}

// After the kernel's own, in the program's array.
std::int64_t give_events(Call& call, Description& epoll, std::int64_t given) {
  std::vector<epoll_event> events;
  std::vector<std::pair<std::size_t, std::uint64_t>> reported;
  for (std::size_t index = 0;
       index < epoll.interests.size() && given + std::ssize(events) < call.integer(2); ++index) {
    const Readiness news = news_for(call, epoll.interests[index]);
    if (news.events == 0) continue;
    events.push_back({.events = news.events, .data = {.u64 = epoll.interests[index].data}});
    reported.emplace_back(index, news.changes);
  }
  call.write(call.address(1) + (given * sizeof(epoll_event)), bytes_in(events));
  for (const auto& [index, changes] : reported) {
    Interest& interest = epoll.interests[index];
    interest.reported_at = changes;
    interest.is_spent = interest.events & EPOLLONESHOT;
  }
  // Each gets its turn.
  if (!reported.empty()) {
    std::ranges::rotate(epoll.interests,
                        std::next(epoll.interests.begin(), reported.back().first + 1));
  }
  return given + std::ssize(events);
}

}  // namespace

Step poll_descriptors(Call& call) {
  const bool has_mask = call.number() == SYS_ppoll;
  if (call.progress.data.empty()) {
    constexpr std::uint32_t kMostDescriptors = 1 << 20;
    if (static_cast<std::uint32_t>(call[1]) > kMostDescriptors) return failure(EINVAL);
    Entries entries(static_cast<std::uint32_t>(call[1]));
    call.fill(call.address(0), std::as_writable_bytes(std::span(entries)));
    if (!needs_private_side(call, entries)) return call.forward();
    if (entries.size() > kMostPolled) return failure(ENOMEM);
    call.progress.data = bytes_in(entries);
  }
  return poll_both(call, {2, has_mask ? Limit::Unit::kTimespec : Limit::Unit::kMilliseconds},
                   has_mask ? call.address(3) : sva::Virtual(), [&](const Entries& entries) {
                     call.write(call.address(0), bytes_in(entries));
                     return std::ranges::count_if(entries,
                                                  [](pollfd each) { return each.revents != 0; });
                   });
}

Step select_descriptors(Call& call) {
  constexpr std::int32_t kMostDescriptors = 1 << 20;
  if (call.integer(0) < 0 || call.integer(0) > kMostDescriptors) return failure(EINVAL);
  const std::size_t set_size = (call.integer(0) + 63UL) / 64 * sizeof(long);
  if (call.progress.data.empty()) {
    const Entries entries = selected_entries(call, set_size);
    if (!needs_private_side(call, entries)) return call.forward();
    if (entries.size() > kMostPolled) return failure(ENOMEM);
    call.progress.data = bytes_in(entries);
  }
  const bool has_mask = call.number() == SYS_pselect6;
  const sva::Virtual mask =
      has_mask && call[5] != 0 ? call.read<sva::Virtual>(call.address(5)) : sva::Virtual();
  return poll_both(call, {4, has_mask ? Limit::Unit::kTimespec : Limit::Unit::kTimeval}, mask,
                   [&](const Entries& entries) { return give_sets(call, set_size, entries); });
}

// A socket may be watched before it connects, and turns out to be private.
Step control_epoll(Call& call) {
  const Description* watched = call.described(call.integer(2));
  if (watched == nullptr || (!watched->is_stream() && watched->socket_type != SOCK_STREAM) ||
      call.integer(0) < 0) {
    return call.forward();
  }
  const int operation = call.integer(1);
  const auto event =
      operation == EPOLL_CTL_DEL ? epoll_event() : call.read<epoll_event>(call.address(3));
  const Id<Description> id = call.table.descriptors.at(call.integer(2)).description;
  std::vector<Interest>& interests = call.describe(call.integer(0)).interests;
  std::erase_if(interests, [&](const Interest& each) {
    return !call.world.descriptions.contains(each.description);
  });
  const auto found = std::ranges::find_if(interests, [&](const Interest& each) {
    return each.description == id && each.descriptor == call.integer(2);
  });
  const bool is_there = found != interests.end();
  const bool is_kernels = is_there ? found->is_known_to_kernel != 0 : !watched->is_stream();
  if (operation < EPOLL_CTL_ADD || operation > EPOLL_CTL_MOD) return failure(EINVAL);
  if (is_there == (operation == EPOLL_CTL_ADD)) {
    return is_kernels ? call.forward() : failure(is_there ? EEXIST : ENOENT);
  }
  if (is_there) interests.erase(found);
  if (operation != EPOLL_CTL_DEL) {
    interests.push_back({.description = id,
                         .descriptor = call.integer(2),
                         .events = event.events,
                         .data = event.data.u64,
                         .is_known_to_kernel = is_kernels ? 1U : 0U});
  }
  return is_kernels ? call.forward() : answer(0);
}

Step wait_on_epoll(Call& call) {
  Description* epoll = call.described(call.integer(0));
  // Another thread may add a private descriptor while this one waits.
  if (epoll == nullptr || call.integer(2) <= 0 ||
      (call.counts.deadline == 0 && !watches_streams(call, *epoll) && call.table.holders == 1)) {
    return call.forward();
  }
  const bool has_timespec = call.number() == SYS_epoll_pwait2;
  Limit{3, has_timespec ? Limit::Unit::kTimespec : Limit::Unit::kMilliseconds}.set_deadline(call);
  if (call.has_begun()) {
    if (call.result() < 0 && call.result() != -EINTR) return answer(call.result());
    const std::int64_t count = give_events(call, *epoll, std::max<std::int64_t>(call.result(), 0));
    if (count != 0) return answer(count);
    if (const auto end = end_of_waiting(call)) return *end;
    call.counts.stage = 0;
  }
  // The kernel takes the real socket for one that has hung up.
  for (Interest& interest : epoll->interests) {
    if (interest.is_known_to_kernel == 0 || stream_of(call, interest) == nullptr) continue;
    interest.is_known_to_kernel = 0;
    return {.purpose = Purpose::kPause,
            .errand = words(SYS_epoll_ctl, call[0], EPOLL_CTL_DEL, interest.descriptor, 0)};
  }
  const bool has_ready = has_news(call, *epoll);
  const std::int64_t milliseconds =
      (time_to_wait(call, has_ready) + kMillisecond - 1) / kMillisecond;
  const std::int32_t room = std::max(call.integer(2) - (has_ready ? 1 : 0), 1);
  return call.then(1, words(SYS_epoll_pwait, call[0], call[1], room, milliseconds,
                            call.number() == SYS_epoll_wait ? 0 : call[4], sizeof(long)));
}

// A private read has to know whether to go on after a handler.
Step set_signal_action(Call& call) {
  if (call[1] == 0 || call.integer(0) < 1 || call.integer(0) > 64) return call.forward();
  const auto [handler, flags] = call.read<std::array<std::uint64_t, 2>>(call.address(1));
  const std::uint64_t bit = std::uint64_t{1} << (call.integer(0) - 1);
  call.table.restarting = (call.table.restarting & ~bit) | ((flags & SA_RESTART) != 0 ? bit : 0);
  return call.forward();
}

}  // namespace policies::routing
