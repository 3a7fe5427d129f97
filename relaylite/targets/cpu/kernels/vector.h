/* Float vectors as wide as the CPU has, in the vector extensions of GCC and Clang. */
#pragma once
#include "call.h"

#if defined(__AVX512F__)
#define NATIVE_LANES 16
#elif defined(__AVX__)
#define NATIVE_LANES 8
#else
#define NATIVE_LANES 4
#endif
/* Tests set it, to try the blocking of a wider CPU on a narrower one. */
#ifndef LANES
#define LANES NATIVE_LANES
#endif

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Mask __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

RL_INLINE Vector load(const float *from) { return *(const Vector *)from; }
RL_INLINE void store(float *to, Vector value) { *(Vector *)to = value; }
/* Subtracting zero, unlike adding it, keeps -0 and so compiles to a plain broadcast. */
RL_INLINE Vector splat(float value) { return value - (Vector){0}; }

/* Loads once. GCC would rather fold the load into each use, and the load ports cannot keep up. */
RL_INLINE Vector load_to_register(const float *from) {
    Vector value = load(from);
#if defined(__x86_64__) && LANES == NATIVE_LANES
    __asm__("" : "+v"(value));
#endif
    return value;
}

/* A step of a sum in a tile, held in its place. With 16 registers a tile leaves none to spare: if
 * GCC may put a step off, it keeps the factors and spills a sum, which costs a third of the speed.
 * Clang, and GCC with the 32 registers of AVX-512, do best when left alone. */
RL_INLINE void add_product(Vector *sum, Vector a, Vector b) {
    Vector value = *sum + a * b;
#if defined(__x86_64__) && LANES == NATIVE_LANES && LANES < 16 && !defined(__clang__)
    __asm__ volatile("" : "+v"(value));
#endif
    *sum = value;
}

RL_INLINE Vector choose(Mask where, Vector yes, Vector no) {
    return (Vector)((where & (Mask)yes) | (~where & (Mask)no));
}

/* Bounds that keep a NaN in `value`. Compilers do not find x86's one instruction on their own. */
#if defined(__AVX__) && LANES == 8
RL_INLINE Vector at_least(Vector value, Vector low) { return __builtin_ia32_maxps256(low, value); }
RL_INLINE Vector at_most(Vector value, Vector high) { return __builtin_ia32_minps256(high, value); }
#elif defined(__AVX512F__) && LANES == 16 /* for which GCC's and Clang's builtins differ */
RL_INLINE Vector at_least(Vector value, Vector low) {
    __asm__("vmaxps %1, %2, %0" : "=v"(value) : "v"(value), "v"(low));
    return value;
}
RL_INLINE Vector at_most(Vector value, Vector high) {
    __asm__("vminps %1, %2, %0" : "=v"(value) : "v"(value), "v"(high));
    return value;
}
#else
RL_INLINE Vector at_least(Vector value, Vector low) { return choose(value < low, low, value); }
RL_INLINE Vector at_most(Vector value, Vector high) { return choose(value > high, high, value); }
#endif

/* The lower half of a clamp, in which a bound of 0 turns -0 into 0. Adding a zero costs less than
 * comparing and blending, and adding -0 changes nothing. */
RL_INLINE Vector raised_to(Vector value, Vector low) {
    return at_least(value, low) + choose(low == 0, splat(0.0f), splat(-0.0f));
}

/* The ends of rows. They are out of line so that the loops that call them stay small. */
static __attribute__((noinline, unused)) void copy_floats(float *to, const float *from, idx count) {
    memcpy(to, from, count * sizeof(float));
}

/* The first `count` lanes, or all if it is LANES or more; the others are zero. */
RL_INLINE Vector load_some(const float *from, idx count) {
    if (__builtin_expect(count >= LANES, 1)) return load(from);
    float lanes[LANES] = {0};
    copy_floats(lanes, from, count);
    return load(lanes);
}

RL_INLINE void store_some(float *to, Vector value, idx count) {
    if (__builtin_expect(count >= LANES, 1)) {
        store(to, value);
        return;
    }
    float lanes[LANES];
    store(lanes, value);
    copy_floats(to, lanes, count);
}

RL_INLINE float sum_lanes(Vector value) {
    float total = 0;
    for (int lane = 0; lane < LANES; lane++) total += value[lane];
    return total;
}

typedef float Quad __attribute__((vector_size(16), aligned(4), may_alias));
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef int32_t QuadIndices __attribute__((vector_size(16)));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (QuadIndices){__VA_ARGS__})
#endif

/* Transpose a 4 x 4 block. Every CPU has these shuffles, and memory limits wider ones anyway. */
RL_INLINE void transpose_quad(float *to, idx to_stride, const float *from, idx from_stride) {
    Quad a = *(const Quad *)from, b = *(const Quad *)(from + from_stride);
    Quad c = *(const Quad *)(from + 2 * from_stride), d = *(const Quad *)(from + 3 * from_stride);
    Quad ab_low = SHUFFLE(a, b, 0, 4, 1, 5), ab_high = SHUFFLE(a, b, 2, 6, 3, 7);
    Quad cd_low = SHUFFLE(c, d, 0, 4, 1, 5), cd_high = SHUFFLE(c, d, 2, 6, 3, 7);
    *(Quad *)to = SHUFFLE(ab_low, cd_low, 0, 1, 4, 5);
    *(Quad *)(to + to_stride) = SHUFFLE(ab_low, cd_low, 2, 3, 6, 7);
    *(Quad *)(to + 2 * to_stride) = SHUFFLE(ab_high, cd_high, 0, 1, 4, 5);
    *(Quad *)(to + 3 * to_stride) = SHUFFLE(ab_high, cd_high, 2, 3, 6, 7);
}

/* to[i][j] = from[j][i], for `rows` x `columns` elements of `to`. */
static __attribute__((unused)) void transpose_block(float *to, idx to_stride, const float *from,
                                                    idx from_stride, idx rows, idx columns) {
    idx whole_rows = rows & ~3, whole_columns = columns & ~3;
    for (idx i = 0; i < whole_rows; i += 4)
        for (idx j = 0; j < whole_columns; j += 4)
            transpose_quad(to + i * to_stride + j, to_stride, from + j * from_stride + i,
                           from_stride);
    for (idx i = whole_columns < columns ? 0 : whole_rows; i < rows; i++)
        for (idx j = i < whole_rows ? whole_columns : 0; j < columns; j++)
            memcpy(to + i * to_stride + j, from + j * from_stride + i, sizeof(float));
}
