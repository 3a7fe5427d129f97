/* What happens to int32 sums on their way to memory: output.h, for integers.
 *
 * Addends and a requantization to 8 bits are applied in registers, and then the tail.
 */
#pragma once
#include "output.h"
#include "scalar.h"
#include "sums.h"

/* One batch of an Output whose elements take `size` bytes, with its addresses worked out. */
typedef struct {
    char *out;
    i64 size, row_bytes;
    int addend_count;
    const int32_t *addends[MAX_ADDENDS];
    i64 addend_strides[MAX_ADDENDS];
    const Requantization *how;
    const int32_t *factors, *shifts;
} Finish;

RL_INLINE Finish finish_of(const Call *call, const Output *output, i64 size, i64 batch) {
    const Requantization *how = output->requantization;
    size = how ? 1 : size;
    Finish f = {.out = (char *)resolve(call, output->out.data) + batch * output->out.batch_stride * size,
                .size = size,
                .row_bytes = output->out.row_stride * size,
                .addend_count = (int)output->addends_count,
                .how = how};
    for (int i = 0; i < f.addend_count; i++) {
        f.addends[i] = (const int32_t *)batch_of(call, &output->addends[i], batch);
        f.addend_strides[i] = output->addends[i].row_stride;
    }
    if (how) {
        f.factors = (const int32_t *)batch_of(call, &how->factors, batch);
        f.shifts = (const int32_t *)batch_of(call, &how->shifts, batch);
    }
    return f;
}

/* A ratio of a quarter or more needs the lower half of the product too. That is rare. */
static __attribute__((noinline, unused)) void requantize_coarsely(const Requantization *how,
                                                                  Ints *sums, const Ints *factors,
                                                                  const Ints *shifts) {
    for (int lane = 0; lane < LANES; lane++)
        (*sums)[lane] = rl_requantize((*sums)[lane], (*factors)[lane], (*shifts)[lane],
                                      how->rounding == AWAY, (int32_t)how->zero,
                                      (int32_t)how->low, (int32_t)how->high);
}

/* `count` vectors of the same columns, `stride` apart, times float factors. */
RL_INLINE void requantize_in_floats(const Requantization *how, const int count, const int stride,
                                    Ints *sums, Ints factors) {
    const float rounder = 0x1.8p23f; /* a sum with it holds a whole number in its low bits */
    Vector low = splat((float)(how->low - how->zero)), high = splat((float)(how->high - how->zero));
    Ints offset = splat_ints((int32_t)(how->zero - bits_of(rounder)));
    UNROLLED(i, count) {
        Vector value = __builtin_convertvector(sums[i * stride], Vector) * (Vector)factors;
        /* `low` as the second operand is what a NaN gives. */
        sums[i * stride] = (Ints)(at_most(at_least(low, value), high) + rounder) + offset;
    }
}

/* The same in fixed point, for shifts of -2 or less. */
RL_INLINE void requantize_finely(const Requantization *how, const int count, const int stride,
                                 Ints *sums, Ints factors, Ints shifts) {
    Ints bits = lesser(-2 - shifts, splat_ints(31)), zero = splat_ints((int32_t)how->zero);
    Ints low = splat_ints((int32_t)how->low), high = splat_ints((int32_t)how->high);
    UNROLLED(i, count) {
        Ints sum = sums[i * stride], upper = high_product(sum, factors);
        /* One less than a negative product borrows from the upper half if the lower one is 0. */
        if (how->rounding == AWAY) upper += (upper < 0) & (sum * factors == 0);
        sums[i * stride] = lesser(greater((((upper >> bits) + 1) >> 1) + zero, low), high);
    }
}

/* `lanes` columns from `column` on, of `rows` vectors that are `stride` apart. */
RL_INLINE void finish_columns(const Finish *f, const int rows, const int stride, Ints *sums, i64 row,
                              i64 column, i64 lanes) {
    for (int n = 0; n < f->addend_count; n++) {
        const int32_t *addend = f->addends[n] + row * f->addend_strides[n] + column;
        UNROLLED(r, rows)
            sums[r * stride] += load_some_ints(INT32, addend + r * f->addend_strides[n], lanes);
    }
    const Requantization *how = f->how;
    if (!how) return;
    Ints factors = load_some_ints(INT32, f->factors + column, lanes);
    if (how->rounding == EVEN) {
        requantize_in_floats(how, rows, stride, sums, factors);
        return;
    }
    Ints shifts = load_some_ints(INT32, f->shifts + column, lanes);
    if (how->is_fine) requantize_finely(how, rows, stride, sums, factors, shifts);
    else
        UNROLLED(r, rows) {
            Ints copies[] = {sums[r * stride], factors, shifts};
            requantize_coarsely(how, &copies[0], &copies[1], &copies[2]);
            sums[r * stride] = copies[0];
        }
}

RL_INLINE void store_sums(i64 size, const int width, char *to, const Ints *sums) {
    if (size == 1) store_bytes(width, to, sums);
    else if (size == 4) UNROLLED(v, width) ((Unaligned *)to)[v] = sums[v];
    else UNROLLED(v, width) ((Int16s *)to)[v] = __builtin_convertvector(sums[v], Int16s);
}

/* Finish and store a tile of `rows` x `width` whole vectors, both known at compile time. */
RL_INLINE void finish_sums(const Finish *f, const int rows, const int width, Ints *tile, i64 row,
                           i64 column) {
    UNROLLED(v, width) finish_columns(f, rows, width, tile + v, row, column + v * LANES, LANES);
    i64 size = f->size, stride = f->row_bytes;
    char *out = f->out + row * stride + column * size;
    if (size == 1) UNROLLED(r, rows) store_sums(1, width, out + r * stride, tile + r * width);
    else UNROLLED(r, rows) store_sums(size, width, out + r * stride, tile + r * width);
}

/* The same for the `count` sums at the end of a row, which need not fill a vector. */
static __attribute__((noinline, unused)) void finish_last_sums(const Finish *f, const Ints *sums,
                                                               i64 count, i64 row, i64 column) {
    for (i64 done = 0; done < count; done += LANES) {
        Ints value = *sums++, stored;
        finish_columns(f, 1, 1, &value, row, column + done, count - done);
        store_sums(f->size, 1, (char *)&stored, &value);
        memcpy(f->out + row * f->row_bytes + (column + done) * f->size, &stored,
               min64(LANES, count - done) * f->size);
    }
}
