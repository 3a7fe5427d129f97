"""What the planner asks of a kind of device. The base has no kernels: it is level 1."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from numpy.typing import NDArray

from relaylite.ir.decomposition import has_decomposition
from relaylite.ir.devices import HOST, Device
from relaylite.ir.nodes import Apply, Binding, Constant, Var
from relaylite.ir.operator import Op
from relaylite.planning.stages import Stage, cut_into_stages
from relaylite.planning.steps import Copy, Fill, Inspect, Step
from relaylite.planning.views import Known, View

# Given a draft, adds a stage's steps to it and returns the view (or views) of the stage's result.
Launcher = Callable[[Any], Any]


class Unsupported(Exception):
    """A kernel cannot take these sizes, for the reason in the message. Array code runs instead."""


class Rule(NamedTuple):
    """One way to run an operator on a target.

    `refusal` gives the reason why it does not apply to a call, or None. `takes_before` says that
    the kernel computes its first operand with a map, and `takes_after` whether it runs one over
    its result. `launcher` is called with the target's library and the stage, before any compiling.
    """

    launcher: Callable[[Any, Stage], Launcher]
    refusal: Callable[[Binding], str | None] = lambda _: None
    takes_before: bool = False
    takes_after: Callable[[Binding], bool] = lambda _: False


class Choice(NamedTuple):
    """A stage with its launcher, or else with the reason why it has none."""

    stage: Stage
    launcher: Launcher | str


def one_by_one(bindings: Sequence[Binding], reason: str) -> list[Choice]:
    return [Choice(Stage([b], b), reason) for b in bindings if not isinstance(b.expr, Constant)]


class Target:
    """Chooses the kernels of one executable on one device, and keeps its constants."""

    # For each exact class of operator, the rules to try in order.
    rules: ClassVar[Mapping[type[Op], Sequence[Rule]]] = {}
    # The passes that prepare a program for those rules.
    lowering: ClassVar[Sequence[str]] = ("lower.fold",)

    def __init__(self, device: Device) -> None:
        self.device = device
        self._constants: dict[int, View] = {}

    @property
    def inspects_indices(self) -> bool:
        """Whether looking at indices is cheap enough to skip the operators that they make idle."""
        return self.device == HOST

    def constant(self, array: NDArray[Any]) -> View:
        """The view of one of the program's constants, which all plans share."""
        known = self._constants.get(id(array))
        return known or self._constants.setdefault(id(array), View.of_constant(array))

    @classmethod
    def has_kernel(cls, binding: Binding) -> bool:
        return False

    def choose(self, bindings: Sequence[Binding], result: Var) -> list[Choice]:
        """The stages of a group, and what runs each."""
        return one_by_one(bindings, "level 1 generates no kernels")

    def source(self) -> str:
        """The kernels that have been chosen, as one file."""
        return ""

    def last_resort(self, draft: Any, binding: Binding) -> Any:
        """The value of a call that would go to array code, if the target has another way."""
        return None

    def copy(self, source: View, target: View) -> Step:
        return Copy(source, target)

    def fill(self, known: Known, target: View) -> Sequence[Step]:
        return [Fill(known, target)]

    def inspect(self, op: Op, operands: tuple[Any, ...], flag: View) -> Step:
        return Inspect(op, operands, flag)


class KernelTarget(Target):
    """A target with generated maps, and a table of rules for its other kernels."""

    library: Any  # what its launchers share

    def map_launcher(self, stage: Stage) -> Launcher:
        """For a stage that is a map alone."""
        raise NotImplementedError

    @classmethod
    def rules_for(cls, op: type[Op], binding: Binding) -> Sequence[Rule]:
        return cls.rules.get(op, ())

    @classmethod
    def rule_for(cls, binding: Binding) -> Rule | str:
        """The first rule that takes a call, or why the last one does not."""
        reason, call = "it has no kernel", binding.expr
        if isinstance(call, Apply) and has_decomposition(call.op):
            reason += ", and no decomposition for these operands"
        for rule in cls.rules_for(type(call.op), binding) if isinstance(call, Apply) else ():
            if (refusal := rule.refusal(binding)) is None:
                return rule
            reason = refusal
        return reason

    @classmethod
    def has_kernel(cls, binding: Binding) -> bool:
        return isinstance(cls.rule_for(binding), Rule)

    def takes_before(self, binding: Binding) -> bool:
        return isinstance(rule := self.rule_for(binding), Rule) and rule.takes_before

    def takes_after(self, binding: Binding) -> bool:
        return isinstance(rule := self.rule_for(binding), Rule) and rule.takes_after(binding)

    def choose(self, bindings: Sequence[Binding], result: Var) -> list[Choice]:
        return [Choice(s, self.launcher_for(s)) for s in cut_into_stages(bindings, result, self)]

    def launcher_for(self, stage: Stage) -> Launcher | str:
        """What runs a stage, or why nothing does."""
        try:
            if stage.anchor is None:
                return self.map_launcher(stage)
            rule = self.rule_for(stage.anchor)
            return rule.launcher(self.library, stage) if isinstance(rule, Rule) else rule
        except Unsupported as reason:
            return str(reason)
