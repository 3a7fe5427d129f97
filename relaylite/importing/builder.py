"""Writing Relay for an imported model, while knowing more of its sizes than Relay's types say.

Every open size has a name here, which stands for a formula in `sizes.py`. The operators' own type
rules carry the names along, and a size that they leave open gets a new symbol. Small constants are
folded. A tensor that is wholly known in terms of symbols gets code only when something needs it at
run time, and that code reads the sizes from where they first appeared.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Span
from relaylite.ir import builder, sizes
from relaylite.ir import nodes as ir
from relaylite.ir.builder import Value, make_operator
from relaylite.ir.dtypes import DType
from relaylite.ir.elements import elements_of, follow, is_followed
from relaylite.ir.nodes import Binding, Scale, Var
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.propagation import type_of_expr
from relaylite.ir.refinement import says_more
from relaylite.ir.sizes import Formula, Size
from relaylite.ir.types import (
    Dim,
    TensorType,
    TupleType,
    Type,
    leaves,
    map_leaves,
    tensors_in,
    type_of,
)
from relaylite.ops.conversion import Cast
from relaylite.ops.lowered_integers import BYTES
from relaylite.ops.unary import Elementwise
from relaylite.passes.derived import is_weight

# Larger constants are weights. They keep their names, and `fold-constant` works on them later.
_MOST_FOLDED = 1024
_MOST_SHARED = 16


class Refusal(OperandError):
    """A node cannot be imported. The walk knows which, and adds that."""

    def __init__(self, problem: str) -> None:
        super().__init__("", problem)


class Builder(builder.Builder):
    """Values carry the types here. The variables get theirs when the whole model is checked."""

    def __init__(self) -> None:
        super().__init__()
        # They go first in @main, so that every branch and loop sees them.
        self.constants: list[tuple[Binding, str | None]] = []
        self.bearers: dict[str, tuple[Var, int]] = {}  # of each symbol: a tensor and an axis
        self.origins: dict[Var, list[Span]] = {}
        self.scales: dict[Var | None, Scale | None] = {}  # None where there is no single one
        self._constant_vars: dict[Any, Var] = {}
        self._written: ChainMap[Any, Var] = ChainMap()
        self._formulas: dict[str, Formula] = {}
        self._names: dict[Formula, str] = {}
        self._broadcast_from: dict[str, frozenset[str]] = {}

    def integers(self, entries: Any, dtype: DType = DType.INT64) -> Value:
        """The tensor of a `Size`, or of a list of them, none of which is None."""
        elements = elements_of(entries)
        if all(isinstance(entry, int) for entry in elements.flat):
            return self.literal(elements.astype(np.int64).astype(dtype.numpy))
        return Value(self, TensorType(elements.shape, dtype), elements=elements)

    def size(self, value: Value, axis: int) -> Value:
        return self.integers(value.sizes[axis])

    def parameter(self, name: str, type: TensorType) -> Value:
        """A function's parameter. Named sizes that are new, and `?`, become symbols."""
        var = Var(name, self.public(type), span=self.span)
        return self.variable(var, type)

    def variable(self, var: Var, type: TensorType) -> Value:
        shape = list(type.shape)
        for axis, dim in enumerate(shape):
            if not isinstance(dim, int) and dim not in self._formulas:
                shape[axis] = symbol = dim or f"?{len(self._formulas)}"
                self._formulas[symbol], self.bearers[symbol] = Formula.of(symbol), (var, axis)
                self._names[Formula.of(symbol)] = symbol
        return Value(self, type.with_shape(shape), var)

    def note_origin(self, value: Value, origin: Span) -> None:
        """Say which of the model's tensors a value is. A folded one has no variable to tell."""
        if value.var is not None:
            self.origins.setdefault(value.var, []).append(origin)

    def note_scale(self, codes: Value, scale: NDArray[Any] | None, zero: Any) -> None:
        """Keep what the model says that integers stand for. None is for what is not a constant."""
        if codes.var is None:
            return
        found = None
        if scale is not None and zero is not None and scale.size == np.size(zero) == 1:
            step = float(scale.astype("float32").item())
            found = Scale(step, int(np.ravel(zero)[0])) if 0 < step < np.inf else None
        if self.scales.setdefault(codes.var, found) != found:
            self.scales[codes.var] = None

    def size_named(self, dim: Dim) -> Size:
        return self._formulas[dim] if isinstance(dim, str) else dim

    def name_for(self, size: Size) -> Dim:
        if isinstance(size, Formula) and size not in self._names:
            self._names[size] = name = f"?{len(self._formulas)}"
            self._formulas[name] = size
        return self._names[size] if isinstance(size, Formula) else size

    @staticmethod
    def public(type: TensorType) -> TensorType:
        """The type as a program may spell it: with no names but those of the model's inputs."""
        return type.with_shape(None if str(dim).startswith("?") else dim for dim in type.shape)

    def with_sizes(self, value: Value, known: Iterable[Size]) -> Value:
        """The value, with sizes that its type rule cannot see. Numbers go into the program too."""
        if value.var is None:
            return value
        names = [self.name_for(size) if sizes.at_least(size, 0) else None for size in known]
        type = value.type.with_shape(
            own if new is None or isinstance(own, int) else new
            for own, new in zip(value.shape, names, strict=True)
        )
        if not says_more(type, value.type):
            return replace(value, type=type)
        return replace(value, type=type, var=self.annotated("sized", value.var, self.public(type)))

    def _results_of(self, op: Op, operands: Sequence[Any]) -> list[Value]:
        arrays = [map_leaves(lambda value: value.array, x) for x in operands]
        result = _result_type(op, operands, arrays)
        inputs, types = leaves(tuple(operands)), list(tensors_in(result))
        # Only `argwhere` has a result of open size that small operands keep small.
        bounded = [value.type for value in inputs] + ([] if op.name == "argwhere" else types)
        is_constant = not op.draws and all(value.array is not None for value in inputs)
        if is_constant and all(map(_is_small, bounded)) and not _widens_codes(op, inputs):
            with np.errstate(all="ignore"):
                return [self.literal(array) for array in leaves(op.evaluate(np, *arrays))]
        if not isinstance(result, TensorType):
            whole = self._apply(op, operands)
            return [self.variable(self.emit(ir.Project(whole, i)), t) for i, t in enumerate(types)]
        elements = None
        if all(is_followed(type) for type in (result, *[value.type for value in inputs])):
            elements = follow(op, [map_leaves(lambda v: v.known, x) for x in operands], result)
            if elements is not None and None not in list(elements.flat):
                return [self.integers(elements, result.dtype)]
        return [replace(self._result(op, operands, result), elements=elements)]

    def _result(self, op: Op, operands: Sequence[Any], type: TensorType) -> Value:
        """Open sizes that were broadcast against each other before give the same size again."""
        shape, merged = list(type.shape), {}
        for axis in range(-type.rank, 0) if isinstance(op, Elementwise) else ():
            dims = [x.shape[axis] for x in operands if x.rank >= -axis]
            covered = {d: self._broadcast_from.get(d, {d}) for d in dims if isinstance(d, str)}
            if shape[axis] is None:
                merged[axis] = frozenset().union(*covered.values())
                shape[axis] = next((d for d in covered if covered[d] == merged[axis]), None)
        value = self.variable(self._apply(op, operands), type.with_shape(shape))
        self._broadcast_from.update({str(value.shape[axis]): dims for axis, dims in merged.items()})
        return value

    def _apply(self, op: Op, operands: Sequence[Any]) -> Var:
        return self._once(op, tuple(map(self.var_of, operands)))

    def _once(self, op: Op, args: tuple[Var, ...]) -> Var:
        if op.draws or (op, args) not in self._written:
            self._written[op, args] = self.emit(ir.Apply(op, args))
        return self._written[op, args]

    @contextmanager
    def nested(self) -> Iterator[list[Binding]]:
        written, self._written = self._written, self._written.new_child()
        try:
            with super().nested() as bindings:
                yield bindings
        finally:
            self._written = written

    def type_of(self, expr: ir.Expr) -> None:
        return None

    def _new_var_for(self, value: Value) -> Var:
        if value.array is not None:
            return self._constant_var(value.array, value.name)
        entries = tuple(value.known.flat)
        key = (entries, value.type)
        if key not in self._written:
            self._written[key] = self._spell_all(entries, value.type)
        return self._written[key]

    def _constant_var(self, array: NDArray[Any], name: str | None = None) -> Var:
        shared = array.size <= _MOST_SHARED
        key = (array.dtype, array.shape, array.tobytes()) if shared else id(array)
        if key not in self._constant_vars:
            binding = Binding(Var(None, type_of(array)), ir.Constant(array), self.span)
            self.constants.append((binding, name))
            self._constant_vars[key] = binding.var
        return self._constant_vars[key]

    def _plain(self, name: str, /, *args: Var, **attributes: Any) -> Var:
        return self._once(make_operator(name, attributes), args)

    def _spell_all(self, entries: tuple[Size, ...], type: TensorType) -> Var:
        scalars = tuple(map(self._spell, entries))
        var = self._plain("stack", self.emit(ir.Tuple(scalars))) if type.rank else scalars[0]
        var = self._plain("reshape", var, newshape=type.shape) if type.rank > 1 else var
        return var if type.dtype is DType.INT64 else self._plain("cast", var, dtype=type.dtype)

    def _spell(self, size: Size) -> Var:
        if not isinstance(size, Formula):
            return self._constant_var(np.array(size, np.int64))
        terms = []
        for symbols, coefficient in size.terms:
            factors = [self._read(symbol) for symbol in symbols]
            factors += [self._spell(coefficient)] if coefficient != 1 or not symbols else []
            terms.append(reduce(lambda a, b: self._plain("multiply", a, b), factors))
        return reduce(lambda a, b: self._plain("add", a, b), terms)

    def _read(self, symbol: str) -> Var:
        tensor, axis = self.bearers[symbol]
        shape = self._plain("shape_of", tensor, dtype=DType.INT64)
        return self._plain("take", shape, self._constant_var(np.array(axis, np.int32)), axis=0)


def _result_type(op: Op, operands: Sequence[Any], arrays: Sequence[Any]) -> Type:
    """By way of stand-ins, since asking for an operand's variable would write its code."""
    args = tuple([Var(None, _type_of(x)) for x in operands])
    result = type_of_expr(ir.Apply(op, args), lambda var: var.type, dict(zip(args, arrays)).get)
    assert result is not None
    return result


def _type_of(operand: Value | tuple[Value, ...]) -> Type:
    return TupleType(tuple(map(_type_of, operand))) if isinstance(operand, tuple) else operand.type


def _widens_codes(op: Op, operands: Sequence[Value]) -> bool:
    """Quantized weights stay so however small they are, since the integer kernels need them so."""
    return isinstance(op, Cast) and operands[0].dtype in BYTES and is_weight(operands[0].array)


def _is_small(type: TensorType) -> bool:
    return type.is_static and (type.nbytes or 0) <= _MOST_FOLDED * type.dtype.size
