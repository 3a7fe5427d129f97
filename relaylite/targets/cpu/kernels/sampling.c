/* Resizing along one axis: a table of what each output reads. */
#include "call.h"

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
    int64_t *positions = resolve(call, t->positions);
    float *weights = resolve(call, t->weights);
    for (idx i = 0; i < t->outputs; i++) {
        double at = (i + t->shift) * t->numerator / t->denominator + t->offset + t->bias;
        double whole = t->rounding == DOWN ? __builtin_floor(at)
                       : t->rounding == UP ? __builtin_ceil(at)
                                           : __builtin_round(at);
        double first = whole - (t->taps == 4), exact[4];
        if (t->taps > 1) weigh_taps(t, first, at - whole, exact);
        for (idx k = 0; k < t->taps; k++) {
            positions[k * t->outputs + i] = maxof(0, minof((idx)first + k, t->extent - 1));
            if (t->taps > 1) weights[k * t->outputs + i] = (float)exact[k];
        }
    }
}
