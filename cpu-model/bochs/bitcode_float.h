// In the JIT's bitcode alone, these stand in for SoftFloat's commonest functions. What the host
// cannot be sure of takes a side exit, to the interpreter and the real ones.
#pragma once

#include <bit>

#include "cpu-model/core/host_float.h"

namespace host_float {

template <typename Real>
auto settle(typename cpu::HostFloat<Real>::Result result, softfloat_status_t* status) {
  if (!result.is_sure || status->softfloat_roundingMode != softfloat_round_near_even) {
    sva_leave();
  }
  status->softfloat_exceptionFlags |= result.is_inexact ? softfloat_flag_inexact : 0;
  return std::bit_cast<typename cpu::HostFloat<Real>::Bits>(result.value);
}

template <typename Real>
int compare(Real a, Real b) {
  if (!cpu::HostFloat<Real>::compares_quietly(a) || !cpu::HostFloat<Real>::compares_quietly(b)) {
    sva_leave();
  }
  if (a < b) return softfloat_relation_less;
  return a == b ? softfloat_relation_equal : softfloat_relation_greater;
}

template <typename Real>
Real negated_if(int condition, Real x) {
  return condition != 0 ? -x : x;
}

}  // namespace host_float

// NOLINTBEGIN(bugprone-macro-parentheses,misc-definitions-in-headers): one unit includes this
#define SVA_HOST_FLOAT(bits, Real)                                                             \
  static Real real(float##bits x) {                                                            \
    return std::bit_cast<Real>(x);                                                             \
  }                                                                                            \
  float##bits f##bits##_add(float##bits a, float##bits b, softfloat_status_t* status) {        \
    return host_float::settle<Real>(cpu::HostFloat<Real>::add(real(a), real(b)), status);      \
  }                                                                                            \
  float##bits f##bits##_sub(float##bits a, float##bits b, softfloat_status_t* status) {        \
    return host_float::settle<Real>(cpu::HostFloat<Real>::add(real(a), -real(b)), status);     \
  }                                                                                            \
  float##bits f##bits##_mul(float##bits a, float##bits b, softfloat_status_t* status) {        \
    return host_float::settle<Real>(cpu::HostFloat<Real>::multiply(real(a), real(b)), status); \
  }                                                                                            \
  float##bits f##bits##_div(float##bits a, float##bits b, softfloat_status_t* status) {        \
    return host_float::settle<Real>(cpu::HostFloat<Real>::divide(real(a), real(b)), status);   \
  }                                                                                            \
  float##bits f##bits##_sqrt(float##bits a, softfloat_status_t* status) {                      \
    return host_float::settle<Real>(cpu::HostFloat<Real>::square_root(real(a)), status);       \
  }                                                                                            \
  float##bits f##bits##_mulAdd(float##bits a, float##bits b, float##bits c, uint8_t op,        \
                               softfloat_status_t* status) {                                   \
    return host_float::settle<Real>(                                                           \
        cpu::HostFloat<Real>::multiply_add(                                                    \
            host_float::negated_if(op & softfloat_mulAdd_subProd, real(a)), real(b),           \
            host_float::negated_if(op & softfloat_mulAdd_subC, real(c))),                      \
        status);                                                                               \
  }                                                                                            \
  int f##bits##_compare(float##bits a, float##bits b, bool /*quiet*/, softfloat_status_t*) {   \
    return host_float::compare(real(a), real(b));                                              \
  }

SVA_HOST_FLOAT(32, float)
SVA_HOST_FLOAT(64, double)

float64 i32_to_f64(int32_t a) {
  return std::bit_cast<float64>(static_cast<double>(a));
}
// NOLINTEND(bugprone-macro-parentheses,misc-definitions-in-headers)
