"""Writing Relay from Python, for passes, decompositions and importers alike.

A builder appends bindings to a block. It takes variables (`apply`, `constant`, `pack`), or values,
which wrap them and read like formulas:

    data * b.op("sigmoid", 1.702 * data)
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Span
from relaylite.ir.dtypes import DType
from relaylite.ir.elements import Elements
from relaylite.ir.nodes import Alias, Apply, Binding, Constant, Expr, Project, Tuple, Var
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.propagation import type_of_expr
from relaylite.ir.sizes import Size
from relaylite.ir.types import UNKNOWN, Dim, Shape, TensorType, TupleType, Type, is_number, leaves

OpT = TypeVar("OpT", bound=Op)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor being written. It has a variable, a constant `array`, or `elements` all known."""

    builder: "Builder"
    type: TensorType
    var: Var | None = None
    array: NDArray[Any] | None = None
    elements: Elements | None = None  # only an importer follows them
    name: str | None = None  # what an importer calls a constant that it stores as a weight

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

    def widened(self) -> "Value":
        """The value in float32, if it is in half precision."""
        return self.cast(self.dtype.widened)

    def along(self, axis: int, rank: int) -> "Value":
        """A vector, shaped to broadcast along one axis of a tensor of that rank."""
        ones = (1,) * (rank - 1 - axis % rank)
        return self.builder.op("reshape", self, newshape=(-1, *ones)) if ones else self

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

    def __radd__(self, other: float) -> "Value":
        return self.builder.op("add", other, self)

    def __rsub__(self, other: float) -> "Value":
        return self.builder.op("subtract", other, self)

    def __rmul__(self, other: float) -> "Value":
        return self.builder.op("multiply", other, self)

    def __rtruediv__(self, other: float) -> "Value":
        return self.builder.op("divide", other, self)

    def __neg__(self) -> "Value":
        return self.builder.op("negative", self)

    def __lt__(self, other: "Operand") -> "Value":
        return self.builder.op("less", self, other)

    def __gt__(self, other: "Operand") -> "Value":
        return self.builder.op("greater", self, other)

    def __le__(self, other: "Operand") -> "Value":
        return self.builder.op("less_equal", self, other)

    def __ge__(self, other: "Operand") -> "Value":
        return self.builder.op("greater_equal", self, other)


# A number takes the dtype of the tensor beside it.
Operand: TypeAlias = Value | float
# A name or a class, whose attributes are given as keywords, or an operator that has them already.
Callee: TypeAlias = str | type[Op] | Op


