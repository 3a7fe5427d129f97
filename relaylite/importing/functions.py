"""Functions of each element that Relay has no operator for."""

import math

from relaylite.importing.builder import Builder
from relaylite.ir.builder import Value


def round_to_even(b: Builder, x: Value) -> Value:
    """Relay's `round` takes halves away from zero."""
    is_half = b.op("equal", b.op("abs", x - b.op("trunc", x)), 0.5)
    return b.op("where", is_half, b.op("round", x * 0.5) * 2, b.op("round", x))


def gelu(b: Builder, x: Value, by_tanh: bool) -> Value:
    if not by_tanh:
        return x * 0.5 * (b.op("erf", x / math.sqrt(2)) + 1)
    # (1 + tanh(u)) / 2 is sigmoid(2u), in which nothing cancels.
    return x * b.op("sigmoid", (x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))
