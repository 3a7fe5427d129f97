/* Maps: fused elementwise operators.
 *
 * Generated code is only a `Body`. The driver in map.c cuts a tensor into chunks that stay in the
 * L1 cache, and first copies into a buffer those operands that are broadcast, strided or of half
 * precision. So a body serves any shapes and strides, and compiles in milliseconds.
 */
#pragma once
#include "call.h"

RL_INLINE i64 stored_size(i64 format) { return format < 0 ? 2 : format; }
RL_INLINE i64 local_size(i64 format) { return format < 0 ? 4 : format; }

/* The generated part of a reduction; see reduction.h. */
struct Fold {
    i64 total_size;
    void (*start)(i64 count, void *totals);
    void (*fold_rows)(i64 rows, i64 length, const void *values, void *totals);
    void (*fold_columns)(i64 rows, i64 length, const void *values, void *totals);
    void (*finish)(i64 count, const void *totals, i64 folded, void *out);
};

const void *map_fetch(Call *call, const Map *map, i64 begin, i64 count, void *buffer);
void map_store(Call *call, const Map *map, i64 begin, i64 count);
void map_stream(Call *call, const Map *map);
