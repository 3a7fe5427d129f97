"""The values for one call of a program: those that the user gave, and drawn ones for the rest."""

import ast
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from relaylite.errors import Error, did_you_mean, warn
from relaylite.formats.tensors import load_array, load_tensors
from relaylite.inputs.drawing import draw, draw_stand_ins
from relaylite.inputs.roles import MASK, Need, Roles
from relaylite.inputs.shapes import SizeFlow, choose_sizes
from relaylite.ir.nodes import Block, Function, Program, Var
from relaylite.ir.types import TensorType, TupleType, Type, format_shape, leaves
from relaylite.passes.bind import (
    omitted_constants,
    omitted_name,
    printed_names,
    split_omitted,
    with_constants,
)
from relaylite.passes.expansion import expanded
from relaylite.runtime.preparation import require_entry, runnable_part
from relaylite.values.arguments import Signature
from relaylite.values.display import counted, listed
from relaylite.values.sizes import size_mismatch

# Relay's `2f` and `7i64` are read too. The parameter decides the dtype.
_SUFFIXED = re.compile(r"\b([0-9][0-9.]*(?:e[-+]?[0-9]+)?|inf|nan)(?:f|[fi](?:16|32|64))\b")
_WORDS = {"true": True, "false": False, "inf": float("inf"), "nan": float("nan")}


@dataclass(frozen=True)
class Request:
    """What the user said. Names have no `%`, and `NAME.0` is a field of a tuple."""

    values: Mapping[str, Any] = field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    may_draw: bool = True
    seed: int = 0


class InputFlags(NamedTuple):
    """The input flags of a command. Each of `texts` is a literal or the name of an .npy file."""

    texts: Mapping[str, str]
    file: str | None
    shapes: Mapping[str, tuple[int, ...]]
    random: bool
    seed: int | None

    @property
    def has_values(self) -> bool:
        return bool(self.texts) or self.file is not None

    @property
    def is_used(self) -> bool:
        return bool(self.has_values or self.shapes or self.random or self.seed)

    def request(self, *, draws_by_default: bool = True) -> Request:
        """Read the values. Beside given ones, a missing one is drawn only with `random`."""
        stored: dict[str, Any] = {} if self.file is None else load_tensors(self.file)
        values = {name.removeprefix("%"): value for name, value in stored.items()}
        values |= {name: _read_value(name, text) for name, text in self.texts.items()}
        may_draw = self.random or (draws_by_default and not self.has_values)
        return Request(values, self.shapes, may_draw, self.seed or 0)


class CallValues(NamedTuple):
    arguments: list[Any]  # one for each parameter
    stand_ins: dict[int, NDArray[Any]]  # by the index of the omitted constant, given or drawn

    def by_name(self, function: Function) -> dict[str, NDArray[Any]]:
        """Every tensor, under the name that gives it to another call of that function."""
        inputs = dict(zip(input_names(function), leaves(tuple(self.arguments))))
        return inputs | {omitted_name(index): array for index, array in self.stand_ins.items()}


class _Slot(NamedTuple):
    """One tensor of a parameter."""

    name: str
    param: Var
    path: tuple[int, ...]
    type: TensorType


def _read_value(name: str, text: str) -> Any:
    try:
        return _literal(ast.parse(_SUFFIXED.sub(r"\1", text.strip()), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        if text.lower().endswith(".npy") or os.path.exists(text):
            return load_array(os.path.expanduser(text))  # the shell leaves a ~ after = alone
    problem = "expected an .npy file or a literal such as 2.5, True or [[1, 2], [3, 4]]"
    raise Error(f"input %{name}: {problem}, found {text[:60]!r}")


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items):
            return [_literal(item) for item in items]
        case ast.Constant(int() | float() as number):
            return number
        case ast.Name(word) if word.lower() in _WORDS:
            return _WORDS[word.lower()]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant() | ast.Name() as operand):
            return -_literal(operand) if isinstance(sign, ast.USub) else _literal(operand)
    raise ValueError(node)


