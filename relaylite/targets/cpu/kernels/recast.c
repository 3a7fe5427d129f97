/* Bytes and int16, in the form that an integer product takes. */
#include "map.h"

enum { RECAST_ELEMENTS = 4 * TASK_ELEMENTS };

#define RECAST(From, To, flip)                           \
    _Pragma("omp simd") for (idx i = begin; i < end; i++) \
        ((To *)out)[i] = (To)(((const From *)data)[i] ^ (flip))

static void recast_task(Call *call, const void *job, idx index) {
    const Recast *r = job;
    const void *data = resolve(call, r->data);
    void *out = resolve(call, r->out);
    idx begin = index * RECAST_ELEMENTS, end = minof(begin + RECAST_ELEMENTS, r->length);
    uint8_t flip = r->source == r->target ? 0 : 0x80;
    if (r->target != INT16) RECAST(uint8_t, uint8_t, flip);
    else if (r->source == INT8) RECAST(int8_t, int16_t, 0);
    else if (r->source == UINT8) RECAST(uint8_t, int16_t, 0);
    else RECAST(int16_t, int16_t, 0);
}

RL_EXPORT void rl_recast(Call *call, const Recast *r) {
    call->parallel(call, recast_task, r, ceil_div(r->length, RECAST_ELEMENTS));
}
