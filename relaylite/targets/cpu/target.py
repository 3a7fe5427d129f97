"""Level 2 on the host: the passes that prepare a program, and which kernel runs each operator."""

import itertools
from collections.abc import Sequence

from relaylite.ir.devices import Device
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Binding, Var
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops import convolution, lowered, pooling, reductions
from relaylite.ops.activations import LogSoftmax, Softmax
from relaylite.ops.attention import Attention
from relaylite.ops.constructors import Arange
from relaylite.ops.convolution import Conv, Convolution
from relaylite.ops.matmul import BatchMatmul, Dense, Matmul
from relaylite.ops.normalization import LayerNorm
from relaylite.ops.pooling import WindowPool
from relaylite.ops.sorting import TopK
from relaylite.passes.lower.layout import prefers_planes
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.steps import Step
from relaylite.planning.target import KernelTarget, Launcher, Rule, Unsupported
from relaylite.planning.views import Known, View
from relaylite.targets.cpu import maps, products, rows, windows
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.planes import PlanesLauncher
from relaylite.targets.cpu.transposed import ConvTransposeLauncher

# Far past any real window, and small enough that the kernels' index arithmetic cannot overflow.
_MAX_WINDOW_ATTRIBUTE = 1 << 20


def _unless_float32(variables: Sequence[Var]) -> str | None:
    for var in variables:
        if isinstance(var.type, TensorType) and var.type.dtype is not DType.FLOAT32:
            return f"its kernel takes float32, not {var.type.dtype}"
    return None


def _float32(binding: Binding) -> str | None:
    return _unless_float32((*binding.expr.operands, binding.var))


def _float32_operand(binding: Binding) -> str | None:
    return _unless_float32(binding.expr.operands)


def _window_op(binding: Binding) -> Convolution | WindowPool:
    op = call_of(binding).op
    assert isinstance(op, Convolution | WindowPool)
    return op


def _window(binding: Binding) -> str | None:
    op = _window_op(binding)
    numbers = [*itertools.chain(*op.slides()), *(op.window() if isinstance(op, WindowPool) else ())]
    if any(layout.is_split for layout in op.layouts()):
        return "its kernel takes no split layout"
    if max(map(abs, numbers)) > _MAX_WINDOW_ATTRIBUTE:
        return f"its kernel takes attributes up to {_MAX_WINDOW_ATTRIBUTE}"
    return _float32(binding)


def _planar(binding: Binding) -> str | None:
    fits = prefers_planes(_window_op(binding), binding.expr.operands[0].tensor, binding.var.tensor)
    return _window(binding) or (None if fits else "its channels fill a vector")


def _flat_window(binding: Binding) -> str | None:
    is_deep = _window_op(binding).spatial > 2
    return _window(binding) or ("its kernel takes up to two spatial axes" if is_deep else None)


def _across_channels(binding: Binding) -> str | None:
    op = _window_op(binding)
    assert isinstance(op, Conv)
    return (
        "it is depthwise" if op.is_depthwise(binding.expr.operands[0].tensor) else _window(binding)
    )


def _always(binding: Binding) -> bool:
    return True


def _if_channels_last(binding: Binding) -> bool:
    return _window_op(binding).layouts()[-1].is_channels_last


def _if_last_axis(binding: Binding) -> bool:
    return call_of(binding).op.__dict__["axis"] in (-1, binding.var.tensor.rank - 1)


def _each(*table: tuple[Sequence[type[Op]], Sequence[Rule]]) -> dict[type[Op], Sequence[Rule]]:
    return {op: rules for ops, rules in table for op in ops}


_PLANES = Rule(PlanesLauncher, _planar)
_RULES = _each(
    ((Dense, Matmul), [Rule(products.DenseLauncher, _float32, takes_after=_always)]),
    ((BatchMatmul,), [Rule(products.BatchMatmulLauncher, _float32, takes_after=_always)]),
    ((Attention, lowered.BroadcastAttention), [Rule(products.AttentionLauncher, _float32)]),
    (
        (convolution.Conv1d, convolution.Conv2d, convolution.Conv3d, lowered.WinogradConv2d),
        [
            _PLANES,
            Rule(windows.ConvLauncher, _across_channels, takes_after=_if_channels_last),
            Rule(windows.DepthwiseLauncher, _flat_window, takes_after=_if_channels_last),
        ],
    ),
    (
        (convolution.Conv1dTranspose, convolution.Conv2dTranspose, convolution.Conv3dTranspose),
        [Rule(ConvTransposeLauncher, _window)],
    ),
    (
        (pooling.MaxPool1d, pooling.MaxPool2d, pooling.AvgPool1d, pooling.AvgPool2d),
        [_PLANES, Rule(windows.PoolLauncher, _flat_window, takes_after=_if_channels_last)],
    ),
    (
        (
            Softmax,
            LogSoftmax,
            lowered.RowSoftmax,
            lowered.RowLogSoftmax,
            LayerNorm,
            lowered.RmsNorm,
        ),
        [Rule(rows.RowsLauncher, _float32, takes_before=True, takes_after=_if_last_axis)],
    ),
    (
        (
            *(reductions.Sum, reductions.Mean, reductions.Prod),
            *(reductions.Max, reductions.Min, reductions.All, reductions.AnyOf),
        ),
        [Rule(maps.ReductionLauncher, takes_before=True)],
    ),
    ((TopK,), [Rule(rows.TopKLauncher, _float32_operand)]),
    ((Arange,), [Rule(maps.ArangeLauncher)]),
)


class CpuTarget(KernelTarget):
    library: Library
    rules = _RULES
    # Winograd is chosen by the weights as they were given, before a scale is folded into them.
    lowering = (
        *("lower.arithmetic", "lower.widen", "fold-constant", "lower.recognise-rows"),
        *("lower.attention", "lower.softmax"),
        *("lower.winograd", "lower.fold-scales"),
        *("lower.layout", "fold-constant", "simplify-expr", "eliminate-common-subexpr"),
    )

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.library = Library()

    def map_launcher(self, stage: Stage) -> Launcher:
        assert stage.after is not None
        return maps.MapLauncher(self.library, stage.after)

    def source(self) -> str:
        return self.library.source.whole()

    def copy(self, source: View, target: View) -> Step:
        try:
            return maps.copy_launch(source, target)
        except Unsupported:
            return super().copy(source, target)

    def fill(self, known: Known, target: View) -> Sequence[Step]:
        return maps.fill_launches(known, target)
