/* The functions that operators' scalar expressions may call.
 *
 * Each is free of branches and calls, so that a loop over it vectorises, and keeps NaN and
 * infinity. A function that is missing here is left to NumPy, which beats a scalar libm call.
 */
#pragma once
#include <math.h>

#include "call.h"
#include "coefficients.h"

RL_INLINE uint32_t bits_of(float value) {
    return (union { float value; uint32_t bits; }){.value = value}.bits;
}

RL_INLINE float float_of(uint32_t bits) {
    return (union { float value; uint32_t bits; }){.bits = bits}.value;
}

/* Programs are compiled without contraction; polynomials ask for it where it is fast. */
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define FUSED 1
#define MULTIPLY_ADD(a, b, c) __builtin_fmaf(a, b, c)
#else
#define FUSED 0
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

RL_INLINE float horner(const float *coefficients, int count, float x) {
    float last = coefficients[count - 1], next = coefficients[count - 2];
    float value = last == 1.0f ? x + next : MULTIPLY_ADD(last, x, next);
    UNROLLED(i, count - 2) value = MULTIPLY_ADD(value, x, coefficients[count - 3 - i]);
    return value;
}
#define POLYNOMIAL(coefficients, x) horner(coefficients, sizeof coefficients / sizeof(float), x)

RL_INLINE float rl_sqrtf(float x) { return sqrtf(x); }
RL_INLINE float rl_fabsf(float x) { return fabsf(x); }
RL_INLINE float rl_floorf(float x) { return floorf(x); }
RL_INLINE float rl_ceilf(float x) { return ceilf(x); }
RL_INLINE float rl_truncf(float x) { return truncf(x); }

/* Adding the float just below a half sends halves away from zero, and nothing smaller. */
RL_INLINE float rl_roundf(float x) { return truncf(x + copysignf(0x1.fffffep-2f, x)); }

/* e^x as 2^n e^r, with |r| at most ln(2) / 2. Returns e^r. */
RL_INLINE float exp_reduced(float x, int32_t *n) {
    const float rounder = 0x1.8p23f; /* a sum with it holds a whole number in its low bits */
    float shifted = MULTIPLY_ADD(x, 1.44269504f, rounder), whole = shifted - rounder;
    *n = (int32_t)(bits_of(shifted) - bits_of(rounder));
    /* ln(2) in two parts, the first short enough to make its product exact */
    float r = MULTIPLY_ADD(whole, -1.42860677e-6f, MULTIPLY_ADD(whole, -0x1.62e4p-1f, x));
    return MULTIPLY_ADD(POLYNOMIAL(EXP_SERIES, r), r, 1.0f);
}

RL_INLINE float power_of_two(int32_t n) { return float_of((uint32_t)(n + 127) << 23); }

RL_INLINE float rl_expf(float x) {
    /* Results that vanish are set aside, since underflowing is slow on some CPUs. */
    int vanishes = x < -104.0f;
    int32_t n;
    float value = exp_reduced(vanishes ? 0.0f : x > 89.0f ? 89.0f : x, &n);
    /* Two factors reach both the subnormal numbers and infinity. */
    value = value * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
    return vanishes ? 0.0f : value;
}

/* ln(x) as n ln(2) + ln(m), with m between sqrt(1/2) and sqrt(2). Returns ln(m). */
RL_INLINE float log_reduced(float x, float *n) {
    int subnormal = x < 0x1p-126f;
    uint32_t bits = bits_of(subnormal ? x * 0x1p23f : x);
    int32_t exponent = (int32_t)(bits - bits_of(0.70710678f)) >> 23;
    float m = float_of(bits - ((uint32_t)exponent << 23)), s = (m - 1.0f) / (m + 1.0f);
    *n = (float)exponent - (subnormal ? 23.0f : 0.0f);
    float special = x == 0.0f ? -INFINITY : x < 0.0f ? NAN : x;
    return ((x > 0.0f) & (x < INFINITY)) ? s * POLYNOMIAL(LOG_SERIES, s * s) : special;
}

RL_INLINE float rl_logf(float x) {
    float n, rest = log_reduced(x, &n);
    return MULTIPLY_ADD(n, 0.69314718f, rest);
}

RL_INLINE float rl_log2f(float x) {
    float n, rest = log_reduced(x, &n);
    return MULTIPLY_ADD(rest, 1.44269504f, n);
}

/* erf and tanh are odd rational functions, which first reach exactly 1 at their limits. The limits
 * are variables: with constants, GCC turns a clamp of two instructions into masks and blends. */
__attribute__((used)) static float erf_limits[] = {-ERF_LIMIT(FUSED), ERF_LIMIT(FUSED)};
__attribute__((used)) static float tanh_limits[] = {-TANH_LIMIT(FUSED), TANH_LIMIT(FUSED)};

RL_INLINE float clamped(float x, float low, float high) {
    x = high < x ? high : x;
    return x < low ? low : x;
}

RL_INLINE float rl_erff(float x) {
    x = clamped(x, erf_limits[0], erf_limits[1]);
    return x * POLYNOMIAL(ERF_NUMERATOR, x * x) / POLYNOMIAL(ERF_DENOMINATOR, x * x);
}

RL_INLINE float rl_tanhf(float x) {
    x = clamped(x, tanh_limits[0], tanh_limits[1]);
    return x * POLYNOMIAL(TANH_NUMERATOR, x * x) / POLYNOMIAL(TANH_DENOMINATOR, x * x);
}

/* The nearest float16, as a float. Adding a power of two 13 bits up pushes the rest out. */
RL_INLINE float rl_to_float16(float x) {
    int32_t exponent = (int32_t)(bits_of(x) & 0x7f800000);
    exponent = exponent < 113 << 23 ? 113 << 23 : exponent > 143 << 23 ? 143 << 23 : exponent;
    float above = float_of((uint32_t)exponent + (13 << 23)), rounded = (fabsf(x) + above) - above;
    return copysignf(rounded > 65504.0f ? INFINITY : rounded, x);
}

RL_INLINE float rl_to_bfloat16(float x) {
    uint32_t bits = bits_of(x);
    return x != x ? NAN : float_of((bits + 0x7fff + ((bits >> 16) & 1)) & 0xffff0000);
}
