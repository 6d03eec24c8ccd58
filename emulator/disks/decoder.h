// One streaming interface over liblzma, zlib and libzstd.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "emulator/bytes.h"

namespace emulator {

class Decoder {
 public:
  enum class Codec : unsigned char { kXz, kGzip, kDeflate, kZstd };
  enum class Status : unsigned char {
    kUnfinished,
    kStreamEnded,  // and its checksum was right; the next call starts on another stream
    kDamaged,
    kNeedsTooMuchMemory,
  };

  static std::unique_ptr<Decoder> make(Codec codec);

  Decoder() = default;
  virtual ~Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  // Goes on until the stream ends, `input` is empty or `output` is full, and drops from the front
  // of each what it has used. Each is smaller than 4 GiB.
  virtual Status decode(ByteView& input, std::span<std::byte>& output) = 0;
};

}  // namespace emulator
