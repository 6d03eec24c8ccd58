#include "policies/ghost/routed_calls.h"

#include <optional>

namespace policies::ghost {
namespace {

constexpr std::uint64_t kSystemCallSize = 2;

class OwnMemory final : public sva::ProgramMemory {
 public:
  OwnMemory(Memory& memory, Space& space) : memory_(memory), space_(space) {}

  bool read(sva::Virtual first, std::span<std::byte> data) override {
    return memory_.read(space_, first, data);
  }
  bool write(sva::Virtual first, std::span<const std::byte> data) override {
    return memory_.write(space_, first, data);
  }
  bool can_write(sva::Virtual page) override { return memory_.claim(space_, page); }

 private:
  Memory& memory_;
  Space& space_;
};

// Reads a new program's lists of texts, but only what nobody else can change: what is in ghost
// pages, and out of the way of its stack.
class StartingTexts {
 public:
  StartingTexts(Memory& memory, Space& space, sva::Virtual list, sva::Virtual lowest_text)
      : memory_(memory), space_(space), next_(list), lowest_text_(lowest_text) {}

  // Up to the next null pointer.
  std::optional<std::vector<std::string>> take_list() {
    constexpr std::uint64_t kMostBytes = 1 << 20;
    std::vector<std::string> texts;
    for (sva::Virtual place; take(next_, place);) {
      if (place == sva::Virtual()) return texts;
      if (place < lowest_text_) break;
      std::string& text = texts.emplace_back();
      for (char letter = 0;; text += letter) {
        if (++bytes_ > kMostBytes || !take(place, letter)) return std::nullopt;
        if (letter == '\0') break;
      }
    }
    return std::nullopt;
  }

  template <typename T>
  bool take(sva::Virtual& place, T& value) {
    const sva::Virtual first = std::exchange(place, place + sizeof value);
    return space_.pages.contains(first.page()) && space_.pages.contains((place - 1).page()) &&
           memory_.read(space_, first, std::as_writable_bytes(std::span(&value, 1)));
  }
  std::optional<std::uint64_t> take_count() {
    std::uint64_t count = 0;
    return take(next_, count) ? std::optional(count) : std::nullopt;
  }

 private:
  Memory& memory_;
  Space& space_;
  sva::Virtual next_;
  sva::Virtual lowest_text_;
  std::uint64_t bytes_ = 0;
};

}  // namespace

std::vector<std::uint64_t> RoutedCalls::start(Space& space, const std::vector<std::string>& paths,
                                              const AuxiliaryVector& auxiliary) {
  if (!router_ || paths.empty()) return {};
  // The kernel can give a program two names. It is held to the last pin among them.
  sva::ProgramIdentity identity = {.path = paths.front()};
  for (const std::string& path : paths) {
    if (!programs_.pin_of(path).empty()) identity.path = path;
  }
  StartingTexts texts(memory_, space,
                      programs_.conventions().argument_count_at(programs_.registers().general),
                      auxiliary.place_of(auxiliary.entries.size() + 1));
  const auto count = texts.take_count();
  if (auto arguments = texts.take_list(); arguments && arguments->size() == count) {
    identity.arguments = std::move(arguments);
    identity.environment = texts.take_list();
  }
  return router_->on_start({space.owner, programs_.thread()}, identity);
}

void RoutedCalls::begin(Space& space, sva::ThreadName thread, Waiting& waiting) {
  if (!router_ || space.is_stopped) return;
  OwnMemory memory(memory_, space);
  router_->on_call({space.owner, thread}, waiting.registers.general, memory);
}

void RoutedCalls::end(Space& space, const Waiting& waiting, sva::ThreadRegisters& registers) {
  if (!router_ || !waiting.call) return;
  OwnMemory memory(memory_, space);
  const sva::Virtual after = waiting.registers.rip;
  const bool is_repeated =
      router_->on_return(space.owner, registers.general, registers.rip != after, memory);
  registers.rip = is_repeated ? after - kSystemCallSize : after;
}

}  // namespace policies::ghost
