"""Operators that move elements: shapes, slices, gathers and resizes."""

import re

import numpy as np
import pytest

import relaylite
from tests.tflite.models import (
    LEVELS,
    Model,
    Tensor,
    activations,
    assert_imports,
    check,
    constant,
    drawn,
    imported,
    in_litert,
    ints,
    one_node,
    slow,
)

DATA = "the data"
# An operator, its inputs, how many outputs it has, and its options.
MOVES = [
    ("RESHAPE", [DATA, ints(-1, 8)], 1, {}),
    ("EXPAND_DIMS", [DATA, ints(-2)], 1, {}),
    ("TRANSPOSE", [DATA, ints(2, 0, -1, 1)], 1, {}),
    ("REVERSE_V2", [DATA, ints(1, 2)], 1, {}),
    ("TILE", [DATA, ints(1, 2, 1, 3)], 1, {}),
    ("BROADCAST_TO", [DATA, ints(3, 2, 4, 6, 8)], 1, {}),
    ("CONCATENATION", [DATA] * 3, 1, {"options": "Concatenation", "axis": -2}),
    ("PACK", [DATA] * 2, 1, {"options": "Pack", "values_count": 2, "axis": -2}),
    ("UNPACK", [DATA], 4, {"options": "Unpack", "num": 4, "axis": 1}),
    ("SPLIT", [ints(-2), DATA], 3, {"options": "Split", "num_splits": 3}),
    ("SPLIT_V", [DATA, ints(1, -1, 2), ints(3)], 3, {"options": "SplitV", "num_splits": 3}),
    ("PAD", [DATA, ints([0, 0], [1, 2], [0, 3], [1, 0])], 1, {}),
    ("MIRROR_PAD", [DATA, ints([0, 0], [3, 2], [0, 3], [1, 0])], 1, {"options": "MirrorPad"}),
    ("MIRROR_PAD", [DATA, ints(*[[2, 1]] * 4)], 1, {"options": "MirrorPad", "mode": 1}),
    ("SPACE_TO_DEPTH", [DATA], 1, {"options": "SpaceToDepth", "block_size": 2}),
    ("DEPTH_TO_SPACE", [DATA], 1, {"options": "DepthToSpace", "block_size": 2}),
    ("SPACE_TO_BATCH_ND", [DATA, ints(2, 3), ints([1, 1], [0, 3])], 1, {}),
    ("BATCH_TO_SPACE_ND", [DATA, ints(1, 2), ints([1, 0], [2, 1])], 1, {}),
    ("SLICE", [DATA, ints(1, 0, 2, 3), ints(1, -1, 3, -1)], 1, {}),
    ("GATHER", [DATA, ints([5, 0], [2, 2])], 1, {"options": "Gather", "axis": -2}),
    ("GATHER", [DATA, ints([3], [1])], 1, {"options": "Gather", "axis": 2, "batch_dims": 1}),
    ("GATHER_ND", [DATA, ints([[1, 3]], [[0, 2]])], 1, {}),
]


@pytest.mark.parametrize(
    ("numbers", "level"), [("int8", 0), slow("float32", 0), slow("uint8", 0), slow("int8", 2)]
)
@pytest.mark.parametrize(("kind", "inputs", "count", "options"), MOVES, ids=[m[0] for m in MOVES])
def test_move(kind, inputs, count, options, numbers, level):
    given = [activations(numbers, (2, 4, 6, 8)) if x is DATA else x for x in inputs]
    model = one_node(kind, given, [activations(numbers) for _ in range(count)], **options)
    assert_imports(model, reference=in_litert, level=level)


@pytest.mark.parametrize("axes", [[], [-1], [0, 2]])
def test_squeeze(axes):
    model = one_node("SQUEEZE", [Tensor((1, 3, 1))], Tensor(), "Squeeze", squeeze_dims=axes)
    assert_imports(model, reference=in_litert)


@pytest.mark.parametrize("numbers", ["float32", "int8"])
def test_pad_with_a_value(numbers):
    inputs = [activations(numbers, (2, 3)), ints([1, 0], [2, 1]), activations(numbers, (1,))]
    assert_imports(one_node("PADV2", inputs, activations(numbers)))


def test_concatenation_moves_uint8_to_one_scale():
    parts = [
        activations("uint8", (256,), *scaling) for scaling in [(0.1, -7), (0.03, 20), (0.06, 3)]
    ]
    model = one_node("CONCATENATION", parts, activations("uint8", (), 0.06, 3), "Concatenation")
    check(model, "uint8", [np.arange(256, dtype="uint8")] * 3)


@pytest.mark.parametrize(
    ("kind", "inputs", "dtype", "options"),
    [
        ("SHAPE", [Tensor((2, 5))], "int64", {"options": "Shape", "out_type": 4}),
        ("FILL", [ints(2, 3), Tensor()], "float32", {}),
        ("ZEROS_LIKE", [Tensor((2, 5), "int32")], "int32", {}),
        ("RANGE", [constant(n, "int32") for n in (9, -2, -3)], "int32", {}),
        ("RANGE", [constant(n, "float32") for n in (0.5, 3, 0.75)], "float32", {}),
        ("BROADCAST_ARGS", [ints(2, 1, 3), ints(5, 1)], "int32", {}),
    ],
)
def test_constructor(kind, inputs, dtype, options):
    assert_imports(one_node(kind, inputs, Tensor((), dtype), **options), reference=in_litert)


