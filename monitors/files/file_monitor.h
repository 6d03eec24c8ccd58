// What an adapter provides for sva::Files. It belongs to the adapter and not to a policy, because a
// snapshot may hold threads in the middle of injected calls, and be restored without the policy.
#pragma once

#include <string_view>
#include <utility>

#include "sva/files.h"

namespace monitors {

class FileMonitor : public sva::Files {
 public:
  // Takes back what `measure` and `appraise` were given.
  virtual void stop_measuring() = 0;
  virtual void stop_appraising() = 0;

  // No program has run yet.
  virtual void note_end_of_boot() = 0;
  virtual void visit(sva::StateVisitor& visitor) = 0;
};

// One policy's use of it, which ends with the policy.
class FilesOfPolicy final : public sva::Files {
 public:
  explicit FilesOfPolicy(FileMonitor& monitor) : monitor_(monitor) {}
  ~FilesOfPolicy() override {
    if (is_measuring_) {
      monitor_.stop_measuring();
    }
    if (is_appraising_) {
      monitor_.stop_appraising();
    }
  }
  FilesOfPolicy(const FilesOfPolicy&) = delete;
  FilesOfPolicy& operator=(const FilesOfPolicy&) = delete;

  void measure(sva::Measuring measuring) override {
    monitor_.measure(std::move(measuring));
    is_measuring_ = true;
  }
  void appraise(sva::Appraising appraising) override {
    monitor_.appraise(std::move(appraising));
    is_appraising_ = true;
  }
  bool knows_all_code() const override { return monitor_.knows_all_code(); }
  bool enforces_appraisal() const override { return monitor_.enforces_appraisal(); }
  void log(const sva::Measurement& measurement, std::string_view verdict) override {
    monitor_.log(measurement, verdict);
  }

 private:
  FileMonitor& monitor_;
  bool is_measuring_ = false;
  bool is_appraising_ = false;
};

}  // namespace monitors
