import math

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from relaylite.ops import regions
from tests.ops.contract import assert_refuses, call, floats, op
from tests.support import assert_same, normal

DATA = normal(2, 2, 7, 9)
ROIS = floats(
    [
        [0, 1, 2, 13, 9],
        [1, 0, 0, 17, 13],
        [1, 5, 5, 3, 5.5],  # inside out
        [0, -9, 8, 6, 30],
        [1, -301, -207, 190, 333],  # far larger than the image
        [0, 50, 50, 60, 60],
    ]
)


def reference(pool):
    """`pool` gives one bin of (2, 3) from an image, the bin's place and the scaled corners."""
    result = np.zeros((len(ROIS), 2, 2, 3), "float32")
    for r, c, row, column in np.ndindex(result.shape):
        x1, y1, x2, y2 = ROIS[r, 1:].astype("float64") / 2
        image = DATA[int(ROIS[r, 0]), c]
        result[r, c, row, column] = pool(image, (row, 2, y1, y2), (column, 3, x1, x2))
    return result


@pytest.mark.parametrize("sample_ratio", [-1, 2])
@pytest.mark.parametrize(("mode", "fold"), [("avg", np.mean), ("max", np.max)])
def test_roi_align_against_loops(mode, fold, sample_ratio, monkeypatch):
    monkeypatch.setattr(regions, "_SAMPLE_ELEMENTS", 200)

    def samples(index, bins, start, end):
        size = max(end - start, 1) / bins
        count = sample_ratio if sample_ratio > 0 else math.ceil(size)
        return start + size * (index + (np.arange(count) + 0.5) / count)

    def pool(image, rows, columns):
        y, x = np.meshgrid(samples(*rows), samples(*columns))
        values = map_coordinates(image, [y, x], order=1, mode="nearest")
        return fold(values * ((y >= -1) & (y <= 7) & (x >= -1) & (x <= 9)))

    attributes = {"pooled_size": (2, 3), "spatial_scale": 0.5, "sample_ratio": sample_ratio}
    found = call(op("vision.roi_align", mode=mode, **attributes), DATA, ROIS)
    assert_same(found, reference(pool), 1e-5)


def test_roi_pool_against_loops():
    def covered(index, bins, *corners):
        first, last = (int(corner + math.copysign(0.5, corner)) for corner in corners)
        size = max(last - first + 1, 1)
        start, stop = math.floor(index * size / bins), math.ceil((index + 1) * size / bins)
        return slice(max(first + start, 0), max(first + stop, 0))

    def pool(image, rows, columns):
        return max(image[covered(*rows), covered(*columns)].flat, default=0)

    operator = op("vision.roi_pool", pooled_size=(2, 3), spatial_scale=0.5, layout="NHWC")
    found = call(operator, DATA.transpose(0, 2, 3, 1), ROIS)
    assert_same(found, reference(pool).transpose(0, 2, 3, 1))


@pytest.mark.parametrize("name", ["vision.roi_align", "vision.roi_pool"])
def test_no_rois_and_bad_rois(name):
    operator = op(name, pooled_size=2, spatial_scale=1)
    assert call(operator, DATA, ROIS[:0]).shape == (0, 2, 2, 2)
    assert_refuses(operator, [DATA, floats([[2, 0, 0, 1, 1]])], "a batch of 2, found index 2")
    assert_refuses(operator, [DATA, floats([[np.nan, 0, 0, 1, 1]])], "found index nan")
    assert_refuses(operator, [DATA, floats([[0, 0, 0, np.inf, 1]])], "expected finite corners")
    assert_refuses(operator, [DATA, ROIS[:, 1:]], "expected shape (?, 5)")
