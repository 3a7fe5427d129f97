/* Runs of float16 and bfloat16, to and from float. */
#pragma once
#include "map.h"
#include "scalar.h"

#ifdef __F16C__
/* The builtins behind <immintrin.h>, which alone takes longer to compile than this library. */
typedef short Halves __attribute__((vector_size(16), aligned(2), may_alias));
typedef float Floats __attribute__((vector_size(32), aligned(4), may_alias));

RL_INLINE Halves narrow_eight(Floats values) { return __builtin_ia32_vcvtps2ph256(values, 0); }

RL_INLINE Floats widen_eight(Halves halves) {
#ifdef __clang__
    typedef __fp16 Native __attribute__((vector_size(16)));
    return __builtin_convertvector((Native)halves, Floats);
#else
    return __builtin_ia32_vcvtph2ps256(halves);
#endif
}
#endif

RL_INLINE float from_float16(uint16_t half) {
    uint32_t magnitude = (uint32_t)(half & 0x7fff) << 13;
    float value = magnitude >= 0x7c00 << 13 ? float_of(magnitude | 0x7f800000)
                                            : float_of(magnitude) * 0x1p112f;
    return float_of(bits_of(value) | (uint32_t)(half & 0x8000) << 16);
}

RL_INLINE uint16_t to_float16(float value) {
    float rounded = fabsf(rl_to_float16(value));
    uint32_t magnitude = rounded <= 65504.0f ? bits_of(rounded * 0x1p-112f) >> 13
                         : value != value    ? 0x7e00
                                             : 0x7c00;
    return (uint16_t)(magnitude | (bits_of(value) >> 16 & 0x8000));
}

static inline void widen(idx format, const uint16_t *from, float *to, idx count) {
    idx done = 0;
    if (!HALVES) return;
    if (format == BFLOAT16) {
#pragma omp simd
        for (idx i = 0; i < count; i++) to[i] = float_of((uint32_t)from[i] << 16);
        return;
    }
#ifdef __F16C__
    for (; done + 8 <= count; done += 8)
        *(Floats *)(to + done) = widen_eight(*(const Halves *)(from + done));
#endif
#pragma omp simd
    for (idx i = done; i < count; i++) to[i] = from_float16(from[i]);
}

static inline void narrow(idx format, const float *from, uint16_t *to, idx count) {
    idx done = 0;
    if (!HALVES) return;
    if (format == BFLOAT16) {
#pragma omp simd
        for (idx i = 0; i < count; i++) to[i] = (uint16_t)(bits_of(rl_to_bfloat16(from[i])) >> 16);
        return;
    }
#ifdef __F16C__
    for (; done + 8 <= count; done += 8)
        *(Halves *)(to + done) = narrow_eight(*(const Floats *)(from + done));
#endif
#pragma omp simd
    for (idx i = done; i < count; i++) to[i] = to_float16(from[i]);
}
