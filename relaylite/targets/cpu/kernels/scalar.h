/* The functions that operators' scalar expressions may call.
 *
 * They are free of branches and calls, so that a loop over them vectorises, but for those that only
 * name a function of libm. All give the NaNs, infinities and signed zeros that libm does.
 */
#pragma once
#include <math.h>

#include "call.h"
#include "coefficients.h"

/* A constant that the compiler may not rely on. With bounds that it knows, GCC turns a clamp of two
 * instructions into masks and blends. */
#if SMALL
#define OPAQUE static const UNUSED
#else
#define OPAQUE __attribute__((weak, visibility("hidden"))) const
#endif

RL_INLINE uint32_t bits_of(float value) {
    return (union { float value; uint32_t bits; }){.value = value}.bits;
}

RL_INLINE float float_of(uint32_t bits) {
    return (union { float value; uint32_t bits; }){.bits = bits}.value;
}

RL_INLINE uint64_t wide_bits_of(double value) {
    return (union { double value; uint64_t bits; }){.value = value}.bits;
}

RL_INLINE double double_of(uint64_t bits) {
    return (union { double value; uint64_t bits; }){.bits = bits}.value;
}

RL_INLINE uint32_t rl_bits_of_float32(float value) { return bits_of(value); }
RL_INLINE uint64_t rl_bits_of_float64(double value) { return wide_bits_of(value); }
RL_INLINE float rl_float32_of_bits(uint32_t bits) { return float_of(bits); }
RL_INLINE double rl_float64_of_bits(uint64_t bits) { return double_of(bits); }

/* Programs are compiled without contraction; polynomials ask for it where it is fast. */
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define FUSED 1
#define MULTIPLY_ADD(a, b, c) __builtin_fmaf(a, b, c)
#define WIDE_MULTIPLY_ADD(a, b, c) __builtin_fma(a, b, c)
#else
#define FUSED 0
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#define WIDE_MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

RL_INLINE float horner(const float *coefficients, int count, float x) {
    float last = coefficients[count - 1], next = coefficients[count - 2];
    float value = last == 1.0f ? x + next : MULTIPLY_ADD(last, x, next);
    UNROLLED(i, count - 2) value = MULTIPLY_ADD(value, x, coefficients[count - 3 - i]);
    return value;
}
#define POLYNOMIAL(coefficients, x) horner(coefficients, sizeof coefficients / sizeof(float), x)

RL_INLINE double wide_horner(const double *coefficients, int count, double x) {
    double value = coefficients[count - 1];
    UNROLLED(i, count - 1) value = WIDE_MULTIPLY_ADD(value, x, coefficients[count - 2 - i]);
    return value;
}
#define WIDE_POLYNOMIAL(series, x) wide_horner(series, sizeof series / sizeof(double), x)

RL_INLINE float rl_sqrtf(float x) { return sqrtf(x); }
RL_INLINE float rl_fabsf(float x) { return fabsf(x); }
RL_INLINE float rl_floorf(float x) { return floorf(x); }
RL_INLINE float rl_ceilf(float x) { return ceilf(x); }
RL_INLINE float rl_truncf(float x) { return truncf(x); }
RL_INLINE float rl_rintf(float x) { return rintf(x); }
RL_INLINE float rl_copysignf(float x, float y) { return copysignf(x, y); }
RL_INLINE float rl_fmodf(float x, float y) { return fmodf(x, y); }

/* Adding the float just below a half sends halves away from zero, and nothing smaller. */
RL_INLINE float rl_roundf(float x) { return truncf(x + copysignf(0x1.fffffep-2f, x)); }

#define ROUNDER 0x1.8p23f /* a sum with it holds a whole number in its low bits */

/* x as n ln(2) + r, with |r| at most ln(2) / 2. Returns r. */
RL_INLINE float exp_remainder(float x, int32_t *n) {
    float shifted = MULTIPLY_ADD(x, 1.44269504f, ROUNDER), whole = shifted - ROUNDER;
    *n = (int32_t)(bits_of(shifted) - bits_of(ROUNDER));
    /* ln(2) in two parts, the first short enough to make its product exact */
    return MULTIPLY_ADD(whole, -1.42860677e-6f, MULTIPLY_ADD(whole, -0x1.62e4p-1f, x));
}

