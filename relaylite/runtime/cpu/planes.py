"""Launching planes.c: convolution and pooling that keep their channels first."""

from relaylite.ops.convolution import Conv
from relaylite.ops.pooling import WindowPool
from relaylite.runtime.backend import Plan, Unsupported
from relaylite.runtime.cpu.native import NO_REF
from relaylite.runtime.cpu.products import AnchorLaunch
from relaylite.runtime.cpu.windows import WEIGHTED, pool_kind, two_axes
from relaylite.runtime.views import View


class PlanesLaunch(AnchorLaunch[Conv | WindowPool]):
    needs = "planes"

    def __call__(self, plan: Plan) -> View:
        op, layouts, (data, *others) = self.op, self.op.layouts(), self.operands(plan)
        data = plan.contiguous(data.transposed(layouts[0].permutation))
        result = plan.tensor(self.var)
        out = plan.allocate(result.with_shape(layouts[-1].canonical_shape("", result)))
        images, channels, *extents = data.shape
        factors: View | None
        if isinstance(op, Conv):
            weights = others[0].transposed(layouts[1].permutation)
            outputs, inputs, *taps = weights.shape
            if outputs != out.shape[1] or self.weights.spoil_padding(weights, op.pads()):
                raise Unsupported
            kind, groups, factors = WEIGHTED, op.groups, plan.contiguous(weights)
        else:
            outputs, inputs, groups, taps = channels, 1, channels, list(op.window())
            kind, factors = pool_kind(op, extents, out.shape[2:])
        fields = (
            *(data, out, factors or NO_REF, kind, images, channels, outputs, inputs, groups),
            *two_axes(op.slides(), taps, extents, out.shape[2:]),
        )
        self.add_step(plan, "rl_planes", fields, [out])
        return out.transposed(layouts[-1].inverse)
