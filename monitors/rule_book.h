// Decides what becomes of one policy's violations, and counts the uses of each relaxation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "monitors/guest_os.h"
#include "monitors/monitor.h"
#include "monitors/relaxation.h"
#include "monitors/violation.h"
#include "sva/policy.h"

namespace monitors {

class RuleBook {
 public:
  // `strictest` is for whatever no relaxation covers.
  RuleBook(const std::vector<Relaxation>& relaxations, Action strictest);

  // Nothing if the violation is allowed, and gets no row.
  std::optional<Action> judge(const sva::Violation& report, sva::Virtual rip, const GuestOs& os);

  // `rule` may go on after a space, as in "code-write (for modules)".
  bool is_off(std::string_view rule) const;
  // Equal for books that judge alike.
  std::string terms() const;
  const std::vector<RelaxationUse>& uses() const { return uses_; }
  // Of the exceptions that can never match in this kernel.
  std::vector<std::string> warnings(const GuestOs& os) const;

 private:
  std::vector<RelaxationUse> uses_;
  Action strictest_;
};

// Whether the address is in code of the kernel or of a module, which alone exceptions can name.
bool can_be_excepted(const GuestOs& os, sva::Virtual address);

}  // namespace monitors
