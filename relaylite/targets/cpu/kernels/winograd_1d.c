/* Convolution along one axis, with stride 1 and channels last, by Winograd's F(4, 2) to F(4, 5).
 *
 * A tile has 4 results that are `dilation` apart, and a band is `dilation` tiles side by side. A
 * longer filter is cut into parts of 4 taps. Each meets the same tile of one band further on, so
 * the data is transformed once, and the parts only make each point's product deeper.
 */
#include "tiling.h"

enum { RESULTS = 4, MOST_POINTS = 8, MOST_PAIRS = 3 };

/* The points are pairs +-p, then 0 if their number is even, then infinity. As in ../weights.py. */
RL_INLINE float pair_of(const int points, int pair) {
    static const float TWO[MOST_PAIRS] = {0.625f, 1.5f}, THREE[MOST_PAIRS] = {0.5f, 1, 2};
    return (points < 7 ? TWO : THREE)[pair];
}

/* The data, weighted by the coefficients of the product of x^2 - p^2 over all pairs but one. */
RL_INLINE Vector without_pair(const int points, int skipped, const Vector *d) {
    const int pairs = (points - 1) / 2, degree = pairs - (skipped < pairs);
    float c[MOST_PAIRS + 1] = {1};
    UNROLLED(pair, pairs) {
        float p = pair == skipped ? 0 : pair_of(points, pair);
        UNROLLED(j, pairs) c[pairs - j] -= p * p * c[pairs - j - 1];
    }
    Vector sum = d[2 * degree];
    UNROLLED(j, pairs) if (j < degree) sum += c[degree - j] * d[2 * j];
    return sum;
}

RL_INLINE void to_points(const int points, const Vector *d, Vector *t) {
    const int pairs = (points - 1) / 2, has_zero = points % 2 == 0;
    UNROLLED(pair, pairs) {
        Vector low = without_pair(points, pair, d + has_zero);
        Vector high = without_pair(points, pair, d + has_zero + 1);
        t[2 * pair] = high + pair_of(points, pair) * low;
        t[2 * pair + 1] = high - pair_of(points, pair) * low;
    }
    if (has_zero) t[points - 2] = without_pair(points, pairs, d);
    t[points - 1] = without_pair(points, pairs, d + has_zero);
}

RL_INLINE void from_points(const int points, const Vector *m, Vector *y) {
    y[0] = points % 2 ? splat(-0.0f) : m[points - 2];
    y[1] = y[2] = splat(-0.0f), y[3] = m[points - 1];
    UNROLLED(pair, (points - 1) / 2) {
        const float p = pair_of(points, pair);
        Vector sum = m[2 * pair] + m[2 * pair + 1], gap = m[2 * pair] - m[2 * pair + 1];
        y[0] += sum, y[1] += p * gap, y[2] += p * p * sum, y[3] += p * p * p * gap;
    }
}

typedef __typeof__(multiply_rows) Multiply;

/* Some bands of one image, for a task. `e` starts at the image's first result. */
typedef struct {
    const Winograd1d *w;
    const float *data, *zeros;
    Epilogue e;
    idx first, bands;
    idx in_plane, out_plane;
    float *inputs, *products;
} Bands;

RL_INLINE const float *position_of(const Bands *s, idx x) {
    x -= s->w->before;
    return x < 0 || x >= s->w->length ? s->zeros : s->data + x * s->w->channels;
}

/* For a slope above 0 and up to 1, the greater of the two is the leaky ReLU. */
RL_INLINE Vector leaked(Vector value, Vector slope) { return at_least(value * slope, value); }

