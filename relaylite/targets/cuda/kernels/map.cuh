/* Strided tensors, and the elementwise kernel.
 *
 * A kernel takes one struct, whose `run` is its body. Every field of such a struct has 8 bytes,
 * so the launcher fills it word by word. Sizes and strides are fields, which lets one kernel serve
 * every shape. Positions have 31 bits (the launcher sees to that) and offsets 64.
 */
constexpr int BLOCK = 256; /* threads in a block */
constexpr int BATCH = 4;   /* loads that a thread has under way at once */

/* Without this, a thread would copy the struct in order to index the arrays in it. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
#define IN_CONSTANT_MEMORY __grid_constant__
#else
#define IN_CONSTANT_MEMORY
#endif

#define RL_KERNEL(name, ...)                                                                       \
    extern "C" __global__ void __launch_bounds__(BLOCK)                                            \
        name(const IN_CONSTANT_MEMORY __VA_ARGS__ call) {                                          \
        call.run();                                                                                \
    }

/* Division by multiplication. `reciprocal` is 2^63 / value + 1, which is exact for positions. */
struct Divisor {
    i64 value;
    u64 reciprocal;

    /* Replaces `n` by the quotient, and returns the remainder. */
    RL_INLINE u32 divide(u32 &n) const {
        const u32 quotient = (u32)__umul64hi((u64)(n << 1), reciprocal);
        const u32 remainder = n - quotient * (u32)value;
        n = quotient;
        return remainder;
    }
};

/* N sums of coordinates times strides, for a position among up to AXES axes. */
template <int N, int AXES> struct Layout {
    i64 outermost[N];
    i64 inner_count;
    struct {
        Divisor size;
        i64 stride[N];
    } inner[AXES - 1]; /* the innermost first */

    RL_INLINE void add(u32 position, i64 (&sums)[N]) const {
#pragma unroll 1
        for (int axis = 0; axis < (int)inner_count; axis++) {
            const u32 coordinate = inner[axis].size.divide(position);
#pragma unroll
            for (int i = 0; i < N; i++) sums[i] += (i64)coordinate * inner[axis].stride[i];
        }
#pragma unroll
        for (int i = 0; i < N; i++) sums[i] += (i64)position * outermost[i];
    }
};

template <class T> struct Tensor {
    T *data;
    Layout<1, 6> layout;

    RL_INLINE T &operator[](u32 position) const {
        i64 offset[1] = {0};
        layout.add(position, offset);
        return data[offset[0]];
    }
};

/* A loop has a `count` of positions. `load` fetches the operands at one of them, and `apply`
 * computes a `Value` from those. This is the simplest loop; the others are generated. */
template <class Stored, class Wide> struct Read {
    typedef Stored Element;
    typedef Wide Value;
    i64 count;
    Tensor<const Stored> in;

    RL_INLINE Element load(u32 position) const { return in[position]; }
    RL_INLINE Value apply(Element element) const { return widened(element); }
};

/* Calls use(k, position, value) for the positions first + k * step below `end`, k < COUNT.
 * All loads are started before the first use waits for one. */
template <int COUNT, class Loop, class Use>
RL_INLINE void visit(const Loop &loop, u32 first, u32 step, u32 end, Use use) {
    typename Loop::Element elements[COUNT] = {};
#pragma unroll
    for (int k = 0; k < COUNT; k++)
        if (first + k * step < end) elements[k] = loop.load(first + k * step);
#pragma unroll
    for (int k = 0; k < COUNT; k++)
        if (first + k * step < end) use(k, first + k * step, loop.apply(elements[k]));
}

/* A thread writes only positions that it has read, so `out` may take an operand's place. */
template <class Loop, class Out> struct Map {
    Loop loop;
    Tensor<Out> out;

    RL_INLINE void run() const {
        const u32 first = blockIdx.x * (BLOCK * BATCH) + threadIdx.x;
        visit<BATCH>(loop, first, BLOCK, (u32)loop.count,
                     [&](int, u32 position, typename Loop::Value value) {
                         store(out[position], value);
                     });
    }
};
