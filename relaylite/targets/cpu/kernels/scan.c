/* The driver of running totals. Their arithmetic is generated: see reduction.h. */
#include "half.h"

/* A task takes some columns of one outer position, or all columns of several. */
static idx outer_per_task(const Scan *s) {
    return s->inner > CHUNK ? 1 : ceil_div(TASK_ELEMENTS, s->length * s->inner);
}

static void scan_task(Call *call, const void *job, idx index) {
    const Scan *s = job;
    idx across = ceil_div(s->inner, CHUNK), column = index % across * CHUNK;
    idx columns = minof(CHUNK, s->inner - column), rows = across > 1 ? 1 : CHUNK / columns;
    idx format = s->map.format, step = outer_per_task(s), first = index / across * step;
    _Alignas(64) char totals[CHUNK_BYTES], buffer[CHUNK_BYTES];
    for (idx outer = first; outer < minof(first + step, s->outer); outer++)
        for (idx row = 0; row < s->length; row += rows) {
            idx some = minof(rows, s->length - row), count = some * columns;
            idx begin = (outer * s->length + row) * s->inner + column;
            char *out = (char *)resolve(call, s->out) + begin * stored_size(format);
            const void *values = map_fetch(call, &s->map, begin, count, buffer);
            s->running(!row, some, columns, values, totals, format < 0 ? buffer : out);
            if (format < 0) narrow(format, (const float *)buffer, (uint16_t *)out, count);
        }
}

RL_EXPORT void rl_scan(Call *call, const Scan *s) {
    idx tasks = ceil_div(s->outer, outer_per_task(s)) * ceil_div(s->inner, CHUNK);
    call->parallel(call, scan_task, s, tasks);
}
