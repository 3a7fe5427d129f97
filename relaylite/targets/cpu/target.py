"""Level 2 on the host: the passes that prepare a program, and which kernel runs each operator."""

from collections.abc import Sequence
from typing import Any, ClassVar

from relaylite.ir.devices import Device
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Binding, Var
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops import (
    accumulation,
    convolution,
    lowered,
    pooling,
    resize,
    scattering,
    upsampling,
)
from relaylite.ops.constructors import Arange
from relaylite.ops.dynamic import DynTopK
from relaylite.ops.lowered_integers import FACTORS, Decode
from relaylite.ops.matmul import BatchMatmul, Dense, Matmul
from relaylite.ops.packed_products import DenseOfBytes
from relaylite.ops.reductions import ArgMax, ArgMin
from relaylite.ops.sorting import TopK
from relaylite.passes.lower.layout import prefers_planes
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.steps import Step
from relaylite.planning.target import KernelTarget, Launcher, Rule, Unsupported
from relaylite.planning.views import Known, View
from relaylite.targets.addressing import GATHERS
from relaylite.targets.cpu import gathers, integers, maps, products, rows, windows
from relaylite.targets.cpu.decoding import DecodeLauncher
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.nibbles import NibblesLauncher
from relaylite.targets.cpu.planes import PlanesLauncher
from relaylite.targets.cpu.resizes import ResizeLauncher
from relaylite.targets.cpu.transposed import ConvTransposeLauncher
from relaylite.targets.cpu.winograd_1d import Winograd1dLauncher
from relaylite.targets.rules import (
    ALONG_ROWS,
    ATTENTIONS,
    FOLDS,
    always,
    is_depthwise,
    table,
    unusual_window,
    window_op,
)


def _unless_float32(variables: Sequence[Var]) -> str | None:
    for var in variables:
        if isinstance(var.type, TensorType) and var.type.dtype is not DType.FLOAT32:
            return f"its kernel takes float32, not {var.type.dtype}"
    return None


def _float32(binding: Binding) -> str | None:
    return _unless_float32((*binding.expr.operands, binding.var))


def _float32_operand(binding: Binding) -> str | None:
    return _unless_float32(binding.expr.operands[:1])


def _window(binding: Binding) -> str | None:
    return unusual_window(binding) or _float32(binding)


def _planar(binding: Binding) -> str | None:
    fits = prefers_planes(window_op(binding), binding.expr.operands[0].tensor, binding.var.tensor)
    return _window(binding) or (None if fits else "its channels fill a vector")


def _unless_flat(binding: Binding) -> str | None:
    return "its kernel takes up to two spatial axes" if window_op(binding).spatial > 2 else None


def _flat_window(binding: Binding) -> str | None:
    return _window(binding) or _unless_flat(binding)


def _across_channels(binding: Binding) -> str | None:
    return "it is depthwise" if is_depthwise(binding) else _window(binding)


def _short_factors(binding: Binding) -> str | None:
    """Why the integer kernels do not take a product."""
    for var in binding.expr.operands:
        if var.tensor.dtype not in FACTORS:
            return f"its kernel takes integers of 8 bits or int16, not {var.tensor.dtype}"
    dtype = binding.var.tensor.dtype
    return None if dtype is DType.INT32 else f"its kernel gives int32, not {dtype}"


def _integer_conv(binding: Binding) -> str | None:
    is_flat = is_depthwise(binding) and window_op(binding).spatial <= 2
    return "it is depthwise" if is_flat else unusual_window(binding) or _short_factors(binding)


def _integer_depthwise(binding: Binding) -> str | None:
    return _unless_flat(binding) or unusual_window(binding) or _short_factors(binding)


def _integer_pool(binding: Binding) -> str | None:
    if (dtype := binding.var.tensor.dtype) not in integers.ELEMENTS:
        return f"its kernel does not take {dtype}"
    return unusual_window(binding) or _unless_flat(binding)


def _converting(binding: Binding) -> str | None:
    is_same = binding.var.tensor.dtype is binding.expr.operands[0].tensor.dtype
    return None if is_same else "its kernel does not convert"


def _combining(binding: Binding) -> str | None:
    op = call_of(binding).op
    assert isinstance(op, scattering.Scattering)
    return None if op.combination == "update" else "its kernel only overwrites"


def if_channels_last(binding: Binding) -> bool:
    return window_op(binding).layouts()[-1].is_channels_last


def _if_last_axis(binding: Binding) -> bool:
    return call_of(binding).op.__dict__["axis"] in (-1, binding.var.tensor.rank - 1)