def complete(program: Program, entry: str, request: Request) -> CallValues:
    """Check the given values and draw the others, saying so. Error if the program cannot run."""
    function = require_entry(program, entry)
    slots = [slot for param in function.params for slot in _slots(param, param.type, ())]
    stand_ins, values = split_omitted(program, request.values)
    program = expanded(with_constants(program, stand_ins))
    given = _given(function, entry, slots, printed_names(program, values, entry))
    missing = [slot for slot in slots if slot not in given]
    if missing and not request.may_draw:
        problem = f"no value for {listed([f'%{slot.name}' for slot in missing])}"
        hint = "give it with --input, or add --random to draw what is missing"
        raise Error(f"{problem}; {hint}", missing[0].param.span)
    known = _known_types(entry, slots, given, request.shapes)
    if missing or omitted_constants(program):
        flow = SizeFlow(program, entry)
        types = dict(zip(slots, choose_sizes(program, flow, known)))
        flow.accepts(list(types.values()))
        roles = Roles(program, flow.type_of)
        drawn = draw_stand_ins(program, roles, request.seed)
        runnable_part(with_constants(program, drawn), entry)
        stand_ins |= drawn
        given |= {slot: _draw(slot, types[slot], roles, request.seed) for slot in missing}
        _announce(missing, types, sorted(drawn), request.seed)
    tensors = iter([given[slot] for slot in slots])
    return CallValues([_nested(param.type, tensors) for param in function.params], stand_ins)


def input_names(function: Function) -> list[str]:
    """Those of the tensors in a function's parameters."""
    return [slot.name for param in function.params for slot in _slots(param, param.type, ())]


def sized_types(
    program: Program, entry: str, shapes: Mapping[str, tuple[int, ...]]
) -> Callable[[Var], Type]:
    """The type of each variable, at the sizes that drawn inputs would have. It says which."""
    params = program.function(entry).params
    slots = [slot for param in params for slot in _slots(param, param.type, ())]
    flow = SizeFlow(program := expanded(program), entry)
    types = choose_sizes(program, flow, _known_types(entry, slots, {}, shapes))
    if not flow.accepts(types) and shapes:
        raise Error("--shape: the program's operators do not accept these sizes")
    _announce_shapes(slots, dict(zip(slots, types)))
    return flow.type_of


def _slots(param: Var, type: Type, path: tuple[int, ...]) -> Iterator[_Slot]:
    if isinstance(type, TupleType):
        for index, inner in enumerate(type.fields):
            yield from _slots(param, inner, (*path, index))
    elif isinstance(type, TensorType):
        yield _Slot(".".join([param.name or "", *map(str, path)]), param, path, type)


def _nested(type: Type, tensors: Iterator[Any]) -> Any:
    if isinstance(type, TupleType):
        return tuple(_nested(inner, tensors) for inner in type.fields)
    return next(tensors)


def _given(
    function: Function, entry: str, slots: Sequence[_Slot], values: Mapping[str, Any]
) -> dict[_Slot, Any]:
    """The given tensors, converted and checked as those of any call are."""
    values = dict(values)
    for param in function.params:
        if isinstance(param.type, TupleType) and param.name in values:
            values |= _fields(param.name, values.pop(param.name), param.type, param)
    variables = {slot: Var(slot.name, slot.type, span=slot.param.span) for slot in slots}
    flat = Function(Block(tuple(variables.values()), (), function.body.result))
    converted = Signature(flat, entry).on_host(values)
    return {slot: converted[var] for slot, var in variables.items() if var in converted}


