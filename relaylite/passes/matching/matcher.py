"""Matching a pattern at one value of a program, in time that depends on the pattern alone."""

from collections.abc import Container, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relaylite.checker.sizes import SizeConflictError, sizes_at_call
from relaylite.ir.attributes import plain, show
from relaylite.ir.nodes import Apply, Constant, Expr, Project, Var, Vars
from relaylite.ir.operator import Op
from relaylite.ir.refinement import admits
from relaylite.ir.types import TensorType
from relaylite.ops.binary import Add, Multiply
from relaylite.ops.foreign import Foreign
from relaylite.passes.matching.patterns import Pattern, kind_of

# For each variable of a pattern, the program's.
Match: TypeAlias = dict[Var, Var]
# Pairs of the same that are still to be compared, as a linked list, so that choices share its tail.
_Pending: TypeAlias = "tuple[Var, Var, _Pending] | None"

# Each sum or product in a pattern doubles the ways to read it, so only so many are tried.
_MOST_READINGS = 256
_MAX_COMPARED_BYTES = 1024  # larger constants are one value only if they are one array
_PER_AXIS = ("strides", "dilation", "pool_size", "kernel_size", "padding")


class Matcher:
    """Finds patterns among the `definitions` of variables.

    `barriers` are the values that may only be a pattern's root or one of its variables. `sources`
    has the value behind each alias. After a near miss, `miss` says what was different.
    """

    def __init__(self, definitions: Mapping[Var, Expr], barriers: Container[Var] = ()) -> None:
        self.definitions, self.barriers, self.sources = definitions, barriers, dict[Var, Var]()
        self.miss = ""

    def match(self, pattern: Pattern, root: Var) -> Match | None:
        self.miss, found = "", Match()
        choices: list[tuple[_Pending, int]] = [((pattern.root, root, None), 0)]
        for _ in range(_MOST_READINGS):
            pending, known = choices.pop()
            while len(found) > known:
                found.popitem()
            if self._read(pattern, pending, found, choices) and self._agrees(pattern, found):
                return found
            if not choices:
                break
        return None

    def _read(
        self, pattern: Pattern, pending: _Pending, found: Match, choices: list[tuple[_Pending, int]]
    ) -> bool:
        """Follow one reading of the pattern, and note the others on the way."""
        while pending:
            wanted, var, pending = pending
            if wanted in found:
                if not self._is_same(found[wanted], var):
                    return False
                continue
            found[wanted] = var
            if (step := pattern.steps.get(wanted)) is None:
                continue
            expr = self.definitions.get(var)
            if not (expr and _is_like(step, expr)):
                return False
            if var in self.barriers and wanted is not pattern.root:
                return False
            operands = tuple([self.sources.get(operand, operand) for operand in expr.operands])
            commutes = isinstance(expr, Apply) and isinstance(expr.op, Add | Multiply)
            if commutes and operands[0] is not operands[1]:
                choices.append((_pushed(step.operands, operands[::-1], pending), len(found)))
            pending = _pushed(step.operands, operands, pending)
        return True

    def _is_same(self, first: Var, second: Var) -> bool:
        """A literal is a new variable wherever it is written, and so is a field."""
        while first is not second:
            if first in self.barriers or second in self.barriers:
                return False
            match self.definitions.get(first), self.definitions.get(second):
                case Constant(mine), Constant(theirs):
                    return mine is theirs or (first.type == second.type and _equal(mine, theirs))
                case Project(mine, index), Project(theirs, other) if index == other:
                    first, second = self.sources.get(mine, mine), self.sources.get(theirs, theirs)
                case _:
                    return False
        return True

    def _agrees(self, pattern: Pattern, found: Match) -> bool:
        """Whether what has the pattern's structure has its attributes, constants and types too."""
        miss = self._difference(pattern, found)
        self.miss = self.miss or miss
        return not miss

    def _difference(self, pattern: Pattern, found: Match) -> str:
        for wanted, step in pattern.steps.items():
            expr = self.definitions[found[wanted]]
            if isinstance(step, Constant) and isinstance(expr, Constant):
                if not _equal(step.value, expr.value):
                    return f"a constant is not {step.value} of {step.value.dtype}"
            elif isinstance(expr, Apply):
                if miss := _other_attribute(expr.op, pattern.attributes[wanted]):
                    return miss
                if _adds_axes(pattern, step.operands, found):
                    return f"a constant adds axes to {expr.op.name}"
        for wanted, type in pattern.types:
            if not admits(type, found[wanted].type):
                return f"a value is {found[wanted].type}, and not {type}"
        try:
            sizes_at_call([t for _, t in pattern.types], [found[v].type for v, _ in pattern.types])
        except SizeConflictError as error:
            return str(error)
        return ""


def _pushed(wanted: Vars, operands: Vars, pending: _Pending) -> _Pending:
    for pair in zip(wanted[::-1], operands[::-1]):
        pending = (*pair, pending)
    return pending


def _is_like(step: Expr, expr: Expr) -> bool:
    if kind_of(step) != kind_of(expr) or len(step.operands) != len(expr.operands):
        return False
    if isinstance(step, Project) and isinstance(expr, Project):
        return step.index == expr.index
    return not (isinstance(expr, Apply) and expr.op.draws)


def _equal(wanted: NDArray[Any], found: NDArray[Any]) -> bool:
    """Bit for bit. A scalar equals any tensor of that one element."""
    is_alike = wanted.shape == found.shape or (wanted.ndim == 0 and found.size == 1)
    is_small = wanted.dtype == found.dtype and wanted.nbytes <= _MAX_COMPARED_BYTES
    return is_alike and is_small and wanted.tobytes() == found.tobytes()


def _adds_axes(pattern: Pattern, operands: Vars, found: Match) -> bool:
    """Whether a tensor that stands for a scalar has more axes than the other operands."""
    ranks: dict[bool, list[int]] = {True: [0], False: [0]}
    for operand in operands:
        if isinstance(type := found[operand].type, TensorType):
            step = pattern.steps.get(operand)
            ranks[isinstance(step, Constant) and not step.value.ndim].append(type.rank)
    return max(ranks[True]) > max(ranks[False])


def _other_attribute(op: Op, wanted: Mapping[str, Any]) -> str:
    settings = op.settings() if wanted else {}
    for name, value in wanted.items():
        own = settings.get(name)
        if name in _PER_AXIS and own and value and not isinstance(op, Foreign):
            is_equal = _spelt_out(op, name, own) == _spelt_out(op, name, value)
        else:
            is_equal = name in settings and _same_value(plain(own), plain(value))
        if not is_equal:
            return f"{op.name} has {name}={show(own)}, and not {show(value)}"
    return ""


def _spelt_out(op: Op, name: str, sizes: Any) -> Any:
    """A window's sizes may be written once for all axes, and its padding once for both sides."""
    axes = getattr(op, "spatial", 2 * ("data_layout" in op.fields() or "pool_size" in op.fields()))
    count = axes * (2 if name == "padding" else 1)
    return sizes * (count // len(sizes)) if count and count % len(sizes) == 0 else sizes


def _same_value(own: Any, wanted: Any) -> bool:
    """A model's file has the float32 that is nearest to what a person writes."""
    if isinstance(own, tuple | list) and isinstance(wanted, tuple):
        return len(own) == len(wanted) and all(map(_same_value, own, wanted))
    if isinstance(own, float) and isinstance(wanted, float) and not wanted.is_integer():
        with np.errstate(over="ignore"):
            return repr(own) in (repr(wanted), repr(float(np.float32(wanted))))
    return bool(np.array_equal(own, wanted))
