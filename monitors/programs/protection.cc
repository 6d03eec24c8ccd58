#include "monitors/programs/protection.h"

#include <algorithm>

#include "monitors/violation_table.h"

namespace monitors {
namespace {

constexpr std::size_t kLongestText = 4096;

std::string delimited(const std::string& path) {
  return '\0' + path + '\0';
}

bool lists(const std::vector<char>& list, const std::string& path) {
  return !std::ranges::search(list, delimited(path)).empty();
}

}  // namespace

void Protection::note(ProtectedProcess process, const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    if (!lists(ran_, path)) std::ranges::copy(delimited(path), std::back_inserter(ran_));
  }
  ++processes_;
  if (++rows_ > kMostRows) return;
  process.process = printable(process.process, kLongestText);
  process.path = printable(process.path, kLongestText);
  sink_.protects(process);
}

ProtectionSummary Protection::summary() const {
  ProtectionSummary summary = {.processes = processes_, .never_ran = options_.paths};
  std::erase_if(summary.never_ran, [this](const std::string& path) { return lists(ran_, path); });
  return summary;
}

void Protection::visit(sva::StateVisitor& visitor) {
  visitor.field("protected processes", processes_);
  visitor.field("protected paths", ran_);
}

}  // namespace monitors
