"""Writing Relay for an ONNX model, while knowing more of its sizes than Relay's types say.

Every open size has a name here, which stands for a formula in `sizes.py`. The operators' own type
rules carry the names along, and a size that they leave open gets a new symbol. Small constants are
folded. A tensor that is wholly known in terms of symbols gets code only when something needs it at
run time, and that code reads the sizes from where they first appeared.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Span
from relaylite.ir import elements as folding
from relaylite.ir import nodes as ir
from relaylite.ir import sizes
from relaylite.ir.dtypes import DType
from relaylite.ir.elements import Elements
from relaylite.ir.nodes import Binding, Var
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.rewrite import OpT
from relaylite.ir.sizes import Formula, Size
from relaylite.ir.types import Dim, Shape, TensorType, TupleType, Type, leaves, tensors_in, type_of
from relaylite.ops.registry import operators
from relaylite.ops.unary import Elementwise
from relaylite.passes.refinement import says_more

# Larger constants are weights. They keep their names, and `fold-constant` works on them later.
_MOST_FOLDED = 1024
_MOST_SHARED = 16


class Refusal(OperandError):
    """A node cannot be imported. The walk knows which, and adds that."""

    def __init__(self, problem: str) -> None:
        super().__init__("", problem)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the model. It has a variable, a constant `array`, or `elements` all known."""

    builder: "Builder"
    type: TensorType
    var: Var | None = None
    array: NDArray[Any] | None = None
    elements: Elements | None = None
    name: str | None = None  # what to call a constant if it is stored as a weight

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def sizes(self) -> list[Size]:
        return [self.builder.size_named(dim) for dim in self.shape]

    @property
    def known(self) -> Elements:
        """Each element as a `Size`, for a small tensor of a static shape."""
        if self.array is not None:
            return self.array.astype(object)
        return np.full(self.type.sizes, None, object) if self.elements is None else self.elements

    def cast(self, dtype: DType) -> "Value":
        return self if dtype is self.dtype else self.builder.op("cast", self, dtype=dtype)

    def __add__(self, other: "Operand") -> "Value":
        return self.builder.op("add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.builder.op("subtract", self, other)

    def __mul__(self, other: "Operand") -> "Value":
        return self.builder.op("multiply", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self.builder.op("divide", self, other)

    def __floordiv__(self, other: "Operand") -> "Value":
        return self.builder.op("floor_divide", self, other)

    def __rsub__(self, other: float) -> "Value":
        return self.builder.op("subtract", other, self)

    def __rtruediv__(self, other: float) -> "Value":
        return self.builder.op("divide", other, self)

    def __neg__(self) -> "Value":
        return self.builder.op("negative", self)

    def __lt__(self, other: "Operand") -> "Value":
        return self.builder.op("less", self, other)

    def __gt__(self, other: "Operand") -> "Value":
        return self.builder.op("greater", self, other)


# A number takes the dtype of the tensor beside it.
Operand: TypeAlias = Value | float


class Builder:
    def __init__(self) -> None:
        self.span: Span | None = None
        self.bindings: list[Binding] = []
        # They go first in @main, so that every branch and loop sees them.
        self.constants: list[tuple[Binding, str | None]] = []
        self.origins: dict[str, tuple[Var, int]] = {}  # of each symbol: a tensor and an axis
        self._constant_vars: dict[Any, Var] = {}
        self._calls: dict[Var | None, tuple[Op, tuple[Var, ...]]] = {}
        self._written: ChainMap[Any, Var] = ChainMap()
        self._formulas: dict[str, Formula] = {}
        self._names: dict[Formula, str] = {}
        self._broadcast_from: dict[str, frozenset[str]] = {}

    def constant(self, value: Any, dtype: DType | None = None, name: str | None = None) -> Value:
        with np.errstate(all="ignore"):
            array = np.asarray(value, dtype.numpy if dtype else None)
        return Value(self, TensorType(array.shape, DType.of(array)), array=array, name=name)

    def integers(self, entries: Any, dtype: DType = DType.INT64) -> Value:
        """The tensor of a `Size`, or of a list of them, none of which is None."""
        elements = folding.elements_of(entries)
        if all(isinstance(entry, int) for entry in elements.flat):
            return self.constant(elements.astype(np.int64).astype(dtype.numpy))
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
                self._formulas[symbol], self.origins[symbol] = Formula.of(symbol), (var, axis)
                self._names[Formula.of(symbol)] = symbol
        return Value(self, type.with_shape(shape), var)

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
        return replace(
            value, type=type, var=self.let("sized", ir.Alias(value.var), self.public(type))
        )

    def op(self, name: str, /, *operands: Operand | Sequence[Value], **attributes: Any) -> Value:
        """Call a Relay operator that gives a tensor. A list of tensors is a tuple."""
        (result,) = self.ops(name, *operands, **attributes)
        return result

    def ops(
        self, name: str, /, *given: Operand | Sequence[Value], **attributes: Any
    ) -> list[Value]:
        """Call a Relay operator, and take its result apart if that is a tuple."""
        op = _operator(name, attributes)
        data = [x for x in given[name == "where" :] if isinstance(x, Value)]
        operands = tuple(self._operand(x, data[0].dtype if data else None) for x in given)
        result = op.result_type(*[_each(x, lambda v: v.type, TupleType) for x in operands])
        arrays = [_each(x, lambda value: value.array) for x in operands]
        result = op.refine(result, arrays)
        inputs, types = leaves(operands), list(tensors_in(result))
        # Only `argwhere` has a result of open size that small operands keep small.
        bounded = [value.type for value in inputs] + ([] if name == "argwhere" else types)
        if all(value.array is not None for value in inputs) and all(map(_is_small, bounded)):
            with np.errstate(all="ignore"):
                return [self.constant(array) for array in leaves(op.evaluate(np, *arrays))]
        if not isinstance(result, TensorType):
            whole = self._apply(op, operands)
            return [self.variable(self.emit(ir.Project(whole, i)), t) for i, t in enumerate(types)]
        elements = None
        if all(folding.is_followed(type) for type in (result, *[value.type for value in inputs])):
            elements = folding.follow(op, [_each(x, lambda v: v.known) for x in operands], result)
            if elements is not None and None not in list(elements.flat):
                return [self.integers(elements, result.dtype)]
        return [replace(self._result(op, operands, result), elements=elements)]

    def _operand(self, given: Operand | Sequence[Value], dtype: DType | None) -> Any:
        if isinstance(given, Sequence):
            return tuple(given)
        if isinstance(given, Value):
            return given
        if dtype and not dtype.is_float and given != int(given):
            raise Refusal(f"{given:g} is not a number of the dtype {dtype}")
        return self.constant(given, dtype)

    def _result(self, op: Op, operands: tuple[Any, ...], type: TensorType) -> Value:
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
        args = tuple(self.pack(x) if isinstance(x, tuple) else self.var_of(x) for x in operands)
        return self._once(op, args)

    def _once(self, op: Op, args: tuple[Var, ...]) -> Var:
        if (op, args) not in self._written:
            self._written[op, args] = var = self.emit(ir.Apply(op, args))
            self._calls[var] = op, args
        return self._written[op, args]

    def producer(self, var: Var | None, kind: type[OpT]) -> tuple[OpT, tuple[Var, ...]] | None:
        op, args = self._calls.get(var, (None, ()))
        return (op, args) if isinstance(op, kind) else None

    def emit(self, expr: ir.Expr) -> Var:
        self.bindings.append(Binding(Var(), expr, self.span))
        return self.bindings[-1].var

    def let(self, name: str, expr: ir.Expr, type: Type) -> Var:
        self.bindings.append(Binding(Var(name, type, span=self.span), expr, self.span))
        return self.bindings[-1].var

    def pack(self, values: Iterable[Value]) -> Var:
        return self.emit(ir.Tuple(tuple(map(self.var_of, values))))

    @contextmanager
    def nested(self) -> Iterator[list[Binding]]:
        """Collect the bindings of a branch or a function."""
        outer, written = self.bindings, self._written
        self.bindings, self._written = [], written.new_child()
        try:
            yield self.bindings
        finally:
            self.bindings, self._written = outer, written

    def var_of(self, value: Value) -> Var:
        if value.var is not None:
            return value.var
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
        return self._once(_operator(name, attributes), args)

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
        tensor, axis = self.origins[symbol]
        shape = self._plain("shape_of", tensor, dtype=DType.INT64)
        return self._plain("take", shape, self._constant_var(np.array(axis, np.int32)), axis=0)


def _operator(name: str, attributes: dict[str, Any]) -> Op:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list | tuple | range) else value

    return operators()[name].from_attributes({key: frozen(v) for key, v in attributes.items()})


def _each(operand: Any, read: Any, gather: Any = tuple) -> Any:
    return gather(tuple(map(read, operand))) if isinstance(operand, tuple) else read(operand)


def _is_small(type: TensorType) -> bool:
    return type.is_static and (type.nbytes or 0) <= _MOST_FOLDED * type.dtype.size
