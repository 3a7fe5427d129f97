/* Fused elementwise loops.
 *
 * Generated code is only a `Body`: a vectorised loop over contiguous runs. The driver in loop.c
 * cuts a tensor into chunks that stay in the L1 cache, and first copies into a buffer those
 * operands that are broadcast, strided or of half precision. So a body serves any shapes and
 * strides, and compiles in milliseconds.
 */
#pragma once
#include "call.h"

/* At most this many elements at a time: with a few operands, about half of the L1 cache. */
enum { CHUNK = 1024 };

/* How elements are stored: their size in bytes, or one of these, which a body sees as floats. */
enum { FLOAT16 = -1, BFLOAT16 = -2 };
RL_INLINE i64 stored_size(i64 format) { return format < 0 ? 2 : format; }
RL_INLINE i64 local_size(i64 format) { return format < 0 ? 4 : format; }

typedef void Body(i64 count, const void *const *in, void *out);

typedef struct {
    Ref data;
    i64 format;
    i64 period; /* its values repeat after this many positions */
    Layout layout;
} Operand;

struct Loop {
    Body *body; /* NULL where the values are those of the one operand */
    i64 size, chunk, format;
    Ref out;
    i64 operand_count;
    Operand operands[];
};

/* The generated part of a reduction; see reduction.h. */
typedef struct {
    i64 total_size;
    void (*start)(i64 count, void *totals);
    void (*fold_rows)(i64 rows, i64 length, const void *values, void *totals);
    void (*fold_columns)(i64 rows, i64 length, const void *values, void *totals);
    void (*finish)(i64 count, const void *totals, i64 folded, void *out);
} Fold;

const void *loop_fetch(Call *call, const Loop *loop, i64 begin, i64 count, void *buffer);
void loop_store(Call *call, const Loop *loop, i64 begin, i64 count);
