#include "monitors/linux-guest/generated_code.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>
#include <vector>

namespace monitors::linux_guest {
namespace {

constexpr std::size_t kMostEntries = 1U << 18;
constexpr std::uint64_t kLongestFunction = 1U << 30;
constexpr std::uint64_t kLongestInstruction = 15;
constexpr std::uint8_t kInt3 = 0xcc;

// A BPF program comes as its size, INT3s up to a random place in the first 64 bytes, and its code.
struct ProgramStart {
  std::uint32_t size;
  std::array<std::uint8_t, 92> bytes;
};
// The prologue's "mov %rsp, %rbp", after which a tail call enters.
constexpr std::array<std::uint8_t, 3> kSetFramePointer = {0x48, 0x89, 0xe5};

template <typename Value>
void visit_map(sva::StateVisitor& visitor, std::string_view name,
               std::map<sva::Virtual, Value>& map) {
  struct Entry {
    sva::Virtual key;
    Value value;
  };
  std::vector<Entry> entries;
  entries.reserve(map.size());
  for (const auto& [key, value] : map) {
    entries.push_back({key, value});
  }
  visitor.field(name, entries);
  if (visitor.loading()) {
    map.clear();
    for (const Entry& entry : entries) {
      map.emplace(entry.key, entry.value);
    }
  }
}

// Says whether there were any.
template <typename Value>
bool erase_within(std::map<sva::Virtual, Value>& map, sva::VirtualRange keys) {
  const std::size_t before = map.size();
  for (auto next = map.lower_bound(keys.first); next != map.end() && keys.contains(next->first);) {
    next = map.erase(next);
  }
  return map.size() != before;
}

}  // namespace

GeneratedCode::GeneratedCode(Hardware& hardware, const GuestOs& os, std::function<void()> withdrawn)
    : os_(os), withdrawn_(std::move(withdrawn)), hooks_(hardware) {
  observe("bpf_arch_text_copy", &GeneratedCode::on_bpf_copy);
  observe("bpf_arch_text_invalidate", &GeneratedCode::on_bpf_invalidate);
  observe("arch_prepare_bpf_trampoline", &GeneratedCode::on_bpf_trampoline);
  observe("__copy_instruction", &GeneratedCode::on_instruction_copy);
}

void GeneratedCode::observe(std::string_view function,
                            void (GeneratedCode::*method)(const sva::Instruction&)) {
  if (const auto entry = os_.symbol(function)) {
    hooks_.observe({.address = entry, .privilege = sva::Privilege::kKernel},
                   [this, method](const sva::Instruction& call) { (this->*method)(call); });
  }
}

const Region* GeneratedCode::region_at(sva::Virtual address) const {
  const Region* region = os_.map().region_at(address);
  return region != nullptr && region->origin == sva::CodeOrigin::kGenerated ? region : nullptr;
}

const GeneratedFunction* GeneratedCode::function_at(sva::Virtual address) const {
  const auto above = functions_.upper_bound(address);
  if (above == functions_.begin() || region_at(address) == nullptr) {
    return nullptr;
  }
  const GeneratedFunction& function = std::prev(above)->second;
  return function.bytes.contains(address) ? &function : nullptr;
}

std::optional<sva::Virtual> GeneratedCode::original_of(sva::Virtual copy) const {
  const auto above = originals_.upper_bound(copy);
  if (above == originals_.begin() || region_at(copy) == nullptr) {
    return std::nullopt;
  }
  const auto [first, original] = *std::prev(above);
  return copy - first < kLongestInstruction ? std::optional(original + (copy - first))
                                            : std::nullopt;
}

void GeneratedCode::forget(sva::VirtualRange bytes) {
  const bool had_functions = erase_within(functions_, bytes);
  if (erase_within(originals_, bytes) || had_functions) {
    withdrawn_();
  }
}

void GeneratedCode::visit(sva::StateVisitor& visitor) {
  visit_map(visitor, "generated functions", functions_);
  visit_map(visitor, "copied instructions", originals_);
}

// Trampolines and dispatchers come without a size before them.
void GeneratedCode::on_bpf_copy(const sva::Instruction& entry) {
  const sva::VirtualRange bytes = {.first = sva::Virtual(entry.argument(0)),
                                   .size = entry.argument(2)};
  ProgramStart start = {};
  const auto wanted = std::as_writable_bytes(std::span(&start, 1));
  if (bytes.size <= sizeof start.size ||
      !os_.read(sva::Virtual(entry.argument(1)),
                wanted.first(std::min(bytes.size, wanted.size())))) {
    return;
  }
  if (start.size != bytes.size) {
    add({.bytes = bytes, .tail_entry = bytes.first});
    return;
  }
  const auto code =
      std::ranges::find_if(start.bytes, [](std::uint8_t byte) { return byte != kInt3; });
  const auto body = std::ranges::search(std::span(code, start.bytes.end()), kSetFramePointer);
  const std::uint64_t skipped = sizeof start.size + (code - start.bytes.begin());
  if (!body.empty()) {
    const sva::Virtual first = bytes.first + skipped;
    add({.bytes = {.first = first, .size = bytes.size - skipped},
         .tail_entry = first + (std::to_address(body.end()) - std::to_address(code))});
  }
}

void GeneratedCode::on_bpf_invalidate(const sva::Instruction& entry) {
  forget({.first = sva::Virtual(entry.argument(0)), .size = entry.argument(1)});
}

// It is given all the room that is left, so the next one may take some of it.
void GeneratedCode::on_bpf_trampoline(const sva::Instruction& entry) {
  const sva::Virtual first(entry.argument(1));
  add({.bytes = {.first = first, .size = sva::Virtual(entry.argument(2)) - first},
       .tail_entry = first});
}

void GeneratedCode::on_instruction_copy(const sva::Instruction& entry) {
  const sva::Virtual copy(entry.argument(2));
  if (originals_.erase(copy) != 0) {
    withdrawn_();
  }
  if (originals_.size() < kMostEntries) {
    originals_[copy] = sva::Virtual(entry.argument(1));
  }
}

void GeneratedCode::add(const GeneratedFunction& function) {
  if (function.bytes.size <= kLongestFunction && functions_.size() < kMostEntries) {
    erase_within(functions_, function.bytes);
    functions_[function.bytes.first] = function;
    withdrawn_();
  }
}

}  // namespace monitors::linux_guest
