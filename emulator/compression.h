// Whole buffers to zstd frames with a checksum, and back.
#pragma once

#include <zstd.h>

#include <cstddef>
#include <memory>
#include <new>
#include <optional>

#include "emulator/bytes.h"

namespace emulator {

// At the fastest level, because runs wait for it.
inline Bytes compress(ByteView data) {
  const std::unique_ptr<ZSTD_CCtx, std::size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(),
                                                                        ZSTD_freeCCtx);
  if (!context) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, 1);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  Bytes frame(ZSTD_compressBound(data.size()));
  const std::size_t size =
      ZSTD_compress2(context.get(), frame.data(), frame.size(), data.data(), data.size());
  if (ZSTD_isError(size) != 0) throw std::bad_alloc();
  frame.resize(size);
  return frame;
}

// Nothing if the frame is damaged, or holds more than `at_most` bytes.
inline std::optional<Bytes> decompress(ByteView frame, std::size_t at_most) {
  const unsigned long long size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size > at_most) return std::nullopt;  // so are the codes for errors
  Bytes data(size);
  if (ZSTD_decompress(data.data(), data.size(), frame.data(), frame.size()) != size) {
    return std::nullopt;
  }
  return data;
}

}  // namespace emulator
