"""Launching gather.cuh."""

from relaylite.ir.dtypes import DType
from relaylite.ir.types import TensorType, tensors_in
from relaylite.ops.indexing import Take
from relaylite.planning.draft import Draft
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View
from relaylite.targets.addressing import of_gather
from relaylite.targets.cuda import fields
from relaylite.targets.cuda.fields import BLOCK, MAX_INDICES, Tensor
from relaylite.targets.cuda.launches import ceil_div, grid_launch
from relaylite.targets.cuda.maps import Epilogue
from relaylite.targets.cuda.source import CudaSource

_MODES = {"clip": "CLIP", "wrap": "WRAP", "fast": "CHECK"}


class GatherLauncher:
    """A gather and its epilogue, in one kernel."""

    def __init__(self, source: CudaSource, stage: Stage) -> None:
        assert stage.anchor is not None
        self._anchor, call = stage.anchor, call_of(stage.anchor)
        data, *indices = (tensor.dtype for arg in call.args for tensor in tensors_in(arg.type))
        if len(set(indices)) > 1:
            raise Unsupported("its kernel takes indices of one dtype")
        self._after = Epilogue(source, stage)
        self._name = source.kernel(
            "Gather",
            _MODES[call.op.mode if isinstance(call.op, Take) else "fast"],
            *(data, indices[0] if indices else DType.INT32),
            *(self._after.type, stage.result.tensor.dtype),
        )

    def __call__(self, draft: Draft) -> View:
        shape = draft.tensor(self._anchor.var).sizes
        addressing = of_gather(draft, call_of(self._anchor), len(shape))
        if len(addressing.indices) > MAX_INDICES:
            raise Unsupported(f"its kernel takes indices for up to {MAX_INDICES} axes")
        starts = addressing.indexed._replace(shape=shape, strides=tuple(addressing.strides()))
        indices = [
            fields.Index(Tensor.of(view.broadcast_to(shape)), *axis)
            for view, axis in zip(addressing.indices, addressing.axes())
        ]
        out, operands = self._after.out_and_operands(draft)
        fault = draft.allocate(TensorType((), DType.BOOL)) if addressing.mode == "fast" else None
        gather = fields.GatherFields(Tensor.of(starts), len(indices), indices, fault, out)
        blocks, writes = ceil_div(out.size, BLOCK), [out, fault] if fault else [out]
        launch = grid_launch(self._name, blocks, gather, out.size, operands, writes, in_place=True)
        draft.steps.append(launch)
        if fault:
            draft.name_faults(launch, self._anchor)
        return out
