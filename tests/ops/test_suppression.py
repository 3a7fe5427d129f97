import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_refuses, call, floats, ints, op
from tests.support import assert_same

# Class, score and corners. The boxes of rows 0 and 2 have an IoU of one half with that of row 1.
ROWS = floats(
    [
        [0, 0.5, 0, 0, 2, 1],
        [0, 0.9, 2, 2, 0, 0],
        [1, 0.7, 0, 1, 2, 2],
        [0, 0.5, 5, 5, 6, 6],
        [-1, 0.8, 8, 8, 9, 9],
    ]
)


def picked(positions):
    """Those rows, with -1 standing for a row of -1."""
    return np.vstack([ROWS, floats([-1] * 6)])[positions][None]


@pytest.mark.parametrize(("id_index", "kept"), [(0, [1, 2, -1, -1, -1]), (-1, [1, 2, 4, -1, -1])])
def test_get_valid_counts(id_index, kept):
    expected = ints([5 - kept.count(-1)]), picked(kept), ints([kept])
    operator = op("vision.get_valid_counts", id_index=id_index)
    assert_gives(operator, [ROWS[None], floats(0.5)], expected)


def suppress(count=4, limit=-1, threshold=0.5, **attributes):
    operands = [ROWS[None], ints([count]), ints([range(10, 15)]), ints(limit), floats(threshold)]
    return call(op("vision.non_max_suppression", **attributes), *operands)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [11, 12, 13]),
        ({"threshold": 0.51}, [11, 12, 10, 13]),
        ({"force_suppress": True}, [11, 13]),
        ({"id_index": -1}, [11, 13]),
        ({"top_k": 3}, [11, 12]),
        ({"limit": 1}, [11]),
        ({"limit": 0}, [11, 12, 13]),
        ({"count": 1}, [10]),
        ({"count": 0}, []),
    ],
)
def test_kept_indices(options, kept):
    assert_same(suppress(**options), (ints([kept + [-1] * (5 - len(kept))]), ints([[len(kept)]])))


def test_kept_rows():
    assert_same(suppress(return_indices=False), picked([1, 2, -1, 3, -1]))
    assert_same(suppress(return_indices=False, invalid_to_bottom=True), picked([1, 2, 3, -1, -1]))


BOXES, SCORES = ROWS[None, :4, 2:], floats([[[0.5, 0.9, 0.7, 0.25], [-1, -3, -2, -9]]])


@pytest.mark.parametrize(
    ("limit", "iou", "least", "kept"),
    [
        (9, 0.5, 0, [(0, 1), (0, 3)]),
        (9, 0.5, 0.25, [(0, 1)]),
        (2, 0.6, -5, [(0, 1), (0, 2), (1, 0), (1, 2)]),
        (-1, 0, -5, [(0, 1), (0, 3), (1, 0), (1, 2)]),
        (0, 0.5, 0, []),
    ],
)
def test_all_classes(limit, iou, least, kept):
    operands = [BOXES.repeat(2, 0), SCORES.repeat(2, 0), ints(limit), floats(iou), floats(least)]
    rows, number = call(op("vision.all_class_non_max_suppression"), *operands)
    assert rows[: number[0]].tolist() == [[image, *row] for image in (0, 1) for row in kept]

    operator = op("vision.all_class_non_max_suppression", output_format="tensorflow")
    for rows, scores, number in zip(*call(operator, *operands)):
        assert rows[:number].tolist() == list(map(list, kept))
        assert scores[:number].tolist() == [SCORES[0][row] for row in kept]


@pytest.mark.parametrize(
    ("attributes", "count", "message"),
    [
        ({}, 6, "counts: expected 0 to 5, found 6"),
        ({"coord_start": 3}, 1, "coord_start: expected the first of 4 columns"),
        ({"score_index": 6}, 1, "score_index: expected a column"),
        ({"id_index": -2}, 1, "id_index: expected a column"),
    ],
)
def test_refusals(attributes, count, message):
    operands = [ROWS[None], ints([count]), ints([range(5)]), ints(-1), floats(0.5)]
    assert_refuses(op("vision.non_max_suppression", **attributes), operands, message)


def test_indices_may_be_whole_floats():
    rows, name = (
        floats([[[0, 0.5, 0, 0, 1, 1], [0, 0.9, 2, 2, 3, 3]]]),
        "vision.non_max_suppression",
    )
    operands = [rows, ints([2]), floats([[7, 4]]), ints(-1), floats(0.5)]
    assert_gives(op(name), operands, (ints([[4, 7]]), ints([[2]])))
    assert_refuses(op(name), [*operands[:2], floats([[7, 4.5]]), *operands[3:]], "whole numbers")
