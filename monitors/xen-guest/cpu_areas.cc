#include "monitors/xen-guest/cpu_areas.h"

#include <fmt/core.h>

#include <algorithm>

namespace monitors::xen_guest {
namespace {

constexpr std::uint64_t kStackSize = 32 << 10;
constexpr std::uint64_t kStubSize = 128;
constexpr std::uint64_t kHalf = kStubSize / 2;
constexpr std::byte kInt3{0xcc};
constexpr std::uint16_t kIdleDomain = 0x7fff;

// How a struct vcpu begins. A struct domain begins with its number.
struct Vcpu {
  std::uint32_t number;
  std::uint32_t processor;
  sva::Virtual shared_information;
  sva::Virtual domain;
};

}  // namespace

bool is_emulator(std::string_view function) {
  return function.starts_with("x86_emul") || function.starts_with("x86emul") ||
         function.starts_with("io_emul_stub_setup") || function == "read_io" ||
         function == "write_io";
}

void CpuAreas::learn() {
  const auto offset = vcpu_pointer_offset();
  for (cpu::CpuIndex cpu = 0; cpu < hardware_.cpu_count(); ++cpu) {
    const cpu::Registers registers = hardware_.registers(cpu);
    Area area = {};
    for (std::size_t i = 0; i < kOwnMsrs.size(); ++i) {
      area.msrs.at(i) = hardware_.system_call_msr(cpu, kOwnMsrs.at(i)).value_or(0);
    }
    if (!registers.in_64_bit_code || area.msrs[0] == 0) {
      continue;
    }
    area.cpu = cpu;
    area.interrupt_table = sva::Virtual(registers.interrupt_table.value());
    if (offset) {
      area.vcpu_pointer = sva::Virtual(registers.general[cpu::kRsp] | (kStackSize - 1)) +
                          static_cast<std::uint64_t>(*offset);
    }
    if (const sva::Virtual entry(area.msrs[0]); !os_.image().contains(entry)) {
      const auto physical = os_.translate(entry);
      if (!physical || entry.value() % kStubSize != 0) {
        throw sva::CannotArm("Xen's stubs for system calls are not where they should be");
      }
      area.stub = {.first = entry, .size = kStubSize};
      area.stub_in_memory = *physical;
    }
    areas_.push_back(area);
  }
}

// From the stack's last byte. It differs between releases, and this function starts by using it.
std::optional<std::int8_t> CpuAreas::vcpu_pointer_offset() const {
  constexpr std::array<std::uint8_t, 3> kLoadRbxFromRbx = {0x48, 0x8b, 0x5b};
  const auto function = os_.symbol("vmx_asm_do_vmentry");
  const auto code = function ? os_.read<std::array<std::uint8_t, 24>>(*function) : std::nullopt;
  if (!code) {
    return std::nullopt;
  }
  const auto* const after = std::ranges::search(*code, kLoadRbxFromRbx).end();
  return after == code->end() ? std::nullopt : std::optional(static_cast<std::int8_t>(*after));
}

auto CpuAreas::area_of(cpu::CpuIndex cpu) const -> const Area* {
  const auto area = std::ranges::find(areas_, cpu, &Area::cpu);
  return area == areas_.end() ? nullptr : &*area;
}

std::vector<sva::VirtualRange> CpuAreas::stubs() const {
  std::vector<sva::VirtualRange> all;
  for (const Area& area : areas_) {
    if (area.stub.size != 0) {
      all.push_back(area.stub);
    }
  }
  return all;
}

std::optional<sva::VirtualRange> CpuAreas::interrupt_table(cpu::CpuIndex cpu) const {
  const Area* area = area_of(cpu);
  if (area == nullptr) {
    return std::nullopt;
  }
  return sva::VirtualRange{.first = area->interrupt_table,
                           .size = sva::Frame::kVectors * sizeof(sva::Gate)};
}

std::optional<std::uint64_t> CpuAreas::msr(cpu::CpuIndex cpu, std::uint32_t number) const {
  const Area* area = area_of(cpu);
  const auto* const known = std::ranges::find(kOwnMsrs, number);
  if (area == nullptr || known == kOwnMsrs.end()) {
    return std::nullopt;
  }
  return area->msrs.at(known - kOwnMsrs.begin());
}

std::optional<sva::VirtualRange> CpuAreas::emulation_stub_around(sva::Virtual address) const {
  for (const Area& area : areas_) {
    if (area.stub.contains(address) && address >= area.stub.first + kHalf) {
      return sva::VirtualRange{.first = area.stub.first + kHalf, .size = kHalf};
    }
  }
  return std::nullopt;
}

// Its helpers are leaves that push nothing.
bool CpuAreas::is_builder_running(const cpu::Registers& registers) const {
  const auto function_at = [this](sva::Virtual address) {
    const auto symbol = os_.kernel().symbols().around(address);
    return symbol ? symbol->name : "";
  };
  const std::string running = function_at(sva::Virtual(registers.rip.value()));
  if (running != "memcpy" && running != "memset" && running != "place_ret") {
    return is_emulator(running);
  }
  const auto caller = os_.read<sva::Virtual>(sva::Virtual(registers.general[cpu::kRsp]));
  return caller && is_emulator(function_at(*caller));
}

bool CpuAreas::is_offline(cpu::CpuIndex cpu) const {
  constexpr std::uint64_t kInterruptsOn = 1U << 9;
  return (hardware_.registers(cpu).rflags & kInterruptsOn) == 0 &&
         !hardware_.vmx_pointers(cpu).vmxon_region;
}

bool CpuAreas::is_honest_stub_write(const sva::MemoryAccess& write) const {
  if (write.road != sva::Road::kInstruction) {
    return false;
  }
  const cpu::Registers registers = hardware_.registers(write.requester);
  if (registers.in_vmx_guest || registers.privilege_level != 0) {
    return false;
  }
  const auto is_int3 = [](std::byte byte) { return byte == kInt3; };
  return std::ranges::any_of(areas_, [&](const Area& area) {
    const sva::PhysicalRange slot = {.first = area.stub_in_memory, .size = area.stub.size};
    return slot.contains(write.bytes) &&
           (area.cpu == write.requester
                ? write.bytes.first >= slot.first + kHalf && is_builder_running(registers)
                : std::ranges::all_of(write.data, is_int3) && is_offline(area.cpu));
  });
}

std::optional<sva::Process> CpuAreas::vcpu_on(cpu::CpuIndex cpu) const {
  const Area* area = area_of(cpu);
  const AddressSpace space = os_.address_space(cpu);
  const auto pointer =
      area != nullptr ? space.read<sva::Virtual>(area->vcpu_pointer) : std::nullopt;
  const auto vcpu = pointer && in_upper_half(*pointer) ? space.read<Vcpu>(*pointer) : std::nullopt;
  const auto domain = vcpu ? space.read<std::uint16_t>(vcpu->domain) : std::nullopt;
  if (!vcpu || !domain) {
    return std::nullopt;
  }
  return sva::Process{
      .pid = *domain,
      .name = domain == kIdleDomain ? "idle" : fmt::format("d{}v{}", *domain, vcpu->number)};
}

void CpuAreas::visit(sva::StateVisitor& visitor) {
  visitor.field("areas of CPUs", areas_);
}

}  // namespace monitors::xen_guest
