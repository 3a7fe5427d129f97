/* The drivers of fused loops and reductions, and strided copies. See map.h. */
#include "half.h"
#include "map.h"
#include "vector.h"

/* Elements in a task: enough to hide the cost of handing it to a thread. */
enum { TASK_ELEMENTS = 16 * CHUNK };
enum { CHUNK_BYTES = CHUNK * 8 };

#define COPY_RUN(Element)                                                             \
    do {                                                                              \
        typedef Element __attribute__((may_alias)) Any;                               \
        Any *restrict out = to;                                                       \
        const Any *restrict in = from;                                                \
        if (from_stride == 0 && to_stride == 1) {                                     \
            _Pragma("omp simd") for (i64 i = 0; i < count; i++) out[i] = *in;         \
        } else {                                                                      \
            for (i64 i = 0; i < count; i++) out[i * to_stride] = in[i * from_stride]; \
        }                                                                             \
    } while (0)

RL_INLINE void copy_run(i64 size, void *to, i64 to_stride, const void *from, i64 from_stride,
                        i64 count) {
    if (from_stride == 1 && to_stride == 1 && count >= 8) memcpy(to, from, count * size);
    else if (size == 4) COPY_RUN(uint32_t);
    else if (size == 8) COPY_RUN(uint64_t);
    else if (size == 2) COPY_RUN(uint16_t);
    else COPY_RUN(uint8_t);
}

/* `count` elements of an operand, contiguous and as a body sees them. */
static const void *stage(Call *call, const Operand *operand, i64 begin, i64 count, char *buffer) {
    const Layout *layout = &operand->layout;
    const char *data = resolve(call, operand->data);
    i64 size = stored_size(operand->format), last = layout->rank - 1;
    i64 length = layout->sizes[last], stride = layout->strides[last];
    Cursor cursor = cursor_at(layout, begin);
    const char *run = data + cursor.offset * size;
    if (stride != 1 || cursor.index[last] + count > length) {
        char *gathered = operand->format < 0 ? buffer + CHUNK * sizeof(float) : buffer;
        for (i64 done = 0, step; done < count; done += step) {
            step = min64(count - done, length - cursor.index[last]);
            copy_run(size, gathered + done * size, 1, data + cursor.offset * size, stride, step);
            cursor_advance(&cursor, layout, step);
        }
        run = gathered;
    }
    if (operand->format > 0) return run;
    widen(operand->format, (const uint16_t *)run, (float *)buffer, count);
    return buffer;
}

/* Write a loop's values to `out`, in the given format. */
static void evaluate(Call *call, const Loop *loop, i64 begin, i64 count, char *out, i64 format) {
    i64 operands = loop->operand_count;
    char *buffers = call->scratch(call, LOOP_SCRATCH, (operands + 1) * CHUNK_BYTES);
    if (!buffers) return;
    const void *in[operands + 1];
    for (i64 done = 0, step; done < count; done += step) {
        step = min64(count - done, loop->chunk);
        for (i64 i = 0; i < operands; i++) {
            /* A bias or a scalar is the same in every chunk, and is staged once. */
            const Operand *operand = &loop->operands[i];
            if (done && operand->period <= loop->chunk && loop->chunk % operand->period == 0)
                continue;
            in[i] = stage(call, operand, begin + done, step, buffers + i * CHUNK_BYTES);
        }
        char *to = out + done * stored_size(format);
        char *values = format < 0 ? buffers + operands * CHUNK_BYTES : to;
        if (loop->body) loop->body(step, in, values);
        else memcpy(values, in[0], step * local_size(format));
        if (format < 0) narrow(format, (const float *)values, (uint16_t *)to, step);
    }
}

const void *loop_fetch(Call *call, const Loop *loop, i64 begin, i64 count, void *buffer) {
    const Operand *only = &loop->operands[0];
    if (!loop->body && only->format > 0 && only->layout.rank == 1 && only->layout.strides[0] == 1)
        return (const char *)resolve(call, only->data) + begin * only->format;
    evaluate(call, loop, begin, count, buffer, local_size(loop->format));
    return buffer;
}

void loop_store(Call *call, const Loop *loop, i64 begin, i64 count) {
    char *out = resolve(call, loop->out);
    evaluate(call, loop, begin, count, out + begin * stored_size(loop->format), loop->format);
}

static i64 loop_task_size(const Loop *loop) { return TASK_ELEMENTS / loop->chunk * loop->chunk; }

static void loop_task(Call *call, const void *job, i64 index) {
    const Loop *loop = job;
    i64 step = loop_task_size(loop);
    loop_store(call, loop, index * step, min64(step, loop->size - index * step));
}

RL_EXPORT void rl_loop(Call *call, const Loop *loop) {
    call->parallel(call, loop_task, loop, ceil_div(loop->size, loop_task_size(loop)));
}

/* The loop's positions are an (outer, folded, inner) tensor, of which the middle axis goes. */
typedef struct {
    const Loop *loop;
    const Fold *fold;
    i64 outer, folded, inner, format;
    Ref out;
} Reduction;

