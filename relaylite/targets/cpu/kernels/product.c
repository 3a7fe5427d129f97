/* Dense layers, batched products and direct convolution. See product.h. */
#include "blocking.h"
#include "narrow.h"

/* The most results of a thin product in one task: a page of each row, and they stay in L1. */
enum { THIN_COLUMNS = 1024 };
/* Packing reads a little of each row, in which the CPU sees no pattern. So it fetches rows ahead,
 * and where few rows of results make it most of the work, it takes PACK_COLUMNS of each. */
enum { PACK_AHEAD = 16 };

RL_INLINE void accumulate(const int rows, const int width, Vector *tile, const float *const *left,
                          idx k, const float *right) {
    Vector weights[2];
    UNROLLED(v, width) weights[v] = load_to_register(right + v * LANES);
    UNROLLED(r, rows) {
        Vector factor = splat(left[r][k]);
        UNROLLED(v, width) add_product(&tile[width * r + v], factor, weights[v]);
    }
}

/* The first three arguments are constants wherever this is inlined, so that the tile stays in
 * registers. `width` is the vectors of a panel that are used, and `single_steps` says that the runs
 * have length 1: a table of every offset. */
RL_INLINE void multiply_fixed(const int rows, const int width, const int single_steps,
                              const float *const *left, const Depth *depth, const float *right,
                              idx columns, const Epilogue *e, idx row, idx column,
                              Prefetch *prefetch) {
    for (idx end = column + columns; column < end; column += PANEL) {
        Vector tile[2 * TILE_ROWS];
        const float *from[TILE_ROWS];
        UNROLLED(i, width * rows) tile[i] = splat(0);
        UNROLLED(r, rows) from[r] = left[r];
        uintptr_t ahead = prefetch->address;
        idx step = prefetch->step;
        for (idx run = 0, count = depth->runs_count; single_steps && run < count;
             run++, right += PANEL)
            accumulate(rows, width, tile, from, depth->runs[run], right);
        for (idx run = 0; !single_steps && run < depth->runs_count; run++) {
            idx k = depth->runs[run], stop = k + depth->run_length;
            for (; k + 2 <= stop; k += 2, right += 2 * PANEL, ahead += step) {
                __builtin_prefetch((const void *)ahead, 0, 2);
                accumulate(rows, width, tile, from, k, right);
                accumulate(rows, width, tile, from, k + 1, right + PANEL);
            }
            if (k < stop) accumulate(rows, width, tile, from, k, right), right += PANEL;
        }
        prefetch->address = ahead;
        if (__builtin_expect(end - column >= width * LANES, 1)) {
            finish_tile(e, rows, width, tile, row, column);
            continue;
        }
        float edge[TILE_ROWS * PANEL];
        UNROLLED(i, width * rows) store(edge + i * LANES, tile[i]);
        for (int r = 0; r < rows; r++)
            finish_edge(e, edge + r * width * LANES, end - column, row + r, column);
    }
}

/* A function for each case: in one large function, compilers spill sums to the stack. */
#define TILE_PARAMETERS                                                             \
    const float *const *left, const Depth *depth, const float *panels, idx columns, \
        const Epilogue *e, idx row, idx column, Prefetch *prefetch
#define TILE_ARGUMENTS left, depth, panels, columns, e, row, column, prefetch
#define DEFINE_TILE(name, n, width, single_steps)                                   \
    static void name##_##n(TILE_PARAMETERS) {                                       \
        if (n <= TILE_ROWS) multiply_fixed(n, width, single_steps, TILE_ARGUMENTS); \
    }
#define DEFINE_HEIGHT(n) \
    DEFINE_TILE(runs, n, 2, 0) DEFINE_TILE(steps, n, 2, 1) DEFINE_TILE(half, n, 1, 0)
#define LIST_HEIGHT(n) {runs_##n, steps_##n, half_##n},
#define EACH_HEIGHT(F) F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8)

EACH_HEIGHT(DEFINE_HEIGHT)
enum { BY_RUNS, BY_STEPS, HALF_PANEL };
static void (*const BY_HEIGHT[][3])(TILE_PARAMETERS) = {EACH_HEIGHT(LIST_HEIGHT)};

/* One panel of a deep product. A block is some whole runs, or a piece of a long one. */
static void sum_blocks(idx rows, const float *const *left, const Depth *depth, const float *panel,
                       Prefetch *prefetch, double *totals) {
    float sums[TILE_ROWS * PANEL];
    Epilogue to_sums = {.out = sums, .row_stride = PANEL};
    idx length = depth->run_length, together = maxof(1, DEPTH_BLOCK / length);
    for (idx run = 0; run < depth->runs_count; run += together)
        for (idx k = 0; k < length; k += DEPTH_BLOCK) {
            Depth block = {minof(together, depth->runs_count - run), depth->runs + run,
                           minof(DEPTH_BLOCK, length - k)};
            const float *from[TILE_ROWS];
            for (idx r = 0; r < rows; r++) from[r] = left[r] + k;
            multiply_tile(rows, from, &block, panel + (run * length + k) * PANEL, PANEL, &to_sums,
                          0, 0, prefetch);
            for (idx i = 0; i < rows * PANEL; i++) totals[i] += sums[i];
        }
}

