/* Products and convolutions of small integers, with exact int32 sums.
 *
 * As in product.h, the weights are panels and a row is read in place. Each step along the depth
 * takes a lane of the row, a pair or a quad, times that lane of each of a panel's columns.
 */
#include "blocking.h"
#include "integer_product.h"

/* A saturating instruction needs registers for its half sums, which leaves fewer for rows. */
RL_INLINE int rows_for(const int step) {
    return step != BY_PAIRS && QUADS == SATURATING_QUADS && X86_BITS == 256 ? 4 : TILE_ROWS;
}

RL_INLINE idx element_size(const int step) { return step == BY_PAIRS ? 2 : 1; }

/* What the tiles of one block share. */
typedef struct {
    const Depth *depth;
    const char *panels;
    idx column, end;
    Finish finish;
    const int32_t *spill_starts, *spill_places; /* the former from the block's first panel on */
    const char *spill_weights;
    Prefetch prefetch;
} Strip;

RL_INLINE Ints weights_at(const char *weights, int vector) {
    return held(((const Unaligned *)weights)[vector]);
}

/* One step, for `rows` x `width` sums, from byte `k` of each row. */
RL_INLINE void take_step(const int step, const int rows, const int width, Ints *tile,
                         const char *const *left, idx k, const char *right) {
    Ints weights[4];
    UNROLLED(v, width) weights[v] = weights_at(right, v);
    if (step == BY_OCTETS) UNROLLED(v, width) weights[2 + v] = weights_at(right, 2 + v);
    UNROLLED(r, rows) {
        Ints data = splat_lane(left[r] + k);
        UNROLLED(v, width) {
            Ints *sum = &tile[r * width + v];
            if (step == BY_PAIRS) *sum = held(add_short_pairs(*sum, data, weights[v]));
#if QUADS != NO_QUADS
            if (step == BY_QUADS) *sum = held(add_quads(*sum, data, weights[v]));
#endif
#if QUADS == SATURATING_QUADS
            if (step == BY_OCTETS) {
                Ints next = splat_lane(left[r] + k + 4);
                *sum = held(add_octets(*sum, data, weights[v], next, weights[2 + v]));
            }
#endif
        }
    }
}

/* The first three arguments are constants wherever this is inlined. */
RL_INLINE void multiply_strip(const int step, const int rows, const int width, Strip *s,
                              const char *const *left, idx row, idx column, idx end) {
    const idx size = element_size(step), bytes = step == BY_OCTETS ? 8 : 4;
    const Depth *depth = s->depth;
    const idx column_bytes = depth->runs_count * depth->run_length * size;
    const char *right = s->panels + (column - s->column) * column_bytes;
    for (; column < end; column += PANEL) {
        Ints tile[2 * TILE_ROWS];
        const char *from[TILE_ROWS];
        UNROLLED(i, rows * width) tile[i] = splat_ints(0);
        UNROLLED(r, rows) from[r] = left[r];
        uintptr_t ahead = s->prefetch.address;
        uintptr_t pace = (uintptr_t)s->prefetch.step * bytes / 8;
        for (idx run = 0; run < depth->runs_count; run++) {
            idx k = depth->runs[run] * size, stop = k + depth->run_length * size;
            do {
                __builtin_prefetch((const void *)ahead, 0, 2);
                take_step(step, rows, width, tile, from, k, right);
                right += bytes * PANEL, ahead += pace;
            } while ((k += bytes) < stop);
        }
        s->prefetch.address = ahead;
        if (step != BY_PAIRS && QUADS == SATURATING_QUADS && s->spill_starts) {
            const int32_t *starts = s->spill_starts + (uint64_t)(column - s->column) / PANEL;
            for (idx n = starts[0]; n < starts[1]; n++) {
                idx k = depth->runs[s->spill_places[2 * n]] + s->spill_places[2 * n + 1];
                take_step(BY_QUADS, rows, width, tile, from, k, s->spill_weights + n * 4 * PANEL);
            }
        }
        if (__builtin_expect(end - column >= width * LANES, 1)) {
            finish_sums(&s->finish, rows, width, tile, row, column);
            continue;
        }
        Ints edge[2 * TILE_ROWS];
        UNROLLED(i, rows * width) edge[i] = tile[i];
        finish_last_sums(&s->finish, rows, width, edge, end - column, row, column);
    }
}

