#include "monitors/injection/injector.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "emulator/input_error.h"
#include "monitors/vmx/vmcs.h"

namespace monitors::injection {
namespace {

using Kind = Expression::Kind;

constexpr std::uint64_t kEntrySize = 8;

}  // namespace

Injector::Injector(Hardware& hardware, GuestOs& os, std::string text)
    : hardware_(hardware),
      os_(os),
      text_(std::move(text)),
      fault_(parse(text_)),
      in_image_(os.symbol(fault_.function)),
      hooks_(hardware),
      modules_(os.map(), [this](const Region& region, KernelMap::Change change, bool is_loading) {
        if (is_loading || region.origin != sva::CodeOrigin::kModule) {
          return;
        }
        if (change == KernelMap::Change::kAdded ? !function_
                                                : function_ && region.bytes.contains(*function_)) {
          find_function();
        }
      }) {
  find_function();
}

// In a module it counts only while the map has that code.
void Injector::find_function() {
  std::optional<sva::Virtual> found = in_image_;
  if (!found && os_.has_booted()) {
    found = find(fault_.function);
    found = found && os_.map().region_at(*found) != nullptr ? found : std::nullopt;
  }
  if (std::exchange(function_, found) == found) {
    return;
  }
  hooks_.clear();
  if (found) {
    hooks_.observe({.address = *found + fault_.offset, .privilege = sva::Privilege::kKernel},
                   [this](const sva::Instruction&) { on_arrival(); });
  }
}

std::optional<sva::Virtual> Injector::find(const std::string& symbol) const {
  if (const auto address = os_.symbol(symbol)) {
    return address;
  }
  for (const LoadedModule& module : os_.loaded_modules()) {
    const auto table = os_.symbols_of(module);
    const auto all = table ? table->read_all(os_.address_space()) : std::vector<Symbol>();
    if (const auto found = std::ranges::find(all, symbol, &Symbol::name); found != all.end()) {
      return found->address;
    }
  }
  return std::nullopt;
}

void Injector::resume_with(std::uint64_t arrivals) {
  arrivals_ = arrivals;
  find_function();
}

std::optional<std::string> Injector::why_not_made() const {
  if (arrivals_ >= fault_.arrival) {
    return std::nullopt;
  }
  return function_ || arrivals_ != 0
             ? fmt::format("the kernel got there {} times after its boot", arrivals_)
             : fmt::format("the kernel and its modules have no function {}", fault_.function);
}

void Injector::on_arrival() {
  if (os_.has_booted() && arrivals_ < fault_.arrival && ++arrivals_ == fault_.arrival) {
    for (const Assignment& assignment : fault_.assignments) {
      make(assignment);
    }
  }
}

void Injector::make(const Assignment& assignment) {
  const std::uint64_t value = value_of(assignment.value);
  if (assignment.target.kind == Kind::kRegister) {
    cpu::Registers registers = hardware_.registers(hardware_.running());
    registers.general.at(assignment.target.number) = value;
    hardware_.set_registers(thread_part_of(registers));
    return;
  }
  const Place place = place_of(assignment.target);
  hardware_.memory().write(place.writer, cpu::Physical(place.address.value()),
                           std::as_bytes(std::span(&value, 1)).first(place.size));
}

std::uint64_t Injector::value_of(const Expression& expression) const {
  const auto operand = [&](std::size_t index) { return value_of(expression.operands.at(index)); };
  switch (expression.kind) {
    case Kind::kNumber:
      return expression.number;
    case Kind::kSymbol:
      if (const auto address = find(expression.symbol)) {
        return address->value();
      }
      refuse("the kernel and its modules have no symbol " + expression.symbol);
    case Kind::kPhysicalAddressOf:
      return translate(operand(0)).value();
    case Kind::kAdd:
      return operand(0) + operand(1);
    case Kind::kSubtract:
      return operand(0) - operand(1);
    case Kind::kAnd:
      return operand(0) & operand(1);
    case Kind::kOr:
      return operand(0) | operand(1);
    case Kind::kRegister:
      return hardware_.registers(hardware_.running()).general.at(expression.number);
    default:
      return read(place_of(expression));
  }
}

auto Injector::place_of(const Expression& expression) const -> Place {
  if (expression.kind == Kind::kVmcsField) {
    return field_of_vmcs(expression.number);
  }
  const std::uint64_t address = value_of(expression.operands.at(0));
  Place place = {.address = sva::Physical(address),
                 .size = expression.number,
                 .writer = {.index = hardware_.running()}};
  if (expression.kind == Kind::kEptEntry) {
    place.address = ept_entry_for(address);
    place.size = kEntrySize;
  } else if (expression.kind == Kind::kMemory) {
    place.address = translate(address);
    place.writer.address = cpu::Virtual(address);
  }
  if (place.address.page_offset() + place.size > sva::kPageSize) {
    refuse(fmt::format("the {} bytes at {:#x} cross a page", place.size, address));
  }
  if (!hardware_.frame_index(place.address)) {
    refuse(fmt::format("{:#x} is not in RAM", address));
  }
  return place;
}

// As VMREAD and VMWRITE reach it.
auto Injector::field_of_vmcs(std::uint64_t encoding) const -> Place {
  const auto vmcs = hardware_.vmx_pointers(hardware_.running()).current_vmcs;
  if (!vmcs) {
    refuse("the CPU has no current VMCS");
  }
  const bool is_whole = encoding <= std::numeric_limits<std::uint16_t>::max() && encoding % 2 == 0;
  const auto offset = is_whole ? hardware_.vmcs_offset(encoding) : std::nullopt;
  if (!offset) {
    refuse(fmt::format("a VMCS has no field {:#x}", encoding));
  }
  return {.address = sva::Physical(vmcs->value() + *offset),
          .size = size_of(static_cast<VmcsField>(encoding)),
          .writer = {.kind = cpu::Requester::Kind::kCpuStructure, .index = hardware_.running()}};
}

// The entry at which a walk ends, whether it maps anything or not.
sva::Physical Injector::ept_entry_for(std::uint64_t address) const {
  constexpr std::uint64_t kReadable = 1;
  constexpr std::uint64_t kLargePage = 0x80;
  constexpr std::uint64_t kEntries = sva::kPageSize / kEntrySize;
  std::uint64_t value = read(field_of_vmcs(static_cast<std::uint64_t>(VmcsField::kEptPointer)));
  if (value == 0) {
    refuse("the current VMCS has no EPT");
  }
  for (unsigned shift = 39;; shift -= 9) {
    const sva::Physical entry = root_of(value) + ((address >> shift) % kEntries * kEntrySize);
    value = read({.address = entry, .size = kEntrySize, .writer = {}});
    if (shift == 12 || (value & (kReadable | kLargePage)) != kReadable) {
      return entry;
    }
  }
}

sva::Physical Injector::translate(std::uint64_t address) const {
  const auto physical = os_.translate(sva::Virtual(address));
  if (!physical) {
    refuse(fmt::format("{:#x} is not mapped", address));
  }
  return *physical;
}

std::uint64_t Injector::read(const Place& place) const {
  std::uint64_t value = 0;
  if (!os_.read(place.address, std::as_writable_bytes(std::span(&value, 1)).first(place.size))) {
    refuse(fmt::format("{:#x} is not in RAM", place.address.value()));
  }
  return value;
}

void Injector::refuse(const std::string& why) const {
  throw emulator::InputError(fmt::format("the fault '{}' cannot be injected: {}", text_, why));
}

}  // namespace monitors::injection
