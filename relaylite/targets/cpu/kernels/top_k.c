/* The first k of each row in sorted order, with their positions. Ties keep their order. */
#include "row.h"

/* An integer that is greater for a value that comes earlier. NaN is the greatest float. */
RL_INLINE int32_t rank_of(float value, idx ascending) {
    int32_t magnitude = (int32_t)(bits_of(value) & 0x7fffffff);
    int32_t rank = value != value ? INT32_MAX : value < 0 ? -magnitude : magnitude;
    return ascending ? -rank : rank;
}

/* A bit for each of a vector's elements that may beat `bound`. Any NaN is let through. */
RL_INLINE unsigned contenders(Vector value, Vector bound, idx ascending) {
    Mask beaten = ascending ? value >= bound : value <= bound;
#if defined(__AVX__) && LANES == 8
    return 0xff ^ __builtin_ia32_movmskps256((Vector)beaten);
#else
    unsigned bits = 0;
    Mask weights;
    for (int lane = 0; lane < LANES; lane++) weights[lane] = 1 << lane;
    weights &= ~beaten;
    for (int lane = 0; lane < LANES; lane++) bits |= weights[lane];
    return bits;
#endif
}

/* Keys hold the rank above the inverted position, and so are all different. Every slot is
 * rewritten without a branch, which beats a search that ends at an unforeseeable place. */
RL_INLINE void insert_key(int64_t *best, idx k, int64_t key) {
    for (idx slot = k - 1; slot > 0; slot--) {
        int64_t moved = best[slot - 1] < key ? best[slot - 1] : key;
        best[slot] = best[slot] > moved ? best[slot] : moved;
    }
    best[0] = best[0] > key ? best[0] : key;
}

RL_INLINE int64_t key_of(const float *x, idx i, idx ascending) {
    return (int64_t)((uint64_t)(uint32_t)rank_of(x[i], ascending) << 32 | (uint32_t)~i);
}

/* A value that at least k elements beat: just short of the worst of k or more lanes' best. */
static float first_bound(const TopK *t, const float *x) {
    float sign = t->ascending ? -1 : 1, bound = INFINITY;
    idx step = round_up(t->k, LANES);
    for (idx first = 0; first < step; first += LANES) {
        Vector most = splat(-INFINITY);
        for (idx i = first; i + LANES <= t->length; i += step)
            most = at_least(most, sign * load(x + i));
        UNROLLED(lane, LANES) bound = most[lane] < bound ? most[lane] : bound;
    }
    return bound > -INFINITY ? sign * nextafterf(bound, -INFINITY) : NAN;
}

/* Few elements beat the bound, so whole vectors are passed over. It tightens once k are in. */
static void select_row(const TopK *t, const float *x, int64_t *best) {
    idx k = t->k, i = 0;
    for (idx slot = 0; slot < k; slot++) best[slot] = INT64_MIN;
    Vector bound = splat(first_bound(t, x));
    for (; i + LANES <= t->length; i += LANES) {
        unsigned bits = contenders(load(x + i), bound, t->ascending);
        if (!bits) continue;
        for (; bits; bits &= bits - 1)
            insert_key(best, k, key_of(x, i + __builtin_ctz(bits), t->ascending));
        if (best[k - 1] != INT64_MIN) bound = splat(x[(uint32_t)~best[k - 1]]);
    }
    for (; i < t->length; i++) insert_key(best, k, key_of(x, i, t->ascending));
}

static void top_k_task(Call *call, const void *job, idx index) {
    const TopK *t = job;
    float *values = resolve(call, t->values);
    void *indices = resolve(call, t->indices);
    idx first = index * rows_per_task(t->length);
    int64_t best[MAX_K];
    for (idx row = first; row < minof(t->rows, first + rows_per_task(t->length)); row++) {
        const float *x = (float *)resolve(call, t->data) + row * t->length;
        select_row(t, x, best);
        for (idx slot = 0; slot < t->k; slot++) {
            if (t->is_wide) ((int64_t *)indices)[row * t->k + slot] = (int32_t)~best[slot];
            else ((int32_t *)indices)[row * t->k + slot] = (int32_t)~best[slot];
            values[row * t->k + slot] = x[(uint32_t)~best[slot]];
        }
    }
}

RL_EXPORT void rl_top_k(Call *call, const TopK *t) {
    call->parallel(call, top_k_task, t, ceil_div(t->rows, rows_per_task(t->length)));
}
