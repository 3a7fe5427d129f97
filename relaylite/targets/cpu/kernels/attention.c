/* Attention, one head of keys and values at a time: the scores never leave the cache.
 *
 * The queries of all the heads that share those keys are its rows, which tasks divide among them.
 */
#include "product.h"
#include "row.h"

/* A task packs one head's keys and values, which this many rows pay for... */
enum { TASK_QUERIES = 256 };
/* ...and goes through them in bands, whose scores stay in the L1 or L2 cache. */
enum { BAND_QUERIES = 4 * TILE_ROWS };
/* Without packing, this many rows share each load of a key or a value. They keep SPAN sums each. */
enum { SHARING_ROWS = TILE_ROWS / 2, SPAN = 4 };
/* Values are added up in blocks of this many, which stay in the L1 cache. */
enum { VALUE_BLOCK = 64 };

RL_INLINE float *head_of(Call *call, const Heads *tensor, idx batch, idx head) {
    return (float *)resolve(call, tensor->data) + batch * tensor->batch + head * tensor->head;
}

/* A task's rows, from `first` to before `last`, and the keys and values that they share. */
typedef struct {
    idx batch, first_head, first, last;
    const float *key, *value;
} Portion;

RL_INLINE float *row_of(Call *call, const Attention *a, const Heads *tensor, const Portion *own,
                        idx row) {
    return head_of(call, tensor, own->batch, own->first_head + row / a->queries) +
           row % a->queries * tensor->position;
}

/* A few queries, as in decoding, do not pay for packing. */
RL_INLINE int has_few_queries(const Attention *a) {
    return is_thin(a->queries, a->key.feature, a->key.position) &&
           is_thin(a->queries, a->value.position, a->value.feature);
}

/* The tasks for one head of keys. Heads that share it part only if threads would stand idle. */
static idx parts_of(const Call *call, const Attention *a) {
    idx shared = a->batches * a->heads / a->heads_per_key, rows = a->heads_per_key * a->queries;
    return maxof(ceil_div(rows, has_few_queries(a) ? SHARING_ROWS : TASK_QUERIES),
                 minof(a->heads_per_key, ceil_div(call->threads, shared)));
}

static Portion portion_of(Call *call, const Attention *a, idx index) {
    idx parts = parts_of(call, a), part = index % parts, rows = a->heads_per_key * a->queries;
    idx shared = a->heads / a->heads_per_key, head = index / parts % shared;
    idx batch = index / parts / shared;
    return (Portion){batch, head * a->heads_per_key,
                     part_start(rows, parts, part), part_start(rows, parts, part + 1),
                     head_of(call, &a->key, batch, head), head_of(call, &a->value, batch, head)};
}

#if LANES == 16
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14, \
                       i + 16, i + 18, i + 20, i + 22, i + 24, i + 26, i + 28, i + 30
#elif LANES == 8
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14
#else
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6
#endif
/* The even or the odd lanes of `a`, and then those of `b`. */
#ifdef __clang__
#define ALTERNATE(a, b, odd) __builtin_shufflevector(a, b, EVERY_OTHER(odd))
#else
#define ALTERNATE(a, b, odd) __builtin_shuffle(a, b, (Mask){EVERY_OTHER(odd)})
#endif
enum { HALVINGS = LANES == 16 ? 4 : LANES == 8 ? 3 : 2 };

/* A tree of these over LANES vectors gives the sum of each in a lane of its own. */
RL_INLINE Vector add_pairs(Vector a, Vector b) { return ALTERNATE(a, b, 0) + ALTERNATE(a, b, 1); }

RL_INLINE float total_of(Vector v) {
    UNROLLED(i, HALVINGS) v = add_pairs(v, v);
    return v[0];
}

RL_INLINE float greatest_of(Vector v) {
    UNROLLED(i, HALVINGS) v = at_least(ALTERNATE(v, v, 0), ALTERNATE(v, v, 1));
    return v[0];
}

/* The end of a mask's row, which fills no vector. It is kept, since rows often share a mask. */
typedef struct {
    const float *from;
    Vector lanes;
} Ending;

RL_INLINE Vector mask_at(const float *from, idx count, Ending *ending) {
    if (count >= LANES) return load(from);
    if (ending->from != from) *ending = (Ending){from, load_some(from, count)};
    return ending->lanes;
}

/* Scale and mask a row, and fill up its last vector with -infinity. Returns its maximum. */
RL_INLINE float mask_row(const Attention *a, float *scores, idx length, const float *bias,
                         const float *seen, Ending *endings) {
    Vector most = splat(-INFINITY), scale = splat((float)a->scale);
    Mask lanes;
    UNROLLED(lane, LANES) lanes[lane] = lane;
    for (idx i = 0, masks = a->masks; i < length; i += LANES) {
        Vector score = load(scores + i) * scale;
        if (masks > 1)
            score = choose(mask_at(seen + i, a->keys - i, endings + 1) != 0, score, splat(0));
        if (masks > 0) score += mask_at(bias + i, a->keys - i, endings);
        if (length - i < LANES)
            score = choose(lanes < (int32_t)(length - i), score, splat(-INFINITY));
        store(scores + i, score);
        most = at_least(most, score);
    }
    return greatest_of(most);
}

