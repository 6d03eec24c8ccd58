// What an adapter for one operating system provides: the facts of sva::Guest, and the two moments
// that the monitor acts on. An adapter learns through probes and watches, so what it knows, and
// when, follows from the guest's execution alone.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "monitors/address_space.h"
#include "monitors/hardware.h"
#include "monitors/kernel.h"
#include "monitors/symbols/elf_symbols.h"
#include "sva/policy.h"

namespace monitors {

struct GuestEvents {
  // The trusted boot is over, and policies may arm.
  std::function<void()> booted;
  // The kernel has given up, and has had its say on the console.
  std::function<void()> panicked;
};

struct LoadedModule : sva::Module {
  sva::Virtual descriptor;  // the kernel's own structure for it
};

// A place in a module. `symbol` is the nearest below it.
struct ModulePlace {
  std::string module;
  std::optional<Symbol> symbol;
};

class GuestOs : public sva::Guest {
 public:
  // Both must outlive the adapter.
  GuestOs(Hardware& hardware, const Kernel& kernel) : hardware_(hardware), kernel_(kernel) {}

  virtual bool has_booted() const = 0;
  // Finishes the sentence "The policy could not arm: ...".
  virtual std::string why_not_booted() const;
  // Loading raises no event, and keeps the hooks that it can, since a new probe costs compiled
  // code.
  virtual void visit(sva::StateVisitor& visitor) = 0;

  // From the first byte of the kernel's file to the last of its data.
  virtual sva::VirtualRange image() const = 0;
  // These three read the live guest, and are bounded whatever it holds.
  virtual std::optional<sva::Process> process_on(cpu::CpuIndex cpu) const = 0;
  virtual std::vector<LoadedModule> loaded_modules() const = 0;
  virtual std::optional<ElfSymbols> symbols_of(const LoadedModule& module) const = 0;

  const Kernel& kernel() const { return kernel_; }
  // With the kernel's half in view.
  AddressSpace address_space(cpu::CpuIndex cpu) const;
  AddressSpace address_space() const { return address_space(hardware_.running()); }
  std::optional<ModulePlace> place_in_module(sva::Virtual address) const;

  std::optional<sva::Virtual> symbol(std::string_view name) const final;
  std::optional<std::uint64_t> field_offset(std::string_view structure,
                                            std::string_view field) const final;
  std::optional<sva::Physical> translate(sva::Virtual address) const final;
  bool read(sva::Virtual address, std::span<std::byte> data) const final;
  bool read(sva::Physical address, std::span<std::byte> data) const final;
  using sva::Guest::read;
  std::optional<sva::Process> current_process() const final;
  std::vector<sva::Module> modules() const final;
  std::string name_of(sva::Virtual address) const final;

 protected:
  // A top-level page table that maps all of the kernel.
  virtual std::optional<sva::Physical> kernel_root() const = 0;

  Hardware& hardware() const { return hardware_; }

 private:
  Hardware& hardware_;
  const Kernel& kernel_;
};

// A kernel reaches it through GS. SWAPGS puts it there, but not in an entry's first instruction.
sva::Virtual per_cpu_area(const cpu::Registers& registers);

}  // namespace monitors
