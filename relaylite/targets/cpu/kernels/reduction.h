/* The templates of a reduction's `Fold` and of a scan's `Running`.
 *
 * `combine(a, b)` joins two totals and `conclude(total, folded)` gives a result.
 */
#pragma once
#include "map.h"

/* Independent partial totals: enough vectors to hide the latency of an addition. */
enum { PARTIALS = 32 };

#define DEFINE_FOLD(name, Value, Total, identity, combine, conclude)                             \
    static void name##_start(idx count, void *totals) {                                          \
        for (idx i = 0; i < count; i++) ((Total *)totals)[i] = identity;                         \
    }                                                                                            \
                                                                                                 \
    static void name##_rows(idx rows, idx length, const void *values, void *totals) {            \
        const Value *row = values;                                                               \
        for (Total *slot = totals; rows--; slot++, row += length) {                              \
            Total total = *slot, partial[PARTIALS];                                              \
            idx done = 0;                                                                        \
            if (length >= PARTIALS) {                                                            \
                for (int i = 0; i < PARTIALS; i++) partial[i] = identity;                        \
                for (; done + PARTIALS <= length; done += PARTIALS)                              \
                    _Pragma("omp simd") for (int i = 0; i < PARTIALS; i++)                       \
                        partial[i] = combine(partial[i], row[done + i]);                         \
                UNROLL for (int half = PARTIALS / 2; half; half /= 2)                            \
                    _Pragma("omp simd") for (int i = 0; i < half; i++)                           \
                        partial[i] = combine(partial[i], partial[i + half]);                     \
                total = combine(total, partial[0]);                                              \
            }                                                                                    \
            for (; done < length; done++) total = combine(total, row[done]);                     \
            *slot = total;                                                                       \
        }                                                                                        \
    }                                                                                            \
                                                                                                 \
    static void name##_columns(idx rows, idx length, const void *values, void *totals) {         \
        Total *slots = totals;                                                                   \
        for (const Value *row = values; rows--; row += length)                                   \
            _Pragma("omp simd") for (idx i = 0; i < length; i++)                                 \
                slots[i] = combine(slots[i], row[i]);                                            \
    }                                                                                            \
                                                                                                 \
    static void name##_finish(idx count, const void *totals, idx folded, void *out) {            \
        for (idx i = 0; i < count; i++)                                                          \
            ((Value *)out)[i] = conclude(((const Total *)totals)[i], folded);                    \
    }                                                                                            \
                                                                                                 \
    RL_EXPORT const Fold name = {sizeof(Total), name##_start, name##_rows, name##_columns,       \
                                 name##_finish}

#define SAME(a, b) (((a) == (b)) | (((a) != (a)) & ((b) != (b))))

/* Where the `Fold` named `extreme` finds its result. A row is searched only if it has a new one. */
#define DEFINE_POSITION(name, Value, extreme, identity, combine, takes_last)                     \
    typedef struct {                                                                             \
        Value best;                                                                              \
        uint32_t position, seen;                                                                 \
    } name##_Total;                                                                              \
                                                                                                 \
    static void name##_start(idx count, void *totals) {                                          \
        for (idx i = 0; i < count; i++) ((name##_Total *)totals)[i] = (name##_Total){identity};  \
    }                                                                                            \
                                                                                                 \
    RL_INLINE int name##_beats(Value value, Value best) {                                        \
        const Value better = combine(best, value);                                               \
        return takes_last ? SAME(better, value) : !SAME(better, best);                           \
    }                                                                                            \
                                                                                                 \
    static void name##_rows(idx rows, idx length, const void *values, void *totals) {            \
        const Value *row = values;                                                               \
        for (name##_Total *slot = totals; rows--; slot++->seen += length, row += length) {       \
            Value top = identity;                                                                \
            extreme##_rows(1, length, row, &top);                                                \
            if (!name##_beats(top, slot->best)) continue;                                        \
            int far = 0; /* from the end that the search would finish at */                      \
            _Pragma("omp simd reduction(max : far)") for (int i = 0; i < (int)length; i++) {     \
                const int own = SAME(row[i], top) ? takes_last ? i : (int)length - i : 0;        \
                far = own > far ? own : far;                                                     \
            }                                                                                    \
            slot->best = top, slot->position = slot->seen + (takes_last ? far : length - far);   \
        }                                                                                        \
    }                                                                                            \
                                                                                                 \
    static void name##_columns(idx rows, idx length, const void *values, void *totals) {         \
        name##_Total *slots = totals;                                                            \
        for (const Value *row = values; rows--; row += length)                                   \
            _Pragma("omp simd") for (idx i = 0; i < length; i++) {                               \
                const name##_Total old = slots[i];                                               \
                const int beats = name##_beats(row[i], old.best);                                \
                slots[i].best = beats ? row[i] : old.best;                                       \
                slots[i].position = beats ? old.seen : old.position;                             \
                slots[i].seen = old.seen + 1;                                                    \
            }                                                                                    \
    }                                                                                            \
                                                                                                 \
    static void name##_finish(idx count, const void *totals, UNUSED idx folded, void *out) {     \
        for (idx i = 0; i < count; i++)                                                          \
            ((uint32_t *)out)[i] = ((const name##_Total *)totals)[i].position;                   \
    }                                                                                            \
                                                                                                 \
    RL_EXPORT const Fold name = {sizeof(name##_Total), name##_start, name##_rows,                \
                                 name##_columns, name##_finish}

#define DEFINE_RUNNING(name, Value, Total, identity, combine, is_exclusive)                      \
    RL_EXPORT void name(int starts, idx rows, idx columns, const void *in, void *totals,         \
                        void *out) {                                                             \
        const Value *from = in;                                                                  \
        Value *to = out;                                                                         \
        Total *slots = totals;                                                                   \
        for (idx i = 0; starts && i < columns; i++) slots[i] = identity;                         \
        if (columns == 1) {                                                                      \
            Total total = *slots;                                                                \
            for (idx i = 0; i < rows; i++) {                                                     \
                const Total next = combine(total, from[i]);                                      \
                to[i] = (Value)(is_exclusive ? total : next), total = next;                      \
            }                                                                                    \
            *slots = total;                                                                      \
            return;                                                                              \
        }                                                                                        \
        for (; rows--; from += columns, to += columns)                                           \
            _Pragma("omp simd") for (idx i = 0; i < columns; i++) {                              \
                const Total total = slots[i], next = combine(total, from[i]);                    \
                to[i] = (Value)(is_exclusive ? total : next), slots[i] = next;                   \
            }                                                                                    \
    }
