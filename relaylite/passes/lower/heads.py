"""Finding the operands of attention behind what a frontend did to them for `nn.batch_matmul`.

That is merging batch and heads, transposing, scaling, and repeating the heads that several query
heads share. A step is undone only if it cannot fail at any open size, so no check is lost.
"""

from typing import NamedTuple

from relaylite.ir.nodes import Var
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.types import TensorType
from relaylite.ops.binary import Divide, Multiply
from relaylite.ops.joining import Repeat, Tile
from relaylite.ops.shapes import BroadcastTo, Reshape, Transpose
from relaylite.passes.lower.patterns import Lowering, either_way

# Stand-ins for open sizes. These primes are past any size that a program can state, so a shape
# that is worked out from them shows where each size went.
_PRIMES = tuple(2**exponent - 1 for exponent in (89, 107, 127, 521, 607))
_SMALLEST_SCALE = 1e-6

Sizes = tuple[int, ...]


class Stack(NamedTuple):
    """Matrices by batch and head: `var`, transposed, times `scale`, with each head repeated.

    `order` has the axes of `var` for batch, head, row and column; at rank 3 the first two are one.
    """

    var: Var
    order: Sizes
    scale: float = 1.0
    repeats: int = 1


def _probe(op: Op, data: TensorType, multiple: int = 1) -> tuple[Sizes, Sizes] | None:
    """The sizes before and after an operator, if it takes whatever the open ones are.

    An open first size is taken for a multiple of `multiple`.
    """
    if data.rank > len(_PRIMES):
        return None
    stand_ins = (_PRIMES[0] * multiple, *_PRIMES[1:])
    before = tuple(d if isinstance(d, int) else s for d, s in zip(data.shape, stand_ins))
    try:
        after = op.infer(data.with_shape(before))
    except OperandError:
        return None
    assert isinstance(after, TensorType)
    return before, after.sizes


def _joined(sizes: Sizes, axis: int) -> Sizes:
    """The sizes with an axis and the next one merged."""
    return (*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :])


def splits_heads(op: Op, data: TensorType, heads: int) -> bool:
    """Whether the operator is the reshape from (batch x heads, ...) to (batch, heads, ...)."""
    if not isinstance(op, Reshape) or data.rank != 3 or not (found := _probe(op, data, heads)):
        return False
    before, after = found
    return len(after) == 4 and after[1] == heads and _joined(after, 0) == before


class HeadFinder(Lowering):
    """The questions that `lower.attention` asks about its operands."""

    def unmerged(self, var: Var, axis: int = 0) -> Var | None:
        """The operand of a reshape that only merged `axis` with the next."""
        if not (found := self.producer(var, Reshape)):
            return None
        op, (data,) = found
        sizes = _probe(op, data.tensor) if data.tensor.rank == var.tensor.rank + 1 else None
        return data if sizes and _joined(sizes[0], axis) == sizes[1] else None

    def unsplit(self, var: Var, heads: int) -> Var | None:
        """The operand of a reshape that only split the heads from the batch."""
        found = self.producer(var, Reshape)
        return found[1][0] if found and splits_heads(found[0], found[1][0].tensor, heads) else None

    def unscaled(self, var: Var) -> tuple[Var, float] | None:
        """The value from before it was scaled by an ordinary number, and that factor."""
        divided, multiplied = self.producer(var, Divide), self.producer(var, Multiply)
        pairs = [divided[1]] if divided else either_way(multiplied[1]) if multiplied else ()
        for data, operand in pairs:
            if is_ordinary(number := self.number(operand, data.tensor.rank) or 0):
                return data, 1 / number if divided else number
        return None

    def stack(self, start: Stack, heads: int, *, scales: bool, shares: bool) -> Stack:
        """The same matrices, from as far back as can be."""
        found, stack, is_split = start, start, False
        while earlier := self._undone(stack, heads, scales, shares):
            is_split |= len(earlier.order) < len(stack.order)
            stack = earlier
            # A split checks that the heads divide the count, unless a merge gave that count.
            if len(stack.order) == 4 or not is_split:
                found = stack
        return found

    def _undone(self, stack: Stack, heads: int, scales: bool, shares: bool) -> Stack | None:
        var, order, scale, repeats = stack
        if scales and (scaled := self.unscaled(var)) and is_ordinary(scale * scaled[1]):
            return stack._replace(var=scaled[0], scale=scale * scaled[1])
        if transposed := self.producer(var, Transpose):
            inner = transposed[0].order(len(order))
            return stack._replace(var=transposed[1][0], order=tuple(inner[a] for a in order))
        if len(order) == 3:
            data = self.unmerged(var) if order[0] == 0 else None
            if data is None or data.tensor.shape[1] != heads // repeats:
                return None
            return stack._replace(var=data, order=(0, 1, order[1] + 1, order[2] + 1))
        if order[:2] == (0, 1) and (data := self.unsplit(var, heads // repeats)):
            return stack._replace(var=data, order=(0, order[2] - 1, order[3] - 1))
        if shares and (shared := self._unshared(var, order[1])):
            return stack._replace(var=shared[0], repeats=repeats * shared[1])
        return None

    def _unshared(self, var: Var, axis: int) -> tuple[Var, int] | None:
        """The tensor whose heads were repeated along `axis`, directly or along a new axis."""
        if (grouped := self.unmerged(var, axis)) is None:
            return self._unrepeated(var, axis)
        found = self._unrepeated(grouped, axis + 1)
        if found is None or found[0].tensor.shape[axis + 1] != 1:
            return None
        return self.squeezed(found[0], axis + 1), found[1]

    def _unrepeated(self, var: Var, axis: int) -> tuple[Var, int] | None:
        """The tensor of which each entry along `axis` was repeated, and how often."""
        found = self.any_producer(var, (Repeat, Tile, BroadcastTo))
        sizes = _probe(found[0], found[1][0].tensor) if found else None
        if not (found and sizes) or not isinstance(var.tensor.shape[axis], int):
            return None
        before, after = sizes
        changed = [i for i, (old, new) in enumerate(zip(before, after)) if old != new]
        if len(before) != len(after) or changed != [axis] or after[axis] == 0:
            return None
        is_in_runs = before[axis] == 1 or isinstance(found[0], Repeat)
        return (found[1][0], after[axis] // before[axis]) if is_in_runs else None


def is_ordinary(scale: float) -> bool:
    """Whether it makes no difference but rounding when the scale is applied."""
    return _SMALLEST_SCALE < abs(scale) < 1 / _SMALLEST_SCALE
