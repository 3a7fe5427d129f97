"""The programs that test the C kernels, and more for the edges that only the CUDA ones have."""

import re

import numpy as np

from tests.kernels.cases import (
    BRAIN,
    CASES,
    HALF,
    INDEXING,
    NHWC,
    case,
    indices,
    spoiled,
    whole_numbers,
)
from tests.support import normal

EVERY_FLOAT16 = np.arange(1 << 16, dtype="uint16").view("float16")
SUBNORMAL = np.array([1e-45, -3e-39, 1.2e-38], "float32")

EDGES = {
    "subnormal numbers": case("(%x + %x, %x > 0.0, max(%x * 0.25))", 0, x=SUBNORMAL),
    "every float16": case("%x * %x - %x", 0, x=EVERY_FLOAT16),
    "six axes": case("transpose(%x) + %y", 0, x=(2, 3, 2, 3, 2, 3), y=(3, 2, 3, 2, 3, 2)),
    "nothing to read": case('ones(shape=[300, 301], dtype="int8")', 0),
    "sum in parts": case("mean(%x, axis=[1])", x=(3, 70_001)),
    "columns in parts": case("max(%x, axis=[0])", 0, x=spoiled(1001, 33)),
    "bytes in parts": case("sum(%x)", 0, x=whole_numbers(70_001, dtype="int8")),
    "teams of two warps": case("(sum(%x, axis=[1]), nn.softmax(%x))", x=(7, 50)),
    "no axis to fold": case("sum(%x * 2.0)", 0, x=()),
    "softmax by columns": case("nn.softmax(%x, axis=0)", x=(3, 33_000)),
    "float16 softmax": case("nn.log_softmax(%x + %x)", HALF, "float16", x=(5, 77)),
    "float64 softmax": case("nn.softmax(%x, axis=1)", 1e-14, "float64", x=(3, 40, 5)),
    "layer norm across": case("nn.layer_norm(%x, %y, %y, axis=1)", x=(3, 40, 5), y=(40,)),
    "top k of a long row": case(
        'topk(%x, k=7, dtype="int64")', 0, x=whole_numbers(2, 2500, dtype="float16")
    ),
    "float16 stack": case("nn.batch_matmul(%x, %y)", HALF, "float16", x=(1, 5, 300), y=(3, 300, 4)),
    "lone float16 dot product": case("nn.dense(%x, %y)", HALF, "float16", x=(1, 99), y=(1, 99)),
    "bfloat16 stacks, both transposed": case(
        "nn.batch_matmul(%x, %y, transpose_a=True, transpose_b=True)",
        BRAIN,
        "bfloat16",
        x=(3, 70, 5),
        y=(3, 4, 70),
    ),
    "heads that lie among one another": case(
        "let %h = transpose(%x, axes=[1, 0, 2]); nn.batch_matmul(%h, %h, transpose_b=True)",
        x=(7, 3, 5),
    ),
    "parts of rows, and rows backwards": case(
        "nn.dense(strided_slice(%x, begin=[1, 3], end=[6, 10]), reverse(%y, axis=0))",
        1e-14,
        "float64",
        x=(6, 11),
        y=(4, 7),
    ),
    "one row many times": case("nn.dense(broadcast_to(%x, shape=[5, 7]), %y)", x=(1, 7), y=(4, 7)),
    "windows that overlap": case("nn.conv1d(%x, %w)", x=(1, 1, 20), w=(3, 1, 4)),
    "float16 into float32": case(
        'nn.dense(%x, %w, out_dtype="float32")', 2e-6, "float16", x=(9, 300), w=(35, 300)
    ),
    "pointwise, of a batch": case("nn.conv2d(%x, %w, strides=[2])", x=(3, 5, 7, 9), w=(4, 5, 1, 1)),
    "pointwise, channels last": case(f"nn.conv2d(%x, %w, {NHWC})", x=(2, 7, 9, 5), w=(1, 1, 5, 4)),
    "float16 convolution": case(
        "nn.conv2d(%x, %w, padding=[1])", HALF, "float16", x=(2, 5, 6, 7), w=(4, 5, 3, 3)
    ),
    "bfloat16 groups, channels last": case(
        f"nn.conv2d(%x, %w, groups=2, padding=[1], {NHWC})",
        BRAIN,
        "bfloat16",
        x=(2, 6, 7, 4),
        w=(3, 3, 2, 6),
    ),
    "one layout in, another out": case(
        'nn.conv2d(%x, %y, padding=[1], out_layout="NHWC")', x=(2, 5, 6, 7), y=(4, 5, 3, 3)
    ),
    "depthwise and its own input": case(
        "let %y = %x * 2.0; nn.conv2d(%y, %w, groups=5, padding=[1]) + %y",
        x=(2, 5, 19, 17),
        w=(5, 1, 3, 3),
    ),
    "depthwise, channels last": case(
        f"nn.conv2d(%x, %w, groups=3, dilation=[2], padding=[1, 2], {NHWC})",
        HALF,
        "float16",
        x=(2, 8, 9, 3),
        w=(3, 2, 2, 3),
    ),
    "float16 attention, causal and masked in float32": case(
        "nn.attention(%q, %k, %k, %b, causal=True)",
        HALF,
        "float16",
        q=(2, 70, 2, 24),
        k=(2, 70, 1, 24),
        b=normal(2, 1, 1, 70),
    ),
    "bfloat16 attention into float32": case(
        'nn.attention(%q, %k, %k, out_dtype="float32")',
        2e-6,
        "bfloat16",
        q=(1, 3, 2, 8),
        k=(1, 9, 2, 8),
    ),
    "embedding and its epilogue": case(
        'take(%w, %i, axis=0, mode="fast") * %y + %y',
        0,
        "bfloat16",
        w=(9, 70),
        i=indices(-9, 9, 2, 5, dtype="int64"),
        y=(5, 70),
    ),
    "take from what it is added to": case(
        "let %y = %x * 2.0; take(%y, %i, axis=0) + %y", 0, x=(300, 3), i=indices(0, 300, 300)
    ),
    "take truth values": case(
        "take(%x > 0.0, %i)", 0, x=(3, 5), i=indices(0, 200, 7, dtype="uint8")
    ),
    "pool in three dimensions": case(
        "nn.avg_pool3d(%x, pool_size=[2, 3, 2], padding=[1], ceil_mode=True) > 0.0",
        x=(2, 2, 4, 5, 6),
    ),
}

# These have no kernel of their own on a GPU, or one that is too small for them.
BY_CUPY = {
    **{name: c for name, c in CASES.items() if re.search(r"_transpose\(", c.body)},
    **{name: c for name, c in INDEXING.items() if not re.match(r"\(?(take|gather|adv_)", c.body)},
    "float64 attention": case("nn.attention(%q, %q, %q)", 1e-14, "float64", q=(1, 3, 2, 8)),
    "indices of two dtypes": case(
        "adv_index((%x, %i, %j))",
        0,
        x=(5, 6),
        i=indices(-5, 5, 4),
        j=indices(0, 6, 4, dtype="int8"),
    ),
    "indices for five axes": case("gather_nd(%x, %i)", 0, x=(2,) * 5, i=indices(0, 2, 5, 3)),
    "seven axes": case("transpose(%x) + %x", 0, x=(2,) * 7),
    "many operands": case(
        " + ".join(f"%x{i}" for i in range(30)), 0, **{f"x{i}": (5,) for i in range(30)}
    ),
}
BY_KERNELS = {name: CASES[name] for name in CASES if name not in BY_CUPY} | EDGES
