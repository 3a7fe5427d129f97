/* Winograd's F(4, 3) and F(2, 3) for 8-bit data, as in winograd.c but exact.
 *
 * At the points 0, +-1 and +-2 the transformed data fits 16 bits. The weights are transformed by
 * whole multiples of the true matrices, so a tile comes back as 576 or 4 times its results, modulo
 * 2^32. ../integer_winograd.py makes sure that they are small enough to be recovered from that.
 */
#include "integer_product.h"
#include "tiling.h"

typedef int16_t Shorts __attribute__((vector_size(4 * LANES), aligned(2), may_alias));
enum { SHORTS = 2 * LANES };
enum { INVERSE_OF_9 = 0x38e38e39 }; /* modulo 2^32 */

RL_INLINE Shorts load_shorts(const int element, const char *from) {
#if X86_BITS
#if X86_BITS == 512
    __m256i bytes = _mm256_loadu_si256((const void *)from);
#else
    __m128i bytes = _mm_loadu_si128((const void *)from);
#endif
    return (Shorts)(element == INT8 ? X86(cvtepi8_epi16)(bytes) : X86(cvtepu8_epi16)(bytes));
#else
    typedef int8_t Signed __attribute__((vector_size(SHORTS), aligned(1), may_alias));
    typedef uint8_t Unsigned __attribute__((vector_size(SHORTS), aligned(1), may_alias));
    return element == INT8 ? __builtin_convertvector(*(const Signed *)from, Shorts)
                           : __builtin_convertvector(*(const Unsigned *)from, Shorts);
#endif
}

RL_INLINE void transform_shorts(const int size, const Shorts *d, int step, Shorts *t) {
    if (size == 2) {
        t[0] = d[0] - d[2 * step], t[1] = d[step] + d[2 * step];
        t[2] = d[2 * step] - d[step], t[3] = d[step] - d[3 * step];
        return;
    }
    Shorts even = d[4 * step] - d[2 * step], odd = d[3 * step] - d[step];
    Shorts near_even = d[4 * step] - 4 * d[2 * step], near_odd = d[3 * step] - 4 * d[step];
    t[0] = 4 * (d[0] - d[2 * step]) + even;
    t[1] = near_even + near_odd, t[2] = near_even - near_odd;
    t[3] = even + 2 * odd, t[4] = even - 2 * odd;
    t[5] = d[5 * step] - d[3 * step] - 4 * odd;
}

RL_INLINE void transform_sums(const int size, const Ints *m, int step, Ints *y) {
    Ints near_sum = m[step] + m[2 * step], near_gap = m[step] - m[2 * step];
    if (size == 2) {
        y[0] = m[0] + near_sum, y[1] = near_gap - m[3 * step];
        return;
    }
    Ints far_sum = m[3 * step] + m[4 * step], far_gap = m[3 * step] - m[4 * step];
    y[0] = m[0] + near_sum + far_sum;
    y[1] = near_gap + 2 * far_gap;
    y[2] = near_sum + 4 * far_sum;
    y[3] = near_gap + 8 * far_gap + 4 * m[5 * step]; /* with this 4 the weights would not fit */
}

/* Transform a tile into one row of each point's plane. */
RL_INLINE void load_byte_tile(const int size, const int element, const Winograd *w, const char *in,
                              const char *zeros, Place at, int16_t *to, idx plane) {
    const int span = size + 2;
    const char *pixels[MAX_SPAN][MAX_SPAN];
    for (int i = 0; i < span; i++)
        for (int j = 0; j < span; j++) pixels[i][j] = pixel_of(w, in, 1, zeros, at, i, j);
    for (idx next = 0, channels = w->channels; next < channels; next += SHORTS) {
        idx c = minof(next, channels - SHORTS); /* the last vector overlaps the one before */
        Shorts half[MAX_SPAN * MAX_SPAN], line[MAX_SPAN];
        for (int i = 0; i < span; i++) {
            UNROLLED(j, span) line[j] = load_shorts(element, pixels[i][j] + c);
            transform_shorts(size, line, 1, half + i * span);
        }
        for (int j = 0; j < span; j++) {
            transform_shorts(size, half + j, span, line);
            UNROLLED(i, span) *(Shorts *)(to + (i * span + j) * plane + c) = line[i];
        }
    }
}

