#include "monitors/files/running_hash.h"

// Only the older interface has contexts that are plain data.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include <algorithm>
#include <cstring>

#include "emulator/input_error.h"

namespace monitors {
namespace {

template <typename Context>
struct Functions {
  int (*start)(Context*);
  int (*add)(Context*, const void*, std::size_t);
  int (*finish)(unsigned char*, Context*);
  std::size_t digest_size;
  std::size_t block_size;
};

// Calls `work(functions, context)`, and keeps the context in `words`.
template <std::size_t Size, typename Work>
void with_context(sva::Algorithm algorithm, std::array<std::uint64_t, Size>& words, Work work) {
  const auto run = [&]<typename Context>(const Functions<Context>& functions) {
    Context context;
    static_assert(sizeof context <= sizeof words);
    std::memcpy(&context, words.data(), sizeof context);
    work(functions, context);
    std::memcpy(words.data(), &context, sizeof context);
  };
  if (algorithm == sva::Algorithm::kSha1) {
    run(Functions<SHA_CTX>{SHA1_Init, SHA1_Update, SHA1_Final, SHA_DIGEST_LENGTH, SHA_CBLOCK});
  } else if (algorithm == sva::Algorithm::kSha256) {
    run(Functions<SHA256_CTX>{SHA256_Init, SHA256_Update, SHA256_Final, SHA256_DIGEST_LENGTH,
                              SHA256_CBLOCK});
  } else {
    run(Functions<SHA512_CTX>{SHA512_Init, SHA512_Update, SHA512_Final, SHA512_DIGEST_LENGTH,
                              SHA512_CBLOCK});
  }
}

void require_sound(bool is_sound) {
  if (!is_sound) {
    throw emulator::InputError("the saved state of a measurement is damaged");
  }
}

}  // namespace

std::span<const std::byte> Digest::bytes() const {
  return std::span(room).first(std::min<std::uint64_t>(size, room.size()));
}

RunningHash::RunningHash(sva::Algorithm algorithm)
    : algorithm_(static_cast<std::uint64_t>(algorithm)) {
  with_context(algorithm, context_,
               [](const auto& functions, auto& context) { functions.start(&context); });
}

void RunningHash::add(std::span<const std::byte> data) {
  with_context(algorithm(), context_, [&](const auto& functions, auto& context) {
    functions.add(&context, data.data(), data.size());
  });
}

Digest RunningHash::finish() const {
  Digest digest;
  auto words = context_;
  with_context(algorithm(), words, [&](const auto& functions, auto& context) {
    functions.finish(reinterpret_cast<unsigned char*>(digest.room.data()), &context);
    digest.size = functions.digest_size;
  });
  return digest;
}

void RunningHash::visit(sva::StateVisitor& visitor) {
  visitor.field("algorithm", algorithm_);
  visitor.field("context", context_);
  with_context(algorithm(), context_, [](const auto& functions, const auto& context) {
    require_sound(context.num < functions.block_size);
  });
}

PageHash hash_of_page(std::span<const std::byte, sva::kPageSize> page) {
  RunningHash hash;
  hash.add(page);
  PageHash half;
  std::memcpy(half.data(), hash.finish().room.data(), sizeof half);
  return half;
}

FileHash::FileHash(sva::Algorithm algorithm, bool with_pages)
    : whole_(algorithm), has_pages_(with_pages ? 1 : 0) {}

void FileHash::add(std::span<const std::byte> data) {
  whole_.add(data);
  while (has_pages() && !data.empty() && pages_.size() < kMostPages) {
    const auto piece = data.first(std::min(data.size(), sva::kPageSize - unfinished_page_.size()));
    unfinished_page_.insert(unfinished_page_.end(), piece.begin(), piece.end());
    data = data.subspan(piece.size());
    if (unfinished_page_.size() == sva::kPageSize) {
      pages_.push_back(hash_of_page(std::span(unfinished_page_).first<sva::kPageSize>()));
      unfinished_page_.clear();
    }
  }
}

std::vector<PageHash> FileHash::pages() const {
  std::vector<PageHash> all = pages_;
  if (!unfinished_page_.empty()) {
    std::array<std::byte, sva::kPageSize> padded = {};
    std::ranges::copy(unfinished_page_, padded.begin());
    all.push_back(hash_of_page(padded));
  }
  return all;
}

void FileHash::visit(sva::StateVisitor& visitor) {
  whole_.visit(visitor);
  visitor.field("has pages", has_pages_);
  visitor.field("pages", pages_);
  visitor.field("unfinished page", unfinished_page_);
  require_sound(unfinished_page_.size() < sva::kPageSize);
}

}  // namespace monitors
