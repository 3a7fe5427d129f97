"""`relaylite.Value`: what a user may know of one value, without the IR behind it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from numpy.typing import NDArray

from relaylite.ir.attributes import plain
from relaylite.ir.nodes import Apply, Constant, Var
from relaylite.ir.types import TensorType
from relaylite.workbench.listing import Item, Listing


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """One value of a module, from `Module.values`. A field is None where it has no such thing."""

    name: str | None  # in the user's file, without the `%`
    layer: str | None
    line: int | None
    shape: tuple[int | str | None, ...] | None
    dtype: str | None
    op: str | None
    attrs: Mapping[str, Any] = field(repr=False)  # with the defaults
    args: tuple["Value", ...] = field(repr=False)
    constant: NDArray[Any] | None = field(repr=False)


def values_of(listing: Listing) -> list[Value]:
    values: dict[Var, Value] = {}
    for item in listing.items.values():
        if not item.whole:
            operands = item.expr.operands if item.expr else ()
            values[item.var] = value_of(item, tuple([values[var] for var in operands]))
    return list(values.values())


def value_of(item: Item, args: tuple[Value, ...]) -> Value:
    type, expr = item.var.type, item.expr
    op, constant = expr.op if isinstance(expr, Apply) else None, None
    if isinstance(expr, Constant):
        constant = expr.value.view()
        constant.flags.writeable = False
    settings = op.settings() if op else {}
    return Value(
        name=next(iter(item.names), None),
        layer=item.layer,
        line=item.span.line if item.span else None,
        shape=tuple(type.shape) if isinstance(type, TensorType) else None,
        dtype=type.dtype.value if isinstance(type, TensorType) else None,
        op=op.name if op else None,
        attrs=MappingProxyType({name: plain(x) for name, x in settings.items()}),
        args=args,
        constant=constant,
    )
