// One channel's DMA engine (SFF-8038i). It scatters and gathers by the guest's table of physical
// regions, reading one entry at a time, and stops with an error at the end of the table's 64 KiB.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "cpu-model/state_visitor.h"
#include "emulator/devices/pci_function.h"

namespace emulator {

class BusMaster {
 public:
  static constexpr unsigned kPorts = 8;

  BusMaster(PciFunction& function, DmaJob job) : function_(function), job_(job) {}

  std::uint8_t read(unsigned offset) const;
  void write(unsigned offset, std::uint8_t value);

  // The running instruction has made a transfer possible.
  void begin() const { function_.begin(job_); }
  bool is_running() const;
  // Whether it is running, and in this direction.
  bool can_move(bool to_memory) const;
  // Gives the number of bytes moved, which is less than all if the table ends. After a bus error it
  // gives nothing, and has stopped.
  std::optional<std::size_t> move(std::span<std::byte> data, bool to_memory);
  void note_interrupt();

  void visit(cpu::StateVisitor& visitor) { visitor.field("bus_master", state_); }

 private:
  struct State {
    std::uint32_t table = 0;
    std::uint32_t next_entry = 0;
    std::uint32_t address = 0;
    std::uint32_t bytes_left = 0;  // in the present region
    std::uint8_t command = 0;
    std::uint8_t status = 0;
    bool last_region = false;
    bool table_overrun = false;
  };

  void set_command(std::uint8_t value);
  bool fetch_region();
  void stop_with_error();

  PciFunction& function_;
  DmaJob job_;
  State state_;
};

}  // namespace emulator