@pytest.mark.parametrize("axis", [-1, 0])
def test_one_hot(axis):
    values = [constant(4, "int32"), constant(5, "float32"), constant(-1, "float32")]
    model = one_node("ONE_HOT", [Tensor((5,), "int32"), *values], Tensor(), "OneHot", axis=axis)
    assert_imports(model, [np.array([0, 3, -1, 4, 2], "int32")], reference=in_litert)


@pytest.mark.parametrize(
    ("begin", "end", "strides", "masks"),
    [
        ([1, -3, 0], [3, 99, -1], [1, 2, 3], {}),
        ([3, -1, 9], [0, -99, 2], [-1, -2, -3], {}),
        ([1, 1, 1], [2, 2, 2], [1, -1, -1], {"begin_mask": 3, "end_mask": 5}),
        ([-1, 0, 2], [0, 4, 3], [1, 1, 1], {"shrink_axis_mask": 5}),
        ([2, 1], [3, 2], [1, 1], {"shrink_axis_mask": 1, "begin_mask": 1}),
        ([0, 1], [0, 4], [1, 2], {"ellipsis_mask": 1}),
        ([1, 0, 0, 2], [3, 0, 0, 3], [1] * 4, {"ellipsis_mask": 4, "new_axis_mask": 2}),
        ([0, 0, 2], [0, 0, 3], [1] * 3, {"ellipsis_mask": 1, "new_axis_mask": 2, "end_mask": 4}),
        ([1, 2, 0], [2, 2, 3], [1, 1, 1], {"offset": True}),
    ],
)
def test_strided_slice(begin, end, strides, masks):
    inputs = [Tensor((4, 5, 6)), ints(*begin), ints(*end), ints(*strides)]
    model = one_node("STRIDED_SLICE", inputs, Tensor(), "StridedSlice", **masks)
    assert_imports(model, reference=in_litert)


def test_a_slice_that_starts_where_an_input_says():
    model = one_node("SLICE", [Tensor((4, 5)), Tensor((2,), "int32"), ints(2, -1)], Tensor())
    x = model.arguments()[0]
    assert_imports(model, *[[x, np.int32(at)] for at in ([0, 1], [2, 4])], reference=in_litert)
    with pytest.raises(relaylite.Error):
        relaylite.compile(imported(model.content()), opt_level=0)(x, np.int32([3, 0]))


def lookup(kind, table, out):
    indices = Tensor((3, 1) if kind == "GATHER_ND" else (3,), "int32")
    inputs = [indices, table] if kind == "EMBEDDING_LOOKUP" else [table, indices]
    return one_node(kind, inputs, out, "Gather" if kind == "GATHER" else None)


@pytest.mark.parametrize("scale", [None, 0.3, np.linspace(0.1, 0.9, 50)])
def test_embedding_lookup(scale):
    table = drawn(np.random.default_rng(0), (50, 30), "float32" if scale is None else "int8")
    model = lookup("EMBEDDING_LOOKUP", constant(table, None, scale), Tensor())
    assert_imports(model, [np.int32([49, 0, 7])], reference=in_litert, tolerance=0)
    folded = relaylite.check(relaylite.transform(imported(model.content()), "fold-constant"))
    text = relaylite.to_text(folded, types=True, metadata=False)
    assert set(re.findall(r"\(50, 30\), (\w+)", text)) == {table.dtype.name}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("kind", ["GATHER", "GATHER_ND", "EMBEDDING_LOOKUP"])
def test_an_index_out_of_range_is_an_error(kind, level):
    model = lookup(kind, constant(np.arange(20).reshape(5, 4), "float32"), Tensor())
    executable = relaylite.compile(imported(model.content()), opt_level=level)
    assert executable(np.int32([4, 0, 1]).reshape(model.inputs[0].shape))[0, 0] == 16
    for index in (5, -1):
        with pytest.raises(relaylite.Error, match="expected an index"):
            executable(np.int32([0, index, 1]).reshape(model.inputs[0].shape))


def resize(kind, data, size, out, mode):
    options = kind.title().replace("_", "")
    return one_node(kind, [data, size], out, options, **({mode: True} if mode else {}))


MODES = [None, "align_corners", "half_pixel_centers"]


@pytest.mark.parametrize(
    ("mode", "sizes", "level"),
    [
        ("half_pixel_centers", [(5, 23)], 0),
        *[slow(mode, [(14, 20), (5, 23), (1, 3), (287, 10), (7, 1100)], 0) for mode in MODES],
        slow("half_pixel_centers", [(14, 30)], 2),
    ],
)
@pytest.mark.parametrize("numbers", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("kind", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
def test_resize(kind, mode, numbers, sizes, level):
    for size in sizes:
        data, out = activations(numbers, (2, 7, 10, 5)), activations(numbers)
        check(resize(kind, data, ints(*size), out, mode), numbers, level=level)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("numbers", ["float32", slow("int8")])
@pytest.mark.parametrize("kind", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
def test_resize_by_a_factor_on_open_sizes(kind, numbers, level):
    model, data = Model(), activations(numbers, (1, 4, 4, 3))
    data.extra = {"shapeSignature": [1, -1, -1, 3]}
    shape = model.add("SHAPE", [data], Tensor((4,), "int32"), "Shape", out_type=2)
    space = model.add("SLICE", [shape, ints(1), ints(2)], Tensor((2,), "int32"))
    size = model.add("MUL", [space, ints(2, 3)], Tensor((2,), "int32"), "Mul")
    options = kind.title().replace("_", "")
    model.add(kind, [data, size], activations(numbers), options, half_pixel_centers=True)
    random = np.random.default_rng(0)
    calls = [[drawn(random, (1, *space, 3), numbers)] for space in [(4, 4), (7, 2)]]
    assert_imports(model, *calls, reference=in_litert, level=level)
