/* Sliding windows, as window.c and planes.c see them. */
#pragma once
#include "call.h"

enum { WINDOW_TASK_WORK = 1 << 16 };

/* The taps of one window that meet the image, and where the first of them does. */
typedef struct {
    idx first, count, start;
} Taps;

RL_INLINE Taps taps_of(const Axis *axis, idx position) {
    idx start = position * axis->stride - axis->before, first = 0, end = axis->taps;
    if (start < 0) first = ceil_div(-start, axis->dilation);
    if (start + (end - 1) * axis->dilation >= axis->size)
        end = start < axis->size ? ceil_div(axis->size - start, axis->dilation) : 0;
    return (Taps){first, maxof(0, end - first), start + first * axis->dilation};
}

/* The axis as an average counts it: with the padding that it takes for elements. */
RL_INLINE Axis counted(Axis axis) {
    axis.size += axis.counted_before + axis.counted_after;
    axis.before -= axis.counted_before;
    return axis;
}

RL_INLINE float divisor_of(idx down, idx across) { return (float)maxof(1, down * across); }

/* Whether there are `count` windows from `position` on, and none meets the padding. */
RL_INLINE int are_whole(const Axis *axis, idx position, idx count) {
    idx start = position * axis->stride - axis->before;
    idx last = start + (count - 1) * axis->stride + (axis->taps - 1) * axis->dilation;
    return start >= 0 && last < axis->size && position + count <= axis->out_size;
}

RL_INLINE idx lines_per_task(const Window *w) {
    return ceil_div(WINDOW_TASK_WORK, w->x.out_size * w->channels * w->y.taps * w->x.taps);
}
