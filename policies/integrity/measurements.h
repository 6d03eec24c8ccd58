// sva-emu hashes a file, and this logs the digest and holds it to the allowlist.
#pragma once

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
  bool is_fine(std::span<const std::byte> digest) const;
  bool is_listed(std::span<const std::byte> digest) const;
  bool selects(const sva::OpenedFile& file) const;
  bool selects_path(const std::string& path) const;

  sva::Context& context_;
  const IntegrityOptions& options_;
};

}  // namespace policies::integrity_rules
