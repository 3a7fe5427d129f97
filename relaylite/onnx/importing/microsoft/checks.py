"""Checks on a node's inputs that a rule's signature cannot state."""

from functools import reduce

from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.shaping import element
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType


def required(**inputs: Value | None) -> list[Value]:
    """Inputs that follow an optional one, or that only some attributes call for."""
    for name, value in inputs.items():
        if value is None:
            raise Refusal(f"the input {name} is missing")
    return [value for value in inputs.values() if value]


def refuse_given(**inputs: Value | None) -> None:
    for name, value in inputs.items():
        if value is not None:
            raise Refusal(f"the input {name} is not supported")


def checked(b: Builder, integers: Value, *conditions: Value) -> Value:
    """The integers, or an error at run time where a condition fails.

    Relay has no assertion, so a failure reads past the end of a vector.
    """
    holds = reduce(lambda x, y: b.op("logical_and", x, y), conditions)
    fails = b.op("logical_not", holds).cast(DType.INT32)
    return integers + element(b, b.literal([0], integers.dtype), fails)
