"""The operands of products and of attention, as the kernels of every target take them."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from relaylite.ops.attention import Attention
from relaylite.ops.lowered import BroadcastAttention
from relaylite.planning.fields import Ref
from relaylite.planning.views import View


class Heads(NamedTuple):
    """A (batch, head, position, feature) tensor. A mask has queries and keys for the last two."""

    data: Ref
    batch: int
    head: int
    position: int
    feature: int

    @classmethod
    def of(cls, view: View) -> "Heads":
        """Of a (batch, position, head, feature) tensor."""
        batch, position, head, feature = view.strides
        return cls(view, batch, head, position, feature)


NO_MASK = Heads(None, 0, 0, 0, 0)


def swapped(view: View, swap: bool) -> View:
    return view.moved_last(-2) if swap else view


def attention_operands(op: Attention, operands: Sequence[View]) -> list[View]:
    """Query, key and value, broadcast as the operator does; and then its masks."""
    if not isinstance(op, BroadcastAttention):
        return list(operands)
    shapes = cast(list[tuple[int, ...]], op.stretched(*[view.type for view in operands]))
    return [*map(View.broadcast_to, operands, shapes), *operands[len(shapes) :]]
