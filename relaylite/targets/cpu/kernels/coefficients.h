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

/* erf(x) / x in x^2; relative error 2e-08 */
#define ERF_LIMIT(fused) ((fused) ? 3.62386179e+00f : 3.62448907e+00f)
static const float ERF_NUMERATOR[] = {
    2.96227773e+04f,
    4.99858545e+03f,
    1.38477734e+03f,
    9.88541183e+01f,
    7.47879982e+00f,
    5.38200699e-02f,
};
static const float ERF_DENOMINATOR[] = {
    2.62525039e+04f,
    1.31807002e+04f,
    2.99562402e+03f,
    3.92973846e+02f,
    3.05187588e+01f,
    1.00000000e+00f,
};

/* tanh(x) / x in x^2; relative error 2e-08 */
#define TANH_LIMIT(fused) ((fused) ? 7.79503059e+00f : 7.77407598e+00f)
static const float TANH_NUMERATOR[] = {
    1.28835438e+06f,
    1.72377969e+05f,
    4.50152979e+03f,
    2.65184059e+01f,
    1.71591267e-02f,
};
static const float TANH_DENOMINATOR[] = {
    1.28835438e+06f,
    6.01829188e+05f,
    3.33310156e+04f,
    4.22974579e+02f,
    1.00000000e+00f,
};