CONVOLUTIONS = (convolution.Conv1d, convolution.Conv2d, convolution.Conv3d)
TRANSPOSED_CONVOLUTIONS = (
    convolution.Conv1dTranspose,
    convolution.Conv2dTranspose,
    convolution.Conv3dTranspose,
)
POOLS = (pooling.MaxPool1d, pooling.MaxPool2d, pooling.AvgPool1d, pooling.AvgPool2d)
_PLANES = Rule(PlanesLauncher, _planar)
_RULES = table(
    ((Dense, Matmul), [Rule(products.DenseLauncher, _float32, takes_after=always)]),
    ((BatchMatmul,), [Rule(products.BatchMatmulLauncher, _float32, takes_after=always)]),
    (ATTENTIONS, [Rule(products.AttentionLauncher, _float32)]),
    (
        (*CONVOLUTIONS, lowered.WinogradConv2d),
        [
            _PLANES,
            Rule(windows.ConvLauncher, _across_channels, takes_after=if_channels_last),
            Rule(windows.DepthwiseLauncher, _flat_window, takes_after=if_channels_last),
        ],
    ),
    ((lowered.WinogradConv1d,), [Rule(Winograd1dLauncher, takes_after=always)]),
    (TRANSPOSED_CONVOLUTIONS, [Rule(ConvTransposeLauncher, _window)]),
    (
        POOLS,
        [_PLANES, Rule(windows.PoolLauncher, _flat_window, takes_after=if_channels_last)],
    ),
    (ALONG_ROWS, [Rule(rows.RowsLauncher, _float32, takes_before=True, takes_after=_if_last_axis)]),
    ((*FOLDS, ArgMax, ArgMin), [Rule(maps.ReductionLauncher, takes_before=True)]),
    ((accumulation.Cumsum, accumulation.Cumprod), [Rule(maps.ScanLauncher, _converting, True)]),
    (GATHERS, [Rule(gathers.GatherLauncher)]),
    (
        (scattering.ScatterElements, scattering.Scatter, scattering.ScatterNd),
        [Rule(gathers.ScatterLauncher, _combining)],
    ),
    (
        (
            *(resize.Resize1d, resize.Resize2d, resize.Resize3d, resize.DynResize2d),
            *(upsampling.OldResize, upsampling.Upsampling, upsampling.Upsampling3d),
            *(upsampling.DynUpsampling, upsampling.DynUpsampling3d),
        ),
        [Rule(ResizeLauncher)],
    ),
    ((TopK, DynTopK), [Rule(rows.TopKLauncher, _float32_operand)]),
    ((Arange,), [Rule(maps.ArangeLauncher)]),
    ((DenseOfBytes,), [Rule(NibblesLauncher, _float32_operand, takes_after=always)]),
    ((Decode,), [Rule(DecodeLauncher)]),
)
# For these operators, an integer first operand chooses this table.
_INTEGER_RULES = table(
    ((Dense, Matmul), [Rule(integers.IntegerDenseLauncher, _short_factors, takes_after=always)]),
    ((BatchMatmul,), [Rule(integers.IntegerBatchMatmulLauncher, _short_factors, False, always)]),
    (
        CONVOLUTIONS,
        [
            Rule(integers.IntegerConvLauncher, _integer_conv, False, if_channels_last),
            Rule(integers.IntegerDepthwiseLauncher, _integer_depthwise, False, if_channels_last),
        ],
    ),
    (POOLS, [Rule(integers.IntegerPoolLauncher, _integer_pool, False, if_channels_last)]),
)


class CpuTarget(KernelTarget):
    library: Library
    rules = _RULES
    # Winograd is chosen by the weights as they were given, before a scale is folded into them.
    lowering: ClassVar[Sequence[str]] = (
        *("lower.unpack", "lower.byte-data"),
        *("lower.arithmetic", "fold-constant", "lower.integers", "lower.quantized-chains"),
        *("lower.widen", "lower.narrow", "lower.fold", "lower.recognise-rows"),
        *("lower.attention", "lower.softmax"),
        *("lower.winograd", "lower.fold-scales"),
        *("lower.layout", "fold-constant", "simplify-expr", "eliminate-common-subexpr"),
        "lower.winograd-1d",
    )

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.library = Library()

    @classmethod
    def rules_for(cls, op: type[Op], binding: Binding) -> Sequence[Rule]:
        if op in _INTEGER_RULES and binding.expr.operands[0].tensor.dtype.is_integer:
            return _INTEGER_RULES[op]
        return super().rules_for(op, binding)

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

    def inspect(self, op: Op, operands: tuple[Any, ...], flag: View) -> Step:
        try:
            return gathers.order_launch(op, operands, flag)
        except Unsupported:
            return super().inspect(op, operands, flag)

    def fill(self, known: Known, target: View) -> Sequence[Step]:
        return maps.fill_launches(known, target)
