/* The micro-kernel of matrix products, shared by convolution, Winograd and attention.
 *
 * The right-hand matrix is packed into panels of PANEL columns, each contiguous from its first
 * row to its last. The left-hand one is read where it lies, a scalar at a time, so convolution
 * needs no im2col: a row is an address, and its depth is a few runs at fixed offsets from it.
 */
#pragma once
#include "output.h"

/* Two vectors of 6 rows fill 12 of 16 registers. With 32 registers, 8 rows are as many as the
 * general registers can point to. */
#if LANES == 16 || defined(__aarch64__)
enum { TILE_ROWS = 8 };
#else
enum { TILE_ROWS = 6 };
#endif
enum { PANEL = 2 * LANES };

/* A sum in a float drifts as it grows, by up to 0.025% over this many terms. A deeper product is
 * summed in blocks of this depth, which are added up in doubles. */
enum { DEPTH_BLOCK = 1 << 13 };

static const idx NO_OFFSET[] = {0};
RL_INLINE Depth plain_depth(idx length) { return (Depth){1, NO_OFFSET, length}; }

RL_INLINE const float *left_of(const Call *call, const Product *p, idx batch) {
    return (float *)resolve(call, p->left) + odometer_at(&p->left_batches, batch).offset;
}

/* Of weights that are not packed. */
RL_INLINE const float *right_of(const Call *call, const Product *p, idx batch) {
    return (float *)resolve(call, p->right) + odometer_at(&p->right_batches, batch).offset;
}

/* Weights come from main memory, so those needed next are fetched at a steady pace meanwhile. */
typedef struct {
    uintptr_t address;
    idx step; /* bytes for every two steps of depth */
} Prefetch;

/* The pace at which `passes` passes over some panels fetch as many bytes, from `address` on. */
RL_INLINE Prefetch prefetch_over(const void *address, idx passes) {
    return (Prefetch){(uintptr_t)address, minof(64, ceil_div(2 * PANEL * sizeof(float), passes))};
}

/* One tile of rows, across `columns` columns of packed panels. The results go to `e`, from
 * (`row`, `column`) on. */
void multiply_tile(idx rows, const float *const *left, const Depth *depth, const float *panels,
                   idx columns, const Epilogue *e, idx row, idx column, Prefetch *prefetch);

/* `rows` rows, `stride` apart, in tiles of nearly equal height. */
void multiply_rows(idx rows, const float *left, idx stride, const Depth *depth, const float *panels,
                   idx columns, const Epilogue *e, const float *upcoming);

/* The same, for kernels that are compiled apart. */
RL_EXPORT void rl_multiply_rows(idx rows, const float *left, idx stride, const Depth *depth,
                                const float *panels, idx columns, const Epilogue *e,
                                const float *upcoming);

/* Pack a strided `depth` x `columns` matrix. The last panel is filled up with zeros. */
void pack_panels(float *panels, const float *matrix, idx depth, idx columns, idx depth_stride,
                 idx column_stride);

/* A whole product of up to so many rows by packed weights, in few_rows.c. Narrow ones are decoded
 * by a tile, or by each of a few, sooner than a buffer could take them. */
RL_INLINE int few_rows_for(const int format) {
    return format == FLOATS_32 ? 3 : format == FLOATS_16 || format == BFLOATS_16 ? 24 : 6;
}
void multiply_few_rows(Call *call, const Product *p);

/* With no more rows than this, the right-hand matrix is not packed if one of its strides is 1. */
enum { THIN_ROWS = 4 };
RL_INLINE int is_thin(idx rows, idx depth_stride, idx column_stride) {
    return rows <= THIN_ROWS && (depth_stride == 1 || column_stride == 1);
}

/* One row of such a product, in thin.c. */
void multiply_vector(const float *x, idx depth, const float *matrix, idx depth_stride,
                     idx column_stride, idx columns, float *out);
