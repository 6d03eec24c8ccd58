#include "tools/bench/suite/store_probe.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "emulator/input_error.h"
#include "tools/bench/statistics.h"
#include "tools/bench/suite/heat.h"
#include "tools/files.h"
#include "tools/own-policies/compiler.h"
#include "tools/text.h"

namespace tools::suite {
namespace {

constexpr std::string_view kPolicy = R"(#include <sva/policy.h>
#include <cstdio>

struct CountStores final : sva::Policy {
  ~CountStores() override { std::fprintf(stderr, "stores: %lu\n", count); }
  void arm(sva::Context& context) override {
    context.probe<&CountStores::on_store>(
        {.instruction_class = sva::InstructionClass::kStore, .privilege = sva::Privilege::kKernel},
        *this);
  }
  sva::Verdict on_store(const sva::Instruction&) {
    ++count;
    return sva::Verdict::allow();
  }
  unsigned long count = 0;
};
SVA_POLICY(CountStores, .name = "count-stores")
)";

// Debian 12 does not ship QEMU's header, so this declares what it uses of the plugin interface.
constexpr std::string_view kPlugin = R"(#include <dlfcn.h>
#include <cstdio>

extern "C" {
using Number = unsigned long;
void qemu_plugin_register_vcpu_tb_trans_cb(Number, void (*)(Number, void*));
void qemu_plugin_register_atexit_cb(Number, void (*)(Number, void*), void*);
void qemu_plugin_register_vcpu_mem_cb(void*, void (*)(unsigned, unsigned, Number, void*), int, int,
                                      void*);
Number qemu_plugin_tb_vaddr(void*);
Number qemu_plugin_tb_n_insns(void*);
void* qemu_plugin_tb_get_insn(void*, Number);

int qemu_plugin_version = dlsym(RTLD_DEFAULT, "qemu_plugin_scoreboard_new") ? 2 : 1;
static Number count;
static bool has_kernel, has_booted;

static void on_store(unsigned, unsigned, Number, void*) { ++count; }

// As the policy does, it starts at the first program.
static void on_block(Number, void* block) {
  const Number address = qemu_plugin_tb_vaddr(block);
  if (address >> 63 == 0) {
    if (has_kernel && !has_booted && address >= 0x400000) has_booted = true, count = 0;
    return;
  }
  has_kernel = true;
  // Asked for writes, QEMU 7.2 calls back at reads too; asked for reads, it does at writes only.
  const int no_registers = 0, writes = qemu_plugin_version == 1 ? 1 : 2;
  for (Number n = 0; n < qemu_plugin_tb_n_insns(block); ++n) {
    qemu_plugin_register_vcpu_mem_cb(qemu_plugin_tb_get_insn(block, n), on_store, no_registers,
                                     writes, nullptr);
  }
}

int qemu_plugin_install(Number id, const void*, int, char**) {
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_block);
  qemu_plugin_register_atexit_cb(
      id, [](Number, void*) { std::fprintf(stderr, "stores: %lu\n", count); }, nullptr);
  return 0;
}
}
)";

// Those that spend their time in the kernel.
constexpr std::array<std::string_view, 7> kWorkloads = {
    "null-call", "open-close", "signal", "select", "create-delete", "page-fault", "fork"};
constexpr std::string_view kRow = "{:<15}{:<22}{:<22}{}\n";

enum Place : std::uint8_t { kQemu, kQemuCounting, kOurs, kOursCounting };
using Heat = std::vector<Result>;

std::vector<Contender> contenders_in(const ScratchFolder& folder) {
  const Contender qemu = {.name = "qemu", .program = Contender::Program::kQemu};
  if (const std::string remedy = absence(qemu); !remedy.empty()) {
    throw emulator::InputError("store-probe needs QEMU: " + remedy);
  }
  write_file(folder / "count_stores.cc", kPolicy);
  write_file(folder / "plugin.cc", kPlugin);
  if (!run_compiler({"-O2", "-fPIC", "-shared", "-fuse-ld=lld", folder / "plugin.cc", "-o",
                     folder / "plugin.so"})) {
    throw std::runtime_error("the plugin for QEMU does not compile");
  }
  return {
      qemu,
      {.name = "callback", .program = qemu.program, .options = {"-plugin", folder / "plugin.so"}},
      {.name = "no-policy", .is_warm = true, .options = {"--policy", "none"}},
      {.name = "probe", .is_warm = true, .options = {"--policy", folder / "count_stores.cc"}}};
}

double added_seconds(const Heat& heat, Place counting, const std::vector<std::string>& workloads) {
  double added = 0;
  for (const std::string& name : workloads) {
    added += (heat[counting].times.at(name) - heat[counting - 1].times.at(name)).host.count();
  }
  return added;
}

std::string row(const std::string& label, const std::vector<Heat>& heats,
                const std::vector<std::string>& workloads) {
  std::vector<double> theirs;
  std::vector<double> ours;
  std::vector<double> ratios;
  for (const Heat& heat : heats) {
    theirs.push_back(added_seconds(heat, kQemuCounting, workloads));
    ours.push_back(added_seconds(heat, kOursCounting, workloads));
    ratios.push_back(ours.back() / theirs.back());
  }
  return fmt::format(kRow, label, spread(theirs, " s"), spread(ours, " s"), spread(ratios, ""));
}

std::string stores_in(const Result& result) {
  constexpr std::string_view kMark = "stores: ";
  const std::size_t at = result.messages.rfind(kMark);
  if (at == std::string::npos) throw std::runtime_error("a contender gave no count of stores");
  return with_commas(std::stoull(result.messages.substr(at + kMark.size())));
}

}  // namespace

std::string store_probe_table(double scale, std::uint64_t repeats) {
  const ScratchFolder folder;
  const std::vector<Contender> contenders = contenders_in(folder);
  std::vector<Workload> workloads = built_in_workloads();
  std::erase_if(workloads, [](const Workload& workload) {
    return std::ranges::count(kWorkloads, workload.name) == 0;
  });
  // QEMU lacks PCID, so with mitigations the two kernels would do different work.
  const Guest guest = told_to_run(stock_guest(), workloads, Mitigations::kOff, scale);

  HeatRules rules = {.label = "filling caches", .timeout = Seconds(600), .caches = folder.path()};
  run_heat(std::span(contenders).subspan(kOurs), guest, rules);
  std::vector<Heat> heats;
  for (rules.seed = 1; rules.seed <= repeats; ++rules.seed) {
    rules.label = fmt::format("{} of {}", rules.seed, repeats);
    heats.push_back(run_heat(contenders, guest, rules));
  }

  std::string table =
      fmt::format(kRow, "workload", "QEMU's callback adds", "the probe adds", "ratio");
  for (const std::string& name : guest.workloads) table += row(name, heats, {name});
  return table + row("all", heats, guest.workloads) +
         fmt::format(
             "\nMedian (lowest-highest) of {} at scale {:g}. In the first, the callback "
             "counted {} stores and the probe {}.\n",
             counted(repeats, "repeat"), scale, stores_in(heats[0][kQemuCounting]),
             stores_in(heats[0][kOursCounting]));
}

}  // namespace tools::suite
