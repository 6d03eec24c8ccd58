#include "emulator/machine.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <limits>
#include <list>
#include <utility>

#include "cpu-model/check.h"
#include "emulator/boot/direct_boot.h"
#include "emulator/boot/firmware.h"
#include "emulator/console/console_switch.h"
#include "emulator/devices/board.h"
#include "emulator/devices/edu.h"
#include "emulator/devices/storage.h"
#include "emulator/devices/virtio/entropy.h"
#include "emulator/devices/virtio/net.h"
#include "emulator/input/host_watch.h"
#include "emulator/input/input_feed.h"
#include "emulator/input/user_network.h"
#include "emulator/input_error.h"
#include "emulator/random_stream.h"
#include "emulator/state/sections.h"
#include "emulator/virtual_clock.h"

namespace emulator {
namespace {

constexpr cpu::Steps kNoLimit = std::numeric_limits<cpu::Steps>::max();
// The host is looked at between slices.
constexpr cpu::Steps kLongestSlice = 1'000'000;

void validate(const MachineOptions& options) {
  if (!options.guest.empty() && !options.kernel.empty()) {
    throw InputError("a machine boots either a disk or a kernel, not both");
  }
  if (options.disks.size() > kMaxDisks) {
    throw InputError(fmt::format("the machine takes at most {} virtio disks", kMaxDisks));
  }
  if (options.devices.size() > kMaxDevices) {
    throw InputError(fmt::format("the machine takes at most {} further devices", kMaxDevices));
  }
  for (const std::string& device : options.devices) {
    if (std::ranges::count(kDeviceNames, device) == 0) {
      throw InputError(fmt::format("there is no device '{}'", device));
    }
  }
  if (options.memory_bytes < kMinMemory || options.memory_bytes > kMaxMemory) {
    throw InputError(fmt::format("the guest's memory must be between {} MiB and {} GiB",
                                 kMinMemory >> 20, kMaxMemory >> 30));
  }
  if (options.memory_bytes % cpu::kPageSize != 0) {
    throw InputError("the guest's memory must be a multiple of 4 KiB");
  }
  if (options.processors.count < 1 || options.processors.count > cpu::kMaxCpus) {
    throw InputError(fmt::format("the number of CPUs must be between 1 and {}", cpu::kMaxCpus));
  }
  if (options.processors.cache && !options.processors.cache->is_possible()) {
    using Shape = cpu::CacheGeometry;
    throw InputError(fmt::format(
        "a cache has {} to {} ways, a power of two of at least {} sets of {}-byte lines, and at "
        "most {} MiB",
        Shape::kFewestWays, Shape::kMostWays, Shape::kFewestSets, Shape::kLineSize,
        Shape::kLargest >> 20));
  }
  const std::vector<std::string> models = cpu::model_names();
  if (std::ranges::find(models, options.processors.model) == models.end()) {
    throw InputError(fmt::format("there is no CPU model '{}'; the models are {}",
                                 options.processors.model, fmt::join(models, ", ")));
  }
}

// Saved too, so that a machine saved after its guest ended stays ended.
void visit_ending(cpu::StateVisitor& visitor, std::optional<Outcome>& ending) {
  bool ended = ending.has_value();
  Outcome outcome = ending.value_or(Outcome{});
  auto detail_size = static_cast<std::uint16_t>(outcome.detail.size());
  visitor.field("ended", ended);
  visitor.field("kind", outcome.kind);
  visitor.field("detail_size", detail_size);
  outcome.detail.resize(detail_size);
  visitor.bytes("detail", std::as_writable_bytes(std::span(outcome.detail)));
  ending = ended ? std::optional(outcome) : std::nullopt;
}

}  // namespace

void MachineOptions::set_seed(std::optional<std::uint64_t> number) {
  seed = number ? Seed::from_number(*number) : Seed::from_host();
  start_time = number ? kSeededStartTime
                      : std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
}

// Joins the processors to everything else, in both directions, and runs them.
class Machine::Parts final : public cpu::Bus, public StepCounter, public MemoryCaches {
 public:
  explicit Parts(const MachineOptions& options)
      : ram_(options.memory_bytes),
        gate_(ram_, *this),
        clock_(*this),
        random_(options.seed),
        board_(gate_, clock_, options.start_time, connections(), options.iommu),
        storage_(board_, clock_, options.guest, options.disks, options.disk_options, options.share),
        processors_(options.processors, *this, clock_),
        consoles_(options.console, clock_, board_.serial(), board_.screen(),
                  [this](std::string_view text) { send_output(text); }),
        network_options_(options.net) {
    built_ = true;
    add_cards(options);
    prepare_boot(options);
    add_sections(options);
  }

