/* The scalar functions of quantized operators, in the C that CUDA also reads. They follow each
 * target's own scalar functions, of which they need `rl_withinf`. */

/* `lower.saturate`, in which a NaN gives 0. */
RL_INLINE float rl_saturatef(float x, float low, float high) {
    return low == 0.0f || x == x ? rl_withinf(x, low, high) : 0.0f;
}

/* `lower.requantize`. `rounding` is 0 for UPWARD, 1 for TONEAREST and 2 for TFLITE. */
RL_INLINE int32_t rl_requantize(int32_t x, int32_t multiplier, int32_t shift, int rounding,
                                int32_t zero, int32_t low, int32_t high) {
    int64_t product = (int64_t)x * multiplier;
    int64_t bits = 30 - (shift > 30 ? 30 : shift < -33 ? -33 : shift);
    if (rounding == 1) product -= product < 0;
    if (rounding == 2 && shift < 0) product += product < 0 ? -(1 << 30) : 1 << 30;
    int64_t whole = (((product >> bits) + 1) >> 1) + zero;
    return (int32_t)(whole < low ? low : whole > high ? high : whole);
}
