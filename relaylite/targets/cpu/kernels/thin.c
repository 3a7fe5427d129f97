/* A vector by a matrix that is read where it lies: packing it would cost more than the product. */
#include "product.h"

/* Columns, or steps of depth, at a time: each loaded piece of the other operand serves them all. */
enum { TOGETHER = 4 };
/* The columns of a deep product whose totals are kept at a time. */
enum { DEEP_COLUMNS = 1024 };

/* Each column is contiguous. The last ones are repeated to fill a group. */
static void dot_columns(const float *x, idx depth, const float *matrix, idx stride, idx columns,
                        float *out) {
    for (idx n = 0; n < columns; n += TOGETHER) {
        const float *from[TOGETHER];
        Vector even[TOGETHER] = {0}, odd[TOGETHER] = {0};
        UNROLLED(j, TOGETHER) from[j] = matrix + minof(n + j, columns - 1) * stride;
        idx k = 0;
        for (; k + 2 * LANES <= depth; k += 2 * LANES) {
            Vector first = load_to_register(x + k), second = load_to_register(x + k + LANES);
            UNROLLED(j, TOGETHER) {
                even[j] += first * load(from[j] + k);
                odd[j] += second * load(from[j] + k + LANES);
            }
        }
        UNROLLED(j, TOGETHER) {
            float total = sum_lanes(even[j] + odd[j]);
            for (idx i = k; i < depth; i++) total += x[i] * from[j][i];
            out[minof(n + j, columns - 1)] = total;
        }
    }
}

/* Each row is contiguous. */
static void add_rows(const float *x, idx depth, const float *matrix, idx stride, idx columns,
                     float *out) {
    memset(out, 0, columns * sizeof(float));
    idx k = 0;
    for (; k + TOGETHER <= depth; k += TOGETHER) {
        const float *from = matrix + k * stride;
        float factors[TOGETHER];
        UNROLLED(j, TOGETHER) factors[j] = x[k + j];
#pragma omp simd
        for (idx n = 0; n < columns; n++) {
            float total = out[n];
            UNROLLED(j, TOGETHER) total += factors[j] * from[j * stride + n];
            out[n] = total;
        }
    }
    for (; k < depth; k++)
#pragma omp simd
        for (idx n = 0; n < columns; n++) out[n] += x[k] * matrix[k * stride + n];
}

static void sum_blocks_of_vector(const float *x, idx depth, const float *matrix, idx depth_stride,
                                 idx column_stride, idx columns, float *out) {
    double totals[DEEP_COLUMNS] = {0};
    for (idx k = 0; k < depth; k += DEPTH_BLOCK) {
        multiply_vector(x + k, minof(DEPTH_BLOCK, depth - k), matrix + k * depth_stride,
                        depth_stride, column_stride, columns, out);
        for (idx n = 0; n < columns; n++) totals[n] += out[n];
    }
    for (idx n = 0; n < columns; n++) out[n] = (float)totals[n];
}

void multiply_vector(const float *x, idx depth, const float *matrix, idx depth_stride,
                     idx column_stride, idx columns, float *out) {
    if (depth > DEPTH_BLOCK)
        for (idx n = 0; n < columns; n += DEEP_COLUMNS)
            sum_blocks_of_vector(x, depth, matrix + n * column_stride, depth_stride, column_stride,
                                 minof(DEEP_COLUMNS, columns - n), out + n);
    else if (depth_stride == 1) dot_columns(x, depth, matrix, column_stride, columns, out);
    else add_rows(x, depth, matrix, depth_stride, columns, out);
}
