/* A call of a built model: on the caller's thread, and with its scratch memory in the workspace. */
#pragma once
#include "call.h"

typedef struct {
    Call call;
    char *areas[2];
    size_t area_bytes[2];
} SerialCall;

static UNUSED void in_turn(Call *call, Task *task, const void *job, idx count) {
    for (idx index = 0; index < count && call->status == RUNNING; index++) task(call, job, index);
}

/* The areas are as large as ../scratch.py says that the kernels need. */
static UNUSED void *area_of(Call *call, int area, size_t bytes) {
    const SerialCall *serial = (const SerialCall *)call;
    if (bytes <= serial->area_bytes[area]) return serial->areas[area];
    call->status = OUT_OF_MEMORY;
    return NULL;
}

/* For the formulas of sizes. */
RL_INLINE int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b && (a < 0) != (b < 0)); }
RL_INLINE int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
