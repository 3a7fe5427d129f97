/* What this CPU can do with quads of bytes. ../integer_weights.py packs weights to suit. */
#pragma once
#include "vector.h"

/* The preprocessor cannot read the constants of fields.h, so they are repeated here. */
_Static_assert(NO_QUADS == 0 && SATURATING_QUADS == 1 && UNSIGNED_QUADS == 2 && SIGNED_QUADS == 3,
               "the kinds of quads are those of fields.py");
#define NO_QUADS 0
#define SATURATING_QUADS 1
#define UNSIGNED_QUADS 2
#define SIGNED_QUADS 3

#if defined(__AVX512BW__) && LANES == 16
#define X86_BITS 512
#elif defined(__AVX2__) && LANES == 8 && NATIVE_LANES == 8
#define X86_BITS 256
#else
#define X86_BITS 0
#endif

/* A built model names the kind that its weights are packed for. */
#ifdef QUADS
#if QUADS != NO_QUADS && !X86_BITS && !defined(__ARM_FEATURE_DOTPROD)
#error "these weights are packed for another CPU: compile with the MODEL_FLAGS of the Makefile"
#endif
#elif (X86_BITS == 512 && defined(__AVX512VNNI__)) || (X86_BITS == 256 && defined(__AVXVNNI__))
#define QUADS UNSIGNED_QUADS
#elif X86_BITS
#define QUADS SATURATING_QUADS
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD) && LANES == 4
#define QUADS SIGNED_QUADS
#else
#define QUADS NO_QUADS
#endif
