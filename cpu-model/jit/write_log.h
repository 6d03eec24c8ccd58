// The bytes of guest memory that some steps wrote, for comparing and undoing them.
#pragma once

#include <cstddef>
#include <map>

namespace cpu {

class WriteLog {
 public:
  // Before the write.
  void note(std::byte* host, std::size_t size) {
    for (std::size_t n = 0; n < size; ++n) originals_.try_emplace(host + n, host[n]);
  }

  // The bytes that now differ from what they were, with their new values.
  std::map<const std::byte*, std::byte> changes() const {
    std::map<const std::byte*, std::byte> changed;
    for (const auto& [host, original] : originals_) {
      if (*host != original) changed.emplace(host, *host);
    }
    return changed;
  }

  void undo() {
    for (const auto& [host, original] : originals_) *host = original;
    originals_.clear();
  }

 private:
  std::map<std::byte*, std::byte> originals_;
};

}  // namespace cpu
