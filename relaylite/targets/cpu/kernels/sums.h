/* Vectors of int32 sums, and the instructions that multiply small integers into them.
 *
 * A lane holds a pair of 16-bit values or a quad of bytes. Every CPU takes pairs, in plain C if
 * need be. All sums wrap, as those of the operators do.
 */
#pragma once
#include "quads.h"

#if X86_BITS == 512
#include <immintrin.h>
#define X86(name) _mm512_##name
typedef __m512i Native;
#elif X86_BITS == 256
#include <immintrin.h>
#define X86(name) _mm256_##name
typedef __m256i Native;
#elif defined(__aarch64__) && LANES == 4
#include <arm_neon.h>
#define HAS_NEON
#endif

#if X86_BITS == 512 && defined(__AVX512VL__)
#define HAS_MASKS
#endif

typedef Mask Ints;
#define LANES_OF(Element) \
    __attribute__((vector_size(sizeof(Element) * LANES), aligned(1), may_alias))
typedef int8_t Int8s LANES_OF(int8_t);
typedef uint8_t Uint8s LANES_OF(uint8_t);
typedef int16_t Int16s LANES_OF(int16_t);
typedef int32_t Unaligned LANES_OF(int32_t);
typedef uint32_t Words LANES_OF(uint32_t);
typedef uint64_t Quadwords __attribute__((vector_size(4 * LANES)));
typedef int64_t Longs LANES_OF(int64_t);
typedef double Doubles LANES_OF(double);

RL_INLINE Ints splat_ints(int32_t value) { return value + (Ints){0}; }

/* The pair or the quad at an address, in every lane. */
RL_INLINE Ints splat_lane(const char *from) {
    int32_t lane;
    memcpy(&lane, from, sizeof lane);
    return splat_ints(lane);
}

/* As `add_product` does for floats, this keeps GCC from putting steps off and spilling sums. */
RL_INLINE Ints held(Ints value) {
#if X86_BITS == 256 && !defined(__clang__)
    __asm__ volatile("" : "+x"(value));
#endif
    return value;
}

