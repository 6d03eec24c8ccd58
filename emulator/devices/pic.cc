#include "emulator/devices/pic.h"

#include <bit>
#include <utility>

namespace emulator {
namespace {

constexpr unsigned kCascadeInput = 2;
constexpr unsigned kSpuriousInput = 7;

constexpr std::uint8_t bit(unsigned input) {
  return 1U << input;
}

}  // namespace

void PicChip::set_input(unsigned input, bool level) {
  if (level) {
    edges_ |= bit(input) & ~levels_;
    levels_ |= bit(input);
  } else {
    levels_ &= ~bit(input);
  }
}

std::uint8_t PicChip::requests() const {
  const std::uint8_t by_level = level_triggered_ | cascade_inputs_;
  return (levels_ & by_level) | (edges_ & ~by_level);
}

std::optional<unsigned> PicChip::most_urgent(std::uint8_t inputs) const {
  if (inputs == 0) {
    return std::nullopt;
  }
  return (std::countr_zero(std::rotr(inputs, first_priority_)) + first_priority_) % 8;
}

std::optional<unsigned> PicChip::pending() const {
  const std::uint8_t asking = requests() & ~mask_;
  std::uint8_t blocking = special_mask_ ? in_service_ & ~mask_ : in_service_;
  if (fully_nested_) {
    blocking &= ~(cascade_inputs_ & asking);
  }
  const auto input = most_urgent(asking | blocking);
  return input && (blocking & bit(*input)) == 0 ? input : std::nullopt;
}

unsigned PicChip::acknowledge() {
  const auto input = pending();
  if (!input) {
    return kSpuriousInput;
  }
  edges_ &= ~bit(*input);
  if (!automatic_end_) {
    in_service_ |= bit(*input);
  } else if (rotate_on_automatic_end_) {
    first_priority_ = (*input + 1) % 8;
  }
  return *input;
}

std::uint8_t PicChip::read(unsigned offset) {
  if (std::exchange(poll_, false)) {
    return pending() ? 0x80 | acknowledge() : 0;
  }
  if (offset == 1) {
    return mask_;
  }
  return read_in_service_ ? in_service_ : requests();
}

void PicChip::write(unsigned offset, std::uint8_t value) {
  if (offset == 1) {
    write_data(value);
  } else if ((value & 0x10) != 0) {
    initialise(value);
  } else if ((value & 0x08) != 0) {
    select(value);
  } else {
    end_or_rotate(value);
  }
}

// ICW1
void PicChip::initialise(std::uint8_t command) {
  PicChip fresh(vector_base_, cascade_inputs_, may_be_level_);
  fresh.level_triggered_ = level_triggered_;
  fresh.levels_ = levels_;
  fresh.mask_ = 0;
  fresh.expect_ = Expect::kVectorBase;
  fresh.expects_mode_ = (command & 0x01) != 0;
  fresh.single_ = (command & 0x02) != 0;
  *this = fresh;
}

// ICW2 to ICW4, and OCW1
void PicChip::write_data(std::uint8_t value) {
  const Expect after_cascade = expects_mode_ ? Expect::kMode : Expect::kMask;
  switch (expect_) {
    case Expect::kMask:
      mask_ = value;
      break;
    case Expect::kVectorBase:
      vector_base_ = value & 0xf8;
      expect_ = single_ ? after_cascade : Expect::kCascade;
      break;
    case Expect::kCascade:
      expect_ = after_cascade;
      break;
    case Expect::kMode:
      automatic_end_ = (value & 0x02) != 0;
      fully_nested_ = (value & 0x10) != 0;
      expect_ = Expect::kMask;
      break;
  }
}

// OCW2
void PicChip::end_or_rotate(std::uint8_t command) {
  const bool rotate = (command & 0x80) != 0;
  const bool specific = (command & 0x40) != 0;
  const bool end = (command & 0x20) != 0;
  if (!specific && !end) {
    rotate_on_automatic_end_ = rotate;
    return;
  }
  const auto input = specific ? std::optional<unsigned>(command & 7)
                              : most_urgent(special_mask_ ? in_service_ & ~mask_ : in_service_);
  if (input && end) {
    in_service_ &= ~bit(*input);
  }
  if (input && rotate) {
    first_priority_ = (*input + 1) % 8;
  }
}

// OCW3
void PicChip::select(std::uint8_t command) {
  poll_ = (command & 0x04) != 0;
  if ((command & 0x02) != 0) {
    read_in_service_ = (command & 0x01) != 0;
  }
  if ((command & 0x40) != 0) {
    special_mask_ = (command & 0x20) != 0;
  }
}

Pic::Pic(PortBus& ports, InterruptLine output)
    : output_(std::move(output)),
      primary_(0x08, bit(kCascadeInput), 0xf8),
      secondary_(0x70, 0, 0xde) {
  map(ports, primary_, 0x20, 0x4d0);
  map(ports, secondary_, 0xa0, 0x4d1);
}

void Pic::map(PortBus& ports, PicChip& chip, std::uint16_t base, std::uint16_t trigger_port) {
  ports.map(
      base, 2,
      [this, &chip](unsigned offset) {
        const std::uint8_t value = chip.read(offset);
        update();
        return value;
      },
      [this, &chip](unsigned offset, std::uint8_t value) {
        chip.write(offset, value);
        update();
      });
  ports.map(
      trigger_port, 1, [&chip](unsigned) { return chip.level_triggered(); },
      [this, &chip](unsigned, std::uint8_t value) {
        chip.set_level_triggered(value);
        update();
      });
}

void Pic::set_irq(unsigned irq, bool level) {
  (irq < 8 ? primary_ : secondary_).set_input(irq % 8, level);
  update();
}

std::uint8_t Pic::acknowledge() {
  const unsigned input = primary_.acknowledge();
  const std::uint8_t vector =
      input == kCascadeInput ? secondary_.vector(secondary_.acknowledge()) : primary_.vector(input);
  update();
  return vector;
}

void Pic::update() {
  primary_.set_input(kCascadeInput, secondary_.pending().has_value());
  if (const bool raised = primary_.pending().has_value(); raised != raised_) {
    raised_ = raised;
    output_(raised);
  }
}

void Pic::visit(cpu::StateVisitor& visitor) {
  visitor.field("primary", primary_);
  visitor.field("secondary", secondary_);
  visitor.field("raised", raised_);
}

}  // namespace emulator
