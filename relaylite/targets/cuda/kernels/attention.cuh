/* Attention with a running softmax: the scores never leave the block.
 *
 * The rows of one head of keys are the queries of all the heads that share it. A block takes
 * SIDE * ROWS of those, and SIDE * COLUMNS features of the values, through the keys a tile at a
 * time. Its threads form a square: each has every SIDE-th row, key and feature. Both products are
 * taken in float32, from operands in shared memory that are DEPTH terms deep.
 */

enum { DEPTH = 2 * SIDE, KEYS = TILE_KEYS / SIDE };

struct alignas(16) Four {
    float at[4];
};

/* One operand's terms for a row or a column. The spare four spread lines over the banks. */
struct Line {
    Four fours[DEPTH / 4 + 1];

    RL_INLINE float &operator[](u32 term) { return fours[term / 4].at[term % 4]; }
};

/* Calls use(i, j, values[i][j]). It is unrolled, so that the values stay in registers. */
template <int ROWS, int COLUMNS, class Use>
RL_INLINE void each(float (&values)[ROWS][COLUMNS], Use use) {
#pragma unroll
    for (int i = 0; i < ROWS; i++)
#pragma unroll
        for (int j = 0; j < COLUMNS; j++) use(i, j, values[i][j]);
}

/* Sets lines[line][term] to get(line, term). RUN neighbouring threads take neighbouring terms. */
template <int LINES, int RUN, class Get> RL_INLINE void fill_lines(Line *lines, Get get) {
#pragma unroll
    for (u32 round = 0; round < LINES * DEPTH / BLOCK; round++) {
        const u32 slot = round * BLOCK + threadIdx.x;
        const u32 line = slot / RUN % LINES, term = slot / (RUN * LINES) * RUN + slot % RUN;
        lines[line][term] = get(line, term);
    }
}

/* Adds this thread's part of left x right' to `sums`, once the block has filled both. */
template <int ROWS, int COLUMNS>
RL_INLINE void multiply_lines(const Line *left, const Line *right, float (&sums)[ROWS][COLUMNS]) {
    __syncthreads();
#pragma unroll 2
    for (int four = 0; four < DEPTH / 4; four++) {
        Four own[ROWS];
#pragma unroll
        for (int i = 0; i < ROWS; i++) own[i] = left[i * SIDE + threadIdx.x / SIDE].fours[four];
#pragma unroll
        for (int j = 0; j < COLUMNS; j++) {
            const Four other = right[j * SIDE + threadIdx.x % SIDE].fours[four];
#pragma unroll
            for (int i = 0; i < ROWS; i++)
#pragma unroll
                for (int k = 0; k < 4; k++)
                    sums[i][j] = fmaf(own[i].at[k], other.at[k], sums[i][j]);
        }
    }
    __syncthreads(); /* before the block fills them again */
}

template <class Stored>
RL_INLINE const Stored *row_of(const Heads &tensor, u32 batch, u32 head, u32 position) {
    return (const Stored *)tensor.data + batch * tensor.batch + head * tensor.head +
           position * tensor.position;
}

/* A load past an end is moved to just before it, since a branch would make the next load wait. */
RL_INLINE u32 before(u32 end, u32 position) { return position < end ? position : end - 1; }

/* The weights' `total` is 0 for a row that sees no key, and NaN if a score is NaN or infinite.
 * Cleared weights are zeros, which still make NaN of a value that is not finite. */
RL_INLINE float conclude(const Mixture &mixture, float sum, float total) {
    return mixture.clears_nan && !(total > 0) ? sum * 0.0f + 0.0f : sum / total;
}

RL_INLINE float *partial_row(const Mixture &mixture, idx row, u32 part) {
    const idx length = mixture.value_size.value + 2;
    return (float *)mixture.partial + (row * mixture.parts.value + part) * length;
}

/* A peak starts from the least finite float, so that a score of -infinity has a weight of 0. */
#define LEAST_PEAK -3.40282347e+38f

template <class Stored, class Bias, class Seen, class Out, int ROWS, int COLUMNS>
struct Attention : AttentionFields {
    idx count; /* of its map there is nothing more */

    /* What a block works on, and what one of its threads has added up so far. */
    struct Work {
        Line *left, *right;
        u32 part, batch, shared_head, first_row, first_feature;
        u32 heads[ROWS], queries[ROWS];
        float peaks[ROWS], totals[ROWS], sums[ROWS][COLUMNS];
    };

