#include "monitors/recalled_word.h"

#include <cstring>

namespace monitors {

// A walk reads nothing but entries. One that is not in RAM never will be, so it needs no record.
class RecalledWord::Recorder final : public PhysicalMemory {
 public:
  explicit Recorder(RecalledWord& word) : word_(word) {}

  bool read(sva::Physical address, std::span<std::byte> data) const override {
    Entry entry = {.place = address};
    if (data.size() != sizeof entry.value || !word_.memory_.read_word(address, entry.value)) {
      return false;
    }
    word_.entries_.at(word_.count_++) = entry;
    std::memcpy(data.data(), &entry.value, sizeof entry.value);
    return true;
  }

 private:
  RecalledWord& word_;
};

std::optional<std::uint64_t> RecalledWord::walk(const AddressSpace& space, sva::Virtual address) {
  count_ = 0;
  place_.reset();
  if (address.value() % sizeof(std::uint64_t) == 0) {
    place_ = space.through(Recorder(*this)).translate(address);
  }
  std::uint64_t word = 0;
  return recall(word) ? word : space.read<std::uint64_t>(address);
}

}  // namespace monitors
