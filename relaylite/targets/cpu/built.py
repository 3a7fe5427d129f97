"""The targets of `build`. They have no array code to fall back on, and take direct.c instead."""

from collections.abc import Sequence

from relaylite.ir.devices import HOST
from relaylite.ir.nodes import Apply, Binding
from relaylite.ir.operator import Op
from relaylite.ops import pooling
from relaylite.ops.lowered_windows import DoubledAvgPool2d, FilledConv2d
from relaylite.ops.matmul import BatchMatmul, Dense, Matmul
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


class BuiltTarget(CpuTarget):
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
        if isinstance(usual, str):
            return direct

        def either(draft: Draft) -> View:
            count = len(draft.steps)
            try:
                return usual(draft)  # type: ignore[no-any-return]
            except Unsupported:
                del draft.steps[count:]
                return direct(draft)

        return either


class SmallTarget(CpuTarget):
    """For microcontrollers: weights stay as they are, and data is never padded or widened."""

    lowering = (
        *("lower.arithmetic", "fold-constant", "lower.integers", "lower.quantized-chains"),
        *("lower.widen", "lower.fold", "lower.recognise-rows", "lower.softmax"),
        *("lower.fold-scales", "lower.layout", "fold-constant", "simplify-expr"),
        *("eliminate-common-subexpr", "lower.windows-in-place"),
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