/* A function for each case, as in product.c. A tile has 1, 2 or 4 rows, or all that fit. */
typedef void Tile(Strip *s, const char *const *left, idx row, idx column, idx end);
#define DEFINE_STRIP(name, step, rows, width)                                           \
    static void name(Strip *s, const char *const *left, idx row, idx column, idx end) { \
        if (rows <= rows_for(step))                                                     \
            multiply_strip(step, rows, width, s, left, row, column, end);               \
    }
#define DEFINE_WIDTHS(name, step, rows) \
    DEFINE_STRIP(name, step, rows, 2) DEFINE_STRIP(name##_half, step, rows, 1)
#define LIST_WIDTHS(name, step, rows) {name, name##_half},
#define EACH_STRIP(F, name, step) \
    F(name##_1, step, 1) F(name##_2, step, 2) F(name##_4, step, 4) F(name##_all, step, TILE_ROWS)
#define DEFINE_STRIPS(name, step)         \
    EACH_STRIP(DEFINE_WIDTHS, name, step) \
    static Tile *const name##_tiles[][2] = {EACH_STRIP(LIST_WIDTHS, name, step)};

DEFINE_STRIPS(pairs, BY_PAIRS)
#if QUADS != NO_QUADS
DEFINE_STRIPS(quads, BY_QUADS)
#endif
#if QUADS == SATURATING_QUADS
DEFINE_STRIPS(octets, BY_OCTETS)
#endif

static Tile *const (*const TILES_BY_STEP[])[2] = {
    [BY_PAIRS] = pairs_tiles,
#if QUADS != NO_QUADS
    [BY_QUADS] = quads_tiles,
#endif
#if QUADS == SATURATING_QUADS
    [BY_OCTETS] = octets_tiles,
#endif
};

/* The next tile's height, with so many rows left. Two of 4 beat one of 6 and one of 2. */
RL_INLINE idx next_strip_height(idx most, idx rows) {
    if (rows >= most && !(most == 6 && rows / 2 == 4)) return most;
    return rows >= 4 ? 4 : minof(rows, 2);
}

RL_INLINE Tile *const *tiles_for(int step, idx height) {
    return TILES_BY_STEP[step][minof(height / 2, 3)];
}

void multiply_pairs(idx rows, const int16_t *left, idx depth, const int16_t *panels, idx columns,
                    int32_t *out, idx out_stride, const int16_t *upcoming) {
    Depth whole = plain_depth(depth);
    Strip s = {&whole, (const char *)panels, 0, columns,
               {.out = (char *)out, .size = sizeof *out, .row_bytes = out_stride * sizeof *out},
               .prefetch = prefetch_over(upcoming, ceil_div(rows, TILE_ROWS))};
    for (idx row = 0, height; row < rows; row += height) {
        const char *from[TILE_ROWS];
        height = next_strip_height(TILE_ROWS, rows - row);
        for (idx r = 0; r < height; r++) from[r] = (const char *)(left + (row + r) * depth);
        tiles_for(BY_PAIRS, height)[0](&s, from, row, 0, columns);
    }
}

/* `width` columns of int16 weights that are no constants. `run` is a run's true length. */
static void pack_pairs(const Product *p, idx run, const int16_t *matrix, idx width,
                       int16_t *panel) {
    idx down = p->depth_stride, across = p->column_stride, padded = p->depth.run_length;
    if (width < PANEL || run < padded)
        memset(panel, 0, p->depth.runs_count * padded * PANEL * sizeof *panel);
    if (down == 1 && run == padded && across % 2 == 0) { /* the pairs are there already */
        transpose_block((float *)panel, PANEL, (const float *)matrix, across / 2,
                        p->depth.runs_count * run / 2, width);
        return;
    }
    for (idx n = 0; n < p->depth.runs_count; n++)
        for (idx k = 0; k < run; k += 2, panel += 2 * PANEL) {
            const int16_t *first = matrix + (n * run + k) * down;
            if (across == 1 && width == PANEL && k + 1 < run) {
#pragma omp simd
                for (int j = 0; j < PANEL; j++)
                    panel[2 * j] = first[j], panel[2 * j + 1] = first[down + j];
                continue;
            }
            for (idx j = 0; j < width; j++) {
                panel[2 * j] = first[j * across];
                if (k + 1 < run) panel[2 * j + 1] = first[down + j * across];
            }
        }
}

/* Find or pack the panels of a block. Returns whether there was memory for that. */
static int open_strip(Call *call, const Blocking *b, idx batch, idx tiles, Strip *s) {
    const IntegerProduct *whole = (const IntegerProduct *)b->product;
    const Product *p = b->product;
    idx size = element_size(whole->step), offset = odometer_at(&p->right_batches, batch).offset;
    idx column_bytes = b->depth * size, bytes = round_up(s->end - s->column, PANEL) * column_bytes;
    const char *right = (const char *)resolve(call, p->right) + offset * size;
    s->prefetch = (Prefetch){(uintptr_t)right, 0};
    if (!p->is_packed) {
        char *panels = call->scratch(call, KERNEL_SCRATCH, bytes);
        for (idx n = s->column; panels && n < s->end; n += PANEL)
            pack_pairs(p, whole->run, (const int16_t *)right + n * p->column_stride,
                       minof(PANEL, s->end - n),
                       (int16_t *)(panels + (n - s->column) * column_bytes));
        return (s->panels = panels) != NULL;
    }
    s->panels = right + s->column * column_bytes;
    if (b->panel_blocks > 1)
        s->prefetch = prefetch_over(s->end < p->columns ? s->panels + bytes : right, tiles);
    if (whole->spills) {
        idx panel = (offset / b->depth + s->column) / PANEL;
        s->spill_starts = (const int32_t *)resolve(call, whole->spills->starts) + panel;
        s->spill_places = resolve(call, whole->spills->places);
        s->spill_weights = resolve(call, whole->spills->weights);
    }
    return 1;
}

static void multiply_integer_block(Call *call, const Blocking *b, idx batch, idx first, idx last,
                                   idx block) {
    const Product *p = b->product;
    int step = (int)((const IntegerProduct *)p)->step;
    idx most = rows_for(step), size = element_size(step);
    Strip s = {.depth = &p->depth,
               .column = first_column(b, block),
               .end = minof(first_column(b, block + 1), p->columns),
               .finish = finish_of(call, &p->output, sizeof(int32_t), batch)};
    if (!open_strip(call, b, batch, ceil_div(last - first, most), &s)) return;
    idx rest = s.end % PANEL, halved = rest <= LANES ? s.end - rest : s.end;
    const char *left = resolve(call, p->left);
    left += odometer_at(&p->left_batches, batch).offset * size;
    Odometer odometer = odometer_at(&p->left_rows, first);
    for (idx row = first, height; row < last; row += height) {
        const char *from[TILE_ROWS];
        height = next_strip_height(most, last - row);
        for (idx r = 0; r < height; r++, odometer_advance(&odometer, &p->left_rows, 1))
            from[r] = left + odometer.offset * size;
        Tile *const *tiles = tiles_for(step, height);
        if (s.column < halved) tiles[0](&s, from, row, s.column, halved);
        if (halved < s.end) tiles[1](&s, from, row, halved, s.end);
    }
}

RL_EXPORT void rl_integer_product(Call *call, const IntegerProduct *p) {
    multiply_in_blocks(call, &p->product, multiply_integer_block, element_size((int)p->step), 1);
}
