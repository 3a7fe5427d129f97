/* What every kernel is given: the call that it is part of, and ways to find its tensors.
 *
 * A kernel's arguments are a struct of 8-byte fields that Python fills in (see runtime/cpu/).
 * Sizes are arguments, so one compiled kernel serves every shape.
 */
#pragma once
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__
#error "these kernels need NaN, infinity and exact rounding: compile them without -ffast-math"
#endif

#define RL_EXPORT __attribute__((visibility("default")))
#define RL_INLINE static inline __attribute__((always_inline))

/* A loop of a few turns, known at compile time, so that arrays that it indexes can be registers.
 * Clang takes GCC's pragma for a factor, and applies it before the count is known. */
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define UNROLLED(i, count) UNROLL for (int i = 0; i < (count); i++)

typedef int64_t i64;

/* A place in memory: bytes into one of the call's arrays, or an address if `slot` is negative. */
typedef struct {
    i64 slot, offset;
} Ref;

/* Row-major positions in a strided tensor. Strides count elements; the rank is at least 1. */
enum { MAX_RANK = 6 };
typedef struct {
    i64 rank, sizes[MAX_RANK], strides[MAX_RANK];
} Layout;

typedef struct Call Call;
typedef struct Loop Loop;
typedef void Kernel(Call *call, const void *arguments);
typedef void Task(Call *call, const void *job, i64 index);

enum { RUNNING, INTERRUPTED, OUT_OF_MEMORY };
/* A thread has two scratch areas, since a kernel that holds one may run a fused loop. */
enum { KERNEL_SCRATCH, LOOP_SCRATCH };

/* The functions are those of the core library, which is compiled apart from the others. */
struct Call {
    char *const *const *arrays; /* for each slot, where its NumPy array keeps its address */
    i64 threads;
    atomic_int status;
    /* Run task(0) to task(count - 1), in any order and on any threads. */
    void (*parallel)(Call *, Task *task, const void *job, i64 count);
    /* This thread's memory, aligned to a cache line; or NULL, with the status set. */
    void *(*scratch)(Call *, int area, size_t bytes);
    /* A loop's values at `count` positions: in `buffer`, or where they already are. */
    const void *(*fetch)(Call *, const Loop *, i64 begin, i64 count, void *buffer);
    /* The same values, written to the loop's own output. */
    void (*store)(Call *, const Loop *, i64 begin, i64 count);
};

RL_INLINE void *resolve(const Call *call, Ref ref) {
    return ref.slot < 0 ? (void *)(intptr_t)ref.offset : *call->arrays[ref.slot] + ref.offset;
}

RL_INLINE i64 min64(i64 a, i64 b) { return a < b ? a : b; }
RL_INLINE i64 max64(i64 a, i64 b) { return a > b ? a : b; }
RL_INLINE i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
RL_INLINE i64 round_up(i64 a, i64 b) { return ceil_div(a, b) * b; }

/* Where part `index` starts when `total` is cut into `parts` that differ by at most one. */
RL_INLINE i64 part_start(i64 total, i64 parts, i64 index) { return total * index / parts; }

/* A position in a layout, which can step to the next without dividing. */
typedef struct {
    i64 offset, index[MAX_RANK];
} Cursor;

RL_INLINE Cursor cursor_at(const Layout *layout, i64 position) {
    Cursor cursor;
    cursor.offset = 0;
    for (i64 axis = layout->rank - 1; axis > 0; axis--) {
        cursor.index[axis] = position % layout->sizes[axis];
        cursor.offset += cursor.index[axis] * layout->strides[axis];
        position /= layout->sizes[axis];
    }
    cursor.index[0] = position;
    cursor.offset += position * layout->strides[0];
    return cursor;
}

/* Move on by `count` positions, which must not pass the end of the innermost axis. */
RL_INLINE void cursor_advance(Cursor *cursor, const Layout *layout, i64 count) {
    i64 axis = layout->rank - 1;
    cursor->index[axis] += count;
    cursor->offset += count * layout->strides[axis];
    for (; axis > 0 && cursor->index[axis] == layout->sizes[axis]; axis--) {
        cursor->index[axis] = 0;
        cursor->index[axis - 1]++;
        cursor->offset += layout->strides[axis - 1] - layout->sizes[axis] * layout->strides[axis];
    }
}
