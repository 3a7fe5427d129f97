"""Turning parameters of the entry into constants."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from relaylite.checker.sizes import rename
from relaylite.errors import Error
from relaylite.formats.store import Store
from relaylite.ir.builder import Builder
from relaylite.ir.nodes import Alias, Binding, Block, Constant, Expr, Global, Program, Tuple, Var
from relaylite.ir.traversal import all_bindings, all_variables
from relaylite.ir.types import map_leaves, type_of
from relaylite.values.arguments import Signature
from relaylite.values.sizes import size_mismatch


def bind_params(program: Program, params: Mapping[str, Any], entry: str) -> Program:
    """The program with `params` as constants. It holds copies, so the caller may reuse them."""
    if not params:
        return program
    function = program.function(entry)
    for binding in all_bindings(program):
        if isinstance(binding.expr, Global) and binding.expr.name == entry:
            raise Error(f"cannot bind parameters of @{entry}: it is called here", binding.span)
    values = _copies(Signature(function, entry), printed_names(program, params, entry))
    builder, sizes = Builder(), dict[str, int]()
    for param, value in values.items():
        size_mismatch(value, param.type, sizes)
        builder.span = param.span
        builder.keep(Binding(param, _constant(builder, value), param.span))
    remaining = tuple([_held_to(sizes, p, builder) for p in function.params if p not in values])
    body = Block(remaining, (*builder.bindings, *function.body.bindings), function.body.result)
    return replace(program, functions={**program.functions, entry: replace(function, body=body)})


def _copies(signature: Signature, params: Mapping[str, Any]) -> dict[Var, Any]:
    try:
        with Store() as store:
            return {var: map_leaves(store.copy, x) for var, x in signature.on_host(params).items()}
    except MemoryError as error:
        raise Error(f"out of memory for the copies of the parameters ({error})") from None


def _held_to(sizes: Mapping[str, int], param: Var, builder: Builder) -> Var:
    """The parameter, with numbers for the names that it shares with those that are bound."""
    if (type := rename(param.type, sizes)) is param.type:
        return param
    held = replace(param, type=type)
    builder.keep(Binding(param, Alias(held), param.span))
    return held


def _constant(builder: Builder, value: Any) -> Expr:
    if not isinstance(value, tuple):
        return Constant(value)
    return Tuple(tuple(builder.emit(_constant(builder, field), type_of(field)) for field in value))


def printed_names(program: Program, values: Mapping[str, Any], entry: str) -> dict[str, Any]:
    """`values` under the names of the entry's parameters, where they have a frontend's names.

    TVM's printer puts `v` before a name that does not start with a letter, and a number after
    one that the module has used already. Parameter files have the names from before that.
    """
    params = {param.name or "" for param in program.function(entry).params}
    free = params - values.keys()
    renamed = {}
    for name, value in values.items():
        if name not in params and isinstance(name, str):
            stem = name if name[:1].isalpha() else f"v{name}"
            found = [stem] if stem in free else _numbered(program, stem, free)
            if len(found) == 1:
                free.remove(name := found[0])
        renamed[name] = value
    return renamed


def _numbered(program: Program, stem: str, candidates: set[str]) -> list[str]:
    found = [name for name in candidates if name.startswith(stem) and name[len(stem) :].isdigit()]
    taken = found and any(var.name == stem for var in all_variables(program))
    return found if taken else []
