import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from tests.ops.contract import assert_gives, assert_refuses, call, floats, ints, op, ramp
from tests.support import assert_same, normal


@pytest.mark.parametrize("extents", [(4, 5), (3, 4, 2)])
@pytest.mark.parametrize(("method", "order"), [("nearest", 0), ("bilinear", 1)])
@pytest.mark.parametrize(
    ("padding_mode", "align_corners", "scipy_mode"),
    [
        ("zeros", True, "grid-constant"),
        ("zeros", False, "grid-constant"),
        ("border", False, "nearest"),
        ("reflection", True, "mirror"),
        ("reflection", False, "reflect"),
    ],
)
def test_grid_sample_against_scipy(extents, method, order, padding_mode, align_corners, scipy_mode):
    data, grid = normal(2, 1, *extents), normal(2, len(extents), *(3,) * len(extents)) * 1.5
    expected = []
    for image, units in zip(data[:, 0], (grid[:, ::-1] + 1) / 2):
        places = [u * (n - 1) if align_corners else u * n - 0.5 for u, n in zip(units, extents)]
        expected.append([map_coordinates(image, places, order=order, mode=scipy_mode)])
    attributes = {"method": method, "padding_mode": padding_mode, "align_corners": align_corners}
    assert_same(call(op("image.grid_sample", **attributes), data, grid), floats(expected), 1e-5)


@pytest.mark.parametrize(
    ("attributes", "row", "xs", "expected"),
    [
        # Halfway between pixels the weights are (-3, 19, 19, -3) / 32.
        ({"method": "bicubic"}, [32, 64, 0], [-0.5, 0], [57, 64]),
        ({"method": "bicubic", "padding_mode": "border"}, [32, 64, 0], [-0.5], [54]),
        ({"method": "bicubic", "padding_mode": "reflection"}, [32, 64, 0], [-0.5], [51]),
        ({"method": "nearest"}, [1, 2, 3], [-0.5, 0.5], [1, 3]),
        ({}, [np.nan, 2, np.inf], [-np.inf, -3, 1e30], [0, 0, 0]),
        ({}, [1, 2, 3], [np.nan], [np.nan]),
    ],
)
def test_grid_sample_by_hand(attributes, row, xs, expected):
    grid = floats([[[xs], [[0] * len(xs)]]])
    operator = op("image.grid_sample", **attributes)
    assert_gives(operator, [floats([[[row]]]), grid], floats([[[expected]]]))


def test_affine_grid():
    theta = floats([[[2, 0, 1], [1, 10, 0]]])
    expected = floats([[[[-1, 1, 3], [-1, 1, 3]], [[-11, -10, -9], [9, 10, 11]]]])
    assert_gives(op("image.affine_grid", target_shape=(2, 3)), [theta], expected)


IMAGES = ramp(2, 3, 3, 1, dtype="float32")


@pytest.mark.parametrize(
    ("attributes", "box", "expected"),
    [
        ({"crop_size": (2, 3)}, [0, 0, 1, 0.5], [[10, 10.5, 11], [16, 16.5, 17]]),
        ({"crop_size": (1, 2)}, [0, 1, 1, 0], [[15, 13]]),
        ({"crop_size": (2, 2), "extrapolation_value": -1}, [0, 0, 1.5, 1], [[10, 12], [-1, -1]]),
        ({"crop_size": (1, 3), "method": "nearest_neighbor"}, [0, 0, 0, 0.5], [[10, 11, 11]]),
    ],
)
def test_crop_and_resize(attributes, box, expected):
    operator = op("image.crop_and_resize", layout="NHWC", **attributes)
    assert_gives(operator, [IMAGES, floats([box]), ints([1])], floats(expected)[None, ..., None])


CROP = op("image.crop_and_resize", crop_size=2)


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (CROP, [IMAGES, normal(1, 4), ints([2])], "a batch of 2, found index 2"),
        (CROP, [IMAGES, normal(1, 4), ints([-1])], "a batch of 2, found index -1"),
        (CROP, [IMAGES, normal(2, 4), ints([0])], "box_indices: expected shape (2)"),
        (op("image.grid_sample"), [IMAGES, normal(2, 3, 3, 2)], "2, found 3"),
        (op("image.affine_grid", target_shape=2), [normal(1, 3, 3)], "expected shape (?, 2, 3)"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)
