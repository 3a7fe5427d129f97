"""Operators by name."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from typing import TypeVar

import relaylite.ops
from relaylite.ir.operator import Op

OpClass = TypeVar("OpClass", bound=type[Op])

_OPERATORS: dict[str, type[Op]] = {}


def operator(name: str) -> Callable[[OpClass], OpClass]:
    """Register a class under its name in Relay text."""

    def register(cls: OpClass) -> OpClass:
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