/* e^x as 2^n e^r. Returns e^r. */
RL_INLINE float exp_reduced(float x, int32_t *n) {
    float r = exp_remainder(x, n);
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

/* erf and tanh are odd rational functions, which first reach exactly 1 at their limits. */
OPAQUE float erf_limits[] = {-ERF_LIMIT(FUSED), ERF_LIMIT(FUSED)};
OPAQUE float tanh_limits[] = {-TANH_LIMIT(FUSED), TANH_LIMIT(FUSED)};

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

/* Above the one limit the sigmoid rounds to 1; at the other 2^-n is infinite, which gives 0. */
OPAQUE float sigmoid_limits[] = {-88.5f, 32.0f};

/* 1 / (1 + 2^-n e^-r). There is a division anyway, so e^-r is Pade's quotient (even - odd) /
 * (even + odd), whose chain of dependent steps is half as long as the polynomial's. */
RL_INLINE float rl_sigmoidf(float x) {
    int32_t n;
    float r = exp_remainder(clamped(x, sigmoid_limits[0], sigmoid_limits[1]), &n);
    float even = MULTIPLY_ADD(r * r, 1.0f / 10, 1.0f);
    float slope = MULTIPLY_ADD(r * r, 1.0f / 120, 0.5f);
    float sum = MULTIPLY_ADD(r, slope, even), difference = MULTIPLY_ADD(-r, slope, even);
    return sum / MULTIPLY_ADD(power_of_two(-n), difference, sum);
}

/* asin(|x|) up to 1/2. Beyond that it is too steep, and this gives acos(|x|) / 2. */
RL_INLINE float asin_reduced(float x) {
    float size = fabsf(x), square = size > 0.5f ? 0.5f - 0.5f * size : size * size;
    float sine = size > 0.5f ? sqrtf(square) : size;
    return MULTIPLY_ADD(sine * square, POLYNOMIAL(ASIN_SERIES, square), sine);
}

#define HALF_PI 1.57079633f

RL_INLINE float rl_asinf(float x) {
    float angle = asin_reduced(x);
    return copysignf(fabsf(x) > 0.5f ? HALF_PI - 2.0f * angle : angle, x);
}

RL_INLINE float rl_acosf(float x) {
    float angle = copysignf(asin_reduced(x), x);
    return fabsf(x) > 0.5f ? 2.0f * angle + (x < 0.0f ? 2.0f * HALF_PI : 0.0f) : HALF_PI - angle;
}

RL_INLINE float rl_atanf(float x) {
    float size = fabsf(x), t = size > 1.0f ? 1.0f / size : size;
    float angle = MULTIPLY_ADD(t * (t * t), POLYNOMIAL(ATAN_SERIES, t * t), t);
    return copysignf(size > 1.0f ? HALF_PI - angle : angle, x);
}

/* The next functions work in double, whose spare bits and range absorb the cancellation and the
 * overflow of the textbook formulas. A result that a float can hold, such as 10^3, is exact. */

#define WIDE_ROUNDER 0x1.8p52 /* a sum with it holds a whole number in its low bits */
#define LN_2 0.6931471805599453

/* sin(x + pi * phase), as (-1)^n sin(pi r) where x / pi + phase is n + r. A row of HALF_TURNS
 * lacks the bits that only add whole turns, so the largest x is reduced as exactly as any. */
RL_INLINE double shifted_sine(float x, double phase) {
    int32_t row = (int32_t)(bits_of(x) >> 23 & 0xff) - (127 + 24);
    row = row < 0 ? 0 : row;
    row = row > 103 ? 103 : row;
    double exact = x * HALF_TURNS[2 * row], rest = x * HALF_TURNS[2 * row + 1];
    double shifted = (exact + rest + phase) + WIDE_ROUNDER;
    double r = (exact - (shifted - WIDE_ROUNDER - phase)) + rest;
    double sine = r * WIDE_POLYNOMIAL(SIN_SERIES, r * r);
    return double_of(wide_bits_of(sine) ^ wide_bits_of(shifted) << 63);
}

RL_INLINE float rl_sinf(float x) { return (float)shifted_sine(x, 0.0); }
RL_INLINE float rl_cosf(float x) { return (float)shifted_sine(x, 0.5); }
RL_INLINE float rl_tanf(float x) { return (float)(shifted_sine(x, 0.0) / shifted_sine(x, 0.5)); }

RL_INLINE double wide_clamped(double x, double low, double high) {
    x = high < x ? high : x;
    return x < low ? low : x;
}

/* 2^n, for the n that was added to WIDE_ROUNDER. */
RL_INLINE double wide_power_of_two(double shifted) {
    return double_of((wide_bits_of(shifted) + 1023) << 52);
}

/* Powers of two that are well outside the range of float. */
OPAQUE double exp2_limits[] = {-200.0, 200.0};

/* 2^x, to 9 digits. */
RL_INLINE double wide_exp2(double x) {
    x = wide_clamped(x, exp2_limits[0], exp2_limits[1]);
    double shifted = x + WIDE_ROUNDER, r = x - (shifted - WIDE_ROUNDER);
    return WIDE_MULTIPLY_ADD(WIDE_POLYNOMIAL(EXP2_SERIES, r), r, 1.0) * wide_power_of_two(shifted);
}

/* A normal x as 2^n m, with m between sqrt(1/2) and sqrt(2). Returns m. */
RL_INLINE double wide_mantissa(double x, double *n) {
    uint64_t bits = wide_bits_of(x), one = wide_bits_of(1.0);
    uint64_t biased = (bits + one - wide_bits_of(0.7071067811865476)) >> 52;
    /* Before AVX-512 no vector instruction converts a 64-bit integer. */
    *n = double_of(wide_bits_of(WIDE_ROUNDER) + biased) - (WIDE_ROUNDER + 1023.0);
    return double_of(bits + one - (biased << 52));
}

/* A logarithm of x: `value` where x is positive and finite. */
RL_INLINE double logarithm_or_special(double x, double value) {
    double special = x == 0.0 ? -INFINITY : x < 0.0 ? NAN : x;
    return ((x > 0.0) & (x < INFINITY)) ? value : special;
}

/* log2(x) to 11 digits. No float is subnormal as a double. */
RL_INLINE double wide_log2(double x) {
    double n, m = wide_mantissa(x, &n), s = (m - 1.0) / (m + 1.0);
    return logarithm_or_special(x, WIDE_MULTIPLY_ADD(s, WIDE_POLYNOMIAL(LOG2_SERIES, s * s), n));
}

RL_INLINE float rl_log10f(float x) { return (float)(wide_log2(x) * 0.3010299956639812); }

RL_INLINE float rl_powf(float x, float y) {
    /* GELU's cube. The test is made at compile time; squares are products before they get here. */
    if (__builtin_constant_p(y) && y == 3.0f) return (float)((double)x * x * x);
    float size = (float)wide_exp2(y * wide_log2(fabsf(x)));
    size = ((y == 0.0f) | (fabsf(x) == 1.0f)) ? 1.0f : size;
    int whole = truncf(y) == y, odd = whole & (truncf(0.5f * y) != 0.5f * y);
    float value = copysignf(size, odd ? x : 1.0f);
    return ((x < 0.0f) & (x > -INFINITY) & !whole) ? NAN : value;
}

/* An odd function that starts as x, from its value at |x|. Near 0, where that value has cancelled
 * to noise, the function rounds to x. */
RL_INLINE float odd_function(float x, double value) {
    return copysignf(fabsf(x) < 0x1p-12f ? x : (float)value, x);
}

RL_INLINE float rl_sinhf(float x) {
    double power = wide_exp2(fabsf(x) * (1.0 / LN_2));
    return odd_function(x, 0.5 * power - 0.5 / power);
}

RL_INLINE float rl_coshf(float x) {
    double power = wide_exp2(fabsf(x) * (1.0 / LN_2));
    return (float)(0.5 * power + 0.5 / power);
}

RL_INLINE float rl_asinhf(float x) {
    return odd_function(x, LN_2 * wide_log2(fabsf(x) + sqrt((double)x * x + 1.0)));
}

RL_INLINE float rl_acoshf(float x) {
    float value = (float)(LN_2 * wide_log2(x + sqrt((double)x * x - 1.0)));
    return x < 1.0f ? NAN : value;
}

RL_INLINE float rl_atanhf(float x) {
    return odd_function(x, 0.5 * LN_2 * wide_log2((1.0 + fabsf(x)) / (1.0 - fabsf(x))));
}

/* The functions of double: libm's, and then ours for those that activations are made of. */

#define UNARY(name) RL_INLINE double rl_##name(double x) { return name(x); }
#define BINARY(name) RL_INLINE double rl_##name(double x, double y) { return name(x, y); }
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint) UNARY(sqrt)
UNARY(log2) UNARY(log10) UNARY(erf)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(fmod) BINARY(copysign)

