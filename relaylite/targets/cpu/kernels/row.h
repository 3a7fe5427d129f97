/* Passes over one row that is in the cache, shared by softmax, layer norm and attention. */
#pragma once
#include "scalar.h"
#include "vector.h"

/* Sums go through float lanes for this many elements, and then into a double. */
enum { SUM_BLOCK = 1024 };

enum { ROW_TASK_ELEMENTS = 1 << 13 };
RL_INLINE idx rows_per_task(idx length) { return ceil_div(ROW_TASK_ELEMENTS, length); }

/* For a row whose sum overflows a float, although its terms may not. */
static __attribute__((noinline, unused)) double wide_row_sum(const float *x, idx length,
                                                             float centre, int squares) {
    double total = 0;
    for (idx i = 0; i < length; i++)
        total += squares ? (x[i] - centre) * (x[i] - centre) : x[i] - centre;
    return total;
}

/* The sum of (x - centre), or of its squares. Four vectors hide the latency of adding. */
RL_INLINE double row_sum(const float *x, idx length, float centre, const int squares) {
    double total = 0;
    idx i = 0;
    while (i + 4 * LANES <= length) {
        Vector sums[4] = {0};
        for (idx end = minof(length, i + SUM_BLOCK); i + 4 * LANES <= end; i += 4 * LANES)
            UNROLLED(v, 4) {
                Vector value = load(x + i + v * LANES) - centre;
                if (squares) value *= value;
                sums[v] += value;
            }
        total += sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    float rest = 0;
#pragma omp simd reduction(+ : rest)
    for (idx j = i; j < length; j++)
        rest += squares ? (x[j] - centre) * (x[j] - centre) : x[j] - centre;
    total += rest;
    return __builtin_expect(isfinite(total), 1) ? total : wide_row_sum(x, length, centre, squares);
}

/* The greatest element that is not NaN. A NaN reaches the result through the sum anyway. */
RL_INLINE float row_maximum(const float *x, idx length) {
    Vector even = splat(-INFINITY), odd = even;
    idx i = 0;
    for (; i + 2 * LANES <= length; i += 2 * LANES)
        even = at_least(even, load(x + i)), odd = at_least(odd, load(x + i + LANES));
    even = at_least(even, odd);
    float most = -INFINITY;
    for (int lane = 0; lane < LANES; lane++) most = even[lane] > most ? even[lane] : most;
    for (; i < length; i++) most = x[i] > most ? x[i] : most;
    return most;
}

/* A row's exponentials are too large by this power of two, so that none is subnormal. The factor
 * costs nothing: it cancels when they are divided by their sum. */
enum { EXPONENTIALS_SHIFT = 32 };

/* Write exp(x - most) * 2^EXPONENTIALS_SHIFT to `out`, which may be `x`. The exponent is never
 * positive, which saves half of `rl_expf`. */
RL_INLINE void row_exponentials(const float *x, float *out, idx length, float most) {
#pragma omp simd
    for (idx i = 0; i < length; i++) {
        int32_t n;
        float shifted = x[i] - most, value = exp_reduced(shifted, &n);
        out[i] = shifted < -104.0f ? 0.0f : value * power_of_two(n + EXPONENTIALS_SHIFT);
    }
}

RL_INLINE void row_normalise(float *x, idx length) {
    float factor = (float)(1 / row_sum(x, length, 0, 0));
#pragma omp simd
    for (idx i = 0; i < length; i++) x[i] *= factor;
}
