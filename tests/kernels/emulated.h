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

/* SIMDe 0.7 has a wrong alias for the first of these, and lacks the other two. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
typedef int32_t Widened __attribute__((vector_size(64)));
typedef int8_t SignedBytes __attribute__((vector_size(16)));
typedef uint8_t UnsignedBytes __attribute__((vector_size(16)));
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu8_epi32
#define _mm512_cvtepi8_epi32(x) (__m512i) __builtin_convertvector((SignedBytes)(x), Widened)
#define _mm512_cvtepu8_epi32(x) (__m512i) __builtin_convertvector((UnsignedBytes)(x), Widened)
#endif

#ifdef VNNI
#define __AVXVNNI__ 1
#define __AVX512VNNI__ 1
#endif
