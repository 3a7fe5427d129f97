/* `lower.dense_of_bytes`: rows that are rounded to bytes, by weights of 4 bits.
 *
 * Both come in blocks of 32 with a scale each. A block's sum is exact in integers, and then scaled.
 * A lane of weights holds 8 of a column, in the order of the depth: so its low nibbles are the
 * even ones and its high nibbles the odd ones, and a block of data is sorted to suit.
 */
#include "narrow.h"
#include "sums.h"

enum { BLOCK = 32, BLOCK_LANES = BLOCK / 8, MOST_NIBBLE_ROWS = 4 };
/* A task has this many rows at most, which stay in the L2 cache, and about so many weights. */
enum { NIBBLE_TASK_ROWS = 128, NIBBLE_TASK_BYTES = 32 << 10 };
enum { NIBBLES_AHEAD = 3072 }; /* bytes that are fetched before they are needed */

typedef struct {
    int8_t codes[BLOCK];
    float scale;
    int32_t negated_sum; /* of the codes, as the pair (-sum, 0) */
} DataBlock;

typedef struct {
    const Nibbles *whole;
    DataBlock *data;
    idx blocks, block_bytes, task_columns, column_tasks, row_tasks;
} NibbleJob;

/* A NaN or an infinity becomes the scale, and so reaches every result of its row. */
RL_INLINE void block_to_bytes(const float *values, DataBlock *out) {
    const float rounder = 0x1.8p23f;
    int32_t greatest = 0, sum = 0, codes[BLOCK];
    float peak;
#pragma omp simd reduction(max : greatest)
    for (int i = 0; i < BLOCK; i++) {
        int32_t magnitude = ((const int32_t *)values)[i] & INT32_MAX;
        greatest = magnitude > greatest ? magnitude : greatest;
    }
    memcpy(&peak, &greatest, sizeof peak);
    float step = out->scale = peak / 127, divisor = step == 0 ? 1 : step;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < BLOCK; i++) {
        float steps = values[i] / divisor;
        steps = steps > -127 ? steps : -127;
        sum += codes[i] = (int32_t)((steps < 127 ? steps : 127) + rounder - rounder);
    }
    UNROLLED(lane, BLOCK_LANES) UNROLLED(i, 8)
        out->codes[8 * lane + i % 2 * 4 + i / 2] = (int8_t)codes[8 * lane + i];
    out->negated_sum = -sum & 0xffff;
}

static void rows_to_bytes(Call *call, const void *given, idx index) {
    const NibbleJob *job = given;
    const Product *p = &job->whole->product;
    idx depth = p->depth.run_length, end = part_start(p->rows, job->row_tasks, index + 1);
    for (idx row = part_start(p->rows, job->row_tasks, index); row < end; row++) {
        const float *values = left_of(call, p, 0) + odometer_at(&p->left_rows, row).offset;
        for (idx n = 0; n < job->blocks; n++) {
            const float *block = values + n * BLOCK;
            float last[BLOCK];
            if (depth - n * BLOCK < BLOCK) {
                memset(last, 0, sizeof last);
                block = memcpy(last, block, (depth - n * BLOCK) * sizeof(float));
            }
            block_to_bytes(block, &job->data[row * job->blocks + n]);
        }
    }
}

RL_INLINE Ints quad_at(const int8_t *data, int q) { return splat_lane((const char *)data + 4 * q); }

/* `sum` plus a block's 8 quads of codes by those of the data. */
RL_INLINE Ints add_block(Ints sum, const Ints *quads, const int8_t *data) {
#if QUADS == SATURATING_QUADS /* 16 products of up to 15 * 127 fit a half of a lane */
    Native halves = (Native)splat_ints(0);
    UNROLLED(q, 8) halves = X86(add_epi16)(halves, half_sums(quads[q], quad_at(data, q)));
    return add_halves(sum, halves);
#elif QUADS == NO_QUADS
    UNROLLED(q, 8) UNROLLED(i, 2) {
        Ints pair = splat_ints((data[4 * q + i] & 0xffff) | data[4 * q + 2 + i] * 65536);
        sum = add_short_pairs(sum, quads[q] >> 8 * i & 0x00ff00ff, pair);
    }
    return sum;
#else
    UNROLLED(q, 8) sum = add_quads(sum, quads[q], quad_at(data, q));
    return sum;
#endif
}

RL_INLINE Vector scales_at(idx format, const char *block, const int v) {
    return format == BFLOATS_16  ? decode(BFLOATS_16, block, v, NULL)
           : format == FLOATS_16 ? decode(FLOATS_16, block, v, NULL)
                                 : decode(FLOATS_32, block, v, NULL);
}