RL_INLINE void load_tiles(const int points, const Bands *s) {
    const idx dilation = s->w->dilation, channels = s->w->channels, plane = s->in_plane;
    const Vector slope = splat((float)s->w->slope);
    float *to = s->inputs;
    for (idx band = s->first; band < s->first + s->bands + s->w->parts - 1; band++)
        for (idx x = band * RESULTS * dilation, end = x + dilation; x < end; x++, to += channels) {
            const float *from[MOST_POINTS];
            UNROLLED(j, points) from[j] = position_of(s, x + j * dilation);
            for (idx next = 0; next < channels; next += LANES) {
                idx c = minof(next, channels - LANES); /* the last vector overlaps the one before */
                Vector d[MOST_POINTS], t[MOST_POINTS];
                UNROLLED(j, points) d[j] = leaked(load(from[j] + c), slope);
                to_points(points, d, t);
                UNROLLED(j, points) store(to + j * plane + c, t[j]);
            }
        }
}

/* The way back, for `count` channels of one band. Returns whether all results are finite. */
RL_INLINE int store_band(const int points, const Bands *s, idx band, idx channel, idx count) {
    const idx dilation = s->w->dilation, length = s->w->out_length, width = s->w->group_width;
    const float *from = s->products + band * dilation * width;
    Vector poison = splat(0);
    idx x = (s->first + band) * RESULTS * dilation;
    for (idx end = minof(x + dilation, length); x < end; x++, from += width)
        for (idx c = 0; c < count; c += LANES) {
            Vector m[MOST_POINTS], y[RESULTS];
            UNROLLED(j, points) m[j] = load(from + j * s->out_plane + c);
            from_points(points, m, y);
            poison += (y[0] + y[1] + y[2] + y[3]) * 0.0f;
            if (count - c >= LANES && x + (RESULTS - 1) * dilation < length) {
                finish_rows(&s->e, RESULTS, 1, y, x, dilation, channel + c);
                continue;
            }
            float edge[RESULTS][LANES];
            UNROLLED(i, RESULTS) store(edge[i], y[i]);
            for (idx i = 0; i < RESULTS && x + i * dilation < length; i++)
                finish_edge(&s->e, edge[i], minof(LANES, count - c), x + i * dilation, channel + c);
        }
    return sum_lanes(poison) == 0;
}

/* The results from `x` on as a direct convolution, of a padded copy of their data in `patch`. */
static void convolve_run(Call *call, const Bands *s, float *patch, idx x, idx rows, idx channel,
                         idx count) {
    const Winograd1d *w = s->w;
    Multiply *multiply = (Multiply *)w->multiply;
    idx channels = w->channels, depth = w->taps.runs_count * channels;
    for (idx row = 0; row < rows + (w->taps.runs_count - 1) * w->dilation; row++)
        for (idx next = 0; next < channels; next += LANES) {
            idx c = minof(next, channels - LANES);
            store(patch + row * channels + c,
                  leaked(load(position_of(s, x + row) + c), splat((float)w->slope)));
        }
    const float *panels = resolve(call, w->direct_weights);
    for (idx c = channel; c < channel + count; c += PANEL) {
        Epilogue e = moved_to(s->e, x, c);
        multiply(rows, patch, channels, &w->taps, panels + c * depth,
                 minof(PANEL, channel + count - c), &e, panels + (c + PANEL) * depth);
    }
}

#define BY_POINTS(function, ...)                           \
    (w->points == 5   ? function(5, __VA_ARGS__)           \
     : w->points == 6 ? function(6, __VA_ARGS__)           \
     : w->points == 7 ? function(7, __VA_ARGS__)           \
                      : function(MOST_POINTS, __VA_ARGS__))

/* The transforms spread an infinity or a NaN over the whole tile, and may overflow where the
 * plain sums would not. Such a band is computed again directly. */
