#include "tests/cpu-model/test_machine.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "cpu-model/check.h"

// The way from flat protected mode to 64-bit mode, with ESI holding RIP, EDI the code selector and
// EBP the stack selector. It runs at kStartup, and the numbers in it are the constants below.
asm(R"(
  .section .rodata
  .code32
test_machine_startup:
  mov $0x40620, %eax  # OSXSAVE, OSXMMEXCPT, OSFXSR, PAE
  mov %eax, %cr4
  mov $0x10000, %eax
  mov %eax, %cr3
  mov $0xc0000080, %ecx
  mov $0x900, %eax  # NXE, LME
  xor %edx, %edx
  wrmsr
  mov $0x80010033, %eax
  mov %eax, %cr0
  ljmp $0x08, $0x5000 + (1f - test_machine_startup)
  .code64
1:
  xor %ecx, %ecx
  mov $7, %eax
  xsetbv
  lidt 0x1100
  andb $0xfd, 0x1035  # the TSS is busy after an earlier start
  mov $0x30, %ax
  ltr %ax
  mov $0x8000, %esp
  push %rbp
  push $0x400000
  push $2
  push %rdi
  push %rsi
  .irp r, eax, ecx, edx, ebx, ebp, esi, edi, r8d, r9d, r10d, r11d, r12d, r13d, r14d, r15d
  xor %\r, %\r
  .endr
  iretq
test_machine_startup_end:
  .text
)");
extern "C" const std::uint8_t test_machine_startup;
extern "C" const std::uint8_t test_machine_startup_end;

namespace cpu::test {
namespace {

constexpr std::uint64_t kGdt = 0x1000;
constexpr std::uint64_t kIdtPointer = 0x1100;
constexpr std::uint64_t kTss = 0x1200;
constexpr std::uint64_t kIdt = 0x2000;
constexpr std::uint64_t kHalts = 0x3000;  // one for each vector
constexpr std::uint64_t kStartup = 0x5000;
constexpr std::uint64_t kFaultStack = 0x9000;
constexpr std::uint64_t kTopTable = 0x10000;
constexpr std::uint64_t kLeafTables = 0x13000;
constexpr std::uint64_t kPresentWritableUser = 7;
constexpr unsigned kVectors = 256;
constexpr std::uint8_t kHalt = 0xf4;

class Recorder : public StateVisitor {
 public:
  bool loading() const override { return false; }
  void bytes(std::string_view name, std::span<std::byte> data) override {
    const auto* start = reinterpret_cast<const std::uint8_t*>(data.data());
    Bytes& field = fields[std::string(name)];
    field.insert(field.end(), start, start + data.size());
  }

