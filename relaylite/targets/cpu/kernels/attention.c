/* Attention, one head at a time: its scores never leave the cache. */
#include "product.h"
#include "row.h"

/* A task packs one head's keys and values, which this many queries pay for... */
enum { TASK_QUERIES = 256 };
/* ...and goes through them in bands, whose scores stay in the L1 or L2 cache. */
enum { BAND_QUERIES = 4 * TILE_ROWS };

RL_INLINE float *head_of(Call *call, const Heads *tensor, i64 batch, i64 head) {
    return (float *)resolve(call, tensor->data) + batch * tensor->batch + head * tensor->head;
}

static void weigh(const Attention *a, float *scores, const float *bias, i64 query) {
    float scale = (float)a->scale;
    i64 seen = a->causal ? min64(query + 1, a->keys) : a->keys;
    if (a->has_bias) {
        bias += query * a->bias.position;
#pragma omp simd
        for (i64 i = 0; i < seen; i++) scores[i] = scores[i] * scale + bias[i];
    } else {
#pragma omp simd
        for (i64 i = 0; i < seen; i++) scores[i] *= scale;
    }
    row_exponentials(scores, scores, seen, row_maximum(scores, seen));
    row_normalise(scores, seen);
    for (i64 i = seen; i < a->keys; i++) scores[i] = 0;
}

static void attention_task(Call *call, const void *job, i64 index) {
    const Attention *a = job;
    i64 parts = ceil_div(a->queries, TASK_QUERIES), part = index % parts;
    i64 head = index / parts % a->heads, batch = index / parts / a->heads;
    i64 width = round_up(a->keys, PANEL), value_width = round_up(a->value_size, PANEL);
    i64 floats = width * (a->size + BAND_QUERIES) + value_width * a->keys;
    float *keys = call->scratch(call, KERNEL_SCRATCH, floats * sizeof(float));
    if (!keys) return;
    float *values = keys + width * a->size, *scores = values + value_width * a->keys;
    pack_panels(keys, head_of(call, &a->key, batch, head / a->heads_per_key), a->size, a->keys,
                a->key.feature, a->key.position);
    pack_panels(values, head_of(call, &a->value, batch, head / a->heads_per_key), a->keys,
                a->value_size, a->value.position, a->value.feature);

    const float *query = head_of(call, &a->query, batch, head);
    const float *bias = head_of(call, &a->bias, batch, head);
    float *out = head_of(call, &a->out, batch, head);
    i64 last = part_start(a->queries, parts, part + 1);
    for (i64 row = part_start(a->queries, parts, part); row < last; row += BAND_QUERIES) {
        i64 rows = min64(BAND_QUERIES, last - row);
        Epilogue to_scores = {.out = scores, .row_stride = width};
        Epilogue to_out = {.out = out + row * a->out.position, .row_stride = a->out.position};
        multiply_rows(rows, query + row * a->query.position, a->query.position, a->size, keys,
                      width, &to_scores, NULL);
        for (i64 r = 0; r < rows; r++) weigh(a, scores + r * width, bias, row + r);
        multiply_rows(rows, scores, width, a->keys, values, a->value_size, &to_out, NULL);
    }
}

/* A few queries, as in decoding, do not pay for packing. */
static void thin_attention_task(Call *call, const void *job, i64 index) {
    const Attention *a = job;
    i64 head = index % a->heads, batch = index / a->heads, shared = head / a->heads_per_key;
    float *scores = call->scratch(call, KERNEL_SCRATCH, a->keys * sizeof(float));
    for (i64 row = 0; scores && row < a->queries; row++) {
        multiply_vector(head_of(call, &a->query, batch, head) + row * a->query.position, a->size,
                        head_of(call, &a->key, batch, shared), a->key.feature, a->key.position,
                        a->keys, scores);
        weigh(a, scores, head_of(call, &a->bias, batch, head), row);
        multiply_vector(scores, a->keys, head_of(call, &a->value, batch, shared), a->value.position,
                        a->value.feature, a->value_size,
                        head_of(call, &a->out, batch, head) + row * a->out.position);
    }
}

RL_EXPORT void rl_attention(Call *call, const Attention *a) {
    int thin = is_thin(a->queries, a->key.feature, a->key.position) &&
               is_thin(a->queries, a->value.position, a->value.feature);
    call->parallel(call, thin ? thin_attention_task : attention_task, a,
                   a->batches * a->heads * ceil_div(a->queries, TASK_QUERIES));
}
