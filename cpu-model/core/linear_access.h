// Every access that an instruction makes by linear address, under Bochs's names: the fast path,
// and otherwise Bochs's slow one. Only the units of Bochs's sources include this. In compiled
// code the calls to the slow path become side exits, so nothing may be changed before one.
#pragma once

#include <cstring>

#include "cpu-model/core/cpu.h"

namespace cpu {

// `kAlignment` is what the instruction itself demands. Scalars are also subject to #AC.
template <typename T, unsigned kAlignment = 1>
struct LinearAccess {
  static constexpr Bit32u kCheckedBits = sizeof(T) <= 8 ? sizeof(T) - 1 : 0;

  [[gnu::always_inline]] static bool direct(Cpu& cpu, Access access, bx_address address) {
    return __builtin_expect(
        address % kAlignment == 0 && cpu.fast_view->allows(access, Virtual(address), sizeof(T)), 1);
  }

  [[gnu::always_inline]] static T read(Cpu& cpu, unsigned segment, bx_address address) {
    if (!direct(cpu, Access::kRead, address)) return read_slowly(cpu, segment, address, BX_READ);
    return load(noted(cpu, cpu.fast_view->host(Access::kRead, Virtual(address))));
  }

  [[gnu::always_inline]] static void write(Cpu& cpu, unsigned segment, bx_address address,
                                           const T& value) {
    if (direct(cpu, Access::kWrite, address)) {
      std::memcpy(noted(cpu, cpu.fast_view->host(Access::kWrite, Virtual(address))), &value,
                  sizeof(T));
    } else {
      write_slowly(cpu, segment, address, cpu.get_cpl(), value);
    }
  }

  [[gnu::always_inline]] static T read_to_modify(Cpu& cpu, unsigned segment, bx_address address) {
    // The fast path allows a write only where it allows a read too.
    if (!direct(cpu, Access::kWrite, address)) {
      const T value = read_slowly(cpu, segment, address, BX_RW);
      cpu.modifying_directly = false;
      return value;
    }
    cpu.modifying_directly = true;
    cpu.modified = noted(cpu, cpu.fast_view->host(Access::kWrite, Virtual(address)));
    return load(cpu.modified);
  }

  [[gnu::always_inline]] static void write_modified(Cpu& cpu, const T& value) {
    if (cpu.modifying_directly) {
      std::memcpy(cpu.modified, &value, sizeof(T));
    } else {
      T copy = value;
      cpu.write_modified_slowly(&copy, sizeof(T));
    }
  }

  [[gnu::always_inline]] static void write_slowly(Cpu& cpu, unsigned segment, bx_address address,
                                                  unsigned level, T value) {
    cpu.write_slowly(segment, address, {sizeof(T), kAlignment, kCheckedBits}, level, &value);
  }

 private:
  // For the cache model. The JIT replaces the annotation, or drops it (jit/cache_uses.h).
  [[gnu::always_inline]] static std::byte* noted([[maybe_unused]] Cpu& cpu, std::byte* host) {
#ifdef SVA_BITCODE
    __builtin_annotation(CacheTrace::entry(host, sizeof(T)), "cache");
#else
    if (cpu.cache_trace != nullptr) [[unlikely]] {
      cpu.cache_trace->append(CacheTrace::entry(host, sizeof(T)));
    }
#endif
    return host;
  }

  [[gnu::always_inline]] static T load(const std::byte* host) {
    T value;
    std::memcpy(&value, host, sizeof(T));
    return value;
  }

  [[gnu::always_inline]] static T read_slowly(Cpu& cpu, unsigned segment, bx_address address,
                                              unsigned bochs_access) {
    T value;
    cpu.read_slowly(segment, address, {sizeof(T), kAlignment, kCheckedBits}, bochs_access, &value);
    return value;
  }
};

}  // namespace cpu

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types

// `used` keeps a copy for the units that do not include this header.
#define SVA_ACCESSOR [[gnu::used, gnu::always_inline]] inline

