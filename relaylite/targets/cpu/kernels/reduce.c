/* The driver of reductions. Their arithmetic is generated: see reduction.h. */
#include "half.h"

enum { LARGEST_TOTAL = 16 };

/* Results in one task. With no inner axis they are those of several rows. */
static idx results_per_task(const Reduction *r) {
    return r->inner > 1 ? minof(r->inner, CHUNK)
                        : maxof(1, minof(CHUNK, TASK_ELEMENTS / r->folded));
}

static void fold_rows(Call *call, const Reduction *r, idx first, idx count, char *totals,
                      char *buffer) {
    idx rows = maxof(1, CHUNK / r->folded);
    for (idx row = 0; row < count; row += rows) {
        idx some = minof(rows, count - row);
        for (idx done = 0; done < r->folded; done += CHUNK) {
            idx length = minof(CHUNK, r->folded - done), begin = (first + row) * r->folded + done;
            const void *values = map_fetch(call, &r->map, begin, some * length, buffer);
            r->fold->fold_rows(some, length, values, totals + row * r->fold->total_size);
        }
    }
}

static void fold_columns(Call *call, const Reduction *r, idx first, idx count, char *totals,
                         char *buffer) {
    idx rows = count == r->inner ? CHUNK / count : 1;
    idx begin = first / r->inner * r->folded * r->inner + first % r->inner;
    for (idx row = 0; row < r->folded; row += rows) {
        idx some = minof(rows, r->folded - row);
        const void *values =
            map_fetch(call, &r->map, begin + row * r->inner, some * count, buffer);
        r->fold->fold_columns(some, count, values, totals);
    }
}

static void reduction_task(Call *call, const void *job, idx index) {
    const Reduction *r = job;
    idx step = results_per_task(r), width = r->inner > 1 ? r->inner : r->outer;
    idx across = ceil_div(width, step), start = index % across * step;
    idx first = index / across * width + start, count = minof(step, width - start);
    _Alignas(64) char totals[CHUNK * LARGEST_TOTAL], buffer[CHUNK_BYTES];
    r->fold->start(count, totals);
    (r->inner > 1 ? fold_columns : fold_rows)(call, r, first, count, totals, buffer);
    char *out = (char *)resolve(call, r->out) + first * stored_size(r->format);
    r->fold->finish(count, totals, r->folded, r->format < 0 ? buffer : out);
    if (r->format < 0) narrow(r->format, (const float *)buffer, (uint16_t *)out, count);
}

RL_EXPORT void rl_reduce(Call *call, const Reduction *r) {
    idx step = results_per_task(r);
    idx tasks = r->inner > 1 ? r->outer * ceil_div(r->inner, step) : ceil_div(r->outer, step);
    call->parallel(call, reduction_task, r, tasks);
}
