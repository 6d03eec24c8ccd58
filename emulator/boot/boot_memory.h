// Guest memory as the boot protocols share it: where things go, and the map that the kernel is
// given.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cpu-model/address.h"
#include "emulator/boot/image_file.h"
#include "emulator/bytes.h"
#include "emulator/memory/gate.h"

namespace emulator {

inline constexpr cpu::Physical kBootGdtAddress{0x6000};
inline constexpr cpu::Physical kBootInfoAddress{0x7000};  // the protocol's own structure
inline constexpr cpu::Physical kModuleListAddress{0x8000};
inline constexpr cpu::Physical kMemoryMapAddress{0x9000};
inline constexpr cpu::Physical kLoaderNameAddress{0xa000};
inline constexpr cpu::Physical kCommandLineAddress{0x20000};
inline constexpr cpu::Physical kModuleArgumentsAddress{0x30000};
inline constexpr cpu::Physical kExtendedBiosDataAddress{0x9fc00};
inline constexpr cpu::Physical kAcpiTablesAddress{0xe0000};
inline constexpr cpu::Physical kHighMemoryAddress{0x100000};

inline constexpr std::uint64_t kLongestCommandLine = 0xffff;
inline constexpr std::uint64_t kModuleArgumentsSize = 0x1000;  // for each, with its NUL
inline constexpr std::size_t kMostModules = 32;

// An entry of the E820 map, as Linux and Multiboot lay it out.
struct [[gnu::packed]] MemoryMapEntry {
  enum Type : std::uint32_t { kUsable = 1, kReserved = 2 };

  std::uint64_t address;
  std::uint64_t size;
  Type type;
};

struct BootImages {
  struct Module {
    ImageFile file;
    std::string arguments;
  };

  ImageFile kernel;
  std::optional<ImageFile> initrd;
  std::string command_line;
  std::vector<Module> modules = {};
};

struct PlacedModule {
  PhysicalRange contents;
  cpu::Physical arguments;
};

// Whatever does not fit throws InputError.
class BootMemory {
 public:
  BootMemory(MemoryGate& memory, const BootImages& images) : memory_(memory), images_(images) {}

  const ImageFile& kernel() const { return images_.kernel; }
  bool has_modules() const { return !images_.modules.empty(); }
  std::vector<MemoryMapEntry> map() const;
  // The end of the RAM below 4 GiB.
  cpu::Physical low_end() const { return memory_.ram().ranges().front().end(); }

  // For the loader's own structures, at the addresses above.
  void put(cpu::Physical address, ByteView bytes);
  // Claims `size` bytes, which start with `bytes` and go on with zeros.
  void put_kernel(cpu::Physical address, ByteView bytes, std::uint64_t size);
  // As high as it fits below `limit`, once the kernel is in place. Empty if there is no initrd.
  PhysicalRange put_initrd(cpu::Physical limit);
  // The same for the modules, with the initrd as the last.
  std::vector<PlacedModule> put_modules();
  cpu::Physical put_command_line(std::uint64_t longest);

 private:
  PhysicalRange put_below(cpu::Physical limit, const ImageFile& file);

  MemoryGate& memory_;
  const BootImages& images_;
  cpu::Physical kernel_end_ = kHighMemoryAddress;
};

}  // namespace emulator
