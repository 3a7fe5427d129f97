/* Depthwise convolution and pooling of integers in two dimensions, channels last.
 *
 * Each channel has a lane of 32 bits. A weight is the pair (weight, 0), so that the instruction
 * for pairs multiplies it.
 */
#include "integer_output.h"
#include "window.h"

enum { NEIGHBOURS = 4 }; /* pixels that share each load of a weight */
/* Without masks, a part of a vector is loaded by a call, which would spill a tile's sums. Those
 * CPUs have narrower vectors, too, which few layers fail to fill. */
#ifdef HAS_MASKS
enum { TILES_FEW_CHANNELS = 1 };
#else
enum { TILES_FEW_CHANNELS = 0 };
#endif

/* Some neighbouring windows that have the same taps. Strides of the data count bytes. */
typedef struct {
    const char *in;
    const int32_t *weights;
    idx rows, columns, pixel, row_stride, column_stride, pixel_stride, channels, weight_row;
    double divisor;
} Patches;

/* What is known at compile time. With `taps` known, and not 0, there are so many along a line and
 * the stride is that of the taps: the windows then share their loads. */
typedef struct {
    int kind, element, pixels, width, taps;
} Shape;

RL_INLINE void fold_integer_tap(const Shape s, const Patches *p, const char *in,
                                const int32_t *weights, idx x, idx lanes, Ints *tile) {
    UNROLLED(v, s.width) {
        Ints weight = splat_ints(0);
        if (s.kind == WEIGHTED)
            weight = load_some_ints(INT32, weights + x * p->channels + v * LANES, lanes);
        UNROLLED(n, s.pixels) {
            idx at = x * p->column_stride + n * p->pixel_stride;
            Ints value = load_some_ints(s.element, in + at + v * LANES * size_of(s.element), lanes);
            Ints *total = &tile[n * s.width + v];
            if (s.kind == WEIGHTED) *total = held(add_short_pairs(*total, value, weight));
            else *total = greater(*total, value);
        }
    }
}

/* A whole line of taps, of windows that overlap. */
RL_INLINE void weigh_line(const Shape s, const Patches *p, const char *in, const int32_t *weights,
                          idx lanes, Ints *tile) {
    UNROLLED(v, s.width) {
        Ints taps[3];
        UNROLLED(x, s.taps)
            taps[x] = load_some_ints(INT32, weights + x * p->channels + v * LANES, lanes);
        UNROLLED(column, s.pixels + s.taps - 1) {
            const char *at = in + column * p->column_stride + v * LANES * size_of(s.element);
            Ints value = held(load_some_ints(s.element, at, lanes));
            UNROLLED(x, s.taps) {
                if (column < x || column - x >= s.pixels) continue;
                Ints *total = &tile[(column - x) * s.width + v];
                *total = held(add_short_pairs(*total, value, taps[x]));
            }
        }
    }
}

/* Doubles hold the sum of int32 values exactly, and their quotient truncates as it should. */
RL_INLINE Ints average_of(const int element, const Patches *p, idx c, idx lanes) {
    const char *in = p->in + c * size_of(element);
    Doubles total = {0};
    const int is_short = element != INT32 && p->rows * p->columns <= 1 << 15;
    Ints short_total = {0};
    for (idx y = 0; y < p->rows; y++)
        for (idx x = 0; x < p->columns; x++) {
            const char *at = in + y * p->row_stride + x * p->column_stride;
            if (is_short) short_total += load_some_ints(element, at, lanes);
            else total += __builtin_convertvector(load_some_ints(element, at, lanes), Doubles);
        }
    total += __builtin_convertvector(short_total, Doubles);
    return __builtin_convertvector(total / p->divisor, Ints);
}

/* A tile of `pixels` x `width` vectors, from channel `c` on. */
RL_INLINE void fold_patches(const Shape s, const Patches *p, idx c, idx lanes, Ints *tile) {
    if (s.kind == AVERAGE) {
        tile[0] = average_of(s.element, p, c, lanes);
        return;
    }
    int32_t least = s.element == UINT8 ? 0 : (int32_t)(~0u << (8 * size_of(s.element) - 1));
    UNROLLED(i, s.pixels * s.width) tile[i] = splat_ints(s.kind == MAXIMUM ? least : 0);
    for (idx y = 0; y < p->rows; y++) {
        const char *in = p->in + y * p->row_stride + c * size_of(s.element);
        const int32_t *weights = s.kind == WEIGHTED ? p->weights + y * p->weight_row + c : NULL;
        if (s.taps) weigh_line(s, p, in, weights, lanes, tile);
        for (idx x = 0; !s.taps && x < p->columns; x++)
            fold_integer_tap(s, p, in, weights, x, lanes, tile);
    }
}

/* All channels of some pixels. The last tile may overlap, or be the part of a single vector. */
RL_INLINE void fold_across(const Shape s, const Patches *p, const Finish *f) {
    Ints tile[2 * NEIGHBOURS];
    idx width = s.width * LANES;
    if (s.width == 1 && (s.pixels == 1 || TILES_FEW_CHANNELS) && p->channels < LANES) {
        Ints edge[NEIGHBOURS];
        fold_patches(s, p, 0, p->channels, tile);
        UNROLLED(n, s.pixels) edge[n] = tile[n];
        finish_last_sums(f, s.pixels, 1, edge, p->channels, p->pixel, 0);
        return;
    }
    for (idx next = 0; next < p->channels; next += width) {
        idx c = minof(next, p->channels - width);
        fold_patches(s, p, c, LANES, tile);
        if (s.kind == WEIGHTED) finish_sums(f, s.pixels, s.width, tile, p->pixel, c);
        else store_tile_of_sums(f, size_of(s.element), s.pixels, s.width, tile, p->pixel, c);
    }
}

