/* Panels of weights in the formats of ../formats.py, decoded to floats a row at a time.
 *
 * A row of bfloat16 or of 4-bit codes has both of its vectors in the same lanes, the first in the
 * low bits. Codes come in blocks of rows, each after its columns' scales and zeros.
 */
#pragma once
#include "half.h"
#include "product.h"

typedef uint8_t Codes __attribute__((vector_size(LANES), aligned(1), may_alias));

RL_INLINE int has_scales(const int format) { return format == CODES_8 || format == CODES_4; }

RL_INLINE idx row_bytes_of(const int format) {
    if (has_scales(format)) return format == CODES_8 ? PANEL : PANEL / 2;
    return format == FLOATS_32 ? 4 * PANEL : 2 * PANEL;
}

enum { SCALES_BYTES = PANEL * (sizeof(float) + 1) };

RL_INLINE idx panel_bytes_of(const int format, idx depth, idx block) {
    idx blocks = has_scales(format) ? ceil_div(depth, block) : 0;
    return depth * row_bytes_of(format) + blocks * SCALES_BYTES;
}

RL_INLINE Mask load_codes(const char *from) {
#if defined(__AVX2__) && LANES == 8 && !defined(__clang__) /* GCC would widen them one by one */
    typedef char Bytes __attribute__((vector_size(16)));
    typedef long long Words __attribute__((vector_size(16)));
    long long word;
    memcpy(&word, from, sizeof word);
    return __builtin_ia32_pmovzxbd256((Bytes)(Words){word});
#elif defined(__AVX512F__) && LANES == 16 && !defined(__clang__)
    typedef char Bytes __attribute__((vector_size(16), aligned(1), may_alias));
    return __builtin_ia32_pmovzxbd512_mask(*(const Bytes *)from, (Mask){0}, 0xffff);
#else
    return __builtin_convertvector(*(const Codes *)from, Mask);
#endif
}

RL_INLINE Vector load_float16(const char *from) {
    Vector value;
#if defined(__AVX512F__) && LANES == 16 && !defined(__clang__)
    typedef short Wide __attribute__((vector_size(32), aligned(2), may_alias));
    value = __builtin_ia32_vcvtph2ps512_mask(*(const Wide *)from, (Vector){0}, -1, 4);
#elif defined(__F16C__) && LANES >= 8
    UNROLLED(i, LANES / 8) ((Floats *)&value)[i] = widen_eight(((const Halves *)from)[i]);
#else
#pragma omp simd
    for (int i = 0; i < LANES; i++)
        ((float *)&value)[i] = from_float16(((const uint16_t *)from)[i]);
#endif
    return value;
}

typedef struct {
    Vector scales[2], zeros[2];
} Scaling;

/* Read what comes before a block's rows, and give the first of those. */
RL_INLINE const char *open_block(const int format, const char *block, Scaling *s) {
    if (!has_scales(format)) return block;
    UNROLLED(v, 2) {
        s->scales[v] = load((const float *)block + v * LANES);
        s->zeros[v] = __builtin_convertvector(load_codes(block + 4 * PANEL + v * LANES), Vector);
    }
    return block + SCALES_BYTES;
}

/* Vector `v` of a row. It rounds as (code - zero) * scale is written. */
RL_INLINE Vector decode(const int format, const char *row, const int v, const Scaling *s) {
    if (format == FLOATS_32) return load_to_register((const float *)row + v * LANES);
    if (format == FLOATS_16) return load_float16(row + v * 2 * LANES);
    if (format == BFLOATS_16) {
        Mask both = *(const Mask *)row;
        return v ? (Vector)(both & (int32_t)0xffff0000) : (Vector)(both << 16);
    }
    Mask codes = load_codes(row + (format == CODES_8 ? v * LANES : 0));
    if (format == CODES_4 && v) codes >>= 4;
    else if (format == CODES_4) codes &= 15;
    return (__builtin_convertvector(codes, Vector) - s->zeros[v]) * s->scales[v];
}

/* The bytes of each panel of a product's packed weights, and where a batch's panels start. */
RL_INLINE idx packed_panel_bytes(const Product *p) {
    return panel_bytes_of((int)p->format, p->depth.runs_count * p->depth.run_length, p->block);
}

RL_INLINE const char *packed_of(const Call *call, const Product *p, idx batch) {
    return (const char *)resolve(call, p->right) + odometer_at(&p->right_batches, batch).offset;
}
