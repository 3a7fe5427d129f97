/* The steps that steer a plan. Each is a kernel like any other. */
#include "map.h"
#include "plan.h"

static const double POLL_SECONDS = 0.1;
enum { POLL_TURNS = 32 }; /* reading the clock takes as long as a small turn */

/* A call, with what only the calling thread touches. */
typedef struct {
    Call call;
    Host *host;
    Program *program;
    double next_poll;
} Run;

void poll_host(Call *call) {
    Run *run = (Run *)call;
    double time = now();
    if (run->next_poll == 0) run->next_poll = time + POLL_SECONDS;
    if (time < run->next_poll || call->status != RUNNING) return;
    if (run->host->is_interrupted(run->host)) call->status = INTERRUPTED;
    run->next_poll = time + POLL_SECONDS;
}

RL_INLINE void run_block(Call *call, const Block *block) {
    Program *program = ((Run *)call)->program;
    program->ran += block->ran, program->skipped += block->skipped;
    for (idx i = 0; i < block->steps_count && call->status == RUNNING; i++)
        block->steps[i].kernel(call, block->steps[i].fields);
}

RL_EXPORT void rl_branch(Call *call, const Branch *branch) {
    const char *holds = resolve(call, branch->condition);
    run_block(call, *holds ? &branch->then : &branch->otherwise);
}

RL_EXPORT void rl_loop(Call *call, const Loop *loop) {
    const Cursor *cursors = loop->cursors;
    for (idx i = 0; i < loop->cursors_count; i++)
        call->slots[cursors[i].slot] = (uintptr_t)resolve(call, cursors[i].start);
    idx turn = 0;
    for (; turn < loop->turns; turn++) {
        call->is_odd_turn = turn & 1;
        run_block(call, &loop->body);
        if (call->status != RUNNING) break;
        for (idx i = 0; i < loop->cursors_count; i++)
            call->slots[cursors[i].slot] += cursors[i].stride;
        if (turn % POLL_TURNS == POLL_TURNS - 1 || loop->body.steps_count > POLL_TURNS)
            poll_host(call);
    }
    if (call->status == LEAVING) call->status = RUNNING;
    if (loop->taken.slot) *(idx *)resolve(call, loop->taken) = turn;
}

RL_EXPORT void rl_leave(Call *call, UNUSED const void *nothing) { call->status = LEAVING; }

RL_EXPORT void rl_point(Call *call, const Point *point) {
    call->slots[point->slot] = (uintptr_t)resolve(call, point->target);
}

RL_EXPORT void rl_host(Call *call, const HostStep *step) {
    Host *host = ((Run *)call)->host;
    if (host->take_step(host, step->number)) call->status = INTERRUPTED;
}

RL_EXPORT void rl_checked(Call *call, const Checked *checked) {
    checked->step.kernel(call, checked->step.fields);
    if (call->status == FAULTY) rl_host(call, &checked->report);
}

RL_EXPORT void rl_timed(Call *call, const Timed *timed) {
    double *totals = resolve(call, timed->totals);
    totals[1]++;
    if (!timed->step.kernel) return;
    double start = now();
    timed->step.kernel(call, timed->step.fields);
    totals[0] += now() - start;
}

int run_program(Program *program, const idx *sizes, Host *host) {
    idx *image = (idx *)program - program->position;
    for (idx i = 0; i < program->patches_count; i++)
        image[program->patches[i].word] = sizes[program->patches[i].size];
    Run run = {{(uintptr_t *)program->slots, program->threads, RUNNING, parallel, scratch,
                map_fetch, map_store},
               host,
               program,
               0};
    program->ran = program->skipped = 0;
    run_block(&run.call, (const Block *)(image + program->block));
    return run.call.status;
}
