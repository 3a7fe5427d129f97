/* What every kernel is given: the call that it is part of, and ways to find its tensors.
 *
 * A kernel's fields are a struct of fields.h, which is written from ../fields.py. Sizes are among
 * them, so one compiled kernel serves every shape.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "settings.h"

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__
#error "these kernels need NaN, infinity and exact rounding: compile them without -ffast-math"
#endif

/* Fields that an initializer leaves out are meant to be 0, and pragmas for loops are only hints. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

#define RL_INLINE static inline __attribute__((always_inline, unused))
#define UNUSED __attribute__((unused))

/* A loop of a few turns, known at compile time, so that arrays that it indexes can be registers.
 * Clang takes GCC's pragma for a factor, and applies it before the count is known. */
#if SMALL
#define UNROLL
#elif defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
/* The count is worked out first, since GCC drops its pragma if UBSan checks the condition. */
#define UNROLLED(i, count) UNROLL for (int i = 0, i##_end = (count); i < i##_end; i++)

/* An `idx` is a size, a stride or a position. */
#if SMALL
typedef int32_t idx;
typedef int Status;
#else
typedef int64_t idx;
typedef _Atomic int Status;
#endif

/* A place in memory: bytes into one of the call's slots. Slot 0 has the constants. */
typedef struct {
    idx slot, offset;
} Ref;

typedef struct Call Call;
typedef struct Fold Fold;
typedef struct Summing Summing;
typedef void Kernel(Call *call, const void *fields);
typedef void Task(Call *call, const void *job, idx index);
/* The generated part of a map: a vectorised loop over contiguous runs. */
typedef void Body(idx count, const void *const *in, void *out);
/* The generated part of a scan. `totals` are kept between calls, and set by one that `starts`. */
typedef void Running(int starts, idx rows, idx columns, const void *in, void *totals, void *out);

#include "fields.h"

/* FAULTY is for a kernel that finds an index out of range, and LEAVING for the end of a loop. */
enum { RUNNING, INTERRUPTED, OUT_OF_MEMORY, FAULTY, LEAVING };
/* A thread has two scratch areas, since a kernel that holds one may run a map. */
enum { KERNEL_SCRATCH, MAP_SCRATCH };

/* The functions are those of the core library, which is compiled apart from the others. */
struct Call {
    uintptr_t *slots;
    idx threads;
    Status status;
    /* Run task(0) to task(count - 1), in any order and on any threads. */
    void (*parallel)(Call *, Task *task, const void *job, idx count);
    /* This thread's memory, aligned to a cache line; or NULL, with the status set. */
    void *(*scratch)(Call *, int area, size_t bytes);
    /* A map's values at `count` positions: in `buffer`, or where they already are. */
    const void *(*fetch)(Call *, const Map *, idx begin, idx count, void *buffer);
    /* The same values, written to the map's own output. */
    void (*store)(Call *, const Map *, idx begin, idx count);
    int is_odd_turn; /* of the innermost loop */
};

RL_INLINE void *resolve(const Call *call, Ref ref) {
    return (void *)(call->slots[ref.slot] + ref.offset);
}

RL_INLINE idx minof(idx a, idx b) { return a < b ? a : b; }
RL_INLINE idx maxof(idx a, idx b) { return a > b ? a : b; }
RL_INLINE idx ceil_div(idx a, idx b) { return (a + b - 1) / b; }
RL_INLINE idx round_up(idx a, idx b) { return ceil_div(a, b) * b; }

/* Where part `index` starts when `total` is cut into `parts` that differ by at most one. */
RL_INLINE idx part_start(idx total, idx parts, idx index) { return total * index / parts; }

/* A position in a layout, which can step to the next without dividing. */
typedef struct {
    idx offset, index[MAX_RANK];
} Odometer;

RL_INLINE Odometer odometer_at(const Layout *layout, idx position) {
    Odometer odometer;
    odometer.offset = 0;
    for (idx axis = layout->rank - 1; axis > 0; axis--) {
        odometer.index[axis] = position % layout->sizes[axis];
        odometer.offset += odometer.index[axis] * layout->strides[axis];
        position /= layout->sizes[axis];
    }
    odometer.index[0] = position;
    odometer.offset += position * layout->strides[0];
    return odometer;
}

/* Move on by `count` positions, which must not pass the end of the innermost axis. */
RL_INLINE void odometer_advance(Odometer *odometer, const Layout *layout, idx count) {
    idx axis = layout->rank - 1;
    odometer->index[axis] += count;
    odometer->offset += count * layout->strides[axis];
    for (; axis > 0 && odometer->index[axis] == layout->sizes[axis]; axis--) {
        odometer->index[axis] = 0;
        odometer->index[axis - 1]++;
        odometer->offset += layout->strides[axis - 1] - layout->sizes[axis] * layout->strides[axis];
    }
}
