"""The vocabulary in which an operator spells one element, in C that CUDA also reads.

Locals have the type that arithmetic is done in: float16 and bfloat16 values are held as `float`,
and bool as a byte that is 0 or 1. The code generator converts an expression to the result's
type. Functions named `rl_*` are supplied by every target.
"""

import math
import re
from dataclasses import dataclass

import numpy as np

from relaylite.ir.dtypes import DType


def c_type(dtype: DType) -> str:
    """The type of a local that holds one element."""
    if dtype.is_float:
        return "double" if dtype is DType.FLOAT64 else "float"
    return "uint8_t" if dtype is DType.BOOL else f"{dtype}_t"


def c_literal(value: float, dtype: DType) -> str:
    """An exact literal, for a value that `dtype` holds or, if a float, rounds."""
    if not dtype.is_float:
        number = int(value)
        if abs(number) < 2**31:
            return f"({c_type(dtype)}){number}"
        return f"({c_type(dtype)}){number % 2**64}ull"
    with np.errstate(over="ignore"):
        rounded = dtype.widened.numpy.type(value)
    if math.isfinite(rounded):
        text = str(rounded) + ("" if dtype is DType.FLOAT64 else "f")
    else:
        text = "NAN" if math.isnan(rounded) else "INFINITY" if rounded > 0 else "-INFINITY"
    return f"({text})" if text.startswith("-") else text


def in_comment(text: str) -> str:
    """A user's text, such that it can neither end a comment nor continue its line."""
    return re.sub(r"[^ -~]|[*\\]|(?<=\?)\?", lambda found: f"<U+{ord(found[0]):04X}>", text)


@dataclass(frozen=True)
class CScalar:
    """The dtypes of one operator call, and helpers that spell things for them."""

    operands: tuple[DType, ...]
    result: DType

    @property
    def dtype(self) -> DType:
        """That of the first operand."""
        return self.operands[0] if self.operands else self.result

    def literal(self, value: float) -> str:
        return c_literal(value, self.dtype)

    def math(self, function: str, *args: str) -> str:
        """A call of the target's `sigmoid` or <math.h> function, named without its suffix."""
        suffix = "" if self.dtype is DType.FLOAT64 else "f"
        return f"rl_{function}{suffix}({', '.join(args)})"

    def wrapping(self, a: str, symbol: str, b: str) -> str:
        """`a symbol b`, such that integers wrap: signed overflow is undefined in C."""
        if self.dtype.is_float:
            return f"{a} {symbol} {b}"
        unsigned = "uint64_t" if self.dtype.size == 8 else "uint32_t"
        return f"({unsigned}){a} {symbol} ({unsigned}){b}"
