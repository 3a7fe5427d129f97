/* Cutting a product of floats or of integers into blocks for the cache, and tasks for threads. */
#pragma once
#include "product.h"

/* A block of panels is reused by every tile of rows, and a block of rows by every block of
 * panels. With the panels being prefetched they share an L2 cache of 512 KiB. The depth is not cut
 * for the cache: L2 feeds the micro-kernel fast enough, and results are finished in one go. */
enum { ROW_BLOCK_BYTES = 256 << 10 }; /* beside PANEL_BLOCK_BYTES of fields.h */
/* Below this many multiplications, a task is not worth handing to another thread. */
enum { TASK_WORK = 1 << 17 };
/* A tail is called for each row of a task, which has this many columns to pay for the call. */
enum { TAIL_COLUMNS = 384 };

typedef struct Blocking Blocking;
/* Rows `first` to `last` of a batch, by one block of panels. */
typedef void BlockProduct(Call *, const Blocking *, idx batch, idx first, idx last, idx block);

struct Blocking {
    const Product *product;
    BlockProduct *multiply;
    idx depth, panel_count, row_blocks, panel_blocks;
    idx column_tasks; /* each has a share of the panel blocks */
};

RL_INLINE idx first_column(const Blocking *b, idx panel_block) {
    return PANEL * part_start(b->panel_count, b->panel_blocks, panel_block);
}

static void product_task(Call *call, const void *job, idx index) {
    const Blocking *b = job;
    const Product *p = b->product;
    idx share = index % b->column_tasks, row_block = index / b->column_tasks % b->row_blocks;
    idx batch = index / b->column_tasks / b->row_blocks;
    idx first = part_start(p->rows, b->row_blocks, row_block);
    idx last = part_start(p->rows, b->row_blocks, row_block + 1);
    idx begin = part_start(b->panel_blocks, b->column_tasks, share);
    idx end = part_start(b->panel_blocks, b->column_tasks, share + 1);
    for (idx block = begin; block < end; block++) b->multiply(call, b, batch, first, last, block);
    idx column = first_column(b, begin), columns = minof(first_column(b, end), p->columns) - column;
    run_tail(call, &p->output, batch, first, last - first, column, columns);
}

/* For elements of `size` bytes, in blocks of at least `narrowest` panels. */
static void multiply_in_blocks(Call *call, const Product *p, BlockProduct *multiply, idx size,
                               idx narrowest) {
    Blocking b = {p, multiply, p->depth.runs_count * p->depth.run_length,
                  ceil_div(p->columns, PANEL)};
    idx panel_bytes = b.depth * PANEL * size;
    b.panel_blocks = ceil_div(b.panel_count, maxof(narrowest, PANEL_BLOCK_BYTES / panel_bytes));
    /* Neighbouring rows of a convolution overlap, so a row counts for no more than its stride.
     * Each block of rows reads all the weights again, which takes enough rows to pay for. */
    idx stride = maxof(1, p->left_rows.strides[p->left_rows.rank - 1]);
    idx row_bytes = size * minof(b.depth, stride * p->depth.runs_count);
    idx block_rows = maxof(ROW_BLOCK_BYTES / row_bytes, (p->is_packed ? 22 : 128) * TILE_ROWS);
    b.row_blocks = ceil_div(p->rows, minof(block_rows, 128 * TILE_ROWS));

    /* Several tasks for each thread even out their finishing times. */
    idx work = p->batches * p->rows * p->columns * b.depth;
    idx wanted = call->threads > 1 ? minof(8 * call->threads, work / TASK_WORK) : 1;
    while (p->batches * b.row_blocks * b.panel_blocks < wanted) {
        idx rows = p->rows / b.row_blocks, panels = b.panel_count / b.panel_blocks;
        if (rows >= 4 * TILE_ROWS && (rows > panels * PANEL || panels < 2)) b.row_blocks++;
        else if (b.panel_blocks < b.panel_count) b.panel_blocks++;
        else break;
    }
    b.column_tasks = b.panel_blocks;
    if (has_tail(&p->output)) {
        idx fewest = ceil_div(minof(wanted, 2 * call->threads), p->batches * b.row_blocks);
        b.column_tasks = minof(b.panel_blocks, maxof(maxof(1, fewest), p->columns / TAIL_COLUMNS));
    }
    call->parallel(call, product_task, &b, p->batches * b.row_blocks * b.column_tasks);
}
