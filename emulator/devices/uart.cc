#include "emulator/devices/uart.h"

#include <algorithm>
#include <utility>

#include "cpu-model/check.h"

namespace emulator {
namespace {

enum Offset : std::uint8_t {
  kData,
  kInterruptEnable,
  kCauseAndFifoControl,
  kLineControl,
  kModemControl,
  kLineStatus,
  kModemStatus,
  kScratch,
};

// Interrupt enable
constexpr std::uint8_t kOnReceive = 0x01;
constexpr std::uint8_t kOnTransmitterEmpty = 0x02;
constexpr std::uint8_t kOnLineStatus = 0x04;
constexpr std::uint8_t kOnModemStatus = 0x08;
// Interrupt identification
constexpr std::uint8_t kCauseModemStatus = 0x00;
constexpr std::uint8_t kCauseNone = 0x01;
constexpr std::uint8_t kCauseTransmitterEmpty = 0x02;
constexpr std::uint8_t kCauseReceived = 0x04;
constexpr std::uint8_t kCauseLineStatus = 0x06;
constexpr std::uint8_t kCauseReceiveTimeout = 0x0c;
constexpr std::uint8_t kFifosPresent = 0xc0;
// FIFO control
constexpr std::uint8_t kFifoEnable = 0x01;
constexpr std::uint8_t kResetReceiver = 0x02;
constexpr std::uint8_t kTriggerLevel = 0xc0;
// Line control
constexpr std::uint8_t kDivisorAccess = 0x80;
// Modem control
constexpr std::uint8_t kTerminalReady = 0x01;
constexpr std::uint8_t kRequestToSend = 0x02;
constexpr std::uint8_t kUserOutputs = 0x0c;
constexpr std::uint8_t kLoopback = 0x10;
// Line status
constexpr std::uint8_t kDataReady = 0x01;
constexpr std::uint8_t kOverrun = 0x02;
constexpr std::uint8_t kTransmitterEmpty = 0x60;
// Modem status
constexpr std::uint8_t kClearToSend = 0x10;
constexpr std::uint8_t kDataSetReady = 0x20;
constexpr std::uint8_t kRing = 0x40;
constexpr std::uint8_t kCarrier = 0x80;

}  // namespace

Uart::Uart(PortBus& ports, std::uint16_t base, const cpu::Clock& clock, InterruptLine interrupt,
           std::function<void(char)> transmit)
    : clock_(clock), interrupt_(std::move(interrupt)), transmit_(std::move(transmit)) {
  ports.map(
      base, 8,
      [this](unsigned offset) {
        const std::uint8_t value = read(offset);
        update_interrupt();
        return value;
      },
      [this](unsigned offset, std::uint8_t value) {
        write(offset, value);
        update_interrupt();
      });
}

std::optional<cpu::Time> Uart::ready_at() const {
  if (registers_.received_count != 0 || (registers_.modem_control & kLoopback) != 0) {
    return std::nullopt;
  }
  if (registers_.polls >= kPollsWhenListening || registers_.polled_by_timer) {
    return cpu::Time(0);
  }
  const bool throttled =
      registers_.uses_request_to_send && (registers_.modem_control & kRequestToSend) == 0;
  if (throttled || (registers_.interrupt_enable & kOnReceive) == 0) {
    return std::nullopt;
  }
  return listening_since_ + kSettlingTime;
}

bool Uart::ready() const {
  const auto when = ready_at();
  return when && *when <= clock_.now();
}

bool Uart::has_reader() const {
  constexpr cpu::Time kLongestPollInterval{200'000'000};
  const bool polled = registers_.polls >= kPollsWhenListening || registers_.polled_by_timer;
  return (registers_.interrupt_enable & kOnReceive) != 0 ||
         (polled && clock_.now() - last_poll_ < kLongestPollInterval);
}

std::size_t Uart::capacity() const {
  return registers_.polled_by_timer ? std::min(fifo_size(), kKeysPerTick) : fifo_size();
}

std::size_t Uart::fifo_size() const {
  return (registers_.fifo_control & kFifoEnable) != 0 ? kFifoSize : 1;
}

void Uart::receive(std::string_view input) {
  cpu::check(ready() && input.size() <= capacity(), "the serial port has room for its input");
  for (const char byte : input) {
    put_received(static_cast<std::uint8_t>(byte));
  }
  update_interrupt();
}

void Uart::note_access(bool is_poll) {
  const bool after_pause = registers_.polls != 0 && clock_.now() - last_poll_ >= kSettlingTime;
  registers_.polled_by_timer = is_poll && (registers_.polled_by_timer || after_pause);
  registers_.polls = is_poll ? std::min<int>(registers_.polls + 1, kPollsWhenListening) : 0;
  if (is_poll) {
    last_poll_ = clock_.now();
  }
}

std::uint8_t Uart::read(unsigned offset) {
  note_access(offset == kLineStatus);
  if (offset <= kInterruptEnable && (registers_.line_control & kDivisorAccess) != 0) {
    return registers_.divisor[offset];
  }
  switch (offset) {
    case kData:
      return take_received();
    case kInterruptEnable:
      return registers_.interrupt_enable;
    case kCauseAndFifoControl: {
      const std::uint8_t cause = interrupt_cause();
      if (cause == kCauseTransmitterEmpty) {
        registers_.transmitter_interrupt = false;
      }
      return cause | (fifo_size() > 1 ? kFifosPresent : 0);
    }
    case kLineControl:
      return registers_.line_control;
    case kModemControl:
      return registers_.modem_control;
    case kLineStatus: {
      const std::uint8_t status = line_status();
      registers_.overrun = false;
      return status;
    }
    case kModemStatus:
      return modem_inputs() | std::exchange(registers_.modem_changes, 0);
    default:
      return registers_.scratch;
  }
}

void Uart::write(unsigned offset, std::uint8_t value) {
  note_access(false);
  if (offset <= kInterruptEnable && (registers_.line_control & kDivisorAccess) != 0) {
    registers_.divisor[offset] = value;
    return;
  }
  switch (offset) {
    case kData:
      send(value);
      break;
    case kInterruptEnable:
      set_interrupt_enable(value);
      break;
    case kCauseAndFifoControl:
      set_fifo_control(value);
      break;
    case kLineControl:
      registers_.line_control = value;
      break;
    case kModemControl:
      set_modem_control(value);
      break;
    case kScratch:
      registers_.scratch = value;
      break;
    default:
      break;
  }
}

std::uint8_t Uart::take_received() {
  if (registers_.received_count == 0) {
    return 0;
  }
  const std::uint8_t byte = registers_.received.front();
  std::shift_left(registers_.received.begin(), registers_.received.end(), 1);
  --registers_.received_count;
  return byte;
}

void Uart::put_received(std::uint8_t byte) {
  if (registers_.received_count < fifo_size()) {
    registers_.received[registers_.received_count++] = byte;
  } else {
    registers_.overrun = true;
  }
}

void Uart::send(std::uint8_t byte) {
  // The interrupt drops and comes again, which an edge-triggered controller needs to see.
  registers_.transmitter_interrupt = false;
  update_interrupt();
  if ((registers_.modem_control & kLoopback) != 0) {
    put_received(byte);
  } else {
    transmit_(static_cast<char>(byte));
  }
  registers_.transmitter_interrupt = true;
}

void Uart::set_interrupt_enable(std::uint8_t value) {
  if ((value & ~registers_.interrupt_enable & kOnTransmitterEmpty) != 0) {
    registers_.transmitter_interrupt = true;
  }
  registers_.interrupt_enable = value & 0x0f;
  note_listening();
}

void Uart::set_fifo_control(std::uint8_t value) {
  if (((value ^ registers_.fifo_control) & kFifoEnable) != 0 || (value & kResetReceiver) != 0) {
    registers_.received_count = 0;
    registers_.has_listened = false;
    note_listening();
  }
  registers_.fifo_control = value & (kFifoEnable | kTriggerLevel);
}

void Uart::set_modem_control(std::uint8_t value) {
  const std::uint8_t before = modem_inputs();
  registers_.modem_control = value & 0x1f;
  const std::uint8_t after = modem_inputs();
  // The ring indicator reports only its trailing edge.
  registers_.modem_changes |= ((before ^ after) & ~(after & kRing)) >> 4;
  if ((value & (kRequestToSend | kLoopback)) == kRequestToSend) {
    registers_.uses_request_to_send = true;
  }
}

void Uart::note_listening() {
  if (!registers_.has_listened && (registers_.interrupt_enable & kOnReceive) != 0) {
    registers_.has_listened = true;
    listening_since_ = clock_.now();
  }
}

std::uint8_t Uart::line_status() const {
  return kTransmitterEmpty | (registers_.received_count != 0 ? kDataReady : 0) |
         (registers_.overrun ? kOverrun : 0);
}

std::uint8_t Uart::modem_inputs() const {
  const std::uint8_t control = registers_.modem_control;
  if ((control & kLoopback) == 0) {
    return kClearToSend | kDataSetReady | kCarrier;
  }
  return ((control & kRequestToSend) != 0 ? kClearToSend : 0) |
         ((control & kTerminalReady) != 0 ? kDataSetReady : 0) | (control & kUserOutputs) << 4;
}

std::uint8_t Uart::interrupt_cause() const {
  const auto enabled = [this](std::uint8_t bit) {
    return (registers_.interrupt_enable & bit) != 0;
  };
  if (enabled(kOnLineStatus) && registers_.overrun) {
    return kCauseLineStatus;
  }
  if (enabled(kOnReceive) && registers_.received_count != 0) {
    // Four characters take no time on this line, so a FIFO below its trigger has already timed out.
    static constexpr std::array<std::uint8_t, 4> kTriggers = {1, 4, 8, 14};
    const bool below = registers_.received_count < kTriggers[registers_.fifo_control >> 6];
    return fifo_size() > 1 && below ? kCauseReceiveTimeout : kCauseReceived;
  }
  if (enabled(kOnTransmitterEmpty) && registers_.transmitter_interrupt) {
    return kCauseTransmitterEmpty;
  }
  if (enabled(kOnModemStatus) && registers_.modem_changes != 0) {
    return kCauseModemStatus;
  }
  return kCauseNone;
}

void Uart::update_interrupt() {
  interrupt_(interrupt_cause() != kCauseNone);
}

void Uart::visit(cpu::StateVisitor& visitor) {
  visitor.field("registers", registers_);
  visitor.field("listening_since", listening_since_);
  visitor.field("last_poll", last_poll_);
}

}  // namespace emulator
