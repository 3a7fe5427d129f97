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

/* erf(x) / x in x^2, up to the limit; relative error 2e-08 */
#define ERF_LIMIT 3.92f
static const float ERF_NUMERATOR[] = {
    1.12837911e+00f,
    1.90404147e-01f,
    5.27483895e-02f,
    3.76551202e-03f,
    2.84879497e-04f,
    2.05009292e-06f,
};
static const float ERF_DENOMINATOR[] = {
    1.00000000e+00f,
    5.02074003e-01f,
    1.14108130e-01f,
    1.49690052e-02f,
    1.16250850e-03f,
    3.80916063e-05f,
};

/* tanh(x) / x in x^2, up to the limit; relative error 2e-08 */
#define TANH_LIMIT 9.02f
static const float TANH_NUMERATOR[] = {
    1.00000000e+00f,
    1.33797020e-01f,
    3.49401496e-03f,
    2.05831620e-05f,
    1.33186386e-08f,
};
static const float TANH_DENOMINATOR[] = {
    1.00000000e+00f,
    4.67130154e-01f,
    2.58709993e-02f,
    3.28306080e-04f,
    7.76183981e-07f,
};
