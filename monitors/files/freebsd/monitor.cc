#include "monitors/files/freebsd/monitor.h"

#include <optional>
#include <utility>
#include <vector>

#include "monitors/files/freebsd/measurer.h"
#include "monitors/files/freebsd/shared_page.h"

namespace monitors::freebsd_files {
namespace {

class Monitor final : public FileMonitor {
 public:
  Monitor(Hardware& hardware, const GuestOs& os, const GuestEvents& events)
      : hardware_(hardware), os_(os), events_(events), measured_(hardware, os) {}

  void measure(sva::Measuring measuring) override {
    if (Measurer& made = measurer(); measuring.selects) {
      made.follow_opens();
    }
    measured_.start(
        std::move(measuring),
        {.given_code = [this] { return std::vector{shared_page_.learn(os_)}; },
         .is_anonymous = [this](sva::Physical frame) { return structures().is_anonymous(frame); },
         .blank = [this](sva::Physical frame,
                         auto contents) { shared_page_.blank_data(frame, contents); }});
  }

  void appraise(sva::Appraising /*appraising*/) override {
    throw sva::CannotArm("labels are appraised through Linux's IMA, which FreeBSD does not have");
  }

  void stop_measuring() override { measured_.stop(); }
  void stop_appraising() override {}

  bool knows_all_code() const override { return measured_.knows_all_code(); }
  bool enforces_appraisal() const override { return false; }

  void log(const sva::Measurement& measurement, std::string_view verdict) override {
    events_.measured(measurement, verdict);
  }

  void note_end_of_boot() override { measured_.note_end_of_boot(); }

  void visit(sva::StateVisitor& visitor) override {
    measured_.visit(visitor);
    shared_page_.visit(visitor);
    calls_.visit(visitor);
    if (!calls_.readings.empty() && !measurer_) {
      measurer().follow_opens();
    }
  }

 private:
  const Structures& structures() {
    return structures_ ? *structures_ : structures_.emplace(hardware_, os_);
  }

  Measurer& measurer() {
    return measurer_ ? *measurer_
                     : measurer_.emplace(hardware_, os_, structures(), measured_, calls_);
  }

  Hardware& hardware_;
  const GuestOs& os_;
  const GuestEvents& events_;
  SharedPage shared_page_;
  Measured measured_;
  Calls calls_;
  std::optional<Structures> structures_;
  std::optional<Measurer> measurer_;
};

}  // namespace

std::unique_ptr<FileMonitor> make_monitor(Hardware& hardware, const GuestOs& os,
                                          const GuestEvents& events) {
  return std::make_unique<Monitor>(hardware, os, events);
}

}  // namespace monitors::freebsd_files
