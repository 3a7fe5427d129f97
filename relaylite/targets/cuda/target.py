"""Level 2 on a GPU: the passes that prepare a program, and which kernel runs each operator."""

from relaylite.ir.devices import Device
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Binding
from relaylite.ops import convolution, pooling
from relaylite.ops.matmul import BatchMatmul, Dense, Matmul
from relaylite.ops.sorting import TopK
from relaylite.planning.stages import Stage
from relaylite.planning.steps import Step
from relaylite.planning.target import KernelTarget, Launcher, Rule, Unsupported
from relaylite.planning.views import View
from relaylite.targets.addressing import GATHERS
from relaylite.targets.cuda import attention, gathers, maps, products, rows, windows
from relaylite.targets.cuda.source import CudaSource
from relaylite.targets.rules import (
    ALONG_ROWS,
    ATTENTIONS,
    FOLDS,
    always,
    is_depthwise,
    table,
    unusual_window,
)


def _floats(binding: Binding) -> str | None:
    dtype, result = binding.expr.operands[0].tensor.dtype, binding.var.tensor.dtype
    if not dtype.is_float:
        return f"its kernel takes floats, not {dtype}"
    return None if result in (dtype, dtype.widened) else f"its kernel does not give {result}"


def _narrow_floats(binding: Binding) -> str | None:
    dtype = binding.expr.operands[0].tensor.dtype
    return None if dtype.widened is DType.FLOAT32 else f"its kernel does not take {dtype}"


def _attention(binding: Binding) -> str | None:
    return _narrow_floats(binding) or _floats(binding)


def _window(binding: Binding) -> str | None:
    return unusual_window(binding) or _floats(binding)


def _depthwise(binding: Binding) -> str | None:
    return _window(binding) or (None if is_depthwise(binding) else "it is not depthwise")


_RULES = table(
    ((Dense, Matmul), [Rule(products.DenseLauncher, _floats)]),
    ((BatchMatmul,), [Rule(products.BatchMatmulLauncher, _floats)]),
    (
        (convolution.Conv1d, convolution.Conv2d, convolution.Conv3d),
        [
            Rule(windows.WindowLauncher, _depthwise, takes_after=always),
            Rule(windows.ConvLauncher, _window),
        ],
    ),
    (
        (
            *(pooling.MaxPool1d, pooling.MaxPool2d, pooling.MaxPool3d),
            *(pooling.AvgPool1d, pooling.AvgPool2d, pooling.AvgPool3d),
        ),
        [Rule(windows.WindowLauncher, _window, takes_after=always)],
    ),
    (ATTENTIONS, [Rule(attention.AttentionLauncher, _attention)]),
    (GATHERS, [Rule(gathers.GatherLauncher, takes_after=always)]),
    (ALONG_ROWS, [Rule(rows.RowsLauncher, _floats, takes_before=True)]),
    (FOLDS, [Rule(maps.ReductionLauncher, takes_before=True)]),
    ((TopK,), [Rule(rows.TopKLauncher, _narrow_floats)]),
)


class CudaTarget(KernelTarget):
    """Choosing kernels and making plans need neither CuPy nor a GPU."""

    library: CudaSource
    rules = _RULES
    lowering = (
        "lower.unpack",
        *("lower.arithmetic", "lower.fold", "lower.recognise-rows"),
        *("lower.attention", "lower.softmax", "lower.fold-scales", "lower.powers"),
        *("fold-constant", "simplify-expr", "eliminate-common-subexpr"),
    )

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.library = CudaSource()
        self._copies = maps.Copies(self.library)

    def map_launcher(self, stage: Stage) -> Launcher:
        assert stage.after is not None
        return maps.MapLauncher(self.library, stage.after)

    def source(self) -> str:
        return self.library.whole()

    def copy(self, source: View, target: View) -> Step:
        try:
            return self._copies.launch(source, target)
        except Unsupported:
            return super().copy(source, target)
