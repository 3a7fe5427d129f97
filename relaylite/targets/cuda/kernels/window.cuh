/* Sliding windows over three spatial axes; those that an operator lacks have size 1. */

/* What a position stands for: coordinates in the image, and offsets into data and weights. */
enum { Z, Y, X, DATA, WEIGHT, PLACES };

RL_INLINE bool is_within(i64 coordinate, i64 extent) { return (u64)coordinate < (u64)extent; }

/* Writes every window out, zeros for its padding, so that a convolution is a matrix product. */
template <class Stored, class Out> struct Unfold {
    i64 count;
    const Stored *data;
    i64 origin[WEIGHT];
    Layout<WEIGHT, 9> layout;
    i64 extent[3];
    Out *out;

    RL_INLINE void run() const {
        const u32 position = blockIdx.x * BLOCK + threadIdx.x;
        if (position >= count) return;
        i64 at[WEIGHT] = {origin[Z], origin[Y], origin[X], origin[DATA]};
        layout.add(position, at);
        const bool inside = is_within(at[Z], extent[Z]) && is_within(at[Y], extent[Y]) &&
                            is_within(at[X], extent[X]);
        store(out[position], inside ? widened(data[at[DATA]]) : 0);
    }
};

enum Kind { DEPTHWISE, MAXIMUM, AVERAGE };

/* One thread folds one window, rounds the result to `Folded` and hands it to the epilogue `Loop`.
 * For AVERAGE, `weights` holds each window's divisor. */
template <Kind KIND, class Stored, class Weight, class Folded, class Loop, class Out>
struct Window {
    Loop loop;
    const Stored *data;
    const Weight *weights;
    i64 origin[PLACES];
    Layout<PLACES, 6> layout;
    struct {
        i64 extent, taps, dilation, data_step, weight_step;
    } axis[3];
    Out *out;

    RL_INLINE void run() const {
        const u32 position = blockIdx.x * BLOCK + threadIdx.x;
        if (position >= loop.count) return;
        i64 at[PLACES] = {origin[Z], origin[Y], origin[X], origin[DATA], origin[WEIGHT]};
        layout.add(position, at);
        decltype(widened(*data)) total = KIND == MAXIMUM ? -INFINITY : 0;
        for (int z = 0; z < (int)axis[Z].taps; z++)
            for (int y = 0; y < (int)axis[Y].taps; y++) add_line(total, at, z, y);
        if (KIND == AVERAGE) total /= widened(weights[at[WEIGHT]]);
        Folded folded;
        store(folded, total);
        store(out[position], loop.apply(loop.load(position), widened(folded)));
    }

    template <class Total>
    RL_INLINE void add_line(Total &total, const i64 (&at)[PLACES], int z, int y) const {
        const bool is_in_image = is_within(at[Z] + z * axis[Z].dilation, axis[Z].extent) &&
                                 is_within(at[Y] + y * axis[Y].dilation, axis[Y].extent);
        i64 from = at[DATA] + z * axis[Z].data_step + y * axis[Y].data_step;
        i64 tap = at[WEIGHT] + z * axis[Z].weight_step + y * axis[Y].weight_step;
        for (int x = 0; x < (int)axis[X].taps; x++) {
            Total value = KIND == MAXIMUM ? -INFINITY : 0; /* the padding */
            if (is_in_image && is_within(at[X] + x * axis[X].dilation, axis[X].extent))
                value = widened(data[from]);
            if (KIND == DEPTHWISE) total += value * widened(weights[tap]);
            if (KIND == AVERAGE) total += value;
            if (KIND == MAXIMUM && (value > total || value != value)) total = value;
            from += axis[X].data_step;
            tap += axis[X].weight_step;
        }
    }
};
