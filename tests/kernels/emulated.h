/* Put before the kernels, this has them take their paths for VNNI or AVX-512 on a CPU with AVX2.
 * SIMDe computes the instructions. BITS is 256 or 512, and VNNI is defined or not. */
#include <immintrin.h>
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/cvt.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mul.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/srli.h>

#if BITS == 512
#define LANES 16
#define __AVX512BW__ 1

/* SIMDe 0.7 has a wrong alias for the first of these, and lacks some of the others. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define WIDENED(x, From, To)                                                    \
    (__m512i) __builtin_convertvector((From __attribute__((vector_size(sizeof(x)))))(x), \
                                      To __attribute__((vector_size(64))))
#undef _mm512_cvtepi8_epi16
#define _mm512_cvtepi8_epi16(x) WIDENED(x, int8_t, int16_t)
#define _mm512_cvtepu8_epi16(x) WIDENED(x, uint8_t, int16_t)
#define _mm512_cvtepi8_epi32(x) WIDENED(x, int8_t, int32_t)
#define _mm512_cvtepu8_epi32(x) WIDENED(x, uint8_t, int32_t)
#endif

#ifdef VNNI
#define __AVXVNNI__ 1
#define __AVX512VNNI__ 1
#endif
