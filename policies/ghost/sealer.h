// Encrypts and authenticates pages with AES-256-GCM, under a key that lasts for one machine's life.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "sva/policy.h"

struct evp_cipher_ctx_st;

namespace policies::ghost {

using PageBytes = std::array<std::byte, sva::kPageSize>;

// One version of one page. It stays outside the guest, so no older or other page can match it.
struct Seal {
  std::uint64_t number = 0;
  std::uint64_t secret_size = sva::kPageSize;  // the rest of the page is only authenticated
  std::array<std::byte, 16> tag = {};

  bool operator==(const Seal&) const = default;
};

class Sealer {
 public:
  explicit Sealer(const std::array<std::byte, 32>& key);

  Seal seal(PageBytes& page, std::uint64_t secret_size);
  // For a page that has not changed since it was opened. It becomes what it was before.
  void reseal(PageBytes& page, const Seal& seal);
  // If it fails, the page is garbage.
  [[nodiscard]] bool open(PageBytes& page, const Seal& seal);
  void fill_with_random(std::span<std::byte> bytes);

  void visit(sva::StateVisitor& visitor) { visitor.field("seals made", numbers_used_); }

 private:
  bool run(std::span<std::byte> bytes, Seal& seal, bool encrypts);

  std::shared_ptr<evp_cipher_ctx_st> cipher_;
  std::uint64_t numbers_used_ = 0;
};

}  // namespace policies::ghost
