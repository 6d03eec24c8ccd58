// How the VT-d unit tells of trouble: its fault records, and its two interrupts.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "cpu-model/bus.h"
#include "cpu-model/state_visitor.h"
#include "emulator/memory/dma.h"

namespace emulator::vtd {

struct Fault {
  enum Reason : std::uint8_t {
    kNoRootEntry = 0x01,
    kNoContextEntry = 0x02,
    kInvalidContext = 0x03,
    kBeyondWidth = 0x04,
    kNotWritable = 0x05,
    kNotReadable = 0x06,
    kPageTableUnreadable = 0x07,
    kRootTableUnreadable = 0x08,
    kContextTableUnreadable = 0x09,
    kReservedInRoot = 0x0a,
    kReservedInContext = 0x0b,
    kReservedInPageTable = 0x0c,
    kLeadsToInterrupts = 0x0e,
    kReservedInRequest = 0x20,
    kBeyondInterruptTable = 0x21,
    kNoInterruptEntry = 0x22,
    kInterruptTableUnreadable = 0x23,
    kReservedInInterruptEntry = 0x24,
    kCompatibilityBlocked = 0x25,
    kWrongSource = 0x26,
  };

  Reason reason;
  bool is_quiet = false;  // its entry asks for no record
};

// An interrupt of the unit's own, behind four registers: control, data, address and upper address.
class Event {
 public:
  static constexpr unsigned kRegisterBytes = 16;

  explicit Event(const Dma& dma) : dma_(dma) {}

  std::uint32_t read(unsigned offset) const { return registers_.at(offset / 4); }
  void write(unsigned offset, std::uint32_t value);
  // Sends the interrupt, or holds it while it is masked.
  void raise();
  // Drops one that is held.
  void withdraw();

  void visit(cpu::StateVisitor& visitor) { visitor.field("event", registers_); }

 private:
  static constexpr std::uint32_t kMasked = 1U << 31;
  static constexpr std::uint32_t kPending = 1U << 30;

  void send_if_due();

  const Dma& dma_;
  std::array<std::uint32_t, 4> registers_ = {kMasked};
};

class FaultLog {
 public:
  static constexpr unsigned kRecords = 8;
  static constexpr unsigned kRecordBytes = 16;

  explicit FaultLog(const Dma& dma) : event_(dma) {}

  // `subject` is the page of a transfer, or an interrupt's index in the top 16 bits.
  void record(Fault fault, DeviceId device, cpu::Access access, std::uint64_t subject);
  void note_queue_error();
  bool has_queue_error() const;

  std::uint32_t status() const;
  void clear_status(std::uint32_t bits);
  std::uint32_t read_records(unsigned offset) const;
  void write_records(unsigned offset, std::uint32_t value);
  Event& event() { return event_; }
  const Event& event() const { return event_; }
  // For when the unit has been switched off.
  void rewind() { state_.next = 0; }

  void visit(cpu::StateVisitor& visitor);

 private:
  struct State {
    std::array<std::array<std::uint32_t, 4>, kRecords> records = {};
    std::uint16_t errors = 0;  // the bits of the status that a write clears
    std::uint8_t next = 0;
    std::uint8_t first = 0;
  };

  bool has_records() const;
  bool needs_service() const { return state_.errors != 0 || has_records(); }
  void settle();

  Event event_;
  State state_;
};

}  // namespace emulator::vtd