/* ln(2) in two parts, the first short enough to make its product with an exponent exact. */
#define LN_2_HIGH 0x1.62e42fefp-1
#define LN_2_LOW 7.440617110012397e-11

/* e^x as 2^n e^r, as in `exp_reduced`. Returns e^r - 1. */
RL_INLINE double wide_exp_reduced(double x, double *n) {
    *n = WIDE_MULTIPLY_ADD(x, 1.0 / LN_2, WIDE_ROUNDER) - WIDE_ROUNDER;
    double r = WIDE_MULTIPLY_ADD(*n, -LN_2_LOW, WIDE_MULTIPLY_ADD(*n, -LN_2_HIGH, x));
    return WIDE_MULTIPLY_ADD(r * r, WIDE_POLYNOMIAL(EXP_TAYLOR, r), r);
}

RL_INLINE double rl_exp(double x) {
    double n, value = 1.0 + wide_exp_reduced(x < -746.0 ? 0.0 : x > 710.0 ? 710.0 : x, &n);
    /* As in `rl_expf`: two factors, and no arithmetic on results that vanish. */
    double half = 0.5 * n + WIDE_ROUNDER, other_half = n - (half - WIDE_ROUNDER) + WIDE_ROUNDER;
    value = value * wide_power_of_two(half) * wide_power_of_two(other_half);
    return x < -746.0 ? 0.0 : value;
}

