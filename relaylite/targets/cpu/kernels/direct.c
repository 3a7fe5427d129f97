/* Products, convolutions and pools of any dtype, one pixel of the result at a time.
 *
 * Nothing is copied or padded, and the only memory besides data and result is one pixel's totals.
 */
#include "direct.h"

/* Stands for each of the three spatial axes that a window does not have. */
static const Sweep NO_SWEEP = {{.size = 1, .out_size = 1, .taps = 1, .stride = 1}};

/* A pixel of the data, or the padding, with the weights of the tap that meets it. */
typedef struct {
    const char *pixel, *weights;
    int is_outside;
} Meeting;

/* Move on along one axis, to a tap of the window at `position`. Returns whether it takes part. */
RL_INLINE int meet(const Direct *d, const Sweep *s, idx position, idx tap, Meeting *m) {
    const Axis *axis = &s->axis;
    idx at = position * axis->stride - axis->before + tap * axis->dilation;
    if (d->is_transposed) {
        at = position + axis->before - tap * axis->dilation;
        at = at % axis->stride ? -1 : at / axis->stride;
    }
    m->weights += tap * s->weight_bytes;
    if (at >= 0 && at < axis->size) m->pixel += at * s->data_bytes;
    else m->is_outside = 1;
    return d->has_padding || !m->is_outside;
}

static void take_window(const Direct *d, const Sweep *const *sweeps, const idx *positions,
                        Meeting image, const void *padding, void *totals) {
    for (idx z = 0; z < sweeps[0]->axis.taps; z++) {
        Meeting plane = image;
        if (!meet(d, sweeps[0], positions[0], z, &plane)) continue;
        for (idx y = 0; y < sweeps[1]->axis.taps; y++) {
            Meeting line = plane;
            if (!meet(d, sweeps[1], positions[1], y, &line)) continue;
            for (idx x = 0; x < sweeps[2]->axis.taps; x++) {
                Meeting m = line;
                if (!meet(d, sweeps[2], positions[2], x, &m)) continue;
                d->summing->take(d, m.is_outside ? padding : m.pixel, m.weights, totals);
            }
        }
    }
}

/* What an average divides by. */
static idx terms_of(const Sweep *const *sweeps, const idx *positions) {
    idx terms = 1;
    for (int n = 0; n < 3; n++) {
        const Axis *axis = &sweeps[n]->axis;
        idx count = 0, at = positions[n] * axis->stride - axis->before;
        for (idx tap = 0; tap < axis->taps; tap++, at += axis->dilation)
            count += at >= -axis->counted_before && at < axis->size + axis->counted_after;
        terms *= count;
    }
    return maxof(1, terms);
}

RL_EXPORT void rl_direct(Call *call, const Direct *d) {
    const Sweep *sweeps[3] = {&NO_SWEEP, &NO_SWEEP, &NO_SWEEP};
    for (idx n = 0; n < d->sweeps_count; n++) sweeps[3 - d->sweeps_count + n] = &d->sweeps[n];
    const char *data = resolve(call, d->data), *weights = resolve(call, d->weights);
    const idx channels = d->groups * d->outputs;
    for (idx pixel = 0; pixel < d->pixels; pixel++) {
        idx positions[3], image = pixel;
        for (int n = 2; n >= 0; n--) {
            positions[n] = image % sweeps[n]->axis.out_size;
            image /= sweeps[n]->axis.out_size;
        }
        char *out = (char *)resolve(call, d->out) + pixel * d->out_bytes;
        void *totals = d->summing->finish ? resolve(call, d->totals) : out;
        Meeting start = {data + image * d->data_bytes, weights + image * d->weight_bytes};
        d->summing->start(channels, totals);
        take_window(d, sweeps, positions, start, resolve(call, d->padding), totals);
        if (d->summing->finish)
            d->summing->finish(channels, totals, terms_of(sweeps, positions), out);
        if (d->tail) call->store(call, d->tail, pixel * channels, channels);
    }
}
