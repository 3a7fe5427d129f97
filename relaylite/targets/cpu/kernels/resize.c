/* Resizing along one axis: the weighted sums that a table of sampling.c asks for. */
#include "call.h"

enum { MOST_TAPS = 4, TASK_PIXELS = 1 << 14 };

/* Outputs `begin` to `end` of one outer position. `taps` is a constant wherever this is inlined. */
RL_INLINE void interpolate(const int taps, const Interpolation *p, const int64_t *positions,
                           const float *weights, const float *from, float *to, idx begin, idx end) {
    idx outputs = p->outputs, inner = p->inner;
    if (inner == 1) {
#pragma omp simd
        for (idx i = begin; i < end; i++) {
            float sum = 0;
            UNROLLED(k, taps) sum += from[positions[k * outputs + i]] * weights[k * outputs + i];
            to[i] = sum;
        }
        return;
    }
    for (idx i = begin; i < end; i++) {
        const float *runs[MOST_TAPS];
        float factors[MOST_TAPS];
        UNROLLED(k, taps) {
            runs[k] = from + positions[k * outputs + i] * inner;
            factors[k] = weights[k * outputs + i];
        }
#pragma omp simd
        for (idx j = 0; j < inner; j++) {
            float sum = 0;
            UNROLLED(k, taps) sum += runs[k][j] * factors[k];
            to[i * inner + j] = sum;
        }
    }
}

static void interpolation_task(Call *call, const void *job, idx index) {
    const Interpolation *p = job;
    const int64_t *positions = resolve(call, p->positions);
    const float *weights = resolve(call, p->weights);
    idx step = ceil_div(TASK_PIXELS, p->inner);
    idx stop = minof((index + 1) * step, p->outer * p->outputs);
    for (idx run = index * step, some; run < stop; run += some) {
        idx outer = run / p->outputs, begin = run % p->outputs;
        const float *from = (float *)resolve(call, p->data) + outer * p->extent * p->inner;
        float *to = (float *)resolve(call, p->out) + outer * p->outputs * p->inner;
        some = minof(stop - run, p->outputs - begin);
        if (p->taps == 2) interpolate(2, p, positions, weights, from, to, begin, begin + some);
        else interpolate(4, p, positions, weights, from, to, begin, begin + some);
    }
}

RL_EXPORT void rl_interpolate(Call *call, const Interpolation *p) {
    idx step = ceil_div(TASK_PIXELS, p->inner);
    call->parallel(call, interpolation_task, p, ceil_div(p->outer * p->outputs, step));
}