class Builder:
    """Appends typed bindings to a block under construction. They get the current `span`."""

    # The operators by name. Their registry, which is in a layer above this one, sets it.
    operators: ClassVar[Callable[[], Mapping[str, type[Op]]]]

    def __init__(self) -> None:
        self.bindings: list[Binding] = []
        self.definitions: dict[Var, Expr] = {}
        self.span: Span | None = None

    def keep(self, binding: Binding) -> Var:
        self.bindings.append(binding)
        self.definitions[binding.var] = binding.expr
        return binding.var

    def emit(self, expr: Expr, type: Type = UNKNOWN) -> Var:
        return self.keep(Binding(Var(None, type), expr, self.span))

    def let(self, name: str, expr: Expr, type: Type) -> Var:
        """Bind a variable whose type is an annotation, which the value is held to."""
        return self.keep(Binding(Var(name, type, span=self.span), expr, self.span))

    def annotated(self, name: str, value: Var, type: Type) -> Var:
        """The same value under another type."""
        return self.let(name, Alias(value), type)

    @contextmanager
    def nested(self) -> Iterator[list[Binding]]:
        """Collect bindings apart from the block under construction."""
        outer, self.bindings = self.bindings, []
        try:
            yield self.bindings
        finally:
            self.bindings = outer

    def type_of(self, expr: Expr) -> Type | None:
        """What `type_of_expr` finds from the types of variables and the constants bound so far."""
        return type_of_expr(expr, attrgetter("type"), self.value)

    def _emit_typed(self, expr: Expr) -> Var:
        return self.emit(expr, self.type_of(expr) or UNKNOWN)

    def apply(self, op: Op, *args: Var) -> Var:
        """Call an operator; OperandError if it refuses the operands."""
        return self._emit_typed(Apply(op, args))

    def constant(self, value: NDArray[Any] | np.generic) -> Var:
        return self._emit_typed(Constant(np.asarray(value)))

    def pack(self, *fields: Var) -> Var:
        return self._emit_typed(Tuple(fields))

    def project(self, value: Var, index: int) -> Var:
        if isinstance(packed := self.definitions.get(value), Tuple):
            return packed.args[index]
        return self._emit_typed(Project(value, index))

    def value(self, var: Var) -> NDArray[Any] | None:
        """The array of a variable that is bound to a constant."""
        expr = self.definitions.get(var)
        return expr.value if isinstance(expr, Constant) else None

    def producer(self, var: Var | None, kind: type[OpT]) -> tuple[OpT, tuple[Var, ...]] | None:
        """The operator and the operands that gave `var`, if it is an operator of that class."""
        expr = var and self.definitions.get(var)
        if isinstance(expr, Apply) and isinstance(expr.op, kind):
            return expr.op, expr.args
        return None

    def wrap(self, var: Var) -> Any:
        """The `Value` of a tensor, or for a tuple a Python tuple of what its fields give."""
        if isinstance(type := var.type, TupleType):
            return tuple([self.wrap(self.project(var, i)) for i in range(len(type.fields))])
        if not isinstance(type, TensorType):
            raise OperandError("", f"expected a tensor or a tuple, found {type}")
        return Value(self, type, var, self.value(var))

    def var_of(self, value: Value | Sequence[Value]) -> Var:
        """The inverse of `wrap`."""
        if not isinstance(value, Value):
            return self._emit_typed(Tuple(tuple(map(self.var_of, value))))
        return value.var or self._new_var_for(value)

    def _new_var_for(self, value: Value) -> Var:
        """Write the code for a value that has needed no variable until now."""
        assert value.array is not None
        return self._emit_typed(Constant(value.array))

    def literal(self, value: Any, dtype: DType | None = None, name: str | None = None) -> Value:
        """A constant, from a number, a list or an array."""
        with np.errstate(all="ignore"):
            array = np.asarray(value, dtype.numpy if dtype else None)
        return Value(self, TensorType(array.shape, DType.of(array)), array=array, name=name)

    def size_named(self, dim: Dim) -> Size:
        """What is known of a size in a value's type."""
        return dim if is_number(dim) else None

    def op(self, callee: Callee, /, *given: Operand | Sequence[Value], **attributes: Any) -> Value:
        """Call an operator that gives a tensor. A list of tensors is a tuple."""
        (result,) = self.ops(callee, *given, **attributes)
        return result

    def ops(
        self, callee: Callee, /, *given: Operand | Sequence[Value], **attributes: Any
    ) -> list[Value]:
        """Call an operator, and take its result apart if that is a tuple."""
        op = make_operator(callee, attributes)
        data = [x for x in given[op.name == "where" :] if isinstance(x, Value)]
        return self._results_of(
            op, [self._as_operand(x, data[0].dtype if data else None) for x in given]
        )

    def _as_operand(self, given: Operand | Sequence[Value], dtype: DType | None) -> Any:
        if isinstance(given, Sequence):
            return tuple(given)
        if isinstance(given, Value):
            return given
        if dtype and not dtype.is_float and not _is_whole_in(dtype, given):
            raise OperandError("", f"{given:g} is not a number of the dtype {dtype}")
        return self.literal(given, dtype)

    def _results_of(self, op: Op, operands: Sequence[Any]) -> list[Value]:
        return leaves(self.wrap(self.apply(op, *map(self.var_of, operands))))


def make_operator(callee: Callee, attributes: Mapping[str, Any]) -> Op:
    """The operator with those attributes; OperandError names a bad one."""
    if isinstance(callee, Op):
        return callee.replace(**attributes) if attributes else callee
    kind = Builder.operators()[callee] if isinstance(callee, str) else callee
    return kind.from_attributes({name: _frozen(value) for name, value in attributes.items()})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple | range) else value


def _is_whole_in(dtype: DType, number: float) -> bool:
    return dtype.bounds[0] <= number <= dtype.bounds[1] and number == int(number)
