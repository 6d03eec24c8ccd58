// The policy ghost on a machine whose kernel and programs are played by a test.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "monitors/kernel.h"
#include "sva/programs.h"
#include "tests/monitors/fake_linux.h"

namespace policies::ghost::test {

using Word = std::uint64_t;
using Names = std::vector<std::string>;
using PageCopy = std::vector<std::byte>;

inline constexpr Word kSecret = 0x5ec2e7'5ec2e7;
inline constexpr sva::Virtual kCode{0x40'1000};
inline constexpr sva::Virtual kHeap{0x1000'0000};  // 16 pages, mapped by `start`
inline constexpr sva::Virtual kStack{0x7ffe'0000'0800};
inline constexpr sva::Physical kRoot{0x10'0000};

// Where the kernel puts a new program's arguments, on FreeBSD.
inline constexpr sva::Virtual kCanaryEntry = kStack + 0x18;
inline constexpr sva::Virtual kStrings = kStack + 0x400;

class Machine final : private sva::Context, private sva::Programs, private sva::Keys {
 public:
  explicit Machine(bool denies = true, monitors::Os os = monitors::Os::kLinux);
  // Snapshots the policy, and carries on with a new one.
  void save_and_restore();

  // The program. A use gives nothing, or false, if it faults.
  std::optional<Word> load(sva::Virtual address);
  bool store(sva::Virtual address, Word value);
  bool fetch();
  void call(Word number, std::initializer_list<Word> arguments = {});
  void interrupt();

  // The kernel. These two go back to user mode.
  Word finish_call(Word result);
  void resume();
  sva::Physical new_frame();
  // A new frame of zeros, unless one is given.
  sva::Physical map(sva::Virtual page, std::optional<sva::Physical> frame = std::nullopt);
  sva::Physical frame_of(sva::Virtual address) const;
  // By the program's address, and by the frame's.
  Word get_user(sva::Virtual address);
  void put_user(sva::Virtual address, Word value, std::size_t size = sizeof(Word));
  Word peek(sva::Physical address);
  void poke(sva::Physical address, Word value);
  PageCopy copy_of(sva::Physical frame);
  void fill(sva::Physical frame, const PageCopy& contents);
  PageCopy swap_out(sva::Virtual page);
  void swap_in(sva::Virtual page, const PageCopy& contents);
  // Sets the registers for a handler, as Linux does, and writes its frame.
  void send_signal(Word number, sva::Virtual handler, sva::Virtual returns_to, Word depth = 0x608);

  const sva::CallConventions& conventions() const override { return *conventions_; }
  // Unseen by the policy.
  void write(sva::Physical address, std::span<const std::byte> data) override;

  // The rules that were violated since this was last asked.
  Names take_violations();
  bool holds_in_the_open(Word value) const;

  sva::ProgramListener* listener = nullptr;
  sva::ThreadRegisters now;
  sva::VectorRegisters vectors = {};
  sva::Physical space = kRoot;
  sva::ThreadName running{1};
  std::map<sva::Physical, std::map<sva::Virtual, sva::UserMapping>> tables;
  std::string last_detail;
  bool is_in_copy_routine = false;

 private:
  void start();
  std::optional<sva::Physical> translate(sva::Virtual address, sva::Access access,
                                         bool is_fetch = false);
  void access(sva::Physical address, std::span<std::byte> data, sva::Access access,
              std::optional<sva::Virtual> through = std::nullopt);

  const sva::Guest& guest() const override { return *guest_; }
  sva::Programs& programs() override { return *this; }
  bool record(const sva::Violation& violation) override;
  void add_probe(const sva::ProbeFilter& /*filter*/, ProbeFunction /*function*/,
                 void* /*owner*/) override {}
  // The policy uses none of the rest of a context.
  sva::Files& files() override { throw std::logic_error("unused"); }
  sva::Channels& channels() override { throw std::logic_error("unused"); }
  sva::Devices& devices() override { throw std::logic_error("unused"); }
  void watch(sva::PhysicalRange /*bytes*/, sva::Access /*access*/, Watcher /*watcher*/) override {}
  void watch(sva::FrameType /*type*/, sva::Access /*access*/, Watcher /*watcher*/) override {}
  void vet_mappings(std::function<sva::Verdict(sva::MappingUse&)> /*vetter*/) override {}
  void on_code_change(std::function<void(const sva::CodeRegion&, bool)> /*listener*/) override {}
  void probe_interrupts(InterruptProbe /*probe*/) override {}
  void watch_calls(std::function<sva::Verdict(sva::Call&)> /*watcher*/) override {}
  void watch_returns(std::function<void(const sva::Call&)> /*watcher*/) override {}
  sva::Table& table(std::string_view /*name*/, Names /*columns*/) override {
    throw std::logic_error("unused");
  }
  void leave_unarmed(std::string_view /*rule*/, std::string_view /*why*/) override {}

  void listen(sva::ProgramListener& given) override { listener = &given; }
  sva::ProgramListener* keeper() const override { return listener; }
  void follow_pages() override {}
  sva::PagingHabits habits() const override { return {is_freebsd_, is_freebsd_}; }
  bool runs_copy_routine() const override { return is_in_copy_routine; }
  const Names& chosen_paths() const override { return paths_; }
  void note_protected(std::string_view /*cause*/, const Names& /*paths*/) override {}
  std::array<std::byte, 32> secret() const override { return {std::byte{1}}; }
  // Its program is neither pinned nor signed.
  std::span<const std::byte> pin_of(const std::string& /*path*/) const override { return {}; }
  sva::Keys& keys() override { return *this; }
  std::optional<sva::ProgramKeys> open(std::span<const std::byte> /*manifest*/,
                                       std::span<const std::byte> /*envelope*/) override {
    return std::nullopt;
  }
  std::optional<sva::Key> derive(std::span<const std::byte> /*purpose*/) override {
    return std::nullopt;
  }
  std::vector<std::byte> lent_code() const override { return {}; }
  unsigned cpu() const override { return 0; }
  sva::Physical root() const override { return space; }
  sva::ThreadName thread() const override { return running; }
  bool runs_64_bit_code() const override { return true; }
  std::string program_path() const override { return paths_.front(); }
  sva::VirtualRange argument_bytes() const override { return {kStack + 0x400, 0x10}; }
  sva::ThreadRegisters registers() const override { return now; }
  void set_registers(const sva::ThreadRegisters& given) override { now = given; }
  sva::VectorRegisters vector_registers() const override { return vectors; }
  void save_thread(sva::ThreadRegisters& registers, sva::VectorRegisters& saved) override {
    registers = now;
    saved = std::exchange(vectors, {});
  }
  void load_thread(const sva::ThreadRegisters& registers,
                   const sva::VectorRegisters& saved) override {
    now = registers;
    vectors = saved;
  }
  void set_owner(unsigned /*cpu*/, sva::Owner owner) override { owner_ = owner; }
  std::optional<sva::UserMapping> mapping(sva::Physical root, sva::Virtual address) const override;
  std::span<const std::byte> contents(sva::Physical frame) const override;

  void guard(sva::Physical frame, Guard guard) override { guards_[frame] = guard; }
  void drop_guards() override { guards_.clear(); }
  void recheck(sva::Physical /*frame*/) override {}
  void recheck_all(sva::Privilege /*privilege*/) override {}

  bool denies_;
  bool is_freebsd_;
  const sva::Guest* guest_ = nullptr;
  monitors::FakeLinux linux_;
  std::unique_ptr<sva::CallConventions> conventions_;
  Names paths_ = {"/bin/program"};
  Names violations_;
  std::map<sva::Physical, PageCopy> memory_;
  std::map<sva::Physical, Guard> guards_;
  sva::Owner owner_ = sva::Owner::kNobody;
  std::unique_ptr<sva::Policy> policy_;
};

}  // namespace policies::ghost::test
