import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_refuses, call, floats, ints, op, ramp, typed
from tests.support import assert_same, normal


def resize(row, size, mode="half_pixel", **attributes):
    operator = op("image.resize1d", size=size, coordinate_transformation_mode=mode, **attributes)
    return call(operator, row[None, None])[0, 0]


@pytest.mark.parametrize(("old", "new"), [(3, 7), (7, 3), (4, 4)])
@pytest.mark.parametrize(
    ("mode", "source"),
    [
        ("half_pixel", lambda i, n, m: (i + 0.5) * n / m - 0.5),
        ("pytorch_half_pixel", lambda i, n, m: (i + 0.5) * n / m - 0.5),
        ("asymmetric", lambda i, n, m: i * n / m),
        ("align_corners", lambda i, n, m: i * (n - 1) / (m - 1)),
        ("tf_half_pixel_for_nn", lambda i, n, m: (i + 0.5) * n / m),
        ("tf_crop_and_resize", lambda i, n, m: (0.1 + i * 0.9 / (m - 1)) * (n - 1)),
    ],
)
def test_linear_in_every_coordinate_mode(mode, source, old, new):
    row = normal(old, dtype="float64")
    expected = np.interp(source(np.arange(new), old, new), np.arange(old), row)
    assert_same(resize(row, new, mode, roi=(0.1, 1)), expected, 1e-12)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("half_pixel", 2), ("pytorch_half_pixel", 1), ("align_corners", 1), ("tf_crop_and_resize", 2)],
)
def test_a_single_output(mode, expected):
    assert_same(resize(floats([1, 2, 3]), 1, mode, roi=(0, 1)), floats([expected]))


@pytest.mark.parametrize(
    ("rounding", "mode", "expected"),
    [
        ("round", "asymmetric", [1, 2, 2, 3, 3, 3]),
        ("round_prefer_ceil", "asymmetric", [1, 2, 2, 3, 3, 3]),
        ("round_prefer_floor", "asymmetric", [1, 1, 2, 2, 3, 3]),
        ("ceil", "half_pixel", [1, 2, 2, 3, 3, 3]),
        ("floor", "half_pixel", [1, 1, 1, 2, 2, 3]),
        ("", "half_pixel", [1, 1, 1, 2, 2, 3]),
        ("", "align_corners", [1, 1, 2, 2, 3, 3]),
    ],
)
def test_nearest(rounding, mode, expected):
    found = resize(
        ramp(3, dtype="int64") + 2**60, 6, mode, method="nearest_neighbor", rounding_method=rounding
    )
    assert_same(found, ints(expected, "int64") + 2**60)


@pytest.mark.parametrize("exclude", [False, True])
@pytest.mark.parametrize("alpha", [-0.5, -0.75])
def test_cubic(alpha, exclude):
    row, positions = normal(4, dtype="float64"), np.arange(-3, 7)
    d = abs((np.arange(9)[:, None] + 0.5) * 4 / 9 - 0.5 - positions)
    near, far = np.polyval([alpha + 2, -alpha - 3, 0, 1], d), alpha * np.polyval([1, -5, 8, -4], d)
    weights = np.select([d <= 1, d < 2], [near, far])
    if exclude:
        weights *= (positions >= 0) & (positions < 4)
    expected = weights @ row[positions.clip(0, 3)] / weights.sum(axis=1)
    found = resize(row, 9, method="cubic", cubic_alpha=alpha, cubic_exclude=exclude)
    assert_same(found, expected, 1e-12)


def test_a_crop_extrapolates():
    found = resize(floats([2, 4]), 5, "tf_crop_and_resize", roi=(-0.5, 1.5), extrapolation_value=9)
    assert_same(found, floats([9, 2, 3, 4, 9]))


def test_integer_pixels():
    assert_same(resize(ints([200] * 3, "uint8"), 11), ints([200] * 11, "uint8"))
    assert_same(resize(ints([0, 1], "uint8"), 4, out_dtype="float32"), floats([0, 0.25, 0.75, 1]))
    overshot = resize(ints([0, 255], "uint8"), 8, method="cubic")
    assert (overshot[0], overshot[-1]) == (0, 255)


def test_each_axis_has_its_own_size_and_roi():
    z, y, x = np.ix_([0, 0.5, 1], [0.5, 1], [1, 0.75, 0.5, 0.25])
    operator = op(
        "image.resize3d",
        size=(3, 2, 4),
        roi=(0, 0.5, 1, 1, 1, 0.25),
        coordinate_transformation_mode="tf_crop_and_resize",
        layout="NDHWC",
    )
    expected = floats(1 + 4 * z + 2 * y + x)[None, ..., None]
    assert_gives(operator, [ramp(1, 2, 2, 2, 1, dtype="float32")], expected)


@pytest.mark.parametrize(
    ("attributes", "identity"),
    [
        ({"method": "cubic"}, 0),
        ({"out_dtype": "float16"}, None),
        ({"coordinate_transformation_mode": "tf_half_pixel_for_nn"}, None),
        ({"coordinate_transformation_mode": "tf_crop_and_resize", "roi": (1, 0)}, None),
    ],
)
def test_when_the_same_size_is_the_identity(attributes, identity):
    operator = op("image.resize1d", size=3, **attributes)
    assert operator.identity_by_shape(typed(1, 1, 3, dtype="float32")) == identity


IMAGE = floats([[[[0, 2], [4, 6]]]])


@pytest.mark.parametrize(
    ("operator", "others", "expected"),
    [
        (op("nn.upsampling", scale_h=1, scale_w=2), [], [[0, 0, 2, 2], [4, 4, 6, 6]]),
        (op("nn.upsampling", scale_h=1.25, scale_w=0.5), [], [[0], [4]]),  # 2.5 becomes 2
        (op("nn.upsampling", scale_h=0.5, scale_w=2, method="bilinear"), [], [[0, 1, 2, 2]]),
        (
            op("dyn.nn.upsampling", method="bilinear", align_corners=True),
            [floats(1), floats(1.5)],
            [[0, 1, 2], [4, 5, 6]],
        ),
        (op("dyn.image.resize2d"), [ints([1, 4]), floats([0] * 4)], [[2, 2.5, 3.5, 4]]),
        (op("image.resize", size=(1, 4)), [], [[2, 2.5, 3.5, 4]]),
    ],
)
def test_other_spellings(operator, others, expected):
    assert_gives(operator, [IMAGE, *others], floats([[expected]]))


def test_upsampling3d():
    volume, scales = normal(1, 2, 2, 1, 2), {"scale_d": 2, "scale_h": 3, "scale_w": 1}
    mode, expected = (
        {"coordinate_transformation_mode": "asymmetric"},
        volume.repeat(2, 2).repeat(3, 3),
    )
    assert_gives(op("nn.upsampling3d", **scales, **mode), [volume], expected)
    assert_gives(
        op("dyn.nn.upsampling3d", **mode), [volume, *map(floats, scales.values())], expected
    )


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("image.resize2d"), [IMAGE], "size: expected a list of 1 or 2"),
        (op("image.resize2d", size=2, roi=(0, 1)), [IMAGE], "roi: expected 4 finite numbers"),
        (op("image.resize2d", size=2), [IMAGE[:, :, :0]], "expected pixels"),
        (op("nn.upsampling", scale_h=0, scale_w=1), [IMAGE], "scale_h: expected a positive"),
        (
            op("dyn.nn.upsampling"),
            [IMAGE, floats(1), floats(np.nan)],
            "scale_w: expected a positive",
        ),
        (op("dyn.image.resize2d"), [IMAGE, ints([1, -1]), floats([])], "size: expected 0 or more"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)