  std::map<std::string, Bytes> fields;
};

}  // namespace

EngineOptions eager(Way way) {
  if (way == Way::kStitched) {
    return {.tiers = Tiers::kStencils, .warm_threshold = 2, .wait_for_compiler = true};
  }
  if (way == Way::kInRegions) return eager(Engine::kJit);
  return eager(way == Way::kInLockstep ? Engine::kLockstep : Engine::kInterpreter);
}

EngineOptions eager(Engine engine) {
  return {
      .engine = engine, .tiers = Tiers::kRegions, .hot_threshold = 2, .wait_for_compiler = true};
}

TestMachine::TestMachine(const EngineOptions& engine, std::string_view model)
    : TestMachine(ProcessorOptions{.model = std::string(model), .engine = engine}) {}

TestMachine::TestMachine(const ProcessorOptions& options)
    : frames_(kMemorySize / kPageSize),
      memory_(std::as_writable_bytes(std::span(frames_))),
      processors_(std::make_unique<Processors>(options, *this, *this)) {
  build_tables();
}

void TestMachine::build_tables() {
  store64(kGdt + 0x08, 0x00af9b000000ffff);  // 64-bit kernel code
  store64(kGdt + 0x10, 0x00cf9b000000ffff);  // 32-bit kernel code
  store64(kGdt + 0x18, 0x00cf93000000ffff);  // kernel data
  store64(kGdt + 0x20, 0x00cff3000000ffff);  // user data
  store64(kGdt + 0x28, 0x00affb000000ffff);  // user code
  store64(kGdt + 0x30, 0x0000890000000067 | (kTss << 16));
  store64(kTss + 0x24, kFaultStack);  // interrupt stack 1
  store64(kIdtPointer, (kIdt << 16) | ((kVectors * 16) - 1));
  for (std::uint64_t vector = 0; vector < kVectors; ++vector) {
    store64(kIdt + (vector * 16), 0x0000ee0100080000 | (kHalts + vector));
  }
  store(kHalts, Bytes(kVectors, kHalt));
  store(kStartup, {&test_machine_startup, &test_machine_startup_end});

  store64(kTopTable, (kTopTable + kPageSize) | kPresentWritableUser);
  store64(kTopTable + kPageSize, (kTopTable + (2 * kPageSize)) | kPresentWritableUser);
  for (std::uint64_t table = 0; table < kMemorySize >> 21; ++table) {
    store64(kTopTable + (2 * kPageSize) + (table * 8),
            (kLeafTables + (table * kPageSize)) | kPresentWritableUser);
  }
  for (std::uint64_t page = 0; page < kMemorySize; page += kPageSize) {
    store64(page_table_entry_of(page), page | kPresentWritableUser);
  }
}

std::uint64_t TestMachine::page_table_entry_of(std::uint64_t address) {
  return kLeafTables + (address / kPageSize * 8);
}

void TestMachine::store(std::uint64_t address, std::span<const std::uint8_t> bytes) {
  check(address + bytes.size() <= kMemorySize, "the bytes fit in memory");
  while (!bytes.empty()) {
    const std::size_t part = std::min<std::size_t>(bytes.size(), kPageSize - (address % kPageSize));
    std::memcpy(&memory_[address], bytes.data(), part);
    processors_->memory_changed(Physical(address), part);
    address += part;
    bytes = bytes.subspan(part);
  }
}

void TestMachine::store64(std::uint64_t address, std::uint64_t value) {
  store(address, std::bit_cast<std::array<std::uint8_t, 8>>(value));
}

Bytes TestMachine::load(std::uint64_t address, std::size_t size) const {
  check(address + size <= kMemorySize, "the bytes are in memory");
  const auto* start = reinterpret_cast<const std::uint8_t*>(&memory_[address]);
  return {start, start + size};
}

std::uint64_t TestMachine::load64(std::uint64_t address) const {
  std::uint64_t value = 0;
  std::memcpy(&value, load(address, sizeof value).data(), sizeof value);
  return value;
}

void TestMachine::start(std::uint64_t address, Privilege privilege) {
  const bool user = privilege == Privilege::kUser;
  EntryState entry = {.entry = Physical(kStartup), .gdt = Physical(kGdt), .gdt_limit = 0x3f};
  entry.general[kRsi] = address;
  entry.general[kRdi] = user ? 0x2b : 0x08;
  entry.general[kRbp] = user ? 0x23 : 0x18;
  processors_->start_at(entry);
  while (registers().rip != Virtual(address)) {
    check(!run(1), "the start-up code does not halt");
  }
}

bool TestMachine::run(Steps most) {
  return processors_->run(processors_->position() + most) == Processors::Stop::kIdle;
}

std::optional<unsigned> TestMachine::fault_vector() const {
  const std::uint64_t halt = registers().rip.value() - 1;
  if (halt - kHalts >= kVectors) return std::nullopt;
  return halt - kHalts;
}

std::map<std::string, Bytes> TestMachine::state() {
  Recorder recorder;
  processors_->visit(recorder);
  return recorder.fields;
}

std::byte* TestMachine::direct(Physical frame, Access access) {
  if (frame.value() >= kMemorySize || (watched && watched(frame, access))) return nullptr;
  return &memory_[frame.value()];
}

void TestMachine::read(const Requester& /*who*/, Physical address, std::span<std::byte> data) {
  if (address.value() < kMemorySize) {
    std::memcpy(data.data(), &memory_[address.value()], data.size());
  } else {
    std::ranges::fill(data, std::byte{0xff});
  }
}

void TestMachine::write(const Requester& who, Physical address, std::span<const std::byte> data) {
  if (address.value() >= kMemorySize || (on_write && !on_write(who, address))) return;
  store(address.value(), {reinterpret_cast<const std::uint8_t*>(data.data()), data.size()});
}

void TestMachine::triple_fault(CpuIndex /*cpu*/) {
  throw std::runtime_error("triple fault");
}

void TestMachine::unsupported(CpuIndex /*cpu*/, std::string_view what_the_guest_did) {
  throw std::runtime_error(std::string(what_the_guest_did));
}

}  // namespace cpu::test
