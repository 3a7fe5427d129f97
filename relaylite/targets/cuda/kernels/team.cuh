/* Threads that work on one row together. */

/* A block is cut into teams of `size` threads, a power of two. */
struct Team {
    u32 size, number, lane;

    RL_INLINE explicit Team(idx threads)
        : size((u32)threads), number(blockIdx.x * (BLOCK / size) + threadIdx.x / size),
          lane(threadIdx.x % size) {}

    /* Gives each member the combination of all their values. Every thread of the block has to
     * come here, so a team that has no row takes part with the identity. */
    template <class T, class Combine> RL_INLINE T across(T value, Combine combine) const {
        for (u32 reach = 1; reach < size && reach < WARP; reach *= 2)
            value = combine(value, (T)__shfl_xor_sync(0xffffffffu, value, (int)reach));
        if (size <= WARP) return value;
        __shared__ T of_warp[BLOCK / WARP];
        if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
        __syncthreads();
        const u32 first = (threadIdx.x - lane) / WARP;
        value = of_warp[first];
        for (u32 warp = 1; warp < size / WARP; warp++)
            value = combine(value, of_warp[first + warp]);
        __syncthreads(); /* before the next call writes there */
        return value;
    }
};
