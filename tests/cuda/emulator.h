/* Enough of CUDA to run a kernel's own source on the host.
 *
 * Each thread of a block is a fibre. A warp runs alone from one __syncthreads to the next, so a
 * missing barrier gives a wrong result, and threads that part ways at one fail the launch.
 */
#include <setjmp.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx;

template <class To, class From> static To same_bits(From from) {
    To to = 0;
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

static float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
static unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
static double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
static long long __double_as_longlong(double value) { return same_bits<long long>(value); }
static uint16_t to_float16(float value) { return same_bits<uint16_t>((_Float16)value); }
static float from_float16(uint16_t bits) { return same_bits<_Float16>(bits); }
static uint64_t __umul64hi(uint64_t a, uint64_t b) { return (unsigned __int128)a * b >> 64; }

namespace emulator {

const unsigned THREADS = 256, WARP = 32, STACK = 1 << 16;
enum Stop { AT_SHUFFLE, AT_BARRIER, AT_END };
enum Outcome { DONE, WRONG_ARGUMENT_SIZE, DIVERGED };

static jmp_buf scheduler, fibres[THREADS];
static Stop stop;
static uint64_t exchanged[THREADS];
static void (*body)();

/* swapcontext would do, but it makes a system call each time. */
__attribute__((noinline)) static void pause(Stop reason) {
    stop = reason;
    if (!_setjmp(fibres[threadIdx.x])) _longjmp(scheduler, 1);
}

__attribute__((noinline)) static Stop resume(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibres[thread], 1);
    return stop;
}

static void fibre() {
    for (;;) {
        pause(AT_END);
        body();
    }
}

__attribute__((noinline)) static void start(unsigned thread) {
    static char stacks[THREADS][STACK];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[thread], 0, STACK};
    makecontext(&context, fibre, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

static bool run_warp(unsigned first, Stop &reached) {
    do {
        reached = resume(first);
        for (unsigned lane = 1; lane < WARP; lane++)
            if (resume(first + lane) != reached) return false;
    } while (reached == AT_SHUFFLE);
    return true;
}

static bool run_block() {
    Stop reached, other;
    do {
        if (!run_warp(0, reached)) return false;
        for (unsigned first = WARP; first < THREADS; first += WARP)
            if (!run_warp(first, other) || other != reached) return false;
    } while (reached == AT_BARRIER);
    return true;
}

static Outcome run_grid(unsigned blocks) {
    static bool started;
    for (unsigned thread = 0; !started && thread < THREADS; thread++) start(thread);
    for (blockIdx.x = blocks; blockIdx.x-- > 0;)
        if (!(started = run_block())) return DIVERGED;
    return DONE;
}

template <class Call> Outcome launch(void (*kernel)(Call), unsigned blocks, void *call, int size) {
    static void (*the_kernel)(Call);
    static Call *the_call;
    if (size != sizeof(Call)) return WRONG_ARGUMENT_SIZE;
    the_kernel = kernel, the_call = (Call *)call;
    body = [] { the_kernel(*the_call); };
    return run_grid(blocks);
}

}  // namespace emulator

#define LAUNCHER(kernel)                                                                           \
    extern "C" int launch_##kernel(unsigned blocks, void *call, int size) {                        \
        return emulator::launch(kernel, blocks, call, size);                                       \
    }

static void __syncthreads() { emulator::pause(emulator::AT_BARRIER); }

template <class T> static T __shfl_xor_sync(unsigned, T value, int reach) {
    emulator::exchanged[threadIdx.x] = same_bits<uint64_t>(value);
    emulator::pause(emulator::AT_SHUFFLE);
    value = same_bits<T>(emulator::exchanged[threadIdx.x ^ reach]);
    emulator::pause(emulator::AT_SHUFFLE);
    return value;
}
