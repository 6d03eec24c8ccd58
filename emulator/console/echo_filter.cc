#include "emulator/console/echo_filter.h"

#include <algorithm>
#include <iterator>

#include "emulator/state/sequence.h"

namespace emulator {
namespace {

constexpr std::size_t kMemory = 1U << 15;
constexpr std::size_t kShortestTelling = 8;

}  // namespace

bool EchoFilter::Sieve::passes(char byte) {
  const bool letter = (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
  const bool passed = !in_sequence && (letter || (byte >= '0' && byte <= '9'));
  in_sequence = byte == '\033' || (in_sequence && !letter && byte != '\n');
  return passed;
}

void EchoFilter::hear(char byte) {
  if (sieve_.passes(byte)) {
    heard_ += byte;
  }
  if (heard_.size() == 2 * kMemory) {
    heard_.erase(0, kMemory);
  }
}

std::string EchoFilter::without_echoes(std::string_view text, bool eager) {
  std::string kept;
  bool dropped = false;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    text.remove_prefix(line.size());
    std::string core;
    Sieve sieve;
    std::ranges::copy_if(line, std::back_inserter(core),
                         [&](char byte) { return sieve.passes(byte); });
    const auto heard = [&](const std::string& part) {
      return heard_.find(part) != std::string::npos;
    };
    const bool whole = line.ends_with('\n');
    if (core.empty()) {
      dropped = whole && (eager || dropped);
    } else {
      dropped = (!last_echo_.empty() && heard(last_echo_ + core)) ||
                ((core.size() >= kShortestTelling || (whole && eager)) && heard(core));
      last_echo_ = dropped ? core : "";
    }
    if (!dropped) {
      kept += line;
    }
  }
  return kept;
}

void EchoFilter::visit(cpu::StateVisitor& visitor) {
  visitor.field("sieve", sieve_);
  visit_sequence(visitor, "last_echo", last_echo_, 2 * kMemory - 1);
  visit_sequence(visitor, "heard", heard_, 2 * kMemory - 1);
}

}  // namespace emulator