    RL_INLINE void run() const {
        __shared__ Line left[SIDE * ROWS], right[SIDE * (COLUMNS > KEYS ? COLUMNS : KEYS)];
        Work work = {left, right};
        start(work);
        const u32 begin = work.part * (u32)share;
        const u32 end = keys - begin < share ? (u32)keys : begin + (u32)share;
        u32 last_query = work.first_row + SIDE * ROWS - 1, tile = begin;
        divide(last_query, heads_per_key);
        for (; tile < end && !(causal && tile > last_query); tile += TILE_KEYS) {
            float scores[ROWS][KEYS] = {};
            score(work, tile, end, scores);
            mask(work, tile, end, scores);
            weigh(work, scores);
            mix(work, tile, end, scores);
        }
        if (tile < end) mix_hidden(work, tile, end);
        finish(work);
    }

    RL_INLINE u32 rows() const { return (u32)(queries * heads_per_key.value); }

    /* Rows past the last repeat it, and are not stored. */
    RL_INLINE void start(Work &work) const {
        u32 block = blockIdx.x;
        work.first_feature = divide(block, value_tiles) * SIDE * COLUMNS;
        work.first_row = divide(block, row_tiles) * SIDE * ROWS;
        work.part = divide(block, mixture.parts);
        work.shared_head = divide(block, shared_heads);
        work.batch = block;
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            u32 row = before(rows(), work.first_row + i * SIDE + threadIdx.x / SIDE);
            const u32 among_sharers = divide(row, heads_per_key);
            work.heads[i] = work.shared_head * (u32)heads_per_key.value + among_sharers;
            work.queries[i] = row;
            work.peaks[i] = LEAST_PEAK;
        }
    }

    /* Sets this thread's rows of `left`: get(i, half) is its term in that half of row i. */
    template <class Get> RL_INLINE void fill_left(Work &work, Get get) const {
#pragma unroll
        for (int i = 0; i < ROWS; i++)
#pragma unroll
            for (int half = 0; half < 2; half++)
                work.left[i * SIDE + threadIdx.x / SIDE][half * SIDE + threadIdx.x % SIDE] =
                    get(i, half);
    }

    RL_INLINE void score(Work &work, u32 tile, u32 end, float (&scores)[ROWS][KEYS]) const {
        for (u32 first = 0; first < size; first += DEPTH) {
            const auto term_of = [&](const Stored *row, const Heads &tensor, u32 term) {
                const float found = widened(row[before((u32)size, first + term) * tensor.feature]);
                return first + term < size ? found : 0;
            };
            fill_left(work, [&](int i, int half) {
                const auto row = row_of<Stored>(query, work.batch, work.heads[i], work.queries[i]);
                return term_of(row, query, half * SIDE + threadIdx.x % SIDE);
            });
            fill_lines<TILE_KEYS, DEPTH>(work.right, [&](u32 line, u32 term) {
                const u32 at = before(end, tile + line);
                return term_of(row_of<Stored>(key, work.batch, work.shared_head, at), key, term);
            });
            multiply_lines(work.left, work.right, scores);
        }
    }

    /* Sets each score to apply(score, the mask's element), if there is that mask. */
    template <class Element, class Apply>
    RL_INLINE void with_mask(const Heads &mask, const Work &work, u32 tile, u32 end,
                             float (&scores)[ROWS][KEYS], Apply apply) const {
        if (!mask.data) return;
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            const Element *row = row_of<Element>(mask, work.batch, work.heads[i], work.queries[i]);
#pragma unroll
            for (int j = 0; j < KEYS; j++) {
                const u32 key = before(end, tile + j * SIDE + threadIdx.x % SIDE);
                scores[i][j] = apply(scores[i][j], widened(row[key * mask.feature]));
            }
        }
    }

    /* The softmax of +infinity is NaN. As that, a score stays out of the peak. */
    RL_INLINE void mask(const Work &work, u32 tile, u32 end, float (&scores)[ROWS][KEYS]) const {
        each(scores, [&](int, int, float &score) { score *= (float)scale; });
        with_mask<Seen>(seen, work, tile, end, scores, [](float x, float s) { return s ? x : 0; });
        with_mask<Bias>(bias, work, tile, end, scores, [](float x, float b) { return x + b; });
        each(scores, [&](int i, int j, float &score) {
            const u32 key = tile + j * SIDE + threadIdx.x % SIDE;
            const bool is_hidden = key >= end || (causal && key > work.queries[i]);
            score = is_hidden ? -INFINITY : score < INFINITY ? score : NAN;
        });
    }

    /* Turns scores into weights, and brings the earlier sums to the new peak. A NaN goes into
     * the total alone, so that the sums show whether the values are finite. */
    RL_INLINE void weigh(Work &work, float (&scores)[ROWS][KEYS]) const {
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            float peak = work.peaks[i], total = 0;
#pragma unroll
            for (int j = 0; j < KEYS; j++) peak = fmaxf(peak, scores[i][j]);
            peak = Team(SIDE).across(peak, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll
            for (int j = 0; j < KEYS; j++) {
                const float weight = expf(scores[i][j] - peak);
                total += weight;
                scores[i][j] = weight == weight ? weight : 0;
            }
            const float shrink = expf(work.peaks[i] - peak);
            work.peaks[i] = peak;
            work.totals[i] = work.totals[i] * shrink + total;
#pragma unroll
            for (int j = 0; j < COLUMNS; j++) work.sums[i][j] *= shrink;
        }
    }

    RL_INLINE float value_at(const Work &work, u32 key, u32 end, u32 line) const {
        const u32 feature = before((u32)mixture.value_size.value, work.first_feature + line);
        const Stored *row = row_of<Stored>(value, work.batch, work.shared_head, before(end, key));
        const float found = widened(row[feature * value.feature]);
        return key < end ? found : 0;
    }

    /* A tile is added up by itself, so that a long sum drifts less. */
    RL_INLINE void mix(Work &work, u32 tile, u32 end, const float (&weights)[ROWS][KEYS]) const {
        float sums[ROWS][COLUMNS] = {};
#pragma unroll
        for (int first = 0; first < TILE_KEYS; first += DEPTH) {
            fill_left(work, [&](int i, int half) { return weights[i][first / SIDE + half]; });
            fill_lines<SIDE * COLUMNS, 4>(work.right, [&](u32 line, u32 term) {
                return value_at(work, tile + first + term, end, line);
            });
            multiply_lines(work.left, work.right, sums);
        }
        each(sums, [&](int i, int j, float sum) { work.sums[i][j] += sum; });
    }

    /* The keys that no row sees need no scores. But as in the operator's array code, their weights
     * of 0 make NaN of a value that is not finite. */
    RL_INLINE void mix_hidden(Work &work, u32 begin, u32 end) const {
        fill_left(work, [](int, int) { return 0.0f; });
        fill_lines<SIDE * COLUMNS, 4>(work.right, [&](u32 line, u32 term) {
            float zero = 0;
#pragma unroll 4
            for (u32 key = begin + term; key < end; key += DEPTH)
                zero = fmaf(0, value_at(work, key, end, line), zero);
            return zero;
        });
        multiply_lines(work.left, work.right, work.sums);
    }

    RL_INLINE void finish(const Work &work) const {
        const idx heads = shared_heads.value * heads_per_key.value;
        const idx width = mixture.value_size.value;
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            const float total =
                Team(SIDE).across(work.totals[i], [](float a, float b) { return a + b; });
            if (work.first_row + i * SIDE + threadIdx.x / SIDE >= rows()) continue;
            const idx row = (work.batch * queries + work.queries[i]) * heads + work.heads[i];
#pragma unroll
            for (int j = 0; j < COLUMNS; j++) {
                const u32 feature = work.first_feature + j * SIDE + threadIdx.x % SIDE;
                if (feature >= width) continue;
                if (!mixture.partial) {
                    Out &out = ((Out *)mixture.out)[row * width + feature];
                    store(out, conclude(mixture, work.sums[i][j], total));
                    continue;
                }
                float *partial = partial_row(mixture, row, work.part);
                partial[feature] = work.sums[i][j];
                if (feature == 0) partial[width] = work.peaks[i], partial[width + 1] = total;
            }
        }
    }
};

/* One thread brings the parts of one result to their common peak, and adds them up. */
template <class Out> struct MergeParts : Mixture {
    idx count;

    RL_INLINE void run() const {
        const u32 position = blockIdx.x * BLOCK + threadIdx.x;
        if (position >= count) return;
        u32 row = position;
        const idx feature = divide(row, value_size), width = value_size.value;
        float peak = LEAST_PEAK, sum = 0, total = 0;
        for (u32 part = 0; part < parts.value; part++)
            peak = fmaxf(peak, partial_row(*this, row, part)[width]);
        for (u32 part = 0; part < parts.value; part++) {
            const float *partial = partial_row(*this, row, part);
            const float shrink = expf(partial[width] - peak);
            sum += partial[feature] * shrink;
            total += partial[width + 1] * shrink;
        }
        store(((Out *)out)[position], conclude(*this, sum, total));
    }
};
