/* The drivers of maps, reductions and scans, and strided copies. See map.h. */
#include "half.h"
#include "map.h"
#include "vector.h"

/* Elements in a task: enough to hide the cost of handing it to a thread. */
enum { TASK_ELEMENTS = 16 * CHUNK };
enum { CHUNK_BYTES = CHUNK * 8, FEW_OPERANDS = 16, LARGEST_TOTAL = 16 };
/* More than the last-level cache that one core reaches on most CPUs. */
enum { CACHE_BYTES = 40 << 20 };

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
    Odometer odometer = odometer_at(layout, begin);
    const char *run = data + odometer.offset * size;
    if (stride != 1 || odometer.index[last] + count > length) {
        char *gathered = operand->format < 0 ? buffer + CHUNK * sizeof(float) : buffer;
        for (i64 done = 0, step; done < count; done += step) {
            step = min64(count - done, length - odometer.index[last]);
            copy_run(size, gathered + done * size, 1, data + odometer.offset * size, stride, step);
            odometer_advance(&odometer, layout, step);
        }
        run = gathered;
    }
    if (operand->format > 0) return run;
    widen(operand->format, (const uint16_t *)run, (float *)buffer, count);
    return buffer;
}

/* Write a map's values to `out`, in the given format. */
static void evaluate(Call *call, const Map *map, i64 begin, i64 count, char *out, i64 format) {
    i64 operands = map->operands_count;
    char *buffers = call->scratch(call, MAP_SCRATCH, (operands + 1) * CHUNK_BYTES);
    if (!buffers) return;
    const void *in[operands + 1];
    for (i64 done = 0, step; done < count; done += step) {
        step = min64(count - done, map->chunk);
        for (i64 i = 0; i < operands; i++) {
            /* A bias or a scalar is the same in every chunk, and is staged once. */
            const Operand *operand = &map->operands[i];
            if (done && operand->period <= map->chunk && map->chunk % operand->period == 0)
                continue;
            in[i] = stage(call, operand, begin + done, step, buffers + i * CHUNK_BYTES);
        }
        char *to = out + done * stored_size(format);
        char *values = format < 0 ? buffers + operands * CHUNK_BYTES : to;
        if (map->body) map->body(step, in, values);
        else memcpy(values, in[0], step * local_size(format));
        if (format < 0) narrow(format, (const float *)values, (uint16_t *)to, step);
    }
}

const void *map_fetch(Call *call, const Map *map, i64 begin, i64 count, void *buffer) {
    const Operand *only = &map->operands[0];
    if (!map->body && only->format > 0 && only->layout.rank == 1 && only->layout.strides[0] == 1)
        return (const char *)resolve(call, only->data) + begin * only->format;
    evaluate(call, map, begin, count, buffer, local_size(map->format));
    return buffer;
}

void map_store(Call *call, const Map *map, i64 begin, i64 count) {
    char *out = resolve(call, map->out);
    if (map->is_plain && map->operands_count <= FEW_OPERANDS) {
        const void *in[FEW_OPERANDS];
        for (i64 i = 0; i < map->operands_count; i++)
            in[i] = (char *)resolve(call, map->operands[i].data) + begin * map->operands[i].format;
        map->body(count, in, out + begin * map->format);
        return;
    }
    evaluate(call, map, begin, count, out + begin * stored_size(map->format), map->format);
}

static i64 map_task_size(const Map *map) { return TASK_ELEMENTS / map->chunk * map->chunk; }

static void map_task(Call *call, const void *job, i64 index) {
    const Map *map = job;
    i64 step = map_task_size(map);
    map_store(call, map, index * step, min64(step, map->size - index * step));
}

static int exceeds_cache(const Map *map) {
    i64 bytes = map->format;
    for (i64 i = 0; i < map->operands_count; i++) bytes += map->operands[i].format;
    return bytes * map->size >= CACHE_BYTES;
}