RL_INLINE double rl_sigmoid(double x) { return 1.0 / (1.0 + rl_exp(-x)); }

/* g / (g + 2) for g = e^2|x| - 1, which does not cancel near 0. From 20 on it rounds to 1. */
RL_INLINE double rl_tanh(double x) {
    double n, rest = wide_exp_reduced(2.0 * (fabs(x) > 20.0 ? 20.0 : fabs(x)), &n);
    double scale = wide_power_of_two(n + WIDE_ROUNDER);
    double growth = WIDE_MULTIPLY_ADD(scale, rest, scale - 1.0);
    return copysign(growth / (growth + 2.0), x);
}

RL_INLINE double rl_log(double x) {
    double n, f = wide_mantissa(x < 0x1p-1022 ? x * 0x1p52 : x, &n) - 1.0, s = f / (f + 2.0);
    n -= x < 0x1p-1022 ? 52.0 : 0.0;
    /* The series' first term, 2s, is f - sf: so its larger part is exact. */
    double rest = f - s * WIDE_MULTIPLY_ADD(-s * s, WIDE_POLYNOMIAL(LOG_TAYLOR, s * s), f);
    return logarithm_or_special(x, n * LN_2_HIGH + WIDE_MULTIPLY_ADD(n, LN_2_LOW, rest));
}

/* Modulo 2^64, and so modulo the range of every narrower integer, signed or not. */
RL_INLINE uint64_t rl_integer_power(uint64_t base, uint64_t exponent) {
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base) power *= exponent & 1 ? base : 1;
    return power;
}

/* x truncated to a float, with the last bit set if that lost anything. Rounding the result to
 * float16 is then the same as rounding x. */
RL_INLINE float rl_round_to_odd(double x) {
    float nearest = (float)x;
    return float_of((bits_of(nearest) - (fabsf(nearest) > fabs(x))) | (nearest != x));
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

OPAQUE float unknown_zero = 0;

/* x within [low, high]. A NaN gives `low`. */
RL_INLINE float rl_withinf(float x, float low, float high) {
    low += unknown_zero, high += unknown_zero;
    x = x > low ? x : low;
    return x < high ? x : high;
}

#include "../../kernels/quantized.h"
