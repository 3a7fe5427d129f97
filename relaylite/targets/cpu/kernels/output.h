/* What happens to the results of a product or a window on their way to memory.
 *
 * Up to three addends (biases, a residual) and a clamp are applied in registers. Whatever else
 * was fused on runs over each block while it is still in the cache: the steps of a half-precision
 * program that are `rounded`, and then a map, the `tail`.
 */
#pragma once
#include "rounded.h"
#include "vector.h"

/* One batch of an Output, with its addresses worked out. */
typedef struct {
    float *out;
    idx row_stride;
    int addend_count, has_low, has_high;
    float low, high;
    const float *addends[MAX_ADDENDS];
    idx addend_strides[MAX_ADDENDS];
} Epilogue;

RL_INLINE Epilogue epilogue_of(const Call *call, const Output *output, idx batch) {
    Epilogue e = {.out = batch_of(call, &output->out, batch),
                  .row_stride = output->out.row_stride,
                  .addend_count = (int)output->addends_count,
                  .has_low = output->low > -__builtin_inf(),
                  .has_high = output->high < __builtin_inf(),
                  .low = (float)output->low,
                  .high = (float)output->high};
    for (int i = 0; i < e.addend_count; i++) {
        e.addends[i] = batch_of(call, &output->addends[i], batch);
        e.addend_strides[i] = output->addends[i].row_stride;
    }
    return e;
}

/* The epilogue whose first result is at (`row`, `column`) of `e`. */
RL_INLINE Epilogue moved_to(Epilogue e, idx row, idx column) {
    e.out += row * e.row_stride + column;
    for (int i = 0; i < e.addend_count; i++) e.addends[i] += row * e.addend_strides[i] + column;
    return e;
}

/* Finish and store a tile of `rows` x `width` whole vectors, both known at compile time. Its rows
 * are `step` apart. */
RL_INLINE void finish_rows(const Epilogue *e, const int rows, const int width, Vector *tile,
                           idx row, idx step, idx column) {
#define EACH_VECTOR \
    UNROLLED(r, rows) UNROLL for (int v = 0, i = r * width; v < width; v++, i++)
    for (int n = 0; n < e->addend_count; n++) {
        idx stride = e->addend_strides[n];
        const float *addend = e->addends[n] + row * stride + column;
        EACH_VECTOR tile[i] += load(addend + r * step * stride + v * LANES);
    }
    if (e->has_high) {
        Vector high = splat(e->high);
        EACH_VECTOR tile[i] = at_most(tile[i], high);
    }
    if (e->has_low) {
        Vector low = splat(e->low);
        EACH_VECTOR tile[i] = raised_to(tile[i], low);
    }
    idx stride = e->row_stride;
    float *out = e->out + row * stride + column;
    EACH_VECTOR store(out + r * step * stride + v * LANES, tile[i]);
#undef EACH_VECTOR
}

RL_INLINE void finish_tile(const Epilogue *e, const int rows, const int width, Vector *tile,
                           idx row, idx column) {
    finish_rows(e, rows, width, tile, row, 1, column);
}

/* The same for the `count` values at the end of a row, which need not fill a vector. */
static __attribute__((noinline, unused)) void finish_edge(const Epilogue *e, const float *values,
                                                          idx count, idx row, idx column) {
    for (idx done = 0; done < count; done += LANES) {
        Vector value = load(values + done);
        idx left = count - done, at = column + done;
        for (int n = 0; n < e->addend_count; n++)
            value += load_some(e->addends[n] + row * e->addend_strides[n] + at, left);
        if (e->has_high) value = at_most(value, splat(e->high));
        if (e->has_low) value = raised_to(value, splat(e->low));
        store_some(e->out + row * e->row_stride + at, value, left);
    }
}

RL_INLINE int has_tail(const Output *output) { return output->rounded || output->tail; }

/* Run the rounded steps and the tail over a block that has been stored. */
static __attribute__((unused)) void run_tail(Call *call, const Output *output, idx batch, idx row,
                                             idx rows, idx column, idx columns) {
    if (output->rounded)
        round_block(call, output->rounded, &output->out, batch, row, rows, column, columns);
    if (!output->tail) return;
    idx stride = output->out.row_stride;
    idx begin = batch * output->out.batch_stride + row * stride + column;
    if (columns == stride) call->store(call, output->tail, begin, rows * columns);
    else
        for (idx r = 0; r < rows; r++) call->store(call, output->tail, begin + r * stride, columns);
}
