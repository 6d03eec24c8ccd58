// Which programs a run is to protect, and what came of it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "monitors/violation.h"
#include "sva/keys.h"
#include "sva/policy.h"

namespace sva {
class ProgramListener;
}

namespace monitors {

struct ProtectionOptions {
  std::vector<std::string> paths = {};
  std::array<std::byte, 32> secret = {};
  std::map<std::string, std::vector<std::byte>> pins = {};  // manifests, by path
  std::shared_ptr<sva::Keys> keys = nullptr;                // without them, none is given
};

struct ProtectionSummary {
  std::uint64_t processes = 0;  // since the machine was switched on
  std::vector<std::string> never_ran = {};
};

class Protection {
 public:
  // A program that forks without end must not fill the disk.
  static constexpr std::uint64_t kMostRows = 10'000;

  Protection(ProtectionOptions options, Sink& sink) : options_(std::move(options)), sink_(sink) {}

  const ProtectionOptions& options() const { return options_; }
  // `paths` are those of the options that name it.
  void note(ProtectedProcess process, const std::vector<std::string>& paths);
  ProtectionSummary summary() const;

  void visit(sva::StateVisitor& visitor);

  sva::ProgramListener* keeper = nullptr;  // as on sva::Programs

 private:
  ProtectionOptions options_;
  Sink& sink_;
  std::uint64_t processes_ = 0;
  std::uint64_t rows_ = 0;
  std::vector<char> ran_;  // paths, each between two NULs
};

}  // namespace monitors
