// The guest as it stands, put into words. Looking changes nothing, and is safe in mid-step.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/machine.h"
#include "monitors/inspection.h"
#include "monitors/monitor.h"
#include "tools/debugger/disassembler.h"
#include "tools/debugger/document.h"
#include "tools/debugger/page_walk.h"

namespace tools::debugger {

std::string hex(sva::Virtual address);
std::string hex(sva::Physical address);

class GuestView final : public monitors::PhysicalMemory {
 public:
  GuestView(emulator::Machine& machine, const monitors::Monitor& monitor)
      : machine_(machine), monitor_(monitor) {}

  emulator::Machine& machine() const { return machine_; }
  cpu::Processors& processors() const { return machine_.processors(); }
  monitors::Inspection inspection() const { return monitor_.inspection(); }
  // In a VMX guest it maps nothing, since the guest's physical addresses need not be the machine's.
  monitors::AddressSpace space(cpu::CpuIndex cpu) const;
  bool read(sva::Physical address, std::span<std::byte> data) const override;

  // "function+0x12 [module]", or else the number.
  std::string name_of(sva::Virtual address) const;
  // "file.c:12", or empty.
  std::string source_of(sva::Virtual address) const;
  // "CPU 0, in insmod (pid 80)"
  std::string whereabouts(cpu::CpuIndex cpu) const;
  // A number, a symbol, or a symbol plus a number. Throws InputError.
  sva::Virtual resolve(std::string_view text) const;
  // The RAM behind a range, a page at a time. Empty unless all of it is mapped to RAM.
  std::vector<sva::PhysicalRange> frames_of(cpu::CpuIndex cpu, sva::VirtualRange range) const;

  Disassembled instruction_at(cpu::CpuIndex cpu, sva::Virtual address) const;
  Disassembled next_instruction(cpu::CpuIndex cpu) const;
  PageWalk walk(cpu::CpuIndex cpu, sva::Virtual address) const;

  Row code_row(const Disassembled& instruction) const;
  std::vector<Row> register_rows(cpu::CpuIndex cpu) const;
  std::vector<Row> backtrace_rows(cpu::CpuIndex cpu) const;
  // The walk and the frame at its end.
  Document mapping_of(cpu::CpuIndex cpu, sva::Virtual address) const;
  // "Physical address 0x1234 holds kernel code: function+0x12."
  std::string describe_frame(sva::Physical address) const;

 private:
  emulator::Machine& machine_;
  const monitors::Monitor& monitor_;
};

}  // namespace tools::debugger
