#include "tests/policies/ghost/machine.h"

#include <asm/unistd_64.h>
#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "monitors/freebsd-guest/calls/conventions.h"
#include "monitors/linux-guest/calls/conventions.h"
#include "monitors/linux-guest/calls/signal_frame.h"
#include "policies/ghost/ghost.h"

namespace policies::ghost::test {
namespace {

using sva::Access;
using sva::kPageSize;
namespace signal_frame = monitors::linux_guest::calls::signal_frame;

std::span<std::byte> bytes_of(Word& word) {
  return std::as_writable_bytes(std::span(&word, 1));
}

sva::PolicyDefinition guest_catcher(const sva::Guest*& guest) {
  struct Catcher final : sva::Policy {
    explicit Catcher(const sva::Guest*& place) : caught(place) {}
    void arm(sva::Context& context) override { caught = &context.guest(); }
    const sva::Guest*& caught;
  };
  return {"catcher", "", [&guest] { return std::make_unique<Catcher>(guest); }};
}

struct Tape final : sva::StateVisitor {
  bool loading() const override { return is_loading; }
  void bytes(std::string_view /*name*/, std::span<std::byte> data) override {
    for (std::byte& byte : data) {
      if (is_loading) {
        byte = saved.at(position++);
      } else {
        saved.push_back(byte);
      }
    }
  }

