/* Moving elements to or from the places that indices give. */
#include "map.h"

enum { GATHER_TASK_BYTES = 64 << 10, PLACES = 256 /* worked out at a time */ };

#define WIDEN(Element) \
    for (i64 i = 0; i < count; i++) wide[i] = ((const Element *)values)[i]

/* An index's values as i64. Those of a uint64 may look negative. */
RL_INLINE const i64 *fetch_wide(Call *call, const Index *index, i64 begin, i64 count, i64 *wide) {
    if (index->values.format == 8) return call->fetch(call, &index->values, begin, count, wide);
    uint32_t narrow[PLACES];
    const void *values = call->fetch(call, &index->values, begin, count, narrow);
    switch (index->is_signed ? -index->values.format : index->values.format) {
    case -4: WIDEN(int32_t); break;
    case -2: WIDEN(int16_t); break;
    case -1: WIDEN(int8_t); break;
    case 4: WIDEN(uint32_t); break;
    case 2: WIDEN(uint16_t); break;
    default: WIDEN(uint8_t);
    }
    return wide;
}

/* The position that a value outside the axis stands for, or -1 if that is a fault. */
static i64 brought_in(const Index *index, i64 value) {
    i64 extent = index->extent;
    int is_negative = index->is_signed && value < 0;
    if (index->mode == CLIP) return is_negative ? 0 : extent - 1;
    if (index->mode == CHECK) return is_negative && value >= -extent ? value + extent : -1;
    return is_negative ? (value % extent + extent) % extent : (i64)((uint64_t)value % extent);
}

static void walk(const Layout *layout, i64 begin, i64 count, i64 *offsets) {
    i64 last = layout->rank - 1, stride = layout->strides[last];
    Odometer odometer = odometer_at(layout, begin);
    for (i64 done = 0, step; done < count; done += step) {
        step = min64(count - done, layout->sizes[last] - odometer.index[last]);
        for (i64 i = 0; i < step; i++) offsets[done + i] = odometer.offset + i * stride;
        odometer_advance(&odometer, layout, step);
    }
}

/* Where some runs start in the indexed tensor. Returns 0 if the call has to stop. */
static int locate(Call *call, const Indexing *g, i64 begin, i64 count, i64 *offsets) {
    walk(&g->starts, begin, count, offsets);
    for (const Index *index = g->indices; index < g->indices + g->indices_count; index++) {
        i64 wide[PLACES], stride = index->stride;
        const i64 *values = fetch_wide(call, index, begin, count, wide);
        uint64_t extent = index->extent, is_outside = 0;
#pragma omp simd reduction(| : is_outside)
        for (i64 i = 0; i < count; i++) is_outside |= (uint64_t)values[i] >= extent;
        for (i64 i = 0; is_outside && i < count; i++) {
            wide[i] = (uint64_t)values[i] < extent ? values[i] : brought_in(index, values[i]);
            if (wide[i] < 0) call->status = FAULTY;
        }
        if (is_outside) values = wide;
#pragma omp simd
        for (i64 i = 0; i < count; i++) offsets[i] += values[i] * stride;
    }
    return call->status == RUNNING;
}

#define MOVE(Element)                                                                      \
    do {                                                                                   \
        typedef Element __attribute__((may_alias)) Any;                                    \
        Any *restrict many = (Any *)indexed, *restrict row = (Any *)dense;                 \
        if (run == 1 && !scatters)                                                         \
            for (i64 i = 0; i < count; i++) row[i] = many[offsets[i]];                     \
        else                                                                               \
            for (i64 i = 0; i < count; i++, row += run)                                    \
                for (i64 k = 0; k < run; k++) {                                            \
                    if (scatters) many[offsets[i] + k * stride] = row[k];                  \
                    else row[k] = many[offsets[i] + k * stride];                           \
                }                                                                          \
    } while (0)

RL_INLINE void move_runs(const Indexing *g, char *indexed, char *dense, const i64 *offsets,
                         i64 count, const int scatters) {
    i64 size = g->size, run = g->run, stride = g->run_stride, bytes = run * size;
    if (stride == 1 && run >= 8)
        for (i64 i = 0; i < count; i++, dense += bytes) {
            char *place = indexed + offsets[i] * size;
            memcpy(scatters ? place : dense, scatters ? dense : place, bytes);
        }
    else if (size == 4) MOVE(uint32_t);
    else if (size == 8) MOVE(uint64_t);
    else if (size == 2) MOVE(uint16_t);
    else MOVE(uint8_t);
}

/* Runs `begin` to `end`, in each of the planes `first` to `last`. */
RL_INLINE void move_block(Call *call, const Indexing *g, i64 first, i64 last, i64 begin, i64 end,
                          const int scatters) {
    char *indexed = resolve(call, g->indexed), *dense = resolve(call, g->dense);
    for (i64 count, offsets[PLACES]; begin < end; begin += count) {
        if (!locate(call, g, begin, count = min64(PLACES, end - begin), offsets)) return;
        for (i64 plane = first; plane < last; plane++)
            move_runs(g, indexed + plane * g->plane_stride * g->size,
                      dense + (plane * g->runs + begin) * g->run * g->size, offsets, count,
                      scatters);
    }
}

typedef struct {
    const Indexing *indexing;
    i64 planes, runs, across; /* the first two are those of one task */
} GatherTasks;

static void gather_task(Call *call, const void *job, i64 index) {
    const GatherTasks *t = job;
    const Indexing *g = t->indexing;
    i64 first = index / t->across * t->planes, begin = index % t->across * t->runs;
    move_block(call, g, first, min64(first + t->planes, g->planes), begin,
               min64(begin + t->runs, g->runs), 0);
}

RL_EXPORT void rl_gather(Call *call, const Indexing *g) {
    i64 bytes = g->run * g->size;
    if (g->planes * g->runs * bytes <= GATHER_TASK_BYTES) {
        move_block(call, g, 0, g->planes, 0, g->runs, 0);
        return;
    }
    i64 located = min64(g->runs, PLACES) * bytes;
    GatherTasks t = {g, min64(g->planes, ceil_div(GATHER_TASK_BYTES, located))};
    t.runs = ceil_div(GATHER_TASK_BYTES, t.planes * bytes), t.across = ceil_div(g->runs, t.runs);
    call->parallel(call, gather_task, &t, ceil_div(g->planes, t.planes) * t.across);
}

/* On one thread and in order, since the last of several updates of one place wins. */
RL_EXPORT void rl_scatter(Call *call, const Indexing *g) {
    move_block(call, g, 0, g->planes, 0, g->runs, 1);
}

RL_EXPORT void rl_in_order(Call *call, const InOrder *test) {
    char *flag = resolve(call, test->flag);
    i64 size = test->index.values.size;
    *flag = 1;
    for (i64 begin = 0, count; *flag && begin < size; begin += count) {
        i64 wide[PLACES], own[PLACES];
        count = min64(PLACES, size - begin);
        const i64 *values = fetch_wide(call, &test->index, begin, count, wide);
        walk(&test->positions, begin, count, own);
        *flag = !memcmp(values, own, count * sizeof(i64));
    }
}
