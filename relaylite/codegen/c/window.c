/* Depthwise convolution and pooling in two dimensions, channels last. */
#include "output.h"

enum { DEPTHWISE, MAXIMUM, AVERAGE };
/* Four pixels share each load of a weight; by two vectors, that is 8 independent sums. */
enum { PIXELS = 4, WIDTH = 2 };
enum { WINDOW_TASK_WORK = 1 << 16 };

typedef struct {
    i64 size, out_size, taps, stride, dilation, before;
} Axis;

typedef struct {
    Ref in;
    Ref weights; /* (taps, channels) for DEPTHWISE; for AVERAGE, each output pixel's divisor */
    i64 kind, images, channels;
    Axis y, x;
    Output output;
} Window;

/* The taps of one window that meet the image, and where the first of them does. */
typedef struct {
    i64 first, count, start;
} Taps;

RL_INLINE Taps taps_of(const Axis *axis, i64 position) {
    i64 start = position * axis->stride - axis->before, first = 0, end = axis->taps;
    if (start < 0) first = ceil_div(-start, axis->dilation);
    if (start + (end - 1) * axis->dilation >= axis->size)
        end = start < axis->size ? ceil_div(axis->size - start, axis->dilation) : 0;
    return (Taps){first, max64(0, end - first), start + first * axis->dilation};
}

/* Some neighbouring windows that have the same taps. The strides count floats. */
typedef struct {
    const float *in, *weights;
    i64 rows, columns, pixel, row_stride, column_stride, pixel_stride, channels, weight_row;
} Reach;

RL_INLINE Vector join(const int kind, Vector total, Vector value, Vector weight) {
    if (kind == MAXIMUM) return (Vector)((Mask)at_least(total, value) | (value != value));
    return kind == DEPTHWISE ? total + value * weight : total + value;
}

/* `pixels` x `width` vectors from channel `c` on; `lanes` is less than LANES at a row's end. */
RL_INLINE void fold_windows(const int kind, const int pixels, const int width, const Reach *r,
                            i64 c, i64 lanes, Vector *tile) {
#define EACH(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < (count); i++)
    EACH(i, pixels * width) tile[i] = splat(kind == MAXIMUM ? -__builtin_inff() : 0);
    for (i64 y = 0; y < r->rows; y++) {
        const float *in = r->in + y * r->row_stride + c, *weights = r->weights;
        if (kind == DEPTHWISE) weights += y * r->weight_row + c;
        for (i64 x = 0; x < r->columns; x++, in += r->column_stride) {
            EACH(v, width) {
                Vector weight = kind == DEPTHWISE ? load_some(weights + v * LANES, lanes) : splat(1);
                EACH(p, pixels) {
                    Vector value = load_some(in + p * r->pixel_stride + v * LANES, lanes);
                    tile[p * width + v] = join(kind, tile[p * width + v], value, weight);
                }
            }
            if (kind == DEPTHWISE) weights += r->channels;
        }
    }
    if (kind == AVERAGE) EACH(i, pixels * width) tile[i] /= r->weights[i / width];
#undef EACH
}

RL_INLINE void fold_pixels(const int kind, const int pixels, Reach r, const Epilogue *e) {
    Vector tile[PIXELS * WIDTH];
    i64 c = 0;
    for (; c + WIDTH * LANES <= r.channels; c += WIDTH * LANES) {
        fold_windows(kind, pixels, WIDTH, &r, c, LANES, tile);
        finish_tile(e, pixels, WIDTH, tile, r.pixel, c);
    }
    if (c + LANES <= r.channels) {
        fold_windows(kind, pixels, 1, &r, c, LANES, tile);
        finish_tile(e, pixels, 1, tile, r.pixel, c);
        c += LANES;
    }
    if (c == r.channels) return;
    if (c) { /* the last vector overlaps the one before */
        fold_windows(kind, pixels, 1, &r, r.channels - LANES, LANES, tile);
        finish_tile(e, pixels, 1, tile, r.pixel, r.channels - LANES);
        return;
    }
    Vector edge[PIXELS];
    fold_windows(kind, pixels, 1, &r, 0, r.channels, edge);
    for (int p = 0; p < pixels; p++) finish_edge(e, (float *)&edge[p], r.channels, r.pixel + p, 0);
}

RL_INLINE void fold_line(const int kind, Call *call, const Window *w, const Epilogue *e, i64 line) {
    i64 y = line % w->y.out_size, channels = w->channels, width = w->x.out_size;
    Taps down = taps_of(&w->y, y);
    const float *in = resolve(call, w->in), *weights = resolve(call, w->weights);
    in += (line / w->y.out_size * w->y.size + down.start) * w->x.size * channels;
    Reach r = {.rows = down.count,
               .row_stride = w->y.dilation * w->x.size * channels,
               .column_stride = w->x.dilation * channels,
               .pixel_stride = w->x.stride * channels,
               .channels = channels,
               .weight_row = w->x.taps * channels};
    for (i64 x = 0, step; x < width; x += step) {
        Taps across = taps_of(&w->x, x);
        int whole = across.count == w->x.taps && x + PIXELS <= width;
        step = whole && taps_of(&w->x, x + PIXELS - 1).count == w->x.taps ? PIXELS : 1;
        r.in = in + across.start * channels, r.columns = across.count, r.pixel = line * width + x;
        if (kind == DEPTHWISE) r.weights = weights + down.first * r.weight_row + across.first * channels;
        if (kind == AVERAGE) r.weights = weights + y * width + x;
        if (step == PIXELS) fold_pixels(kind, PIXELS, r, e);
        else fold_pixels(kind, 1, r, e);
    }
}

static i64 lines_per_task(const Window *w) {
    return ceil_div(WINDOW_TASK_WORK, w->x.out_size * w->channels * w->y.taps * w->x.taps);
}

static void window_task(Call *call, const void *job, i64 index) {
    const Window *w = job;
    Epilogue e = epilogue_of(call, &w->output, 0);
    i64 first = index * lines_per_task(w), width = w->x.out_size;
    i64 last = min64(first + lines_per_task(w), w->images * w->y.out_size);
    for (i64 line = first; line < last; line++) {
        if (w->kind == DEPTHWISE) fold_line(DEPTHWISE, call, w, &e, line);
        else if (w->kind == MAXIMUM) fold_line(MAXIMUM, call, w, &e, line);
        else fold_line(AVERAGE, call, w, &e, line);
    }
    run_tail(call, &w->output, 0, first * width, (last - first) * width, 0, w->channels);
}

RL_EXPORT void rl_window(Call *call, const Window *w) {
    call->parallel(call, window_task, w, ceil_div(w->images * w->y.out_size, lines_per_task(w)));
}