static __attribute__((noinline)) void multiply_deep(idx rows, TILE_PARAMETERS) {
    for (idx n = 0; n < columns; n += PANEL) {
        double totals[TILE_ROWS * PANEL] = {0};
        sum_blocks(rows, left, depth, panels + n * depth->runs_count * depth->run_length, prefetch,
                   totals);
        for (idx r = 0; r < rows; r++) {
            float values[PANEL];
            for (int i = 0; i < PANEL; i++) values[i] = (float)totals[r * PANEL + i];
            finish_edge(e, values, minof(PANEL, columns - n), row + r, column + n);
        }
    }
}

void multiply_tile(idx rows, TILE_PARAMETERS) {
    idx terms = depth->runs_count * depth->run_length, rest = (uint64_t)columns % PANEL;
    if (terms > DEPTH_BLOCK) multiply_deep(rows, TILE_ARGUMENTS);
    else if (depth->run_length == 1) BY_HEIGHT[rows - 1][BY_STEPS](TILE_ARGUMENTS);
    else if (rest == 0 || rest > LANES) BY_HEIGHT[rows - 1][BY_RUNS](TILE_ARGUMENTS);
    else {
        if (columns -= rest) BY_HEIGHT[rows - 1][BY_RUNS](TILE_ARGUMENTS);
        panels += columns * terms, column += columns, columns = rest;
        BY_HEIGHT[rows - 1][HALF_PANEL](TILE_ARGUMENTS);
    }
}

/* Tiles differ by at most one row, since a last tile of one or two would wait on its own sums. */
RL_INLINE idx next_height(idx rows_left) {
    return rows_left >= TILE_ROWS * TILE_ROWS ? TILE_ROWS
                                              : ceil_div(rows_left, ceil_div(rows_left, TILE_ROWS));
}

void multiply_rows(idx rows, const float *left, idx stride, const Depth *depth, const float *panels,
                   idx columns, const Epilogue *e, const float *upcoming) {
    Prefetch prefetch = upcoming ? prefetch_over(upcoming, ceil_div(rows, TILE_ROWS))
                                 : (Prefetch){(uintptr_t)panels, 0};
    for (idx row = 0, height; row < rows; row += height) {
        const float *from[TILE_ROWS];
        height = next_height(rows - row);
        for (idx r = 0; r < height; r++) from[r] = left + (row + r) * stride;
        multiply_tile(height, from, depth, panels, columns, e, row, 0, &prefetch);
    }
}

RL_EXPORT void rl_multiply_rows(idx rows, const float *left, idx stride, const Depth *depth,
                                const float *panels, idx columns, const Epilogue *e,
                                const float *upcoming) {
    multiply_rows(rows, left, stride, depth, panels, columns, e, upcoming);
}

void pack_panels(float *panels, const float *matrix, idx depth, idx columns, idx depth_stride,
                 idx column_stride) {
    idx whole = columns / PANEL * PANEL;
    if (whole < columns) memset(panels + whole * depth, 0, depth * PANEL * sizeof(float));
    if (column_stride == 1) {
        for (idx k = 0; k < depth; k++) {
            const float *from = matrix + k * depth_stride;
            for (idx n = 0; n < whole; n += PANEL) {
                uintptr_t ahead = (uintptr_t)(from + n) + PACK_AHEAD * depth_stride * sizeof(float);
                __builtin_prefetch((const void *)(ahead + PANEL * sizeof(float) - 1));
                __builtin_prefetch((const void *)ahead);
                memcpy(panels + n * depth + k * PANEL, from + n, PANEL * sizeof(float));
            }
            if (whole < columns)
                copy_floats(panels + whole * depth + k * PANEL, from + whole, columns - whole);
        }
        return;
    }
    for (idx n = 0; n < columns; n += PANEL) {
        const float *from = matrix + n * column_stride;
        float *to = panels + n * depth;
        idx width = minof(PANEL, columns - n);
        if (depth_stride == 1) transpose_block(to, PANEL, from, column_stride, depth, width);
        else
            for (idx k = 0; k < depth; k++)
                for (idx j = 0; j < width; j++)
                    to[k * PANEL + j] = from[k * depth_stride + j * column_stride];
    }
}

RL_INLINE void decode_panels(const int format, const Blocking *b, const char *from, idx columns,
                             float *to) {
    idx block = has_scales(format) ? b->product->block : b->depth;
    for (idx n = 0; n < columns; n += PANEL)
        for (idx k = 0; k < b->depth;) {
            Scaling scaling;
            from = open_block(format, from, &scaling);
            for (idx stop = minof(k + block, b->depth); k < stop; k++) {
                UNROLLED(v, 2) store(to + v * LANES, decode(format, from, v, &scaling));
                from += row_bytes_of(format), to += PANEL;
            }
        }
}

