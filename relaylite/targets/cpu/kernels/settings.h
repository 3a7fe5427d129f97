/* What a built model sets for its kernels. `relaylite build` writes its own copy of this file. */
#pragma once
#define SMALL 0 /* 1 for microcontrollers */
#define HALVES 1 /* 0 leaves out float16 and bfloat16, and with them a library of floats */
#define RL_EXPORT __attribute__((visibility("default")))
