/* The tiles of Winograd's convolution, of floats or of integers, and their tasks. */
#pragma once
#include "product.h"

enum { MAX_SPAN = 6 };
/* Transformed inputs are read once for each group of output channels, and INPUT_BLOCK_BYTES of them
 * stay in the L2 cache. Each block of tiles reads all the weights, so it has at least
 * MIN_BLOCK_TILES. PLANE_GAP keeps the planes of the points, whose size is often a power of two, in
 * different cache sets. */
enum { MIN_BLOCK_TILES = 4 * TILE_ROWS };

typedef struct {
    const Winograd *w;
    idx down, across, tiles, blocks, groups, group_parts;
} Tiling;

/* A tile's image, its first output pixel, and how many of its rows and columns exist. */
typedef struct {
    idx image, y, x, pixel, rows, columns;
} Place;

RL_INLINE Place place_of(const int size, const Tiling *t, idx tile) {
    const Winograd *w = t->w;
    idx line = tile / t->across, image = line / t->down;
    idx y = line % t->down * size, x = tile % t->across * size;
    return (Place){image,
                   y,
                   x,
                   (image * w->out_height + y) * w->out_width + x,
                   minof(size, w->out_height - y),
                   minof(size, w->out_width - x)};
}

/* A tile's input pixel (i, j), whose channels take `size` bytes. The padding is `zeros`. */
RL_INLINE const void *pixel_of(const Winograd *w, const void *in, idx size, const void *zeros,
                               Place at, int i, int j) {
    idx row = at.y + i - w->top, column = at.x + j - w->left;
    if (row < 0 || row >= w->height || column < 0 || column >= w->width) return zeros;
    idx pixel = (at.image * w->height + row) * w->width + column;
    return (const char *)in + pixel * w->channels * size;
}

/* A task: one block of tiles, for the output channels from `begin` to `end`. */
typedef struct {
    idx first, tiles, begin, end;
} TileTask;

RL_INLINE TileTask tile_task_of(const Tiling *t, idx index) {
    idx block = index / t->group_parts, part = index % t->group_parts, width = t->w->group_width;
    idx first = part_start(t->tiles, t->blocks, block);
    return (TileTask){
        first, part_start(t->tiles, t->blocks, block + 1) - first,
        width * part_start(t->groups, t->group_parts, part),
        minof(t->w->out_channels, width * part_start(t->groups, t->group_parts, part + 1))};
}

RL_INLINE void run_tile_tails(const int size, Call *call, const Tiling *t, TileTask p) {
    const Winograd *w = t->w;
    for (idx tile = 0; has_tail(&w->output) && tile < p.tiles; tile++) {
        Place at = place_of(size, t, p.first + tile);
        for (idx i = 0; i < at.rows; i++)
            run_tail(call, &w->output, 0, at.pixel + i * w->out_width, at.columns, p.begin,
                     p.end - p.begin);
    }
}

/* For transformed inputs of `size` bytes. */
RL_INLINE void convolve_in_tiles(Call *call, const Winograd *w, idx size, Task *task) {
    Tiling t = {w, ceil_div(w->out_height, w->size), ceil_div(w->out_width, w->size)};
    t.tiles = w->images * t.down * t.across;
    t.groups = ceil_div(w->out_channels, w->group_width);
    idx tile_bytes = (w->size + 2) * (w->size + 2) * w->channels * size;
    t.blocks = maxof(1, t.tiles / maxof(MIN_BLOCK_TILES, INPUT_BLOCK_BYTES / tile_bytes));
    /* With fewer blocks than threads, the threads share a block's output channels. Each then
     * transforms the inputs for itself, which costs less than each reading all the weights. */
    t.group_parts = minof(t.groups, maxof(1, call->threads / t.blocks));
    if (t.group_parts == 1) t.blocks = minof(t.tiles, round_up(t.blocks, call->threads));
    call->parallel(call, task, &t, t.blocks * t.group_parts);
}
