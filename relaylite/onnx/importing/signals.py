"""Fourier transforms, as products with their matrix. Relay has no fast one."""

import math
from typing import Literal

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Node, constant_of, static
from relaylite.importing.shaping import element, moved, scalar, sliced
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.rules import imports
from relaylite.ops.rules import normalize_axis

_LONGEST = 4096


def _transformed(b: Builder, signal: Value, length: int, onesided: bool) -> Value:
    """The spectrum of a signal (..., samples, 1 or 2) that is cut or padded to `length`."""
    parts = static(signal, -1, "the last size")
    if not 0 < length <= _LONGEST or parts not in (1, 2):
        raise Refusal(f"expected a real or complex signal, and a length of 1 to {_LONGEST}")
    signal = sliced(b, signal, -2, 0, length).cast(DType.FLOAT64)
    times = b.op("expand_dims", shaping.counting(b, b.size(signal, -2)), axis=1)
    kept = length // 2 + 1 if onesided else length
    turns = b.op("floor_mod", times * shaping.counting(b, b.integers(kept)), length)
    angles = turns.cast(DType.FLOAT64) * (-2 * math.pi / length)
    products = [
        [b.op("nn.matmul", element(b, signal, part, -1), b.op(f, angles)) for f in ("cos", "sin")]
        for part in range(parts)
    ]
    real, imaginary = products[0]
    if parts == 2:
        real, imaginary = real - products[1][1], imaginary + products[1][0]
    return b.op("stack", [real, imaginary], axis=-1)


@imports("DFT")
def _dft(
    b: Builder,
    signal: Value,
    dft_length: Value | None = None,
    given_axis: Value | None = None,
    *,
    node: Node,
    axis: int = 1,
    inverse: Literal[0] = 0,
    onesided: bool = False,
) -> Value:
    if node.version >= 20:
        axis = int(constant_of(given_axis, "the axis").item()) if given_axis else -2
    if normalize_axis(axis, signal.rank) == signal.rank - 1:
        raise Refusal("the last axis holds the real and imaginary parts")
    if dft_length:
        length = int(constant_of(dft_length, "dft_length").item())
    else:
        length = static(signal, axis, "the signal's length")
    result = _transformed(b, moved(b, signal, axis, -2), length, onesided)
    return moved(b, result, -2, axis).cast(signal.dtype)


@imports("STFT")
def _stft(
    b: Builder,
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: bool = True,
) -> Value:
    if window:
        length = static(window, 0, "the window's length")
    elif frame_length:
        length = int(constant_of(frame_length, "frame_length").item())
    else:
        raise Refusal("expected a window or a frame_length")
    signal = b.op("expand_dims", signal, axis=2) if signal.rank == 2 else signal
    step = scalar(b, frame_step).cast(DType.INT64)
    starts = shaping.counting(b, (b.size(signal, 1) - length) // step + 1) * step
    places = b.op("expand_dims", starts, axis=1) + shaping.counting(b, b.integers(length))
    frames = element(b, signal, places, axis=1)
    frames = frames * b.op("expand_dims", window, axis=1) if window else frames
    return _transformed(b, frames, length, onesided).cast(signal.dtype)