/* `count` windows, and no fewer than a tile has. The last tile may overlap. */
RL_INLINE void fold_along(const Shape s, idx count, const Patches *first, const Finish *f) {
    Patches p = *first;
    for (idx next = 0; next < count; next += s.pixels) {
        idx x = minof(next, count - s.pixels);
        p.in = first->in + x * p.pixel_stride, p.pixel = first->pixel + x;
        fold_across(s, &p, f);
    }
}

/* Up to `count` windows that have the same taps. Returns how many. */
RL_INLINE idx fold_some(const int kind, const int element, const Axis *x, idx count,
                        const Patches *p, const Finish *f) {
    const int is_wide = kind != AVERAGE && p->channels >= 2 * LANES;
    if (kind == AVERAGE || count < NEIGHBOURS || (p->channels < LANES && !TILES_FEW_CHANNELS)) {
        if (is_wide) fold_along((Shape){kind, element, 1, 2}, count, p, f);
        else fold_along((Shape){kind, element, 1, 1}, count, p, f);
        return count;
    }
    count -= count % NEIGHBOURS == 1; /* one window costs less than a tile that overlaps */
    const int shares = kind == WEIGHTED && x->taps == 3 && x->stride == x->dilation;
    if (shares && is_wide) fold_along((Shape){kind, element, NEIGHBOURS, 2, 3}, count, p, f);
    else if (shares && TILES_FEW_CHANNELS)
        fold_along((Shape){kind, element, NEIGHBOURS, 1, 3}, count, p, f);
    else if (is_wide) fold_along((Shape){kind, element, NEIGHBOURS, 2}, count, p, f);
    else fold_along((Shape){kind, element, NEIGHBOURS, 1}, count, p, f);
    return count;
}

typedef idx Folder(const Axis *x, idx count, const Patches *p, const Finish *f);
#define DEFINE_FOLDER(kind, element)                                               \
    static idx fold_##kind##_##element(const Axis *x, idx count, const Patches *p, \
                                       const Finish *f) {                          \
        return fold_some(kind, element, x, count, p, f);                           \
    }
#define LIST_FOLDER(kind, element) [kind][element] = fold_##kind##_##element,
#define EACH_SHORT(F, kind) F(kind, INT8) F(kind, UINT8) F(kind, INT16)
#define EACH_FOLDER(F)                                                        \
    EACH_SHORT(F, WEIGHTED) EACH_SHORT(F, MAXIMUM) EACH_SHORT(F, AVERAGE) \
    F(MAXIMUM, INT32) F(AVERAGE, INT32)

EACH_FOLDER(DEFINE_FOLDER)
static Folder *const FOLDERS[3][4] = {EACH_FOLDER(LIST_FOLDER)};

/* `whole_end` is the position after the last window that meets no padding. */
static void fold_integer_line(Call *call, const Window *w, idx element, const Finish *f, idx line,
                              idx whole_end) {
    idx y = line % w->y.out_size, width = w->x.out_size;
    idx pixel_bytes = w->channels * size_of((int)element);
    Taps down = taps_of(&w->y, y);
    Axis counted_y = counted(w->y), counted_x = counted(w->x);
    const char *in = resolve(call, w->data);
    const int32_t *weights = resolve(call, w->weights);
    in += (line / w->y.out_size * w->y.size + down.start) * w->x.size * pixel_bytes;
    Patches p = {.rows = down.count,
                 .row_stride = w->y.dilation * w->x.size * pixel_bytes,
                 .column_stride = w->x.dilation * pixel_bytes,
                 .pixel_stride = w->x.stride * pixel_bytes,
                 .channels = w->channels,
                 .weight_row = w->x.taps * w->channels};
    for (idx x = 0; x < width;) {
        Taps across = taps_of(&w->x, x);
        p.in = in + across.start * pixel_bytes, p.columns = across.count;
        p.pixel = line * width + x;
        if (w->kind == WEIGHTED)
            p.weights = weights + down.first * p.weight_row + across.first * p.channels;
        if (w->kind == AVERAGE)
            p.divisor = divisor_of(taps_of(&counted_y, y).count, taps_of(&counted_x, x).count);
        x += FOLDERS[w->kind][element](&w->x, are_whole(&w->x, x, 1) ? whole_end - x : 1, &p, f);
    }
}

static void integer_window_task(Call *call, const void *job, idx index) {
    const IntegerWindow *whole = job;
    const Window *w = &whole->window;
    idx size = w->kind == WEIGHTED ? 4 : size_of((int)whole->element), width = w->x.out_size;
    Finish f = finish_of(call, &w->output, size, 0);
    idx first = index * lines_per_task(w);
    idx last = minof(first + lines_per_task(w), w->images * w->y.out_size);
    idx whole_end = width;
    while (whole_end > 0 && !are_whole(&w->x, whole_end - 1, 1)) whole_end--;
    for (idx line = first; line < last; line++)
        fold_integer_line(call, w, whole->element, &f, line, whole_end);
    run_tail(call, &w->output, 0, first * width, (last - first) * width, 0, w->channels);
}

RL_EXPORT void rl_integer_window(Call *call, const IntegerWindow *whole) {
    const Window *w = &whole->window;
    call->parallel(call, integer_window_task, whole,
                   ceil_div(w->images * w->y.out_size, lines_per_task(w)));
}
