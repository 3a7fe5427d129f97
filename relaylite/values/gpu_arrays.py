"""CuPy as operators see it: corrected where its answers differ from NumPy's."""

import itertools
import string
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.operator import Array
from relaylite.values.session import owner

# CuPy's kernel for integer products gives 128 rows to each block along an axis of the grid that
# CUDA ends at 65,535. Before CuPy 14.3, its offsets into a matrix have 32 bits.
MAX_INTEGER_ROWS, MAX_INTEGER_ELEMENTS = 128 * 65_535, 1 << 30


class GpuArrays:
    """The `xp` of a GPU. Whatever is not defined here is CuPy's own."""

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        # By the id of an integer array that was uploaded: its least and its greatest element.
        self._bounds: dict[int, tuple[weakref.ref[Array], int, int]] = {}

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(self._cupy, name))
        return found

    def upload(self, values: NDArray[Any]) -> Array:
        """A contiguous copy on the current device. The host does not wait for it."""
        if values.ndim:
            return self._cupy.array(values, order="C")
        # CuPy would set a 0-d array with `fill`, which takes -0.0 for 0.
        return self._cupy.array(values.reshape(1)).reshape(())

    def asarray(self, value: Any, dtype: Any = None) -> Array:
        if isinstance(value, self._cupy.ndarray):
            return value if dtype is None else value.astype(dtype, copy=False)
        return self.upload(np.asarray(value, dtype))

    def note_bounds(self, array: Array, values: NDArray[Any]) -> None:
        """Remember the range of uploaded integers. The array must never be written."""
        if values.dtype.kind in "iu" and values.size:
            root, bounds = owner(array), self._bounds
            key = id(root)
            alive = weakref.ref(root, lambda _: bounds.pop(key, None))
            bounds[key] = alive, int(values.min()), int(values.max())

    def known_bounds(self, array: Array) -> tuple[int, int] | None:
        """Two numbers that all elements lie between, if the host knows that without asking."""
        root = owner(array)
        known = self._bounds.get(id(root))
        return known[1:] if known and root.dtype == array.dtype else None

    def floor_divide(self, a: Array, b: Any) -> Array:
        """Dividing the least integer by -1 overflows, which CUDA leaves undefined."""
        cupy = self._cupy
        if a.dtype.kind != "i":
            return cupy.floor_divide(a, b)
        b = self.asarray(b, a.dtype)
        return cupy.where(b == -1, -a, cupy.floor_divide(a, cupy.where(b == -1, 1, b)))

    def remainder(self, a: Array, b: Any, out: Array = None) -> Array:
        """CuPy's is a - floor(a / b) * b, which for floats is neither exact nor in range."""
        cupy, b = self._cupy, self.asarray(b, a.dtype)
        if a.dtype.kind == "u":
            return cupy.remainder(a, b, out=out)
        if a.dtype.kind == "i":
            return cupy.remainder(a, cupy.where(b == -1, 1, b), out=out)
        rest = cupy.fmod(a, b)
        moved = cupy.where((rest < 0) != (b < 0), rest + b, rest)
        return _stored(cupy.where(rest == 0, cupy.copysign(rest, b), moved), out)

    def fmod(self, a: Array, b: Any, out: Array = None) -> Array:
        """CuPy takes integers through float64, which does not hold those of 64 bits."""
        if a.dtype.kind == "f" or a.dtype.itemsize < 8:
            return self._cupy.fmod(a, b, out=out)
        rest = self.remainder(a, b := self.asarray(b, a.dtype))
        return _stored(self._cupy.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest), out)

    def left_shift(self, a: Array, count: Array, out: Array = None) -> Array:
        cupy, fits = self._cupy, _is_shift(a, count)
        return _stored(cupy.where(fits, a << cupy.where(fits, count, 0), 0), out)

    def right_shift(self, a: Array, count: Array, out: Array = None) -> Array:
        cupy, fits = self._cupy, _is_shift(a, count)
        shifted = a >> cupy.where(fits, count, 8 * a.dtype.itemsize - 1)
        return _stored(cupy.where(fits, shifted, 0) if a.dtype.kind == "u" else shifted, out)

    def matmul(self, a: Array, b: Array) -> Array:
        """Integers are multiplied in as many pieces as CuPy's kernel needs."""
        (rows, depth), columns = a.shape[-2:], b.shape[-1]
        is_large = max(rows * depth, depth * columns, rows * columns) > MAX_INTEGER_ELEMENTS
        if a.dtype.kind not in "iu" or not (rows > MAX_INTEGER_ROWS or is_large):
            return self._cupy.matmul(a, b)
        if rows > MAX_INTEGER_ROWS or rows >= max(depth, columns):
            return self._cupy.concatenate([self.matmul(half, b) for half in _halves(a, -2)], -2)
        if columns >= depth:
            return self._cupy.concatenate([self.matmul(a, half) for half in _halves(b, -1)], -1)
        return self._cupy.add(*map(self.matmul, _halves(a, -1), _halves(b, -2)))

    def einsum(self, equation: str, *operands: Array, optimize: bool) -> Array:
        """CuPy's uses that kernel too, with up to all of an operand's elements as rows."""
        largest = max(operands, key=lambda operand: operand.size)
        if largest.dtype.kind not in "biu" or largest.size <= MAX_INTEGER_ROWS:
            return self._cupy.einsum(equation, *operands, optimize=optimize)
        *terms, output = _spelled_out(equation, operands)
        term = next(term for term, operand in zip(terms, operands) if operand is largest)
        length, letter = max(zip(largest.shape, term))
        results = []
        for half in (slice(length // 2), slice(length // 2, None)):
            parts = [_cut(*pair, (length, letter), half) for pair in zip(operands, terms)]
            results.append(self.einsum(equation, *parts, optimize=optimize))
        if letter in output:
            return self._cupy.concatenate(results, output.index(letter))
        return self._cupy.add(*results)

    def argmax(self, a: Array, axis: int) -> Array:
        return self._first_nan_or(self._cupy.argmax(a, axis=axis), a, axis)

    def argmin(self, a: Array, axis: int) -> Array:
        return self._first_nan_or(self._cupy.argmin(a, axis=axis), a, axis)

    def _first_nan_or(self, found: Array, a: Array, axis: int) -> Array:
        """Of several NaN, CuPy finds whichever its threads meet first."""
        if a.dtype.kind != "f":
            return found
        nan = self._cupy.isnan(a)
        return self._cupy.where(nan.any(axis=axis), nan.argmax(axis=axis), found)

    def argsort(self, a: Array, axis: int = -1, kind: str | None = None) -> Array:
        """CuPy would launch kernels over no elements."""
        if not a.size:
            return self._cupy.empty(a.shape, "int64")
        return self._cupy.argsort(a, axis=axis, kind=kind)

    def cumsum(self, a: Array, axis: int | None = None) -> Array:
        return self._cupy.cumsum(a, axis=axis) if a.size else a

    def cumprod(self, a: Array, axis: int | None = None) -> Array:
        return self._cupy.cumprod(a, axis=axis) if a.size else a


def _halves(a: Array, axis: int) -> list[Array]:
    middle, after = a.shape[axis] // 2, [slice(None)] * (-1 - axis)
    return [a[..., :middle, *after], a[..., middle:, *after]]


def _cut(operand: Array, term: str, axis: tuple[int, str], part: slice) -> Array:
    """A part of each axis of that length and letter. One that is broadcast stays whole."""
    return operand[tuple(part if own == axis else slice(None) for own in zip(operand.shape, term))]


def _spelled_out(equation: str, operands: tuple[Array, ...]) -> list[str]:
    """The subscripts of each operand and of the result, with letters in place of `...`."""
    *terms, output = equation.replace("->", ",").split(",")
    unnamed = [operand.ndim - len(t.replace("...", "")) for t, operand in zip(terms, operands)]
    spare = (letter for letter in string.ascii_letters if letter not in equation)
    letters = "".join(itertools.islice(spare, max(unnamed)))
    named = [term.replace("...", letters[len(letters) - n :]) for term, n in zip(terms, unnamed)]
    return [*named, output.replace("...", letters)]


def _is_shift(a: Array, count: Array) -> Array:
    """Where the count is one that CUDA defines a shift for."""
    return (count >= 0) & (count < 8 * a.dtype.itemsize)


def _stored(result: Array, out: Array) -> Array:
    if out is None:
        return result
    out[...] = result
    return out