/* Divide a row of whole vectors by its sum. */
RL_INLINE void normalise_row(float *x, idx length, int clears_nan) {
    Vector sums = splat(0);
    for (idx i = 0; length <= SUM_BLOCK && i < length; i += LANES) sums += load(x + i);
    float total = length <= SUM_BLOCK ? total_of(sums) : (float)row_sum(x, length, 0, 0);
    if (clears_nan && total != total) memset(x, 0, length * sizeof(float));
    else
        for (idx i = 0; i < length; i += LANES) store(x + i, load(x + i) * (1 / total));
}

/* Turn scores into weights, for `rows` queries of one head from `row` on. Each step goes over all
 * of them, since a short row alone would wait for its own maximum and sum. */
static void weigh(Call *call, const Attention *a, const Portion *own, idx row, idx rows,
                  float *scores, idx width) {
    const float *bias = row_of(call, a, &a->bias, own, row);
    const float *seen = row_of(call, a, &a->seen, own, row);
    Ending endings[2] = {0};
    float most[BAND_QUERIES];
    idx ends[BAND_QUERIES];
    for (idx r = 0, query = row % a->queries; r < rows; r++) {
        idx length = a->causal ? minof(query + r + 1, a->keys) : a->keys;
        ends[r] = round_up(length, LANES);
        most[r] = mask_row(a, scores + r * width, length, bias + r * a->bias.position,
                           seen + r * a->seen.position, endings);
    }
    for (idx r = 0; r < rows; r++)
        row_exponentials(scores + r * width, scores + r * width, ends[r] & -LANES, most[r]);
    for (idx r = 0; r < rows; r++) {
        normalise_row(scores + r * width, ends[r], (int)a->clears_nan);
        for (idx i = ends[r]; i < a->keys; i += LANES) store(scores + r * width + i, splat(0));
    }
}

static void attention_task(Call *call, const void *job, idx index) {
    const Attention *a = job;
    Portion own = portion_of(call, a, index);
    idx width = round_up(a->keys, PANEL), value_width = round_up(a->value_size, PANEL);
    idx floats = width * (a->size + BAND_QUERIES) + value_width * a->keys;
    float *keys = call->scratch(call, KERNEL_SCRATCH, floats * sizeof(float));
    if (!keys) return;
    float *values = keys + width * a->size, *scores = values + value_width * a->keys;
    pack_panels(keys, own.key, a->size, a->keys, a->key.feature, a->key.position);
    pack_panels(values, own.value, a->keys, a->value_size, a->value.position, a->value.feature);
    const Depth features = plain_depth(a->size), positions = plain_depth(a->keys);
    for (idx row = own.first, rows; row < own.last; row += rows) {
        rows = minof(BAND_QUERIES, minof(own.last - row, a->queries - row % a->queries));
        Epilogue to_scores = {.out = scores, .row_stride = width};
        Epilogue to_out = {.out = row_of(call, a, &a->out, &own, row),
                           .row_stride = a->out.position};
        multiply_rows(rows, row_of(call, a, &a->query, &own, row), a->query.position, &features,
                      keys, width, &to_scores, NULL);
        weigh(call, a, &own, row, rows, scores, width);
        multiply_rows(rows, scores, width, &positions, values, a->value_size, &to_out, NULL);
    }
}

/* The products of some rows with SPAN keys from `first` on, each spread over a quarter of a
 * vector. The last key is repeated to fill the span. */
RL_INLINE void score_span(const int rows, const Attention *a, float *const *queries,
                          const float *key, idx first, Vector *spans) {
    const float *from[SPAN];
    Vector sums[SHARING_ROWS][SPAN];
    UNROLLED(j, SPAN) from[j] = key + minof(first + j, a->keys - 1) * a->key.position;
    UNROLLED(r, rows) UNROLLED(j, SPAN) sums[r][j] = splat(0);
    for (idx k = 0; k < a->size; k += LANES) {
        Vector features[SHARING_ROWS];
        UNROLLED(r, rows) features[r] = load_to_register(queries[r] + k);
        UNROLLED(j, SPAN) {
            Vector piece = load_to_register(from[j] + k);
            UNROLLED(r, rows) add_product(&sums[r][j], features[r], piece);
        }
    }
    UNROLLED(r, rows)
        spans[r] = add_pairs(add_pairs(sums[r][0], sums[r][1]), add_pairs(sums[r][2], sums[r][3]));
}

