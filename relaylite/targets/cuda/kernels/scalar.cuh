/* Element types, and the functions that operators' scalar expressions may call.
 *
 * NVRTC has no system headers, so under it nothing is included. Compile with -fmad=false and
 * without -ftz=true or fast math: each operator then rounds as it does on the host.
 */
#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
#define INFINITY __uint_as_float(0x7f800000u)
#define NAN __uint_as_float(0x7fc00000u)
#else
#include <math.h>
#include <stdint.h>
#endif

typedef long long idx; /* a size or a position, as the plan packs it */
typedef unsigned long long u64;
typedef unsigned int u32;
typedef void *Ref; /* a place in the device's memory */

#define RL_INLINE __device__ __forceinline__

#ifdef __CUDACC__
RL_INLINE uint16_t to_float16(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

RL_INLINE float from_float16(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
#endif

RL_INLINE uint16_t to_bfloat16(float value) {
    const u32 bits = __float_as_uint(value);
    return (uint16_t)(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

RL_INLINE float from_bfloat16(uint16_t bits) { return __uint_as_float((u32)bits << 16); }

RL_INLINE float rl_to_float16(float x) { return from_float16(to_float16(x)); }
RL_INLINE float rl_to_bfloat16(float x) { return from_bfloat16(to_bfloat16(x)); }

/* Half precision in memory. Locals hold it as float. */
struct Float16 { uint16_t bits; };
struct BFloat16 { uint16_t bits; };

template <class T> RL_INLINE T widened(T stored) { return stored; }
RL_INLINE float widened(Float16 stored) { return from_float16(stored.bits); }
RL_INLINE float widened(BFloat16 stored) { return from_bfloat16(stored.bits); }

template <class T, class V> RL_INLINE void store(T &to, V value) { to = (T)value; }
template <class V> RL_INLINE void store(Float16 &to, V value) { to.bits = to_float16(value); }
template <class V> RL_INLINE void store(BFloat16 &to, V value) { to.bits = to_bfloat16(value); }

/* The functions of <math.h>, as rl_*f for float and rl_* for double. */
#define UNARY(name)                                              \
    RL_INLINE float rl_##name##f(float x) { return name##f(x); } \
    RL_INLINE double rl_##name(double x) { return name(x); }
#define BINARY(name)                                                         \
    RL_INLINE float rl_##name##f(float x, float y) { return name##f(x, y); } \
    RL_INLINE double rl_##name(double x, double y) { return name(x, y); }
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint) UNARY(sqrt)
UNARY(exp) UNARY(log) UNARY(log2) UNARY(log10) UNARY(erf)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(fmod) BINARY(copysign)

RL_INLINE float rl_sigmoidf(float x) { return 1.0f / (1.0f + expf(-x)); }
RL_INLINE double rl_sigmoid(double x) { return 1.0 / (1.0 + exp(-x)); }

RL_INLINE uint32_t rl_bits_of_float32(float value) { return __float_as_uint(value); }
RL_INLINE uint64_t rl_bits_of_float64(double value) { return __double_as_longlong(value); }
RL_INLINE float rl_float32_of_bits(uint32_t bits) { return __uint_as_float(bits); }
RL_INLINE double rl_float64_of_bits(uint64_t bits) { return __longlong_as_double(bits); }

/* Modulo 2^64, and so modulo the range of every narrower integer, signed or not. */
RL_INLINE uint64_t rl_integer_power(uint64_t base, uint64_t exponent) {
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base) power *= exponent & 1 ? base : 1;
    return power;
}

/* x truncated to a float, with the last bit set if that lost anything. Rounding the result to
 * float16 is then the same as rounding x. */
RL_INLINE float rl_round_to_odd(double x) {
    const float nearest = (float)x;
    const u32 truncated = __float_as_uint(nearest) - (fabsf(nearest) > fabs(x));
    return __uint_as_float(truncated | (nearest != x));
}

/* x within [low, high]. A NaN gives `low`. */
RL_INLINE float rl_withinf(float x, float low, float high) {
    x = x > low ? x : low;
    return x < high ? x : high;
}
