/* Evenly spaced numbers. */
#include "call.h"

#define PROGRESS(Element)               \
    for (idx i = 0; i < p->length; i++) \
    ((Element *)out)[i] = (Element)(p->start + (int64_t)i * p->step)

RL_EXPORT void rl_progression(Call *call, const Progression *p) {
    void *out = resolve(call, p->out);
    if (p->is_float && p->size == 4) PROGRESS(float);
    else if (p->is_float) PROGRESS(double);
    else if (p->size == 8) PROGRESS(uint64_t);
    else if (p->size == 4) PROGRESS(uint32_t);
    else if (p->size == 2) PROGRESS(uint16_t);
    else PROGRESS(uint8_t);
}