  std::byte* direct(cpu::Physical frame, cpu::Access access) override {
    return gate_.direct(frame, access);
  }
  std::byte* direct_for_owner(cpu::Physical frame, cpu::Access access) override {
    return gate_.direct_for_owner(frame, access);
  }
  std::byte* lend(const cpu::Requester& who, cpu::Physical address, std::size_t size,
                  cpu::Access access) override {
    return gate_.lend(who, address, size, access);
  }
  std::span<const std::byte> ram_from(cpu::Physical address) const override {
    if (!ram_.contains(address)) return {};
    return {ram_.for_reading(address), ram_.for_reading(cpu::Physical()) + ram_.size()};
  }
  void read(const cpu::Requester& who, cpu::Physical address, std::span<std::byte> data) override {
    gate_.read(who, address, data);
  }
  void write(const cpu::Requester& who, cpu::Physical address,
             std::span<const std::byte> data) override {
    gate_.write(who, address, data);
  }
  std::uint32_t read_port(std::uint16_t port, unsigned size) override {
    return board_.ports().read(port, size);
  }
  void write_port(std::uint16_t port, unsigned size, std::uint32_t value) override {
    board_.ports().write(port, size, value);
  }
  std::uint8_t acknowledge_interrupt() override { return board_.pic().acknowledge(); }
  void end_of_interrupt(std::uint8_t vector) override { board_.io_apic().end_of_interrupt(vector); }
  std::uint8_t random_byte() override { return random_.next(); }
  void triple_fault(cpu::CpuIndex cpu) override {
    end({Outcome::Kind::kTripleFault,
         fmt::format("CPU {} at {:#x}", cpu, processors_.registers(cpu).rip.value())});
  }
  void unsupported(cpu::CpuIndex cpu, std::string_view what) override {
    end({Outcome::Kind::kUnsupported, fmt::format("CPU {}: {}", cpu, what)});
  }

  cpu::Steps position() const override { return built_ ? processors_.position() : 0; }
  void lower_limit(cpu::Steps limit) override {
    if (built_) {
      processors_.lower_limit(limit);
    }
  }

  void memory_changed(cpu::Physical address, std::size_t size) override {
    processors_.memory_changed(address, size);
  }
  void revoke_direct_access(cpu::Physical first, std::uint64_t size) override {
    processors_.revoke_direct_access(first, size);
  }

 private:
  friend class Machine;

  struct Periodic {
    cpu::Steps interval;
    std::function<void()> due;
    cpu::Steps next = 0;

    void schedule_after(cpu::Steps position) { next = (position / interval + 1) * interval; }
  };

  Board::Connections connections();
  void add_cards(const MachineOptions& options);
  void open_network();
  void prepare_boot(const MachineOptions& options);
  void add_sections(const MachineOptions& options);
  void forget_last_run();
  void send_serial(char byte);
  void send_output(std::string_view output);
  void end(Outcome outcome);

  std::optional<Outcome> run(cpu::Steps pause_at, const RunOptions& options);
  std::optional<Outcome> run_loop(InputFeed& feed, HostWatch& host);
  void run_slice(InputFeed& feed);
  void call_periodics();

  bool built_ = false;  // the processors may use the clock while they are constructed
  Ram ram_;
  MemoryGate gate_;
  VirtualClock clock_;
  RandomStream random_;
  Board board_;
  Storage storage_;
  std::optional<Firmware> firmware_;
  cpu::Processors processors_;
  ConsoleSwitch consoles_;
  std::optional<VirtioNet> network_card_;
  std::optional<VirtioEntropy> entropy_;
  std::deque<Edu> edu_cards_;
  unsigned card_count_ = 0;
  Sections sections_;

  std::optional<NetworkOptions> network_options_;
  std::optional<UserNetwork> network_;
  bool replaying_ = false;

