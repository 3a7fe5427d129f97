"""Keeping weights as narrow as they came, up to the product or the `take` that reads them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Program, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.indexing import Take
from relaylite.ops.lowered_integers import FEWEST_NARROW_WEIGHTS, Decode, block_along
from relaylite.passes.base import Context, register
from relaylite.passes.derived import element_count
from relaylite.passes.lower.quantized import Coded, PlainProduct, QuantizedLowering

_LEAST_CODES_TO_A_SCALE = 8


@register("lower.narrow")
def lower_narrow(program: Program, context: Context) -> Program:
    """Leave the widening of constant weights to the products that read them."""
    return _Narrow().run(program)


def _compact(coded: Coded) -> tuple[Decode, list[NDArray[Any]]] | None:
    """With one zero and one scale for each block. None if they would save little."""
    if coded.codes.itemsize > 1:
        return Decode(), [coded.codes]
    codes, *others = coded.completed()
    blocks = [block_along(axis, *others) for axis in range(codes.ndim)]
    partial = [axis for axis, size in enumerate(codes.shape) if blocks[axis] < size]
    axis = max(partial, key=blocks.__getitem__, default=0)
    kept = [1 if other in partial and other != axis else step for other, step in enumerate(blocks)]
    zeros, scales = (np.array(a[tuple(slice(None, None, n) for n in kept)]) for a in others)
    if scales.size * _LEAST_CODES_TO_A_SCALE > codes.size:
        return None
    return Decode(axis=axis, block=blocks[axis] if partial else 1), [codes, zeros, scales]


class _Narrow(QuantizedLowering):
    def __init__(self) -> None:
        super().__init__()
        self._forms: dict[Var, tuple[Decode, list[NDArray[Any]]] | None] = {}

    def lower(self, op: Op, args: Vars, result: TensorType) -> Var | None:
        if isinstance(op, PlainProduct) and (form := self._form(args[1])):
            return self.apply(op, args[0], self.apply(form[0], *map(self.constant, form[1])))
        takes_rows = isinstance(op, Take) and op.axis == 0 and not op.batch_dims
        if takes_rows and (form := self._form(args[0])) and form[0].block == 1:
            return self._rows(op, args[1], *form[1])
        return None

    def _form(self, var: Var) -> tuple[Decode, list[NDArray[Any]]] | None:
        if var.tensor.dtype is not DType.FLOAT32 or element_count(var.type) < FEWEST_NARROW_WEIGHTS:
            return None
        if var not in self._forms:
            self._forms[var] = (coded := self.coded(var)) and _compact(coded)
        return self._forms[var]

    def _rows(self, take: Op, indices: Var, table: NDArray[Any], *others: NDArray[Any]) -> Var:
        """Widen the rows that are taken, and not the table."""

        def taken(array: NDArray[Any]) -> Any:
            if array is not table and block_along(0, array) == len(array):
                return self.literal(array[0] if array[0].size > 1 else array.flat[0], DType.FLOAT32)
            return self.op(take, self.literal(array), self.wrap(indices)).cast(DType.FLOAT32)

        rows = taken(table)
        return self.var_of((rows - taken(others[0])) * taken(others[1]) if others else rows)
