import itertools

import numpy as np
import pytest

import relaylite
from relaylite.ir.dtypes import DType
from tests.passes.harness import after, agrees, executable, operators
from tests.support import function_of, normal

ARRAYS = {
    "x": np.array([[-0.0, 0.0, np.nan], [np.inf, -1.5, 3e38]], "float32"),
    "n": np.array([-(2**31), 2**31 - 1, 2**24 + 1, -1], "int32"),
}
PASS = "simplify-expr"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("let %a = %x; let %t = (%a, %n); copy(%t.0)", ""),
        ("reshape(%x, newshape=[2, -1])", ""),
        ("reshape(reshape(%x, newshape=[6]), newshape=[3, 2])", "reshape"),
        ("squeeze(expand_dims(%x, axis=1))", ""),
        ("nn.batch_flatten(expand_dims(reshape(%x, newshape=[6]), axis=0))", "reshape"),
        ("transpose(transpose(%x))", ""),
        ("%0 = stack((%x, %x)); transpose(transpose(%0), axes=[1, 0, 2])", "stack transpose"),
        ("transpose(expand_dims(%x, axis=0), axes=[1, 0, 2])", "reshape"),
        ("reshape(transpose(%x), newshape=[2, 3])", "transpose reshape"),
        ("concatenate((%x,))", ""),
        ("tile(broadcast_to(%x, shape=[2, 3]), reps=[1, 1])", ""),
        ("strided_slice(%x, begin=[0], end=[9], strides=[1])", ""),
        ("strided_slice(%x, begin=[9], end=[-9], strides=[-1])", "strided_slice"),
        ("nn.pad(%x, 0f, pad_width=[[0, 0], [0, 0]])", ""),
        ("nn.pad(%x, 0f, pad_width=[[1, -1], [0, 0]])", "nn.pad"),
        ("take(expand_dims(%x, axis=0), 0, axis=0)", ""),
        ("cast_like(%n, exp(%x))", "cast"),
        ("(zeros_like(exp(%x)), ones_like(%n), full_like(%x, 2))", "zeros ones full"),
        ("reshape_like(%x, transpose(%x))", "reshape"),
        ("broadcast_to_like(2f, exp(%x))", "broadcast_to"),
        ("slice_like(%n, %x, axes=[0])", "strided_slice"),
        ("collapse_sum_like(%n, max(%n))", "collapse_sum_to"),
        ("(1f * %x * 1f / 1f - 0f) + -0f", ""),
        ("(0 + %n * ones_like(%n)) / 1 - 0", ""),
        ("%x + 0f", "add"),
        ("%x - -0f", "subtract"),
        ("%x + zeros_like(%x)", "zeros add"),
        ("(%x * 0f, %x - %x, 1f / %x, 0 - %n)", "multiply subtract divide subtract"),
        ('%x * ones(shape=[2, 2, 3], dtype="float32")', "ones multiply"),
        ("(%n * 2 / 2, %n / 2 * 2)", "multiply divide divide multiply"),
        ("%x + 12582912f + -12582912f", "add add"),
        ("(power(%x, 2f), power(%n, 2), power(%x, 1f))", "multiply multiply"),
        ("(negative(negative(%x)), bitwise_not(bitwise_not(%n)))", ""),
        ('cast(clip(%x, a_min=-128f, a_max=127f), dtype="int8")', "clip cast"),
        ('cast(cast(%x, dtype="float64"), dtype="float32")', ""),
        ('cast(cast(%n, dtype="int64"), dtype="float32")', "cast"),
        ('cast(cast(%n, dtype="float32"), dtype="int32")', "cast cast"),
        ('cast(cast(%x, dtype="int32"), dtype="bool")', "cast cast"),
        ('cast(cast(%n, dtype="uint32"), dtype="int64")', "cast cast"),
        ('cast(cast(%n, dtype="float64"), dtype="uint64")', "cast cast"),
        (
            "transpose(annotation.stop_fusion(transpose(%x)))",
            "transpose annotation.stop_fusion transpose",
        ),
    ],
)
def test_rewrites_are_exact(body, left):
    assert operators(agrees(function_of(body, **ARRAYS), PASS, *ARRAYS.values())) == left.split()


