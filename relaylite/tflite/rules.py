"""The table of the rules for TensorFlow Lite's operators.

A rule's inputs are `Tensor`s, and its attributes are the operator's options, under the schema's
names. It need not name those that it supports only at their defaults. A parameter `out` gets the
first `Output`.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from relaylite.importing.rules import Rule, RuleT
from relaylite.tflite.tensors import dtype_numbered

# What becomes of quantized tensors: they are refused, the rule sees to them, or it is given real
# numbers, and its result is quantized again.
Quantized: TypeAlias = Literal["refused", "own", "through floats"]


class Entry(NamedTuple):
    rule: Rule
    quantized: Quantized


RULES: dict[str, Entry] = {}


def imports(*kinds: str, quantized: Quantized = "refused") -> Callable[[RuleT], RuleT]:
    """Register a rule. It returns a value, or a tuple of them."""

    def register(write: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(kinds, Entry(Rule(write, dtype_numbered), quantized)))
        return write

    return register
