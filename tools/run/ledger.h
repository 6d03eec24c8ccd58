// Settings are listed once, in recipe.cc, to something that either writes them down or fills them
// in. A name that a recipe lacks keeps its default, so a later version may add settings.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "emulator/bytes.h"
#include "emulator/disks/open_disk.h"
#include "tools/run/settings.h"

namespace tools {

class Ledger {
 public:
  enum class Keep : std::uint8_t {
    kContents,
    kContentsUnlessHuge,
    kDigest,
  };

  virtual ~Ledger() = default;

  virtual void text(const std::string& name, std::string& value) = 0;
  // What the recipe must agree on with this program. `what` is for the refusal.
  virtual void revision(const std::string& name, const std::string& what, std::string ours) = 0;
  // An empty path or a null pointer is none.
  virtual void file(const std::string& name, std::filesystem::path& path, Keep keep) = 0;
  virtual void disk(const std::string& name, std::filesystem::path& image,
                    emulator::DiskOptions& options) = 0;
  virtual void contents(const std::string& name, std::shared_ptr<const emulator::Bytes>& bytes) = 0;

  // For integers, flags and enumerations.
  template <typename T>
  void number(const std::string& name, T& value,
              std::uint64_t highest = std::numeric_limits<std::uint64_t>::max()) {
    std::string digits = std::to_string(static_cast<std::uint64_t>(value));
    text(name, digits);
    value = static_cast<T>(parse_whole_number(digits, 0, highest));
  }

  // Calls `each(name, item)`, with "NAME.1" and so on.
  template <typename T, typename Each>
  void items(const std::string& name, std::vector<T>& values, Each each) {
    constexpr std::uint64_t kMostItems = 65536;
    std::size_t count = values.size();
    number(name, count, kMostItems);
    values.resize(count);
    for (std::size_t i = 0; i < count; ++i) each(name + "." + std::to_string(i + 1), values[i]);
  }

  // Calls `each(item)` if there is one.
  template <typename T, typename Each>
  void maybe(const std::string& name, std::optional<T>& value, Each each) {
    bool present = value.has_value();
    number(name, present);
    if (!present) return;
    if (!value) value.emplace();
    each(*value);
  }
};

}  // namespace tools
