/* A few rows by packed weights: the step of a decoder or of a recurrent layer.
 *
 * Each weight is used once, so there is nothing to block for. The time goes into reading weights,
 * and several panels are read side by side: one alone has too few sums to keep the multipliers
 * busy, and too few streams to keep the memory busy.
 */
#include "product.h"

enum { MOST_PANELS = 4 };
/* The weights in a task: enough to pay for handing it to a thread. */
enum { TASK_BYTES = 128 << 10 };

typedef struct {
    const Product *product;
    i64 task_columns, tasks; /* of one batch */
} Split;

/* `rows` and `panels` are constants wherever this is inlined, so the sums stay in registers. */
RL_INLINE void sum_panels(const int rows, const int panels, const float *const *left, i64 depth,
                          const float *right, Vector *tile) {
    UNROLLED(i, rows * panels * 2) tile[i] = splat(0);
    for (i64 k = 0; k < depth; k++, right += PANEL) {
        Vector factors[FEW_ROWS];
        UNROLLED(r, rows) factors[r] = splat(left[r][k]);
        UNROLLED(v, panels * 2) {
            Vector weight = load_to_register(right + v / 2 * depth * PANEL + v % 2 * LANES);
            UNROLLED(r, rows) add_product(&tile[r * panels * 2 + v], factors[r], weight);
        }
    }
}

RL_INLINE void multiply_few(const int rows, const float *const *left, i64 depth,
                            const float *right, const Epilogue *e, i64 column, i64 end) {
    const int panels = rows == 1 ? MOST_PANELS : 2;
    Vector tile[FEW_ROWS * MOST_PANELS * 2];
    for (; column + panels * PANEL <= end; column += panels * PANEL) {
        sum_panels(rows, panels, left, depth, right + column * depth, tile);
        finish_tile(e, rows, panels * 2, tile, 0, column);
    }
    if (column == end) return;
    Depth whole = plain_depth(depth);
    Prefetch none = {(uintptr_t)right, 0};
    multiply_tile(rows, left, &whole, right + column * depth, end - column, e, 0, column, &none);
}

static void multiply_columns(Call *call, const Product *p, i64 batch, i64 column, i64 end) {
    const float *left[FEW_ROWS], *right = right_of(call, p, batch);
    const float *first = left_of(call, p, batch) + p->depth.runs[0];
    left[0] = first;
    for (i64 r = 1; r < p->rows; r++) left[r] = first + odometer_at(&p->left_rows, r).offset;
    Epilogue e = epilogue_of(call, &p->output, batch);
    i64 depth = p->depth.run_length;
    if (p->rows == 1) multiply_few(1, left, depth, right, &e, column, end);
    else if (p->rows == 2) multiply_few(2, left, depth, right, &e, column, end);
    else multiply_few(3, left, depth, right, &e, column, end);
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
    i64 column_bytes = p->depth.run_length * sizeof(float);
    if (p->batches == 1 && p->columns * column_bytes <= TASK_BYTES) {
        multiply_columns(call, p, 0, 0, p->columns);
        return;
    }
    Split split = {p, round_up(ceil_div(TASK_BYTES, column_bytes), MOST_PANELS * PANEL)};
    split.tasks = ceil_div(p->columns, split.task_columns);
    call->parallel(call, few_rows_task, &split, p->batches * split.tasks);
}
