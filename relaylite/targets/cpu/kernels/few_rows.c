/* A few rows by packed weights: the step of a decoder or of a recurrent layer.
 *
 * Each weight is used once, so there is nothing to block for, and narrow ones are decoded in
 * registers. The time goes into reading weights, and several panels are read side by side: one
 * alone has too few sums to keep the multipliers busy, and too few streams to keep the memory busy.
 */
#include "narrow.h"

enum { MOST_PANELS = 4, MOST_ROWS = 6 };
/* One panel is one stream, which the CPU alone does not fetch far enough ahead. In bytes. */
enum { FETCH_AHEAD = 2048 };
/* The weights in a task: enough to pay for handing it to a thread. */
enum { TASK_BYTES = 128 << 10 };

typedef struct {
    const Product *product;
    idx task_columns, tasks; /* of one batch */
} Split;

/* Some rows of one batch, from `row` on, and its weights. */
typedef struct {
    const float *left[MOST_ROWS];
    const char *right;
    idx row, depth, block, panel_bytes;
} Few;

/* The first three arguments are constants wherever this is inlined, so sums stay in registers. */
RL_INLINE void sum_panels(const int format, const int rows, const int panels, const Few *f,
                          idx column, Vector *tile) {
    const char *right = f->right + column / PANEL * f->panel_bytes;
    idx apart = f->panel_bytes;
    const float *left[MOST_ROWS];
    UNROLLED(r, rows) left[r] = f->left[r];
    UNROLLED(i, rows * panels * 2) tile[i] = splat(0);
    for (idx k = 0; k < f->depth;) {
        Scaling scalings[MOST_PANELS];
        const char *header = right;
        UNROLLED(n, panels)
            right = open_block(format, header + n * apart, &scalings[n]) - n * apart;
        idx stop = has_scales(format) ? minof(k + f->block, f->depth) : f->depth;
        for (; k < stop; k++, right += row_bytes_of(format)) {
            /* Whichever are fewer stay in registers: the rows' factors, or a panel's weights. */
            Vector kept[MOST_ROWS];
            if (panels == 1) {
                __builtin_prefetch((const void *)((uintptr_t)right + FETCH_AHEAD));
                UNROLLED(v, 2) kept[v] = decode(format, right, v, &scalings[0]);
                UNROLLED(r, rows) UNROLLED(v, 2)
                    add_product(&tile[2 * r + v], splat(left[r][k]), kept[v]);
                continue;
            }
            UNROLLED(r, rows) kept[r] = splat(left[r][k]);
            UNROLLED(v, panels * 2) {
                Vector weight = decode(format, right + v / 2 * apart, v % 2, &scalings[v / 2]);
                UNROLLED(r, rows) add_product(&tile[r * panels * 2 + v], kept[r], weight);
            }
        }
    }
}

RL_INLINE void multiply_few(const int format, const int rows, const Few *given, const Epilogue *e,
                            idx column, idx end) {
    const int panels = rows == 1 ? MOST_PANELS : rows == 2 || format == FLOATS_32 ? 2 : 1;
    const Few f = *given;
    Vector tile[4 * MOST_ROWS];
    for (; column + panels * PANEL <= end; column += panels * PANEL) {
        sum_panels(format, rows, panels, &f, column, tile);
        finish_tile(e, rows, panels * 2, tile, f.row, column);
    }
    for (; column < end; column += PANEL) {
        float edge[MOST_ROWS * PANEL];
        sum_panels(format, rows, 1, &f, column, tile);
        UNROLLED(i, rows * 2) store(edge + i * LANES, tile[i]);
        for (int r = 0; r < rows; r++)
            finish_edge(e, edge + r * PANEL, minof(PANEL, end - column), f.row + r, column);
    }
}

/* A function for each format and number of rows, as in product.c. */
typedef void FewRows(const Few *f, const Epilogue *e, idx column, idx end);
#define DEFINE_FEW(format, n)                                                                  \
    static void few_##format##_##n(const Few *f, const Epilogue *e, idx column, idx end) {     \
        if (n <= few_rows_for(format)) multiply_few(format, n, f, e, column, end);             \
    }
#define LIST_FEW(format, n) [format][n - 1] = few_##format##_##n,
#define EACH_COUNT(F, format) \
    F(format, 1) F(format, 2) F(format, 3) F(format, 4) F(format, 5) F(format, 6)
#define EACH_FEW(F)                                                                            \
    EACH_COUNT(F, FLOATS_32) EACH_COUNT(F, FLOATS_16) EACH_COUNT(F, BFLOATS_16)                \
    EACH_COUNT(F, CODES_8) EACH_COUNT(F, CODES_4)

EACH_FEW(DEFINE_FEW)
static FewRows *const FEW_BY_FORMAT[][MOST_ROWS] = {EACH_FEW(LIST_FEW)};

static void multiply_columns(Call *call, const Product *p, idx batch, idx column, idx end) {
    const float *left = left_of(call, p, batch) + p->depth.runs[0];
    Few f = {{left}, packed_of(call, p, batch), .depth = p->depth.run_length, .block = p->block,
             .panel_bytes = packed_panel_bytes(p)};
    Epilogue e = epilogue_of(call, &p->output, batch);
    for (idx rows; f.row < p->rows; f.row += rows) {
        idx rest = p->rows - f.row;
        rows = rest > MOST_ROWS ? ceil_div(rest, ceil_div(rest, MOST_ROWS)) : rest;
        for (idx r = f.row ? 0 : 1; r < rows; r++)
            f.left[r] = left + odometer_at(&p->left_rows, f.row + r).offset;
        FEW_BY_FORMAT[p->format][rows - 1](&f, &e, column, end);
    }
    if (has_tail(&p->output)) run_tail(call, &p->output, batch, 0, p->rows, column, end - column);
}

/* In every other turn of a loop the order is reversed. A turn then starts on the weights that the
 * last one left in the cache, where the same order would find each of them just evicted. */
static void few_rows_task(Call *call, const void *job, idx index) {
    const Split *split = job;
    const Product *p = split->product;
    idx place = index % split->tasks;
    if (call->is_odd_turn && call->threads == 1) place = split->tasks - 1 - place;
    idx column = place * split->task_columns;
    multiply_columns(call, p, index / split->tasks, column,
                     minof(column + split->task_columns, p->columns));
}

void multiply_few_rows(Call *call, const Product *p) {
    idx column_bytes = ceil_div(packed_panel_bytes(p), PANEL);
    if (p->batches == 1 && p->columns * column_bytes <= TASK_BYTES) {
        multiply_columns(call, p, 0, 0, p->columns);
        return;
    }
    Split split = {p, round_up(ceil_div(TASK_BYTES, column_bytes), MOST_PANELS * PANEL)};
    split.tasks = ceil_div(p->columns, split.task_columns);
    call->parallel(call, few_rows_task, &split, p->batches * split.tasks);
}