RL_EXPORT void rl_map(Call *call, const Map *map) {
    if (map->size <= TASK_ELEMENTS) map_store(call, map, 0, map->size);
    else if (map->is_plain && map->is_light && exceeds_cache(map)) map_stream(call, map);
    else call->parallel(call, map_task, map, ceil_div(map->size, map_task_size(map)));
}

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
            const void *values = map_fetch(call, &r->map, begin, some * length, buffer);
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
            map_fetch(call, &r->map, begin + row * r->inner, some * count, buffer);
        r->fold->fold_columns(some, count, values, totals);
    }
}

static void reduction_task(Call *call, const void *job, i64 index) {
    const Reduction *r = job;
    i64 step = results_per_task(r), width = r->inner > 1 ? r->inner : r->outer;
    i64 across = ceil_div(width, step), start = index % across * step;
    i64 first = index / across * width + start, count = min64(step, width - start);
    _Alignas(64) char totals[CHUNK * LARGEST_TOTAL], buffer[CHUNK_BYTES];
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

/* A task takes some columns of one outer position, or all columns of several. */
static i64 outer_per_task(const Scan *s) {
    return s->inner > CHUNK ? 1 : ceil_div(TASK_ELEMENTS, s->length * s->inner);
}

static void scan_task(Call *call, const void *job, i64 index) {
    const Scan *s = job;
    i64 across = ceil_div(s->inner, CHUNK), column = index % across * CHUNK;
    i64 columns = min64(CHUNK, s->inner - column), rows = across > 1 ? 1 : CHUNK / columns;
    i64 format = s->map.format, step = outer_per_task(s), first = index / across * step;
    _Alignas(64) char totals[CHUNK_BYTES], buffer[CHUNK_BYTES];
    for (i64 outer = first; outer < min64(first + step, s->outer); outer++)
        for (i64 row = 0; row < s->length; row += rows) {
            i64 some = min64(rows, s->length - row), count = some * columns;
            i64 begin = (outer * s->length + row) * s->inner + column;
            char *out = (char *)resolve(call, s->out) + begin * stored_size(format);
            const void *values = map_fetch(call, &s->map, begin, count, buffer);
            s->running(!row, some, columns, values, totals, format < 0 ? buffer : out);
            if (format < 0) narrow(format, (const float *)buffer, (uint16_t *)out, count);
        }
}

RL_EXPORT void rl_scan(Call *call, const Scan *s) {
    i64 tasks = ceil_div(s->outer, outer_per_task(s)) * ceil_div(s->inner, CHUNK);
    call->parallel(call, scan_task, s, tasks);
}

/* A transposed block of this many rows reads whole cache lines. */
enum { TRANSPOSE_BLOCK = 32 };

typedef char Line __attribute__((vector_size(16), aligned(1), may_alias));
enum { SQUARE = sizeof(Line) };
#define FOUR_PAIRS(n) n, n + 16, n + 1, n + 17, n + 2, n + 18, n + 3, n + 19
#ifdef __clang__
#define INTERLEAVE(a, b, n) __builtin_shufflevector(a, b, FOUR_PAIRS(n), FOUR_PAIRS(n + 4))
#else
#define INTERLEAVE(a, b, n) __builtin_shuffle(a, b, (Line){FOUR_PAIRS(n), FOUR_PAIRS(n + 4)})
#endif

/* `transpose_block` for bytes, of at least one square. The last squares may overlap. */
static void transpose_bytes(char *to, i64 to_stride, const char *from, i64 from_stride, i64 rows,
                            i64 columns) {
    for (i64 row = 0; row < rows; row += SQUARE)
        for (i64 column = 0; column < columns; column += SQUARE) {
            i64 i = min64(row, rows - SQUARE), j = min64(column, columns - SQUARE);
            Line lines[SQUARE], next[SQUARE];
            UNROLLED(n, SQUARE) lines[n] = *(const Line *)(from + (j + n) * from_stride + i);
            UNROLLED(round, 4) {
                UNROLLED(n, SQUARE / 2) {
                    next[2 * n] = INTERLEAVE(lines[n], lines[n + SQUARE / 2], 0);
                    next[2 * n + 1] = INTERLEAVE(lines[n], lines[n + SQUARE / 2], 8);
                }
                UNROLLED(n, SQUARE) lines[n] = next[n];
            }
            UNROLLED(n, SQUARE) *(Line *)(to + (i + n) * to_stride + j) = lines[n];
        }
}

static void copy_rows(const Copy *c, char *to, const char *from, i64 rows) {
    int transposes = c->source_row == 1 && c->source_column != 1 && c->target_column == 1;
    if (transposes && c->size == 1 && rows >= SQUARE && c->columns >= SQUARE) {
        transpose_bytes(to, c->target_row, from, c->source_column, rows, c->columns);
        return;
    }
    i64 width = transposes ? TRANSPOSE_BLOCK : c->columns;
    for (i64 column = 0; column < c->columns; column += width) {
        i64 some = min64(width, c->columns - column);
        char *out = to + column * c->target_column * c->size;
        const char *in = from + column * c->source_column * c->size;
        if (transposes && c->size == 4) {
            transpose_block((float *)out, c->target_row, (const float *)in, c->source_column,
                            rows, some);
            continue;
        }
        for (i64 row = 0; row < rows; row++)
            copy_run(c->size, out + row * c->target_row * c->size, c->target_column,
                     in + row * c->source_row * c->size, c->source_column, some);
    }
}

static i64 copy_task_rows(const Copy *c) {
    return max64(c->source_row == 1 ? TRANSPOSE_BLOCK : 1, TASK_ELEMENTS / c->columns);
}

static void copy_task(Call *call, const void *job, i64 index) {
    const Copy *c = job;
    i64 step = copy_task_rows(c), end = min64((index + 1) * step, c->planes * c->rows);
    for (i64 row = index * step, some; row < end; row += some) {
        i64 plane = row / c->rows, within = row % c->rows;
        i64 from = odometer_at(&c->source_planes, plane).offset + within * c->source_row;
        i64 to = odometer_at(&c->target_planes, plane).offset + within * c->target_row;
        some = min64(end - row, c->rows - within);
        copy_rows(c, (char *)resolve(call, c->target) + to * c->size,
                  (const char *)resolve(call, c->source) + from * c->size, some);
    }
}

/* A run may already be in its place, if its source dies with the copy. */
RL_EXPORT void rl_copy(Call *call, const Copy *c) {
    char *to = resolve(call, c->target);
    const char *from = resolve(call, c->source);
    if (c->planes * c->rows == 1) {
        if (to != from || c->source_column != c->target_column)
            copy_run(c->size, to, c->target_column, from, c->source_column, c->columns);
        return;
    }
    call->parallel(call, copy_task, c, ceil_div(c->planes * c->rows, copy_task_rows(c)));
}

#define PROGRESS(Element) \
    for (i64 i = 0; i < p->length; i++) ((Element *)out)[i] = (Element)(p->start + i * p->step)

RL_EXPORT void rl_progression(Call *call, const Progression *p) {
    void *out = resolve(call, p->out);
    if (p->is_float && p->size == 4) PROGRESS(float);
    else if (p->is_float) PROGRESS(double);
    else if (p->size == 8) PROGRESS(uint64_t);
    else if (p->size == 4) PROGRESS(uint32_t);
    else if (p->size == 2) PROGRESS(uint16_t);
    else PROGRESS(uint8_t);
}

enum { RECAST_ELEMENTS = 4 * TASK_ELEMENTS };

#define RECAST(From, To, flip)                           \
    _Pragma("omp simd") for (i64 i = begin; i < end; i++) \
        ((To *)out)[i] = (To)(((const From *)data)[i] ^ (flip))

static void recast_task(Call *call, const void *job, i64 index) {
    const Recast *r = job;
    const void *data = resolve(call, r->data);
    void *out = resolve(call, r->out);
    i64 begin = index * RECAST_ELEMENTS, end = min64(begin + RECAST_ELEMENTS, r->length);
    uint8_t flip = r->source == r->target ? 0 : 0x80;
    if (r->target != INT16) RECAST(uint8_t, uint8_t, flip);
    else if (r->source == INT8) RECAST(int8_t, int16_t, 0);
    else if (r->source == UINT8) RECAST(uint8_t, int16_t, 0);
    else RECAST(int16_t, int16_t, 0);
}

RL_EXPORT void rl_recast(Call *call, const Recast *r) {
    call->parallel(call, recast_task, r, ceil_div(r->length, RECAST_ELEMENTS));
}
