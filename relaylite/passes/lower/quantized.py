"""Reading quantized values as other tools spell them: what the three passes on them share."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Var
from relaylite.ir.operator import Movement, Op
from relaylite.ops.annotations import Annotation
from relaylite.ops.binary import Add, Multiply, Subtract
from relaylite.ops.conversion import Cast
from relaylite.ops.convolution import Conv
from relaylite.ops.integer_products import within_range
from relaylite.ops.lowered_integers import BYTES, MOST_ZERO
from relaylite.ops.matmul import BatchMatmul, ByMatrix
from relaylite.passes.derived import Deriving
from relaylite.passes.lower.patterns import Lowering, either_way

PlainProduct = ByMatrix | BatchMatmul | Conv
# Each of these holds any difference of two 8-bit integers.
_WIDE = (DType.INT16, DType.INT32, DType.FLOAT32)


class Centred(NamedTuple):
    """8-bit codes, less a zero of their own dtype that does not stretch them."""

    codes: Var
    zero: Value


class Coded(NamedTuple):
    """Constant weights as (codes - zeros) * scales, all of one shape, or as half precision."""

    codes: NDArray[Any]
    zeros: NDArray[Any] | None = None
    scales: NDArray[Any] | None = None

    def completed(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """With a zero of 0 and a scale of 1 where there is none."""
        zeros = np.zeros((), self.codes.dtype) if self.zeros is None else self.zeros
        scales = np.float32(1) if self.scales is None else self.scales
        shape = self.codes.shape
        return self.codes, np.broadcast_to(zeros, shape), np.broadcast_to(scales, shape)


def is_rearranging(op: Op) -> bool:
    return op.movement is not Movement.NONE and not isinstance(op, Annotation)


class QuantizedLowering(Deriving, Lowering):
    def beside(self, var: Var | None, kind: type[Op], number: float) -> Var | None:
        """The other operand, if a commutative operator gave the value from that number."""
        found = self.producer(var, kind)
        pairs = either_way(found[1]) if found else ()
        return next((x for x, other in pairs if self.number(other) == number), None)

    def before_zero(self, var: Var) -> tuple[Var, int]:
        """The value before a constant zero point was added, and that. It may be none, and so 0."""
        found = self.producer(var, Add)
        for data, other in either_way(found[1]) if found else ():
            zero = self.number(other, data.tensor.rank)
            if zero is not None and abs(zero) <= MOST_ZERO and zero == int(zero):
                return data, int(zero)
        return var, 0

    def centred(self, var: Var) -> Centred | None:
        if (dtype := var.tensor.dtype) in BYTES:
            return Centred(var, self.literal(0, dtype))
        if dtype in _WIDE and (found := self.producer(var, Cast)):
            return self.centred(found[1][0])
        if dtype not in _WIDE or not (difference := self.producer(var, Subtract)):
            return None
        data, zero = difference[1]
        if data.type != var.type or not (found := self.producer(data, Cast)):
            return None
        inner = self.centred(found[1][0])
        if not inner or inner.zero.array is None or inner.zero.array.any():
            return None
        own = within_range(self, self.wrap(zero), inner.codes.tensor.dtype)
        return Centred(inner.codes, own) if own else None

    def coded(self, var: Var) -> Coded | None:
        if not self.sources(var) or not var.tensor.is_static or 0 in var.tensor.shape:
            return None
        if (dtype := var.tensor.dtype) in BYTES or dtype.is_half:
            return None if (codes := self.evaluated(var)) is None else Coded(codes)
        if dtype not in _WIDE or not (found := self.producer(var, Op)):
            return None
        op, args = found
        if isinstance(op, Subtract | Multiply):
            orders = either_way(args) if isinstance(op, Multiply) else [args]
            return next(filter(None, (self._adjusted(op, var, *order) for order in orders)), None)
        if len(args) != 1 or not (inner := self.coded(args[0])):
            return None
        if isinstance(op, Cast):
            is_whole = inner.scales is None and DType.of(inner.codes) in BYTES
            return inner if is_whole or dtype is DType.FLOAT32 else None
        if not is_rearranging(op):
            return None
        return Coded(*[None if array is None else op.compute(np, array) for array in inner])  # type: ignore[arg-type]

    def _adjusted(self, op: Op, result: Var, data: Var, other: Var) -> Coded | None:
        inner = self.coded(data) if data.type == result.type else None
        if not inner or inner.scales is not None or DType.of(inner.codes) not in BYTES:
            return None
        if (values := self.evaluated(other)) is None:
            return None
        shape = inner.codes.shape
        if isinstance(op, Multiply):
            is_real = values.dtype == np.float32
            return inner._replace(scales=np.broadcast_to(values, shape)) if is_real else None
        zeros = within_range(self, self.literal(values), DType.of(inner.codes))
        if inner.zeros is not None or zeros is None or zeros.array is None:
            return None
        return inner._replace(zeros=np.broadcast_to(zeros.array, shape))

    def plus(self, sums: Var, bias: NDArray[Any]) -> Var:
        """int32 sums plus a constant, which joins one that they have had already."""
        found = self.sole_producer(sums, Add)
        for data, other in either_way(found[1]) if found else ():
            earlier = self.value(other)
            if earlier is not None and data.type == sums.type and _nest(earlier.shape, bias.shape):
                sums, bias = data, np.add(bias, earlier)
                break
        return self.apply(Add(), sums, self.constant(bias))


def _nest(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Whether two shapes that broadcast give no more elements than one of them has."""
    return bool(np.prod(np.broadcast_shapes(first, second)) <= max(np.prod(first), np.prod(second)))
