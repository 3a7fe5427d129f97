/* Reading elements from the places that indices give. */
#include "indexing.h"

enum { GATHER_TASK_BYTES = 64 << 10 };

typedef struct {
    const Indexing *indexing;
    idx planes, runs, across; /* the first two are those of one task */
} GatherTasks;

static void gather_task(Call *call, const void *job, idx index) {
    const GatherTasks *t = job;
    const Indexing *g = t->indexing;
    idx first = index / t->across * t->planes, begin = index % t->across * t->runs;
    move_block(call, g, first, minof(first + t->planes, g->planes), begin,
               minof(begin + t->runs, g->runs), 0);
}

RL_EXPORT void rl_gather(Call *call, const Indexing *g) {
    idx bytes = g->run * g->size;
    if (SMALL || g->planes * g->runs * bytes <= GATHER_TASK_BYTES) {
        move_block(call, g, 0, g->planes, 0, g->runs, 0);
        return;
    }
    idx located = minof(g->runs, PLACES) * bytes;
    GatherTasks t = {g, minof(g->planes, ceil_div(GATHER_TASK_BYTES, located))};
    t.runs = ceil_div(GATHER_TASK_BYTES, t.planes * bytes), t.across = ceil_div(g->runs, t.runs);
    call->parallel(call, gather_task, &t, ceil_div(g->planes, t.planes) * t.across);
}
