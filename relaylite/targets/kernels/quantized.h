/* The scalar functions of quantized operators, in the C that CUDA also reads. They follow each
 * target's own scalar functions, of which they need `rl_withinf`. */

/* `lower.saturate`, in which a NaN gives 0. */
RL_INLINE float rl_saturatef(float x, float low, float high) {
    return low == 0.0f || x == x ? rl_withinf(x, low, high) : 0.0f;
}

/* `lower.requantize`. */
RL_INLINE int32_t rl_requantize(int32_t x, int32_t multiplier, int32_t shift, int halves_away,
                                int32_t zero, int32_t low, int32_t high) {
    int64_t product = (int64_t)x * multiplier;
    int64_t bits = 30 - (shift > 30 ? 30 : shift < -33 ? -33 : shift);
    int64_t whole = ((((product - (halves_away & (product < 0))) >> bits) + 1) >> 1) + zero;
    return (int32_t)(whole < low ? low : whole > high ? high : whole);
}
