"""What a built model takes and gives, and the names that these have in C."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from relaylite.errors import Diagnostic, Error, did_you_mean
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Function, Program, Scale
from relaylite.ir.scalar import c_type
from relaylite.ir.types import TensorType, TupleType, Type, tensors_in
from relaylite.limits import MAX_BUILT_SIZE
from relaylite.standalone.scales import scales_of

ENTRY = "main"
_LONGEST_NAME = 48


class NamedSize(NamedTuple):
    name: str
    c_name: str
    most: int


class End(NamedTuple):
    """A tensor that goes in or out. `label` is how the user's program calls it."""

    label: str
    c_name: str
    type: TensorType
    scale: Scale | None

    @property
    def element(self) -> str:
        """The C type in which it is stored."""
        return c_type(DType.UINT16 if self.type.dtype.is_half else self.type.dtype)


class Interface(NamedTuple):
    name: str
    function: Function
    sizes: Sequence[NamedSize]
    inputs: Sequence[End]
    results: Sequence[End]

    @property
    def prefix(self) -> str:
        """That of its macros."""
        return self.name.upper()


def check_name(name: str) -> None:
    """It goes into C and into the Makefile as it is."""
    if not re.fullmatch(rf"[A-Za-z][A-Za-z0-9_]{{0,{_LONGEST_NAME - 1}}}", name):
        expected = f"a letter, and then up to {_LONGEST_NAME - 1} letters, digits or underscores"
        raise Error(f"expected a name of {expected}, found {name!r}")
    if name.lower() == "main":
        raise Error("main.c is the example's file, so the model needs another name")


def _c_names(prefix: str, names: Sequence[str]) -> list[str]:
    """Identifiers that differ in upper case too. The prefix keeps them clear of C's own."""
    taken: dict[str, None] = {}
    for position, name in enumerate(names):
        word = "_".join([prefix, *re.findall("[A-Za-z0-9]+", name)])[:_LONGEST_NAME].lower()
        word = word if word != prefix else f"{prefix}_{position}"
        while word in taken:
            word += f"_{position}"
        taken[word] = None
    return list(taken)


def _labelled(label: str, type: Type) -> Iterator[tuple[str, TensorType]]:
    if isinstance(type, TupleType):
        for index, field in enumerate(type.fields):
            yield from _labelled(f"{label}.{index}", field)
    elif isinstance(type, TensorType):
        yield label, type


def _with_names(label: str, type: Type) -> Type:
    """A `?` is named after its input and its axis: x.0 is the first size of %x."""
    if isinstance(type, TupleType):
        return TupleType(tuple(_with_names(f"{label}.{i}", f) for i, f in enumerate(type.fields)))
    assert isinstance(type, TensorType)
    return type.with_shape(f"{label}.{i}" if d is None else d for i, d in enumerate(type.shape))


def param_types(function: Function) -> dict[str, Type]:
    """By name, and with a name for each size that is open."""
    return {p.name or "": _with_names(p.name or "", p.type) for p in function.params}


def size_problems(function: Function, bounds: Mapping[str, int]) -> list[Diagnostic]:
    """Each open size of an input needs a bound."""
    problems, names = [], dict[str, None]()
    for param, type in zip(function.params, param_types(function).values()):
        dims = (dim for tensor in tensors_in(type) for dim in tensor.shape)
        for name in (dim for dim in dims if isinstance(dim, str) and dim not in names):
            names[name] = None
            if name not in bounds:
                hint = f"give --max {name}=N, or max_sizes in Python"
                problems.append(Diagnostic(f"the size {name} has no bound: {hint}", param.span))
    for name, most in bounds.items():
        if name not in names:
            hint = did_you_mean(name, names) or f" (they have {', '.join(names) or 'none'})"
            problems.append(Diagnostic(f"the inputs have no size named {name}{hint}"))
        elif not 1 <= most <= MAX_BUILT_SIZE:
            expected = f"a bound from 1 to {MAX_BUILT_SIZE}"
            problems.append(Diagnostic(f"{name}: expected {expected}, found {most}"))
    return problems


def interface_of(program: Program, name: str, bounds: Mapping[str, int]) -> Interface:
    """That of @main, which has no `size_problems`."""
    function = program.function(ENTRY)
    taken = [pair for n, type in param_types(function).items() for pair in _labelled(f"%{n}", type)]
    given = list(_labelled("result", function.result_type))
    named = list(dict.fromkeys(d for _, type in taken for d in type.shape if isinstance(d, str)))
    sizes = [NamedSize(n, c_name, bounds[n]) for n, c_name in zip(named, _c_names("dim", named))]
    c_names = _c_names("in", [label for label, _ in taken]), _c_names("out", [""] * len(given))
    inputs, results = (
        [End(label, c_name, type, scale) for (label, type), c_name, scale in zip(*side)]
        for side in zip((taken, given), c_names, scales_of(program))
    )
    return Interface(name, function, sizes, inputs, results)
