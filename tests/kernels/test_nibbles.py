"""Data that bytes do not hold, by 4-bit weights. integer_cases.py has the exact products."""

import numpy as np

import relaylite
from tests.ops.contract import op
from tests.support import assert_same, function_of


def test_only_a_permitted_and_inexact_run_rounds_the_data():
    random = np.random.default_rng(0)
    x = random.standard_normal((5, 128), "float32")
    x[1, 3], x[2, 70], x[3], x[4, :32] = np.nan, np.inf, 0, 1e-44
    weights = {
        "w": random.integers(0, 256, (130, 4, 16), "uint8"),
        "s": random.standard_normal((130, 4), "float32"),
        "z": np.array(8, "uint8"),
    }

    def result(permits, **options):
        body = f"qnn.dense_nbits(%x, %w, %s, %z, may_quantize_data={permits})"
        module = relaylite.parse(function_of(body, x=x, **weights))
        return relaylite.compile(module, params=weights, **options)(x)

    finite, plain = [0, 3, 4], result(True, opt_level=0)
    assert_same(result(False), plain, 1e-5)
    assert_same(result(True, exact=True), plain, 1e-5)
    rounded = result(True)
    assert not np.isfinite(rounded[1:3]).any()
    assert (
        1e-3
        < np.linalg.norm(rounded[finite] - plain[finite]) / np.linalg.norm(plain[finite])
        < 1e-2
    )
    with np.errstate(all="ignore"):
        expected = op("lower.dense_of_bytes").evaluate(np, x, *weights.values())
    assert_same(rounded[finite], expected[finite], 1e-5)