RL_INLINE Ints add_short_pairs(Ints sum, Ints a, Ints b) {
#if X86_BITS && QUADS == UNSIGNED_QUADS
    return (Ints)X86(dpwssd_epi32)((Native)sum, (Native)a, (Native)b);
#elif X86_BITS
    return sum + (Ints)X86(madd_epi16)((Native)a, (Native)b);
#elif defined(__SSE2__) && LANES == 4 && NATIVE_LANES == 4
    typedef short Pairs __attribute__((vector_size(16)));
    return sum + (Ints)__builtin_ia32_pmaddwd128((Pairs)a, (Pairs)b);
#else
    return sum + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

#if QUADS == SATURATING_QUADS
/* Each half of a lane as a sum of two products. The packed weights keep it from saturating. */
RL_INLINE Native half_sums(Ints data, Ints weights) {
    return X86(maddubs_epi16)((Native)data, (Native)weights);
}

RL_INLINE Ints add_halves(Ints sum, Native halves) {
#if X86_BITS == 256 && !defined(__clang__)
    /* GCC would spill a sum to keep the ones in a register. */
    static const Ints ONES = {65537, 65537, 65537, 65537, 65537, 65537, 65537, 65537};
    __asm__("vpmaddwd %1, %0, %0" : "+x"(halves) : "m"(ONES));
    return sum + (Ints)halves;
#else
    return sum + (Ints)X86(madd_epi16)(halves, X86(set1_epi16)(1));
#endif
}

/* Two quads, whose half sums also fit 16 bits together: three multiplications in place of four. */
RL_INLINE Ints add_octets(Ints sum, Ints a, Ints a_weights, Ints b, Ints b_weights) {
    return add_halves(sum, X86(add_epi16)(half_sums(a, a_weights), half_sums(b, b_weights)));
}
#endif

#if QUADS != NO_QUADS
RL_INLINE Ints add_quads(Ints sum, Ints data, Ints weights) {
#if QUADS == SATURATING_QUADS
    return add_halves(sum, half_sums(data, weights));
#elif QUADS == UNSIGNED_QUADS
    return (Ints)X86(dpbusd_epi32)((Native)sum, (Native)data, (Native)weights);
#else
    return (Ints)vdotq_s32((int32x4_t)sum, (int8x16_t)data, (int8x16_t)weights);
#endif
}
#endif

/* 32 bits of each lane's 64-bit product plus `nudge`, from bit `from` on: 31, or 32. */
RL_INLINE Ints high_product(Ints a, Ints b, const int nudge, const int from) {
#if X86_BITS
    Quadwords even = (Quadwords)X86(mul_epi32)((Native)a, (Native)b) + nudge;
    Quadwords odd =
        (Quadwords)X86(mul_epi32)((Native)((Quadwords)a >> 32), (Native)((Quadwords)b >> 32));
    odd = (odd + nudge) << (32 - from);
#if X86_BITS == 256
    return (Ints)_mm256_blend_epi32((Native)(even >> from), (Native)odd, 0xaa);
#else
#ifdef HAS_MASKS
    if (from == 32) return (Ints)_mm512_mask_shuffle_epi32((Native)odd, 0x5555, (Native)even, 0xf5);
#endif
    return (Ints)_mm512_mask_blend_epi32(0xaaaa, (Native)(even >> from), (Native)odd);
#endif
#elif defined(HAS_NEON)
    int64x2_t first = vmlal_s32(vdupq_n_s64(nudge), vget_low_s32((int32x4_t)a),
                                vget_low_s32((int32x4_t)b));
    int64x2_t second = vmlal_high_s32(vdupq_n_s64(nudge), (int32x4_t)a, (int32x4_t)b);
    return (Ints)vuzp2q_s32((int32x4_t)(first << (32 - from)), (int32x4_t)(second << (32 - from)));
#else
    Longs product = __builtin_convertvector(a, Longs) * __builtin_convertvector(b, Longs);
    return __builtin_convertvector((product + nudge) >> from, Ints);
#endif
}

#if X86_BITS
RL_INLINE Ints greater(Ints a, Ints b) { return (Ints)X86(max_epi32)((Native)a, (Native)b); }
RL_INLINE Ints lesser(Ints a, Ints b) { return (Ints)X86(min_epi32)((Native)a, (Native)b); }
#elif defined(HAS_NEON)
RL_INLINE Ints greater(Ints a, Ints b) { return (Ints)vmaxq_s32((int32x4_t)a, (int32x4_t)b); }
RL_INLINE Ints lesser(Ints a, Ints b) { return (Ints)vminq_s32((int32x4_t)a, (int32x4_t)b); }
#else
RL_INLINE Ints greater(Ints a, Ints b) { return b ^ ((a ^ b) & (a > b)); }
RL_INLINE Ints lesser(Ints a, Ints b) { return b ^ ((a ^ b) & (a < b)); }
#endif

RL_INLINE idx size_of(const int element) { return element == INT32 ? 4 : element == INT16 ? 2 : 1; }

/* A vector's worth of elements, each widened to its lane. */
RL_INLINE Ints load_ints(const int element, const void *from) {
    if (element == INT32) return *(const Unaligned *)from;
#if X86_BITS == 256
    if (element == INT16) return (Ints)_mm256_cvtepi16_epi32(_mm_loadu_si128(from));
#endif
    if (element == INT16) return __builtin_convertvector(*(const Int16s *)from, Ints);
#if X86_BITS
    __m128i bytes = LANES == 16 ? _mm_loadu_si128(from) : _mm_loadl_epi64(from);
    return (Ints)(element == INT8 ? X86(cvtepi8_epi32)(bytes) : X86(cvtepu8_epi32)(bytes));
#elif defined(HAS_NEON)
    int8x8_t bytes = vget_low_s8((int8x16_t)splat_lane(from));
    int16x8_t shorts = element == INT8 ? vmovl_s8(bytes) : (int16x8_t)vmovl_u8((uint8x8_t)bytes);
    return (Ints)vmovl_s16(vget_low_s16(shorts));
#else
    return element == INT8 ? __builtin_convertvector(*(const Int8s *)from, Ints)
                           : __builtin_convertvector(*(const Uint8s *)from, Ints);
#endif
}

/* The first `count` of them, or all if it is LANES or more. */
RL_INLINE Ints load_some_ints(const int element, const void *from, idx count) {
    if (__builtin_expect(count >= LANES, 1)) return load_ints(element, from);
#ifdef HAS_MASKS
    __mmask16 mask = (1u << count) - 1;
    if (element == INT32) return (Ints)_mm512_maskz_loadu_epi32(mask, from);
    if (element == INT16) return (Ints)_mm512_cvtepi16_epi32(_mm256_maskz_loadu_epi16(mask, from));
    __m128i bytes = _mm_maskz_loadu_epi8(mask, from);
    return (Ints)(element == INT8 ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
#else
#if X86_BITS == 256
    Ints mask = (Ints){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count;
    if (element == INT32) return (Ints)_mm256_maskload_epi32(from, (Native)mask);
#endif
    int32_t lanes[LANES] = {0};
    memcpy(lanes, from, count * size_of(element));
    return load_ints(element, lanes);
#endif
}

/* The low bytes of `width` vectors, one or two, whose values fit 16 bits. */
RL_INLINE void store_bytes(const int width, char *to, const Ints *values) {
#if X86_BITS == 256
    Native shorts = _mm256_packs_epi32((Native)values[0], (Native)values[width - 1]);
    Native bytes = _mm256_shuffle_epi8(shorts, _mm256_set1_epi64x(0x0e0c0a0806040200));
    Native ordered = _mm256_permutevar8x32_epi32(bytes, (Native)(Ints){0, 4, 1, 5, 0, 4, 1, 5});
    memcpy(to, &ordered, width * LANES);
#elif defined(HAS_NEON)
    int8x8_t bytes = vmovn_s16(vuzp1q_s16((int16x8_t)values[0], (int16x8_t)values[width - 1]));
    memcpy(to, &bytes, width * LANES);
#else
    UNROLLED(v, width) *(Int8s *)(to + v * LANES) = __builtin_convertvector(values[v], Int8s);
#endif
}
