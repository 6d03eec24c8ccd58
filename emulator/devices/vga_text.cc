#include "emulator/devices/vga_text.h"

#include <utility>

namespace emulator {
namespace {

enum Port : std::uint16_t {
  kAttributeWrite = 0x3c0,
  kAttributeRead = 0x3c1,
  kMiscellaneousWrite = 0x3c2,
  kSequencerIndex = 0x3c4,
  kSequencerData = 0x3c5,
  kMiscellaneousRead = 0x3cc,
  kGraphicsIndex = 0x3ce,
  kGraphicsData = 0x3cf,
  kCrtIndex = 0x3d4,
  kCrtData = 0x3d5,
  kStatus = 0x3da,
};
constexpr unsigned kPortCount = 32;

enum CrtRegister : std::uint8_t {
  kCursorTop = 0x0a,
  kCursorBottom = 0x0b,
  kStartHigh = 0x0c,
  kStartLow = 0x0d,
  kCursorHigh = 0x0e,
  kCursorLow = 0x0f,
};

constexpr std::uint8_t kInRetrace = 0x09;
constexpr std::uint8_t kBackground = 0x70;
constexpr unsigned kColumns = ScreenFrame::kColumns;
constexpr unsigned kShownCells = kColumns * ScreenFrame::kRows;
constexpr unsigned kAllCells = VgaText::kSize / 2;

// A driver that hides the VGA's cursor draws its own, as one cell with a background.
void find_drawn_cursor(ScreenFrame& frame) {
  for (unsigned at = 0; at < kShownCells; ++at) {
    ScreenFrame::Row& row = frame.rows[at / kColumns];
    const unsigned column = at % kColumns;
    const auto coloured = [&](unsigned other) {
      return other < kColumns && row[other].colours != 0;
    };
    if (coloured(column) && !coloured(column - 1) && !coloured(column + 1)) {
      row[column].colours = 0;
      frame.cursor = at;
    }
  }
}

}  // namespace

VgaText::VgaText(PortBus& ports, MemoryGate& memory) : memory_(memory) {
  ports.map(
      kAttributeWrite, kPortCount,
      [this](unsigned offset) { return read(kAttributeWrite + offset); },
      [this](unsigned offset, std::uint8_t value) { write(kAttributeWrite + offset, value); });
}

void VgaText::observe(Observer observer) {
  observer_ = std::move(observer);
  const WatcherId watcher = memory_.add_watcher({.allow = [this](const MemoryAccess& access) {
    note_write(access);
    return true;
  }});
  memory_.watch(watcher, kAddress, kSize, Watch::kWrites);
}

void VgaText::note_write(const MemoryAccess& access) {
  const std::uint32_t cell = (access.address - kAddress) / 2;
  const std::uint32_t last = std::exchange(drawing_.last_written, cell);
  // Linux tests the first two cells before it draws anything.
  observer_(cell / kColumns < last / kColumns || (cell == 0 && last > 1));
  drawing_.written_since_frame += (access.bytes.size() + 1) / 2;
}

std::uint8_t VgaText::read(unsigned port) {
  switch (port) {
    case kAttributeWrite:
      return registers_.attribute.index;
    case kAttributeRead:
      return registers_.attribute.selected();
    case kSequencerIndex:
      return registers_.sequencer.index;
    case kSequencerData:
      return registers_.sequencer.selected();
    case kMiscellaneousRead:
      return registers_.miscellaneous;
    case kGraphicsIndex:
      return registers_.graphics.index;
    case kGraphicsData:
      return registers_.graphics.selected();
    case kCrtIndex:
      return registers_.crt.index;
    case kCrtData:
      return registers_.crt.selected();
    case kStatus:
      // Whichever phase a driver waits for comes at once.
      registers_.attribute_data_is_next = false;
      return registers_.status ^= kInRetrace;
    default:
      return 0;
  }
}

void VgaText::write(unsigned port, std::uint8_t value) {
  switch (port) {
    case kAttributeWrite:
      (registers_.attribute_data_is_next ? registers_.attribute.selected()
                                         : registers_.attribute.index) = value;
      registers_.attribute_data_is_next = !registers_.attribute_data_is_next;
      break;
    case kMiscellaneousWrite:
      registers_.miscellaneous = value;
      break;
    case kSequencerIndex:
      registers_.sequencer.index = value;
      break;
    case kSequencerData:
      registers_.sequencer.selected() = value;
      break;
    case kGraphicsIndex:
      registers_.graphics.index = value;
      break;
    case kGraphicsData:
      registers_.graphics.selected() = value;
      break;
    case kCrtIndex:
      registers_.crt.index = value;
      break;
    case kCrtData:
      write_crt(value);
      break;
    default:
      break;
  }
}

void VgaText::write_crt(std::uint8_t value) {
  const unsigned index = registers_.crt.index;
  if (index >= kCursorTop && index <= kCursorLow && registers_.crt.selected() != value) {
    // Between its two halves the start address means nothing, and nothing has been drawn.
    observer_((index == kStartHigh || index == kStartLow) && drawing_.written_since_frame != 0);
  }
  registers_.crt.selected() = value;
}

unsigned VgaText::crt_word(unsigned high_register) const {
  return registers_.crt.values[high_register] << 8U | registers_.crt.values[high_register + 1];
}

bool VgaText::shows_cursor() const {
  // The bit that turns it off lies just above the top line's number.
  return (registers_.crt.values[kCursorTop] & 0x3f) <=
         (registers_.crt.values[kCursorBottom] & 0x1f);
}

ScreenFrame VgaText::take_frame() {
  const std::span<const std::byte> memory = memory_.view(kAddress, kSize);
  const unsigned start = crt_word(kStartHigh);
  ScreenFrame frame;
  for (unsigned at = 0; at < kShownCells; ++at) {
    const std::size_t offset = std::size_t{2} * ((start + at) % kAllCells);
    const auto glyph = static_cast<std::uint8_t>(memory[offset]);
    const auto colours = static_cast<std::uint8_t>(memory[offset + 1]);
    ScreenFrame::Cell& cell = frame.rows[at / kColumns][at % kColumns];
    cell.glyph = glyph == 0 || glyph == 0xff ? ' ' : glyph;
    cell.colours = (colours & kBackground) != 0 ? colours : 0;
  }
  // A cursor at the top left is most likely one that the guest never moves.
  if (const unsigned cursor = crt_word(kCursorHigh) - start; !shows_cursor()) {
    find_drawn_cursor(frame);
  } else if (cursor != 0 && cursor < kShownCells) {
    frame.cursor = cursor;
  }

  const unsigned moved = start - std::exchange(drawing_.start_at_frame, start);
  const bool rewritten = std::exchange(drawing_.written_since_frame, 0) >= kShownCells - kColumns;
  if (moved != 0 && moved < kShownCells) {
    frame.likely_scroll = static_cast<int>(moved / kColumns);
  } else if (rewritten) {
    frame.likely_scroll = 1;
  }
  return frame;
}

}  // namespace emulator
