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
    Ints offset, low, high; /* as the way of rounding wants them */
} Finish;

RL_INLINE Finish finish_of(const Call *call, const Output *output, i64 size, i64 batch) {
    const Requantization *how = output->requantization;
    size = how ? 1 : size;
    char *out = resolve(call, output->out.data);
    Finish f = {.out = out + batch * output->out.batch_stride * size,
                .size = size,
                .row_bytes = output->out.row_stride * size,
                .addend_count = (int)output->addends_count,
                .how = how};
    for (int i = 0; i < f.addend_count; i++) {
        f.addends[i] = (const int32_t *)batch_of(call, &output->addends[i], batch);
        f.addend_strides[i] = output->addends[i].row_stride;
    }
    if (!how) return f;
    f.factors = (const int32_t *)batch_of(call, &how->factors, batch);
    f.shifts = (const int32_t *)batch_of(call, &how->shifts, batch);
    if (how->rounding == EVEN) {
        f.offset = splat_ints((int32_t)(how->zero - bits_of(ROUNDER)));
        f.low = (Ints)splat((float)(how->low - how->zero));
        f.high = (Ints)splat((float)(how->high - how->zero));
    } else {
        f.offset = splat_ints((int32_t)(2 * how->zero + 1));
        f.low = splat_ints((int32_t)how->low), f.high = splat_ints((int32_t)how->high);
    }
    return f;
}

/* A ratio of a quarter or more needs the lower half of the product too. That is rare. */
static __attribute__((noinline, unused)) void requantize_coarsely(const Finish *f, i64 count,
                                                                  i64 width, Ints *sums,
                                                                  i64 column, i64 lanes) {
    const Requantization *how = f->how;
    for (i64 i = 0; i < count; i++)
        for (i64 lane = 0, at = column + i % width * LANES; lane < min64(lanes, LANES); lane++)
            sums[i][lane] = rl_requantize(sums[i][lane], f->factors[at + lane],
                                          f->shifts[at + lane], (int)how->rounding,
                                          how->zero, how->low, how->high);
}

RL_INLINE Ints requantized_in_floats(const Finish *f, Ints sum, Ints factors) {
    Vector value = __builtin_convertvector(sum, Vector) * (Vector)factors;
    /* `low` as the first operand is what a NaN gives. */
    return (Ints)(at_most(at_least((Vector)f->low, value), (Vector)f->high) + ROUNDER) + f->offset;
}

/* For shifts of -2 or less. The upper half drops `bits`, and then one more as it is rounded. */
RL_INLINE Ints requantized_finely(const int rounding, const Finish *f, Ints sum, Ints factors,
                                  Ints bits) {
    Ints upper = high_product(sum, factors);
    if (rounding == TWICE) {
        Ints top = (Ints)((Words)(sum * factors) >> 30);
        upper += (top + ((upper >> 31) | 1)) >> 2;
    }
    /* One less than a negative product borrows from the upper half if the lower one is 0. */
    if (rounding == AWAY) upper += (upper < 0) & (sum * factors == 0);
    return lesser(greater(((upper >> bits) + f->offset) >> 1, f->low), f->high);
}

/* All but the store, for a tile of `rows` x `width` vectors that have `lanes` columns each. */
RL_INLINE void adjust_sums(const Finish *f, const int rows, const int width, Ints *tile, i64 row,
                           i64 column, i64 lanes) {
#define EACH_VECTOR UNROLLED(v, width) UNROLL for (int r = 0, i = v; r < rows; r++, i += width)
#define COLUMNS_OF(vector) load_some_ints(INT32, (vector) + column + v * LANES, lanes)
#define FINELY(rounding)                                                  \
    requantized_finely(rounding, f, tile[i], COLUMNS_OF(f->factors),      \
                       lesser(-2 - COLUMNS_OF(f->shifts), splat_ints(31)))
    for (int n = 0; n < f->addend_count; n++) {
        i64 stride = f->addend_strides[n];
        if (stride == 0) EACH_VECTOR tile[i] += COLUMNS_OF(f->addends[n]);
        else EACH_VECTOR tile[i] += COLUMNS_OF(f->addends[n] + (row + r) * stride);
    }
    if (!f->how) return;
    if (f->how->rounding == EVEN)
        EACH_VECTOR tile[i] = requantized_in_floats(f, tile[i], COLUMNS_OF(f->factors));
    else if (f->how->is_fine && f->how->rounding == UP) EACH_VECTOR tile[i] = FINELY(UP);
    else if (f->how->is_fine && f->how->rounding == TWICE) EACH_VECTOR tile[i] = FINELY(TWICE);
    else if (f->how->is_fine) EACH_VECTOR tile[i] = FINELY(AWAY);
    else {
        Ints copy[16];
        EACH_VECTOR copy[i] = tile[i];
        requantize_coarsely(f, rows * width, width, copy, column, lanes);
        EACH_VECTOR tile[i] = copy[i];
    }
#undef FINELY
#undef COLUMNS_OF
#undef EACH_VECTOR
}

RL_INLINE void store_sums(i64 size, const int width, char *to, const Ints *sums) {
    if (size == 1) store_bytes(width, to, sums);
    else if (size == 4) UNROLLED(v, width) ((Unaligned *)to)[v] = sums[v];
    else UNROLLED(v, width) ((Int16s *)to)[v] = __builtin_convertvector(sums[v], Int16s);
}

RL_INLINE void store_tile_of_sums(const Finish *f, const i64 size, const int rows, const int width,
                                  const Ints *tile, i64 row, i64 column) {
    i64 stride = f->row_bytes;
    char *out = f->out + row * stride + column * size;
    UNROLLED(r, rows) store_sums(size, width, out + r * stride, tile + r * width);
}

/* Finish and store a tile of `rows` x `width` whole vectors, both known at compile time. */
RL_INLINE void finish_sums(const Finish *f, const int rows, const int width, Ints *tile, i64 row,
                           i64 column) {
    adjust_sums(f, rows, width, tile, row, column, LANES);
    if (f->how) store_tile_of_sums(f, 1, rows, width, tile, row, column);
    else store_tile_of_sums(f, sizeof(int32_t), rows, width, tile, row, column);
}

/* The same for the `count` sums at the end of a row, which need not fill a vector. */
static __attribute__((noinline, unused)) void finish_last_sums(const Finish *f, const Ints *sums,
                                                               i64 count, i64 row, i64 column) {
    for (; count >= LANES; count -= LANES, column += LANES) {
        Ints value = *sums++;
        adjust_sums(f, 1, 1, &value, row, column, LANES);
        store_tile_of_sums(f, f->size, 1, 1, &value, row, column);
    }
    if (count == 0) return;
    Ints value = *sums, stored;
    adjust_sums(f, 1, 1, &value, row, column, count);
    store_sums(f->size, 1, (char *)&stored, &value);
    memcpy(f->out + row * f->row_bytes + column * f->size, &stored, count * f->size);
}
