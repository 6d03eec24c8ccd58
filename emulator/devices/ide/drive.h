// What ATA disks and ATAPI drives share: the task file, resets, and the phases of a command.
//
// A drive has no clock and no wires. Its channel calls `work` a little after `has_work` turns true,
// and moves data through `window`. No call handles more than one buffer, however long the command.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu-model/state_visitor.h"

namespace emulator {

class IdeDrive {
 public:
  // By offset from the channel's first port.
  enum Register : std::uint8_t {
    kData,
    kFeatures,  // reads as the error register
    kCount,
    kLbaLow,
    kLbaMid,
    kLbaHigh,
    kDevice,
    kCommand,  // reads as the status register
  };

  // "In" is towards the host.
  enum class Phase : std::uint8_t {
    kIdle,
    kPioIn,
    kPioOut,
    kDmaIn,
    kDmaOut,
    kHeldInReset,
    kResetting,
    kStarting,
    kContinuing,
  };

  // The one command that both drives of a channel obey.
  static constexpr std::uint8_t kExecuteDiagnostic = 0x90;

  virtual ~IdeDrive() = default;

  // From kFeatures to kDevice. `previous` asks for the byte written before the last, for LBA48.
  std::uint8_t read(Register which, bool previous) const;
  void write(Register which, std::uint8_t value);
  std::uint8_t status() const;
  // A busy drive ignores it. Any transfer in progress is abandoned.
  void issue(std::uint8_t command);
  void hold_in_reset();
  void release_from_reset() { state_.phase = Phase::kResetting; }

  bool interrupt_pending() const { return state_.interrupt_pending; }
  void acknowledge_interrupt() { state_.interrupt_pending = false; }

  Phase phase() const { return state_.phase; }
  bool has_work() const { return state_.phase >= Phase::kResetting; }
  void work();

  // In the four data phases: what is left of the block, which is never nothing.
  std::span<std::byte> window() { return block().subspan(state_.position); }
  void advance(std::size_t bytes);
  // Ends the command with an error, because its data cannot move.
  virtual void abort() { fail(kAborted); }

  virtual void visit(cpu::StateVisitor& visitor);

 protected:
  static constexpr std::size_t kBufferSize = 32768;
  static constexpr std::uint8_t kAborted = 0x04;

  // The reply to either IDENTIFY command.
  using Identity = std::array<std::uint16_t, 256>;

  // `signature` goes in the two upper address registers after a reset. Odd units are slaves.
  IdeDrive(std::uint16_t signature, unsigned unit);

  // Each must end with `transfer`, `keep_busy`, `finish` or `fail`.
  virtual void start(std::uint8_t command) = 0;
  virtual void resume(std::uint8_t command) = 0;

  std::span<std::byte> buffer() { return buffer_; }
  // The part of the buffer that was last given to `transfer`.
  std::span<std::byte> block() { return buffer().first(state_.block_size); }
  // Offers or asks for the start of the buffer. `resume` follows once all of it has moved.
  void transfer(Phase phase, std::size_t size);
  // As `transfer`, for PIO data whose last byte ends the command, with no further interrupt.
  void offer_last_block(std::size_t size);
  void keep_busy() { state_.phase = Phase::kContinuing; }
  void interrupt() { state_.interrupt_pending = true; }
  void finish();
  void fail(std::uint8_t error);

  void show_signature();
  void reset();
  bool is_packet_device() const { return signature_ != 0; }
  bool write_cache_enabled() const { return state_.write_cache; }
  std::uint8_t features() const { return state_.written[kFeatures]; }
  // The words that both kinds of drive have in common.
  Identity basic_identity(const char* model) const;
  void offer_identity(const Identity& identity);
  // Features and power management; it aborts any other command.
  void start_common(std::uint8_t command);

 private:
  struct State {
    std::uint16_t block_size = 0;
    std::uint16_t position = 0;
    std::array<std::uint8_t, 8> written = {};  // by Register
    std::array<std::uint8_t, 8> previous = {};
    Phase phase = Phase::kIdle;
    std::uint8_t error = 0;
    std::uint8_t idle_status = 0;
    std::uint8_t dma_mode = 2;
    bool last_block = false;
    bool interrupt_pending = false;
    bool write_cache = true;
    bool standing_by = false;
  };

  bool busy() const { return state_.phase >= Phase::kHeldInReset; }
  bool set_feature();

  std::uint16_t signature_;
  unsigned unit_;
  State state_;
  std::array<std::byte, kBufferSize> buffer_ = {};
};

}  // namespace emulator
