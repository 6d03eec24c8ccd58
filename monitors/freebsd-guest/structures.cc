#include "monitors/freebsd-guest/structures.h"

#include <utility>

namespace monitors::freebsd_guest {
namespace {

constexpr std::uint64_t kWord = sizeof(std::uint64_t);
// A per-CPU area starts with its thread, and a thread with its lock and its process.
constexpr std::uint64_t kProcessInThread = kWord;
constexpr std::size_t kMaxProcessName = 20;
constexpr std::size_t kMaxFileName = 128;
constexpr unsigned kMaxModules = 4096;
// The linker's own part of a module's structure ends within this.
constexpr std::uint64_t kSearchedFileSize = 512;

std::uint32_t constant(const Kernel& kernel, const PhysicalMemory& memory, std::string_view name) {
  std::uint32_t value = 0;
  const auto address = kernel.symbols().find(name);
  return address && memory.read(kernel.physical(*address),
                                std::as_writable_bytes(std::span(&value, 1)))
             ? value
             : 0;
}

}  // namespace

Structures::Structures(const Kernel& kernel, const PhysicalMemory& memory)
    : layout_{.pid = constant(kernel, memory, "proc_off_p_pid"),
              .process_name = constant(kernel, memory, "proc_off_p_comm"),
              .address = constant(kernel, memory, "kld_off_address"),
              .file_name = constant(kernel, memory, "kld_off_filename"),
              .next_file = constant(kernel, memory, "kld_off_next")},
      files_(kernel.symbols().find("linker_files")) {}

std::optional<sva::Process> Structures::current_process(const AddressSpace& space,
                                                        const cpu::Registers& registers) const {
  const auto thread = space.read<sva::Virtual>(per_cpu_area(registers));
  const auto process = thread ? space.read<sva::Virtual>(*thread + kProcessInThread) : std::nullopt;
  if (!process || layout_.pid == 0 || layout_.process_name == 0) {
    return std::nullopt;
  }
  const auto pid = space.read<std::int32_t>(*process + layout_.pid);
  auto name = space.read_text(*process + layout_.process_name, kMaxProcessName);
  if (!pid || !name) {
    return std::nullopt;
  }
  return sva::Process{.pid = *pid, .name = std::move(*name)};
}

std::vector<LoadedModule> Structures::modules(const AddressSpace& space) const {
  std::vector<LoadedModule> found;
  if (!files_ || layout_.address == 0 || layout_.file_name == 0 || layout_.next_file == 0) {
    return found;
  }
  const auto follow = [&space](sva::Virtual pointer) {
    return space.read<sva::Virtual>(pointer).value_or(sva::Virtual());
  };
  // The first file is the kernel.
  for (sva::Virtual file = follow(follow(*files_) + layout_.next_file);
       in_upper_half(file) && found.size() < kMaxModules; file = follow(file + layout_.next_file)) {
    found.push_back(describe(space, file));
  }
  return found;
}

LoadedModule Structures::describe(const AddressSpace& space, sva::Virtual file) const {
  const auto text = space.read<sva::Virtual>(file + layout_.file_name).value_or(sva::Virtual());
  std::string name = space.read_text(text, kMaxFileName).value_or("?");
  if (name.ends_with(".ko")) {
    name.erase(name.rfind('.'));
  }
  // Its size follows its address.
  const auto region = space.read<sva::VirtualRange>(file + layout_.address);
  return {{.name = std::move(name), .regions = {region.value_or(sva::VirtualRange())}}, file};
}

std::optional<ElfSymbols> Structures::symbols_of(const AddressSpace& space, sva::Virtual module) {
  for (std::uint64_t offset = 0; offset < kSearchedFileSize; offset += kWord) {
    const auto table = space.read<ElfSymbols>(module + offset);
    if (table && table->padding == 0 && table->is_plausible(space)) {
      return table;
    }
  }
  return std::nullopt;
}

}  // namespace monitors::freebsd_guest