#define SVA_SCALAR_ACCESSORS(size, T)                                                        \
  SVA_ACCESSOR T BX_CPU_C::read_linear_##size(unsigned seg, bx_address offset) {             \
    return cpu::LinearAccess<T>::read(cpu::Cpu::of(this), seg, offset);                      \
  }                                                                                          \
  SVA_ACCESSOR void BX_CPU_C::write_linear_##size(unsigned seg, bx_address offset, T data) { \
    cpu::LinearAccess<T>::write(cpu::Cpu::of(this), seg, offset, data);                      \
  }                                                                                          \
  SVA_ACCESSOR T BX_CPU_C::read_RMW_linear_##size(unsigned seg, bx_address offset) {         \
    return cpu::LinearAccess<T>::read_to_modify(cpu::Cpu::of(this), seg, offset);            \
  }                                                                                          \
  SVA_ACCESSOR void BX_CPU_C::write_RMW_linear_##size(T data) {                              \
    cpu::LinearAccess<T>::write_modified(cpu::Cpu::of(this), data);                          \
  }                                                                                          \
  SVA_ACCESSOR T BX_CPU_C::stack_read_##size(bx_address offset) {                            \
    if (long64_mode()) return read_linear_##size(BX_SEG_REG_SS, offset);                     \
    return read_virtual_##size##_32(BX_SEG_REG_SS, offset);                                  \
  }                                                                                          \
  SVA_ACCESSOR void BX_CPU_C::stack_write_##size(bx_address offset, T data) {                \
    if (long64_mode()) return write_linear_##size(BX_SEG_REG_SS, offset, data);              \
    write_virtual_##size##_32(BX_SEG_REG_SS, offset, data);                                  \
  }

#define SVA_VECTOR_ACCESSORS(size, T, alignment)                                                 \
  SVA_ACCESSOR void BX_CPU_C::read_linear_##size(unsigned seg, bx_address off, T* data) {        \
    *data = cpu::LinearAccess<T, alignment>::read(cpu::Cpu::of(this), seg, off);                 \
  }                                                                                              \
  SVA_ACCESSOR void BX_CPU_C::write_linear_##size(unsigned seg, bx_address off, const T* data) { \
    cpu::LinearAccess<T, alignment>::write(cpu::Cpu::of(this), seg, off, *data);                 \
  }

// Pushes on the stack of another privilege level, which the fast path has no rights for.
#define SVA_NEW_STACK_ACCESSORS(size, T)                                                           \
  SVA_ACCESSOR void BX_CPU_C::write_new_stack_##size(bx_address laddr, unsigned curr_pl, T data) { \
    cpu::LinearAccess<T>::write_slowly(cpu::Cpu::of(this), BX_SEG_REG_SS, laddr, curr_pl, data);   \
  }                                                                                                \
  SVA_ACCESSOR void BX_CPU_C::write_new_stack_##size(bx_segment_reg_t* seg, Bit32u offset,         \
                                                     unsigned curr_pl, T data) {                   \
    write_new_stack_##size(cpu::Cpu::of(this).new_stack_address(*seg, offset, sizeof(T)), curr_pl, \
                           data);                                                                  \
  }

// NOLINTEND(bugprone-macro-parentheses)

SVA_SCALAR_ACCESSORS(byte, Bit8u)
SVA_SCALAR_ACCESSORS(word, Bit16u)
SVA_SCALAR_ACCESSORS(dword, Bit32u)
SVA_SCALAR_ACCESSORS(qword, Bit64u)
SVA_VECTOR_ACCESSORS(xmmword, BxPackedXmmRegister, 1)
SVA_VECTOR_ACCESSORS(xmmword_aligned, BxPackedXmmRegister, 16)
SVA_VECTOR_ACCESSORS(ymmword, BxPackedYmmRegister, 1)
SVA_VECTOR_ACCESSORS(ymmword_aligned, BxPackedYmmRegister, 32)
SVA_VECTOR_ACCESSORS(zmmword, BxPackedZmmRegister, 1)
SVA_VECTOR_ACCESSORS(zmmword_aligned, BxPackedZmmRegister, 64)
SVA_NEW_STACK_ACCESSORS(word, Bit16u)
SVA_NEW_STACK_ACCESSORS(dword, Bit32u)
SVA_NEW_STACK_ACCESSORS(qword, Bit64u)

SVA_ACCESSOR void BX_CPU_C::read_RMW_linear_dqword_aligned_64(unsigned seg, bx_address laddr,
                                                              Bit64u* hi, Bit64u* lo) {
  const auto both =
      cpu::LinearAccess<unsigned __int128, 16>::read_to_modify(cpu::Cpu::of(this), seg, laddr);
  *hi = both >> 64;
  *lo = both;
}

SVA_ACCESSOR void BX_CPU_C::write_RMW_linear_dqword(Bit64u hi, Bit64u lo) {
  const auto both = (static_cast<unsigned __int128>(hi) << 64) | lo;
  cpu::LinearAccess<unsigned __int128>::write_modified(cpu::Cpu::of(this), both);
}
