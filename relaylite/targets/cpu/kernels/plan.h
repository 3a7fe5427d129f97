/* Running a linked plan. Whoever does that is its host. */
#pragma once
#include "call.h"

/* Both functions are called on the thread that runs the plan, and return nonzero to end the run. */
typedef struct Host Host;
struct Host {
    int (*is_interrupted)(Host *); /* asked about ten times a second */
    int (*take_step)(Host *, idx number);
};

/* The program's slots have to be set, and it serves one call at a time. Returns the status. */
int run_program(Program *program, const idx *sizes, Host *host);

void poll_host(Call *call);

/* In threads.c. */
double now(void);
void parallel(Call *call, Task *task, const void *job, idx count);
void *scratch(Call *call, int area, size_t bytes);
void close_threads(void);
