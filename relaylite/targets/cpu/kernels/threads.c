/* The pool of threads, and their scratch memory. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "plan.h"

enum { MAX_THREADS = 256 };
/* Kernels follow each other within microseconds, and waking a parked thread takes tens. */
static const double SPIN_SECONDS = 0.002;
enum { POLL_TASKS = 8 }; /* reading the clock takes as long as a small task */

/* Each thread starts on a share of neighbouring tasks, whose data it probably wrote, and then
 * takes from the shares of the others. */
typedef struct {
    _Alignas(64) atomic_llong next;
    idx end;
} Share;

static struct {
    atomic_flag in_use; /* one call at a time has the pool; any other runs on its own thread */
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    int workers;
    pthread_t threads[MAX_THREADS];
    Call *call;
    Task *task;
    const void *job;
    idx share_count;
    Share shares[MAX_THREADS];
    _Alignas(64) atomic_llong generation;
    atomic_int open, busy, parked, closing;
} pool = {.in_use = ATOMIC_FLAG_INIT,
          .mutex = PTHREAD_MUTEX_INITIALIZER,
          .wake = PTHREAD_COND_INITIALIZER};

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* One turn of a busy wait. Yielding now and then lets an oversubscribed machine move on. */
static void relax(unsigned turn) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
    if (turn % 256 == 0) sched_yield();
}

static void take_tasks(idx thread) {
    Call *call = pool.call;
    for (idx turn = 0; turn < pool.share_count; turn++) {
        Share *share = &pool.shares[(thread + turn) % pool.share_count];
        for (idx index; call->status == RUNNING && (index = share->next++) < share->end;) {
            pool.task(call, pool.job, index);
            if (thread == 0) poll_host(call);
        }
    }
}

static void await_generation(idx seen, int spin) {
    double deadline = spin ? now() + SPIN_SECONDS : 0;
    for (unsigned turn = 1; pool.generation == seen; turn++) {
        relax(turn);
        if (turn % 64 || now() < deadline) continue;
        pthread_mutex_lock(&pool.mutex);
        pool.parked++;
        while (pool.generation == seen) pthread_cond_wait(&pool.wake, &pool.mutex);
        pool.parked--;
        pthread_mutex_unlock(&pool.mutex);
    }
}

/* A worker joins a job only while it is open, so the caller never waits for one that is late. */
static void *work(void *argument) {
    idx thread = (intptr_t)argument, seen = 0;
    for (int wanted = 1;;) {
        await_generation(seen, wanted);
        seen = pool.generation;
        if (pool.closing) return NULL;
        pool.busy++;
        if (pool.open && (wanted = thread < pool.share_count)) take_tasks(thread);
        pool.busy--;
    }
}

static void start_workers(idx count) {
    sigset_t all, previous; /* signals are for the host's own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (; pool.workers < count; pool.workers++) {
        void *number = (void *)(intptr_t)(pool.workers + 1);
        if (pthread_create(&pool.threads[pool.workers], NULL, work, number)) break;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void next_generation(void) {
    pool.generation++;
    if (!pool.parked) return;
    pthread_mutex_lock(&pool.mutex);
    pthread_cond_broadcast(&pool.wake);
    pthread_mutex_unlock(&pool.mutex);
}

void parallel(Call *call, Task *task, const void *job, idx count) {
    idx threads = minof(minof(call->threads, count), MAX_THREADS);
    if (threads <= 1 || atomic_flag_test_and_set(&pool.in_use)) {
        for (idx index = 0; index < count && call->status == RUNNING; index++) {
            task(call, job, index);
            if (index % POLL_TASKS == 1) poll_host(call);
        }
        return;
    }
    if (pool.workers < threads - 1) start_workers(threads - 1);
    pool.call = call, pool.task = task, pool.job = job, pool.share_count = threads;
    for (idx thread = 0; thread < threads; thread++) {
        pool.shares[thread].next = part_start(count, threads, thread);
        pool.shares[thread].end = part_start(count, threads, thread + 1);
    }
    pool.open = 1;
    next_generation();
    take_tasks(0);
    pool.open = 0;
    for (unsigned turn = 1; pool.busy; turn++) relax(turn);
    atomic_flag_clear(&pool.in_use);
}

/* A forked child has none of the workers, and may have been made while the pool was in use. */
static void forget_workers(void) {
    pthread_mutex_init(&pool.mutex, NULL);
    pthread_cond_init(&pool.wake, NULL);
    pool.workers = 0;
    pool.open = 0;
    pool.busy = 0;
    pool.parked = 0;
    atomic_flag_clear(&pool.in_use);
}

static pthread_key_t scratch_keys[2];

/* The area's size is kept in the cache line before it. */
void *scratch(Call *call, int area, size_t bytes) {
    size_t *held = pthread_getspecific(scratch_keys[area]);
    if (!held || *held < bytes) {
        free(held);
        held = aligned_alloc(64, round_up(bytes, 64) + 64);
        pthread_setspecific(scratch_keys[area], held);
        if (!held) {
            call->status = OUT_OF_MEMORY;
            return NULL;
        }
        *held = bytes;
    }
    return (char *)held + 64;
}

__attribute__((constructor)) static void prepare_threads(void) {
    pthread_key_create(&scratch_keys[KERNEL_SCRATCH], free);
    pthread_key_create(&scratch_keys[MAP_SCRATCH], free);
    pthread_atfork(NULL, NULL, forget_workers);
}

/* Before the library is unloaded, once no call is under way. */
void close_threads(void) {
    pool.closing = 1;
    next_generation();
    while (pool.workers) pthread_join(pool.threads[--pool.workers], NULL);
    for (int area = KERNEL_SCRATCH; area <= MAP_SCRATCH; area++) {
        free(pthread_getspecific(scratch_keys[area]));
        pthread_key_delete(scratch_keys[area]);
    }
}
