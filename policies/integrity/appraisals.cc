#include "policies/integrity/appraisals.h"

#include <algorithm>

#include "policies/integrity/labels.h"

namespace policies::integrity_rules {

Appraisals::Appraisals(sva::Context& context, const IntegrityOptions& options)
    : context_(context), options_(options) {
  sva::Appraising appraising = {.judge = [this](const auto& seen) { return judge(seen); }};
  if (options.ima_secret) {
    appraising.relabel = [key = *options.ima_secret](ima::ByteView plain) {
      return ima::keyed_label(key, plain).value_or(ima::Bytes());
    };
  }
  context.files().appraise(appraising);
  if (!context.files().enforces_appraisal()) {
    context.leave_unarmed("bad-label", "the guest was not booted with ima_appraise=enforce");
  }
}

sva::Appraising::Ruling Appraisals::judge(const sva::Appraisal& appraisal) {
  const sva::Measurement& file = appraisal.measurement;
  // A new file has no label until it is closed. IMA itself refuses one that is not new.
  if (appraisal.label.empty() && appraisal.is_being_written &&
      (options_.ima_secret || appraisal.size == 0)) {
    return {.verdict = sva::Verdict::allow()};
  }
  const std::string fault = fault_of(appraisal);
  const sva::Verdict verdict =
      fault.empty() ? sva::Verdict::allow()
                    : context_.report({.rule = "bad-label", .detail = file.path() + " " + fault});
  if (!file.digest.empty()) {
    context_.files().log(file, fault.empty() ? "allowed" : verdict.allows() ? "audited" : "denied");
  }
  if (ima::is_signature(appraisal.label)) {
    return {.verdict = verdict};
  }
  return {.verdict = verdict,
          .label = ima::plain_label(file.algorithm, file.digest).value_or(ima::Bytes())};
}

std::string Appraisals::fault_of(const sva::Appraisal& appraisal) const {
  const sva::Measurement& file = appraisal.measurement;
  const auto plain = ima::plain_label(file.algorithm, file.digest);
  if (appraisal.label.empty()) {
    return "has no security.ima";
  }
  if (!plain) {
    return file.digest.empty() ? "could not be hashed by IMA"
                               : "is hashed with " + std::string(file.algorithm);
  }
  if (ima::is_signature(appraisal.label)) {
    const bool is_signed = std::ranges::any_of(options_.ima_keys, [&](const std::string& key) {
      return ima::is_signed_by(key, appraisal.label, file.algorithm, file.digest);
    });
    return is_signed ? "" : "has a signature that no trusted key made for these contents";
  }
  if (!options_.ima_secret) {
    return "is not signed";
  }
  const auto expected = ima::keyed_label(*options_.ima_secret, *plain);
  return expected && std::ranges::equal(*expected, appraisal.label)
             ? ""
             : "has a security.ima that this machine did not make for these contents";
}

}  // namespace policies::integrity_rules
