import bisect

import numpy as np
import pytest

from tests.ops.contract import DTYPES, assert_gives, assert_refuses, call, floats, ints, op, ramp


def awkward(dtype, *shape):
    """Many ties among the values at which orders go wrong."""
    if "float" in dtype.name:
        pool = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-7, 1.5, -1.5, 2]
    elif dtype.kind == "b":
        pool = [False, True]
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        pool = [low, low + 1, 0, 1, high - 1, high]
    return np.array(pool, dtype)[np.random.default_rng(shape).integers(len(pool), size=shape)]


def ranks(row):
    """Python values in the order that Relay wants, with NaN the greatest."""
    return [(True, 0) if x != x else (False, x) for x in row.tolist()]


def stable_order(row, ascending):
    return sorted(range(len(row)), key=ranks(row).__getitem__, reverse=not ascending)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("ascending", [True, False])
def test_sorts_are_stable(dtype, ascending):
    data, options = awkward(dtype, 40, 3), {"axis": 0, "is_ascend": ascending}
    order = ints([stable_order(column, ascending) for column in data.T]).T
    values = data[order, [0, 1, 2]]
    assert_gives(op("argsort", **options), [data], order)
    assert call(op("sort", **options), data).tobytes() == values.tobytes()
    for k in (-1, 0, 1, 7, 30, 40):
        kept = slice(k if k >= 1 else None)
        assert_gives(op("topk", k=k, **options), [data], (values[kept], order[kept]))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint32", "int64"])
@pytest.mark.parametrize("ascending", [True, False])
def test_millions_of_elements_with_many_ties(dtype, ascending):
    levels = np.random.default_rng(0).integers(20, size=(2, 1_000_000))
    data = levels.astype(dtype)
    if "float" in dtype:
        data[levels == 19] = np.nan
    wanted = range(20) if ascending else range(19, -1, -1)
    order = ints([np.concatenate([np.flatnonzero(row == n) for n in wanted]) for row in levels])
    assert np.array_equal(op("argsort", is_ascend=ascending).evaluate(np, data), order)
    for k in (10, 120_000):
        top = op("topk", k=k, is_ascend=ascending, ret_type="indices")
        assert np.array_equal(top.evaluate(np, data), order[:, :k])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_small_k_sorts_only_k_elements(dtype, monkeypatch):
    lengths = []

    def watched(sort):
        return lambda keys, **options: lengths.append(keys.shape[-1]) or sort(keys, **options)

    monkeypatch.setattr(np, "sort", watched(np.sort))
    monkeypatch.setattr(np, "argsort", watched(np.argsort))
    found = op("topk", k=3, ret_type="values").evaluate(np, ramp(1000, dtype=dtype))
    assert (found.tolist(), lengths) == ([1000, 999, 998], [3])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("right", "find"), [(False, bisect.bisect_left), (True, bisect.bisect)])
def test_searchsorted(dtype, right, find):
    operator, values = op("searchsorted", right=right), awkward(dtype, 3, 20)
    for size in (0, 1, 8, 13):
        rows = np.stack([row[stable_order(row, True)] for row in awkward(dtype, 3, size)])
        expected = ints([[find(ranks(r), v) for v in ranks(vs)] for r, vs in zip(rows, values)])
        assert_gives(operator, [rows, values], expected)
        assert_gives(operator, [rows[0], values[0].reshape(4, 5)], expected[0].reshape(4, 5))
        assert_gives(operator, [rows[0], values[0, 0]], expected[0, 0])


@pytest.mark.parametrize(
    ("operator", "data", "expected"),
    [
        (op("argwhere"), floats([[0, np.nan], [-0.0, 2]]), ints([[0, 1], [1, 1]])),
        (op("argwhere"), ints([0, 0], "bool"), ramp(0, 1)),
        (op("argwhere"), ints(3), ramp(1, 0)),
        (op("argsort", dtype="int64"), ramp(2, 0), ramp(2, 0, dtype="int64")),
        (op("topk", k=1, ret_type="values"), ramp(0, 9), ramp(0, 1)),
        (
            op("unique"),
            floats([np.nan, 1, np.nan]),
            (floats([1, np.nan, 0]), ints([1, 0, 0]), ints([1, 0, 1]), ints([2])),
        ),
        (
            op("unique", sorted=False, return_counts=True),
            ints([5, 9, 5, 2]),
            tuple(map(ints, ([5, 9, 2, 0], [0, 1, 3, 0], [0, 1, 0, 2], [3], [2, 1, 1, 0]))),
        ),
        (op("unique"), ints([]), (ints([]), ints([]), ints([]), ints([0]))),
    ],
)
def test_values(operator, data, expected):
    assert_gives(operator, [data], expected)


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("sort"), [ramp()], "no axis for a scalar"),
        (op("topk", k=4), [ramp(3)], "at most the axis's size 3"),
        (op("argsort", dtype="int8"), [ramp(129)], "holds 128"),
        (op("unique"), [ramp(2, 2)], "rank 1"),
        (op("searchsorted"), [ramp(2, 3), ramp(3, 3)], "expected shape (2, 3)"),
        (op("searchsorted"), [ramp(3), floats(1)], "expected int32"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)
