"""Launching planes.c: convolution and pooling that keep their channels first."""

from relaylite.ops.convolution import Conv
from relaylite.ops.pooling import WindowPool
from relaylite.planning.draft import Draft
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.fields import WEIGHTED
from relaylite.targets.cpu.products import AnchorLauncher
from relaylite.targets.cpu.windows import (
    HIDDEN_MULTIPLIER,
    axes_of,
    channels_first,
    padded,
    pooled,
    require_short_sums,
    two_axes,
    unpadded,
)


class PlanesLauncher(AnchorLauncher[Conv | WindowPool]):
    needs = "planes"

    def __call__(self, draft: Draft) -> View:
        op, layouts, (data, *others) = self.op, self.op.layouts(), self.operands(draft)
        data, slides = data.transposed(layouts[0].permutation), op.slides()
        result = draft.tensor(self.var)
        out = draft.allocate(result.with_shape(layouts[-1].canonical_shape("", result)))
        images, channels = data.shape[:2]
        if isinstance(op, Conv):
            weights = others[0].transposed(layouts[1].permutation)
            outputs, inputs, *taps = weights.shape
            require_short_sums(inputs, *taps)
            if outputs != out.shape[1]:
                raise Unsupported(HIDDEN_MULTIPLIER)
            if not self.weights.can_skip_padding(weights, op.pads()):
                data = padded(draft, data.moved_last(1), op.pads(), is_planar=True)
                data, slides = channels_first(data), unpadded(slides)
            kind, groups, factors = WEIGHTED, op.groups, draft.contiguous(weights)
            axes = two_axes(axes_of(slides, taps, data.shape[2:], out.shape[2:]))
        else:
            outputs, inputs, groups, factors = channels, 1, channels, None
            kind, axes = pooled(op, data.shape[2:], out.shape[2:])
        planes = fields.Planes(
            draft.contiguous(data),
            out,
            factors,
            kind,
            images,
            channels,
            outputs,
            inputs,
            groups,
            *axes,
        )
        draft.launch("rl_planes", planes, [out])
        return out.transposed(layouts[-1].inverse)
