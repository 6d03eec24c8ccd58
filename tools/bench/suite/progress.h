// What the suite's guest has said so far, in the lines of its console that begin with "suite: ".
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace tools::suite {

class Progress {
 public:
  // Any bytes, cut anywhere.
  void append(std::string_view console);

  // Such as "booted", "begin gpg", "end gpg" or "finished".
  bool has_said(const std::string& milestone) const { return milestones_.contains(milestone); }
  // The first workload that failed, or else empty.
  const std::string& wrong() const { return wrong_; }
  // For each workload that passed its check, a digest of what the check printed.
  const std::map<std::string, std::string>& results() const { return results_; }
  // The processor's flags, and for each vulnerability what the kernel does about it.
  const std::set<std::string>& features() const { return features_; }
  const std::map<std::string, std::string>& mitigations() const { return mitigations_; }
  // The last few lines of any other kind, made safe for a terminal.
  const std::vector<std::string>& other_lines() const { return other_lines_; }

 private:
  void take_line(std::string_view line);

  std::string unfinished_line_;
  std::set<std::string> milestones_;
  std::string wrong_;
  std::map<std::string, std::string> results_;
  std::set<std::string> features_;
  std::map<std::string, std::string> mitigations_;
  std::vector<std::string> other_lines_;
};

// How the second guest's processor and mitigations differ from the first's, as far as that changes
// the code that it runs. Empty if they do not.
std::vector<std::string> differences(const Progress& first, const Progress& second);

}  // namespace tools::suite
