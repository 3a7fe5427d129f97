"""Launching planes.c: convolution and pooling that keep their channels first."""

from relaylite.ops.convolution import Conv
from relaylite.ops.pooling import WindowPool
from relaylite.planning.views import View
from relaylite.runtime.backend import Plan, Unsupported
from relaylite.targets.cpu.native import NO_REF
from relaylite.targets.cpu.products import AnchorLaunch
from relaylite.targets.cpu.windows import (
    WEIGHTED,
    channels_first,
    padded,
    pool_kind,
    require_short_sums,
    two_axes,
    unpadded,
)


class PlanesLaunch(AnchorLaunch[Conv | WindowPool]):
    needs = "planes"

    def __call__(self, plan: Plan) -> View:
        op, layouts, (data, *others) = self.op, self.op.layouts(), self.operands(plan)
        data, slides = data.transposed(layouts[0].permutation), op.slides()
        result = plan.tensor(self.var)
        out = plan.allocate(result.with_shape(layouts[-1].canonical_shape("", result)))
        images, channels = data.shape[:2]
        factors: View | None
        if isinstance(op, Conv):
            weights = others[0].transposed(layouts[1].permutation)
            outputs, inputs, *taps = weights.shape
            require_short_sums(inputs, *taps)
            if outputs != out.shape[1]:
                raise Unsupported  # a channel multiplier, where the types did not show one
            if not self.weights.can_skip_padding(weights, op.pads()):
                data = padded(plan, data.moved_last(1), op.pads(), is_planar=True)
                data, slides = channels_first(data), unpadded(slides)
            kind, groups, factors = WEIGHTED, op.groups, plan.contiguous(weights)
        else:
            outputs, inputs, groups, taps = channels, 1, channels, list(op.window())
            kind, factors = pool_kind(op, data.shape[2:], out.shape[2:])
        fields = (
            *(plan.contiguous(data), out, factors or NO_REF),
            *(kind, images, channels, outputs, inputs, groups),
            *two_axes(slides, taps, data.shape[2:], out.shape[2:]),
        )
        self.add_step(plan, "rl_planes", fields, [out])
        return out.transposed(layouts[-1].inverse)