/* The way back, for `count` channels, of which two vectors are finished together. */
RL_INLINE void store_sum_tile(const int size, const Winograd *w, const Finish *f,
                              const int32_t *from, idx plane, Place at, idx channel, idx count) {
    const int span = size + 2;
    for (idx c = 0; c < count; c += PANEL) {
        Ints half[2][MAX_SPAN * 4], line[MAX_SPAN], tile[2 * 4];
        for (int v = 0; v < 2; v++)
            for (int j = 0; j < span; j++) {
                UNROLLED(i, span)
                    line[i] = load_ints(INT32, from + (i * span + j) * plane + c + v * LANES);
                transform_sums(size, line, 1, half[v] + j * size);
            }
        for (int i = 0; i < at.rows; i++) {
            idx row = at.pixel + i * w->out_width;
            UNROLLED(v, 2) {
                transform_sums(size, half[v] + i, size, line);
                if (size == 2) UNROLLED(j, size) tile[2 * j + v] = line[j] >> 2;
                else UNROLLED(j, size) tile[2 * j + v] = line[j] * (int32_t)INVERSE_OF_9 >> 6;
            }
            if (at.columns == size && count - c >= PANEL) {
                finish_sums(f, size, 2, tile, row, channel + c);
                continue;
            }
            Ints edge[2 * 4];
            UNROLLED(n, 2 * size) edge[n] = tile[n];
            finish_last_sums(f, at.columns, 2, edge, minof(PANEL, count - c), row, channel + c);
        }
    }
}

RL_INLINE void convolve_bytes(const int size, Call *call, const Tiling *t, idx index) {
    const Winograd *w = t->w;
    const TileTask p = tile_task_of(t, index);
    idx points = (size + 2) * (size + 2), depth = round_up(w->channels, 2);
    idx in_plane = round_up(p.tiles * depth, 32) + 2 * PLANE_GAP;
    idx out_plane = p.tiles * w->group_width + PLANE_GAP;
    int16_t *inputs =
        call->scratch(call, KERNEL_SCRATCH, points * (2 * in_plane + 4 * out_plane) + depth);
    if (!inputs) return;
    int32_t *products = (int32_t *)(inputs + points * in_plane);
    const char *zeros = memset(products + points * out_plane, 0, depth);
    const char *data = resolve(call, w->data);

    for (idx tile = 0; tile < p.tiles; tile++) {
        Place at = place_of(size, t, p.first + tile);
        if (((const IntegerWinograd *)w)->element == INT8)
            load_byte_tile(size, INT8, w, data, zeros, at, inputs + tile * depth, in_plane);
        else load_byte_tile(size, UINT8, w, data, zeros, at, inputs + tile * depth, in_plane);
    }

    Finish f = finish_of(call, &w->output, sizeof(int32_t), 0);
    const int16_t *weights = (int16_t *)resolve(call, w->weights) + p.begin * points * depth;
    for (idx channel = p.begin, matrix = depth * w->group_width; channel < p.end;
         channel += w->group_width) {
        idx count = minof(w->group_width, p.end - channel);
        for (idx point = 0; point < points; point++, weights += matrix)
            multiply_pairs(p.tiles, inputs + point * in_plane, depth, weights,
                           round_up(count, PANEL), products + point * out_plane, w->group_width,
                           weights + matrix);
        for (idx tile = 0; tile < p.tiles; tile++)
            store_sum_tile(size, w, &f, products + tile * w->group_width, out_plane,
                           place_of(size, t, p.first + tile), channel, count);
    }
    run_tile_tails(size, call, t, p);
}

static void integer_winograd_task(Call *call, const void *job, idx index) {
    const Tiling *t = job;
    if (t->w->size == 4) convolve_bytes(4, call, t, index);
    else convolve_bytes(2, call, t, index);
}

RL_EXPORT void rl_integer_winograd(Call *call, const IntegerWinograd *whole) {
    convolve_in_tiles(call, &whole->winograd, sizeof(int16_t), integer_winograd_task);
}
