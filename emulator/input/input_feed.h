// Where a run's inputs come from: the host, or a recorded journal. Either way each one is a journal
// entry before the guest sees it. Every call belongs between steps.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "cpu-model/clock.h"
#include "emulator/console/console_switch.h"
#include "emulator/devices/keyboard.h"
#include "emulator/devices/uart.h"
#include "emulator/devices/virtio/net.h"
#include "emulator/input/console.h"
#include "emulator/input/journal.h"
#include "emulator/input/user_network.h"
#include "emulator/outcome.h"
#include "emulator/virtual_clock.h"

namespace emulator {

struct InputDevices {
  Uart& serial;
  Keyboard& keyboard;
  const ConsoleSwitch& consoles;
  VirtioNet* network_card;  // or null
};

class InputFeed {
 public:
  // `record` may be null.
  InputFeed(VirtualClock& clock, const InputDevices& devices, JournalSink* record)
      : clock_(clock), devices_(devices), record_(record) {}
  virtual ~InputFeed() = default;

  // Gives the guest what is due now. False if that is not known yet, and the guest must stand
  // still.
  virtual bool deliver() = 0;
  // The processors must not run past this before `deliver` is called again.
  virtual cpu::Steps limit() = 0;
  // Every CPU is idle: lets time pass, up to the next timer or input. False if neither can come.
  virtual bool idle() = 0;
  // Of a timer or of the screen, or kNever. Neither steps nor idle time may pass it.
  cpu::Time next_deadline() const;

  // Ends the run here, unless it has been ended already.
  void stop(const Outcome& outcome);
  const std::optional<Outcome>& stopped() const { return stopped_; }

 protected:
  VirtualClock& clock() const { return clock_; }
  const InputDevices& devices() const { return devices_; }
  // Records an entry that is due now, and lets it take effect.
  void apply(const JournalEntry& entry);
  void end_burst();

 private:
  VirtualClock& clock_;
  InputDevices devices_;
  JournalSink* record_;
  std::optional<Outcome> stopped_;
};

class LiveFeed final : public InputFeed {
 public:
  // Input arrives only at multiples of this, so its timing does not depend on how a run is sliced.
  // A FIFO-full each time is a little more than 115200 baud.
  static constexpr cpu::Time kInputInterval{1'000'000};

  // `console` and `network` may be null too.
  LiveFeed(VirtualClock& clock, const InputDevices& devices, JournalSink* record, Console* console,
           UserNetwork* network)
      : InputFeed(clock, devices, record), console_(console), network_(network) {}

  bool deliver() override;
  cpu::Steps limit() override;
  bool idle() override;

 private:
  void give(JournalEntry::Kind kind, std::string bytes);
  bool has_frame_to_give() const;
  bool deliver_key();
  std::optional<cpu::Time> console_ready_at() const;
  std::size_t console_capacity() const;
  cpu::Time next_input_time(cpu::Time not_before) const;
  void pass_wall_time(cpu::Time until);

  Console* console_;
  UserNetwork* network_;
};

class ReplayFeed final : public InputFeed {
 public:
  ReplayFeed(VirtualClock& clock, const InputDevices& devices, JournalSink* record,
             JournalSource& source)
      : InputFeed(clock, devices, record), source_(source) {}

  bool deliver() override;
  cpu::Steps limit() override;
  bool idle() override;

 private:
  void check_applicable(const JournalEntry& entry) const;
  [[noreturn]] void diverged(const JournalEntry& entry, const char* why) const;

  JournalSource& source_;
};

}  // namespace emulator
