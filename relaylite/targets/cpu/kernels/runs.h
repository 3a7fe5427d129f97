/* Copying a strided run of elements. */
#pragma once
#include "call.h"

#define COPY_RUN(Element)                                                             \
    do {                                                                              \
        typedef Element __attribute__((may_alias)) Any;                               \
        Any *restrict out = to;                                                       \
        const Any *restrict in = from;                                                \
        if (from_stride == 0 && to_stride == 1) {                                     \
            _Pragma("omp simd") for (idx i = 0; i < count; i++) out[i] = *in;         \
        } else {                                                                      \
            for (idx i = 0; i < count; i++) out[i * to_stride] = in[i * from_stride]; \
        }                                                                             \
    } while (0)

RL_INLINE void copy_run(idx size, void *to, idx to_stride, const void *from, idx from_stride,
                        idx count) {
    if (from_stride == 1 && to_stride == 1 && count >= 8) memcpy(to, from, count * size);
    else if (size == 4) COPY_RUN(uint32_t);
    else if (size == 8) COPY_RUN(uint64_t);
    else if (size == 2) COPY_RUN(uint16_t);
    else COPY_RUN(uint8_t);
}
