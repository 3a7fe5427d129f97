"""The table of the rules for ONNX's operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from relaylite.importing.rules import Rule, RuleT
from relaylite.onnx.importing.tensors import dtype_numbered


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it imports its nodes into the block under construction."""

    run: Callable[[Sequence[Any]], list[Any]]

    def __call__(self, *inputs: Any) -> list[Any]:
        return self.run(inputs)


class Expand(Exception):
    """A rule leaves this node to the function that the standard defines it by."""


RULES: dict[str, Rule] = {}


def imports(*kinds: str, wide: bool = False) -> Callable[[RuleT], RuleT]:
    """Register a rule. It returns a value, a tuple of them, or a list for a sequence.

    An operator outside the standard is named with its domain, as "com.microsoft.Gelu".
    """

    def register(write: RuleT) -> RuleT:
        RULES.update(dict.fromkeys(kinds, Rule(write, dtype_numbered, wide)))
        return write

    return register
