"""Named sizes. A name belongs to the function whose parameters have it; each call renames it."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from relaylite.checker.terms import Hole, map_atoms
from relaylite.ir.types import Dim, TensorType, TupleType, Type, parts

NO_NAMES = frozenset[str]()


class SizeConflictError(Exception):
    """One name would stand for two sizes. Its text says which."""


def names_in(types: Iterable[Type]) -> frozenset[str]:
    """The named sizes that are written in these types; holes are not looked into."""
    dims, pending = set[Dim](), list(types)
    while pending:
        type = pending.pop()
        if isinstance(type, TensorType):
            dims.update(type.shape)
        elif not isinstance(type, Hole):
            pending.extend(parts(type))
    return frozenset([dim for dim in dims if isinstance(dim, str)])


def rename(type: Type, sizes: Mapping[str, Dim]) -> Type:
    def change(leaf: Type) -> Type:
        if not isinstance(leaf, TensorType) or not any(dim in sizes for dim in leaf.shape):
            return leaf
        return leaf.with_shape(sizes.get(d, d) if isinstance(d, str) else d for d in leaf.shape)

    return map_atoms(type, change) if sizes else type


def forget(type: Type, names: Collection[str]) -> Type:
    """The type with `?` for these names."""
    return rename(type, dict.fromkeys(names))


def nameless(type: Type) -> Type:
    """For a new parameter: a call checks that equal names are equal sizes, as operators do not."""
    if isinstance(type, TensorType) and type.is_static:
        return type
    return forget(type, names_in([type]))


def sizes_at_call(params: Sequence[Type], args: Sequence[Type]) -> dict[str, Dim]:
    """What each name in a function's parameters is to the caller: the most that is known of it."""
    sizes: dict[str, Dim] = dict.fromkeys(names_in(params))
    pending = list(zip(params, args))[::-1]
    while pending:
        param, arg = pending.pop()
        if isinstance(param, TupleType) and isinstance(arg, TupleType):
            pending.extend(list(zip(param.fields, arg.fields))[::-1])
        elif isinstance(param, TensorType) and isinstance(arg, TensorType):
            for name, dim in zip(param.shape, arg.shape):
                if isinstance(name, str) and param.rank == arg.rank:
                    sizes[name] = _more_precise(name, sizes[name], dim)
    return sizes


def _more_precise(name: str, known: Dim, found: Dim) -> Dim:
    if isinstance(known, int) and isinstance(found, int) and known != found:
        raise SizeConflictError(f"size {name}: expected {known} as earlier, found {found}")
    return found if known is None or isinstance(found, int) else known
