// The SCSI side of a CD-ROM drive (MMC): a tray, and a disc with one data track.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "cpu-model/state_visitor.h"
#include "emulator/disks/disk.h"

namespace emulator {

class Cdrom {
 public:
  using Packet = std::array<std::uint8_t, 12>;

  struct Sense {
    std::uint8_t key = 0;
    std::uint8_t code = 0;
    std::uint8_t qualifier = 0;
  };

  explicit Cdrom(Disk& disc) : disc_(disc) {}

  // Afterwards, either `sense` has a key or the reply can be taken.
  void execute(const Packet& packet);
  std::uint64_t bytes_left() const { return state_.bytes_left; }
  // No more than is left. If the disc cannot be read, `sense` gets a key.
  void take(std::span<std::byte> into);
  const Sense& sense() const { return state_.sense; }

  void visit(cpu::StateVisitor& visitor) { visitor.field("cdrom", state_); }

 private:
  enum class MediaEvent : std::uint8_t { kNone = 0, kArrived = 2, kRemoved = 3 };

  struct State {
    std::uint64_t offset = 0;  // in the disc or in `reply`
    std::uint64_t bytes_left = 0;
    std::array<std::uint8_t, 64> reply = {};
    Sense sense;
    MediaEvent event = MediaEvent::kNone;
    bool from_disc = false;
    bool tray_open = false;
    bool locked = false;
    bool unit_attention = false;
  };

  void execute_with_disc(const Packet& packet);
  void inquire(const Packet& packet);
  void start_or_stop(const Packet& packet);
  void read(std::uint64_t sector, std::uint64_t count);
  void read_table_of_contents(const Packet& packet);
  void sense_mode(const Packet& packet);
  void get_configuration(const Packet& packet);
  void get_event(const Packet& packet);

  void add(std::initializer_list<std::uint8_t> bytes);
  void add_number(std::uint32_t value, unsigned size);
  // Fills in a reply's leading count of the bytes that follow it.
  void set_length_field(unsigned size);
  void truncate(std::uint64_t allocation);
  void fail(Sense sense);
  std::uint32_t sector_count() const;

  Disk& disc_;
  State state_;
};

}  // namespace emulator
