#include "monitors/files/linux/monitor.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "monitors/files/linux/appraiser.h"
#include "monitors/files/linux/measurer.h"

namespace monitors::linux_files {
namespace {

constexpr std::uint64_t kLargestVdso = 1U << 20;

class Monitor final : public FileMonitor {
 public:
  Monitor(Hardware& hardware, const GuestOs& os, const linux_guest::Tasks& tasks,
          const GuestEvents& events)
      : hardware_(hardware), os_(os), tasks_(tasks), events_(events), measured_(hardware, os) {}

  void measure(sva::Measuring measuring) override {
    if (Measurer& made = measurer(); measuring.selects) {
      made.follow_opens();
    }
    measured_.start(
        std::move(measuring),
        {.given_code = [this] { return vdso_pages(); },
         .is_anonymous = [this](sva::Physical frame) { return structures().is_anonymous(frame); }});
  }

  void appraise(sva::Appraising appraising) override {
    if (appraising_.judge) {
      throw sva::CannotArm("another policy is already appraising files");
    }
    appraiser();
    appraising_ = std::move(appraising);
  }

  void stop_measuring() override { measured_.stop(); }
  void stop_appraising() override { appraising_ = {}; }

  bool knows_all_code() const override { return measured_.knows_all_code(); }
  bool enforces_appraisal() const override { return appraiser_ && appraiser_->is_enforcing(); }

  void log(const sva::Measurement& measurement, std::string_view verdict) override {
    events_.measured(measurement, verdict);
  }

  void note_end_of_boot() override { measured_.note_end_of_boot(); }

  void visit(sva::StateVisitor& visitor) override {
    measured_.visit(visitor);
    readings_.visit(visitor);
    protections_.visit(visitor);
    visitor.field("relabellings", relabellings_);
    if ((!readings_.empty() || !protections_.empty()) && !measurer_) {
      measurer().follow_opens();
    }
    if (!relabellings_.empty()) {
      appraiser();
    }
  }

 private:
  const Structures& structures() {
    if (os_.kernel().version() < Version{5, 12}) {
      throw sva::CannotArm("sva-emu follows files only from Linux 5.12");
    }
    return structures_ ? *structures_ : structures_.emplace(hardware_, os_, tasks_);
  }

  Measurer& measurer() {
    return measurer_ ? *measurer_
                     : measurer_.emplace(hardware_, os_, structures(), measured_, readings_,
                                         protections_);
  }

  Appraiser& appraiser() {
    return appraiser_
               ? *appraiser_
               : appraiser_.emplace(hardware_, os_, structures(), relabellings_, appraising_);
  }

  // The one code that the kernel gives to programs. It has been patched by now.
  std::vector<PageHash> vdso_pages() const {
    std::vector<PageHash> pages;
    const Kernel& kernel = os_.kernel();
    for (const char* name : {"vdso_image_64", "vdso_image_32", "vdso_image_x32"}) {
      const auto image = os_.symbol(name);
      if (!image) {
        continue;
      }
      const auto data = os_.read<sva::Virtual>(*image + kernel.offset("vdso_image", "data"));
      const auto size = os_.read<std::uint64_t>(*image + kernel.offset("vdso_image", "size"));
      FileHash hash(measured_.algorithm(), /*with_pages=*/true);
      hash.add(os_.address_space().copy_while_mapped(data.value_or(sva::Virtual()),
                                                     std::min(size.value_or(0), kLargestVdso)));
      std::ranges::copy(hash.pages(), std::back_inserter(pages));
    }
    return pages;
  }

  Hardware& hardware_;
  const GuestOs& os_;
  const linux_guest::Tasks& tasks_;
  const GuestEvents& events_;
  sva::Appraising appraising_;
  Measured measured_;
  Readings readings_;
  Protections protections_;
  Relabellings relabellings_;
  std::optional<Structures> structures_;
  std::optional<Measurer> measurer_;
  std::optional<Appraiser> appraiser_;
};

}  // namespace

std::unique_ptr<FileMonitor> make_monitor(Hardware& hardware, const GuestOs& os,
                                          const linux_guest::Tasks& tasks,
                                          const GuestEvents& events) {
  return std::make_unique<Monitor>(hardware, os, tasks, events);
}

}  // namespace monitors::linux_files
