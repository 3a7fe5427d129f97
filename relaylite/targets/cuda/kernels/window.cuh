/* Sliding windows over three spatial axes; those that an operator lacks have size 1. */

RL_INLINE bool is_within(idx coordinate, idx extent) { return (u64)coordinate < (u64)extent; }

/* The first N places of a position. */
template <int N> RL_INLINE void locate(const Walk &walk, u32 position, idx (&at)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++) at[i] = walk.origin[i];
#pragma unroll 1
    for (int axis = 0; axis < (int)walk.inner_count; axis++) {
        const u32 coordinate = divide(position, walk.inner[axis].size);
#pragma unroll
        for (int i = 0; i < N; i++) at[i] += (idx)coordinate * walk.inner[axis].steps[i];
    }
#pragma unroll
    for (int i = 0; i < N; i++) at[i] += (idx)position * walk.outermost[i];
}

/* Writes every window out, so that a convolution is a matrix product. */
template <class Stored> struct Unfold : UnfoldFields {
    idx count; /* all that there is of its map */

    RL_INLINE void run() const {
        const u32 position = blockIdx.x * BLOCK + threadIdx.x;
        if (position >= count) return;
        idx at[WEIGHT];
        locate(walk, position, at);
        const bool inside = is_within(at[Z], extent[Z]) && is_within(at[Y], extent[Y]) &&
                            is_within(at[X], extent[X]);
        ((Stored *)out)[position] = inside ? ((const Stored *)data)[at[DATA]] : Stored();
    }
};

/* The taps along one axis that count towards an average. */
RL_INLINE idx counted(const Taps &axis, idx start) {
    const idx extent = axis.counted_before + axis.extent + axis.counted_after;
    idx count = 0;
    for (int tap = 0; tap < (int)axis.taps; tap++)
        count += is_within(axis.counted_before + start + tap * axis.dilation, extent);
    return count;
}

/* One thread folds one window, rounds the result to `Folded` and hands it to the map. */
template <int KIND, class Stored, class Folded, class Epilogue, class Out>
struct Window : WindowFields {
    typedef decltype(widened(Stored())) Total;
    Epilogue map;

    RL_INLINE void run() const {
        const u32 position = blockIdx.x * BLOCK + threadIdx.x;
        if (position >= map.count) return;
        idx at[PLACES];
        locate(walk, position, at);
        Total total = KIND == MAXIMUM ? -INFINITY : 0;
        for (int z = 0; z < (int)axis[Z].taps; z++)
            for (int y = 0; y < (int)axis[Y].taps; y++) add_line(total, at, z, y);
        if (KIND == AVERAGE) {
            const idx count =
                counted(axis[Z], at[Z]) * counted(axis[Y], at[Y]) * counted(axis[X], at[X]);
            total /= (Total)(count ? count : 1);
        }
        Folded folded;
        store(folded, total);
        store(((Out *)out)[position], map.apply(map.load(position), widened(folded)));
    }

    RL_INLINE void add_line(Total &total, const idx (&at)[PLACES], int z, int y) const {
        const bool is_in_image = is_within(at[Z] + z * axis[Z].dilation, axis[Z].extent) &&
                                 is_within(at[Y] + y * axis[Y].dilation, axis[Y].extent);
        idx from = at[DATA] + z * axis[Z].data_step + y * axis[Y].data_step;
        idx tap = at[WEIGHT] + z * axis[Z].weight_step + y * axis[Y].weight_step;
        for (int x = 0; x < (int)axis[X].taps; x++) {
            Total value = KIND == MAXIMUM ? -INFINITY : 0; /* the padding */
            if (is_in_image && is_within(at[X] + x * axis[X].dilation, axis[X].extent))
                value = widened(((const Stored *)data)[from]);
            if (KIND == DEPTHWISE) total += value * widened(((const Stored *)weights)[tap]);
            if (KIND == AVERAGE) total += value;
            if (KIND == MAXIMUM && (value > total || value != value)) total = value;
            from += axis[X].data_step;
            tap += axis[X].weight_step;
        }
    }
};
