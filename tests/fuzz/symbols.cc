// A kernel's symbols and types, from its memory or from a file.
#include <algorithm>
#include <array>

#include "cpu-model/check.h"
#include "monitors/inspection.h"
#include "monitors/linux-guest/kallsyms.h"
#include "monitors/symbols/btf_types.h"
#include "monitors/symbols/ctf_types.h"
#include "monitors/symbols/symbol_file.h"
#include "policies/registry.h"
#include "tests/fuzz/target.h"
#include "tests/monitors/fake_linux.h"
#include "tests/monitors/kernel_tables.h"

namespace fuzz {
namespace {

using monitors::FakeLinux;

constexpr std::uint64_t kKernelBase = 0xffff'ffff'8100'0000;
constexpr monitors::linux_guest::Anchor kAnchor = {"entry", sva::Virtual(kKernelBase + 0x80)};

Seeds kallsyms_seeds() {
  Seeds seeds;
  for (const monitors::KallsymsFormat format :
       {monitors::KallsymsFormat{},
        {.order_before_tokens = true},
        {.offsets_last = true, .absolute_per_cpu = false}}) {
    seeds.push_back(monitors::make_kallsyms(
        {{"entry", kAnchor.address.value()}, {std::string(300, 'x'), kKernelBase}}, kKernelBase,
        format));
  }
  return seeds;
}

bool take_kallsyms(ByteView input) {
  const auto table = monitors::linux_guest::find_kallsyms(input, kAnchor);
  if (!table) return false;
  cpu::check(!table->name_of(kAnchor.address).empty(), "the anchor has a name");
  return true;
}

bool has_answers(const monitors::Types* types) {
  if (types == nullptr) return false;
  const std::array answers = {types->field("task_struct", "se.vruntime").has_value(),
                              types->field("task_struct", "comm").has_value(),
                              types->field("mm_struct", "pgd").has_value(),
                              types->field("module", "mem").has_value(),
                              types->size_of("module_memory").has_value(),
                              types->enumerator("system_states", "SYSTEM_RUNNING").has_value(),
                              types->field("proc", "started.fraction").has_value(),
                              types->field("proc", "p_comm").has_value(),
                              types->size_of("proc").has_value(),
                              types->enumerator("state", "kZombie").has_value(),
                              types->field("driver_state", "second").has_value()};
  return std::ranges::count(answers, true) != 0;
}

Seeds ctf_seeds() {
  return {monitors::make_ctf(2, false), monitors::make_ctf(3, false), monitors::make_ctf(3, true)};
}

Seeds symbol_file_seeds() {
  return {contents_of("tests/monitors/fixtures/mini_freebsd"),
          contents_of("tests/monitors/fixtures/mini_linux"),
          contents_of("tests/monitors/fixtures/driver.ko")};
}

bool take_symbol_file(ByteView input) {
  const monitors::SymbolFile file(as_file(input));
  for (const monitors::Symbol& symbol : file.symbols().all()) file.source_of(symbol.address);
  return has_answers(file.types());
}

// What the adapter reads of the miniature Linux, but for its symbols' names. An input is the
// contents of these, end to end.
struct Stretch {
  std::uint64_t offset;
  std::size_t size;
};
constexpr std::array<Stretch, 8> kStretches = {{
    {FakeLinux::kBtf, 0x400},
    {FakeLinux::kKallsyms, 0x20},
    {FakeLinux::kKallsyms + 0x960, 0xc0},
    {FakeLinux::kBanner, 0x30},
    {FakeLinux::kSystemCalls, 0x20},
    {FakeLinux::kSiteTables, 0x20},
    {FakeLinux::kModuleList, 8},
    {FakeLinux::kPerCpu, FakeLinux::kNamingEnd - FakeLinux::kPerCpu},
}};

// The first byte chooses the release.
Seeds linux_seeds() {
  Seeds seeds;
  for (const bool like_6_12 : {false, true}) {
    const FakeLinux guest({}, {.like_6_12 = like_6_12});
    Bytes& seed = seeds.emplace_back(1, std::byte{like_6_12});
    for (const auto [offset, size] : kStretches) {
      const cpu::Physical place(FakeLinux::frame(offset).value());
      emulator::append(seed, guest.hardware->memory().view(place, size));
    }
  }
  return seeds;
}

bool take_linux(ByteView input) {
  if (input.empty()) return false;
  FakeLinux guest({.policies = {policies::find("mmu").value(), policies::find("cfi").value()}},
                  {.like_6_12 = input.front() != std::byte{0}});
  input = input.subspan(1);
  for (const auto [offset, size] : kStretches) {
    const ByteView part = input.first(std::min(size, input.size()));
    guest.hardware->memory().poke(cpu::Physical(FakeLinux::frame(offset).value()), part);
    input = input.subspan(part.size());
  }
  guest.boot();
  guest.call(FakeLinux::kLoader, {});
  guest.call(FakeLinux::kNotifyComing, {FakeLinux::at(FakeLinux::kNotifiers).value(), 1, 2,
                                        FakeLinux::at(FakeLinux::kModule).value()});
  guest.hardware->execute(FakeLinux::kModuleCode + 0x44);
  guest.store(FakeLinux::at(FakeLinux::kFunction), FakeLinux::frame(FakeLinux::kFunction), 8);

  const monitors::Inspection inspection = guest.monitor->inspection();
  inspection.lookup("work");
  return guest.monitor->finish().violations != 0 && inspection.process_on(0) &&
         !inspection.name_of(FakeLinux::kModuleCode + 0x44).empty();
}

}  // namespace

std::vector<Target> symbol_targets() {
  return {{"kallsyms", 4000, kallsyms_seeds, take_kallsyms},
          {"btf", 20'000, [] { return Seeds{monitors::make_btf(false), monitors::make_btf(true)}; },
           [](ByteView input) { return has_answers(monitors::parse_btf(input).get()); }},
          {"ctf", 20'000, ctf_seeds,
           [](ByteView input) { return has_answers(monitors::parse_ctf(input).get()); }},
          {"symbol-file", 2000, symbol_file_seeds, take_symbol_file},
          {"linux", 300, linux_seeds, take_linux}};
}

}  // namespace fuzz
