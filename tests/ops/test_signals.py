import numpy as np
import pytest

from tests.ops.contract import assert_moves_any_dtype, assert_refuses, call, op, ramp
from tests.support import assert_same, normal

TOLERANCES = {"float16": 2e-3, "float32": 1e-6, "float64": 1e-12}


def spectrum(signal, count):
    """By the definition."""
    turns = np.arange(len(signal)) / len(signal)
    return np.array([(signal * np.exp(-2j * np.pi * k * turns)).sum() for k in range(count)])


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((7,), "float64"), ((2, 3, 4), "float32"), ((2, 1), "float16")]
)
def test_dft(inverse, shape, dtype):
    real, imaginary = normal(*shape, dtype=dtype), normal(*shape, dtype=dtype, seed=1)
    signal = real.astype("float64") + 1j * imaginary.astype("float64")
    sums = np.apply_along_axis(spectrum, -1, signal.conj() if inverse else signal, shape[-1])
    sums = sums.conj() / shape[-1] if inverse else sums
    expected = sums.real.astype(dtype), sums.imag.astype(dtype)
    assert_same(call(op("dft", inverse=inverse), real, imaginary), expected, TOLERANCES[dtype])


@pytest.mark.parametrize(
    ("size", "hop", "taps", "normalized", "onesided", "dtype"),
    [
        (4, 2, 4, False, True, "float32"),
        (6, 3, 4, True, False, "float64"),
        (5, 1, 5, True, True, "float16"),
    ],
)
def test_stft(size, hop, taps, normalized, onesided, dtype):
    data, window = normal(2, 11, dtype=dtype), normal(taps, dtype=dtype)
    count, wide = size // 2 + 1 if onesided else size, data.astype("float64")
    starts = range(0, 11 - size + 1, hop)
    sums = np.array([[spectrum(row[s : s + taps] * window, count) for s in starts] for row in wide])
    expected = np.stack([sums.mT.real, sums.mT.imag], -1) / (size**0.5 if normalized else 1)
    flags = {"normalized": normalized, "onesided": onesided}
    operator = op("stft", n_fft=size, hop_length=hop, win_length=taps, **flags)
    assert_same(call(operator, data, window), expected.astype(dtype), TOLERANCES[dtype])


@pytest.mark.parametrize(("axis", "shape"), [(0, (1, 4)), (1, (3, 3)), (-1, (3, 4)), (0, (0, 4))])
def test_fifo_buffer(axis, shape):
    new, old = ramp(*shape), -ramp(3, 4)
    kept = np.arange(shape[axis], shape[axis] + old.shape[axis])
    for dtype in ("int8", "float32", "float16"):
        expected = np.concatenate([old, new], axis).take(kept, axis).astype(dtype)
        found = call(op("nn.fifo_buffer", axis=axis), new.astype(dtype), old.astype(dtype))
        assert_same(found, expected)


def test_yolo_reorg():
    def darknet(data):
        wide, flat = data.reshape(2, 2, 8, 12), np.zeros_like(data)
        for n, k, y, x in np.ndindex(data.shape):
            flat[n, k, y, x] = wide[n, k % 2, 2 * y + k // 4, 2 * x + k // 2 % 2]
        return flat.reshape(2, 32, 2, 3)

    assert_moves_any_dtype(op("vision.yolo_reorg", stride=2), darknet, ramp(2, 8, 4, 6) % 101)


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        (op("dft"), [normal(3), normal(1)], "imaginary: expected shape (3)"),
        (op("stft", n_fft=2, hop_length=1, win_length=3), [normal(1, 5), normal(3)], "1 to n_fft"),
        (op("nn.fifo_buffer"), [ramp(3), ramp(2)], "at most 2"),
        (op("vision.yolo_reorg", stride=2), [ramp(1, 2, 2, 2)], "divisible by 4"),
    ],
)
def test_refusals(operator, operands, message):
    assert_refuses(operator, operands, message)
