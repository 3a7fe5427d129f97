/* A few rows by packed weights: the step of a decoder or of a recurrent layer.
 *
 * Each weight is used once, so there is nothing to block for, and narrow ones are decoded in
 * registers. The time goes into reading weights, and several panels are read side by side: one
 * alone has too few sums to keep the multipliers busy, and too few streams to keep the memory busy.
 */
#include "narrow.h"

enum { MOST_PANELS = 4 };
/* The weights in a task: enough to pay for handing it to a thread. */
enum { TASK_BYTES = 128 << 10 };

typedef struct {
    const Product *product;
    i64 task_columns, tasks; /* of one batch */
} Split;

/* The operands of one batch. */
typedef struct {
    const float *left[FEW_ROWS];
    const char *right;
    i64 depth, block, panel_bytes;
} Few;

/* The first three arguments are constants wherever this is inlined, so sums stay in registers. */
RL_INLINE void sum_panels(const int format, const int rows, const int panels, const Few *f,
                          i64 column, Vector *tile) {
    const char *right = f->right + column / PANEL * f->panel_bytes;
    i64 apart = f->panel_bytes;
    UNROLLED(i, rows * panels * 2) tile[i] = splat(0);
    for (i64 k = 0; k < f->depth;) {
        Scaling scalings[MOST_PANELS];
        const char *header = right;
        UNROLLED(n, panels) right = open_block(format, header + n * apart, &scalings[n]) - n * apart;
        i64 stop = has_scales(format) ? min64(k + f->block, f->depth) : f->depth;
        for (; k < stop; k++, right += row_bytes_of(format)) {
            Vector factors[FEW_ROWS];
            UNROLLED(r, rows) factors[r] = splat(f->left[r][k]);
            UNROLLED(v, panels * 2) {
                Vector weight = decode(format, right + v / 2 * apart, v % 2, &scalings[v / 2]);
                UNROLLED(r, rows) add_product(&tile[r * panels * 2 + v], factors[r], weight);
            }
        }
    }
}

RL_INLINE void multiply_few(const int format, const int rows, const Few *given, const Epilogue *e,
                            i64 column, i64 end) {
    const int panels = rows == 1 && !has_scales(format) ? MOST_PANELS : 2; /* scales need room */
    const Few f = *given;
    Vector tile[FEW_ROWS * MOST_PANELS * 2];
    for (; column + panels * PANEL <= end; column += panels * PANEL) {
        sum_panels(format, rows, panels, &f, column, tile);
        finish_tile(e, rows, panels * 2, tile, 0, column);
    }
    for (; column < end; column += PANEL) {
        float edge[FEW_ROWS * PANEL];
        sum_panels(format, rows, 1, &f, column, tile);
        UNROLLED(i, rows * 2) store(edge + i * LANES, tile[i]);
        for (int r = 0; r < rows; r++)
            finish_edge(e, edge + r * PANEL, min64(PANEL, end - column), r, column);
    }
}

#define DEFINE_FEW(n)                                                                          \
    static void few_##n(i64 format, const Few *f, const Epilogue *e, i64 column, i64 end) { \
        FOR_FORMAT(format, FEW_##n)                                                            \
    }
#define FEW_1(format) multiply_few(format, 1, f, e, column, end)
#define FEW_2(format) multiply_few(format, 2, f, e, column, end)
#define FEW_3(format) multiply_few(format, 3, f, e, column, end)
DEFINE_FEW(1) DEFINE_FEW(2) DEFINE_FEW(3)

static void multiply_columns(Call *call, const Product *p, i64 batch, i64 column, i64 end) {
    const float *first = left_of(call, p, batch) + p->depth.runs[0];
    Few f = {{first}, packed_of(call, p, batch), p->depth.run_length, p->block, packed_panel_bytes(p)};
    for (i64 r = 1; r < p->rows; r++) f.left[r] = first + odometer_at(&p->left_rows, r).offset;
    Epilogue e = epilogue_of(call, &p->output, batch);
    (p->rows == 1 ? few_1 : p->rows == 2 ? few_2 : few_3)(p->format, &f, &e, column, end);
    if (has_tail(&p->output)) run_tail(call, &p->output, batch, 0, p->rows, column, end - column);
}

/* In every other turn of a loop the order is reversed. A turn then starts on the weights that the
 * last one left in the cache, where the same order would find each of them just evicted. */
static void few_rows_task(Call *call, const void *job, i64 index) {
    const Split *split = job;
    const Product *p = split->product;
    i64 place = index % split->tasks;
    if (call->is_odd_turn && call->threads == 1) place = split->tasks - 1 - place;
    i64 column = place * split->task_columns;
    multiply_columns(call, p, index / split->tasks, column,
                     min64(column + split->task_columns, p->columns));
}

void multiply_few_rows(Call *call, const Product *p) {
    i64 column_bytes = ceil_div(packed_panel_bytes(p), PANEL);
    if (p->batches == 1 && p->columns * column_bytes <= TASK_BYTES) {
        multiply_columns(call, p, 0, 0, p->columns);
        return;
    }
    Split split = {p, round_up(ceil_div(TASK_BYTES, column_bytes), MOST_PANELS * PANEL)};
    split.tasks = ceil_div(p->columns, split.task_columns);
    call->parallel(call, few_rows_task, &split, p->batches * split.tasks);
}
