// In the JIT's bitcode alone, the host's own instructions stand in for Bochs's AES rounds and
// carry-less products, which take a hundred times as long. No model has their wider forms.
#pragma once

#include <wmmintrin.h>

#include <bit>

#define SVA_HOST_CRYPTO [[gnu::target("aes,pclmul")]]

namespace host_crypto {

inline __m128i from_guest(const BxPackedXmmRegister& value) {
  return _mm_loadu_si128(reinterpret_cast<const __m128i*>(&value));
}

inline BxPackedXmmRegister to_guest(__m128i value) {
  BxPackedXmmRegister result;
  _mm_storeu_si128(reinterpret_cast<__m128i*>(&result), value);
  return result;
}

SVA_HOST_CRYPTO inline __m128i multiply(__m128i left, __m128i right, unsigned halves) {
  return _mm_clmulepi64_si128(_mm_cvtsi64_si128((halves & 1) != 0 ? left[1] : left[0]),
                              _mm_cvtsi64_si128((halves & 16) != 0 ? right[1] : right[0]), 0);
}

}  // namespace host_crypto

// NOLINTBEGIN(bugprone-macro-parentheses,misc-definitions-in-headers): one unit includes this
#define SVA_HOST_INSTRUCTION(legacy, vex, result)                              \
  SVA_HOST_CRYPTO void BX_CPU_C::legacy(bxInstruction_c* i) {                  \
    const __m128i left = host_crypto::from_guest(BX_READ_XMM_REG(i->dst()));   \
    const __m128i right = host_crypto::from_guest(BX_READ_XMM_REG(i->src()));  \
    BX_WRITE_XMM_REG(i->dst(), host_crypto::to_guest(result));                 \
  }                                                                            \
  SVA_HOST_CRYPTO void BX_CPU_C::vex(bxInstruction_c* i) {                     \
    if (i->getVL() != BX_VL128) sva_leave();                                   \
    const __m128i left = host_crypto::from_guest(BX_READ_XMM_REG(i->src1()));  \
    const __m128i right = host_crypto::from_guest(BX_READ_XMM_REG(i->src2())); \
    BX_WRITE_XMM_REG_CLEAR_HIGH(i->dst(), host_crypto::to_guest(result));      \
  }

SVA_HOST_INSTRUCTION(AESENC_VdqWdqR, VAESENC_VdqHdqWdqR, _mm_aesenc_si128(left, right))
SVA_HOST_INSTRUCTION(AESENCLAST_VdqWdqR, VAESENCLAST_VdqHdqWdqR, _mm_aesenclast_si128(left, right))
SVA_HOST_INSTRUCTION(AESDEC_VdqWdqR, VAESDEC_VdqHdqWdqR, _mm_aesdec_si128(left, right))
SVA_HOST_INSTRUCTION(AESDECLAST_VdqWdqR, VAESDECLAST_VdqHdqWdqR, _mm_aesdeclast_si128(left, right))
SVA_HOST_INSTRUCTION(PCLMULQDQ_VdqWdqIbR, VPCLMULQDQ_VdqHdqWdqIbR,
                     host_crypto::multiply(left, right, i->Ib()))
// NOLINTEND(bugprone-macro-parentheses,misc-definitions-in-headers)