/* Results in one task. With no inner axis they are those of several rows. */
static i64 results_per_task(const Reduction *r) {
    return r->inner > 1 ? min64(r->inner, CHUNK)
                        : max64(1, min64(CHUNK, TASK_ELEMENTS / r->folded));
}

static void fold_rows(Call *call, const Reduction *r, i64 first, i64 count, char *totals,
                      char *buffer) {
    i64 rows = max64(1, CHUNK / r->folded);
    for (i64 row = 0; row < count; row += rows) {
        i64 some = min64(rows, count - row);
        for (i64 done = 0; done < r->folded; done += CHUNK) {
            i64 length = min64(CHUNK, r->folded - done), begin = (first + row) * r->folded + done;
            const void *values = loop_fetch(call, r->loop, begin, some * length, buffer);
            r->fold->fold_rows(some, length, values, totals + row * r->fold->total_size);
        }
    }
}

static void fold_columns(Call *call, const Reduction *r, i64 first, i64 count, char *totals,
                         char *buffer) {
    i64 rows = count == r->inner ? CHUNK / count : 1;
    i64 begin = first / r->inner * r->folded * r->inner + first % r->inner;
    for (i64 row = 0; row < r->folded; row += rows) {
        i64 some = min64(rows, r->folded - row);
        const void *values =
            loop_fetch(call, r->loop, begin + row * r->inner, some * count, buffer);
        r->fold->fold_columns(some, count, values, totals);
    }
}

static void reduction_task(Call *call, const void *job, i64 index) {
    const Reduction *r = job;
    i64 step = results_per_task(r), width = r->inner > 1 ? r->inner : r->outer;
    i64 across = ceil_div(width, step), start = index % across * step;
    i64 first = index / across * width + start, count = min64(step, width - start);
    _Alignas(64) char totals[CHUNK_BYTES], buffer[CHUNK_BYTES];
    r->fold->start(count, totals);
    (r->inner > 1 ? fold_columns : fold_rows)(call, r, first, count, totals, buffer);
    char *out = (char *)resolve(call, r->out) + first * stored_size(r->format);
    r->fold->finish(count, totals, r->folded, r->format < 0 ? buffer : out);
    if (r->format < 0) narrow(r->format, (const float *)buffer, (uint16_t *)out, count);
}

RL_EXPORT void rl_reduce(Call *call, const Reduction *r) {
    i64 step = results_per_task(r);
    i64 tasks = r->inner > 1 ? r->outer * ceil_div(r->inner, step) : ceil_div(r->outer, step);
    call->parallel(call, reduction_task, r, tasks);
}

/* A copy of many `rows` x `columns` planes; the layouts say where each plane starts. */
typedef struct {
    Ref from, to;
    i64 size, planes, rows, columns, from_row, from_column, to_row, to_column;
    Layout from_planes, to_planes;
} Copy;

/* A transposed block of this many rows reads whole cache lines. */
enum { TRANSPOSE_BLOCK = 32 };

static void copy_rows(const Copy *c, char *to, const char *from, i64 rows) {
    int transposes = c->from_row == 1 && c->from_column != 1 && c->to_column == 1;
    i64 width = transposes ? TRANSPOSE_BLOCK : c->columns;
    for (i64 column = 0; column < c->columns; column += width) {
        i64 some = min64(width, c->columns - column);
        char *out = to + column * c->to_column * c->size;
        const char *in = from + column * c->from_column * c->size;
        if (transposes && c->size == 4) {
            transpose_block((float *)out, c->to_row, (const float *)in, c->from_column, rows, some);
            continue;
        }
        for (i64 row = 0; row < rows; row++)
            copy_run(c->size, out + row * c->to_row * c->size, c->to_column,
                     in + row * c->from_row * c->size, c->from_column, some);
    }
}

static i64 copy_task_rows(const Copy *c) {
    return max64(c->from_row == 1 ? TRANSPOSE_BLOCK : 1, TASK_ELEMENTS / c->columns);
}

static void copy_task(Call *call, const void *job, i64 index) {
    const Copy *c = job;
    i64 step = copy_task_rows(c), end = min64((index + 1) * step, c->planes * c->rows);
    for (i64 row = index * step, some; row < end; row += some) {
        i64 plane = row / c->rows, within = row % c->rows;
        i64 from = cursor_at(&c->from_planes, plane).offset + within * c->from_row;
        i64 to = cursor_at(&c->to_planes, plane).offset + within * c->to_row;
        some = min64(end - row, c->rows - within);
        copy_rows(c, (char *)resolve(call, c->to) + to * c->size,
                  (const char *)resolve(call, c->from) + from * c->size, some);
    }
}

RL_EXPORT void rl_copy(Call *call, const Copy *c) {
    call->parallel(call, copy_task, c, ceil_div(c->planes * c->rows, copy_task_rows(c)));
}
