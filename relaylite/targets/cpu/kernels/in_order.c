/* Whether indices would only repeat a tensor. */
#include "indexing.h"

RL_EXPORT void rl_in_order(Call *call, const InOrder *test) {
    char *flag = resolve(call, test->flag);
    idx size = test->index.values.size;
    *flag = 1;
    for (idx begin = 0, count; *flag && begin < size; begin += count) {
        int64_t wide[PLACES];
        idx own[PLACES];
        count = minof(PLACES, size - begin);
        const int64_t *values = fetch_wide(call, &test->index, begin, count, wide);
        walk(&test->positions, begin, count, own);
        int64_t differences = 0;
#pragma omp simd reduction(| : differences)
        for (idx i = 0; i < count; i++) differences |= values[i] ^ own[i];
        *flag = !differences;
    }
}
