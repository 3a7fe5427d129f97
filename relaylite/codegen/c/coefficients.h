/* Written by scripts/fit_polynomials.py. The lowest power comes first. */
#pragma once

/* (e^r - 1) / r; relative error 1e-08 */
static const float EXP_SERIES[] = {
    1.00000000e+00f,
    4.99999970e-01f,
    1.66665062e-01f,
    4.16671373e-02f,
    8.36906862e-03f,
    1.38888729e-03f,
};

/* ln((1 + s) / (1 - s)) / s in s^2; relative error 7e-10 */
static const float LOG_SERIES[] = {
    2.00000000e+00f,
    6.66668177e-01f,
    3.99747968e-01f,
    2.99255967e-01f,
};

/* erf(x) / x in x^2, up to the limit; relative error 5e-09 */
#define ERF_LIMIT 3.6f
static const float ERF_NUMERATOR[] = {
    1.12837911e+00f,
    1.80862024e-01f,
    5.18172868e-02f,
    3.43258632e-03f,
    2.91585078e-04f,
    2.32603907e-06f,
};
static const float ERF_DENOMINATOR[] = {
    1.00000000e+00f,
    4.93617982e-01f,
    1.10462040e-01f,
    1.43087031e-02f,
    1.10685988e-03f,
    4.12542649e-05f,
};

/* tanh(x) / x in x^2, up to the limit; relative error 5e-09 */
#define TANH_LIMIT 7.8f
static const float TANH_NUMERATOR[] = {
    1.00000000e+00f,
    1.34567127e-01f,
    3.58636049e-03f,
    2.21520077e-05f,
    1.56276609e-08f,
};
static const float TANH_DENOMINATOR[] = {
    1.00000000e+00f,
    4.67900425e-01f,
    2.62199081e-02f,
    3.43598978e-04f,
    8.67553467e-07f,
};
