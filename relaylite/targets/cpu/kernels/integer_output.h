/* What happens to int32 sums on their way to memory: output.h, for integers.
 *
 * Addends and a requantization to 8 bits are applied in registers, and then the tail.
 */
#pragma once
#include "output.h"
#include "scalar.h"
#include "sums.h"

/* TWICE, for results that are not negative; and no way at all, since a ratio is too large. */
enum { UP_TWICE = -1, COARSE = -2 };

/* One batch of an Output whose elements take `size` bytes, with its addresses worked out. */
typedef struct {
    char *out;
    idx size, row_bytes;
    int addend_count, fine_rounding;
    const int32_t *addends[MAX_ADDENDS];
    idx addend_strides[MAX_ADDENDS];
    const Requantization *how;
    const int32_t *factors, *shifts;
    Ints offset, low, high; /* as the way of rounding wants them */
} Finish;

RL_INLINE Finish finish_of(const Call *call, const Output *output, idx size, idx batch) {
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
        /* After a ReLU it does not matter how negative results were rounded. */
        int upward = how->rounding == TWICE ? UP_TWICE : UP;
        f.fine_rounding = !how->is_fine ? COARSE : how->low >= how->zero ? upward : how->rounding;
        f.offset = splat_ints((int32_t)(2 * how->zero + 1));
        f.low = splat_ints((int32_t)how->low), f.high = splat_ints((int32_t)how->high);
    }
    return f;
}

/* A ratio of a quarter or more needs the lower half of the product too. That is rare. */
static __attribute__((noinline, unused)) void requantize_coarsely(const Finish *f, idx count,
                                                                  idx width, Ints *sums,
                                                                  idx column, idx lanes) {
    const Requantization *how = f->how;
    for (idx i = 0; i < count; i++)
        for (idx lane = 0, at = column + i % width * LANES; lane < minof(lanes, LANES); lane++)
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
    Ints upper = high_product(sum, factors, rounding == UP_TWICE ? 1 << 30 : 0, 32);
    /* One less than a negative product borrows from the upper half if the lower one is 0. */
    if (rounding == AWAY) upper += (upper < 0) & (sum * factors == 0);
    if (rounding == TWICE) {
        Ints rounded = high_product(sum, factors, 1 << 30, 31);
        upper = (rounded + (rounded >> 31)) >> 1;
    }
    return lesser(greater(((upper >> bits) + f->offset) >> 1, f->low), f->high);
}

/* All but the store, for a tile of `rows` x `width` vectors that have `lanes` columns each. */
RL_INLINE void adjust_sums(const Finish *f, const int rows, const int width, Ints *tile, idx row,
                           idx column, idx lanes) {
#define EACH_ROW UNROLL for (int r = 0, i = v; r < rows; r++, i += width)
#define EACH_VECTOR UNROLLED(v, width) EACH_ROW
#define COLUMNS_OF(vector) load_some_ints(INT32, (vector) + column + v * LANES, lanes)
#define FINELY(rounding)                                                \
    UNROLLED(v, width) {                                                \
        Ints factors = COLUMNS_OF(f->factors);                          \
        Ints bits = lesser(-2 - COLUMNS_OF(f->shifts), splat_ints(31)); \
        EACH_ROW tile[i] = requantized_finely(rounding, f, tile[i], factors, bits); \
    }
    for (int n = 0; n < f->addend_count; n++) {
        idx stride = f->addend_strides[n];
        if (stride == 0) EACH_VECTOR tile[i] += COLUMNS_OF(f->addends[n]);
        else EACH_VECTOR tile[i] += COLUMNS_OF(f->addends[n] + (row + r) * stride);
    }
    if (!f->how) return;
    if (f->how->rounding == EVEN)
        EACH_VECTOR tile[i] = requantized_in_floats(f, tile[i], COLUMNS_OF(f->factors));
    else if (f->fine_rounding == UP_TWICE) FINELY(UP_TWICE)
    else if (f->fine_rounding == TWICE) FINELY(TWICE)
    else if (f->fine_rounding == UP) FINELY(UP)
    else if (f->fine_rounding == AWAY) FINELY(AWAY)
    else {
        Ints copy[16];
        EACH_VECTOR copy[i] = tile[i];
        requantize_coarsely(f, rows * width, width, copy, column, lanes);
        EACH_VECTOR tile[i] = copy[i];
    }
#undef FINELY
#undef COLUMNS_OF
#undef EACH_VECTOR
#undef EACH_ROW
}

RL_INLINE void store_sums(idx size, const int width, char *to, const Ints *sums) {
    if (size == 1) store_bytes(width, to, sums);
    else if (size == 4) UNROLLED(v, width) ((Unaligned *)to)[v] = sums[v];
    else UNROLLED(v, width) ((Int16s *)to)[v] = __builtin_convertvector(sums[v], Int16s);
}

RL_INLINE void store_tile_of_sums(const Finish *f, const idx size, const int rows, const int width,
                                  const Ints *tile, idx row, idx column) {
    idx stride = f->row_bytes;
    char *out = f->out + row * stride + column * size;
    UNROLLED(r, rows) store_sums(size, width, out + r * stride, tile + r * width);
}

/* Finish and store a tile of `rows` x `width` whole vectors, both known at compile time. */
RL_INLINE void finish_sums(const Finish *f, const int rows, const int width, Ints *tile, idx row,
                           idx column) {
    adjust_sums(f, rows, width, tile, row, column, LANES);
    if (f->how) store_tile_of_sums(f, 1, rows, width, tile, row, column);
    else store_tile_of_sums(f, sizeof(int32_t), rows, width, tile, row, column);
}

/* Store the first `count` of a vector's sums, which may be all. */
RL_INLINE void store_some_sums(const Finish *f, Ints value, idx count, idx row, idx column) {
    char *to = f->out + row * f->row_bytes + column * f->size;
#ifdef HAS_MASKS
    __mmask16 mask = (1u << minof(count, LANES)) - 1;
    if (f->size == 1) _mm512_mask_cvtepi32_storeu_epi8(to, mask, (Native)value);
    else if (f->size == 2) _mm512_mask_cvtepi32_storeu_epi16(to, mask, (Native)value);
    else _mm512_mask_storeu_epi32(to, mask, (Native)value);
#else
    Ints stored;
    store_sums(f->size, 1, count >= LANES ? to : (char *)&stored, &value);
    if (count < LANES) memcpy(to, &stored, count * f->size);
#endif
}

RL_INLINE void finish_some_sums(const Finish *f, const int rows, const Ints *sums, idx stride,
                                idx count, idx row, idx column) {
    Ints tile[4];
    UNROLLED(r, rows) tile[r] = sums[r * stride];
    adjust_sums(f, rows, 1, tile, row, column, count);
    UNROLLED(r, rows) store_some_sums(f, tile[r], count, row + r, column);
}

/* `finish_sums` for the last `count` columns, which need not fill the tile's `width`. */
static __attribute__((noinline, unused)) void finish_last_sums(const Finish *f, idx rows, idx width,
                                                               const Ints *tile, idx count, idx row,
                                                               idx column) {
    for (; count > 0; count -= LANES, column += LANES, tile++) {
        idx r = 0;
        for (; r + 4 <= rows; r += 4)
            finish_some_sums(f, 4, tile + r * width, width, count, row + r, column);
        for (; r < rows; r++) finish_some_sums(f, 1, tile + r * width, 0, count, row + r, column);
    }
}
