// The guest's IMA hashes a file, and this decides whether its label vouches for that digest.
#pragma once

#include <string>

#include "policies/integrity/integrity.h"
#include "sva/files.h"

namespace policies::integrity_rules {

class Appraisals {
 public:
  // Both must outlive this object.
  Appraisals(sva::Context& context, const IntegrityOptions& options);
  Appraisals(const Appraisals&) = delete;
  Appraisals& operator=(const Appraisals&) = delete;

 private:
  sva::Appraising::Ruling judge(const sva::Appraisal& appraisal);
  // Empty if it has none.
  std::string fault_of(const sva::Appraisal& appraisal) const;

  sva::Context& context_;
  const IntegrityOptions& options_;
};

}  // namespace policies::integrity_rules