  Console* console_ = nullptr;  // of the run in progress
  cpu::Steps pause_at_ = 0;
  // Lists, so that a callback may add another.
  std::list<std::function<void(std::string_view)>> output_observers_;
  std::list<Periodic> periodics_;
  std::optional<Outcome> ending_;  // the guest's own, which is final
  std::optional<std::string> stop_request_;
  std::optional<Outcome> outcome_;
};

Board::Connections Machine::Parts::connections() {
  return {
      .pic_output = [this](bool raised) { processors_.set_interrupt_line(raised); },
      .deliver =
          [this](const cpu::InterruptMessage& message) { return processors_.deliver(message); },
      .serial_output = [this](char byte) { send_serial(byte); },
      .power = [this](Outcome outcome) { end(std::move(outcome)); },
  };
}

void Machine::Parts::add_cards(const MachineOptions& options) {
  card_count_ = storage_.card_count();
  if (network_options_) {
    network_card_.emplace(board_.pci(), kFirstCardSlot + card_count_++, clock_,
                          [this](ByteView frame) {
                            if (network_ && !replaying_) {
                              network_->send(frame);
                            }
                          });
  }
  entropy_.emplace(board_.pci(), kFirstCardSlot + card_count_++, clock_, random_);
  while (edu_cards_.size() < options.devices.size()) {
    edu_cards_.emplace_back(board_.pci(), kFirstCardSlot + card_count_++, clock_);
  }
}

void Machine::Parts::open_network() {
  if (network_options_ && !network_) {
    network_.emplace(*network_options_);
  }
}

void Machine::Parts::prepare_boot(const MachineOptions& options) {
  const unsigned cpus = options.processors.count;
  const auto cards = card_count_;
  if (options.guest.empty()) {
    board_.pci().configure();
    if (options.resuming) {
      return;
    }
    processors_.start_at(load_kernel({options.kernel, options.initrd, options.command_line, cpus,
                                      cards, options.modules, options.iommu},
                                     gate_));
  } else {
    // FreeBSD believes this and takes the serial port, where it loses no line. Linux does not.
    const bool has_screen = options.console == ConsoleChoice::kScreen;
    firmware_.emplace(FirmwareBoot{options.firmware,
                                   storage_.boot_channel(),
                                   {.cpu_count = cpus,
                                    .card_count = cards,
                                    .has_screen = has_screen,
                                    .has_iommu = options.iommu}},
                      gate_, board_, connections().power);
  }
}

void Machine::Parts::add_sections(const MachineOptions& options) {
  const auto add_identity = [this](const char* name, std::string value) {
    sections_.add(name, Sections::Role::kIdentity,
                  [value = std::move(value)](cpu::StateVisitor& visitor) mutable {
                    visitor.bytes("value", std::as_writable_bytes(std::span(value)));
                  });
  };
  add_identity("revision", std::to_string(kMachineRevision));
  add_identity("memory size", std::to_string(options.memory_bytes));
  add_identity("number of CPUs", std::to_string(options.processors.count));
  add_identity("CPU model", options.processors.model);
  add_identity("firmware", firmware_ ? firmware_->identity() : "");
  add_identity("network", network_card_ ? "user" : "");
  add_identity("set of devices",
               fmt::format("{} {}", options.iommu, fmt::join(options.devices, " ")));
  sections_.add_pages("ram", ram_);
  sections_.add_component("processors", processors_);
  sections_.add_component("clock", clock_);
  sections_.add_component("random", random_);
  board_.add_sections(sections_);
  storage_.add_sections(sections_);
  if (network_card_) {
    sections_.add_component("virtio-net", *network_card_);
  }
  sections_.add_component("virtio-rng", *entropy_);
  for (std::size_t i = 0; i < edu_cards_.size(); ++i) {
    sections_.add_component(fmt::format("edu-{}", i), edu_cards_[i]);
  }
  sections_.add("consoles", Sections::Role::kExtra,
                [this](cpu::StateVisitor& visitor) { consoles_.visit(visitor); });
  if (firmware_) {
    firmware_->add_sections(sections_);
  }
  sections_.add("ending", Sections::Role::kExtra, [this](cpu::StateVisitor& visitor) {
    visit_ending(visitor, ending_);
    if (visitor.loading()) {
      forget_last_run();
    }
  });
}

void Machine::Parts::forget_last_run() {
  stop_request_.reset();
  outcome_.reset();
  for (Periodic& periodic : periodics_) {
    periodic.schedule_after(position());
  }
}

void Machine::Parts::send_serial(char byte) {
  constexpr std::uint64_t kProtectedMode = 1;
  if (firmware_ && (processors_.registers(processors_.running()).cr0 & kProtectedMode) == 0) {
    consoles_.firmware_byte(byte);
  } else {
    consoles_.serial_byte(byte);
  }
}

void Machine::Parts::send_output(std::string_view output) {
  if (console_ != nullptr) {
    console_->write(output);
  }
  for (const auto& observer : output_observers_) {
    observer(output);
  }
}

void Machine::Parts::end(Outcome outcome) {
  if (!ending_) {
    ending_ = std::move(outcome);
  }
  lower_limit(position());
}

std::optional<Outcome> Machine::Parts::run(cpu::Steps pause_at, const RunOptions& options) {
  std::unique_ptr<InputFeed> feed;
  const InputDevices devices = {board_.serial(), board_.keyboard(), consoles_,
                                network_card_ ? &*network_card_ : nullptr};
  replaying_ = options.replay != nullptr;
  if (replaying_) {
    feed = std::make_unique<ReplayFeed>(clock_, devices, options.record, *options.replay);
  } else {
    open_network();
    feed = std::make_unique<LiveFeed>(clock_, devices, options.record, options.console,
                                      network_ ? &*network_ : nullptr);
  }
  HostWatch host(options.console, options.timeout, options.heartbeat);
  console_ = options.console;
  pause_at_ = pause_at;
  outcome_.reset();
  try {
    outcome_ = run_loop(*feed, host);
    if (outcome_) {
      consoles_.finish();
    }
  } catch (...) {
    host.drain();
    throw;
  }
  host.drain();
  return outcome_;
}

std::optional<Outcome> Machine::Parts::run_loop(InputFeed& feed, HostWatch& host) {
  while (!ending_) {
    clock_.fire_due_timers();
    consoles_.catch_up();
    call_periodics();
    if (!stop_request_ && position() >= pause_at_) {
      return std::nullopt;
    }
    const bool may_run = feed.deliver();
    if (const auto reason = std::exchange(stop_request_, std::nullopt)) {
      feed.stop({Outcome::Kind::kStopRequested, *reason});
    } else if (const auto host_reason = host.check()) {
      feed.stop(*host_reason);
    } else if (may_run && !feed.stopped() && !stop_request_) {
      run_slice(feed);
    }
    if (feed.stopped()) {
      return feed.stopped();
    }
  }
  return ending_;
}

void Machine::Parts::run_slice(InputFeed& feed) {
  const cpu::Steps start = position();
  cpu::Steps limit = std::min(
      {start + kLongestSlice, pause_at_, feed.limit(), clock_.position_at(feed.next_deadline())});
  for (const Periodic& periodic : periodics_) {
    limit = std::min(limit, periodic.next);
  }
  // Time is skipped only from a slice without steps, so all that is due here has been done first.
  if (processors_.run(limit) != cpu::Processors::Stop::kIdle || position() != start || ending_ ||
      stop_request_) {
    return;
  }
  if (consoles_.settle()) {
    return;
  }
  if (processors_.halted_for_good()) {
    end({Outcome::Kind::kHalted, "with interrupts off"});
  } else if (!feed.idle()) {
    feed.stop({Outcome::Kind::kHalted, "no timer or input is left to wake it"});
  }
}

void Machine::Parts::call_periodics() {
  for (Periodic& periodic : periodics_) {
    if (position() >= periodic.next) {
      periodic.schedule_after(position());
      periodic.due();
    }
  }
}

Machine::Machine(const MachineOptions& options) {
  validate(options);
  parts_ = std::make_unique<Parts>(options);
}

Machine::~Machine() = default;

void Machine::open_network() {
  parts_->open_network();
}

Outcome Machine::run(const RunOptions& options) {
  for (;;) {
    if (auto outcome = parts_->run(kNoLimit, options)) {
      return std::move(*outcome);
    }
  }
}

std::optional<Outcome> Machine::run_until(cpu::Steps position, const RunOptions& options) {
  return parts_->run(position, options);
}

void Machine::request_stop(std::string reason) {
  if (!parts_->stop_request_) {
    parts_->stop_request_ = std::move(reason);
  }
  parts_->lower_limit(position());
}

void Machine::pause() {
  parts_->pause_at_ = 0;
  parts_->lower_limit(position());
}

bool Machine::has_ended() const {
  return parts_->ending_.has_value();
}

const std::optional<Outcome>& Machine::outcome() const {
  return parts_->outcome_;
}

cpu::Steps Machine::position() const {
  return parts_->position();
}

cpu::Time Machine::now() const {
  return parts_->clock_.now();
}

cpu::Processors& Machine::processors() {
  return parts_->processors_;
}

MemoryGate& Machine::memory() {
  return parts_->gate_;
}

DmaGate& Machine::dma() {
  return parts_->board_.dma();
}

void Machine::observe_output(std::function<void(std::string_view)> observer) {
  parts_->output_observers_.push_back(std::move(observer));
}

void Machine::every(cpu::Steps interval, std::function<void()> due) {
  cpu::check(interval > 0, "an interval is at least one step");
  Parts::Periodic& periodic =
      parts_->periodics_.emplace_back(Parts::Periodic{interval, std::move(due)});
  periodic.schedule_after(position());
  parts_->lower_limit(periodic.next);
}

Sections& Machine::sections() {
  return parts_->sections_;
}

void Machine::add_section(std::string name, std::function<void(cpu::StateVisitor&)> visit) {
  parts_->sections_.add("added/" + std::move(name), Sections::Role::kExtra, std::move(visit));
}

std::vector<std::byte> Machine::save() {
  return parts_->sections_.save();
}

void Machine::load(std::span<const std::byte> saved) {
  parts_->sections_.load(saved);
}

std::string Machine::state_digest() {
  return parts_->sections_.digest();
}

}  // namespace emulator
