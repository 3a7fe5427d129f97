/* The arithmetic after a half-precision product, in which each term may round its result.
 *
 * A generated loop could do it, but compilers do not vectorise the conversion instructions, and
 * rounding without them takes longer than a small product does.
 */
#pragma once
#include "half.h"
#include "vector.h"

RL_INLINE float *batch_of(const Call *call, const Matrices *matrices, idx batch) {
    return (float *)resolve(call, matrices->data) + batch * matrices->batch_stride;
}

/* Vectors that take each term together, to share the cost of finding out what it is. */
enum { ROUNDED_WIDTH = 4 };

RL_INLINE Vector round_vector(const idx format, Vector value) {
    if (format == BFLOAT16) {
        Mask bits = (Mask)value;
        return choose(value != value, value,
                      (Vector)((bits + 0x7fff + (bits >> 16 & 1)) & ~0xffff));
    }
    float lanes[LANES];
    store(lanes, value);
#if defined(__F16C__) && LANES >= 8
    UNROLLED(i, LANES / 8) ((Floats *)lanes)[i] = widen_eight(narrow_eight(((Floats *)lanes)[i]));
#else
#pragma omp simd
    for (int i = 0; i < LANES; i++) lanes[i] = rl_to_float16(lanes[i]);
#endif
    return load(lanes);
}

/* `width` vectors of one row, from `column` on; `lanes` is less than LANES at the row's end. */
RL_INLINE void round_vectors(const idx format, const int width, const Rounded *r,
                             const float *const *operands, float *row, idx column, idx lanes) {
    Vector values[ROUNDED_WIDTH];
    UNROLLED(v, width) values[v] = round_vector(format, load_some(row + column + v * LANES, lanes));
    for (idx term = 0; term < r->terms_count; term++) {
        const float *operand = operands[term] + column;
        if (r->terms[term].multiplies) {
            UNROLLED(v, width) values[v] *= load_some(operand + v * LANES, lanes);
        } else {
            UNROLLED(v, width) values[v] += load_some(operand + v * LANES, lanes);
        }
        if (r->terms[term].rounds)
            UNROLLED(v, width) values[v] = round_vector(format, values[v]);
    }
    Vector low = splat((float)r->low), high = splat((float)r->high);
    UNROLLED(v, width)
        store_some(row + column + v * LANES, raised_to(at_most(values[v], high), low), lanes);
}

RL_INLINE void round_rows(const idx format, const Call *call, const Rounded *r, const Matrices *out,
                          idx batch, idx row, idx rows, idx column, idx columns) {
    const float *operands[r->terms_count + 1];
    for (idx last = row + rows, end = column + columns; row < last; row++) {
        for (idx term = 0; term < r->terms_count; term++) {
            const Matrices *operand = &r->terms[term].operand;
            operands[term] = batch_of(call, operand, batch) + row * operand->row_stride;
        }
        float *values = batch_of(call, out, batch) + row * out->row_stride;
        idx at = column;
        for (; at + ROUNDED_WIDTH * LANES <= end; at += ROUNDED_WIDTH * LANES)
            round_vectors(format, ROUNDED_WIDTH, r, operands, values, at, LANES);
        for (; at < end; at += LANES) round_vectors(format, 1, r, operands, values, at, end - at);
    }
}

/* Rework a block of `out` where it lies. */
static __attribute__((noinline, unused)) void round_block(const Call *call, const Rounded *r,
                                                          const Matrices *out, idx batch, idx row,
                                                          idx rows, idx column, idx columns) {
    if (r->format == FLOAT16) round_rows(FLOAT16, call, r, out, batch, row, rows, column, columns);
    else round_rows(BFLOAT16, call, r, out, batch, row, rows, column, columns);
}
