// Reads FreeBSD's processes and modules. The kernel keeps the offsets of their fields in constants,
// for debuggers, so no types are needed. The structures are hostile: the guest can falsify a name,
// but cannot make a search run long.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "monitors/guest_os.h"

namespace monitors::freebsd_guest {

class Structures {
 public:
  // During the trusted boot.
  Structures(const Kernel& kernel, const PhysicalMemory& memory);

  std::optional<sva::Process> current_process(const AddressSpace& space,
                                              const cpu::Registers& registers) const;
  std::vector<LoadedModule> modules(const AddressSpace& space) const;
  LoadedModule describe(const AddressSpace& space, sva::Virtual file) const;
  static std::optional<ElfSymbols> symbols_of(const AddressSpace& space, sva::Virtual module);

  void visit(sva::StateVisitor& visitor) { visitor.field("layout", layout_); }

 private:
  // Zero where the kernel does not say.
  struct Layout {
    std::uint32_t pid, process_name;              // in struct proc
    std::uint32_t address, file_name, next_file;  // in struct linker_file
  };

  Layout layout_;
  std::optional<sva::Virtual> files_;
};

}  // namespace monitors::freebsd_guest