  bool is_loading = false;
  std::vector<std::byte> saved;
  std::size_t position = 0;
};

std::unique_ptr<sva::CallConventions> conventions_of(monitors::Os os) {
  const auto name = [](std::uint32_t number) { return number == __NR_bpf ? "bpf" : ""; };
  if (os == monitors::Os::kFreeBsd) {
    return std::make_unique<monitors::freebsd_guest::calls::Conventions>(name);
  }
  return std::make_unique<monitors::linux_guest::calls::Conventions>(name);
}

}  // namespace

Machine::Machine(bool denies, monitors::Os os)
    : denies_(denies),
      is_freebsd_(os == monitors::Os::kFreeBsd),
      linux_({.policies = {guest_catcher(guest_)}}),
      conventions_(conventions_of(os)),
      policy_(ghost_memory().make()) {
  linux_.boot();
  policy_->arm(*this);
  start();
}

void Machine::start() {
  map(kStack.page() - kPageSize);
  map(kStack.page());
  now.rip = kCode;
  now.general[sva::kRsp] = kStack.value();
  if (is_freebsd_) {
    now.general[sva::kRdi] = kStack.value();
    const std::array<Word, 6> auxiliary = {16,    kStrings.value() - 64, 32, kStrings.value(), 34,
                                           0x7000};
    write(frame_of(kCanaryEntry), std::as_bytes(std::span(auxiliary)));
  }
  listener->on_exec();
  resume();
  call(is_freebsd_ ? 477 : __NR_mmap,
       {0, 16 * kPageSize, PROT_WRITE, is_freebsd_ ? Word{0x1002} : MAP_PRIVATE | MAP_ANONYMOUS});
  finish_call(kHeap.value());
}

void Machine::save_and_restore() {
  Tape tape;
  policy_->visit(tape);
  policy_ = ghost_memory().make();
  policy_->arm(*this);
  owner_ = sva::Owner::kNobody;
  tape.is_loading = true;
  policy_->visit(tape);
}

std::optional<sva::Physical> Machine::translate(sva::Virtual address, Access access,
                                                bool is_fetch) {
  const auto found = mapping(space, address);
  if (!found || (access == Access::kWrite && !found->is_writable)) return std::nullopt;
  sva::PageUse use = {.page = address.page(),
                      .frame = found->frame,
                      .root = space,
                      .access = access,
                      .is_fetch = is_fetch,
                      .is_user_page = true,
                      .by_owner = owner_ != sva::Owner::kNobody,
                      .is_fresh = true};
  if (listener->on_page_use(use).code() == static_cast<int>(sva::Denial::kFault) ||
      use.is_refused) {
    return std::nullopt;
  }
  return use.frame + address.page_offset();
}

void Machine::access(sva::Physical address, std::span<std::byte> data, Access access,
                     std::optional<sva::Virtual> through) {
  if (!through) {
    through = sva::Virtual(0xffff'8880'0000'0000 + address.value());
    sva::PageUse use = {.page = through->page(), .frame = address.page(), .access = access};
    listener->on_page_use(use);
  }
  const Guard guard = guards_[address.page()];
  const bool is_guarded =
      guard == Guard::kEverything || (guard == Guard::kWrites && access == Access::kWrite);
  const bool is_allowed =
      !is_guarded || listener->allows({.access = access,
                                       .bytes = {address, data.size()},
                                       .address = through,
                                       .data = access == Access::kWrite ? data : data.first(0)});
  if (access == Access::kWrite) {
    if (is_allowed) write(address, data);
    return;
  }
  std::ranges::fill(data, std::byte{0});
  if (!is_allowed) return;
  std::copy_n(contents(address.page()).subspan(address.page_offset()).begin(), data.size(),
              data.begin());
  if (is_guarded) listener->redact(data);
}

std::optional<Word> Machine::load(sva::Virtual address) {
  const auto physical = translate(address, Access::kRead);
  if (!physical) return std::nullopt;
  Word value = 0;
  access(*physical, bytes_of(value), Access::kRead, address);
  return value;
}

bool Machine::fetch() {
  return translate(now.rip, Access::kRead, /*is_fetch=*/true).has_value();
}

bool Machine::store(sva::Virtual address, Word value) {
  const auto physical = translate(address, Access::kWrite);
  if (physical) access(*physical, bytes_of(value), Access::kWrite, address);
  return physical.has_value();
}

void Machine::call(Word number, std::initializer_list<Word> arguments) {
  now.general[sva::kRax] = number;
  std::size_t index = 0;
  for (const Word argument : arguments) {
    now.general.at(monitors::calls::kArgumentRegisters.at(index++)) = argument;
  }
  now.general[sva::kRcx] = now.rip.value();
  now.general[sva::kR11] = now.flags;
  owner_ = sva::Owner::kNobody;
  listener->on_kernel_entry({.road = sva::KernelEntry::Road::kSystemCall});
}

void Machine::interrupt() {
  owner_ = sva::Owner::kNobody;
  listener->on_kernel_entry({.road = sva::KernelEntry::Road::kInterrupt,
                             .code = now.rip,
                             .stack = sva::Virtual(now.general[sva::kRsp])});
}

Word Machine::finish_call(Word result) {
  now.general[sva::kRax] = result;
  resume();
  return now.general[sva::kRax];
}

void Machine::resume() {
  listener->on_user_return();
}

sva::Physical Machine::new_frame() {
  const sva::Physical frame(0x100'0000 + (memory_.size() * kPageSize));
  memory_[frame].resize(kPageSize);
  return frame;
}

sva::Physical Machine::map(sva::Virtual page, std::optional<sva::Physical> frame) {
  if (!frame) frame = new_frame();
  tables[space][page] = {.frame = *frame, .is_writable = true, .is_dirty = true};
  return *frame;
}

sva::Physical Machine::frame_of(sva::Virtual address) const {
  return tables.at(space).at(address.page()).frame + address.page_offset();
}

Word Machine::get_user(sva::Virtual address) {
  return load(address).value_or(~Word{0});
}

void Machine::put_user(sva::Virtual address, Word value, std::size_t size) {
  if (const auto physical = translate(address, Access::kWrite)) {
    access(*physical, bytes_of(value).first(size), Access::kWrite, address);
  }
}

Word Machine::peek(sva::Physical address) {
  Word value = 0;
  access(address, bytes_of(value), Access::kRead);
  return value;
}

void Machine::poke(sva::Physical address, Word value) {
  access(address, bytes_of(value), Access::kWrite);
}

PageCopy Machine::copy_of(sva::Physical frame) {
  PageCopy copy(kPageSize);
  constexpr std::size_t kPiece = 512;
  for (std::size_t offset = 0; offset < kPageSize; offset += kPiece) {
    access(frame + offset, std::span(copy).subspan(offset, kPiece), Access::kRead);
  }
  return copy;
}

void Machine::fill(sva::Physical frame, const PageCopy& contents) {
  PageCopy copy = contents;
  access(frame, copy, Access::kWrite);
}

PageCopy Machine::swap_out(sva::Virtual page) {
  return copy_of(tables[space].extract(page).mapped().frame);
}

void Machine::swap_in(sva::Virtual page, const PageCopy& contents) {
  const sva::Physical frame = new_frame();
  fill(frame, contents);
  map(page, frame);
}

void Machine::send_signal(Word number, sva::Virtual handler, sva::Virtual returns_to, Word depth) {
  const sva::Virtual frame(now.general[sva::kRsp] - depth);
  put_user(frame, returns_to.value());
  put_user(frame + signal_frame::kMask, 0);
  const sva::FramePlaces saved = conventions_->places_in(frame + signal_frame::kContext).registers;
  put_user(saved[sva::kFrameRip], now.rip.value());
  put_user(saved[sva::kRax], now.general[sva::kRax]);
  now.rip = handler;
  now.general[sva::kRsp] = frame.value();
  now.general[sva::kRdi] = number;
  now.general[sva::kRsi] = frame.value() + signal_frame::kInformation;
  now.general[sva::kRdx] = frame.value() + signal_frame::kContext;
}

Names Machine::take_violations() {
  return std::exchange(violations_, {});
}

bool Machine::holds_in_the_open(Word value) const {
  return std::ranges::any_of(memory_, [&](const auto& entry) {
    const auto guard = guards_.find(entry.first);
    return (guard == guards_.end() || guard->second != Guard::kEverything) &&
           !std::ranges::search(entry.second, bytes_of(value)).empty();
  });
}

bool Machine::record(const sva::Violation& violation) {
  violations_.emplace_back(violation.rule);
  last_detail = violation.detail;
  return denies_;
}

std::optional<sva::UserMapping> Machine::mapping(sva::Physical root, sva::Virtual address) const {
  const auto table = tables.find(root);
  if (table == tables.end() || !table->second.contains(address.page())) return std::nullopt;
  return table->second.at(address.page());
}

std::span<const std::byte> Machine::contents(sva::Physical frame) const {
  const auto found = memory_.find(frame);
  return found == memory_.end() ? std::span<const std::byte>() : found->second;
}

void Machine::write(sva::Physical address, std::span<const std::byte> data) {
  std::ranges::copy(data, &memory_.at(address.page()).at(address.page_offset()));
}

}  // namespace policies::ghost::test