/* The products of some rows with every key, a vector of results at a time. */
RL_INLINE void score_rows(const int rows, const Attention *a, float *const *queries,
                          const float *key, float *scores, idx width) {
    for (idx n = 0; n < a->keys; n += LANES) {
        Vector spans[LANES / SPAN][SHARING_ROWS];
        for (int s = 0; s < LANES / SPAN; s++)
            score_span(rows, a, queries, key, n + s * SPAN, spans[s]);
        UNROLLED(r, rows) {
            UNROLLED(level, HALVINGS - 2) UNROLLED(s, LANES / SPAN >> (level + 1))
                spans[s][r] = add_pairs(spans[2 * s][r], spans[2 * s + 1][r]);
            store(scores + r * width + n, spans[0][r]);
        }
    }
}

/* Add a block of weighted values to SPAN vectors of some rows, from `column` on. */
RL_INLINE void mix_span(const int rows, const Attention *a, const float *weights, idx width,
                        const float *value, idx first, idx column, float *const *outs) {
    idx at[SPAN];
    Vector sums[SHARING_ROWS][SPAN];
    UNROLLED(j, SPAN) at[j] = minof(column + j * LANES, a->value_size - LANES);
    UNROLLED(r, rows) UNROLLED(j, SPAN) sums[r][j] = splat(0);
    for (idx n = first, end = minof(first + VALUE_BLOCK, a->keys); n < end; n++) {
        Vector factors[SHARING_ROWS];
        UNROLLED(r, rows) factors[r] = splat(weights[r * width + n]);
        UNROLLED(j, SPAN) {
            Vector piece = load_to_register(value + n * a->value.position + at[j]);
            UNROLLED(r, rows) add_product(&sums[r][j], factors[r], piece);
        }
    }
    /* A narrow head repeats its last vector, so all are read before any is written. */
    if (first) UNROLLED(r, rows) UNROLLED(j, SPAN) sums[r][j] += load(outs[r] + at[j]);
    UNROLLED(r, rows) UNROLLED(j, SPAN) store(outs[r] + at[j], sums[r][j]);
}

RL_INLINE void mix_rows(const int rows, const Attention *a, const float *weights, idx width,
                        const float *value, float *const *outs) {
    for (idx first = 0; first < a->keys; first += VALUE_BLOCK)
        for (idx column = 0; column < a->value_size; column += SPAN * LANES)
            mix_span(rows, a, weights, width, value, first, column, outs);
}

/* Calls a function whose first parameter has to be a constant, so that its sums are registers. */
#define WITH_ROWS(function, rows, ...)                \
    (rows == 1   ? function(1, __VA_ARGS__)           \
     : rows == 2 ? function(2, __VA_ARGS__)           \
     : rows == 3 ? function(3, __VA_ARGS__)           \
                 : function(SHARING_ROWS, __VA_ARGS__))

RL_INLINE int is_in_vectors(const Heads *tensor, idx size) {
    return tensor->feature == 1 && size % LANES == 0 && size <= DEPTH_BLOCK;
}

static void thin_attention_task(Call *call, const void *job, idx index) {
    const Attention *a = job;
    Portion own = portion_of(call, a, index);
    idx rows = own.last - own.first, width = round_up(a->keys, LANES);
    float *scores = call->scratch(call, KERNEL_SCRATCH, rows * width * sizeof(float));
    if (!scores) return;
    float *queries[SHARING_ROWS] = {0}, *outs[SHARING_ROWS] = {0};
    for (idx r = 0; r < rows; r++) {
        queries[r] = row_of(call, a, &a->query, &own, own.first + r);
        outs[r] = row_of(call, a, &a->out, &own, own.first + r);
    }
    if (is_in_vectors(&a->key, a->size))
        WITH_ROWS(score_rows, rows, a, queries, own.key, scores, width);
    else
        for (idx r = 0; r < rows; r++)
            multiply_vector(queries[r], a->size, own.key, a->key.feature, a->key.position,
                            a->keys, scores + r * width);
    for (idx r = 0; r < rows; r++)
        weigh(call, a, &own, own.first + r, 1, scores + r * width, width);
    if (is_in_vectors(&a->value, a->value_size))
        WITH_ROWS(mix_rows, rows, a, scores, width, own.value, outs);
    else
        for (idx r = 0; r < rows; r++)
            multiply_vector(scores + r * width, a->keys, own.value, a->value.position,
                            a->value.feature, a->value_size, outs[r]);
}

RL_EXPORT void rl_attention(Call *call, const Attention *a) {
    call->parallel(call, has_few_queries(a) ? thin_attention_task : attention_task, a,
                   a->batches * a->heads / a->heads_per_key * parts_of(call, a));
}
