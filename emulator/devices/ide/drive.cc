#include "emulator/devices/ide/drive.h"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>

#include "emulator/bytes.h"

namespace emulator {
namespace {

constexpr std::uint8_t kStatusError = 0x01;
constexpr std::uint8_t kStatusDataRequest = 0x08;
constexpr std::uint8_t kStatusReady = 0x50;  // with "seek complete", which old drivers wait for
constexpr std::uint8_t kStatusBusy = 0x80;

constexpr std::uint8_t kDiagnosticPassed = 0x01;

enum Command : std::uint8_t {
  kDeviceReset = 0x08,
  kStandbyImmediate = 0xe0,
  kIdleImmediate = 0xe1,
  kStandby = 0xe2,
  kIdle = 0xe3,
  kCheckPowerMode = 0xe5,
  kSleep = 0xe6,
  kSetFeatures = 0xef,
};

enum Feature : std::uint8_t {
  kEnableWriteCache = 0x02,
  kSetTransferMode = 0x03,
  kDisableLookAhead = 0x55,
  kKeepSettingsOnReset = 0x66,
  kDisableWriteCache = 0x82,
  kEnableLookAhead = 0xaa,
};

// ATA text is padded with spaces, and has the first of each two characters in the high byte.
void put_text(std::span<std::uint16_t> words, std::string_view text) {
  const auto at = [text](std::size_t index) { return index < text.size() ? text[index] : ' '; };
  for (std::size_t word = 0; word < words.size(); ++word) {
    words[word] = at(2 * word) << 8 | at(2 * word + 1);
  }
}

}  // namespace

IdeDrive::IdeDrive(std::uint16_t signature, unsigned unit) : signature_(signature), unit_(unit) {
  reset();
}

std::uint8_t IdeDrive::read(Register which, bool previous) const {
  if (which == kFeatures) {
    return state_.error;
  }
  return previous && which != kDevice ? state_.previous[which] : state_.written[which];
}

void IdeDrive::write(Register which, std::uint8_t value) {
  state_.previous[which] = state_.written[which];
  state_.written[which] = value;
}

std::uint8_t IdeDrive::status() const {
  if (busy()) {
    return kStatusBusy;
  }
  return state_.phase == Phase::kIdle ? state_.idle_status : kStatusReady | kStatusDataRequest;
}

void IdeDrive::issue(std::uint8_t command) {
  const bool resets = command == kDeviceReset && is_packet_device();
  if (state_.phase == Phase::kHeldInReset || (busy() && !resets)) {
    return;
  }
  state_.written[kCommand] = command;
  state_.error = 0;
  state_.interrupt_pending = false;
  state_.phase = resets ? Phase::kResetting : Phase::kStarting;
}

void IdeDrive::hold_in_reset() {
  state_.phase = Phase::kHeldInReset;
  state_.interrupt_pending = false;
}

void IdeDrive::work() {
  const std::uint8_t command = state_.written[kCommand];
  if (state_.phase == Phase::kResetting) {
    reset();
  } else if (state_.phase == Phase::kContinuing) {
    resume(command);
  } else if (command == kExecuteDiagnostic) {
    reset();
    state_.interrupt_pending = unit_ % 2 == 0;  // the master reports for both
  } else {
    start(command);
  }
}

void IdeDrive::advance(std::size_t bytes) {
  state_.position += bytes;
  if (state_.position == state_.block_size) {
    state_.phase = state_.last_block ? Phase::kIdle : Phase::kContinuing;
  }
}

void IdeDrive::transfer(Phase phase, std::size_t size) {
  state_.phase = phase;
  state_.block_size = size;
  state_.position = 0;
  state_.last_block = false;
  state_.standing_by = false;
}

void IdeDrive::offer_last_block(std::size_t size) {
  transfer(Phase::kPioIn, size);
  state_.last_block = true;
  state_.idle_status = kStatusReady;
}

void IdeDrive::finish() {
  state_.phase = Phase::kIdle;
  state_.idle_status = kStatusReady;
  interrupt();
}

void IdeDrive::fail(std::uint8_t error) {
  finish();
  state_.error = error;
  state_.idle_status |= kStatusError;
}

void IdeDrive::show_signature() {
  write(kCount, 1);
  write(kLbaLow, 1);
  write(kLbaMid, signature_ & 0xff);
  write(kLbaHigh, signature_ >> 8);
}

void IdeDrive::reset() {
  state_.written = {};
  show_signature();
  state_.phase = Phase::kIdle;
  state_.error = kDiagnosticPassed;
  state_.idle_status = is_packet_device() ? 0 : kStatusReady;
}

IdeDrive::Identity IdeDrive::basic_identity(const char* model) const {
  Identity words = {};
  put_text(std::span(words).subspan(10, 10), fmt::format("SVA{:05}", unit_));
  put_text(std::span(words).subspan(23, 4), "1.0");
  put_text(std::span(words).subspan(27, 20), model);
  words[49] = 0x0b00;                              // IORDY, LBA and DMA
  words[50] = 0x4000;                              // valid
  words[53] = 0x0002;                              // words 64 to 70 are valid
  words[63] = 0x0007 | 0x0100 << state_.dma_mode;  // multiword DMA: the PIIX3 has no Ultra DMA
  words[64] = 0x0003;                              // PIO modes 3 and 4
  std::fill_n(&words[65], 4, 120);                 // cycle times, in nanoseconds
  words[80] = 0x0070;                              // ATA/ATAPI-4 to 6
  words[83] = words[84] = words[87] = 0x4000;      // valid
  return words;
}

void IdeDrive::offer_identity(const Identity& identity) {
  std::ranges::copy(bytes_of(identity), buffer_.begin());
  offer_last_block(sizeof identity);
  interrupt();
}

void IdeDrive::start_common(std::uint8_t command) {
  switch (command) {
    case kStandbyImmediate:
    case kStandby:
    case kSleep:
      state_.standing_by = true;
      return finish();
    case kIdleImmediate:
    case kIdle:
      state_.standing_by = false;
      return finish();
    case kCheckPowerMode:
      write(kCount, state_.standing_by ? 0x00 : 0xff);
      return finish();
    case kSetFeatures:
      return set_feature() ? finish() : fail(kAborted);
    default:
      return fail(kAborted);
  }
}

bool IdeDrive::set_feature() {
  switch (const std::uint8_t feature = state_.written[kFeatures]) {
    case kEnableWriteCache:
    case kDisableWriteCache:
      state_.write_cache = feature == kEnableWriteCache;
      return true;
    case kSetTransferMode: {
      const std::uint8_t mode = state_.written[kCount];
      const bool pio = mode <= 0x01 || (mode >= 0x08 && mode <= 0x0c);
      const bool multiword_dma = mode >= 0x20 && mode <= 0x22;
      if (multiword_dma) {
        state_.dma_mode = mode & 3;
      }
      return pio || multiword_dma;
    }
    case kDisableLookAhead:
    case kEnableLookAhead:
    case kKeepSettingsOnReset:
      return true;
    default:
      return false;
  }
}

void IdeDrive::visit(cpu::StateVisitor& visitor) {
  visitor.field("drive", state_);
  visitor.field("buffer", buffer_);
}

}  // namespace emulator
