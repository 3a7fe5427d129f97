/* Resizing along one axis: a table of what each output reads, and the weighted sums of that. */
#include "call.h"

enum { MOST_TAPS = 4, TASK_PIXELS = 1 << 14 };

/* Keys' cubic convolution, at distances up to 1 and from 1 to 2. */
RL_INLINE double near(double a, double d) { return ((a + 2) * d - (a + 3)) * d * d + 1; }
RL_INLINE double far(double a, double d) { return a * (d - 1) * (d - 2) * (d - 2); }

static void weigh_taps(const Sampling *t, double first, double part, double *weights) {
    if (t->taps == 2) {
        weights[0] = 1 - part, weights[1] = part;
        return;
    }
    weights[0] = far(t->alpha, 1 + part), weights[1] = near(t->alpha, part);
    weights[2] = near(t->alpha, 1 - part), weights[3] = far(t->alpha, 2 - part);
    if (!t->excludes_outside) return;
    double total = 0;
    for (int k = 0; k < 4; k++)
        total += weights[k] = first + k >= 0 && first + k < t->extent ? weights[k] : 0;
    for (int k = 0; k < 4; k++) weights[k] /= total;
}

RL_EXPORT void rl_sampling(Call *call, const Sampling *t) {
    i64 *positions = resolve(call, t->positions);
    float *weights = resolve(call, t->weights);
    for (i64 i = 0; i < t->outputs; i++) {
        double at = (i + t->shift) * t->numerator / t->denominator + t->offset + t->bias;
        double whole = t->rounding == DOWN ? __builtin_floor(at)
                       : t->rounding == UP ? __builtin_ceil(at)
                                           : __builtin_round(at);
        double first = whole - (t->taps == 4), exact[MOST_TAPS];
        if (t->taps > 1) weigh_taps(t, first, at - whole, exact);
        for (i64 k = 0; k < t->taps; k++) {
            positions[k * t->outputs + i] = max64(0, min64((i64)first + k, t->extent - 1));
            if (t->taps > 1) weights[k * t->outputs + i] = (float)exact[k];
        }
    }
}

/* Outputs `begin` to `end` of one outer position. `taps` is a constant wherever this is inlined. */
RL_INLINE void interpolate(const int taps, const Interpolation *p, const i64 *positions,
                           const float *weights, const float *from, float *to, i64 begin, i64 end) {
    i64 outputs = p->outputs, inner = p->inner;
    if (inner == 1) {
#pragma omp simd
        for (i64 i = begin; i < end; i++) {
            float sum = 0;
            UNROLLED(k, taps) sum += from[positions[k * outputs + i]] * weights[k * outputs + i];
            to[i] = sum;
        }
        return;
    }
    for (i64 i = begin; i < end; i++) {
        const float *runs[MOST_TAPS];
        float factors[MOST_TAPS];
        UNROLLED(k, taps) {
            runs[k] = from + positions[k * outputs + i] * inner;
            factors[k] = weights[k * outputs + i];
        }
#pragma omp simd
        for (i64 j = 0; j < inner; j++) {
            float sum = 0;
            UNROLLED(k, taps) sum += runs[k][j] * factors[k];
            to[i * inner + j] = sum;
        }
    }
}

static void interpolation_task(Call *call, const void *job, i64 index) {
    const Interpolation *p = job;
    const i64 *positions = resolve(call, p->positions);
    const float *weights = resolve(call, p->weights);
    i64 step = ceil_div(TASK_PIXELS, p->inner);
    i64 stop = min64((index + 1) * step, p->outer * p->outputs);
    for (i64 run = index * step, some; run < stop; run += some) {
        i64 outer = run / p->outputs, begin = run % p->outputs;
        const float *from = (float *)resolve(call, p->data) + outer * p->extent * p->inner;
        float *to = (float *)resolve(call, p->out) + outer * p->outputs * p->inner;
        some = min64(stop - run, p->outputs - begin);
        if (p->taps == 2) interpolate(2, p, positions, weights, from, to, begin, begin + some);
        else interpolate(4, p, positions, weights, from, to, begin, begin + some);
    }
}

RL_EXPORT void rl_interpolate(Call *call, const Interpolation *p) {
    i64 step = ceil_div(TASK_PIXELS, p->inner);
    call->parallel(call, interpolation_task, p, ceil_div(p->outer * p->outputs, step));
}
