#include "monitors/programs/channel_monitor.h"

#include <utility>

#include "cpu-model/cache.h"
#include "cpu-model/check.h"
#include "cpu-model/escort.h"
#include "monitors/hooks.h"
#include "monitors/programs/program_os.h"

namespace monitors {
namespace {

constexpr std::uint8_t kDoubleFault = 8;
constexpr std::uint8_t kPageFault = 14;
// In its error code.
constexpr std::uint64_t kByWrite = 1U << 1;
constexpr std::uint64_t kByFetch = 1U << 4;

class ChannelMonitor final : public sva::Channels {
 public:
  ChannelMonitor(Hardware& hardware, GuestOs& os)
      : hardware_(hardware), guest_(os), os_(os.program_os()), hooks_(hardware) {}
  ~ChannelMonitor() override {
    if (has_partitioned_) hardware_.cache()->partition({});
    if (listener_ != nullptr) escort().set_probe(nullptr);
  }
  ChannelMonitor(const ChannelMonitor&) = delete;
  ChannelMonitor& operator=(const ChannelMonitor&) = delete;

  std::optional<std::uint64_t> cache_ways() const override {
    const cpu::Cache* cache = hardware_.cache();
    return cache != nullptr ? std::optional(cache->geometry().ways) : std::nullopt;
  }
  void partition_cache(std::uint64_t owners_ways, std::uint64_t trusted_ways) override {
    cpu::check(hardware_.cache() != nullptr, "there is a cache to partition");
    hardware_.cache()->partition({.owners_ways = owners_ways, .trusted_ways = trusted_ways});
    has_partitioned_ = true;
  }

  const sva::PagingCalls* paging_calls() const override { return os_->paging_calls(); }

  void listen(sva::ChannelListener& listener) override {
    if (hardware_.escort() == nullptr) throw sva::CannotArm("these processors have no escort");
    cpu::check(std::exchange(listener_, &listener) == nullptr, "channels have one listener");
    escort().set_probe([&listener](cpu::Escort::Moment moment) {
      moment == cpu::Escort::Moment::kReturn ? listener.on_return() : listener.on_resumption();
    });
    hooks_.probe_interrupts([this](const sva::InterruptTransfer& transfer) {
      // With its gate spoilt, a page fault comes as a double fault, and has set CR2 all the same.
      if (transfer.from.user &&
          (transfer.vector == kPageFault || transfer.vector == kDoubleFault)) {
        show_fault(transfer.to.stack);
      }
      return sva::Verdict::allow();
    });
    watcher_ = hooks_.add_watcher({.written = [&listener](const emulator::MemoryAccess& write) {
      const sva::MemoryAccess shown = for_policies(write);
      if (shown.road != sva::Road::kPageWalk) listener.on_table_write(shown.bytes);
    }});
  }

  void watch_table(sva::Physical frame, bool is_watched) override {
    hardware_.memory().watch(watcher_, cpu::Physical(frame.value()), sva::kPageSize,
                             is_watched ? emulator::Watch::kWrites : emulator::Watch::kNothing);
  }
  void drop_watches() override { hardware_.memory().unwatch_all(watcher_); }

  sva::Physical top_table() const override { return root_of(running().cr3); }
  void step_in_soon() override { escort().step_in_soon(); }
  bool call_kernel() override { return escort().call_kernel(); }
  void set_fault_address(sva::Virtual address) override {
    escort().set_fault_address(cpu::Virtual(address.value()));
  }

 private:
  cpu::Escort& escort() const { return *hardware_.escort(); }
  cpu::Registers running() const { return hardware_.registers(hardware_.running()); }

  // A code that cannot be read counts as a read's, which the most pages allow.
  void show_fault(sva::Virtual error_code_at) {
    const std::uint64_t code = guest_.read<std::uint64_t>(error_code_at).value_or(0);
    listener_->on_fault(
        {.address = sva::Virtual(running().cr2),
         .access = (code & kByWrite) != 0 ? sva::Access::kWrite : sva::Access::kRead,
         .is_fetch = (code & kByFetch) != 0});
  }

  Hardware& hardware_;
  GuestOs& guest_;
  std::unique_ptr<ProgramOs> os_;
  sva::ChannelListener* listener_ = nullptr;
  emulator::WatcherId watcher_ = {};
  bool has_partitioned_ = false;
  Hooks hooks_;
};

}  // namespace

std::unique_ptr<sva::Channels> monitor_channels(Hardware& hardware, GuestOs& os) {
  return std::make_unique<ChannelMonitor>(hardware, os);
}

}  // namespace monitors
