// sva-emu hashes a file, and this logs the digest and holds it to the allowlist.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "policies/integrity/integrity.h"
#include "sva/files.h"

namespace policies::integrity_rules {

class Measurements {
 public:
  // Both must outlive this object.
  Measurements(sva::Context& context, const IntegrityOptions& options);
  Measurements(const Measurements&) = delete;
  Measurements& operator=(const Measurements&) = delete;

 private:
  sva::Verdict judge(const sva::Measurement& file);
  sva::Verdict judge_code(const sva::UnknownCode& code);
  bool is_listed(std::span<const std::byte> digest);
  bool selects(const sva::OpenedFile& file) const;
  bool selects_path(const std::string& path) const;

  sva::Context& context_;
  const IntegrityOptions& options_;
  // Places in the allowlist, by a digest's last byte. The same few files are used again and again.
  std::array<std::uint32_t, 256> last_found_ = {};
};

}  // namespace policies::integrity_rules
