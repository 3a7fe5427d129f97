"""Building a program in which each value is converted to each type at most once."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from relaylite.ir.builder import Builder
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Constant, Project, Tuple, Var, Vars
from relaylite.ir.types import TensorType, TupleType, Type, leaves
from relaylite.ops.annotations import Annotation
from relaylite.ops.conversion import Cast
from relaylite.ops.foreign import Foreign
from relaylite.passes.derived import MAX_NEW_ELEMENTS, evaluate
from relaylite.passes.fold_constant import stand_in

# We compute constants of this many elements to see whether they fit, though we do not store them.
_MAX_EXAMINED_ELEMENTS = 1 << 26


def with_dtypes(type: Type, model: Type) -> Type:
    """The sizes of `type` with the dtypes of `model`."""
    if isinstance(type, TupleType) and isinstance(model, TupleType):
        return TupleType(tuple([with_dtypes(*pair) for pair in zip(type.fields, model.fields)]))
    if isinstance(type, TensorType) and isinstance(model, TensorType):
        return type.with_dtype(model.dtype)
    return type


class Caster(Builder):
    """Conversions go in the block that defines the value, so that branches and loops share them."""

    def __init__(self) -> None:
        super().__init__()
        # Values that are computed from constants alone.
        self.known: dict[Var, Any] = {}
        # Those of them that are not to become constants: too large, or behind an annotation.
        self._unfoldable: set[Var] = set()
        self._home: dict[Var, list[Binding]] = {}
        self._casts: dict[tuple[Var, DType], Var] = {}
        self._fields: dict[Var, Vars] = {}

    @contextmanager
    def within(self, bindings: list[Binding], params: Vars = ()) -> Iterator[None]:
        self._home.update(dict.fromkeys(params, bindings))
        outer, self.bindings = self.bindings, bindings
        yield
        self.bindings = outer

    def keep(self, binding: Binding) -> Var:
        var, operands = binding.var, binding.expr.operands
        self._home[var] = self.bindings
        if isinstance(binding.expr, Tuple) and var.name is None:
            self._fields[var] = operands
        if (value := self._compute(binding)) is not None:
            self.known[var] = value
            if self._stays_computed(binding):
                self._unfoldable.add(var)
        return super().keep(binding)

    def _compute(self, binding: Binding) -> Any:
        expr = binding.expr
        if isinstance(expr, Constant):
            return expr.value
        values = [self.known.get(operand) for operand in expr.operands]
        if isinstance(expr, Apply) and expr.args:
            for position in expr.op.type_only_operands:
                values[position] = stand_in(expr.args[position].type)
        if any(value is None for value in values):
            return None
        match expr:
            case Apply() if isinstance(expr.op, Annotation):
                return values[0]
            case Apply() if not isinstance(expr.op, Foreign):
                return evaluate(expr.op, values, max(_MAX_EXAMINED_ELEMENTS, _count(values)))
            case Project():
                return self.known[expr.value][expr.index]
            case Tuple():
                return tuple(values)
        return None

    def _stays_computed(self, binding: Binding) -> bool:
        expr = binding.expr
        if binding.var.device is not None or not self._unfoldable.isdisjoint(expr.operands):
            return True
        if not isinstance(expr, Apply):
            return False
        read = _count([self.known[arg] for arg in expr.args if arg in self.known])
        grows = _count([self.known[binding.var]]) > max(MAX_NEW_ELEMENTS, read)
        return grows or isinstance(expr.op, Annotation)

    def fields(self, var: Var) -> Vars:
        assert isinstance(var.type, TupleType)
        if var not in self._fields:
            with self.within(self._home[var]):
                typed = enumerate(var.type.fields)
                self._fields[var] = tuple([self.emit(Project(var, i), type) for i, type in typed])
        return self._fields[var]

    def tensors(self, var: Var) -> list[Var]:
        """The tensors of a value, through tuples."""
        if isinstance(var.type, TupleType):
            return [tensor for field in self.fields(var) for tensor in self.tensors(field)]
        return [var] if isinstance(var.type, TensorType) else []

    def converted(self, var: Var, model: Type) -> Var:
        """The value with the dtypes of a type."""
        if var.type is model or with_dtypes(var.type, model) == var.type:
            return var
        if isinstance(model, TupleType):
            return self.pack(
                *[self.converted(*pair) for pair in zip(self.fields(var), model.fields)]
            )
        assert isinstance(model, TensorType)
        if (var, model.dtype) not in self._casts:
            with self.within(self._home[var]):
                self._casts[var, model.dtype] = self._cast(var, Cast(dtype=model.dtype))
        return self._casts[var, model.dtype]

    def _cast(self, var: Var, cast: Cast) -> Var:
        """A constant would show sizes that the type leaves open, as its users' types do too."""
        if var in self.known and var not in self._unfoldable and var.tensor.is_static:
            value = evaluate(cast, [self.known[var]], self.known[var].size)
            if value is not None:
                value.flags.writeable = False
                return self.constant(value)
        return self.apply(cast, var)


def _count(values: list[Any]) -> int:
    return sum(array.size for array in leaves(tuple(values)))
