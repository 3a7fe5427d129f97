"""Rules, each of which turns one kind of a model's node into Relay.

A rule takes the builder, then the node's inputs, then its attributes by keyword. Its signature is
all that it supports: an attribute that it does not name is refused, and so is a value outside the
annotation. A parameter `node` gets the `Node`.
"""

import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from relaylite.importing.builder import Builder, Refusal
from relaylite.ir.attributes import convert, describe, show
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.ops.rules import normalize_axis

Ints: TypeAlias = tuple[int, ...]
RuleT = TypeVar("RuleT", bound=Callable[..., Any])


@dataclass(frozen=True)
class Node:
    kind: str
    version: int  # of the operator's definition; in ONNX, the opset in which that came
    used: tuple[bool, ...]  # for each output, whether anything reads it

    def uses(self, first: int) -> bool:
        """Whether anything reads an output from `first` on."""
        return any(self.used[first:])


@dataclass(frozen=True)
class Rule:
    """A `wide` rule takes several steps, so it computes in float32 and rounds to half once."""

    write: Callable[..., Any]
    dtype_numbered: Callable[[int], DType]
    wide: bool = False

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.write, eval_str=True).parameters.values())[1:]

    def takes(self, attribute: str) -> bool:
        return any(p.name == attribute and p.kind is p.KEYWORD_ONLY for p in self._parameters)

    def read(
        self, node: Node, attributes: Mapping[str, Any], **context: Any
    ) -> tuple[dict[str, Any], list[str]]:
        """The keyword arguments for a node, and what is wrong with it whatever its inputs are.

        As with `node`, the rule gets those of the `context` that it names.
        """
        declared = {p.name: p for p in self._parameters if p.kind is p.KEYWORD_ONLY}
        options = {n: x for n, x in {"node": node, **context}.items() if declared.pop(n, None)}
        problems = [
            f"the attribute {name} is missing"
            for name, parameter in declared.items()
            if parameter.default is parameter.empty and name not in attributes
        ]
        for name, value in attributes.items():
            try:
                if name not in declared:
                    raise Refusal("this attribute is not supported")
                options[name] = self._converted(value, declared[name].annotation)
            except Refusal as problem:
                problems.append(f"{name}: {problem}")
        if self.write.__annotations__["return"] is Value and node.uses(1):
            problems.append(f"its output {node.used.index(True, 1)} is not supported")
        return options, problems

    def _converted(self, value: Any, annotation: Any) -> Any:
        kinds = (annotation, *typing.get_args(annotation))
        if DType in kinds and isinstance(value, int):
            return None if value == 0 and type(None) in kinds else self.dtype_numbered(value)
        try:
            return convert(value, annotation)
        except ValueError:
            expected = describe(annotation).removesuffix(" or None")
            found = show(value) if isinstance(value, int | float | str | tuple) else "another kind"
            raise Refusal(f"expected {expected}, found {found}") from None

    def __call__(self, b: Builder, inputs: list[Any], options: dict[str, Any]) -> list[Any]:
        self._check_inputs(inputs)
        half = inputs[0].dtype if self.wide and inputs[0].dtype.is_half else None
        if half:
            inputs = [value and value.cast(value.dtype.widened) for value in inputs]
        result = self.write(b, *inputs, **options)
        outputs = list(result) if isinstance(result, tuple) else [result]
        return [x.cast(half) if half and x.dtype is half.widened else x for x in outputs]

    def _check_inputs(self, inputs: list[Any]) -> None:
        declared = [p for p in self._parameters if p.kind is not p.KEYWORD_ONLY]
        if declared and declared[-1].kind is declared[-1].VAR_POSITIONAL:
            declared += declared[-1:] * (len(inputs) - len(declared))
        if len(inputs) > len(declared):
            raise Refusal(f"expected at most {len(declared)} inputs, found {len(inputs)}")
        for position, parameter in enumerate(declared):
            if position < len(inputs) or parameter.kind is not parameter.VAR_POSITIONAL:
                _check_input(parameter, inputs[position] if position < len(inputs) else None)


def _check_input(parameter: inspect.Parameter, value: Any) -> None:
    if value is None:
        is_repeated = parameter.kind is parameter.VAR_POSITIONAL
        may_lack = is_repeated and type(None) in typing.get_args(parameter.annotation)
        if parameter.default is not None and not may_lack:
            raise Refusal(f"the input {parameter.name} is missing")
    elif parameter.annotation is not Any:
        takes_list = typing.get_origin(parameter.annotation) is list
        if isinstance(value, list) != takes_list:
            expected = "a sequence" if takes_list else "a tensor, not a sequence"
            raise Refusal(f"{parameter.name}: expected {expected}")


def constant_of(value: Value, what: str) -> Any:
    """The array of an input that has to be known while importing."""
    if value.array is None:
        raise Refusal(f"{what} has to be a constant")
    return value.array


def static(value: Value, axis: int, what: str) -> int:
    dim = value.shape[normalize_axis(axis, value.rank)]
    if not isinstance(dim, int):
        raise Refusal(f"{what} has to be a fixed number")
    return dim
