"""Small programs that between them reach every hand-written kernel, and its edges.

Sizes are mostly no multiple of a vector or a tile. Parameters named w, w2, ... are constants.
"""

import platform
import re
from typing import NamedTuple

import numpy as np
import pytest

import relaylite
from tests.support import assert_same, function_of, normal

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")


class Case(NamedTuple):
    body: str
    arrays: dict
    tolerance: float

    def executable(self, level, threads=None):
        module = relaylite.parse(function_of(self.body, **self.arrays))
        weights = {name: array for name, array in self.arrays.items() if name[0] == "w"}
        return relaylite.compile(module, params=weights, opt_level=level, threads=threads)

    def result(self, level, threads=None):
        inputs = {name: array for name, array in self.arrays.items() if name[0] != "w"}
        return self.executable(level, threads)(inputs)

    def assert_agrees(self, threads=None):
        """Level 0 is NumPy, and shares no code with the kernels."""
        assert_same(self.result(2, threads), self.result(0), self.tolerance)


def case(body, tolerance=2e-6, dtype="float32", **shapes):
    """An operand is given as an array, or as the shape of a seeded one."""
    arrays = {
        name: normal(*shape, dtype=dtype, seed=seed) if isinstance(shape, tuple) else shape
        for seed, (name, shape) in enumerate(shapes.items())
    }
    return Case(body, arrays, tolerance)


def together(cases):
    """One program that gives the tuple of the cases' results, and so compiles only once."""
    bodies = [re.sub(r"%\w+", rf"\g<0>_{i}", f"({case.body})") for i, case in enumerate(cases)]
    arrays = {f"{name}_{i}": a for i, case in enumerate(cases) for name, a in case.arrays.items()}
    return Case(f"({', '.join(bodies)})", arrays, 0)


