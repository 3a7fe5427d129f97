/* Convolution and pooling in two dimensions, channels first, for too few channels to fill a vector.
 *
 * Vectors run along a line of results instead, which takes one tap at a time in the L1 cache.
 */
#include "window.h"

enum { LINE_PIECE = 1024 };

RL_INLINE void join_run(const int kind, float *out, const float *in, const i64 stride, i64 count,
                        float weight) {
#pragma omp simd
    for (i64 i = 0; i < count; i++) {
        float value = in[i * stride], total = out[i];
        if (kind == MAXIMUM) out[i] = ((value > total) | (value != value)) ? value : total;
        else out[i] = total + value * weight;
    }
}

/* One tap along a line of the data, for those results from `begin` to `end` that it has a part in.
 */
static void join_tap(const Planes *p, float *out, const float *in, i64 tap, i64 begin, i64 end,
                     float weight) {
    i64 stride = p->x.stride, start = tap * p->x.dilation - p->x.before;
    if (start < 0) begin = max64(begin, ceil_div(-start, stride));
    if (start + (end - 1) * stride >= p->x.size)
        end = ceil_div(max64(0, p->x.size - start), stride);
    if (begin >= end) return;
    out += begin, in += start + begin * stride;
    /* Compilers vectorise only strides that they know. */
#define BY_STRIDE(kind)                                                    \
    if (stride == 1) join_run(kind, out, in, 1, end - begin, weight);      \
    else if (stride == 2) join_run(kind, out, in, 2, end - begin, weight); \
    else join_run(kind, out, in, stride, end - begin, weight)
    if (p->kind == MAXIMUM) {
        BY_STRIDE(MAXIMUM);
    } else {
        BY_STRIDE(WEIGHTED);
    }
}

/* Only the windows at the ends of a line lack taps. */
static void divide_piece(const Planes *p, float *out, i64 y, i64 begin, i64 end) {
    Axis down = counted(p->y), across = counted(p->x);
    i64 rows = taps_of(&down, y).count, count;
    for (; begin < end && (count = taps_of(&across, begin).count) < across.taps; begin++)
        out[begin] /= divisor_of(rows, count);
    for (; begin < end && (count = taps_of(&across, end - 1).count) < across.taps; end--)
        out[end - 1] /= divisor_of(rows, count);
    float whole = divisor_of(rows, across.taps);
#pragma omp simd
    for (i64 x = begin; x < end; x++) out[x] /= whole;
}

static void fold_piece(Call *call, const Planes *p, i64 line, i64 begin, i64 end) {
    i64 y = line % p->y.out_size, plane = line / p->y.out_size, output = plane % p->outputs;
    i64 first = plane / p->outputs * p->channels + output / (p->outputs / p->groups) * p->inputs;
    const float *in = resolve(call, p->data), *weights = resolve(call, p->weights);
    float *out = (float *)resolve(call, p->out) + line * p->x.out_size;
    Taps down = taps_of(&p->y, y);
#pragma omp simd
    for (i64 x = begin; x < end; x++) out[x] = p->kind == MAXIMUM ? -__builtin_inff() : 0;
    for (i64 input = 0; input < p->inputs; input++)
        for (i64 i = 0; i < down.count; i++) {
            i64 row = (first + input) * p->y.size + down.start + i * p->y.dilation;
            i64 taps = ((output * p->inputs + input) * p->y.taps + down.first + i) * p->x.taps;
            for (i64 j = 0; j < p->x.taps; j++)
                join_tap(p, out, in + row * p->x.size, j, begin, end,
                         p->kind == WEIGHTED ? weights[taps + j] : 1);
        }
    if (p->kind == AVERAGE) divide_piece(p, out, y, begin, end);
}

static i64 pieces_per_line(const Planes *p) { return ceil_div(p->x.out_size, LINE_PIECE); }

static i64 piece_count(const Planes *p) {
    return p->images * p->outputs * p->y.out_size * pieces_per_line(p);
}

static i64 pieces_per_task(const Planes *p) {
    i64 taps = p->inputs * p->y.taps * p->x.taps;
    return ceil_div(WINDOW_TASK_WORK, min64(p->x.out_size, LINE_PIECE) * taps);
}

static void planes_task(Call *call, const void *job, i64 index) {
    const Planes *p = job;
    i64 first = index * pieces_per_task(p),
        last = min64(first + pieces_per_task(p), piece_count(p));
    for (i64 piece = first, across = pieces_per_line(p); piece < last; piece++) {
        i64 begin = piece % across * LINE_PIECE;
        fold_piece(call, p, piece / across, begin, min64(begin + LINE_PIECE, p->x.out_size));
    }
}

RL_EXPORT void rl_planes(Call *call, const Planes *p) {
    call->parallel(call, planes_task, p, ceil_div(piece_count(p), pieces_per_task(p)));
}
