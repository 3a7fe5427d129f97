"""Seeded values that keep a deep network finite: for inputs, and for omitted constants."""

import math
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Error, Span
from relaylite.inputs.roles import Need, Role, Roles
from relaylite.inputs.shapes import DEFAULT_SIZE
from relaylite.ir.nodes import Program
from relaylite.ir.operator import OperandError, require_allocatable
from relaylite.ir.types import TensorType
from relaylite.passes.bind import omitted_constants, omitted_name

# An integer with no role may be a count, a size or the depth of a recursion.
_COUNTS = (1, DEFAULT_SIZE)


def draw(
    name: str, type: TensorType, role: Role | None, seed: int, span: Span | None
) -> NDArray[Any]:
    """The values depend on the name, so they stay the same when other inputs come and go."""
    try:
        require_allocatable(type)
    except OperandError as error:
        raise Error(f"cannot draw {name}: {error}", span) from None
    random = np.random.default_rng([seed, zlib.crc32(name.encode(errors="replace"))])
    try:
        if not type.dtype.is_float:
            low, high = _integer_range(type, role)
            values = random.integers(low, high, type.sizes, type.dtype.numpy, endpoint=True)
        elif role is None:
            values = random.standard_normal(type.sizes, np.float32)
        else:
            values = random.random(type.sizes, np.float32)
            values *= role.high - role.low
            values += role.low
        return np.asarray(values).astype(type.dtype.numpy, copy=False)
    except MemoryError:
        raise Error(f"cannot draw {name}: {type} does not fit in memory", span) from None


def _integer_range(type: TensorType, role: Role | None) -> tuple[int, int]:
    least, greatest = type.dtype.bounds
    if role and role.need > Need.HABIT and role.low >= 0:
        low, high = math.ceil(role.low), max(math.ceil(role.low), math.floor(role.high))
    elif type.dtype.size == 1 and (type.rank or not type.dtype.is_integer):
        low, high = int(least), int(greatest)  # truth values, or quantized ones
    else:
        low, high = _COUNTS
    return int(min(low, greatest)), int(min(high, greatest))


def draw_stand_ins(program: Program, roles: Roles, seed: int) -> dict[int, NDArray[Any]]:
    """A value for each omitted constant, by its index."""
    values = {}
    uses = omitted_constants(program)
    # One constant may be used in several places. The use that needs most decides.
    for binding, expr in sorted(uses, key=lambda use: roles.of(use[0].var) or (), reverse=True):
        if expr.index not in values and isinstance(type := binding.var.type, TensorType):
            sizes = [dim if isinstance(dim, int) else DEFAULT_SIZE for dim in type.shape]
            name, role = omitted_name(expr.index), roles.of(binding.var)
            values[expr.index] = draw(name, type.with_shape(sizes), role, seed, binding.span)
            values[expr.index].flags.writeable = False
    return values
