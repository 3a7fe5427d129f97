"""Operators that draw random numbers."""

import math

import numpy as np

from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Ints, constant_of
from relaylite.importing.shaping import scalar
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.rules import imports


def _whole(seed: float | None) -> int | None:
    """ONNX's seeds are floats, of which runtimes take 32 bits of the whole part."""
    if seed is not None and not math.isfinite(seed):
        raise Refusal("seed: expected a finite number")
    return None if seed is None else int(seed) % 2**32


@imports("RandomUniform", "RandomUniformLike")
def _uniform(
    b: Builder,
    *like: Value,
    shape: Ints | None = None,
    dtype: DType | None = None,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
) -> Value:
    common = {"shape": shape, "dtype": dtype, "seed": _whole(seed)}
    return b.op("random_uniform", *like, low=low, high=high, **common)


@imports("RandomNormal", "RandomNormalLike")
def _normal(
    b: Builder,
    *like: Value,
    shape: Ints | None = None,
    dtype: DType | None = None,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
) -> Value:
    common = {"shape": shape, "dtype": dtype, "seed": _whole(seed)}
    return b.op("random_normal", *like, mean=mean, scale=scale, **common)


@imports("Bernoulli")
def _bernoulli(
    b: Builder, chance: Value, *, dtype: DType | None = None, seed: float | None = None
) -> Value:
    """1 with that chance, as the standard says. Its own function gives 0 with it."""
    wide = chance.widened()
    return (_uniform(b, wide, seed=seed) < wide).cast(dtype or chance.dtype)


@imports("Multinomial")
def _multinomial(
    b: Builder,
    logits: Value,
    *,
    dtype: DType = DType.INT32,
    sample_size: int = 1,
    seed: float | None = None,
) -> Value:
    """A sample is the number of classes whose cumulative share a uniform number has passed."""
    if logits.rank != 2 or sample_size < 1:
        raise Refusal("expected a matrix, and a sample_size of 1 or more")
    logits = logits.cast(DType.FLOAT64)
    sums = b.op(
        "cumsum", b.op("exp", logits - b.op("max", logits, axis=[1], keepdims=True)), axis=1
    )
    total = b.op("max", sums, axis=[1], keepdims=True)
    totals = total * b.op("ones", shape=[sample_size], dtype=DType.FLOAT64)
    points = b.op("expand_dims", _uniform(b, totals, seed=seed) * totals, axis=2)
    passed = b.op("expand_dims", sums, axis=1) <= points
    return b.op("sum", passed.cast(dtype), axis=[2])


@imports("Dropout")
def _dropout(
    b: Builder,
    data: Value,
    rate: Value | None = None,
    training_mode: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
) -> tuple[Value, Value]:
    trains = training_mode and constant_of(training_mode, "training_mode").item()
    if not trains or (rate and rate.array is not None and not rate.array.any()):
        return data, b.op("ones_like", data).cast(DType.BOOL)
    wide = data.widened()
    rate = (scalar(b, rate) if rate else b.literal(np.float32(ratio))).cast(wide.dtype)
    kept = _uniform(b, wide, seed=seed) >= rate
    return (wide * kept.cast(wide.dtype) / (1 - rate)).cast(data.dtype), kept
