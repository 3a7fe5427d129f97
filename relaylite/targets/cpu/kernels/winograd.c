/* 3 x 3 convolution with stride 1 by Winograd's F(4, 3) or F(2, 3), channels last.
 *
 * A tile of (size + 2)^2 input pixels is transformed, multiplied point by point with transformed
 * weights (which over all channels is one matrix product for each point), and transformed back
 * into size^2 output pixels. That takes 4 or 2.25 times fewer multiplications.
 */
#include "tiling.h"

/* F(4, 3) interpolates at 0, +-NEAR, +-FAR and infinity, which loses fewer digits than the usual
 * +-1 and +-2. The weights are transformed for the same points in ../weights.py. */
#define NEAR 0.625f
#define FAR 1.5f

RL_INLINE void transform_input(const int size, const Vector *d, int step, Vector *t) {
    if (size == 2) {
        t[0] = d[2 * step] - d[0], t[1] = d[2 * step] + d[step];
        t[2] = d[2 * step] - d[step], t[3] = d[3 * step] - d[step];
        return;
    }
    const float near2 = NEAR * NEAR, far2 = FAR * FAR;
    Vector near_even = d[4 * step] - far2 * d[2 * step], near_odd = d[3 * step] - far2 * d[step];
    Vector far_even = d[4 * step] - near2 * d[2 * step], far_odd = d[3 * step] - near2 * d[step];
    t[0] = d[4 * step] + near2 * far2 * d[0] - (near2 + far2) * d[2 * step];
    t[1] = near_even + NEAR * near_odd, t[2] = near_even - NEAR * near_odd;
    t[3] = far_even + FAR * far_odd, t[4] = far_even - FAR * far_odd;
    t[5] = d[5 * step] + near2 * far2 * d[step] - (near2 + far2) * d[3 * step];
}

RL_INLINE void transform_output(const int size, const Vector *m, int step, Vector *y) {
    Vector near_sum = m[step] + m[2 * step], near_gap = m[step] - m[2 * step];
    if (size == 2) {
        y[0] = m[0] + near_sum, y[1] = near_gap + m[3 * step];
        return;
    }
    Vector far_sum = m[3 * step] + m[4 * step], far_gap = m[3 * step] - m[4 * step];
    y[0] = m[0] + near_sum + far_sum;
    y[1] = NEAR * near_gap + FAR * far_gap;
    y[2] = NEAR * NEAR * near_sum + FAR * FAR * far_sum;
    y[3] = m[5 * step] + NEAR * NEAR * NEAR * near_gap + FAR * FAR * FAR * far_gap;
}

/* Transform a tile into one row of each point's plane. */
RL_INLINE void load_tile(const int size, const Winograd *w, const float *in, const float *zeros,
                         Place at, float *to, idx plane) {
    const int span = size + 2;
    const float *pixels[MAX_SPAN][MAX_SPAN];
    for (int i = 0; i < span; i++)
        for (int j = 0; j < span; j++)
            pixels[i][j] = pixel_of(w, in, sizeof(float), zeros, at, i, j);
    for (idx next = 0, channels = w->channels; next < channels; next += LANES) {
        idx c = minof(next, channels - LANES); /* the last vector overlaps the one before */
        Vector half[MAX_SPAN * MAX_SPAN], line[MAX_SPAN];
        for (int i = 0; i < span; i++) {
            UNROLLED(j, span) line[j] = load(pixels[i][j] + c);
            transform_input(size, line, 1, half + i * span);
        }
        for (int j = 0; j < span; j++) {
            transform_input(size, half + j, span, line);
            UNROLLED(i, span) store(to + (i * span + j) * plane + c, line[i]);
        }
    }
}

/* The way back, for `count` channels. Returns whether all results are finite. */
RL_INLINE int store_tile(const int size, const Winograd *w, const Epilogue *e, const float *from,
                         idx plane, Place at, idx channel, idx count) {
    const int span = size + 2;
    idx columns = at.columns;
    Vector poison = splat(0);
    for (idx c = 0; c < count; c += LANES) {
        Vector half[MAX_SPAN * MAX_SPAN], line[MAX_SPAN];
        for (int j = 0; j < span; j++) {
            UNROLLED(i, span) line[i] = load(from + (i * span + j) * plane + c);
            transform_output(size, line, 1, half + j * size);
        }
        for (int i = 0; i < at.rows; i++) {
            idx row = at.pixel + i * w->out_width;
            transform_output(size, half + i, size, line);
            poison +=
                (size == 2 ? line[0] + line[1] : line[0] + line[1] + line[2] + line[3]) * 0.0f;
            if (count - c < LANES) {
                float edge[MAX_SPAN][LANES];
                UNROLLED(j, size) store(edge[j], line[j]);
                for (int j = 0; j < columns; j++)
                    finish_edge(e, edge[j], count - c, row + j, channel + c);
            } else if (columns == size) {
                finish_tile(e, size, 1, line, row, channel + c);
            } else {
                UNROLLED(j, size - 1)
                    if (j < columns) finish_tile(e, 1, 1, line + j, row + j, channel + c);
            }
        }
    }
    return sum_lanes(poison) == 0;
}

