"""Operators by name."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from typing import TypeVar

import relaylite.ops
from relaylite.errors import Error
from relaylite.ir.builder import Builder
from relaylite.ir.decomposition import define_by_decomposition
from relaylite.ir.nodes import Library
from relaylite.ir.operator import Op
from relaylite.ops.registered import UserFunction

OpClass = TypeVar("OpClass", bound=type[Op])

_OPERATORS: dict[str, type[Op]] = {}
# The operators that users have added, by name: each has a definition in a library, or a function.
ADDED: dict[str, Library | UserFunction] = {}


def operator(name: str) -> Callable[[OpClass], OpClass]:
    """Register a class under its name in Relay text, which no other may have."""

    def register(cls: OpClass) -> OpClass:
        if not cls.__module__.startswith(f"{relaylite.ops.__name__}."):
            operators()  # else a built-in name would be free until its family is loaded
        if name in _OPERATORS:
            raise Error(f"there is an operator {name} already")
        if "name" in vars(cls):
            raise Error(f"{cls.__name__} is the operator {cls.name}, and cannot be {name} too")
        define_by_decomposition(cls)
        cls.name = name
        _OPERATORS[name] = cls
        return cls

    return register


@cache
def operators() -> Mapping[str, type[Op]]:
    """Every operator. Those named `lower.*` are made by lowering and are free to change."""
    for family in pkgutil.iter_modules(relaylite.ops.__path__):
        importlib.import_module(f"relaylite.ops.{family.name}")
    return _OPERATORS


Builder.operators = operators
