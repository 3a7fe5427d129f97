"""A plan as text, for `emit --target plan`."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from relaylite.ir.attributes import show
from relaylite.ir.guards import Traced
from relaylite.ir.types import TensorType, leaves
from relaylite.planning import steps as plans
from relaylite.planning.steps import Origin, Plan, Step
from relaylite.planning.views import ARENA_SLOT, CONSTANT_SLOT, Buffer, Known, View

_WIDTH, _INDENT = 100, "  "
_MOST_ITEMS = 9  # of a list of numbers
_BLANK = ("", "0", "0.0", "False", "None", "()", "[]")


def print_plan(plan: Plan, input_names: Sequence[str]) -> str:
    return "\n".join(_Printer(plan, input_names).lines())


class _Printer:
    def __init__(self, plan: Plan, input_names: Sequence[str]) -> None:
        self._plan, self._constants = plan, dict[Buffer, str]()
        results = [f"out.{index}" for index in range(len(plan.results))]
        pointers = [f"{b.storage.name.lower()}.{i}" for i, b in enumerate(plan.pointers)]
        self._slots = dict(enumerate(["arena", *input_names, *results, *pointers], ARENA_SLOT))

    def lines(self) -> Iterator[str]:
        plan = self._plan
        for view in plan.inputs:
            yield f"input {self._slots[view.buffer.slot]}: {view.type}"
        for view in plan.results:
            yield f"result {self._slots[view.buffer.slot]}: {view.type}"
        yield from (f"guard {guard}" for guard in plan.guards)
        yield from (f"let {name} = {offset}" for name, offset in plan.rooms)
        yield f"arena of {plan.arena_bytes} bytes"
        yield from self._block(plan.steps, "")
        yield f"return {self._value(plan.output)}"

    def _block(self, steps: Sequence[Step], indent: str) -> Iterator[str]:
        origin = None
        for step in steps:
            if isinstance(step, plans.Tally) and not step.is_skipped:
                continue
            if step.origin and step.origin is not origin and not step.blocks:
                origin = step.origin
                yield from (f"{indent}// {line}" for line in _described(origin))
            match step:
                case plans.Branch():
                    yield f"{indent}if {self._place(step.reads[0])} {{"
                    yield from self._block(step.then, indent + _INDENT)
                    yield f"{indent}}} else {{"
                    yield from self._block(step.otherwise, indent + _INDENT)
                    yield f"{indent}}}"
                case plans.Loop():
                    yield f"{indent}{self._loop(step)} {{"
                    yield from self._block(step.body, indent + _INDENT)
                    yield f"{indent}}}"
                case _:
                    yield from textwrap.wrap(
                        self._step(step),
                        _WIDTH,
                        initial_indent=indent,
                        subsequent_indent=indent + 2 * _INDENT,
                        break_long_words=False,
                    )

    def _loop(self, loop: plans.Loop) -> str:
        parts = ["loop" if loop.turns is None else f"loop {loop.turns} turns"]
        parts += [f"counted in {self._place(view)}" for view in loop.writes]
        for buffer, start, stride in loop.cursors:
            parts.append(f"{self._slots[buffer.slot]} from {self._place(start)} by {stride}")
        return ", ".join(parts)

    def _step(self, step: Step) -> str:
        match step:
            case plans.Launch():
                return f"{step.kernel}{self._field(step.fields)}"
            case plans.ArrayCode():
                attributes = [f"{k}={_attribute(v)}" for k, v in step.op.attributes()]
                given = ", ".join([*map(self._value, step.operands), *attributes])
                return f"array code {self._value(step.result)} = {step.op.name}({given})"
            case plans.Copy():
                return f"copy {self._value(step.writes[0])} = {self._value(step.streams[0])}"
            case plans.Fill():
                return f"fill {self._value(step.writes[0])} = {self._value(step.known)}"
            case plans.Inspect():
                flag, given = self._place(step.writes[0]), self._value(step.operands)
                return f"inspect {flag} = {step.op.name}{given} has nothing to do"
            case plans.Point():
                return f"point {self._slots[step.buffer.slot]} at {self._place(step.reads[0])}"
            case plans.Tally():
                return "skip"
        return "leave"

    def _place(self, view: View) -> str:
        """Where a view starts: a slot, and bytes into it."""
        if (buffer := view.buffer).slot == CONSTANT_SLOT:
            name = self._constants.setdefault(buffer, f"constant.{len(self._constants)}")
        else:
            name = self._slots[buffer.slot]
        return f"{name}[{offset}]" if (offset := view.byte_offset) != 0 else name

    def _value(self, value: Any) -> str:
        if type(value) is tuple:
            return f"({', '.join(map(self._value, value))})"
        if isinstance(value, View):
            strides = "" if value.is_contiguous else f" by {value.strides}"
            return f"{self._place(value)}: {value.type}{strides}"
        if isinstance(value, TensorType):
            return str(value)
        return str((value.elements if isinstance(value, Known) else np.asarray(value)).tolist())

    def _field(self, value: Any) -> str:
        """Fields that are 0, false or empty are left out."""
        if isinstance(value, View):
            return self._place(value)
        if "__str__" in vars(type(value)):
            return str(value)
        if hasattr(value, "_fields"):
            shown = [(name, self._field(field)) for name, field in value._asdict().items()]
            return f"({', '.join(f'{name}={text}' for name, text in shown if text not in _BLANK)})"
        if isinstance(value, tuple | list):
            is_long = len(value) > _MOST_ITEMS and not isinstance(value[0], tuple)
            first = [*map(self._field, value[:_MOST_ITEMS]), "..."] if is_long else None
            return f"[{', '.join(first or map(self._field, value))}]"
        return str(value)


def _attribute(value: Any) -> str:
    return str(value) if any(isinstance(leaf, Traced) for leaf in leaves(value)) else show(value)


def _described(origin: Origin) -> list[str]:
    where = f"line {origin.span.line}: " if origin.span else ""
    return [f"{where}{origin.name} -> {origin.result}", *(n.message for n in origin.fallbacks)]
