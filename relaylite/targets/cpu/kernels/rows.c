/* Softmax and norms along the last axis: each row is read from memory and written once. */
#include "map.h"
#include "row.h"

enum { LINE_FLOATS = 16 }; /* in a cache line */
enum { SOFTMAX_PIECE = 8 * LINE_FLOATS };

/* Memory would stand idle during the exponentials, so the `next` row is fetched between them. */
static void softmax(const float *x, float *out, idx length, const float *next) {
    float most = row_maximum(x, length);
    for (idx i = 0; i < length; i += SOFTMAX_PIECE) {
        UNROLLED(line, SOFTMAX_PIECE / LINE_FLOATS) {
            __builtin_prefetch(next + i + line * LINE_FLOATS);
            __builtin_prefetch(out + length + i + line * LINE_FLOATS, 1);
        }
        row_exponentials(x + i, out + i, minof(SOFTMAX_PIECE, length - i), most);
    }
    row_normalise(out, length);
}

static void log_softmax(Call *call, const float *x, float *out, idx length) {
    float *powers = call->scratch(call, KERNEL_SCRATCH, length * sizeof(float));
    if (!powers) return;
    float most = row_maximum(x, length);
    row_exponentials(x, powers, length, most);
    double unit = power_of_two(-EXPONENTIALS_SHIFT), sum = unit * row_sum(powers, length, 0, 0);
    float total = (float)log(sum);
    if (sum < 1.5) { /* the one peak's 1 has swallowed small terms, so sum the others alone */
#pragma omp simd
        for (idx i = 0; i < length; i++) powers[i] = x[i] == most ? 0 : powers[i];
        total = (float)log1p(unit * row_sum(powers, length, 0, 0));
    }
#pragma omp simd
    for (idx i = 0; i < length; i++) out[i] = (x[i] - most) - total;
}

RL_INLINE float row_mean(const float *x, idx length) {
    float origin = fabsf(x[0]) < 0x1p100f ? x[0] : 0; /* keeps a constant row's mean exact */
    return (float)(origin + row_sum(x, length, origin, 0) / length);
}

/* The variance is taken around the mean, in a second pass, so a large mean cancels no digits.
 * RMS norm takes it around 0. */
static void norm(Call *call, const Rows *r, const float *x, float *out) {
    idx length = r->length;
    const float *gamma = resolve(call, r->gamma), *beta = resolve(call, r->beta);
    float mean = r->kind == RMS_NORM ? 0 : row_mean(x, length);
    float factor = 1 / sqrtf((float)(row_sum(x, length, mean, 1) / length) + (float)r->epsilon);
    idx i = 0;
    for (; i + LINE_FLOATS <= length; i += LINE_FLOATS) {
        /* Memory would stand idle while the sums are taken, so the next row is fetched early. */
        __builtin_prefetch(x + length + i);
        __builtin_prefetch(out + length + i, 1);
        UNROLLED(v, LINE_FLOATS / LANES) {
            idx at = i + v * LANES;
            store(out + at, (load(x + at) - mean) * factor * load(gamma + at) + load(beta + at));
        }
    }
    for (; i < length; i++) out[i] = (x[i] - mean) * factor * gamma[i] + beta[i];
}

static void rows_task(Call *call, const void *job, idx index) {
    const Rows *r = job;
    idx length = r->length, first = index * rows_per_task(length);
    idx last = minof(r->rows, first + rows_per_task(length)), together = maxof(1, CHUNK / length);
    /* A guess at what the map in front reads. A wrong one only wastes a prefetch. */
    const float *source = resolve(call, r->map.operands_count ? r->map.operands[0].data : r->out);
    for (idx row = first; row < last; row += together) {
        idx count = minof(together, last - row) * length;
        float *out = (float *)resolve(call, r->out) + row * length;
        const float *x = call->fetch(call, &r->map, row * length, count, out);
        for (idx at = 0; at < count; at += length) {
            if (r->kind == SOFTMAX)
                softmax(x + at, out + at, length, source + row * length + at + length);
            else if (r->kind == LOG_SOFTMAX) log_softmax(call, x + at, out + at, length);
            else norm(call, r, x + at, out + at);
        }
    }
    if (r->tail) call->store(call, r->tail, first * length, (last - first) * length);
}

RL_EXPORT void rl_rows(Call *call, const Rows *r) {
    call->parallel(call, rows_task, r, ceil_div(r->rows, rows_per_task(r->length)));
}