def spoiled(*shape):
    """Seeded values with a NaN and both infinities among them."""
    array = normal(*shape)
    array.flat[[array.size // 7, array.size // 2, array.size - 1]] = np.nan, np.inf, -np.inf
    return array


def whole_numbers(*shape, dtype="int32"):
    return np.round(4 * normal(*shape)).astype("int64").astype(dtype)


GELU = "%y * 0.5 * (erf(%y * 0.70710678) + 1.0)"
HALF, BRAIN, WINOGRAD = 1e-3, 8e-3, 1e-5  # one rounding of each dtype; the transforms' error

LOOPS = {
    "one element": case("%x * %y + %x", 0, x=(), y=()),
    "several tasks": case("%x * 2.0 + %y * 3.0", 0, x=(70_001,), y=(70_001,)),
    "beyond the cache": case("%x * 2.0 + %y", 0, x=(3_500_003,), y=(3_500_003,)),
    "broadcast": case("%x * %y + %z", 0, x=(5, 1, 37), y=(41, 1), z=(37,)),
    "long period": case("%x - %y", 0, x=(3, 1500), y=(1500,)),
    "across rows": case("transpose(%x) + %y", 0, x=(301, 203), y=(203, 301)),
    "backwards": case("reverse(%x, axis=1) * %x", 0, x=(9, 131)),
    "reshape within": case(
        "reshape(%x + %y, newshape=[6, 35]) * %z", 0, x=(42, 5), y=(5,), z=(35,)
    ),
    "mixed dtypes": case(
        'where(%x > 0.0, cast(%i, dtype="float64"), cast(%x, dtype="float64"))',
        0,
        x=(1031,),
        i=whole_numbers(1031, dtype="int8"),
    ),
    "float16": case("%x * %y + %x", 0, "float16", x=(33, 67), y=(67,)),
    "bfloat16": case("%x * %y + %x", 0, "bfloat16", x=(33, 67), y=(67,)),
    "functions": case("(exp(%x), log(%x), erf(%x), tanh(%x), sigmoid(%x))", x=spoiled(203)),
    "transposition": case("transpose(%x, axes=[2, 0, 1])", 0, x=(5, 37, 71)),
    "narrow transposition": case("transpose(%x)", 0, x=whole_numbers(37, 71, dtype="int16")),
    "concatenation": case("concatenate((%x, -%y, %x), axis=1)", 0, x=(7, 3), y=(7, 50)),
}

REDUCTIONS = {
    "long sum": case("sum(%x * %x)", x=(100_003,)),
    "short rows": case("mean(%x + %y, axis=[1])", x=(2050, 3), y=(3,)),
    "columns": case("sum(%x, axis=[0], keepdims=True)", x=(77, 1100)),
    "scattered axes": case("max(%x, axis=[0, 2])", 0, x=spoiled(5, 6, 7, 19)),
    "integers": case("(sum(%x, axis=[1]), min(%x), prod(%x, axis=[0]))", x=whole_numbers(9, 45)),
    "truth": case("(any(%x > 2.0, axis=[1]), all(%x < 2.0, axis=[0]))", x=(35, 45)),
    "float16 sum": case("sum(%x, axis=[1])", HALF, "float16", x=(3, 5000)),
    "variance": case("variance(%x, mean(%x, axis=[1], keepdims=True), axis=[1])", x=(7, 99)),
}

PRODUCTS = {
    "vector": case("nn.dense(%x, %w)", x=(1, 67), w=(45, 67)),
    "thin, by columns": case("nn.dense(%x, %y) + %z", x=(3, 203), y=(1103, 203), z=(3, 1103)),
    "thin, by rows": case("tanh(nn.matmul(%x, %y) / 9.0)", x=(2, 67), y=(67, 1103)),
    "one column": case("nn.dense(%x, %w) + %y", x=(2, 35, 67), w=(1, 67), y=(35, 1)),
    "one column each": case(
        "nn.batch_matmul(%w, %x, transpose_b=False)", w=(1, 35, 9), x=(3, 9, 1)
    ),
    "wide rows": case("nn.matmul(%x, %y)", x=(9, 700), y=(700, 301)),
    "depth of one": case("nn.dense(%x, %w)", x=(13, 1), w=(33, 1)),
    "deep, with a bias": case(
        "nn.dense(%x, %w) + %w2", 1e-5, x=(9, 16_391), w=(35, 16_391), w2=(35,)
    ),
    "deep and thin, by rows": case("nn.matmul(%x, %y)", 1e-5, x=(2, 8203), y=(8203, 7)),
    "deep and thin, by columns": case("nn.dense(%x, %y)", 1e-5, x=(2, 8203), y=(7, 8203)),
    "many blocks": case("nn.dense(%x, %w)", x=(403, 515), w=(131, 515)),
    "weights as input": case("nn.dense(%x, %y)", x=(2, 11, 37), y=(70, 37)),
    "transposed operands": case("nn.matmul(%x, %y, transpose_a=True)", x=(37, 11), y=(37, 70)),
    "bias, residual and clamp": case(
        "clip(nn.dense(%x, %w) + %w2 + %y, a_min=-1f, a_max=2f)",
        1e-5,
        x=(19, 23),
        w=(50, 23),
        w2=(50,),
        y=(19, 50),
    ),
    "relu keeps NaN": case("nn.relu(nn.dense(%x, %w))", x=spoiled(19, 23), w=(50, 23)),
    "gelu after": case(f"let %y = nn.dense(%x, %w); {GELU}", x=(19, 64), w=(801, 64)),
    "comparison after": case("nn.dense(%x, %w) > 0.0", x=(19, 8), w=(35, 8)),
    "batches": case("nn.batch_matmul(%x, %y, transpose_b=True)", x=(3, 9, 21), y=(3, 35, 21)),
    "shared batch": case("nn.batch_matmul(%x, %w, transpose_b=False)", x=(3, 9, 21), w=(1, 21, 5)),
    "float16 product": case("nn.dense(%x, %w)", HALF, "float16", x=(9, 300), w=(35, 300)),
    "bfloat16 product": case("nn.dense(%x, %w)", BRAIN, "bfloat16", x=(9, 300), w=(35, 300)),
    # Sums of whole numbers are exact in any order, so every rounding has to match, overflow too.
    **{
        f"every step rounds to {dtype}": case(
            "let %t = clip(nn.dense(%x, %w) * %w2 + %y, a_min=-3.5f, a_max=60000f) * %w2;"
            "(%t, nn.relu(nn.dense(%y, %w3) * %w2 + %w2), nn.dense(%x, %w3) / %y)",
            0,
            x=whole_numbers(5, 75, dtype=dtype),
            y=whole_numbers(5, 75, dtype=dtype),
            w=whole_numbers(75, 75, dtype=dtype),
            w2=(300 * normal(75)).astype(dtype),
            w3=whole_numbers(75, 75, dtype=dtype).T,
        )
        for dtype in ("float16", "bfloat16")
    },
    "attention": case(
        "nn.attention(%q, %k, %v)", q=(2, 9, 3, 20), k=(2, 37, 3, 20), v=(2, 37, 3, 7)
    ),
    "decoding": case("nn.attention(%q, %k, %k, %b)", q=(2, 1, 4, 40), k=(2, 71, 2, 40), b=(71,)),
    **{
        f"decoding, {heads} heads on {shared}": case(
            "nn.attention(%q, %k, %v, %b)",
            q=(2, queries, heads, size),
            k=(2, keys, shared, size),
            v=(2, keys, shared, value_size),
            b=(heads, queries, keys),
        )
        for heads, shared, queries, keys, size, value_size in [
            (9, 3, 1, 1100, 64, 64),
            (2, 2, 1, 3, 16, 32),
            (4, 2, 1, 64, 80, 80),
            (7, 1, 3, 131, 32, 144),
        ]
    },
    "causal decoding": case(
        "nn.attention(%q, %k, %k, causal=True)", q=(1, 4, 2, 16), k=(1, 70, 1, 16)
    ),
    "shared heads in several tasks": case(
        "nn.attention(%q, %k, %k)", q=(1, 101, 3, 8), k=(1, 9, 1, 8)
    ),
    **{
        f"{queries} queries that do not see every key": case(
            "lower.attention(%q, %k, %k, where(%s > 0.0, %b, log(0.0)), maximum(%s, 0.0),"
            " heads=4, repeats=2, clears_nan=True)",
            q=(1, queries, 4, 16),
            k=(1, 21, 2, 16),
            b=(21,),
            s=normal(4, queries, 21) - np.float32([0, 9, 0, 1]).reshape(4, 1, 1),
        )
        for queries in (1, 7)
    },
    "causal attention": case(
        "nn.attention(%q, %k, %k, %b, causal=True)", q=(1, 70, 4, 8), k=(1, 70, 2, 8), b=(70,)
    ),
}

NHWC = 'data_layout="NHWC", kernel_layout="HWIO"'
CONVOLUTIONS = {
    "image": case(
        "nn.conv2d(%x, %w, strides=[2, 2], padding=[3])", x=(2, 3, 21, 18), w=(9, 3, 7, 7)
    ),
    "pointwise": case("nn.relu(nn.conv2d(%x, %w))", x=(1, 21, 7, 9), w=(40, 21, 1, 1)),
    "dilated": case(
        f"nn.conv2d(%x, %y, dilation=[2, 3], padding=[0, 1, 2, 3], {NHWC})",
        x=(1, 11, 13, 35),
        y=(3, 2, 35, 5),
    ),
    "deep, in runs": case("nn.conv2d(%x, %y)", 1e-5, x=(1, 1001, 4, 5), y=(5, 1001, 3, 3)),
    "deep, tap by tap": case("nn.conv2d(%x, %w)", 1e-5, x=(1, 3, 61, 63), w=(5, 3, 60, 60)),
    "groups": case("nn.conv2d(%x, %w, groups=3, padding=[1])", x=(2, 12, 6, 5), w=(15, 4, 3, 3)),
    "one dimension": case("nn.conv1d(%x, %w, strides=[3])", x=(2, 7, 50), w=(19, 7, 5)),
    "three dimensions": case(
        "nn.conv3d(%x, %w, padding=[1])", x=(1, 5, 4, 5, 6), w=(7, 5, 3, 3, 3)
    ),
    "large Winograd tiles": case(
        "nn.relu(nn.bias_add(nn.conv2d(%x, %w, padding=[1]), %w2) + %y)",
        WINOGRAD,
        x=(2, 37, 23, 18),
        w=(75, 37, 3, 3),
        w2=(75,),
        y=(2, 75, 23, 18),
    ),
    "small Winograd tiles": case(
        "nn.conv2d(%x, %w, padding=[1])", WINOGRAD, x=(1, 64, 7, 7), w=(64, 64, 3, 3)
    ),
    "Winograd keeps NaN and infinity in place": case(
        "nn.conv2d(%x, %w)", WINOGRAD, x=spoiled(1, 32, 22, 22), w=(32, 32, 3, 3)
    ),
    **{
        f"Winograd along one axis, {taps} taps": case(
            f"nn.conv1d(nn.leaky_relu(%x, alpha=0.1), %w, dilation=[{dilation}], padding=[{pads}],"
            ' data_layout="NWC") + %w2',
            WINOGRAD,
            x=(2, length, channels),
            w=(outputs, channels, taps),
            w2=(outputs,),
        )
        for taps, dilation, pads, length, channels, outputs in [
            (2, 16, "16, 0", 71, 50, 1),
            (3, 1, "1", 1203, 37, 75),
            (5, 7, "0", 64, 20, 19),  # so few results that they are computed directly
            (7, 3, "9, 70", 211, 17, 48),
            (9, 2, "3", 130, 16, 33),
        ]
    },
    "Winograd along one axis keeps NaN and infinity in place": case(
        "(nn.conv1d(nn.leaky_relu(%x), %w, dilation=[2], padding=[5]) + %x) / 3.0",
        WINOGRAD,
        x=spoiled(1, 21, 301),
        w=(21, 21, 6),
    ),
    "transposed, as a plain convolution": case(
        "nn.bias_add(nn.conv1d_transpose(%x, %w, strides=[4], padding=[1, 3], output_padding=[1]),"
        " %w2)",
        WINOGRAD,
        x=(2, 19, 53),
        w=(19, 9, 8),
        w2=(9,),
    ),
    "rounded after Winograd": case(
        "nn.relu(nn.conv2d(%x, %w, padding=[1]) * %w2 + %y)",
        BRAIN,
        x=whole_numbers(1, 32, 14, 14, dtype="bfloat16"),
        w=(whole_numbers(45, 32, 3, 3) / 2).astype("bfloat16"),
        w2=normal(45, 1, 1, dtype="bfloat16"),
        y=normal(1, 45, 14, 14, dtype="bfloat16"),
    ),
    "depthwise": case(
        "nn.relu(nn.conv2d(%x, %w, groups=45, padding=[1]))", x=(2, 45, 9, 14), w=(45, 1, 3, 3)
    ),
    "strided depthwise": case(
        "nn.conv2d(%x, %y, groups=32, strides=[2, 2], padding=[2])",
        x=(1, 32, 9, 23),
        y=(32, 1, 5, 5),
    ),
    "depthwise multiplier": case("nn.conv2d(%x, %w, groups=3)", x=(1, 3, 9, 9), w=(9, 1, 2, 3)),
    **{
        f"odd weights over padding, {channels} channels, as {name}": case(
            f"nn.conv2d(%x, %{name}, groups={channels}, padding=[1, 2, 0, 1])",
            x=(2, channels, 5, 6),
            **{name: spoiled(channels, 1, 3, 3)},
        )
        for channels in (3, 19)
        for name in "wy"
    },
    "blur": case("nn.conv2d(%x, %w, groups=3, padding=[2, 1])", x=(2, 3, 9, 37), w=(6, 1, 5, 4)),
    "one filter": case(
        f"nn.conv2d(%x, %y, strides=[2, 3], dilation=[2, 2], padding=[5], {NHWC})",
        x=(2, 9, 37, 3),
        y=(2, 3, 3, 1),
    ),
    "long signal": case(
        "nn.conv1d(%x, %w, padding=[40, 3], groups=2)", x=(1, 4, 2500), w=(2, 2, 31)
    ),
    "transposed": case(
        "nn.conv2d_transpose(%x, %w, strides=[2, 3], padding=[1], output_padding=[1, 0])",
        x=(2, 9, 5, 6),
        w=(9, 19, 4, 5),
    ),
    "transposed, with gaps": case(
        "nn.conv1d_transpose(%x, %y, strides=[4], groups=2)", x=(1, 6, 9), y=(6, 5, 2)
    ),
    "branches joined in place": case(
        "let %y = nn.relu(nn.conv2d(%x, %w));"
        "let %z = concatenate((%y, nn.conv2d(%y, %w2, padding=[1]), %y), axis=1);"
        "nn.max_pool2d(%z, pool_size=[2, 2])",
        x=(2, 5, 6, 7),
        w=(9, 5, 1, 1),
        w2=(21, 9, 3, 3),
    ),
}

POOLS = {
    "maximum": case(
        "nn.max_pool2d(%x, pool_size=[3, 3], strides=[2, 2], padding=[1], ceil_mode=True)",
        0,
        x=spoiled(2, 37, 12, 21),
    ),
    "average": case("nn.avg_pool2d(%x, pool_size=[3, 2], padding=[1])", x=(1, 70, 6, 13)),
    "wide planes": case(
        "nn.max_pool2d(%x, pool_size=[2, 3], strides=[2, 2], padding=[2], ceil_mode=True)",
        0,
        x=spoiled(1, 9, 7, 77),
    ),
    "fewer channels than a wide vector": case(
        "nn.avg_pool2d(%x, pool_size=[2, 2])", x=(1, 9, 5, 9)
    ),
    "few channels": case(
        "nn.avg_pool1d(%x, pool_size=[4], padding=[2], count_include_pad=True)", x=(2, 3, 30)
    ),
    "global": case("nn.global_avg_pool2d(%x)", x=(2, 37, 7, 7)),
}

ROWS = {
    "softmax": case("nn.softmax(%x * 9.0 + %y)", x=(37, 45), y=(45,)),
    "long softmax": case("nn.softmax(%x)", x=(3, 5003)),
    "softmax across": case("nn.softmax(%x, axis=0)", x=spoiled(19, 21)),
    "log softmax": case("nn.log_softmax(%x) * %x", x=(5, 131)),
    "layer norm": case(
        "nn.layer_norm(%x + %y, %w, %w2)", x=(9, 203), y=(203,), w=(203,), w2=(203,)
    ),
    "layer norm of NaN": case("nn.layer_norm(%x, %y, %y, center=False)", x=spoiled(9, 67), y=(67,)),
    "RMS norm": case(
        "lower.rms_norm(%x + %y, %w, %w, center=False)", x=(9, 203), y=(203,), w=(203,)
    ),
    "RMS norm of NaN": case("lower.rms_norm(%x, %y, %y)", x=spoiled(9, 67), y=(67,)),
    "RMS norm across": case("lower.rms_norm(%x, %y, %y, axis=1)", x=(3, 40, 5), y=(40,)),
    "long layer norm": case("nn.layer_norm(%x, %y, %y)", x=(3, 5003), y=(5003,)),
    "top k with ties": case("topk(%x, k=9)", 0, x=whole_numbers(7, 1003, dtype="float32")),
    "top k of sorted rows": case(
        "(topk(%x, k=19), topk(%x, k=19, is_ascend=True), topk(%x * 0.0, k=3), topk(log(%x), k=7))",
        x=np.sort(spoiled(3, 501)),
    ),
    "top k with NaN": case("topk(%x, k=5, axis=0, is_ascend=True)", 0, x=spoiled(6, 3)),
}


def indices(low, high, *shape, dtype="int32"):
    return np.random.default_rng(0).integers(low, high, shape, dtype)


INDEXING = {
    "take rows": case("take(%x, %i, axis=0)", 0, x=(9, 70), i=indices(-3, 12, 5, 90)),
    "take columns, wrapped": case(
        'take(transpose(%x), %i, axis=1, mode="wrap")',
        0,
        "float16",
        x=(9, 70),
        i=indices(-128, 127, 601, dtype="int8"),
    ),
    "take far indices": case(
        '(take(%x, %i), take(%x, %i, mode="wrap"), take(%x, %j, mode="wrap"))',
        0,
        "float64",
        x=(3, 7),
        i=np.array([2**64 - 1, 2**63, 4], "uint64"),
        j=np.array([-(2**63), 2**63 - 1, -21], "int64"),
    ),
    "take in batches": case(
        'take(%x, %i, axis=2, batch_dims=1, mode="fast")',
        0,
        x=whole_numbers(3, 2, 5, 3, dtype="int8"),
        i=indices(-5, 5, 3, 4, dtype="int16"),
    ),
    "gather": case("gather(%x, %i, axis=1)", 0, x=(3, 7, 99), i=indices(-7, 7, 3, 70, 99)),
    "gather slices": case(
        "gather_nd(%x, %i, batch_dims=1)",
        0,
        x=(3, 5, 6, 9),
        i=indices(0, 5, 2, 3, 4, dtype="uint8"),
    ),
    "advanced index": case(
        "adv_index((%x, %i, %j))", 0, x=(5, 6, 3), i=indices(-5, 5, 4, 1), j=indices(-6, 6, 7)
    ),
    "scatter, the last wins": case(
        "scatter_elements(%x, %i, %y, axis=1)", 0, x=(4, 5), i=indices(-5, 5, 3, 300), y=(3, 300)
    ),
    "scatter slices": case(
        "scatter_nd(%x * 2.0, %i, %y)", 0, x=(4, 5, 9), i=indices(-4, 4, 2, 7), y=(7, 9)
    ),
    "positions": case(
        "(argmax(%x, axis=[0, 2]), argmin(%y, axis=[1], select_last_index=True, keepdims=True))",
        x=spoiled(3, 5, 41),
        y=whole_numbers(7, 90, dtype="int8"),
    ),
    "positions in long rows and columns": case(
        """(argmax(%x), argmax(%x, axis=[1], select_last_index=True), argmin(%x, axis=[0]),
        argmin(log(%x), axis=[0], select_last_index=True), argmax(%x * 0.0 - 1.0 / 0.0, axis=[1]),
        argmax(%x > 0.0, axis=[1]), argmin(log(%x), axis=[1], select_last_index=True))""",
        x=whole_numbers(5, 2500, dtype="float32"),
    ),
    "running sums": case(
        "(cumsum(%x), cumsum(%x, axis=0, exclusive=True), cumsum(%x * %x, axis=1))", x=(3, 7, 301)
    ),
    "running products": case(
        '(cumprod(%x, axis=1, exclusive=True), cumsum(%x > %y, axis=1, dtype="int16"))',
        HALF,
        "float16",
        x=(5, 9),
        y=(9,),
    ),
    "one hot": case("one_hot(%i, 1f, %x, depth=9, axis=1)", 0, x=(), i=indices(-1, 11, 4, 5)),
    "padding": case(
        """(nn.pad(%x, %y, pad_width=[[0, 1], [-1, 2], [3, -2]]),
        nn.pad(%x, 0, pad_width=[[0, 0], [1, 2], [3, 0]], pad_mode="edge"),
        nn.pad(%x, 0, pad_width=[[0, -1], [11, 2], [1, 30]], pad_mode="reflect"),
        nn.mirror_pad(%x, pad_width=[[5, 5], [1, 2], [0, 8]]))""",
        0,
        x=(2, 4, 7),
        y=(),
    ),
    "tile and repeat": case(
        "(tile(%x, reps=[2, 1, 3]), repeat(%x, repeats=2, axis=1))",
        0,
        x=(5, 33),
    ),
    "nearest pixels": case(
        'nn.upsampling(%x, scale_h=2.0, scale_w=1.7, method="nearest_neighbor")',
        0,
        x=whole_numbers(2, 3, 5, 9, dtype="uint8"),
    ),
    "linear resize": case("image.resize2d(%x, size=[75, 131])", x=(2, 3, 50, 41)),
    "cubic resize, channels last": case(
        'image.resize2d(%x, size=[4, 6], layout="NHWC", method="cubic", cubic_exclude=True)',
        x=(2, 9, 11, 19),
    ),
}

CASES = LOOPS | REDUCTIONS | PRODUCTS | CONVOLUTIONS | POOLS | ROWS | INDEXING