static void convolve_bands(Call *call, const Bands *s, float *patch, idx begin, idx end) {
    const Winograd1d *w = s->w;
    Multiply *multiply = (Multiply *)w->multiply;
    idx matrix = w->parts * w->channels * w->group_width, band_rows = RESULTS * w->dilation;
    const float *weights = resolve(call, w->weights);
    weights += begin / w->group_width * w->points * matrix;
    BY_POINTS(load_tiles, s);
    for (idx channel = begin; channel < end; channel += w->group_width) {
        idx count = minof(w->group_width, end - channel);
        for (idx point = 0; point < w->points; point++, weights += matrix) {
            Epilogue to = {.out = s->products + point * s->out_plane, .row_stride = w->group_width};
            multiply(s->bands * w->dilation, s->inputs + point * s->in_plane, w->channels,
                     &w->depth, weights, round_up(count, LANES), &to, weights + matrix);
        }
        for (idx band = 0, x = s->first * band_rows; band < s->bands; band++, x += band_rows)
            if (!BY_POINTS(store_band, s, band, channel, count))
                convolve_run(call, s, patch, x, minof(band_rows, w->out_length - x), channel,
                             count);
    }
}

/* Each image is cut into `strips`, and the `groups` of output channels into `shares`. */
typedef struct {
    const Winograd1d *w;
    int is_direct;
    idx bands, strips, groups, shares;
} Cutting;

static void strip_task(Call *call, const void *job, idx index) {
    const Cutting *t = job;
    const Winograd1d *w = t->w;
    idx share = index % t->shares, strip = index / t->shares % t->strips;
    idx image = index / t->shares / t->strips, band_rows = RESULTS * w->dilation;
    idx begin = w->group_width * part_start(t->groups, t->shares, share);
    idx end = minof(w->outputs, w->group_width * part_start(t->groups, t->shares, share + 1));
    Bands s = {.w = w,
               .data = (float *)resolve(call, w->data) + image * w->length * w->channels,
               .e = moved_to(epilogue_of(call, &w->output, 0), image * w->out_length, 0),
               .first = part_start(t->bands, t->strips, strip)};
    s.bands = part_start(t->bands, t->strips, strip + 1) - s.first;
    s.in_plane = round_up((s.bands + w->parts - 1) * w->dilation * w->channels, 16) + PLANE_GAP;
    s.out_plane = s.bands * w->dilation * w->group_width + PLANE_GAP;
    idx patch_rows = maxof(FEWEST_RESULTS, band_rows) + w->taps.runs_count * w->dilation;
    idx floats = w->points * (s.in_plane + s.out_plane) + (1 + patch_rows) * w->channels;
    if (!(s.inputs = call->scratch(call, KERNEL_SCRATCH, floats * sizeof(float)))) return;
    s.products = s.inputs + w->points * s.in_plane;
    float *zeros = s.products + w->points * s.out_plane, *patch = zeros + w->channels;
    s.zeros = memset(zeros, 0, w->channels * sizeof(float));

    idx x = s.first * band_rows, rows = minof(s.bands * band_rows, w->out_length - x);
    if (t->is_direct) convolve_run(call, &s, patch, x, rows, begin, end - begin);
    else convolve_bands(call, &s, patch, begin, end);
    run_tail(call, &w->output, 0, image * w->out_length + x, rows, begin, end - begin);
}

RL_EXPORT void rl_winograd_1d(Call *call, const Winograd1d *w) {
    idx band_rows = RESULTS * w->dilation, tile_bytes = w->points * w->channels * sizeof(float);
    /* Few results do not pay for reading the transformed weights, which are larger. */
    Cutting t = {w, w->out_length < maxof(FEWEST_RESULTS, band_rows),
                 ceil_div(w->out_length, band_rows), 1, ceil_div(w->outputs, w->group_width)};
    idx tiles = maxof(MIN_BLOCK_TILES, INPUT_BLOCK_BYTES / tile_bytes);
    if (!t.is_direct) t.strips = maxof(1, t.bands / ceil_div(tiles, w->dilation));
    /* As in tiling.h, threads share the output channels only if there are too few strips. */
    t.shares = minof(t.groups, maxof(1, call->threads / (w->images * t.strips)));
    if (t.shares == 1 && w->images == 1 && !t.is_direct)
        t.strips = minof(t.bands, round_up(t.strips, call->threads));
    call->parallel(call, strip_task, &t, w->images * t.strips * t.shares);
}
