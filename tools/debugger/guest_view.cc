#include "tools/debugger/guest_view.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <limits>
#include <utility>

#include "emulator/input_error.h"
#include "monitors/unwind/orc_tables.h"
#include "tools/run/settings.h"
#include "tools/text.h"

namespace tools::debugger {
namespace {

std::uint64_t parse_number(std::string_view text) {
  return parse_whole_number(trim(text), 0, std::numeric_limits<std::uint64_t>::max());
}

}  // namespace

std::string hex(sva::Virtual address) {
  return fmt::format("{:#x}", address.value());
}

std::string hex(sva::Physical address) {
  return fmt::format("{:#x}", address.value());
}

bool GuestView::read(sva::Physical address, std::span<std::byte> data) const {
  return machine_.memory().peek(cpu::Physical(address.value()), data);
}

monitors::AddressSpace GuestView::space(cpu::CpuIndex cpu) const {
  if (!processors().registers(cpu).in_vmx_guest) return inspection().address_space(cpu);
  return {*this, monitors::AddressSpace::Paging::kLegacy, sva::Physical()};
}

std::string GuestView::name_of(sva::Virtual address) const {
  const std::string name = inspection().name_of(address);
  return name.empty() ? hex(address) : name;
}

std::string GuestView::source_of(sva::Virtual address) const {
  const auto source = inspection().source_of(address);
  if (!source) return "";
  // The last two parts of the path: the rest tells where it was built.
  const std::filesystem::path file = std::filesystem::path(source->file).lexically_normal();
  return fmt::format("{}:{}", (file.parent_path().filename() / file.filename()).string(),
                     source->line);
}

std::string GuestView::whereabouts(cpu::CpuIndex cpu) const {
  if (processors().registers(cpu).in_vmx_guest) return fmt::format("CPU {}, in a VMX guest", cpu);
  const auto process = inspection().process_on(cpu);
  return process ? fmt::format("CPU {}, in {} (pid {})", cpu, process->name, process->pid)
                 : fmt::format("CPU {}", cpu);
}

sva::Virtual GuestView::resolve(std::string_view text) const {
  text = trim(text);
  if (text.empty() || std::isdigit(static_cast<unsigned char>(text.front())) != 0) {
    return sva::Virtual(parse_number(text));
  }
  const std::size_t plus = text.find('+');
  const std::string_view name = trim(text.substr(0, plus));
  const auto symbol = inspection().lookup(name);
  if (!symbol) {
    throw emulator::InputError(fmt::format(
        "the guest has no symbol '{}' at instruction {}{}", name, with_commas(machine_.position()),
        inspection().kernel() == nullptr ? ", where no kernel has been recognised" : ""));
  }
  return symbol->address + (plus == text.npos ? 0 : parse_number(text.substr(plus + 1)));
}

std::vector<sva::PhysicalRange> GuestView::frames_of(cpu::CpuIndex cpu,
                                                     sva::VirtualRange range) const {
  std::vector<sva::PhysicalRange> frames;
  while (range.size > 0) {
    const std::uint64_t size = std::min(range.size, sva::kPageSize - range.first.page_offset());
    const auto first = space(cpu).translate(range.first);
    if (!first || machine_.memory().view(cpu::Physical(first->value()), size).empty()) return {};
    frames.push_back({*first, size});
    range = {range.first + size, range.size - size};
  }
  return frames;
}

Disassembled GuestView::instruction_at(cpu::CpuIndex cpu, sva::Virtual address) const {
  return disassemble(space(cpu), address, processors().other_registers(cpu).code_bits,
                     processors().registers(cpu));
}

Disassembled GuestView::next_instruction(cpu::CpuIndex cpu) const {
  return instruction_at(cpu, sva::Virtual(processors().registers(cpu).rip.value()));
}

PageWalk GuestView::walk(cpu::CpuIndex cpu, sva::Virtual address) const {
  const cpu::Registers registers = processors().registers(cpu);
  return registers.in_vmx_guest ? PageWalk() : walk_pages(*this, registers, address);
}

Row GuestView::code_row(const Disassembled& instruction) const {
  std::string text = instruction.text;
  if (instruction.target) text = text.substr(0, text.rfind(' ') + 1) + name_of(*instruction.target);
  return {{name_of(instruction.address), text, source_of(instruction.address)}};
}

std::vector<Row> GuestView::register_rows(cpu::CpuIndex cpu) const {
  constexpr std::array kNames = {"rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi",
                                 "rdi", "r8",  "r9",  "r10", "r11", "r12", "r13",
                                 "r14", "r15", "rfl", "cr0", "cr3", "cr4"};
  const cpu::Registers all = processors().registers(cpu);
  std::vector<std::uint64_t> values(all.general.begin(), all.general.end());
  values.insert(values.end(), {all.rflags, all.cr0, all.cr3, all.cr4});
  constexpr std::size_t kInRow = 4;
  std::vector<Row> rows(values.size() / kInRow);
  for (std::size_t i = 0; i < values.size(); ++i) {
    rows[i / kInRow].cells.push_back(fmt::format("{:<3} {:016x}", kNames[i], values[i]));
  }
  return rows;
}

std::vector<Row> GuestView::backtrace_rows(cpu::CpuIndex cpu) const {
  std::vector<Row> rows;
  const auto frames =
      monitors::unwind::backtrace(inspection(), space(cpu), processors().registers(cpu));
  for (const monitors::unwind::Frame& frame : frames) {
    std::string name = inspection().name_of(frame.address);
    if (!rows.empty() && monitors::in_upper_half(frames[rows.size() - 1].address) &&
        !monitors::in_upper_half(frame.address)) {
      name = "(user mode)";
    }
    rows.push_back(
        {{fmt::format("#{}", rows.size()), hex(frame.address), name, source_of(frame.place())}});
  }
  return rows;
}

Document GuestView::mapping_of(cpu::CpuIndex cpu, sva::Virtual address) const {
  const PageWalk pages = walk(cpu, address);
  Section table = {.heading = "Page walk of " + hex(address)};
  if (processors().registers(cpu).in_vmx_guest) {
    return {{table.heading, "The CPU is in a VMX guest, whose page tables are not followed."}};
  }
  for (const PageEntry& entry : pages.entries) {
    table.rows.push_back({{std::string(entry.level), "at " + hex(entry.place),
                           fmt::format("{:016x}", entry.value), entry.flags()}});
  }
  if (pages.entries.empty()) table.text = "No long-mode page table covers it.";
  const auto physical = space(cpu).translate(address);
  return {table, {.text = physical ? describe_frame(*physical) : "It is not mapped."}};
}

std::string GuestView::describe_frame(sva::Physical address) const {
  const monitors::Inspection guest = inspection();
  std::string text =
      fmt::format("Physical address {}, frame type: {}", hex(address), guest.frame_type(address));
  if (guest.kernel() != nullptr) {
    const sva::VirtualRange image = guest.kernel_image();
    const std::uint64_t offset = address - guest.kernel()->physical(image.first);
    // Gaps in the image are unmapped, and their frames put to other uses.
    const sva::Virtual own = image.first + offset;
    if (image.contains(own) && space(processors().running()).translate(own) == address) {
      text += ". The kernel's own name for it is " + name_of(own);
    }
  }
  return text + ".";
}

}  // namespace tools::debugger
