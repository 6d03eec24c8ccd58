// What stands behind Processors: the CPUs, their turns, and all that they share.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "cpu-model/bochs/parameters.h"
#include "cpu-model/core/code_cache.h"
#include "cpu-model/core/cpu.h"
#include "cpu-model/core/interrupt_probes.h"
#include "cpu-model/core/models.h"
#include "cpu-model/core/probe_set.h"
#include "cpu-model/escort.h"
#include "cpu-model/processors.h"

namespace cpu {

class Jit;
class WriteLog;

class Core {
 public:
  Core(const ProcessorOptions& options, Bus& bus, Clock& clock);
  ~Core();
  // For Bochs's globals.
  static Core& live();

  Processors::Stop run(Steps limit);
  void lower_limit(Steps limit);
  Steps position() const { return steps_of_others_ + running().icount; }
  // Ends the running CPU's turn after this step.
  void yield_turn();
  // Ends the dispatch in progress there, or after this step. The guest cannot tell.
  void stop_by(Steps position);
  void observe_steps(StepObserver* observer);
  // Ends the run, and abandons the step in progress if there is one.
  void give_up(std::string_view reason);

  void write_memory(const Requester& who, Physical address, std::span<const std::byte> data);
  void revoke_direct_access(Physical first, std::uint64_t size, bool writes_only);
  void visit(StateVisitor& visitor);

  std::span<const std::unique_ptr<Cpu>> cpus() const { return cpus_; }
  Cpu& running() const { return *running_; }
  Bus& bus() const { return bus_; }
  Clock& clock() const { return clock_; }
  Time now() const { return built_ ? clock_.now() : Time(0); }
  CodeCache& code() { return code_; }
  ProbeSet& probes() { return probes_; }
  InterruptProbes& interrupt_probes() { return interrupt_probes_; }
  Jit* jit() const { return jit_.get(); }
  Cache* cache() const { return cache_.get(); }
  Escort& escort() { return escort_; }
  const Model& model() const { return model_; }
  bx_list_c& bochs_state() { return bochs_state_; }
  std::uint64_t hot_threshold() const { return hot_threshold_; }

  // While set, it hears of each slow-path write before it happens.
  WriteLog* write_log = nullptr;

 private:
  bool pass_turn();

  Bus& bus_;
  Clock& clock_;
  const Model& model_;
  std::uint64_t hot_threshold_;
  bool built_ = false;
  bool dispatching_ = false;
  bx_list_c bochs_state_{nullptr, "cpus"};
  ProbeSet probes_;
  InterruptProbes interrupt_probes_;
  CodeCache code_;
  std::unique_ptr<Cache> cache_;
  Escort escort_{*this};
  std::vector<std::unique_ptr<Cpu>> cpus_;
  std::vector<BX_CPU_C*> bochs_cpus_;
  std::unique_ptr<Jit> jit_;
  StepObserver* observer_ = nullptr;

  CpuIndex turn_ = 0;
  Cpu* running_ = nullptr;  // whose turn it is
  Steps turn_ends_at_ = 0;
  Steps steps_of_others_ = 0;
  Steps limit_ = 0;
};

}  // namespace cpu