/* The transforms spread an infinity or a NaN over the whole tile, and may overflow where the
 * plain sums would not. Such a tile is computed again as a direct convolution. */
static void convolve_directly(Call *call, const Winograd *w, const Epilogue *e, const float *zeros,
                              float *patch, Place at, idx channel, idx count) {
    idx span = w->size + 2, line = span * w->channels, offsets[] = {0, line, 2 * line};
    for (int i = 0; i < span; i++)
        for (int j = 0; j < span; j++)
            copy_floats(patch + i * line + j * w->channels,
                        pixel_of(w, resolve(call, w->data), sizeof(float), zeros, at, i, j),
                        w->channels);
    const float *panels = (float *)resolve(call, w->direct_weights) + channel * 9 * w->channels;
    Depth depth = {.runs_count = 3, .runs = offsets, .run_length = 3 * w->channels};
    Prefetch nothing = {(uintptr_t)panels, 0};
    for (idx i = 0; i < at.rows; i++) {
        const float *from[TILE_ROWS];
        for (idx j = 0; j < at.columns; j++) from[j] = patch + i * line + j * w->channels;
        multiply_tile(at.columns, from, &depth, panels, count, e, at.pixel + i * w->out_width,
                      channel, &nothing);
    }
}

RL_INLINE void convolve_block(const int size, Call *call, const Tiling *t, idx index) {
    const Winograd *w = t->w;
    const TileTask p = tile_task_of(t, index);
    idx first = p.first, tiles = p.tiles, begin = p.begin, end = p.end;
    idx points = (size + 2) * (size + 2);
    idx in_plane = round_up(tiles * w->channels, 16) + PLANE_GAP;
    idx out_plane = tiles * w->group_width + PLANE_GAP;
    idx floats = points * (in_plane + out_plane + w->channels) + w->channels;
    float *inputs = call->scratch(call, KERNEL_SCRATCH, floats * sizeof(float));
    if (!inputs) return;
    float *products = inputs + points * in_plane, *patch = products + points * out_plane;
    float *zeros = memset(patch + points * w->channels, 0, w->channels * sizeof(float));

    for (idx tile = 0; tile < tiles; tile++)
        load_tile(size, w, resolve(call, w->data), zeros, place_of(size, t, first + tile),
                  inputs + tile * w->channels, in_plane);

    Epilogue e = epilogue_of(call, &w->output, 0);
    const Depth depth = plain_depth(w->channels);
    const float *weights = (float *)resolve(call, w->weights) + begin * points * w->channels;
    for (idx channel = begin, matrix = w->channels * w->group_width; channel < end;
         channel += w->group_width) {
        idx count = minof(w->group_width, end - channel);
        for (idx point = 0; point < points; point++, weights += matrix) {
            Epilogue plain = {.out = products + point * out_plane, .row_stride = w->group_width};
            multiply_rows(tiles, inputs + point * in_plane, w->channels, &depth, weights,
                          round_up(count, PANEL), &plain, weights + matrix);
        }
        for (idx tile = 0; tile < tiles; tile++) {
            Place at = place_of(size, t, first + tile);
            if (!store_tile(size, w, &e, products + tile * w->group_width, out_plane, at, channel,
                            count))
                convolve_directly(call, w, &e, zeros, patch, at, channel, count);
        }
    }
    run_tile_tails(size, call, t, p);
}

static void winograd_task(Call *call, const void *job, idx index) {
    const Tiling *t = job;
    if (t->w->size == 4) convolve_block(4, call, t, index);
    else convolve_block(2, call, t, index);
}

RL_EXPORT void rl_winograd(Call *call, const Winograd *w) {
    convolve_in_tiles(call, w, sizeof(float), winograd_task);
}
