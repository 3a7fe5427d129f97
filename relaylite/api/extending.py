"""The public functions that add operators and passes."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from relaylite.api import Module, checked_program
from relaylite.errors import Diagnostic, Error, describe_raised, require_kind
from relaylite.ir.nodes import Program
from relaylite.limits import deep_stack
from relaylite.passes.base import ENCLOSING, Context, Pass
from relaylite.workbench import plugins

Function = TypeVar("Function", bound=Callable[..., Any])


def register_operator(
    name: str, *, infer: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    """Make a function on NumPy arrays an operator. Keyword-only parameters are its attributes.

    `infer` takes a (shape, dtype) for each operand, and the attributes, and gives the result's.
    Without it, that comes from the call's `ty=` comment, or else from a trial on zeros.
    """
    plugins.require_operator_name(name)

    def register(function: Function) -> Function:
        plugins.add_operator(name, function, infer)
        return function

    return register


def register_pass(name: str) -> Callable[[Function], Function]:
    """Make a function from Module to Module a pass. Keyword-only parameters are its options."""
    plugins.require_pass_name(name)

    def register(function: Function) -> Function:
        plugins.add_pass(Pass(name, partial(_run_pass, name, function), (), function))
        return function

    return register


def _run_pass(
    name: str, function: Callable[..., Any], program: Program, context: Context, /, **options: Any
) -> Program:
    token = ENCLOSING.set(context)
    try:
        result = function(Module(program, is_checked=True), **options)
        require_kind(result, Module, f"the result of {name}", "a Module")
        return checked_program(result)
    except Error as error:
        note = Diagnostic(f"that is in the pass {name}", severity="note")
        raise Error([*error.diagnostics, note]) from None
    except (Exception, SystemExit) as error:
        raise Error(f"the pass {name} {describe_raised(error)}") from error
    finally:
        ENCLOSING.reset(token)


@deep_stack()
def load_plugin(path: str | os.PathLike[str]) -> None:
    """Read the definitions in a .rly file, or run a .py file, which may register things."""
    require_kind(path, str | os.PathLike, "path", "a file's path")
    plugins.load_file(os.fsdecode(path))
