#include "emulator/devices/keyboard.h"

#include <algorithm>
#include <utility>

namespace emulator {
namespace {

constexpr std::uint8_t kOutputFull = 0x01;
constexpr std::uint8_t kIdleStatus = 0x14;  // self-test passed, not locked
// Configuration
constexpr std::uint8_t kInterruptOn = 0x01;
constexpr std::uint8_t kKeyboardOff = 0x10;
constexpr std::uint8_t kTranslate = 0x40;

enum ControllerCommand : std::uint8_t {
  kReadConfiguration = 0x20,
  kWriteConfiguration = 0x60,
  kTestMousePort = 0xa9,
  kTestController = 0xaa,
  kTestKeyboardPort = 0xab,
  kDisableKeyboard = 0xad,
  kEnableKeyboard = 0xae,
  kReadOutputPort = 0xd0,
  kWriteOutputPort = 0xd1,
  kEchoAsKeyboard = 0xd2,
  kEchoAsMouse = 0xd3,
  kWriteToMouse = 0xd4,
};

enum KeyboardCommand : std::uint8_t {
  kSetLights = 0xed,
  kEcho = 0xee,
  kChooseSet = 0xf0,
  kIdentify = 0xf2,
  kSetRepeatRate = 0xf3,
  kStartScanning = 0xf4,
  kStopScanning = 0xf5,
  kSetDefaults = 0xf6,
  kReset = 0xff,
};

constexpr std::uint8_t kAcknowledge = 0xfa;
constexpr std::uint8_t kResend = 0xfe;

}  // namespace

Keyboard::Keyboard(PortBus& ports, InterruptLine interrupt, PowerSwitch power)
    : interrupt_(std::move(interrupt)), power_(std::move(power)) {
  ports.map(
      kKeyboardDataPort, 1, [this](unsigned) { return read_data(); },
      [this](unsigned, std::uint8_t value) {
        write_data(value);
        update();
      });
  ports.map(
      kKeyboardCommandPort, 1,
      [this](unsigned) -> std::uint8_t {
        return kIdleStatus | (state_.output_full ? kOutputFull : 0);
      },
      [this](unsigned, std::uint8_t command) {
        command_controller(command);
        update();
      });
}

bool Keyboard::ready() const {
  return state_.scanning && (state_.configuration & kKeyboardOff) == 0 && state_.queued == 0 &&
         !state_.output_full && state_.keyboard_command == 0;
}

void Keyboard::type(std::string_view key) {
  for (const std::uint8_t code : scan_codes(key, translates() ? ScanCodeSet::kOne : state_.set)) {
    send({code});
  }
  update();
}

bool Keyboard::translates() const {
  return (state_.configuration & kTranslate) != 0;
}

std::uint8_t Keyboard::read_data() {
  const std::uint8_t value = state_.output;
  state_.output_full = false;
  interrupt_(false);  // the next byte needs an edge of its own
  update();
  return value;
}

void Keyboard::write_data(std::uint8_t value) {
  switch (std::exchange(state_.controller_command, 0)) {
    case 0:
      // Sending to the keyboard switches its port on.
      state_.configuration &= ~kKeyboardOff;
      command_keyboard(value);
      break;
    case kWriteConfiguration:
      state_.configuration = value;
      break;
    case kWriteOutputPort:
      reset_if((value & 0x01) == 0);
      break;
    case kEchoAsKeyboard:
      answer(value);
      break;
    default:
      break;
  }
}

void Keyboard::command_controller(std::uint8_t command) {
  state_.controller_command = 0;
  switch (command) {
    case kReadConfiguration:
      return answer(state_.configuration);
    case kTestMousePort:
      return answer(0xff);
    case kTestController:
      return answer(0x55);
    case kTestKeyboardPort:
      return answer(0x00);
    case kReadOutputPort:
      return answer(0x03);  // not in reset, and A20 is open
    case kDisableKeyboard:
      state_.configuration |= kKeyboardOff;
      break;
    case kEnableKeyboard:
      state_.configuration &= ~kKeyboardOff;
      break;
    case kWriteConfiguration:
    case kWriteOutputPort:
    case kEchoAsKeyboard:
    case kEchoAsMouse:
    case kWriteToMouse:
      state_.controller_command = command;
      break;
    default:
      // Commands 0xf0 to 0xff pulse the output lines whose bits are clear. Line 0 is reset.
      reset_if((command & 0xf1) == 0xf0);
  }
}

void Keyboard::command_keyboard(std::uint8_t value) {
  if (const std::uint8_t command = std::exchange(state_.keyboard_command, 0); command != 0) {
    send({kAcknowledge});
    if (command == kChooseSet) {
      choose_set(value);
    }
    return;
  }
  switch (value) {
    case kEcho:
      return send({kEcho});
    case kIdentify:
      return send({kAcknowledge, 0xab, static_cast<std::uint8_t>(translates() ? 0x41 : 0x83)});
    case kSetLights:
    case kChooseSet:
    case kSetRepeatRate:
      state_.keyboard_command = value;
      return send({kAcknowledge});
    case kStartScanning:
    case kStopScanning:
    case kSetDefaults:
      state_.scanning = value != kStopScanning;
      return send({kAcknowledge});
    case kReset:
      state_.queued = 0;
      state_.scanning = true;
      state_.set = ScanCodeSet::kTwo;
      return send({kAcknowledge, 0xaa});
    default:
      return send({kResend});
  }
}

// 0 asks which set is in use, and the answer is translated like a key.
void Keyboard::choose_set(std::uint8_t value) {
  if (value == 1 || value == 2) {
    state_.set = static_cast<ScanCodeSet>(value);
  } else if (value == 0 && translates()) {
    send({static_cast<std::uint8_t>(state_.set == ScanCodeSet::kOne ? 0x43 : 0x41)});
  } else if (value == 0) {
    send({static_cast<std::uint8_t>(state_.set)});
  }
}

// A key that the guest has not read yet goes back, so that Shift is never left down.
void Keyboard::answer(std::uint8_t value) {
  if (state_.output_full && state_.output_is_key && state_.queued < state_.queue.size()) {
    std::shift_right(state_.queue.begin(), state_.queue.end(), 1);
    state_.queue.front() = state_.output;
    ++state_.queued;
  }
  state_.output = value;
  state_.output_full = true;
  state_.output_is_key = false;
}

void Keyboard::send(std::initializer_list<std::uint8_t> values) {
  for (const std::uint8_t value : values) {
    if (state_.queued < state_.queue.size()) {
      state_.queue[state_.queued++] = value;
    }
  }
}

void Keyboard::update() {
  if (!state_.output_full && state_.queued != 0 && (state_.configuration & kKeyboardOff) == 0) {
    state_.output = state_.queue.front();
    state_.output_full = true;
    state_.output_is_key = true;
    std::shift_left(state_.queue.begin(), state_.queue.end(), 1);
    --state_.queued;
  }
  interrupt_(state_.output_full && (state_.configuration & kInterruptOn) != 0);
}

void Keyboard::reset_if(bool asked) {
  if (asked) {
    power_({Outcome::Kind::kReset, "keyboard controller"});
  }
}

}  // namespace emulator
