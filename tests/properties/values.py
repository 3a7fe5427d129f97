"""The values of a generated program, and random operands for its operators."""

import math
from dataclasses import dataclass

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.types import TensorType

FLOATS = ["float32"] * 6 + ["float16", "bfloat16", "float64"]
INTEGERS = ["int32", "int32", "int64", "int8", "int16", "uint8", "uint16", "uint32", "uint64"]
MAX_ELEMENTS = 50_000
# Mostly small, with some past a vector's width and past a kernel's chunk.
_SIZES = [1, 2, 3, 4] * 6 + [5, 6, 7, 8] * 2 + [0, 16, 17, 24, 33, 64, 130, 1100]


@dataclass(eq=False)
class Value:
    """A tensor with its known value. `str` of it is its name in the text.

    Optimised programs may differ from `array` by `slack`, which is 0 where nothing rounds.
    """

    name: str
    type: TensorType
    array: np.ndarray
    slack: float = 0.0
    operands: tuple["Value", ...] = ()
    expression: str | None = None  # None for a parameter

    def __str__(self):
        return f"%{self.name}"

    @property
    def shape(self):
        return self.array.shape

    @property
    def rank(self):
        return self.array.ndim

    @property
    def dtype(self):
        return self.type.dtype


def random_array(seed, shape, dtype, *, extremes=False):
    """Floats are quarters, so that their sums and products are exact in any order."""
    rng, dtype = np.random.default_rng(seed), DType(str(dtype))
    numbers = np.array(rng.integers(-8, 9, shape))
    if dtype is DType.BOOL:
        return np.array(numbers > 0)
    array = np.array(numbers / 4 if dtype.is_float else numbers).astype(dtype.numpy)
    if extremes and array.size:
        limits = None if dtype.is_float else np.iinfo(dtype.numpy)
        rare = [limits.min, limits.max] if limits else [np.nan, np.inf, -np.inf]
        for _ in range(2):
            array.flat[rng.integers(array.size)] = rare[rng.integers(len(rare))]
    return array


def oddly_laid_out(array, rng):
    """The same values, read-only, in memory that is reversed, spread out or misaligned."""
    kind = rng.choice(["fortran", "reversed", "spread", "misaligned", "plain"])
    if kind == "fortran":
        result = np.array(array, order="F")
    elif kind == "reversed" and array.ndim:
        result = np.flip(np.flip(array).copy())
    elif kind == "spread":
        result = np.stack([array, np.zeros_like(array)], axis=-1)[..., 0]
    elif kind == "misaligned":
        result = np.ndarray(array.shape, array.dtype, b"\0" + array.tobytes(), offset=1)
    else:
        result = array.copy()
    result.flags.writeable = False
    return result


class Draw:
    """Random choices, and the values made so far."""

    def __init__(self, rng):
        self.rng, self.pick, self.between = rng, rng.choice, rng.randint
        self.values: dict[str, Value] = {}
        self.constants: set[Value] = set()
        self._openness = rng.choice([0, 0, 0.2, 0.6])

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def one_of(self, words):
        return self.pick(words.split())

    def size(self):
        return self.pick(_SIZES)

    def shape(self, rank):
        while math.prod(filter(None, shape := [self.size() for _ in range(rank)])) > MAX_ELEMENTS:
            pass
        return shape

    def axis(self, x):
        return self.between(-x.rank, x.rank - 1)

    def axes(self, x):
        return self.rng.sample(range(x.rank), self.between(1, x.rank))

    def order(self, x):
        return self.rng.sample(range(x.rank), x.rank)

    def numbers(self, count, low, high):
        return [self.between(low, high) for _ in range(count)]

    def any_dtype(self):
        return self.pick([*FLOATS, *FLOATS, *INTEGERS, "bool"])

    def parameter(self, array, *, constant=False, static=False):
        """Equal sizes get the same name, so that the names are true."""
        dims = [
            self.pick([None, f"n{size}"])
            if not (constant or static) and self.chance(self._openness)
            else size
            for size in array.shape
        ]
        value = Value(f"v{len(self.values)}", TensorType(tuple(dims), DType.of(array)), array)
        self.values[value.name] = value
        if constant:
            self.constants.add(value)
        return value

    def tensor(self, shape, dtype, constancy=0.3):
        if math.prod(shape) > 2 * MAX_ELEMENTS:
            raise ValueError("too large for a quick test")
        array = random_array(self.rng.getrandbits(32), shape, dtype, extremes=self.chance(0.1))
        return self.parameter(array, constant=self.chance(constancy))

    def weight(self, x, *shape):
        return self.tensor(shape, x.dtype, constancy=0.7)

    def integers(self, numbers):
        array = np.array(numbers, self.one_of("int32 int64"))
        return self.parameter(array, constant=self.chance(0.4), static=True)

    def indices(self, shape, size):
        """Often 0..n-1 along the last axis, which may leave an operator nothing to do."""
        rng = np.random.default_rng(self.rng.getrandbits(32))
        if shape and shape[-1] == size and self.chance():
            return self.integers(np.broadcast_to(np.arange(size), shape))
        return self.integers(rng.integers(0, size, shape))

    def peer(self, x, dtype=None):
        """An operand that broadcasts with x: an earlier value, a literal or a new parameter."""
        dtype = DType(dtype) if dtype else x.dtype
        earlier = [v for v in self.values.values() if v.dtype is dtype and _broadcast(v, x)]
        if earlier and self.chance():
            return self.pick(earlier[-6:])
        if self.chance(0.25):
            return f'cast({self.pick([0, 1, 1, 2, -1, 0.5, 3])}f, dtype="{dtype}")'
        shape = [self.size() if size == 1 and self.chance(0.3) else size for size in x.shape]
        if self.chance():
            shape = [self.pick([1, size]) for size in shape][self.between(0, x.rank) :]
        return self.tensor(shape, dtype)


def _broadcast(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1]))
