"""Seeded random programs for the integer kernels and for narrow weights, extremes included.

`python -m tests.kernels.integer_cases [ROUNDS]` checks them without pytest, as under an emulator.
"""

import sys
import warnings

import ml_dtypes
import numpy as np

from tests.kernels.cases import Case, together
from tests.support import assert_same

ROUNDINGS = ("UPWARD", "TONEAREST", "TFLITE")
BYTES = ("int8", "uint8")
# Around the edges of vectors, panels and steps.
WIDTHS = (1, 2, 3, 4, 5, 8, 9, 15, 16, 17, 24, 32, 33, 48, 70)


class Writer:
    """Draws the operands of one program. Those named w... are constants."""

    def __init__(self, *seed):
        self.rng, self.arrays = np.random.default_rng(seed), {}

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def name(self, array, is_constant=True):
        name = f"{'w' if is_constant else 'x'}{len(self.arrays)}"
        self.arrays[name] = np.asarray(array)
        return f"%{name}"

    def integers(self, dtype, *shape):
        """Any values; only the extremes; all the same extreme; or a bell of some width."""
        limits, rng = np.iinfo(dtype), self.rng
        ends, middle = [limits.min, limits.max], (limits.min + limits.max + 1) // 2
        values = self.pick(
            lambda: rng.integers(*ends, shape, endpoint=True),
            lambda: rng.choice(ends, shape),
            lambda: np.full(shape, rng.choice(ends)),
            lambda: middle + rng.normal(0, self.pick(8, 18, 25, 32), shape),
            lambda: middle + rng.choice([0, 0, 0, 0, 32, -32, 33, 64, -64, 65], shape),
        )()
        return np.clip(values, *ends).astype(dtype)

    def zero(self, dtype):
        limits = np.iinfo(dtype)
        middle = (limits.min + limits.max + 1) // 2
        return self.pick(0, middle, limits.min, limits.max, int(self.rng.integers(0, 100)))

    def scales(self, count, typical):
        """Powers of two make many halves. One in a few is far too large or too small."""
        shape = self.pick((), (count,))
        powers = np.round(np.log2(typical)) + self.rng.integers(-2, 2, shape)
        powers = powers + self.pick(0, 0, 0, 1) * self.rng.integers(-45, 12, shape)
        fraction = self.pick(1, self.rng.uniform(1, 2, shape))
        return (2**powers * fraction).astype("float32")

    def requantized(self, sums, channels, axis, depth):
        """What may follow a product, in the spellings of several tools."""
        if self.pick(True, False):
            bias = self.pick(self.integers("int16", channels), self.integers("int32", channels))
            sums = f"nn.bias_add({sums}, {self.name(bias.astype('int32'))}, axis={axis})"
        dtype, scales = self.pick(*BYTES), self.scales(channels, 0.02 / np.sqrt(depth))
        spelling = self.pick(None, self._as_qnn, self._as_qnn, self._as_onnx, self._as_lowered)
        return spelling(sums, scales, axis, dtype) if spelling else sums

    def _as_qnn(self, sums, scales, axis, dtype):
        rounding, zero = self.pick(*ROUNDINGS), self.zero(dtype)
        options = f'axis={axis}, rounding="{rounding}", out_dtype="{dtype}"'
        result = f"qnn.requantize({sums}, {self.name(scales)}, 0, 1f, {zero}, {options})"
        if self.pick(True, False):
            result = f"clip({result}, a_min={zero}, a_max={zero + self.pick(0, 40, 300)})"
        if self.pick(True, False, False):
            other = self.name(self.integers(dtype), False)
            result = f"qnn.add({result}, {other}, 0.3f, {zero}, 0.7f, 3, 0.6f, 5)"
        return result

    def _saturated(self, values, dtype):
        limits = np.iinfo(dtype)
        return f'cast(clip({values}, a_min={limits.min}, a_max={limits.max}), dtype="{dtype}")'

    def _as_onnx(self, sums, scales, axis, dtype):
        factor = self.name(scales.reshape(scales.shape + (1,) * scales.ndim * (-1 - axis)))
        x = f"%s{len(self.arrays)}"
        even = f"where(abs({x} - trunc({x})) == 0.5f, round({x} * 0.5f) * 2f, round({x}))"
        result = self._saturated(f"{even} + {self.zero(dtype)}f", dtype)
        return f'(let {x} = cast({sums}, dtype="float32") * {factor}; {result})'

    def _as_lowered(self, sums, scales, axis, dtype):
        fraction, shift = np.frexp(scales)
        multiplier = (fraction * 2.0**31).astype("int32")
        if scales.ndim:
            factors = map(self.name, (multiplier, np.maximum(shift, 0), np.maximum(-shift, 0)))
            options = f"is_lshift_required={(shift > 0).any()}, is_rshift_required=True"
            scaled = f"fixed_point_multiply_per_axis({sums}, {', '.join(factors)}, {options}"
            scaled += f", axes=[{axis}])"
        else:
            scaled = f"fixed_point_multiply({sums}, multiplier={multiplier}, shift={shift})"
        return self._saturated(f"{self.zero(dtype)} + {scaled}", dtype)

    def product(self, name, data_shape, weight_shape, channels, options, can_be_qnn=True):
        """A plain or a `qnn` call, with constant weights or not."""
        is_qnn, is_constant = can_be_qnn and self.pick(True, True, False), self.pick(1, 1, 1, 0)
        dtypes = [self.pick(*BYTES, *BYTES, *["int16"] * (not is_qnn)) for _ in range(2)]
        dtypes[1] = self.pick("int8", dtypes[1])
        data = self.name(self.integers(dtypes[0], *data_shape), False)
        weight = self.name(self.integers(dtypes[1], *weight_shape), is_constant)
        if not is_qnn:
            dtype = self.pick("int32", "int32", "int32", "uint32", "int16", "int8")
            call = f'nn.{name}({", ".join([data, weight, *options])}, out_dtype="{dtype}")'
            return f'cast({call}, dtype="int32")'
        options = ", ".join([*options, 'out_dtype="int32"'])
        usual = 128 * (dtypes[1] == "uint8")
        vector = np.array([self.zero(dtypes[1]) for _ in range(channels)], "int32")
        zeros = self.pick(usual, usual, self.zero(dtypes[1]), vector)
        zeros = self.name(zeros) if zeros is vector else zeros
        zero = self.zero(dtypes[0])
        if self.pick(True, False, False, False):  # as dynamic quantization gives it
            zero = f'cast({self.name(np.array(zero, dtypes[0]), False)}, dtype="int32")'
        return f"qnn.{name}({data}, {weight}, {zero}, {zeros}, 1f, 1f, {options})"

    def window(self, taps):
        """Extents that fit the taps, and the attributes."""
        strides, dilation = ([self.pick(1, 1, 2, most) for _ in taps] for most in (3, 1))
        padding = [self.pick(0, 0, 1, 2) for _ in range(2 * len(taps))]
        room = [int(self.rng.integers(1, 30 // len(taps))) for _ in taps]
        extents = [(n - 1) * step + more for n, step, more in zip(taps, dilation, room)]
        return extents, [f"strides={strides}", f"dilation={dilation}", f"padding={padding}"]

    def layout(self, channels, extents):
        """The data's shape and layout, and the axis of its channels from the end."""
        axes, images = "DHW"[-len(extents) :], self.pick(1, 1, 2)
        if self.pick(True, False):
            return (images, *extents, channels), f"N{axes}C", -1
        return (images, channels, *extents), f"NC{axes}", -1 - len(extents)


def convolution(w, is_depthwise=False):
    taps = [
        w.pick(1, 1, 2, 3, 3, 5) for _ in range(w.pick(2, 2, 2, 2, 1, 2 if is_depthwise else 3))
    ]
    groups, inputs, outputs = w.pick(1, 1, 1, 2, 3), w.pick(*WIDTHS), w.pick(*WIDTHS)
    if is_depthwise:
        groups, inputs, outputs = w.pick(*WIDTHS[1:]), 1, w.pick(1, 1, 1, 2)
    extents, options = w.window(taps)
    shape, layout, axis = w.layout(groups * inputs, extents)
    channels, axes = groups * outputs, "DHW"[-len(taps) :]
    filters, kernel = w.pick(
        ((channels, inputs, *taps), f"OI{axes}"), ((*taps, inputs, channels), f"{axes}IO")
    )
    options += [f'groups={groups}, data_layout="{layout}", kernel_layout="{kernel}"']
    sums = w.product(f"conv{len(taps)}d", shape, filters, channels, options, len(taps) == 2)
    return w.requantized(sums, channels, axis, inputs * np.prod(taps))


def depthwise(w):
    return convolution(w, True)


def winograd(w):
    """With so many channels, extreme weights are on both sides of what the large tiles can hold."""
    inputs, outputs = w.pick(32, 33, 70, 114, 116), w.pick(32, 41, 80)
    shape, layout, axis = w.layout(inputs, [w.pick(7, 12, 13), w.pick(6, 9, 18)])
    options = [f'padding=[1, {w.pick(0, 1, 2)}], data_layout="{layout}"']
    sums = w.product("conv2d", shape, (outputs, inputs, 3, 3), outputs, options)
    return w.requantized(sums, outputs, axis, 9 * inputs)


def dense(w):
    rows, depth, units = w.pick(*WIDTHS), w.pick(*WIDTHS, 128, 1500), w.pick(*WIDTHS, 200)
    sums = w.product("dense", (*w.pick((), (2,)), rows, depth), (units, depth), units, [])
    return w.requantized(sums, units, -1, depth)


def batch_matmul(w):
    rows, depth, units = (w.pick(*WIDTHS) for _ in range(3))
    flips, batches = (w.pick(1, -1), w.pick(1, -1)), w.pick((1, 1), (3, 3), (1, 2), (2, 1))
    lhs, rhs = (batches[0], *(rows, depth)[:: flips[0]]), (batches[1], *(depth, units)[:: flips[1]])
    options = [f"transpose_a={flips[0] < 0}, transpose_b={flips[1] < 0}"]
    return w.requantized(w.product("batch_matmul", lhs, rhs, units, options), units, -1, depth)


def pool(w):
    taps = [w.pick(1, 2, 3, 4) for _ in range(w.pick(2, 2, 1))]
    (extents, options), dtype = w.window(taps), w.pick(*BYTES, "int16", "int32")
    shape, layout, _ = w.layout(w.pick(*WIDTHS), extents)
    data, kind = w.name(w.integers(dtype, *shape), False), w.pick("max", "avg")
    data = w.pick(data, data, f'cast({data}, dtype="int32")')
    if len(taps) == 2 and w.pick(True, False, False, False):
        return f'nn.global_{kind}_pool2d({data}, layout="{layout}")'
    options += [f"count_include_pad={w.pick(True, False)}"] * (kind == "avg")
    options += [f'pool_size={taps}, layout="{layout}", ceil_mode={w.pick(True, False)}']
    return f"nn.{kind}_pool{len(taps)}d({data}, {', '.join(options)})"


def elementwise(w):
    dtype, count = w.pick(*BYTES, *BYTES, "int16", "uint16", "int32"), w.pick(*WIDTHS)
    a, b = (w.name(w.integers(dtype, 40, count), False) for _ in range(2))

    def parameters(channels=1):
        zeros = np.array([w.zero(dtype) for _ in range(channels)], "int32")
        zero = w.pick(w.name(zeros), w.name(zeros[0]), w.name(zeros[0], channels == 1))
        scales = w.scales(channels, 1) if channels > 1 else w.scales(1, 0.5).clip(0.01)
        return f"{w.name(scales)}, {zero}"

    def constants():
        return f"{w.name(np.float32(w.rng.uniform(0.01, 0.1)))}, {w.zero(dtype)}"

    real = np.round(w.rng.normal(0, 200, (40, count)) * 2).astype("float32") / 2
    real.flat[:4] = np.nan, np.inf, -np.inf, 3e38
    out, rounding = w.pick(*BYTES, "int16", "int32"), w.pick(*ROUNDINGS)
    options = f'rounding="{rounding}", out_dtype="{out}"'
    if rounding != "TFLITE":
        options += f', compute_dtype="{w.pick("int64", "int64", "float32", "float64")}"'
    unary = w.pick("tanh", "sigmoid", "exp", "log", "rsqrt", "hardswish", "leaky_relu")
    binary = w.pick("add", "subtract", "mul")
    calls = [
        f'qnn.quantize({w.name(real, False)}, {parameters(count)}, out_dtype="{out}")',
        f"qnn.dequantize({a}, {parameters(count)})",
        f"qnn.requantize({a}, {parameters(count)}, {parameters()}, {options})",
        f"qnn.{binary}({a}, {b}, {parameters(count)}, {parameters()}, {parameters()})",
        f"qnn.concatenate(({a}, {b}), (0.5f, 0.3f), (1, 7), 0.5f, 1, axis={w.pick(0, 1)})",
    ]
    if dtype in BYTES:
        scaling = f"{w.pick(parameters(count), constants())}, {constants()}, {constants()}"
        calls.append(f'qnn.{binary}({a}, {b}, {scaling}, rounding="TFLITE")')
    calls += [f"qnn.{unary}({a}, {constants()}, {constants()})"] * (dtype in BYTES)
    return f"({', '.join(calls)})"


def narrow_weights(w):
    """Each row of the data is 0 but for one 1, and so gives the decoded weights exactly."""
    rows, units, block = (
        w.pick(1, 1, 2, 3, 4, 6, 7, 11, 13, 29),
        w.pick(128, 130, 201),
        w.pick(16, 32, 48),
    )
    blocks, kind = w.pick(9, 16), w.pick("half", "lossless", "rows", "blocks", "repeated")
    depth, dtype = block * blocks, w.pick(*BYTES)
    if kind in ("half", "lossless"):
        half = w.rng.normal(size=(units, depth)).astype(w.pick("float16", ml_dtypes.bfloat16))
        weights = (
            f'cast({w.name(half if kind == "half" else half.astype("float32"))}, dtype="float32")'
        )
    else:
        count, bits = 1 if kind == "rows" else blocks, w.pick(4, 0)
        codes, zeros = (w.integers(dtype, units, count, n) >> bits for n in (depth // count, 1))
        scales = w.rng.normal(size=zeros.shape).astype("float32")
        if kind == "repeated":  # as ONNX's blocks are imported, the last of them short
            depth -= 5
            codes, part = codes.reshape(units, -1)[:, :depth], f"begin=[0, 0], end={[units, depth]}"
            zeros, scales = (
                f"strided_slice(repeat({w.name(a[..., 0])}, repeats={block}, axis=1), {part})"
                for a in (zeros, scales)
            )
        else:
            zeros, scales = w.name(zeros), w.name(scales)
        steps = f'cast({w.name(codes)}, dtype="int32") - cast({zeros}, dtype="int32")'
        weights = f'reshape(cast({steps}, dtype="float32") * {scales}, newshape=[{units}, {depth}])'
    data = np.eye(depth, dtype="float32")[[-1, *w.rng.integers(0, depth, rows - 1)]]
    return w.pick(
        lambda: f"nn.dense({w.name(data, False)}, {weights})",
        lambda: f"nn.matmul({w.name(data, False)}, transpose({weights}))",
        lambda: f"nn.conv1d({w.name(data[..., None], False)}, expand_dims({weights}, axis=2))",
    )()


def nibbles(w):
    """Each block of the data peaks at 127, so that bytes hold it, and no sum is rounded."""
    rows, units = w.pick((1,), (), (2, 3), (4,), (131,)), w.pick(256, 261, 300)
    block, depth = w.pick(32, 32, 64, 128), w.pick(64, 96, 130, 256)
    blocks = -(-depth // block)
    data = w.integers("int8", *rows, depth).clip(-127).astype("float32")
    data[..., ::32] = w.pick(127, -127)
    codes, zeros = (
        w.integers("uint8", units, blocks, block // 2),
        w.integers("uint8", units, blocks),
    )
    zeros = w.pick(zeros, zeros >> 4, np.uint8(8))
    scales = w.rng.choice(np.float32([-1, 0.5, 1]), (units, blocks))
    # This scale decides the format of them all. Its block's weights are zeros.
    scales[0, 0] = w.pick(1, 257, 0.1)
    if zeros.ndim:
        zeros[0, 0] = 8
    codes[0, 0] = 0x88
    operands = [w.name(data, False), *map(w.name, (codes, scales, zeros))]
    result = f"qnn.dense_nbits({', '.join(operands)}, may_quantize_data=True)"
    bias = w.name(w.integers("int8", units).astype("float32"))
    return w.pick(result, f"nn.relu({result} + {bias})", f"abs({result})")


KERNELS = (convolution, depthwise, dense, batch_matmul, pool, winograd, nibbles)
FAMILIES = (*KERNELS, elementwise, narrow_weights)


def drawn(family, seed):
    writer = Writer(FAMILIES.index(family), seed)
    return Case(family(writer), writer.arrays, 0)


def assert_exact(families, seeds):
    """One program for all the cases, which then compiles only once."""
    cases = {(family.__name__, seed): drawn(family, seed) for family in families for seed in seeds}
    whole = together(cases.values())
    expected = whole.result(0)
    for threads in (1, 3):
        for (name, case), *pair in zip(cases.items(), whole.result(2, threads), expected):
            try:
                assert_same(*pair)
            except AssertionError as error:
                raise AssertionError(f"{name}: {case.body}") from error


if __name__ == "__main__":
    warnings.simplefilter("error")  # such as that of falling back to level 1
    assert_exact(FAMILIES, range(int(sys.argv[1]) if sys.argv[1:] else 20))
    print("exact")
