"""What the rule tables of all targets are written with."""

import itertools
from collections.abc import Sequence

from relaylite.ir.nodes import Binding
from relaylite.ir.operator import Op
from relaylite.ops import reductions
from relaylite.ops.activations import LogSoftmax, Softmax
from relaylite.ops.attention import Attention
from relaylite.ops.convolution import Conv, Convolution
from relaylite.ops.lowered import BroadcastAttention, RmsNorm, RowLogSoftmax, RowSoftmax
from relaylite.ops.normalization import LayerNorm
from relaylite.ops.pooling import WindowPool
from relaylite.planning.maps import call_of
from relaylite.planning.target import Rule

# Far past any real window, and small enough that the kernels' index arithmetic cannot overflow.
_MAX_WINDOW_ATTRIBUTE = 1 << 20

ALONG_ROWS = (Softmax, LogSoftmax, RowSoftmax, RowLogSoftmax, LayerNorm, RmsNorm)
ATTENTIONS = (Attention, BroadcastAttention)
FOLDS = (
    *(reductions.Sum, reductions.Mean, reductions.Prod),
    *(reductions.Max, reductions.Min, reductions.All, reductions.AnyOf),
)


def table(*rows: tuple[Sequence[type[Op]], Sequence[Rule]]) -> dict[type[Op], Sequence[Rule]]:
    return {op: rules for ops, rules in rows for op in ops}


def always(binding: Binding) -> bool:
    return True


def window_op(binding: Binding) -> Convolution | WindowPool:
    op = call_of(binding).op
    assert isinstance(op, Convolution | WindowPool)
    return op


def is_depthwise(binding: Binding) -> bool:
    op = window_op(binding)
    return isinstance(op, Conv) and op.is_depthwise(binding.expr.operands[0].tensor)


def unusual_window(binding: Binding) -> str | None:
    """Why no kernel takes a convolution or a pool, if there is a reason."""
    op = window_op(binding)
    numbers = [*itertools.chain(*op.slides()), *(op.window() if isinstance(op, WindowPool) else ())]
    if any(layout.is_split for layout in op.layouts()):
        return "its kernel takes no split layout"
    if max(map(abs, numbers)) > _MAX_WINDOW_ATTRIBUTE:
        return f"its kernel takes attributes up to {_MAX_WINDOW_ATTRIBUTE}"
    return None
