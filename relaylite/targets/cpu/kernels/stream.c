/* A map over more memory than the cache holds, with little arithmetic.
 *
 * An ordinary store first reads the line that it replaces. These stores go past the cache, and
 * save that read. Every operand and the result are contiguous, and none is of half precision.
 */
#include "map.h"

/* Short steps keep all operands flowing at once: with whole chunks, nothing is gained. */
enum { STREAM_STEP = 128, STREAM_TASK = 512 * STREAM_STEP, LINE = 64 };

#ifdef __x86_64__
typedef float AlignedQuad __attribute__((vector_size(16), may_alias));

RL_INLINE void store_past_cache(AlignedQuad *to, const AlignedQuad *from, idx lines) {
    for (; lines--; to += 4, from += 4) {
#ifdef __clang__
        UNROLLED(i, 4) __builtin_nontemporal_store(from[i], to + i);
#else
        UNROLLED(i, 4) __builtin_ia32_movntps((float *)(to + i), from[i]);
#endif
    }
}

/* Returns how many positions it has done: whole steps, or none if the map works in place. */
static idx stream(Call *call, const Map *map, idx begin, idx count) {
    char *out = resolve(call, map->out);
    if ((uintptr_t)out % sizeof(AlignedQuad)) return 0;
    for (idx i = 0; i < map->operands_count; i++)
        if (resolve(call, map->operands[i].data) == out) return 0;
    _Alignas(LINE) AlignedQuad values[STREAM_STEP * sizeof(double) / sizeof(AlignedQuad)];
    const void *in[map->operands_count];
    for (idx at = begin; at + STREAM_STEP <= begin + count; at += STREAM_STEP) {
        for (idx i = 0; i < map->operands_count; i++)
            in[i] = (char *)resolve(call, map->operands[i].data) + at * map->operands[i].format;
        map->body(STREAM_STEP, in, values);
        store_past_cache((void *)(out + at * map->format), values,
                         STREAM_STEP * map->format / LINE);
    }
    __builtin_ia32_sfence(); /* before another thread may read the results */
    return count / STREAM_STEP * STREAM_STEP;
}
#else
/* Arm cores notice on their own that whole lines are being replaced. */
#define stream(call, map, begin, count) 0
#endif

static void stream_task(Call *call, const void *job, idx index) {
    const Map *map = job;
    idx begin = index * STREAM_TASK, count = minof(STREAM_TASK, map->size - begin);
    idx done = stream(call, map, begin, count);
    map_store(call, map, begin + done, count - done);
}

void map_stream(Call *call, const Map *map) {
    call->parallel(call, stream_task, map, ceil_div(map->size, STREAM_TASK));
}
