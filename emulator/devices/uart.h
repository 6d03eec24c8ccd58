// A 16550A serial port on an infinitely fast line. What the guest sends leaves at once. What the
// host sends waits, outside, until the guest is listening and has emptied the receiver.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "cpu-model/clock.h"
#include "cpu-model/state_visitor.h"
#include "emulator/devices/port_bus.h"
#include "emulator/devices/wiring.h"

namespace emulator {

class Uart {
 public:
  // How long the receive interrupt must have been on, since the receiver was last reset, before a
  // driver counts as listening. Drivers turn it on for a moment while they probe.
  static constexpr cpu::Time kSettlingTime{1'000'000};
  // How many reads of the line status in a row show that a driver is polling for input.
  static constexpr std::uint8_t kPollsWhenListening = 16;
  // Two in a row, a settling time apart, show it too: a BIOS polls from its timer. It is then given
  // no more at once than its small key buffer surely holds.
  static constexpr std::size_t kKeysPerTick = 8;

  Uart(PortBus& ports, std::uint16_t base, const cpu::Clock& clock, InterruptLine interrupt,
       std::function<void(char)> transmit);

  // From when input can be taken if the guest does nothing more; nothing if it cannot.
  std::optional<cpu::Time> ready_at() const;
  bool ready() const;
  // Whether a driver is waiting for input, even if it cannot take any just now.
  bool has_reader() const;
  std::size_t capacity() const;
  // Only when ready, and no more than the capacity.
  void receive(std::string_view input);

  void visit(cpu::StateVisitor& visitor);

 private:
  static constexpr std::size_t kFifoSize = 16;

  struct Registers {
    std::array<std::uint8_t, kFifoSize> received = {};
    std::uint8_t received_count = 0;
    std::array<std::uint8_t, 2> divisor = {12, 0};
    std::uint8_t interrupt_enable = 0;
    std::uint8_t fifo_control = 0;
    std::uint8_t line_control = 0;
    std::uint8_t modem_control = 0;
    std::uint8_t modem_changes = 0;
    std::uint8_t scratch = 0;
    bool overrun = false;
    bool transmitter_interrupt = false;
    bool uses_request_to_send = false;
    bool has_listened = false;
    bool polled_by_timer = false;
    std::uint8_t polls = 0;
  };

  std::size_t fifo_size() const;
  void note_access(bool is_poll);
  std::uint8_t read(unsigned offset);
  void write(unsigned offset, std::uint8_t value);
  std::uint8_t take_received();
  void put_received(std::uint8_t byte);
  void send(std::uint8_t byte);
  void set_interrupt_enable(std::uint8_t value);
  void set_fifo_control(std::uint8_t value);
  void set_modem_control(std::uint8_t value);
  void note_listening();
  std::uint8_t line_status() const;
  std::uint8_t modem_inputs() const;
  std::uint8_t interrupt_cause() const;
  void update_interrupt();

  const cpu::Clock& clock_;
  InterruptLine interrupt_;
  std::function<void(char)> transmit_;
  Registers registers_;
  cpu::Time listening_since_{0};
  cpu::Time last_poll_{0};
};

}  // namespace emulator
