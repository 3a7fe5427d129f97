"""The options of a pass: its keyword-only parameters, and their values in a pipeline's text."""

import inspect
import re
import typing
from contextlib import suppress
from typing import Any

from relaylite.errors import Error, did_you_mean, hint_among
from relaylite.ir.attributes import convert, describe
from relaylite.ir.nodes import Program
from relaylite.ir.traversal import all_operators
from relaylite.ops.registry import ADDED, operators
from relaylite.passes.base import Pass

_SCALARS = (bool, int, float, str)


def options_of(definition: Pass) -> dict[str, inspect.Parameter]:
    function = definition.declaration
    try:
        parameters = inspect.signature(function, eval_str=True).parameters
    except NameError:  # a user's annotation may name what only a type checker imports
        parameters = inspect.signature(function).parameters
    return {name: p for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}


def parse_options(definition: Pass, text: str) -> dict[str, Any]:
    declared, options, name = options_of(definition), dict[str, Any](), definition.name
    for item in filter(str.strip, text.split(",")):
        key, _, word = (part.strip() for part in item.partition("="))
        if key not in declared:
            raise Error(f"{name} has no option {key}{hint_among(key, declared)}")
        if key in options:
            raise Error(f"{name}: the option {key} is given twice")
        kind = _kind_of(declared[key])
        try:
            options[key] = _value(word, kind)
        except ValueError:
            expected = describe(kind).removesuffix(" or None")
            raise Error(f"{name}: {key}: expected {expected}, found {word!r}") from None
    for key, option in declared.items():
        if option.default is option.empty and key not in options:
            raise Error(f"{name} needs the option {key}, as in {name}{{{key}=...}}")
    return options


def _kind_of(option: inspect.Parameter) -> Any:
    """Its annotation, or else the type of its default; None if neither says."""
    if option.annotation not in (option.empty, Any) and not isinstance(option.annotation, str):
        return option.annotation
    return type(option.default) if type(option.default) in _SCALARS else None


def _value(word: str, kind: Any) -> Any:
    text, literal = word.strip("\"'"), _literal(word)
    if kind is None:
        return text if literal is None else literal
    if literal is not None and (
        not isinstance(literal, bool) or bool in (kind, *typing.get_args(kind))
    ):
        with suppress(ValueError):
            return convert(literal, kind)
    return convert(text, kind)


def _literal(word: str) -> bool | int | float | None:
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    if re.fullmatch(r"[-+]?[0-9]{1,20}", word):
        return int(word)
    is_number = re.fullmatch(r"[-+]?(?:inf|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)", word)
    return float(word) if is_number else None


def operator_names(text: str, program: Program, subject: str) -> frozenset[str]:
    """The value of an option such as `nn.conv2d+nn.relu`."""
    names = [name.strip() for name in text.split("+") if name.strip()]
    called = {op.name for op in all_operators(program)}
    known = {*operators(), *ADDED, *called, *program.templates}
    for name in names:
        if name not in known:
            raise Error(
                f"{subject}: there is no operator {name}{did_you_mean(name, sorted(known))}"
            )
    return frozenset(names)
