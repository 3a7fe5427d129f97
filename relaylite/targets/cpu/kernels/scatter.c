/* Writing elements to the places that indices give. */
#include "indexing.h"

/* On one thread and in order, since the last of several updates of one place wins. */
RL_EXPORT void rl_scatter(Call *call, const Indexing *g) {
    move_block(call, g, 0, g->planes, 0, g->runs, 1);
}
