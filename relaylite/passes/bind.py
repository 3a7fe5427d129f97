"""Turning parameters of the entry into constants, and filling in those that a dump omits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from relaylite.checker.sizes import rename
from relaylite.errors import Error
from relaylite.formats.store import Store
from relaylite.ir.builder import Builder
from relaylite.ir.nodes import (
    Alias,
    Binding,
    Block,
    Constant,
    Expr,
    Function,
    Global,
    Omitted,
    Program,
    Tuple,
    Var,
)
from relaylite.ir.traversal import all_bindings, all_variables, map_blocks
from relaylite.ir.types import map_leaves, type_of
from relaylite.values.arguments import Signature
from relaylite.values.sizes import size_mismatch


def bind_params(program: Program, params: Mapping[str, Any], entry: str) -> Program:
    """The program with `params` as constants. It holds copies, so the caller may reuse them."""
    omitted, params = split_omitted(program, params)
    with Store() as store:
        program = with_constants(program, {index: store.copy(x) for index, x in omitted.items()})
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


def omitted_name(index: int) -> str:
    """The name under which an omitted constant is given, which is the one in the text."""
    return f"meta[relay.Constant][{index}]"


def omitted_constants(program: Program) -> list[tuple[Binding, Omitted]]:
    return [(b, b.expr) for b in all_bindings(program) if isinstance(b.expr, Omitted)]


def weight_names(program: Program, entry: str) -> set[str | None]:
    """What `bind_params` takes: the entry's parameters, and the omitted constants."""
    omitted = {omitted_name(expr.index) for _, expr in omitted_constants(program)}
    return {param.name for param in program.function(entry).params} | omitted


def split_omitted(
    program: Program, values: Mapping[str, Any]
) -> tuple[dict[int, NDArray[Any]], dict[str, Any]]:
    """The checked values that are for omitted constants, by their index, and the other values."""
    given = {n: x for n, x in values.items() if isinstance(n, str) and n.startswith("meta[")}
    uses = (
        {omitted_name(e.index): (b, e.index) for b, e in omitted_constants(program)}
        if given
        else {}
    )
    for name in given.keys() - uses.keys():
        raise Error(f"{name} is given, but the program omits no such constant")
    slots = {Var(name, b.var.type, span=b.span): index for name, (b, index) in uses.items()}
    arrays = Signature(Function(Block(tuple(slots), (), Var())), "main").on_host(given)
    others = {name: value for name, value in values.items() if name not in given}
    return {slots[slot]: array for slot, array in arrays.items()}, others


def with_constants(program: Program, values: Mapping[int, NDArray[Any]]) -> Program:
    """The program with values for the omitted constants of those indices."""

    def filled(binding: Binding) -> Binding:
        if isinstance(expr := binding.expr, Omitted) and expr.index in values:
            return replace(binding, expr=Constant(values[expr.index]))
        return binding

    def fill(block: Block) -> Block:
        return replace(block, bindings=tuple(map(filled, block.bindings)))

    return map_blocks(program, fill) if values else program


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
