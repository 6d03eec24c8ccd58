#include "monitors/files/linux/monitor.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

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
    if (measuring_.judge) {
      throw sva::CannotArm("another policy is already measuring files");
    }
    if (Measurer& made = measurer(); measuring.selects) {
      made.follow_opens();
    }
    if (std::exchange(measured_.algorithm, measuring.algorithm) != measuring.algorithm) {
      measured_.cache.clear();
    }
    if (!measuring.judge_code) {
      measured_.knows_all_code = 0;
    } else if (hardware_.position() == booted_at_) {
      approve_vdsos();
      measured_.knows_all_code = 1;
    }
    measuring_ = std::move(measuring);
    if (knows_all_code()) {
      measured_.code.start([this](sva::Virtual page, sva::Physical frame) {
        return measuring_.judge_code(
            {.page = page, .frame = frame, .is_anonymous = structures().is_anonymous(frame)});
      });
    }
  }

  void appraise(sva::Appraising appraising) override {
    if (appraising_.judge) {
      throw sva::CannotArm("another policy is already appraising files");
    }
    appraiser();
    appraising_ = std::move(appraising);
  }

  void stop_measuring() override {
    measured_.code.stop();
    measuring_ = {};
  }
  void stop_appraising() override { appraising_ = {}; }

  bool knows_all_code() const override { return measured_.knows_all_code != 0; }
  bool enforces_appraisal() const override { return appraiser_ && appraiser_->is_enforcing(); }

  void log(const sva::Measurement& measurement, std::string_view verdict) override {
    events_.measured(measurement, verdict);
  }

  void note_end_of_boot() override { booted_at_ = hardware_.position(); }

  void visit(sva::StateVisitor& visitor) override {
    // Nobody has seen what changed since the last snapshot.
    if (!visitor.loading() && !measuring_.judge) {
      measured_.forget();
    }
    measured_.visit(visitor);
    visitor.field("relabellings", relabellings_);
    if (!measured_.readings.empty() && !measurer_) {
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
                     : measurer_.emplace(hardware_, os_, structures(), measured_, measuring_);
  }

  Appraiser& appraiser() {
    return appraiser_
               ? *appraiser_
               : appraiser_.emplace(hardware_, os_, structures(), relabellings_, appraising_);
  }

  // The one code that the kernel gives to programs. It has been patched by now.
  void approve_vdsos() {
    const Kernel& kernel = os_.kernel();
    for (const char* name : {"vdso_image_64", "vdso_image_32", "vdso_image_x32"}) {
      const auto image = os_.symbol(name);
      if (!image) {
        continue;
      }
      const auto data = os_.read<sva::Virtual>(*image + kernel.offset("vdso_image", "data"));
      const auto size = os_.read<std::uint64_t>(*image + kernel.offset("vdso_image", "size"));
      FileHash hash(measured_.algorithm, /*with_pages=*/true);
      hash.add(os_.address_space().copy_while_mapped(data.value_or(sva::Virtual()),
                                                     std::min(size.value_or(0), kLargestVdso)));
      measured_.code.approve(hash.pages());
    }
  }

  Hardware& hardware_;
  const GuestOs& os_;
  const linux_guest::Tasks& tasks_;
  const GuestEvents& events_;
  std::optional<cpu::Steps> booted_at_;
  sva::Measuring measuring_;
  sva::Appraising appraising_;
  Measured measured_;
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