/* A block's panels as floats: in scratch memory, if there is any, unless they are stored so. */
static const float *panels_of(Call *call, const Blocking *b, idx batch, idx column, idx columns) {
    const Product *p = b->product;
    const char *packed = NULL;
    if (p->is_packed) packed = packed_of(call, p, batch) + column / PANEL * packed_panel_bytes(p);
    if (p->is_packed && p->format == FLOATS_32) return (const float *)packed;
    size_t bytes = round_up(columns, PANEL) * b->depth * sizeof(float);
    float *panels = call->scratch(call, KERNEL_SCRATCH, bytes);
    if (!panels) return NULL;
    if (!p->is_packed)
        pack_panels(panels, right_of(call, p, batch) + column * p->column_stride, b->depth, columns,
                    p->depth_stride, p->column_stride);
    else if (p->format == FLOATS_16) decode_panels(FLOATS_16, b, packed, columns, panels);
    else if (p->format == BFLOATS_16) decode_panels(BFLOATS_16, b, packed, columns, panels);
    else if (p->format == CODES_8) decode_panels(CODES_8, b, packed, columns, panels);
    else decode_panels(CODES_4, b, packed, columns, panels);
    return panels;
}

static void multiply_block(Call *call, const Blocking *b, idx batch, idx first, idx last,
                           idx block) {
    const Product *p = b->product;
    idx column = first_column(b, block), end = first_column(b, block + 1);
    idx columns = minof(end, p->columns) - column;
    const float *left = left_of(call, p, batch);
    const float *panels = panels_of(call, b, batch, column, columns);
    if (!panels) return;
    Prefetch prefetch = {(uintptr_t)panels, 0};
    if (p->is_packed && b->panel_blocks > 1) {
        idx bytes = packed_panel_bytes(p), next = end < p->columns ? end / PANEL * bytes : 0;
        idx narrowing = b->depth * PANEL * sizeof(float) / bytes;
        prefetch = prefetch_over(packed_of(call, p, batch) + next,
                                 maxof(1, narrowing) * ceil_div(last - first, TILE_ROWS));
    }

    Epilogue e = epilogue_of(call, &p->output, batch);
    Odometer odometer = odometer_at(&p->left_rows, first);
    for (idx row = first, height; row < last; row += height) {
        const float *from[TILE_ROWS];
        height = next_height(last - row);
        for (idx r = 0; r < height; r++, odometer_advance(&odometer, &p->left_rows, 1))
            from[r] = left + odometer.offset;
        multiply_tile(height, from, &p->depth, panels, columns, &e, row, column, &prefetch);
    }
}

/* Columns in a task of a thin product. If each is contiguous, they stay in L2 for the next row. */
static idx thin_columns(const Call *call, const Product *p) {
    idx cached = p->depth_stride == 1 ? PANEL_BLOCK_BYTES / sizeof(float) / p->depth.run_length
                                      : THIN_COLUMNS;
    return minof(THIN_COLUMNS,
                 round_up(maxof(1, minof(cached, p->columns / call->threads)), LANES));
}

static void thin_task(Call *call, const void *job, idx index) {
    const Product *p = job;
    idx width = thin_columns(call, p), across = ceil_div(p->columns, width), batch = index / across;
    idx column = index % across * width, columns = minof(width, p->columns - column);
    const float *left = left_of(call, p, batch) + p->depth.runs[0];
    const float *right = right_of(call, p, batch) + column * p->column_stride;
    Epilogue e = epilogue_of(call, &p->output, batch);
    float values[THIN_COLUMNS];
    for (idx row = 0; row < p->rows; row++) {
        multiply_vector(left + odometer_at(&p->left_rows, row).offset, p->depth.run_length, right,
                        p->depth_stride, p->column_stride, columns, values);
        finish_edge(&e, values, columns, row, column);
    }
    run_tail(call, &p->output, batch, 0, p->rows, column, columns);
}

RL_EXPORT void rl_product(Call *call, const Product *p) {
    if (p->is_packed && p->rows <= few_rows_for((int)p->format) && p->depth.runs_count == 1 &&
        p->depth.run_length <= DEPTH_BLOCK) {
        multiply_few_rows(call, p);
        return;
    }
    if (!p->is_packed && p->depth.runs_count == 1 &&
        is_thin(p->rows, p->depth_stride, p->column_stride)) {
        call->parallel(call, thin_task, p,
                       p->batches * ceil_div(p->columns, thin_columns(call, p)));
        return;
    }
    int packs_much = !p->is_packed && p->column_stride == 1 && p->rows <= 8 * TILE_ROWS;
    multiply_in_blocks(call, p, multiply_block, sizeof(float),
                       packs_much ? PACK_COLUMNS / PANEL : 1);
}
