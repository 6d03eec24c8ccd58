// What an adapter for one operating system provides: the facts of sva::Guest, and the two moments
// that the monitor acts on. An adapter learns through probes and watches, so what it knows, and
// when, follows from the guest's execution alone.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "monitors/address_space.h"
#include "monitors/frames/code_patches.h"
#include "monitors/frames/kernel_map.h"
#include "monitors/frames/page_tables.h"
#include "monitors/hardware.h"
#include "monitors/kernel.h"
#include "monitors/symbols/elf_symbols.h"
#include "sva/policy.h"

namespace sva {
struct Measurement;
}

namespace monitors {

class FileMonitor;
class ProgramOs;

struct GuestEvents {
  // The trusted boot is over, and policies may arm.
  std::function<void()> booted;
  // The kernel has given up, and has had its say on the console.
  std::function<void()> panicked;
  // A policy has a row for the log.
  std::function<void(const sva::Measurement&, std::string_view verdict)> measured = nullptr;
};

struct LoadedModule : sva::Module {
  sva::Virtual descriptor;  // the kernel's own structure for it
};

// A place in a module. `symbol` is the nearest below it.
struct ModulePlace {
  std::string module;
  std::optional<Symbol> symbol;
};

// What the policy that keeps ghost memory tells the others. Asking changes nothing.
struct GhostFrames {
  std::function<bool(sva::Physical)> contains = nullptr;
  std::function<bool(const sva::MemoryAccess&)> is_granted = nullptr;
};

class GuestOs : public sva::Guest {
 public:
  // Both must outlive the adapter.
  GuestOs(Hardware& hardware, const Kernel& kernel);

  virtual bool has_booted() const = 0;
  // Finishes the sentence "The policy could not arm: ...".
  virtual std::string why_not_booted() const;
  // Loading raises no event, and keeps the hooks that it can, since a new probe costs compiled
  // code.
  void visit(sva::StateVisitor& visitor);

  // At the end of the trusted boot, before any policy arms.
  void note_entry_tables();

  // From the first byte of the kernel's file to the last of its data.
  virtual sva::VirtualRange image() const = 0;
  // These three read the live guest, and are bounded whatever it holds.
  virtual std::optional<sva::Process> process_on(cpu::CpuIndex cpu) const = 0;
  virtual std::vector<LoadedModule> loaded_modules() const = 0;
  virtual std::optional<ElfSymbols> symbols_of(const LoadedModule& module) const = 0;

  // May throw sva::CannotArm. The result must not outlive the adapter.
  virtual std::unique_ptr<ProgramOs> program_os() const;
  // May throw sva::CannotArm.
  virtual FileMonitor& files();

  const Kernel& kernel() const { return kernel_; }
  KernelMap& map() { return map_; }
  const KernelMap& map() const { return map_; }
  bool may_have_ghosts() const { return static_cast<bool>(ghost_frames_.contains); }
  bool is_ghost(sva::Physical address) const {
    return may_have_ghosts() && ghost_frames_.contains(address);
  }
  void set_ghost_frames(GhostFrames frames) { ghost_frames_ = std::move(frames); }
  PageTables& page_tables() { return page_tables_; }
  CodePatches& patches() { return patches_; }
  const CodePatches& patches() const { return patches_; }
  // With the kernel's half in view. Never that of a nested guest.
  AddressSpace address_space(const cpu::Registers& registers) const;
  AddressSpace address_space(cpu::CpuIndex cpu) const {
    return address_space(hardware_.registers(cpu));
  }
  AddressSpace address_space() const { return address_space(hardware_.running()); }
  std::optional<ModulePlace> place_in_module(sva::Virtual address) const;

  std::optional<sva::Virtual> symbol(std::string_view name) const final;
  std::optional<std::uint64_t> field_offset(std::string_view structure,
                                            std::string_view field) const final;
  std::optional<std::uint64_t> field_size(std::string_view structure,
                                          std::string_view field) const final;
  void require(sva::Knowledge knowledge) const final;
  sva::SystemCallTable system_call_table() const final;
  sva::VirtualRange interrupt_table() const final;
  // By default all CPUs have the same.
  std::optional<sva::VirtualRange> own_interrupt_table(std::uint32_t cpu) const override;
  std::optional<std::uint64_t> own_msr(std::uint32_t cpu, std::uint32_t number) const override;
  sva::FrameType frame_type(sva::Physical address) const final;
  std::vector<sva::CodeRegion> code_regions() const final;
  std::optional<sva::Physical> trusted_frame(sva::Virtual address) const final;
  std::optional<sva::Virtual> trusted_address(sva::Physical address) const final;
  bool is_root_table(sva::Physical frame) const final;
  bool is_granted(const sva::MemoryAccess& access) const final;
  // By default a kernel changes neither.
  bool is_honest_gate(unsigned vector, const sva::Gate& before,
                      const sva::Gate& after) const override;
  bool may_clear_write_protection(sva::Virtual instruction) const override;
  sva::ControlRegisters control_registers() const final;
  std::optional<std::uint64_t> msr(std::uint32_t number) const final;
  std::optional<sva::Physical> translate(sva::Virtual address) const final;
  bool read(sva::Virtual address, std::span<std::byte> data) const final;
  bool read(sva::Physical address, std::span<std::byte> data) const final;
  using sva::Guest::read;
  std::optional<std::string> read_text(sva::Virtual address, std::size_t most) const final;
  std::optional<sva::Process> current_process() const final;
  std::optional<sva::Virtual> current_thread() const final;
  std::vector<sva::Module> modules() const final;
  std::string name_of(sva::Virtual address) const final;
  const sva::ControlFlow& control_flow() const override;

 protected:
  // A top-level page table that maps all of the kernel.
  virtual std::optional<sva::Physical> kernel_root() const = 0;

  virtual std::optional<sva::Virtual> thread_of(const cpu::Registers& /*registers*/) const {
    return std::nullopt;
  }

  // May throw sva::CannotArm.
  virtual sva::SystemCallTable find_system_calls() const = 0;
  virtual void visit_own(sva::StateVisitor& visitor) = 0;

  Hardware& hardware() const { return hardware_; }
  // If `learning` throws sva::CannotArm, `require` will throw the same.
  void learn(sva::Knowledge knowledge, const std::function<void()>& learning);
  void lack(sva::Knowledge knowledge, std::string_view why);
  // Throws sva::CannotArm if the map will not have it.
  void add_to_map(Region region);
  // Makes `trusted_frame` know these pages as they are mapped now. May throw sva::CannotArm.
  void trust_pages(sva::VirtualRange bytes);

 private:
  Hardware& hardware_;
  const Kernel& kernel_;
  KernelMap map_;
  PageTables page_tables_;
  CodePatches patches_;
  GhostFrames ghost_frames_;
  KernelMap::Subscription forgetting_;
  struct TablePage {
    sva::Virtual address;
    sva::Physical frame;
  };
  sva::SystemCallTable system_calls_;
  sva::VirtualRange interrupt_table_;
  std::vector<TablePage> table_pages_;
  // By Knowledge: why it is missing, or nothing.
  std::array<std::vector<char>, static_cast<std::size_t>(sva::Knowledge::kEntryPoints) + 1> gaps_;
};

// A kernel reaches it through GS. SWAPGS puts it there, but not in an entry's first instruction.
sva::Virtual per_cpu_area(const cpu::Registers& registers);

}  // namespace monitors
