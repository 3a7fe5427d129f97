/* Strided tensors, and the elementwise kernel.
 *
 * A kernel takes one struct, whose `run` is its body: its fields, from fields.cuh, and then its
 * map. Sizes and strides are fields, which lets one kernel serve every shape. Positions have 31
 * bits (the launcher sees to that) and offsets 64.
 */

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

/* Replaces `n` by the quotient, and returns the remainder. */
RL_INLINE u32 divide(u32 &n, const Divisor &divisor) {
    const u32 quotient = (u32)__umul64hi((u64)n << 2, divisor.reciprocal);
    const u32 remainder = n - quotient * (u32)divisor.value;
    n = quotient;
    return remainder;
}

template <class T> RL_INLINE T &element(const Tensor &tensor, u32 position) {
    idx offset = 0;
#pragma unroll 1
    for (int axis = 0; axis < (int)tensor.inner_count; axis++)
        offset += (idx)divide(position, tensor.inner[axis].size) * tensor.inner[axis].stride;
    return ((T *)tensor.data)[offset + (idx)position * tensor.outermost];
}

/* A map has a `count` of positions. `load` fetches the operands at one of them, and `apply`
 * computes a `Value` from those. This is the simplest map; the others are generated. */
template <class Stored, class Wide> struct Read {
    typedef Stored Element;
    typedef Wide Value;
    idx count;
    Tensor in;

    RL_INLINE Element load(u32 position) const { return element<Stored>(in, position); }
    RL_INLINE Value apply(Element loaded) const { return widened(loaded); }
};

/* Calls use(k, position, value) for the positions first + k * step below `end`, k < COUNT.
 * All loads are started before the first use waits for one. */
template <int COUNT, class Source, class Use>
RL_INLINE void visit(const Source &map, u32 first, u32 step, u32 end, Use use) {
    typename Source::Element elements[COUNT] = {};
#pragma unroll
    for (int k = 0; k < COUNT; k++)
        if (first + k * step < end) elements[k] = map.load(first + k * step);
#pragma unroll
    for (int k = 0; k < COUNT; k++)
        if (first + k * step < end) use(k, first + k * step, map.apply(elements[k]));
}

/* A thread writes only positions that it has read, so `out` may take an operand's place. */
template <class Source, class Out> struct Map : MapFields {
    Source map;

    RL_INLINE void run() const {
        const u32 first = blockIdx.x * (BLOCK * BATCH) + threadIdx.x;
        visit<BATCH>(map, first, BLOCK, (u32)map.count,
                     [&](int, u32 position, typename Source::Value value) {
                         store(element<Out>(out, position), value);
                     });
    }
};
