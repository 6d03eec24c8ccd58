// A raw image as it was before runs wrote through to it. The file itself is left as it is.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>

#include "emulator/disks/host_file.h"
#include "emulator/disks/image.h"

namespace emulator {

class UndoneImage final : public Image {
 public:
  explicit UndoneImage(HostFile file);

  // Takes what DiskOptions::before_replacing was given.
  void put_back(std::uint64_t offset, ByteView blocks);
  bool is_changed() const { return !blocks_.empty(); }

  std::uint64_t size() const override { return file_.size(); }
  std::string digest() override;

 private:
  void read_within(std::uint64_t offset, std::span<std::byte> into) override;

  HostFile file_;
  HostFile old_contents_;
  std::set<std::uint64_t> blocks_;
};

}  // namespace emulator