/* `rows` x 2 vectors of results. `rows` is a constant wherever this is inlined. */
RL_INLINE void sum_nibbles(const int rows, const NibbleJob *job, const DataBlock *data,
                           const char *block, Vector *tile) {
    const idx format = job->whole->product.format, zero = job->whole->zero;
    const idx blocks = job->blocks, block_bytes = job->block_bytes;
    const idx head = block_bytes - BLOCK / 2 * PANEL;
    UNROLLED(i, 2 * rows) tile[i] = splat(0);
    for (idx n = 0; n < blocks; n++, block += block_bytes) {
        UNROLLED(line, (BLOCK / 2 + 4) * PANEL / 64)
            __builtin_prefetch((const void *)((uintptr_t)block + NIBBLES_AHEAD + 64 * line));
        UNROLLED(v, 2) {
            Ints quads[8];
            UNROLLED(lane, BLOCK_LANES) {
                Words both = ((const Words *)(block + head))[2 * lane + v];
                quads[2 * lane] = (Ints)(both & 0x0f0f0f0f);
                quads[2 * lane + 1] = (Ints)(both >> 4 & 0x0f0f0f0f);
            }
            Vector scales = scales_at(format, block, v);
            Ints zeros = zero < 0 ? load_ints(UINT8, block + head - PANEL + v * LANES)
                                  : splat_ints((int32_t)zero);
            UNROLLED(r, rows) {
                const DataBlock *own = data + r * blocks + n;
                Ints sum = add_short_pairs(splat_ints(0), zeros, splat_ints(own->negated_sum));
                Vector real = __builtin_convertvector(add_block(sum, quads, own->codes), Vector);
                add_product(&tile[2 * r + v], real * splat(own->scale), scales);
            }
        }
    }
}

RL_INLINE void multiply_nibbles(const int rows, const NibbleJob *job, const char *panel,
                                const Epilogue *e, idx row, idx column) {
    Vector tile[2 * MOST_NIBBLE_ROWS];
    idx columns = job->whole->product.columns - column;
    sum_nibbles(rows, job, job->data + row * job->blocks, panel, tile);
    if (columns >= PANEL) return finish_tile(e, rows, 2, tile, row, column);
    float edge[MOST_NIBBLE_ROWS * PANEL];
    UNROLLED(i, 2 * rows) store(edge + i * LANES, tile[i]);
    for (int r = 0; r < rows; r++) finish_edge(e, edge + r * PANEL, columns, row + r, column);
}

static void nibbles_task(Call *call, const void *given, idx index) {
    const NibbleJob *job = given;
    const Product *p = &job->whole->product;
    idx first = part_start(p->rows, job->row_tasks, index / job->column_tasks);
    idx last = part_start(p->rows, job->row_tasks, index / job->column_tasks + 1);
    idx begin = index % job->column_tasks * job->task_columns;
    idx end = minof(begin + job->task_columns, p->columns);
    Epilogue e = epilogue_of(call, &p->output, 0);
    for (idx column = begin; column < end; column += PANEL) {
        const char *panel = resolve(call, p->right);
        panel += column / PANEL * job->blocks * job->block_bytes;
        idx row = first;
        for (; row + MOST_NIBBLE_ROWS <= last; row += MOST_NIBBLE_ROWS)
            multiply_nibbles(MOST_NIBBLE_ROWS, job, panel, &e, row, column);
        for (; row < last; row++) multiply_nibbles(1, job, panel, &e, row, column);
    }
    if (has_tail(&p->output))
        run_tail(call, &p->output, 0, first, last - first, begin, end - begin);
}

RL_EXPORT void rl_nibbles(Call *call, const Nibbles *whole) {
    const Product *p = &whole->product;
    NibbleJob job = {whole, resolve(call, whole->data), ceil_div(p->depth.run_length, BLOCK)};
    job.block_bytes = row_bytes_of((int)p->format) + (whole->zero < 0) * PANEL + BLOCK / 2 * PANEL;
    job.task_columns = PANEL * ceil_div(NIBBLE_TASK_BYTES, job.blocks * job.block_bytes);
    job.column_tasks = ceil_div(p->columns, job.task_columns);
    job.row_tasks = ceil_div(p->rows, NIBBLE_TASK_ROWS);
    call->parallel(call, rows_to_bytes, &job, job.row_tasks);
    call->parallel(call, nibbles_task, &job, job.row_tasks * job.column_tasks);
}
