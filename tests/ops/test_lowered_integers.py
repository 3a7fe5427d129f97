import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_refuses, floats, ints, op

BYTE = {"dtype": "int8", "zero": 10, "low": -100, "high": 127}


def test_round_even():
    assert_gives(op("lower.round_even"), [floats([0.5, 1.5, -2.5, 2.6])], floats([0, 2, -2, 3]))


def test_saturate():
    saturate = op("lower.saturate", dtype="int8", low=-5, high=-1)
    assert_gives(saturate, [floats([-9, -2.9, 7, np.nan])], ints([-5, -2, -1, 0], "int8"))
    wide = saturate.replace(low=-200)
    assert_refuses(wide, [floats([1])], "low: expected low <= high, both of int8, found -200")


@pytest.mark.parametrize(
    ("rounding", "negative_half"), [("UPWARD", 8), ("TONEAREST", 7), ("TFLITE", 7)]
)
def test_requantize(rounding, negative_half):
    operands = [ints([[10], [-10], [2**31 - 1], [-9999]]), ints([2**30]), ints([-1, 99])]
    expected = ints([[13, 127], [negative_half, -100], [127, 127], [-100, -100]], "int8")
    assert_gives(op("lower.requantize", rounding=rounding, **BYTE), operands, expected)


@np.errstate(invalid="ignore")
def test_requantize_float():
    operands = [ints([10, 14, 999, 0]), floats([0.25, 0.25, 0.25, np.inf])]
    assert_gives(op("lower.requantize_float", **BYTE), operands, ints([12, 14, 127, -100], "int8"))


def test_lookup_goes_by_bits():
    lookup = op("lower.lookup", table=tuple(range(255, -1, -1)))
    assert_gives(lookup, [ints([0, -1, 127], "int8")], ints([-1, 0, -128], "int8"))
    assert_refuses(lookup.replace(table=(1,)), [ints([0], "int8")], "expected 256 numbers")


def test_decode():
    assert_gives(op("lower.decode"), [floats([1.5], "float16")], floats([1.5]))
    codes, zeros = ints([[0, 1, 2], [3, 4, 255]], "uint8"), ints([[1], [4]], "uint8")
    decode, expected = op("lower.decode", axis=1, block=2), floats([[-2, 0, 0.5], [-2, 0, 125.5]])
    assert_gives(decode, [codes, zeros, floats([[2, 0.5]])], expected)
    assert_refuses(decode, [codes, zeros, floats([[1, 1, 1]])], "scales: expected 1 or 2, found 3")