def _fields(name: str, value: Any, type: Type, param: Var) -> dict[str, Any]:
    if not isinstance(type, TupleType):
        return {name: value}
    if not isinstance(value, list) or len(value) != len(type.fields):
        problem = f"expected a tuple of {len(type.fields)} values, or {name}.0 and so on by name"
        raise Error(f"input %{name}: {problem}", param.span)
    parts = [_fields(f"{name}.{i}", *pair, param) for i, pair in enumerate(zip(value, type.fields))]
    return {key: item for part in parts for key, item in part.items()}


def _known_types(
    entry: str,
    slots: Sequence[_Slot],
    given: Mapping[_Slot, Any],
    shapes: Mapping[str, tuple[int, ...]],
) -> list[TensorType]:
    """The type of each slot, with every size that the user's values and shapes decide."""
    by_name = {slot.name: slot for slot in slots}
    types = {slot: slot.type.with_shape(value.shape) for slot, value in given.items()}
    names: dict[str, int] = {}
    for slot, type in types.items():
        size_mismatch(type, slot.type, names)
    for name, shape in sorted(shapes.items(), key=lambda item: item[0] in by_name):
        if name not in by_name:
            _name_size(entry, slots, name, shape, names)
            continue
        slot = by_name[name]
        wanted = slot.type.with_shape(shape)
        for expected in (slot.type, types.setdefault(slot, wanted)):
            if problem := size_mismatch(wanted, expected, names):
                raise Error(f"--shape {name}: {problem}", slot.param.span)
    return [
        types.get(slot) or slot.type.with_shape(_substituted(slot.type, names)) for slot in slots
    ]


def _substituted(type: TensorType, names: Mapping[str, int]) -> list[int | str | None]:
    return [names.get(dim, dim) if isinstance(dim, str) else dim for dim in type.shape]


def _name_size(
    entry: str, slots: Sequence[_Slot], name: str, shape: tuple[int, ...], names: dict[str, int]
) -> None:
    """`--shape batch=8` sets a named size."""
    sizes = {dim for slot in slots for dim in slot.type.shape if isinstance(dim, str)}
    if name not in sizes:
        known = [*(slot.name for slot in slots), *sorted(sizes)]
        hint = did_you_mean(name, known) or f" (it has {listed(known) or 'none'})"
        raise Error(f"--shape: @{entry} has no input or size named {name!r}{hint}")
    if len(shape) != 1:
        raise Error(f"--shape {name}: expected one size, found {format_shape(shape)}")
    if names.setdefault(name, shape[0]) != shape[0]:
        raise Error(f"--shape {name}: a given input already makes it {names[name]}")


def _draw(slot: _Slot, type: TensorType, roles: Roles, seed: int) -> NDArray[Any]:
    role = roles.of(slot.param, slot.path)
    # A mask of another value, times a huge penalty, overflows. All zeros would divide by zero.
    if "mask" in slot.name.lower() and (role is None or role.need < Need.DOMAIN):
        role = MASK._replace(low=1)
    return draw(f"%{slot.name}", type, role, seed, slot.param.span)


def _announce(
    drawn: Sequence[_Slot], types: Mapping[_Slot, TensorType], stand_ins: list[int], seed: int
) -> None:
    notes = []
    if stand_ins:
        what = f"random stand-ins for {counted(len(stand_ins), 'omitted constant')}"
        hint = f"--params takes the real ones, under names such as {omitted_name(stand_ins[0])}"
        notes.append(f"drew {what} (seed {seed}); the results are not the real model's; {hint}")
    if drawn:
        notes.append(
            f"drew random values for {listed([f'%{s.name}' for s in drawn])} (seed {seed})"
        )
    for note in notes:
        warn(note, severity="note")
    _announce_shapes(drawn, types)


def _announce_shapes(slots: Sequence[_Slot], types: Mapping[_Slot, TensorType]) -> None:
    if sized := [slot for slot in slots if not slot.type.is_static]:
        shapes = listed([f"%{slot.name} {format_shape(types[slot].shape)}" for slot in sized])
        warn(f"the shapes are {shapes}; --shape sets others", severity="note")
