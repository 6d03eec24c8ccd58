#include "emulator/disks/decoder.h"

#include <lzma.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <cstdint>
#include <new>

namespace emulator {
namespace {

// Enough for `zstd --long=31`, the most that any of the tools asks for.
constexpr int kMaxWindowBits = 31;

// liblzma's and zlib's streams have the same members.
template <typename Stream, typename Step>
auto run(Stream& stream, ByteView& input, std::span<std::byte>& output, Step step) {
  stream.next_in = reinterpret_cast<const std::uint8_t*>(input.data());
  stream.avail_in = input.size();
  stream.next_out = reinterpret_cast<std::uint8_t*>(output.data());
  stream.avail_out = output.size();
  const auto result = step();
  input = input.last(stream.avail_in);
  output = output.last(stream.avail_out);
  return result;
}

class XzDecoder final : public Decoder {
 public:
  XzDecoder() { start(); }
  ~XzDecoder() override { lzma_end(&stream_); }

  Status decode(ByteView& input, std::span<std::byte>& output) override {
    switch (run(stream_, input, output, [this] { return lzma_code(&stream_, LZMA_RUN); })) {
      case LZMA_OK:
      case LZMA_BUF_ERROR:
        return Status::kUnfinished;
      case LZMA_STREAM_END:
        start();
        return Status::kStreamEnded;
      case LZMA_MEM_ERROR:
      case LZMA_MEMLIMIT_ERROR:
        return Status::kNeedsTooMuchMemory;
      default:
        return Status::kDamaged;
    }
  }

 private:
  void start() {
    if (lzma_stream_decoder(&stream_, std::uint64_t{1} << kMaxWindowBits, 0) != LZMA_OK) {
      throw std::bad_alloc();
    }
  }

  lzma_stream stream_ = {};
};

class ZlibDecoder final : public Decoder {
 public:
  // zlib takes the kind of header as part of the window's size.
  static constexpr int kGzipHeader = MAX_WBITS + 16;
  static constexpr int kNoHeader = -MAX_WBITS;

  explicit ZlibDecoder(int header) {
    if (inflateInit2(&stream_, header) != Z_OK) {
      throw std::bad_alloc();
    }
  }
  ~ZlibDecoder() override { inflateEnd(&stream_); }

  Status decode(ByteView& input, std::span<std::byte>& output) override {
    switch (run(stream_, input, output, [this] { return inflate(&stream_, Z_NO_FLUSH); })) {
      case Z_OK:
      case Z_BUF_ERROR:
        return Status::kUnfinished;
      case Z_STREAM_END:
        inflateReset(&stream_);
        return Status::kStreamEnded;
      case Z_MEM_ERROR:
        return Status::kNeedsTooMuchMemory;
      default:
        return Status::kDamaged;
    }
  }

 private:
  z_stream stream_ = {};
};

class ZstdDecoder final : public Decoder {
 public:
  ZstdDecoder() : context_(ZSTD_createDCtx()) {
    if (context_ == nullptr) {
      throw std::bad_alloc();
    }
    ZSTD_DCtx_setParameter(context_, ZSTD_d_windowLogMax, kMaxWindowBits);
  }
  ~ZstdDecoder() override { ZSTD_freeDCtx(context_); }

  Status decode(ByteView& input, std::span<std::byte>& output) override {
    ZSTD_inBuffer from = {input.data(), input.size(), 0};
    ZSTD_outBuffer to = {output.data(), output.size(), 0};
    const std::size_t result = ZSTD_decompressStream(context_, &to, &from);
    input = input.subspan(from.pos);
    output = output.subspan(to.pos);
    switch (ZSTD_getErrorCode(result)) {
      case ZSTD_error_no_error:
        return result == 0 ? Status::kStreamEnded : Status::kUnfinished;
      case ZSTD_error_memory_allocation:
      case ZSTD_error_frameParameter_windowTooLarge:
        return Status::kNeedsTooMuchMemory;
      default:
        return Status::kDamaged;
    }
  }

 private:
  ZSTD_DCtx* context_;
};

}  // namespace

std::unique_ptr<Decoder> Decoder::make(Codec codec) {
  if (codec == Codec::kXz) {
    return std::make_unique<XzDecoder>();
  }
  if (codec == Codec::kZstd) {
    return std::make_unique<ZstdDecoder>();
  }
  return std::make_unique<ZlibDecoder>(codec == Codec::kGzip ? ZlibDecoder::kGzipHeader
                                                             : ZlibDecoder::kNoHeader);
}

}  // namespace emulator
