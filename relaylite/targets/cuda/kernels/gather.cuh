/* Reading elements from the places that indices give. */

/* The position on an axis that an index stands for, or -1 if the index is a fault. */
template <int MODE, class Integer> RL_INLINE idx position_on_axis(Integer index, idx extent) {
    const bool is_negative = (Integer)-1 < (Integer)1 && (idx)index < 0;
    if (!is_negative && (u64)index < (u64)extent) return (idx)index;
    if (MODE == CLIP) return is_negative ? 0 : extent - 1;
    if (MODE == CHECK) return is_negative && (idx)index >= -extent ? (idx)index + extent : -1;
    return is_negative ? ((idx)index % extent + extent) % extent : (idx)((u64)index % (u64)extent);
}

/* One thread fetches one element, and hands it to the map. */
template <int MODE, class Stored, class Integer, class Epilogue, class Out>
struct Gather : GatherFields {
    Epilogue map;

    RL_INLINE void run() const {
        const u32 position = blockIdx.x * BLOCK + threadIdx.x;
        if (position >= map.count) return;
        const Stored *found = &element<Stored>(starts, position);
#pragma unroll 1
        for (int axis = 0; axis < (int)index_count; axis++) {
            const Index &index = indices[axis];
            const idx at =
                position_on_axis<MODE>(element<Integer>(index.values, position), index.extent);
            if (MODE == CHECK && at < 0) {
                *(uint8_t *)fault = 1;
                return;
            }
            found += at * index.stride;
        }
        store(((Out *)out)[position], map.apply(map.load(position), widened(*found)));
    }
};
