"""Imports and exports that are held to exact arithmetic, or to the standard's own formulas."""

import math
from fractions import Fraction

import numpy as np
import pytest

import relaylite
from tests.onnx.models import assert_imports, ints, one_node, onnx
from tests.support import assert_same, normal

HALF = Fraction(1, 2)
PLACES = {
    "asymmetric": lambda i, old, new, scale: i / scale,
    "half_pixel": lambda i, old, new, scale: (i + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda i, old, new, scale: (i + HALF) / scale - HALF,
    "tf_half_pixel_for_nn": lambda i, old, new, scale: (i + HALF) / scale,
    "align_corners": lambda i, old, new, scale: Fraction(i * (old - 1), new - 1),
    "half_pixel_symmetric": lambda i, old, new, scale: (
        HALF * old * (1 - new / (scale * old)) + (i + HALF) / scale - HALF
    ),
}
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda at: math.ceil(at - HALF),
    "round_prefer_ceil": lambda at: math.floor(at + HALF),
}


def pixels(old, new, scale, place, rounding):
    found = [ROUNDINGS[rounding](PLACES[place](i, old, new, scale)) for i in range(new)]
    return np.clip(found, 0, old - 1).astype("float32")


def resizer(inputs, place, rounding, **options):
    modes = {"coordinate_transformation_mode": place, "nearest_mode": rounding}
    model, _ = one_node("Resize", inputs, opset=19, **modes, **options)
    return relaylite.compile(relaylite.from_onnx(model), opt_level=0)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_resize_decides_ties_exactly(place, rounding):
    x = np.arange(26, dtype="float32")
    by_size = resizer([x, None, None, ints(7)], place, rounding, open_axes=[0])
    by_scale = resizer([x, None, np.float32([2])], place, rounding, open_axes=[0])
    for old in (5, 14, 26):
        for new in range(2, 45):
            expected = pixels(old, new, Fraction(new, old), place, rounding)
            assert_same(by_size(x[:old], ints(new)), expected)
        for scale in (0.75, 1.25, 1.5, 3, 3.5):
            expected = pixels(old, int(old * scale), Fraction(scale), place, rounding)
            assert_same(by_scale(x[:old], np.float32([scale])), expected)
    fixed = resizer([x, None, None, ints(7)], place, rounding, constant=[3])
    assert_same(fixed(x), pixels(26, 7, Fraction(7, 26), place, rounding))


@pytest.mark.parametrize(("policy", "other"), [("not_larger", 50), ("not_smaller", 2)])
def test_a_kept_aspect_ratio_is_exact_too(policy, other):
    x = np.tile(np.arange(26, dtype="float32"), (13, 1))
    inputs, modes = [x, None, None, ints(other, 7)], ("half_pixel", "round_prefer_ceil")
    resize = resizer(inputs, *modes, constant=[3], keep_aspect_ratio_policy=policy)
    assert_same(resize(x), np.tile(pixels(26, 7, Fraction(7, 26), *modes), (4, 1)))


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("auto_pad", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
def test_a_transposed_convolution_has_its_output_shape_at_open_sizes(level, auto_pad):
    inputs = [normal(1, 2, 4, 4), normal(2, 3, 3, 3), normal(3)]
    options = {"output_shape": [8, 10], "strides": [2, 2], "auto_pad": auto_pad}
    model, _ = one_node("ConvTranspose", inputs, constant=[1, 2], open_axes=[0, 2, 3], **options)
    calls = [{"in0": normal(n, 2, h, w)} for n, h, w in [(1, 4, 4), (2, 4, 5), (1, 5, 6)]]
    assert_imports(model, *calls, level=level)
    assert "-> Tensor[(n0, 3, 8, 10), float32]" in str(relaylite.from_onnx(model))


def test_bfloat16_weights_are_numbers_and_not_bit_patterns():
    model, given = one_node("Add", [np.zeros(2, "bfloat16")] * 2, constant=[1])
    weight = onnx.TensorProto(name="in1", data_type=16, dims=[2], int32_data=[0x3FC0, 0xC000])
    model.graph.initializer[0].CopyFrom(weight)
    found = relaylite.compile(relaylite.from_onnx(model), opt_level=0)(given)
    assert found.tolist() == [1.5, -2]


@pytest.mark.parametrize("rows", [0, 1, 2])
@pytest.mark.parametrize(
    "body", ["concatenate((%x, %x), axis=1)", "reshape(%x, newshape=[-1])", "nn.relu(%x)"]
)
def test_a_size_at_the_end_of_int64_is_refused_at_its_line(rows, body):
    text = f"def @main(%x: Tensor[({rows}, {2**63 - 1}), float32]) {{\n{body} }}"
    with pytest.raises(relaylite.Error, match="cannot be exported") as caught:
        relaylite.to_onnx(relaylite.parse(text))
    assert caught.value.line == 2
