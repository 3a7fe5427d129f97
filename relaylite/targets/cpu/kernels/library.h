/* What `relaylite.load_library` calls. It follows the plans of a model that is built as a .so. */
#pragma once
#include "map.h"
#include "plan.h"

#define VISIBLE __attribute__((visibility("default")))

void poll_host(UNUSED Call *call) {}

VISIBLE int relaylite_shapes(const int64_t *sizes, int64_t *const *shapes) {
    return find_shapes(sizes, shapes);
}

/* The caller has set the slots of the workspace, the inputs and the results. */
VISIBLE int relaylite_run(const int64_t *sizes, uintptr_t *slots, int64_t threads) {
    slots[WEIGHTS] = (uintptr_t)weights;
    Call call = {slots, SMALL ? 1 : (idx)threads, RUNNING, parallel, scratch, map_fetch, map_store};
    return run_plans(&call, sizes);
}

__attribute__((destructor)) static void unload(void) { close_threads(); }
