/* The template of a reduction's `Fold`.
 *
 * `combine(a, b)` joins two totals and `conclude(total, folded)` gives a result.
 */
#pragma once
#include "map.h"

/* Independent partial totals: enough vectors to hide the latency of an addition. */
enum { PARTIALS = 32 };

#define DEFINE_FOLD(name, Value, Total, identity, combine, conclude)                             \
    static void name##_start(i64 count, void *totals) {                                          \
        for (i64 i = 0; i < count; i++) ((Total *)totals)[i] = identity;                         \
    }                                                                                            \
                                                                                                 \
    static void name##_rows(i64 rows, i64 length, const void *values, void *totals) {            \
        const Value *row = values;                                                               \
        for (Total *slot = totals; rows--; slot++, row += length) {                              \
            Total total = *slot, partial[PARTIALS];                                              \
            i64 done = 0;                                                                        \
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
    static void name##_columns(i64 rows, i64 length, const void *values, void *totals) {         \
        Total *slots = totals;                                                                   \
        for (const Value *row = values; rows--; row += length)                                   \
            _Pragma("omp simd") for (i64 i = 0; i < length; i++)                                 \
                slots[i] = combine(slots[i], row[i]);                                            \
    }                                                                                            \
                                                                                                 \
    static void name##_finish(i64 count, const void *totals, i64 folded, void *out) {            \
        for (i64 i = 0; i < count; i++)                                                          \
            ((Value *)out)[i] = conclude(((const Total *)totals)[i], folded);                    \
    }                                                                                            \
                                                                                                 \
    RL_EXPORT const Fold name = {sizeof(Total), name##_start, name##_rows, name##_columns, name##_finish}
