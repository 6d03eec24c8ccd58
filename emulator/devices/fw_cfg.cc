#include "emulator/devices/fw_cfg.h"

#include <algorithm>
#include <array>

#include "cpu-model/check.h"

namespace emulator {
namespace {

constexpr std::uint16_t kSelectorPort = 0x510;
constexpr std::uint16_t kDataPort = 0x511;

constexpr std::uint16_t kSignature = 0x00;
constexpr std::uint16_t kFeatures = 0x01;
constexpr std::uint16_t kDirectory = 0x19;
constexpr std::uint16_t kFirstFile = 0x20;
constexpr std::uint32_t kPortsOnly = 1;

// The directory is big-endian: a count, and then these.
struct DirectoryEntry {
  std::uint32_t size;
  std::uint16_t item;
  std::uint16_t reserved = 0;
  std::array<char, FwCfg::kNameSize> name = {};
};

}  // namespace

FwCfg::FwCfg(PortBus& ports) {
  append(items_[kSignature], text_bytes("QEMU"));
  append(items_[kFeatures], bytes_of(kPortsOnly));
  items_[kDirectory].resize(sizeof(std::uint32_t));
  ports.map_wide(
      kSelectorPort, 1, [](unsigned, unsigned) { return 0U; },
      [this](unsigned, unsigned, std::uint32_t value) {
        selected_ = static_cast<std::uint16_t>(value);
        offset_ = 0;
      });
  ports.map(kDataPort, 1, [this](unsigned) { return read(); }, [](unsigned, std::uint8_t) {});
}

void FwCfg::add_item(Item item, std::uint16_t value) {
  append(items_[item], bytes_of(value));
}

void FwCfg::add_file(std::string_view name, ByteView contents) {
  cpu::check(name.size() < kNameSize, "a firmware file's name fits the directory");
  const auto item = static_cast<std::uint16_t>(kFirstFile + file_count_++);
  append(items_[item], contents);

  DirectoryEntry entry = {__builtin_bswap32(contents.size()), __builtin_bswap16(item)};
  std::ranges::copy(name, entry.name.begin());
  Bytes& directory = items_[kDirectory];
  append(directory, bytes_of(entry));
  std::ranges::copy(bytes_of(__builtin_bswap32(file_count_)), directory.begin());
}

std::uint8_t FwCfg::read() {
  const auto found = items_.find(selected_);
  if (found == items_.end() || offset_ >= found->second.size()) {
    return 0;
  }
  return static_cast<std::uint8_t>(found->second[offset_++]);
}

void FwCfg::visit(cpu::StateVisitor& visitor) {
  visitor.field("selected", selected_);
  visitor.field("offset", offset_);
}

}  // namespace emulator
