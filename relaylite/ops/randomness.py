"""Operators that draw random numbers, and the generators that one call of a program draws from.

All draws of one seed take their numbers from one generator, in turn. Passes treat a draw as they
do a `ref_write`: they never drop, merge, move or fold it. So every level gives the same values.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Op, Precision
from relaylite.ir.types import TensorType
from relaylite.ops import rules, sizes
from relaylite.ops.registry import operator

# Gives the generator for a `seed` attribute, in the call that this thread is making.
_GENERATORS: ContextVar[Any] = ContextVar("generators")


@contextmanager
def drawing(call: int, default_seed: int | None) -> Iterator[None]:
    """Within this context, draws are those of a program's call of that number.

    Those with no seed of their own follow from `default_seed`, or else from the system's entropy.
    """

    @cache
    def generator(seed: int | None) -> Any:
        entropy = default_seed if seed is None else seed
        return np.random.default_rng(
            np.random.SeedSequence(entropy, spawn_key=(seed is None, call))
        )

    token = _GENERATORS.set(generator)
    try:
        yield
    finally:
        _GENERATORS.reset(token)


class Draw(Op):
    """Fresh floats in a given `shape`, or in that of `like`."""

    shape: tuple[int, ...] | None = None
    dtype: DType | None = None
    seed: int | None = None

    draws = True
    precision = Precision.NEVER
    widen = False
    type_only_operands = (0,)

    def sample(self, generator: Any, shape: tuple[int, ...], dtype: Any) -> Array:
        """A NumPy array in float32 or float64."""
        raise NotImplementedError

    def infer(self, like: TensorType | None = None) -> TensorType:
        problem = "expected either this attribute or an operand"
        rules.require((like is None) != (self.shape is None), "shape", problem)
        sizes.require_at_least("shape", self.shape or (), 0)
        sizes.require_at_least("seed", self.seed or 0, 0)
        for name in self.fields().keys() - Draw.fields().keys():
            rules.require(math.isfinite(getattr(self, name)), name, "expected a finite number")
        like = like or TensorType(self.shape or (), DType.FLOAT32)
        result = TensorType(like.shape, self.dtype or like.dtype)
        rules.require_float("dtype", result)
        return result

    def compute(self, xp: ArrayModule, like: Array | None = None) -> Array:
        """The numbers are drawn on the host, so that they are the same on every device."""
        result = self.infer(None if like is None else TensorType(like.shape, DType.of(like)))
        generator = _GENERATORS.get()(self.seed)
        values = self.sample(generator, result.sizes, result.dtype.widened.numpy)
        return xp.asarray(np.asarray(values))


@operator("random_uniform")
class RandomUniform(Draw):
    """Fresh values that are uniform between `low` and `high`, in `shape` or like the operand.

    The dtype is that of the operand or float32, unless `dtype` is set.
    """

    low: float = 0.0
    high: float = 1.0

    def sample(self, generator: Any, shape: tuple[int, ...], dtype: Any) -> Array:
        share = generator.random(shape, dtype)
        return share * self.high + (1 - share) * self.low  # high - low could overflow


@operator("random_normal")
class RandomNormal(Draw):
    """Fresh normal values of that `mean` and standard deviation, in `shape` or like the operand.

    The dtype is that of the operand or float32, unless `dtype` is set.
    """

    mean: float = 0.0
    scale: float = 1.0

    def sample(self, generator: Any, shape: tuple[int, ...], dtype: Any) -> Array:
        return generator.standard_normal(shape, dtype) * self.scale + self.mean
