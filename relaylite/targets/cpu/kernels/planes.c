/* Convolution and pooling in two dimensions, channels first, for too few channels to fill a vector.
 *
 * Vectors run along a line of results instead, which takes one tap at a time in the L1 cache.
 */
#include "window.h"

enum { LINE_PIECE = 1024 };

RL_INLINE void join_run(const int kind, float *out, const float *in, const idx stride, idx count,
                        float weight) {
#pragma omp simd
    for (idx i = 0; i < count; i++) {
        float value = in[i * stride], total = out[i];
        if (kind == MAXIMUM) out[i] = ((value > total) | (value != value)) ? value : total;
        else out[i] = total + value * weight;
    }
}

/* One tap along a line of the data, for those results from `begin` to `end` that it has a part in.
 */
static void join_tap(const Planes *p, float *out, const float *in, idx tap, idx begin, idx end,
                     float weight) {
    idx stride = p->x.stride, start = tap * p->x.dilation - p->x.before;
    if (start < 0) begin = maxof(begin, ceil_div(-start, stride));
    if (start + (end - 1) * stride >= p->x.size)
        end = ceil_div(maxof(0, p->x.size - start), stride);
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
static void divide_piece(const Planes *p, float *out, idx y, idx begin, idx end) {
    Axis down = counted(p->y), across = counted(p->x);
    idx rows = taps_of(&down, y).count, count;
    for (; begin < end && (count = taps_of(&across, begin).count) < across.taps; begin++)
        out[begin] /= divisor_of(rows, count);
    for (; begin < end && (count = taps_of(&across, end - 1).count) < across.taps; end--)
        out[end - 1] /= divisor_of(rows, count);
    float whole = divisor_of(rows, across.taps);
#pragma omp simd
    for (idx x = begin; x < end; x++) out[x] /= whole;
}

static void fold_piece(Call *call, const Planes *p, idx line, idx begin, idx end) {
    idx y = line % p->y.out_size, plane = line / p->y.out_size, output = plane % p->outputs;
    idx first = plane / p->outputs * p->channels + output / (p->outputs / p->groups) * p->inputs;
    const float *in = resolve(call, p->data), *weights = resolve(call, p->weights);
    float *out = (float *)resolve(call, p->out) + line * p->x.out_size;
    Taps down = taps_of(&p->y, y);
#pragma omp simd
    for (idx x = begin; x < end; x++) out[x] = p->kind == MAXIMUM ? -__builtin_inff() : 0;
    for (idx input = 0; input < p->inputs; input++)
        for (idx i = 0; i < down.count; i++) {
            idx row = (first + input) * p->y.size + down.start + i * p->y.dilation;
            idx taps = ((output * p->inputs + input) * p->y.taps + down.first + i) * p->x.taps;
            for (idx j = 0; j < p->x.taps; j++)
                join_tap(p, out, in + row * p->x.size, j, begin, end,
                         p->kind == WEIGHTED ? weights[taps + j] : 1);
        }
    if (p->kind == AVERAGE) divide_piece(p, out, y, begin, end);
}

static idx pieces_per_line(const Planes *p) { return ceil_div(p->x.out_size, LINE_PIECE); }

static idx piece_count(const Planes *p) {
    return p->images * p->outputs * p->y.out_size * pieces_per_line(p);
}

static idx pieces_per_task(const Planes *p) {
    idx taps = p->inputs * p->y.taps * p->x.taps;
    return ceil_div(WINDOW_TASK_WORK, minof(p->x.out_size, LINE_PIECE) * taps);
}

static void planes_task(Call *call, const void *job, idx index) {
    const Planes *p = job;
    idx first = index * pieces_per_task(p),
        last = minof(first + pieces_per_task(p), piece_count(p));
    for (idx piece = first, across = pieces_per_line(p); piece < last; piece++) {
        idx begin = piece % across * LINE_PIECE;
        fold_piece(call, p, piece / across, begin, minof(begin + LINE_PIECE, p->x.out_size));
    }
}

RL_EXPORT void rl_planes(Call *call, const Planes *p) {
    call->parallel(call, planes_task, p, ceil_div(piece_count(p), pieces_per_task(p)));
}
