// The input journal: all that reaches a run from the host, in order. The same images, options and
// seed, fed the same entries, give the same run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "cpu-model/clock.h"

namespace emulator {

struct JournalEntry {
  // Logs store these numbers.
  enum class Kind : std::uint8_t {
    kConsoleInput = 1,  // the bytes that were typed on the serial line
    kStop = 2,          // one byte of Outcome::Kind, then the outcome's detail
    kKey = 3,           // one key for the keyboard, as a terminal sends it
    kNetworkFrame = 4,  // one Ethernet frame for the guest
    kKeyAnswer = 5,     // a question's digest and the machine key's answer, which no feed delivers
    kHostAnswer = 6,    // the number of a request of the policy routing, and its answer; likewise
  };

  cpu::Steps position = 0;
  // The position stands still while the guest idles, so this says when a paced wait was cut short.
  cpu::Time time = {};
  Kind kind = Kind::kConsoleInput;
  std::string bytes = {};  // binary

  bool operator==(const JournalEntry&) const = default;
};

class JournalSink {
 public:
  virtual ~JournalSink() = default;
  virtual void append(const JournalEntry& entry) = 0;
  // Frames come in bursts, and may be held back until this is called. The guest has not run since.
  virtual void end_burst() {}
};

class JournalSource {
 public:
  virtual ~JournalSource() = default;
  // The next entry, until `pop` is called; null at the end.
  virtual const JournalEntry* peek() = 0;
  virtual void pop() = 0;
};

class MemoryJournal final : public JournalSink, public JournalSource {
 public:
  MemoryJournal() = default;
  explicit MemoryJournal(std::vector<JournalEntry> entries) : entries_(std::move(entries)) {}

  void append(const JournalEntry& entry) override { entries_.push_back(entry); }
  const JournalEntry* peek() override {
    return next_ < entries_.size() ? &entries_[next_] : nullptr;
  }
  void pop() override { ++next_; }

  const std::vector<JournalEntry>& entries() const { return entries_; }

 private:
  std::vector<JournalEntry> entries_;
  std::size_t next_ = 0;
};

// The guest did not come to the point of an entry, or could not take it there.
class ReplayDiverged : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace emulator
