/* Maps: fused elementwise operators.
 *
 * Generated code is only a `Body`. The driver in map.c cuts a tensor into chunks that stay in the
 * L1 cache, and first copies into a buffer those operands that are broadcast, strided or of half
 * precision. So a body serves any shapes and strides, and compiles in milliseconds.
 */
#pragma once
#include "call.h"

/* Elements in a task: enough to hide the cost of handing it to a thread. */
enum { TASK_ELEMENTS = 16 * CHUNK, CHUNK_BYTES = 8 * CHUNK };

RL_INLINE idx stored_size(idx format) { return format < 0 ? 2 : format; }
RL_INLINE idx local_size(idx format) { return format < 0 ? 4 : format; }

/* The generated part of a reduction; see reduction.h. */
struct Fold {
    idx total_size;
    void (*start)(idx count, void *totals);
    void (*fold_rows)(idx rows, idx length, const void *values, void *totals);
    void (*fold_columns)(idx rows, idx length, const void *values, void *totals);
    void (*finish)(idx count, const void *totals, idx folded, void *out);
};

const void *map_fetch(Call *call, const Map *map, idx begin, idx count, void *buffer);
void map_store(Call *call, const Map *map, idx begin, idx count);
void map_stream(Call *call, const Map *map);
