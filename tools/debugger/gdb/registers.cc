#include "tools/debugger/gdb/registers.h"

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <utility>

#include "emulator/bytes.h"

namespace tools::debugger::gdb {
namespace {

struct Register {
  std::string name;
  std::string_view type;
  std::string bytes;
};

struct Feature {
  std::string_view name;
  std::string types = {};
  std::vector<Register> registers = {};

  template <typename T>
  void add(std::string register_name, std::string_view type, const T& value) {
    registers.push_back({std::move(register_name), type,
                         std::string(emulator::as_text(emulator::bytes_of(value)))});
  }
};

using Flag = std::pair<std::string_view, unsigned>;

std::string flags_type(std::string_view name, unsigned size, std::initializer_list<Flag> flags) {
  std::string xml = fmt::format(R"(<flags id="{}" size="{}">)", name, size);
  for (const auto& [flag, bit] : flags) {
    xml += fmt::format(R"(<field name="{0}" start="{1}" end="{1}"/>)", flag, bit);
  }
  return xml + "</flags>";
}

Feature core(const cpu::Registers& main, const cpu::OtherRegisters& other) {
  using enum cpu::Register;
  // clang-format off
  Feature feature = {"org.gnu.gdb.i386.core", flags_type("i386_eflags", 4,
      {{"CF", 0}, {"PF", 2}, {"AF", 4}, {"ZF", 6}, {"SF", 7}, {"TF", 8}, {"IF", 9}, {"DF", 10},
       {"OF", 11}, {"NT", 14}, {"RF", 16}, {"VM", 17}, {"AC", 18}})};
  for (const auto& [name, number] : {std::pair("rax", kRax), {"rbx", kRbx}, {"rcx", kRcx},
                                     {"rdx", kRdx}, {"rsi", kRsi}, {"rdi", kRdi}}) {
    feature.add(name, "int64", main.general[number]);
  }
  // clang-format on
  feature.add("rbp", "data_ptr", main.general[kRbp]);
  feature.add("rsp", "data_ptr", main.general[kRsp]);
  for (unsigned n = kR8; n <= kR15; ++n) {
    feature.add(fmt::format("r{}", n), "int64", main.general[n]);
  }
  feature.add("rip", "code_ptr", main.rip);
  feature.add("eflags", "i386_eflags", static_cast<std::uint32_t>(main.rflags));
  for (const auto& [name, number] :
       {std::pair("cs", 1), {"ss", 2}, {"ds", 3}, {"es", 0}, {"fs", 4}, {"gs", 5}}) {
    feature.add(name, "int32", std::uint32_t{other.selectors[number]});
  }
  for (std::size_t n = 0; n < other.x87.size(); ++n) {
    feature.add(fmt::format("st{}", n), "i387_ext", other.x87[n]);
  }
  for (const auto& [name, value] :
       {std::pair<const char*, std::uint64_t>("fctrl", other.x87_control),
        {"fstat", other.x87_status},
        {"ftag", other.x87_tags},
        {"fiseg", other.x87_instruction >> 32},
        {"fioff", other.x87_instruction},
        {"foseg", other.x87_operand >> 32},
        {"fooff", other.x87_operand},
        {"fop", other.x87_opcode}}) {
    feature.add(name, "int", static_cast<std::uint32_t>(value));
  }
  return feature;
}

std::string vector_type() {
  std::string vectors;
  std::string fields;
  // clang-format off
  for (const auto& [name, type, count] : {std::array{"v4_float", "ieee_single", "4"},
       {"v2_double", "ieee_double", "2"}, {"v16_int8", "int8", "16"}, {"v8_int16", "int16", "8"},
       {"v4_int32", "int32", "4"}, {"v2_int64", "int64", "2"}}) {
    // clang-format on
    vectors += fmt::format(R"(<vector id="{}" type="{}" count="{}"/>)", name, type, count);
    fields += fmt::format(R"(<field name="{0}" type="{0}"/>)", name);
  }
  return vectors + R"(<union id="vec128">)" + fields +
         R"(<field name="uint128" type="uint128"/></union>)";
}

Feature control(const cpu::Registers& main) {
  // clang-format off
  Feature feature = {"sva-emu.system",
      flags_type("cr0_bits", 8, {{"PE", 0}, {"MP", 1}, {"EM", 2}, {"TS", 3}, {"ET", 4}, {"NE", 5},
          {"WP", 16}, {"AM", 18}, {"NW", 29}, {"CD", 30}, {"PG", 31}}) +
      flags_type("cr4_bits", 8, {{"TSD", 2}, {"DE", 3}, {"PSE", 4}, {"PAE", 5}, {"MCE", 6},
          {"PGE", 7}, {"OSFXSR", 9}, {"OSXMMEXCPT", 10}, {"UMIP", 11}, {"VMXE", 13},
          {"FSGSBASE", 16}, {"PCIDE", 17}, {"OSXSAVE", 18}, {"SMEP", 20}, {"SMAP", 21}}) +
      flags_type("efer_bits", 8, {{"SCE", 0}, {"LME", 8}, {"LMA", 10}, {"NXE", 11}})};
  // clang-format on
  feature.add("k_gs_base", "int64", main.kernel_gs_base);
  feature.add("lstar", "code_ptr", main.system_call_entry);
  feature.add("cr0", "cr0_bits", main.cr0);
  feature.add("cr2", "int64", main.cr2);
  feature.add("cr3", "int64", main.cr3);
  feature.add("cr4", "cr4_bits", main.cr4);
  feature.add("efer", "efer_bits", main.efer);
  return feature;
}

std::vector<Feature> features(const cpu::Registers& main, const cpu::OtherRegisters& other) {
  Feature sse = {"org.gnu.gdb.i386.sse", vector_type()};
  Feature avx = {"org.gnu.gdb.i386.avx"};
  for (std::size_t n = 0; n < other.vectors.size(); ++n) {
    using Half = std::array<std::byte, 16>;
    sse.add(fmt::format("xmm{}", n), "vec128", *emulator::read_at<Half>(other.vectors[n], 0));
    avx.add(fmt::format("ymm{}h", n), "uint128",
            *emulator::read_at<Half>(other.vectors[n], sizeof(Half)));
  }
  sse.add("mxcsr", "int", other.mxcsr);
  Feature segments = {"org.gnu.gdb.i386.segments"};
  segments.add("fs_base", "int64", main.fs_base);
  segments.add("gs_base", "int64", main.gs_base);
  return {core(main, other), sse, avx, segments, control(main)};
}

}  // namespace

std::string target_description() {
  // With no operating system, GDB asks us for the list of libraries and not the guest's memory.
  std::string xml = "<target><architecture>i386:x86-64</architecture><osabi>none</osabi>";
  for (const Feature& feature : features({}, {})) {
    xml += fmt::format(R"(<feature name="{}">{})", feature.name, feature.types);
    for (const Register& each : feature.registers) {
      xml += fmt::format(R"(<reg name="{}" bitsize="{}" type="{}"/>)", each.name,
                         8 * each.bytes.size(), each.type);
    }
    xml += "</feature>";
  }
  return xml + "</target>";
}

std::vector<std::string> register_values(const cpu::Processors& processors, cpu::CpuIndex cpu) {
  std::vector<std::string> values;
  for (Feature& feature : features(processors.registers(cpu), processors.other_registers(cpu))) {
    for (Register& each : feature.registers) values.push_back(std::move(each.bytes));
  }
  return values;
}

}  // namespace tools::debugger::gdb
