/* The templates of a `Summing`: what direct.c does with a pixel of data at one tap. */
#pragma once
#include "call.h"

struct Summing {
    void (*start)(idx count, void *totals);
    void (*take)(const Direct *, const void *pixel, const void *weights, void *totals);
    /* Only an average has it. The totals of the others are their results. */
    void (*finish)(idx count, const void *totals, idx terms, void *out);
};

/* Outputs that share each load of the data, and terms that are summed apart so that floats do not
 * drift. */
enum { SHARING_OUTPUTS = 4, SUMMED_APART = 512 };

#define DEFINE_START(name, Total, first)                              \
    static void name##_start(idx count, void *totals) {               \
        for (idx i = 0; i < count; i++) ((Total *)totals)[i] = first; \
    }

/* Arithmetic is done in `Wide`, which for integers is unsigned, so that it wraps. */
#define DEFINE_WEIGHING(name, Value, Weight, Total, Wide)                                        \
    DEFINE_START(name, Total, 0)                                                                 \
                                                                                                 \
    static void name##_group(const Direct *d, const Value *x, const Weight *w, Total *totals) {  \
        const idx apart = d->output_stride;                                                      \
        idx left = d->outputs;                                                                   \
        for (; left >= SHARING_OUTPUTS; left -= SHARING_OUTPUTS, totals += SHARING_OUTPUTS) {    \
            const Weight *w0 = w, *w1 = w0 + apart, *w2 = w1 + apart, *w3 = w2 + apart;          \
            for (const Value *at = x, *end = x + d->inputs; at < end;) {                         \
                Wide s0 = 0, s1 = 0, s2 = 0, s3 = 0;                                             \
                const Value *stop = at + minof(end - at, SUMMED_APART);                          \
                do {                                                                             \
                    const Wide value = (Wide)*at++;                                              \
                    s0 += value * (Wide)*w0++, s1 += value * (Wide)*w1++;                        \
                    s2 += value * (Wide)*w2++, s3 += value * (Wide)*w3++;                        \
                } while (at < stop);                                                             \
                totals[0] += s0, totals[1] += s1, totals[2] += s2, totals[3] += s3;              \
            }                                                                                    \
            w += SHARING_OUTPUTS * apart;                                                        \
        }                                                                                        \
        for (; left; left--, totals++, w += apart)                                               \
            for (idx k = 0; k < d->inputs;) {                                                    \
                Wide sum = 0;                                                                    \
                for (idx stop = k + minof(d->inputs - k, SUMMED_APART); k < stop; k++)           \
                    sum += (Wide)x[k] * (Wide)w[k];                                              \
                *totals += sum;                                                                  \
            }                                                                                    \
    }                                                                                            \
                                                                                                 \
    static void name##_take(const Direct *d, const void *pixel, const void *weights,             \
                            void *totals) {                                                      \
        const Value *x = pixel;                                                                  \
        const Weight *w = weights;                                                               \
        Total *sums = totals;                                                                    \
        const idx groups = d->groups, apart = d->outputs * d->output_stride;                     \
        if (d->inputs == 1 && d->outputs == 1)                                                   \
            for (idx g = 0; g < groups; g++, w += apart) sums[g] += (Wide)x[g] * (Wide)*w;       \
        else                                                                                     \
            for (idx g = 0; g < groups; g++)                                                     \
                name##_group(d, x + g * d->inputs, w + g * apart, sums + g * d->outputs);        \
    }                                                                                            \
                                                                                                 \
    RL_EXPORT const Summing name = {name##_start, name##_take, NULL}

#define DEFINE_POOL(name, Value, Total, first, combined)                                         \
    DEFINE_START(name, Total, first)                                                             \
                                                                                                 \
    static void name##_take(const Direct *d, const void *pixel, UNUSED const void *weights,      \
                            void *totals) {                                                      \
        for (idx i = 0, count = d->groups; i < count; i++) {                                     \
            const Total a = ((Total *)totals)[i], b = ((const Value *)pixel)[i];                 \
            ((Total *)totals)[i] = combined;                                                     \
        }                                                                                        \
    }

#define DEFINE_MAXIMUM(name, Value, least, greater) \
    DEFINE_POOL(name, Value, Value, least, greater) \
    RL_EXPORT const Summing name = {name##_start, name##_take, NULL}

#define DEFINE_AVERAGE(name, Value, Total, Result, factor)                                       \
    DEFINE_POOL(name, Value, Total, 0, a + b)                                                    \
                                                                                                 \
    static void name##_finish(idx count, const void *totals, idx terms, void *out) {             \
        for (idx i = 0; i < count; i++)                                                          \
            ((Result *)out)[i] = (Result)(factor * ((const Total *)totals)[i] / (Total)terms);   \
    }                                                                                            \
                                                                                                 \
    RL_EXPORT const Summing name = {name##_start, name##_take, name##_finish}
