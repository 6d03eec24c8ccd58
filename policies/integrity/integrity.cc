// integrity: the guest runs and reads only the files that the host vouches for.
//
// Both approaches of "Hypervisor Integrity Measurement Assistant" are here: measurements.h, where
// the emulator hashes files, and appraisals.h, where the guest's IMA does.
#include "policies/integrity/integrity.h"

#include <optional>
#include <utility>

#include "policies/integrity/appraisals.h"
#include "policies/integrity/measurements.h"

namespace policies {
namespace {

// Its state is all the monitor's.
class Integrity final : public sva::Policy {
 public:
  explicit Integrity(IntegrityOptions options) : options_(std::move(options)) {}

  void arm(sva::Context& context) override {
    const bool appraises = options_.ima_secret || !options_.ima_keys.empty();
    if (!appraises || options_.allowlist || !options_.paths.empty() || !options_.owners.empty()) {
      measurements_.emplace(context, options_);
    }
    if (appraises) {
      appraisals_.emplace(context, options_);
    }
  }

 private:
  IntegrityOptions options_;
  std::optional<integrity_rules::Measurements> measurements_;
  std::optional<integrity_rules::Appraisals> appraisals_;
};

}  // namespace

sva::PolicyDefinition integrity(const IntegrityOptions& options) {
  return {
      .name = "integrity",
      .summary = "files are measured as they are used, and held to an allowlist or to their labels",
      .make = [options] { return std::make_unique<Integrity>(options); },
      .rules =
          {{"unlisted-program", "A program, a script and their interpreters are on the allowlist."},
           {"unlisted-library", "A file that is mapped to be executed is on the allowlist."},
           {"unlisted-module", "A kernel module is on the allowlist."},
           {"unlisted-file", "A selected file that is opened for reading is on the allowlist."},
           {"changed-code", "A page of a file runs only as it was when the file was measured."},
           {"anonymous-code", "A process runs no code that it, or a debugger, has written."},
           {"bad-label",
            "A file that the guest's IMA appraises has a security.ima that the host trusts."}},
      .changes_the_run = true};
}

}  // namespace policies
