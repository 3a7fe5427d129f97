"""Launching winograd_1d.c."""

from relaylite.ops.lowered import WinogradConv1d
from relaylite.passes.lower.winograd_1d import Cut, fits_kernel
from relaylite.planning.draft import Draft
from relaylite.planning.stages import Stage
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.library import Library
from relaylite.targets.cpu.products import EpilogueLauncher


class Winograd1dLauncher(EpilogueLauncher[WinogradConv1d]):
    def __init__(self, library: Library, stage: Stage) -> None:
        super().__init__(library, stage)
        library.require("signals")

    def __call__(self, draft: Draft) -> View:
        op, (data, weight) = self.op, self.operands(draft)
        if not (weight.is_constant and fits_kernel(op, weight.shape)):
            raise Unsupported("its kernel takes only what lower.winograd-1d chooses")
        (images, length, channels), (outputs, _, taps) = data.shape, weight.shape
        cut, out_length = Cut.of(taps), draft.tensor(self.var).sizes[1]
        filters, step = weight.moved_last(1).expanded(0), op.dilation * channels
        to = self.epilogue.destination(draft, (images * out_length, 1, outputs), (1, 0, 2))
        winograd = fields.Winograd1d(
            data=draft.contiguous(data),
            weights=self.weights.transformed_1d(filters, *cut),
            direct_weights=self.weights.packed_wide(filters),
            multiply="rl_multiply_rows",
            points=cut.points,
            parts=cut.parts,
            depth=fields.Depth([part * step for part in range(cut.parts)], channels),
            taps=fields.Depth([tap * step for tap in range(taps)], channels),
            group_width=self.weights.group_width(outputs),
            images=images,
            length=length,
            channels=channels,
            before=op.padding[0],
            dilation=op.dilation,
            out_length=out_length,
            outputs=outputs,
            slope=float(op.slope),
            output=to.output,
        )
        draft.launch("rl_winograd_1d", winograd, to.writes)
        return to.result
