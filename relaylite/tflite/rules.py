"""The table of the rules for TensorFlow Lite's operators.

A rule's inputs are `Tensor`s, and its attributes are the operator's options, under the schema's
names. It need not name those that it supports only at their defaults. A parameter `out` gets the
first `Output`, and `last` the last.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from relaylite.importing.rules import Ints, Rule, RuleT
from relaylite.tflite.tensors import dtype_numbered

# What becomes of quantized tensors: they are refused, or the rule sees to them.
Quantized: TypeAlias = Literal["refused", "own"]


class Entry(NamedTuple):
    rule: Rule
    quantized: Quantized
    states: Ints  # the inputs that a runtime keeps from call to call; the rule gets None for them


RULES: dict[str, Entry] = {}


def imports(
    *kinds: str, quantized: Quantized = "refused", states: Ints = ()
) -> Callable[[RuleT], RuleT]:
    """Register a rule. It returns a value, or a tuple of them."""

    def register(write: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(kinds, Entry(Rule(write, dtype_numbered), quantized, states)))
        return write

    return register
