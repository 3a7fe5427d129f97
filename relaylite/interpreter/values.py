"""Run-time values other than tensors and tuples, and matching them against patterns."""

from dataclasses import dataclass
from typing import Any

from relaylite.ir.nodes import Capture, Destructure, Function, Pattern, Var


@dataclass(eq=False, slots=True)
class Closure:
    """`itself` is the variable through which the body reaches this closure, if it does."""

    function: Function
    captured: dict[Var, Any]
    itself: Var | None = None


@dataclass(eq=False, slots=True)
class Data:
    constructor: str
    fields: tuple[Any, ...]


@dataclass(eq=False, slots=True)
class Cell:
    value: Any


def matches(pattern: Pattern, value: Any, captures: list[Any]) -> bool:
    """Whether a value fits a pattern. What the pattern's variables bind goes to `captures`."""
    if isinstance(pattern, Capture):
        captures.append(value)
    if not isinstance(pattern, Destructure):
        return True
    if pattern.constructor is not None:
        if value.constructor != pattern.constructor:
            return False
        value = value.fields
    for inner, field in zip(pattern.fields, value):  # noqa: SIM110 (all() would use the C stack)
        if not matches(inner, field, captures):
            return False
    return True
