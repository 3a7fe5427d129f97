/* Depthwise convolution and pooling in two dimensions, channels last. */
#include "output.h"
#include "window.h"

/* Four pixels share each load of a weight; by two vectors, that is 8 independent sums. */
enum { PIXELS = 4, WIDTH = 2, TILE_VECTORS = PIXELS * WIDTH };

/* The weights of the channels that are taken together. With their pixels they fit the L1 cache. */
enum { BLOCK_FLOATS = 3 << 10 };

/* Some neighbouring windows that have the same taps. The strides count floats. */
typedef struct {
    const float *in, *weights;
    idx rows, columns, pixel, row_stride, column_stride, pixel_stride, channels, weight_row;
    idx begin, end; /* the channels at hand */
    float divisor;
} Reach;

RL_INLINE Vector join(const int kind, Vector total, Vector value, Vector weight) {
    if (kind == MAXIMUM) return (Vector)((Mask)at_least(total, value) | (value != value));
    return kind == WEIGHTED ? total + value * weight : total + value;
}

/* What is known at compile time about the windows of one tile. With `taps` (along a line) and
 * `stride` known, and not 0, the loop over the taps is unrolled and overlapping windows share
 * their loads. */
typedef struct {
    int kind, pixels, width, taps, stride;
} Form;

/* One tap, `x` along a line; `lanes` is less than LANES where there are fewer channels. */
RL_INLINE void fold_tap(const Form f, const Reach *r, const float *in, const float *weights, idx x,
                        idx lanes, Vector *tile) {
    UNROLLED(v, f.width) {
        Vector weight = splat(1);
        if (f.kind == WEIGHTED) {
            const float *from = weights + x * r->channels + v * LANES;
            weight = lanes < LANES ? load_some(from, lanes) : load_to_register(from);
        }
        UNROLLED(p, f.pixels) {
            idx at = f.taps ? (x + p * f.stride) * r->channels
                            : x * r->column_stride + p * r->pixel_stride;
            Vector *total = &tile[p * f.width + v];
            *total = join(f.kind, *total, load_some(in + at + v * LANES, lanes), weight);
        }
    }
}

/* A tile of `pixels` x `width` vectors, from channel `c` on. */
RL_INLINE void fold_windows(const Form f, const Reach *r, idx c, idx lanes, Vector *tile) {
    UNROLLED(i, f.pixels * f.width) tile[i] = splat(f.kind == MAXIMUM ? -__builtin_inff() : 0);
    for (idx y = 0; y < r->rows; y++) {
        const float *in = r->in + y * r->row_stride + c;
        const float *weights = f.kind == WEIGHTED ? r->weights + y * r->weight_row + c : NULL;
        UNROLLED(x, f.taps) fold_tap(f, r, in, weights, x, lanes, tile);
        for (idx x = 0; !f.taps && x < r->columns; x++) fold_tap(f, r, in, weights, x, lanes, tile);
    }
    if (f.kind == AVERAGE)
        UNROLLED(i, f.pixels * f.width) tile[i] /= r->divisor;
}

/* The channels at hand of some pixels, if there are enough for a tile. The last tile may overlap. */
RL_INLINE int fold_channels(const Form f, const Reach *r, const Epilogue *e) {
    idx width = f.width * LANES;
    for (idx next = r->begin; width <= r->end && next < r->end; next += width) {
        Vector tile[TILE_VECTORS];
        idx c = minof(next, r->end - width);
        fold_windows(f, r, c, LANES, tile);
        finish_tile(e, f.pixels, f.width, tile, r->pixel, c);
    }
    return width <= r->end;
}

RL_INLINE void fold_pixel(const int kind, const Reach *r, const Epilogue *e) {
    if (fold_channels((Form){kind, 1, 4}, r, e) || fold_channels((Form){kind, 1, 1}, r, e)) return;
    Vector edge;
    fold_windows((Form){kind, 1, 1}, r, 0, r->channels, &edge);
    finish_edge(e, (float *)&edge, r->channels, r->pixel, 0);
}

/* PIXELS pixels whose windows are whole. Returns whether there were enough channels. */
RL_INLINE int fold_pixels(const int kind, const Axis *x, const Reach *r, const Epilogue *e) {
    if (kind == WEIGHTED && x->taps == 3 && x->dilation == 1 && x->stride == 1)
        return fold_channels((Form){kind, PIXELS, WIDTH, 3, 1}, r, e);
    if (kind == WEIGHTED && x->taps == 5 && x->dilation == 1 && x->stride == 1)
        return fold_channels((Form){kind, PIXELS, WIDTH, 5, 1}, r, e);
    return fold_channels((Form){kind, PIXELS, WIDTH}, r, e);
}

RL_INLINE void fold_line(const int kind, Call *call, const Window *w, const Epilogue *e, idx line,
                         idx begin, idx end) {
    idx y = line % w->y.out_size, channels = w->channels, width = w->x.out_size;
    Taps down = taps_of(&w->y, y);
    Axis counted_y = counted(w->y), counted_x = counted(w->x);
    const float *in = resolve(call, w->data), *weights = resolve(call, w->weights);
    in += (line / w->y.out_size * w->y.size + down.start) * w->x.size * channels;
    Reach r = {.rows = down.count,
               .row_stride = w->y.dilation * w->x.size * channels,
               .column_stride = w->x.dilation * channels,
               .pixel_stride = w->x.stride * channels,
               .channels = channels,
               .weight_row = w->x.taps * channels,
               .begin = begin,
               .end = end};
    for (idx x = 0, step; x < width; x += step) {
        Taps across = taps_of(&w->x, x);
        r.in = in + across.start * channels, r.columns = across.count, r.pixel = line * width + x;
        if (kind == WEIGHTED)
            r.weights = weights + down.first * r.weight_row + across.first * channels;
        if (kind == AVERAGE)
            r.divisor = divisor_of(taps_of(&counted_y, y).count, taps_of(&counted_x, x).count);
        step = are_whole(&w->x, x, PIXELS) && fold_pixels(kind, &w->x, &r, e) ? PIXELS : 1;
        if (step == 1) fold_pixel(kind, &r, e);
    }
}

static void window_task(Call *call, const void *job, idx index) {
    const Window *w = job;
    Epilogue e = epilogue_of(call, &w->output, 0);
    idx first = index * lines_per_task(w), width = w->x.out_size;
    idx last = minof(first + lines_per_task(w), w->images * w->y.out_size);
    idx block = round_up(ceil_div(BLOCK_FLOATS, w->y.taps * w->x.taps), 4 * LANES);
    for (idx begin = 0, end; begin < w->channels; begin = end) {
        end = w->channels - begin < 2 * block ? w->channels : begin + block;
        for (idx line = first; line < last; line++) {
            if (w->kind == WEIGHTED) fold_line(WEIGHTED, call, w, &e, line, begin, end);
            else if (w->kind == MAXIMUM) fold_line(MAXIMUM, call, w, &e, line, begin, end);
            else fold_line(AVERAGE, call, w, &e, line, begin, end);
        }
    }
    run_tail(call, &w->output, 0, first * width, (last - first) * width, 0, w->channels);
}

RL_EXPORT void rl_window(Call *call, const Window *w) {
    call->parallel(call, window_task, w, ceil_div(w->images * w->y.out_size, lines_per_task(w)));
}
