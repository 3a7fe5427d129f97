"""Launching resize.c, for one axis after another. Nearest pixels are a gather."""

import math

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType
from relaylite.ops.resize import Resize
from relaylite.ops.sizes import replaced
from relaylite.ops.upsampling import ByResize
from relaylite.planning.draft import Draft
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View
from relaylite.targets.addressing import in_slices
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.gathers import gather
from relaylite.targets.cpu.products import AnchorLauncher

_TAPS = {"nearest_neighbor": 1, "linear": 2, "cubic": 4}
_ROUNDINGS = {"floor": fields.DOWN, "ceil": fields.UP, "round": fields.AWAY}


class ResizeLauncher(AnchorLauncher[Op]):
    needs = "gathers"

    def __call__(self, draft: Draft) -> View:
        data, op, result = (
            draft.view(self.args[0]),
            draft.calls[self.var].op,
            draft.tensor(self.var),
        )
        op = op.resize_for(data.type) if isinstance(op, ByResize) else op
        assert isinstance(op, Resize)
        layout = op.read_layout("layout", op.layout)
        if op.crops or layout.is_split or result.dtype is not data.dtype:
            raise Unsupported("its kernel neither crops nor converts, and takes no split layout")
        if op.method != "nearest_neighbor" and data.dtype is not DType.FLOAT32:
            raise Unsupported(f"its kernel interpolates float32, not {data.dtype}")
        # The innermost axis is the slowest to resize, so it goes where the image is smallest.
        for axis in sorted(layout.permutation[2:], reverse=math.prod(result.sizes) > data.size):
            if data.shape[axis] != result.sizes[axis] or not op.keeps_equal_sizes:
                data = _along(draft, op, data, axis, result.sizes[axis])
        return data


def _along(draft: Draft, op: Resize, data: View, axis: int, outputs: int) -> View:
    taps, extent = _TAPS[op.method], data.shape[axis]
    positions = draft.allocate(TensorType((taps * outputs,), DType.INT64))
    weights = draft.allocate(positions.type.with_dtype(DType.FLOAT32)) if taps > 1 else None
    rounding, bias = op.rounding() if taps == 1 else ("floor", 0.0)
    tables = fields.Sampling(
        *(positions, weights, taps, outputs, extent, *op.mapping(extent, outputs)),
        *(bias, _ROUNDINGS[rounding], float(op.cubic_alpha), op.cubic_exclude),
    )
    draft.launch("rl_sampling", tables, [positions, weights] if weights else [positions])
    out = draft.allocate(data.type.with_shape(replaced(data.shape, axis, outputs)))
    if weights is None:
        gather(draft, in_slices(data, axis, [positions], len(data.shape)), out)
        return out
    outer, inner = math.prod(data.shape[:axis]), math.prod(data.shape[axis + 1 :])
    interpolation = fields.Interpolation(
        draft.contiguous(data), out, positions, weights, taps, outer, extent, outputs, inner
    )
    draft.launch("rl_interpolate", interpolation, [out])
    return out
