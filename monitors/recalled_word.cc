#include "monitors/recalled_word.h"

#include <span>

namespace monitors {

// A walk reads nothing but entries.
class RecalledWord::Recorder final : public PhysicalMemory {
 public:
  explicit Recorder(RecalledWord& word) : word_(word) {}

  bool read(sva::Physical address, std::span<std::byte> data) const override {
    const std::byte* place = word_.memory_.place_of_word(address);
    if (place != nullptr) word_.entries_.push_back({place, word_at(place)});
    has_all_ = has_all_ && place != nullptr;
    return word_.memory_.read(address, data);
  }
  bool has_all() const { return has_all_; }

 private:
  RecalledWord& word_;
  mutable bool has_all_ = true;
};

std::optional<std::uint64_t> RecalledWord::walk(const AddressSpace& space) {
  entries_.clear();
  const Recorder recorder(*this);
  const auto physical = space.through(recorder).translate(address_);
  const bool can_recall =
      physical && recorder.has_all() && address_.value() % sizeof(std::uint64_t) == 0;
  place_ = can_recall ? memory_.place_of_word(*physical) : nullptr;
  return place_ != nullptr ? word_at(place_) : space.read<std::uint64_t>(address_);
}

}  // namespace monitors
