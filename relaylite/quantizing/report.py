"""What quantizing costs: the error of each layer alone, and that of the whole program."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.nodes import Var
from relaylite.quantizing.calibration import probe
from relaylite.quantizing.layers import Layer
from relaylite.quantizing.program import Quantization
from relaylite.quantizing.rewriting import Narrow, QnnBuilder
from relaylite.runtime.progress import progress
from relaylite.values.display import counted, show_share, table


class _Deviation:
    """The root of a sum of squared errors, over that of the squares of the expected values."""

    def __init__(self) -> None:
        self._error = self._size = 0.0

    def add(self, found: NDArray[Any], expected: NDArray[Any]) -> None:
        if found.shape != expected.shape:  # a size that depends on the data
            self._error = math.inf
            return
        finite = np.isfinite(expected)
        wide = expected[finite].astype("float64")
        self._error += float(np.square(found[finite].astype("float64") - wide).sum())
        self._size += float(np.square(wide).sum())

    @property
    def share(self) -> float:
        if not self._size:
            return math.inf if self._error else 0
        return math.sqrt(self._error / self._size)

    def __str__(self) -> str:
        return show_share(self.share) if self.share else "0%"


def report(done: Quantization) -> str:
    """A table of the layers, the worst first, and the error of each of the program's results."""
    layers, results = _measure(done)
    rows = [["error", "layer", "line", "operator", "input", "result"]]
    for layer in sorted(layers, key=lambda layer: -layers[layer].share):
        place = [done.names.of(layer.spans), str(layer.spans[0].line), layer.product.name]
        ranges = [_method(done.narrow.get(var)) for var in (layer.data, layer.result)]
        rows.append([str(layers[layer]), *place, *ranges])
    batches = counted(done.calibration.batches, "batch", "batches")
    lines = [
        f"quantized {counted(len(layers), 'layer')}, calibrated on {batches}; "
        f"errors are measured on the first {len(done.calibration.samples)}",
        *(f"error of the whole model in out.{i}: {error}" for i, error in enumerate(results)),
    ]
    return "\n".join([table("><><<<", rows), "", *lines] if layers else lines)


def _method(value: Narrow | None) -> str:
    if value is None:
        return "float32"
    return "range" if value.grid.percentile == 100 else f"percentile {value.grid.percentile:g}"


def _measure(done: Quantization) -> tuple[dict[Layer, _Deviation], list[_Deviation]]:
    layers = {layer: _Deviation() for layer in done.network.layers.values()}
    builder, results = QnnBuilder(done.calibration.means), dict[int, _Deviation]()
    pairs = [var for layer in layers for var in (_alone(builder, layer, done), layer.result)]
    float_result = done.simplified.function("main").body.result
    run_float = probe(done.simplified, [*pairs, float_result], builder.bindings)
    run_quantized = probe(done.result, [done.result.function("main").body.result])
    with progress("measuring errors") as show:
        for number, arguments in enumerate(done.calibration.samples, 1):
            show(f"batch {number} of {len(done.calibration.samples)}")
            arrays = iter(run_float(arguments))
            for deviation in layers.values():
                deviation.add(next(arrays), next(arrays))
            for index, pair in enumerate(zip(run_quantized(arguments), arrays)):
                results.setdefault(index, _Deviation()).add(*pair)
    return layers, list(results.values())


def _alone(builder: QnnBuilder, layer: Layer, done: Quantization) -> Var:
    """The result of the quantized layer on the float program's input to it."""
    builder.span = layer.spans[0]
    data = builder.quantized(layer.data, done.narrow[layer.data].grid)
    if layer.result not in done.network.narrow:
        return builder.float_layer(layer, data)
    return builder.dequantized(builder.narrow_layer(layer, data, done.narrow[layer.result].grid))
