"""The table of the rules for ONNX's operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from relaylite.importing.rules import Ints, Rule, RuleT
from relaylite.ir.builder import Value
from relaylite.onnx.importing.tensors import dtype_numbered


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it imports its nodes into the block under construction."""

    run: Callable[[Sequence[Any]], list[Any]]

    def __call__(self, *inputs: Any) -> list[Any]:
        return self.run(inputs)


class Nibbles(Value):
    """An initializer of 4-bit integers, as bytes of the same values."""


class Expand(Exception):
    """A rule leaves this node to the function that the standard defines it by."""


RULES: dict[str, Rule] = {}
NIBBLE_INPUTS: dict[str, Ints] = {}


def imports(*kinds: str, wide: bool = False, nibbles: Ints = ()) -> Callable[[RuleT], RuleT]:
    """Register a rule. It returns a value, a tuple of them, or a list for a sequence.

    An operator outside the standard is named with its domain, as "com.microsoft.Gelu", and
    an old form with the opset in which it came, as "Clip-6". The inputs at the positions `nibbles`
    may be 4-bit initializers, which the rule gets as `Nibbles`.
    """

    def register(write: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(kinds, Rule(write, dtype_numbered, wide)))
        NIBBLE_INPUTS.update(dict.fromkeys(kinds, nibbles))
        return write

    return register
