"""Fourier transforms, and the buffer of a streaming signal."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.builder import Builder, Value
from relaylite.ir.operator import Array, ArrayModule, Op, OperandError, Precision
from relaylite.ir.types import TensorType, TupleType, is_number
from relaylite.ops import rules, sizes
from relaylite.ops.registry import operator
from relaylite.ops.windows import Slide

# Up to this length a transform is a product with its matrix. Beyond it, array code is faster.
_LONGEST_PRODUCT = 2048


def _waves(frequencies: int, length: int) -> NDArray[Any]:
    """The complex matrix (frequencies, length) of the forward transform."""
    turns = np.arange(frequencies)[:, None] * np.arange(length) % length
    return np.exp(turns * (-2j * np.pi / length))


@operator("dft")
class Dft(Op):
    """The discrete Fourier transform of the last axis, as real and imaginary parts.

    The `inverse` divides by the length.
    """

    inverse: bool = False

    precision = Precision.NEVER

    def infer(self, real: TensorType, imaginary: TensorType) -> TupleType:
        rules.require_float("real", real)
        rules.require_min_rank("real", real, 1)
        rules.require_same_dtype("imaginary", imaginary, real)
        part = real.with_shape(rules.same_shape("imaginary", imaginary.shape, real.shape))
        return TupleType((part, part))

    def compute(self, xp: ArrayModule, real: Array, imaginary: Array) -> tuple[Array, Array]:
        if not real.size:
            return real, imaginary
        signal = real.astype("complex128") + imaginary.astype("complex128") * 1j
        spectrum = xp.fft.ifft(signal) if self.inverse else xp.fft.fft(signal)
        return spectrum.real, spectrum.imag

    def decompose(self, b: Builder, real: Value, imaginary: Value) -> tuple[Value, ...] | None:
        if not (is_number(length := real.shape[-1]) and 0 < length <= _LONGEST_PRODUCT):
            return None
        if None in real.shape or real.shape != imaginary.shape:
            return None  # the sums would broadcast a size of 1
        waves = _waves(length, length)
        waves = waves.conj() / length if self.inverse else waves
        both = b.op("concatenate", [real, imaginary], axis=-1).widened()
        rows = ((waves.real, -waves.imag), (waves.imag, waves.real))
        matrices = [b.literal(np.hstack(row), both.dtype) for row in rows]
        return tuple(b.op("nn.dense", both, matrix).cast(real.dtype) for matrix in matrices)


@operator("stft")
class Stft(Op):
    """Spectra of signals (B, L) in frames of `n_fft`, as (B, frequencies, frames, 2).

    There are `n_fft` frequencies, or `onesided` n_fft / 2 + 1. As in TVM, and unlike PyTorch, a
    shorter window covers the start of its frame, and frequency k has k periods in `win_length`.
    `normalized` divides by sqrt(n_fft).
    """

    n_fft: int
    hop_length: int
    win_length: int
    normalized: bool = False
    onesided: bool = True

    precision = Precision.NEVER

    @property
    def _frequencies(self) -> int:
        return self.n_fft // 2 + 1 if self.onesided else self.n_fft

    @property
    def _factor(self) -> float:
        return float(self.n_fft**-0.5) if self.normalized else 1.0

    def infer(self, data: TensorType, window: TensorType) -> TensorType:
        rules.require_float("data", data)
        rules.require_rank("data", data, 2)
        rules.require_same_dtype("window", window, data)
        sizes.require_at_least("hop_length", self.hop_length, 1)
        problem = f"expected 1 to n_fft, found {self.win_length}"
        rules.require(1 <= self.win_length <= self.n_fft, "win_length", problem)
        rules.same_shape("window", window.shape, [self.win_length])
        frames = Slide(self.hop_length, 1, 0, 0).positions(data.shape[1], self.n_fft)
        return data.with_shape((data.shape[0], self._frequencies, frames, 2))

    def compute(self, xp: ArrayModule, data: Array, window: Array) -> Array:
        frames = (data.shape[1] - self.n_fft) // self.hop_length + 1
        if not (frames and data.size):
            return xp.zeros((len(data), self._frequencies, frames, 2), data.dtype)
        starts = xp.arange(frames) * min(self.hop_length, data.shape[1])
        framed = data[:, xp.arange(self.win_length)[:, None] + starts] * window[:, None]
        spectra = xp.fft.fft(framed.astype("float64"), axis=1) * self._factor
        spectra = spectra[:, xp.arange(self._frequencies) % self.win_length]
        return xp.stack([spectra.real, spectra.imag], -1)

    def decompose(self, b: Builder, data: Value, window: Value) -> Value | None:
        if self.n_fft > _LONGEST_PRODUCT or not window.type.is_static:
            return None
        waves, signals = _waves(self._frequencies, self.win_length) * self._factor, data.widened()
        parts = np.stack([waves.real, waves.imag], 1).reshape(-1, 1, self.win_length)
        filters = b.literal(parts, signals.dtype) * window.widened()
        if unread := self.n_fft - self.win_length:
            signals = b.op("nn.pad", signals, pad_width=[(0, 0), (0, -unread)])
        signals = b.op("expand_dims", signals, axis=1)
        spectra = b.op("nn.conv1d", signals, filters, strides=self.hop_length)
        spectra = b.op("reshape", spectra, newshape=(0, -4, -1, 2, 0))
        return b.op("transpose", spectra, axes=(0, 1, 3, 2)).cast(data.dtype)


@operator("nn.fifo_buffer")
class FifoBuffer(Op):
    """The buffer with the data joined to its end along `axis`, less as much from its start."""

    axis: int = 0

    def infer(self, data: TensorType, buffer: TensorType) -> TensorType:
        rules.require_same_dtype("data", data, buffer)
        rules.require_rank("data", data, buffer.rank)
        axis = rules.normalize_axis(self.axis, buffer.rank)
        if sizes.exceeds(data.shape[axis], room := buffer.shape[axis]):
            raise OperandError("data", f"expected at most {room} on axis {axis}, found {data}")
        others = sizes.replaced(data.shape, axis, room)
        return buffer.with_shape(rules.same_shape("data", others, buffer.shape))

    def decompose(self, b: Builder, data: Value, buffer: Value) -> Value | None:
        new, room = data.shape[self.axis], buffer.shape[self.axis]
        if not (is_number(new) and is_number(room)):
            return None
        kept = b.op("strided_slice", buffer, begin=[new], end=[room], axes=[self.axis % data.rank])
        return b.op("concatenate", [kept, data], axis=self.axis)
