/* Python as the host of a plan. No other file knows of it, and it needs none of its headers. */
#include "plan.h"
#include "product.h"
#include "quads.h"

RL_EXPORT const idx rl_panel_width = PANEL, rl_quads = QUADS;

/* Parts of Python's C API. */
typedef struct {
    void *(*release_lock)(void);
    void (*take_lock)(void *);
    int (*check_signals)(void);
    void *(*call_function)(void *, const char *, ...);
    void (*release_object)(void *);
    idx data_offset; /* of the address within a NumPy array object */
} Api;
static Api api;

typedef struct {
    Host host;
    void *thread_state, *take_step;
} Python;

RL_EXPORT void rl_start(const Api *given) { api = *given; }

static int is_interrupted(Host *host) {
    Python *python = (Python *)host;
    api.take_lock(python->thread_state);
    int failed = api.check_signals() < 0;
    python->thread_state = api.release_lock();
    return failed;
}

static int take_step(Host *host, idx number) {
    Python *python = (Python *)host;
    api.take_lock(python->thread_state);
    void *result = api.call_function(python->take_step, "L", (long long)number);
    api.release_object(result);
    python->thread_state = api.release_lock();
    return !result;
}

/* `words` are the objects of a function that takes steps and of the NumPy arrays from slot 1 on,
 * and then the sizes. Python's lock is held on entry and on return. After INTERRUPTED, Python's
 * exception is set. */
RL_EXPORT int rl_call(Program *program, const idx *words) {
    idx *slots = (idx *)program->slots;
    for (idx slot = 1; slot < program->arrays; slot++)
        slots[slot] = *(const intptr_t *)(intptr_t)(words[slot] + api.data_offset);
    Python python = {{is_interrupted, take_step}, api.release_lock(), (void *)(intptr_t)words[0]};
    int status = run_program(program, words + program->arrays, &python.host);
    api.take_lock(python.thread_state);
    return status;
}
