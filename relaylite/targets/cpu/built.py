"""The targets of `build`. They have no array code to fall back on, and take direct.c instead."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relaylite.ir.devices import HOST
from relaylite.ir.guards import example_of
from relaylite.ir.nodes import Apply, Binding
from relaylite.ir.operator import Op
from relaylite.ir.types import TensorType, nested_like, tensors_in
from relaylite.ops import pooling
from relaylite.ops.lowered_windows import DoubledAvgPool2d, FilledConv2d
from relaylite.ops.matmul import BatchMatmul, ByMatrix, Dense, Matmul
from relaylite.ops.reductions import Reduction
from relaylite.planning.draft import Draft
from relaylite.planning.stages import Stage
from relaylite.planning.target import Launcher, Rule, Unsupported
from relaylite.planning.views import View
from relaylite.targets.cpu.direct import DirectLauncher, direct_refusal
from relaylite.targets.cpu.machines import Machine
from relaylite.targets.cpu.target import (
    CONVOLUTIONS,
    POOLS,
    TRANSPOSED_CONVOLUTIONS,
    CpuTarget,
    if_channels_last,
)
from relaylite.targets.rules import always, table

SMALL_CHUNK = 32  # elements of a map at a time, which decides both scratch memory and the stack
_DIRECT_RULES = table(
    ((Dense, Matmul, BatchMatmul), [Rule(DirectLauncher, direct_refusal, takes_after=always)]),
    (
        (
            *(*CONVOLUTIONS, *TRANSPOSED_CONVOLUTIONS, FilledConv2d),
            *(*POOLS, pooling.MaxPool3d, pooling.AvgPool3d, DoubledAvgPool2d),
        ),
        [Rule(DirectLauncher, direct_refusal, takes_after=if_channels_last)],
    ),
)


def _attempt(launcher: Launcher | str, draft: Draft) -> Any:
    """The launcher's result, or None if it does not take these sizes."""
    count = len(draft.steps)
    try:
        return None if isinstance(launcher, str) else launcher(draft)
    except Unsupported:
        del draft.steps[count:]
        return None


def _of_no_terms(op: Op, operands: Sequence[TensorType], result: TensorType) -> View:
    """What a sum, a product or the like gives for each of its results if it has nothing to fold."""
    zeros = [np.broadcast_to(t.dtype.numpy.type(0), [*map(example_of, t.sizes)]) for t in operands]
    with np.errstate(all="ignore"):
        first = np.asarray(op.evaluate(np, *zeros)).flat[0]
    return View.of_constant(np.array(first)).broadcast_to(result.sizes)


class _Standalone(CpuTarget):
    def last_resort(self, draft: Draft, binding: Binding) -> Any:
        """Nothing is compiled until all is planned, so a call can still get a kernel of its own."""
        call, result = draft.calls[binding.var], draft.types[binding.var]
        if all(0 in tensor.shape for tensor in tensors_in(result)):
            return nested_like(result, list(map(draft.allocate, tensors_in(result))))
        operands = [tensor for arg in call.args for tensor in tensors_in(draft.types[arg])]
        if not any(0 in tensor.shape for tensor in (*operands, *tensors_in(result))):
            [choice] = self.choose([binding], binding.var)
            return _attempt(choice.launcher, draft)
        if isinstance(call.op, Reduction | ByMatrix | BatchMatmul):
            return _of_no_terms(call.op, operands, draft.tensor(binding.var))
        return None


class BuiltTarget(_Standalone):
    """The kernels of level 2, for a CPU that need not be this one."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(HOST)
        self.library.weights.panel_width = 2 * machine.lanes
        self.library.weights.quads = machine.quads

    def launcher_for(self, stage: Stage) -> Launcher | str:
        usual, anchor = super().launcher_for(stage), stage.anchor
        if not (anchor and isinstance(anchor.expr, Apply)):
            return usual
        if type(anchor.expr.op) not in _DIRECT_RULES or direct_refusal(anchor):
            return usual
        direct = DirectLauncher(self.library, stage)
        return lambda draft: _attempt(usual, draft) or direct(draft)


class SmallTarget(_Standalone):
    """For microcontrollers: weights stay as they are, and data is never padded or widened."""

    lowering = (
        "lower.unpack",
        *("lower.arithmetic", "fold-constant", "lower.integers", "lower.quantized-chains"),
        *("lower.widen", "lower.fold", "lower.recognise-rows", "lower.softmax"),
        *("lower.fold-scales", "lower.layout", "fold-constant", "simplify-expr"),
        *("eliminate-common-subexpr", "lower.bytes-in-place"),
    )

    def __init__(self) -> None:
        super().__init__(HOST)
        self.library.chunk = SMALL_CHUNK

    @property
    def inspects_indices(self) -> bool:
        """That would take more code, and keep more memory alive."""
        return False

    @classmethod
    def rules_for(cls, op: type[Op], binding: Binding) -> Sequence[Rule]:
        usual = super().rules_for(op, binding)
        return _DIRECT_RULES.get(op) or [rule for rule in usual if not _packs(rule)]


def _packs(rule: Rule) -> bool:
    """Whether its kernel is built on panels, which take far more memory than a small CPU has."""
    return getattr(rule.launcher, "needs", None) in ("products", "nibbles")


def target_for(machine: Machine) -> CpuTarget:
    return SmallTarget() if machine.is_small else BuiltTarget(machine)