def extremes(dtype):
    if dtype.is_float:
        numbers = [-0.0, 0.1, -0.7, 255.5, 2049, 2**24 + 1, 2.0**63, -1e300, 1e-40, np.nan, np.inf]
        with np.errstate(over="ignore"):
            return np.array(numbers).astype(dtype.numpy)
    low, high = dtype.bounds
    return np.array([low, low + 1, high // 2 + 1, high - 1, high, 0, 1], dtype.numpy)


@pytest.mark.parametrize("source", list(DType))
def test_every_chain_of_two_casts(source):
    pairs = itertools.product(DType, DType)
    chains = ", ".join(f'cast(cast(%x, dtype="{a}"), dtype="{b}")' for a, b in pairs)
    x = extremes(source)
    agrees(function_of(f"({chains})", x=x), PASS, x)


@pytest.mark.parametrize(("channels", "left"), [(4, 0), (3, 2)])
def test_layouts_that_undo_each_other(channels, left):
    x = normal(1, channels, 2, 2)
    body = """%0 = layout_transform(%x, src_layout="NCHW", dst_layout="NCHW2c");
      layout_transform(%0, src_layout="NCHW2c", dst_layout="NCHW")"""
    assert len(operators(agrees(function_of(body, x=x), PASS, x))) == left


@pytest.mark.parametrize(
    ("pad", "layout", "merged"),
    [
        ("0f, pad_width=[[0, 0], [0, 0], [1, 2], [3, 0]]", "NCHW", True),
        ("0, pad_width=[[0, 0], [1, 2], [3, 0], [0, 0]]", "NHWC", True),
        ("0f, pad_width=[[1, 0], [0, 0], [1, 2], [3, 0]]", "NCHW", False),
        ("0f, pad_width=[[0, 0], [0, 0], [1, -1], [0, 0]]", "NCHW", False),
        ("1f, pad_width=[[0, 0], [0, 0], [1, 1], [1, 1]]", "NCHW", False),
        ('0f, pad_width=[[0, 0], [0, 0], [1, 1], [1, 1]], pad_mode="edge"', "NCHW", False),
    ],
)
def test_zero_padding_goes_into_a_convolution(pad, layout, merged):
    arrays = {"x": normal(1, 4, 4, 4), "w": normal(2, 4, 3, 3)}
    body = f'nn.conv2d(nn.pad(%x, {pad}), %w, padding=[1, 0, 0, 2], data_layout="{layout}")'
    program = agrees(function_of(body, **arrays), PASS, *arrays.values(), tolerance=1e-6)
    assert ("nn.pad" not in operators(program)) == merged


@pytest.mark.parametrize(
    "body",
    [
        "let %a: Tensor[(2), float32] = %x; %a",
        "let %a: Tensor[(2), float32] = negative(%x); negative(%a)",
        "let %a: Tensor[(2), float32] = %x * 1f; %a",
        "let %t: (Tensor[(2), float32],) = (%x,); %t.0",
        "reshape(reshape(%x, newshape=[2]), newshape=[-1])",
        '%x * ones(shape=[2], dtype="float32")',
    ],
)
def test_size_checks_survive(body):
    program = agrees(f"def @main(%x: Tensor[(?), float32]) {{ {body} }}", PASS, normal(2))
    with pytest.raises(relaylite.Error):
        executable(program)(normal(3))


def test_values_tied_to_devices_stay():
    text = """def @main(%x {virtual_device="cuda:0"}: float32) {
      let %a {virtual_device="cuda:0"} = negative(%x);
      (on_device(%x * 1f, virtual_device="cpu:0"), negative(%a)) }"""
    assert operators(after(text, PASS)) == ["negative", "multiply", "on_device", "negative"]
