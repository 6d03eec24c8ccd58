// The threads that have been sent to read a file, each by the stack pointer that it was taken with.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "sva/policy.h"

namespace monitors {

// A hostile kernel could begin readings without end.
inline constexpr std::size_t kMostReadings = 1U << 15;

// A Reading has a FileHash `hash`, and a plain `progress` with the fields that are used here.
template <typename Reading>
struct Readings : std::map<sva::Virtual, Reading> {
  // For the probe that the thread was taken from, which runs again when the reading is done.
  std::optional<Reading> take_done(const sva::Instruction& at) {
    const auto found = this->find(sva::Virtual(at.registers[sva::kRsp]));
    if (found == this->end() || found->second.progress.step != Reading::Step::kDone ||
        found->second.progress.detour.address != at.address) {
      return std::nullopt;
    }
    return std::move(this->extract(found).mapped());
  }

  void on_change(sva::Virtual node) {
    for (auto& [stack, reading] : *this) {
      if (reading.progress.stamp.node == node) {
        reading.progress.may_change = 1;
      }
    }
  }

  void visit(sva::StateVisitor& visitor) {
    const auto list = [&visitor](Reading& reading) {
      visitor.field("reading", reading.progress);
      reading.hash.visit(visitor);
    };
    std::uint64_t count = this->size();
    visitor.field("readings", count);
    if (!visitor.loading()) {
      for (auto& [stack, reading] : *this) {
        list(reading);
      }
      return;
    }
    for (this->clear(); count > 0; --count) {
      Reading reading;
      list(reading);
      this->insert({reading.progress.detour.stack(), reading});
    }
  }
};

}  // namespace monitors
