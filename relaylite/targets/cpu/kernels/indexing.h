/* Moving elements to or from the places that indices give. */
#pragma once
#include "map.h"

enum { PLACES = CHUNK / 4 }; /* worked out at a time */

#define WIDEN(Element) \
    for (idx i = 0; i < count; i++) wide[i] = ((const Element *)values)[i]

/* An index's values as int64. Those of a uint64 may look negative. */
RL_INLINE const int64_t *fetch_wide(Call *call, const Index *index, idx begin, idx count,
                                    int64_t *wide) {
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
static UNUSED int64_t brought_in(const Index *index, int64_t value) {
    idx extent = index->extent;
    int is_negative = index->is_signed && value < 0;
    if (index->mode == CLIP) return is_negative ? 0 : extent - 1;
    if (index->mode == CHECK) return is_negative && value >= -extent ? value + extent : -1;
    return is_negative ? (value % extent + extent) % extent : (idx)((uint64_t)value % extent);
}

static void walk(const Layout *layout, idx begin, idx count, idx *offsets) {
    idx last = layout->rank - 1, stride = layout->strides[last];
    Odometer odometer = odometer_at(layout, begin);
    for (idx done = 0, step; done < count; done += step) {
        step = minof(count - done, layout->sizes[last] - odometer.index[last]);
        for (idx i = 0; i < step; i++) offsets[done + i] = odometer.offset + i * stride;
        odometer_advance(&odometer, layout, step);
    }
}

/* Where some runs start in the indexed tensor. Returns 0 if the call has to stop. */
static UNUSED int locate(Call *call, const Indexing *g, idx begin, idx count, idx *offsets) {
    walk(&g->starts, begin, count, offsets);
    for (const Index *index = g->indices; index < g->indices + g->indices_count; index++) {
        int64_t wide[PLACES];
        idx stride = index->stride;
        const int64_t *values = fetch_wide(call, index, begin, count, wide);
        uint64_t extent = index->extent, is_outside = 0;
#pragma omp simd reduction(| : is_outside)
        for (idx i = 0; i < count; i++) is_outside |= (uint64_t)values[i] >= extent;
        for (idx i = 0; is_outside && i < count; i++) {
            wide[i] = (uint64_t)values[i] < extent ? values[i] : brought_in(index, values[i]);
            if (wide[i] < 0) call->status = FAULTY;
        }
        if (is_outside) values = wide;
#pragma omp simd
        for (idx i = 0; i < count; i++) offsets[i] += values[i] * stride;
    }
    return call->status == RUNNING;
}

#define MOVE(Element)                                                                      \
    do {                                                                                   \
        typedef Element __attribute__((may_alias)) Any;                                    \
        Any *restrict many = (Any *)indexed, *restrict row = (Any *)dense;                 \
        if (run == 1 && !scatters)                                                         \
            for (idx i = 0; i < count; i++) row[i] = many[offsets[i]];                     \
        else                                                                               \
            for (idx i = 0; i < count; i++, row += run)                                    \
                for (idx k = 0; k < run; k++) {                                            \
                    if (scatters) many[offsets[i] + k * stride] = row[k];                  \
                    else row[k] = many[offsets[i] + k * stride];                           \
                }                                                                          \
    } while (0)

RL_INLINE void move_runs(const Indexing *g, char *indexed, char *dense, const idx *offsets,
                         idx count, const int scatters) {
    idx size = g->size, run = g->run, stride = g->run_stride, bytes = run * size;
    if (stride == 1 && run >= 8)
        for (idx i = 0; i < count; i++, dense += bytes) {
            char *place = indexed + offsets[i] * size;
            memcpy(scatters ? place : dense, scatters ? dense : place, bytes);
        }
    else if (size == 4) MOVE(uint32_t);
    else if (size == 8) MOVE(uint64_t);
    else if (size == 2) MOVE(uint16_t);
    else MOVE(uint8_t);
}

/* Runs `begin` to `end`, in each of the planes `first` to `last`. */
RL_INLINE void move_block(Call *call, const Indexing *g, idx first, idx last, idx begin, idx end,
                          const int scatters) {
    char *indexed = resolve(call, g->indexed), *dense = resolve(call, g->dense);
    for (idx count, offsets[PLACES]; begin < end; begin += count) {
        if (!locate(call, g, begin, count = minof(PLACES, end - begin), offsets)) return;
        for (idx plane = first; plane < last; plane++)
            move_runs(g, indexed + plane * g->plane_stride * g->size,
                      dense + (plane * g->runs + begin) * g->run * g->size, offsets, count,
                      scatters);
    }
}
