#include "emulator/boot/boot_memory.h"

#include <fmt/core.h>

#include <algorithm>

#include "cpu-model/check.h"
#include "emulator/input_error.h"

namespace emulator {
namespace {

std::uint64_t mebibytes(std::uint64_t bytes) {
  constexpr std::uint64_t kMebibyte = 1U << 20;
  return round_up(bytes, kMebibyte) / kMebibyte;
}

MemoryMapEntry entry(cpu::Physical first, cpu::Physical end, MemoryMapEntry::Type type) {
  return {first.value(), end - first, type};
}

}  // namespace

std::vector<MemoryMapEntry> BootMemory::map() const {
  std::vector<MemoryMapEntry> entries = {
      entry(cpu::Physical(0), kExtendedBiosDataAddress, MemoryMapEntry::kUsable),
      entry(kExtendedBiosDataAddress, kHighMemoryAddress, MemoryMapEntry::kReserved),
  };
  for (const PhysicalRange& range : memory_.ram().ranges()) {
    entries.push_back(
        entry(std::max(range.first, kHighMemoryAddress), range.end(), MemoryMapEntry::kUsable));
  }
  return entries;
}

void BootMemory::put(cpu::Physical address, ByteView bytes) {
  cpu::check(bytes.empty() || memory_.poke(address, bytes), "what the loader places lies in RAM");
}

void BootMemory::put_kernel(cpu::Physical address, ByteView bytes, std::uint64_t size) {
  if (address < kHighMemoryAddress || address.value() > Ram::kHoleStart ||
      size > Ram::kHoleStart - address.value()) {
    kernel().refuse(fmt::format("asks for {} bytes at {:#x}, but must lie between 1 MiB and 3 GiB",
                                size, address.value()));
  }
  if (address + size > low_end()) {
    kernel().refuse(fmt::format("needs at least {} MiB of memory, but the guest has {} MiB",
                                mebibytes((address + size).value()), low_end().value() >> 20));
  }
  put(address, bytes);
  kernel_end_ = std::max(kernel_end_, address + size);
}

PhysicalRange BootMemory::put_initrd(cpu::Physical limit) {
  return images_.initrd ? put_below(limit, *images_.initrd) : PhysicalRange{};
}

std::vector<PlacedModule> BootMemory::put_modules() {
  std::vector<PlacedModule> placed;
  cpu::Physical limit = low_end();
  const auto place = [&](const ImageFile& file, const std::string& arguments) {
    if (arguments.size() >= kModuleArgumentsSize || arguments.find('\0') != std::string::npos) {
      file.refuse(
          fmt::format("takes at most {} bytes of arguments, and no NUL", kModuleArgumentsSize - 1));
    }
    const cpu::Physical text = kModuleArgumentsAddress + placed.size() * kModuleArgumentsSize;
    put(text, text_bytes(arguments));
    placed.insert(placed.begin(), {put_below(limit, file), text});
    limit = placed.front().contents.first;
  };
  if (images_.initrd) {
    place(*images_.initrd, "");
  }
  for (auto module = images_.modules.rbegin(); module != images_.modules.rend(); ++module) {
    if (kernel_end_ + round_up(module->file.bytes().size(), cpu::kPageSize) > limit) {
      module->file.refuse(
          fmt::format("does not fit beside the kernel and the other modules in {} MiB of memory",
                      low_end().value() >> 20));
    }
    place(module->file, module->arguments);
  }
  return placed;
}

PhysicalRange BootMemory::put_below(cpu::Physical limit, const ImageFile& file) {
  const ByteView bytes = file.bytes();
  const std::uint64_t size = round_up(bytes.size(), cpu::kPageSize);
  const cpu::Physical end = std::min(limit, low_end()).page();
  if (kernel_end_ + size > end) {
    const std::uint64_t needed = mebibytes((kernel_end_ + size).value());
    file.refuse(
        end == low_end()
            ? fmt::format("and the kernel need at least {} MiB of memory, but the guest has {} MiB",
                          needed, end.value() >> 20)
            : fmt::format("is too large for this kernel, which needs it below {:#x}",
                          limit.value()));
  }
  put(end - size, bytes);
  return {end - size, bytes.size()};
}

cpu::Physical BootMemory::put_command_line(std::uint64_t longest) {
  const std::string& text = images_.command_line;
  longest = std::min(longest, kLongestCommandLine);
  if (text.size() > longest) {
    throw InputError(
        fmt::format("the kernel command line has {} bytes, but this kernel takes at most {}",
                    text.size(), longest));
  }
  if (text.find('\0') != std::string::npos) {
    throw InputError("the kernel command line contains a NUL byte");
  }
  put(kCommandLineAddress, text_bytes({text.c_str(), text.size() + 1}));
  return kCommandLineAddress;
}

}  // namespace emulator
