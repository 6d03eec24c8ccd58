// The time of day and the time since boot, which the kernel cannot set for a routed program.
#include <sys/syscall.h>
#include <sys/time.h>

#include <ctime>

#include "policies/routing/handlers.h"

namespace policies::routing {
namespace {

constexpr std::int64_t kSecond = 1'000'000'000;

std::optional<std::int64_t> offset_of(const ClockOffsets& clocks, clockid_t clock) {
  switch (clock) {
    case CLOCK_REALTIME:
    case CLOCK_REALTIME_COARSE:
    case CLOCK_REALTIME_ALARM:
    case CLOCK_TAI:
      return clocks.real;
    case CLOCK_MONOTONIC:
    case CLOCK_MONOTONIC_COARSE:
    case CLOCK_MONOTONIC_RAW:
    case CLOCK_BOOTTIME:
    case CLOCK_BOOTTIME_ALARM:
      return clocks.monotonic;
    default:
      return std::nullopt;  // only the kernel knows how long it has let a program run
  }
}

}  // namespace

Step tell_time(Call& call) {
  const bool names_clock = call.number() == SYS_clock_gettime;
  const auto offset = offset_of(call.os.clocks, names_clock ? call.integer(0) : CLOCK_REALTIME);
  if (!offset) return call.forward();
  const std::int64_t now = call.world.now() + *offset;
  const timespec time = {now / kSecond, now % kSecond};
  if (names_clock) {
    call.write(call.address(1), Call::bytes_of(time));
    return answer(0);
  }
  if (call.number() == SYS_time) {
    if (call[0] != 0) call.write(call.address(0), Call::bytes_of(time.tv_sec));
    return answer(time.tv_sec);
  }
  if (call[0] != 0) {
    call.write(call.address(0), Call::bytes_of(timeval{time.tv_sec, time.tv_nsec / 1000}));
  }
  if (call[1] != 0) call.write(call.address(1), std::string(sizeof(struct timezone), '\0'));
  return answer(0);
}

// They start from the kernel's, which still times the program's sleeps until a given moment.
ClockOffsets clock_offsets(const sva::Guest& guest, std::int64_t now) {
  const auto core = guest.symbol("tk_core");
  // It follows a sequence count, in a structure that older kernels do not name.
  const std::uint64_t keeper = guest.field_offset("tk_data", "timekeeper").value_or(8);
  const auto field = [&](std::string_view name) {
    const auto offset = guest.field_offset("timekeeper", name);
    const auto value =
        core && offset ? guest.read<std::int64_t>(*core + keeper + *offset) : std::nullopt;
    if (!value) throw sva::CannotArm("the kernel's clock, tk_core, cannot be read");
    return *value;
  };
  // The TSC counts the machine's nanoseconds. Any other counter was read within the last tick.
  constexpr std::int64_t kLongestTick = 10'000'000;
  const std::int64_t since_update = now - field("tkr_mono.cycle_last");
  const std::int64_t monotonic =
      field("tkr_mono.base") + (field("tkr_mono.xtime_nsec") >> (field("tkr_mono.shift") & 63)) +
      (since_update >= 0 && since_update < kSecond ? since_update : kLongestTick);
  return {.monotonic = monotonic - now, .real = monotonic + field("offs_real") - now};
}

}  // namespace policies::routing
