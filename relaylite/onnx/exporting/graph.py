"""An ONNX graph under construction, and the table of rules that add operators to it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from relaylite.ir.decomposition import expand_alone, replay
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.types import Shape, TensorType, TupleType, Type, leaves, map_leaves, tensors_in
from relaylite.onnx.dtypes import ELEMENT_TYPES
from relaylite.ops.specialise import DynamicOp

# Runtimes compute on few dtypes. A node on another is written in a wider one, between casts.
_COMPUTED_AS = {
    **dict.fromkeys([DType.BOOL, DType.INT8, DType.UINT8, DType.INT16, DType.UINT16], DType.INT32),
    DType.UINT32: DType.INT64,
    DType.BFLOAT16: DType.FLOAT32,
}
_ON_ANY_DTYPE = {
    *("And", "Cast", "Concat", "ConvInteger", "Gather", "GatherElements", "GatherND", "Identity"),
    *("Not", "Or", "Reshape", "Shape", "Size", "Slice", "Squeeze", "Transpose", "Unsqueeze", "Xor"),
}
_PREDICATES = {"Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"}
_GIVE_POSITIONS = {"ArgMax", "ArgMin", "NonZero", "Shape", "Size"}
_FREELY_FOLDED_BYTES = 1 << 12
_MOST_ELEMENTS = 1 << 56  # so that bytes and strides stay within the int64 that ONNX counts in
_SHARED = 16  # equal constants of up to so many elements are written once


class Refusal(OperandError):
    """ONNX cannot say what this call means."""

    def __init__(self, what: str = "") -> None:
        super().__init__("", f"it cannot be exported to ONNX{f' {what}' if what else ''}")


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value of the graph. Those that a rule makes on the way to its result have no `known`."""

    name: str
    dtype: DType
    known: Shape | None = None
    value: NDArray[Any] | None = None

    @property
    def shape(self) -> Shape:
        assert self.known is not None
        return self.known

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def of_shape(self, shape: Iterable[int | str | None]) -> "Tensor":
        return replace(self, known=tuple(shape))


# A size is a number, or an int64 vector of one element.
Extent: TypeAlias = int | Tensor
# A number takes the dtype of the node's data, a list is an int64 vector, and None is left out.
Input: TypeAlias = Tensor | float | Sequence[Extent] | None
RuleT = TypeVar("RuleT", bound=Callable[..., Any])


class _Rule(NamedTuple):
    write: Callable[..., Any]
    keeps_half: bool


_RULES: dict[type, _Rule] = {}


def exports(*kinds: type[Op], keeps_half: bool = False) -> Callable[[RuleT], RuleT]:
    """Register `rule(graph, op, *operands)` for some operators or families, and their variants.

    As `Op.compute` does, it gets float32 for half operands, unless it `keeps_half`, and its result
    is converted to the inferred dtype.
    """

    def register(write: RuleT) -> RuleT:
        _RULES.update(dict.fromkeys(kinds, _Rule(write, keeps_half)))
        return write

    return register


def type_of_value(value: Any) -> Type:
    if isinstance(value, tuple):
        return TupleType(tuple(map(type_of_value, value)))
    if not isinstance(value, Tensor):
        raise Refusal("with a function as an operand")
    return value.type


def _require_countable(type: Type) -> None:
    for tensor in tensors_in(type):
        if math.prod(dim for dim in tensor.shape if isinstance(dim, int) and dim) > _MOST_ELEMENTS:
            raise Refusal(f"with {tensor}, whose sizes are past what any runtime can address")


def describe(name: str, type: TensorType) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[type.dtype], type.shape)


class Graph:
    def __init__(self, reserved: Iterable[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.seeds: set[int] = set()  # of its random nodes
        self._reserved, self._numbers = set(reserved), count()
        self._shared: dict[Any, Tensor] = {}

    def fresh_name(self, stem: str) -> str:
        names = (f"{stem}_{number}" for number in self._numbers)
        return next(name for name in names if name not in self._reserved)

    def apply(self, op: Op, *operands: Any) -> Any:
        """Write a Relay operator over tensors, and tuples of them, whose shapes are known."""
        types = tuple(map(type_of_value, operands))
        result = op.result_type(*types)
        _require_countable(TupleType((*types, result)))
        if isinstance(result, TensorType) and result.nbytes == 0:  # few kernels expect that
            return self.constant(np.empty(result.sizes), result.dtype)
        if isinstance(op, DynamicOp):
            values = [operands[position].value for position in op.host_operands]
            if all(value is not None for value in values):
                return self.apply(op.resolved(types[0], values), *op.remaining(operands))
        if (folded := self._fold(op, operands, result)) is not None:
            return folded
        if (rule := op.rule_in(_RULES)) is None:
            constants = [x.value if isinstance(x, Tensor) else None for x in operands]
            if (block := expand_alone(op, types, constants)) is None:
                raise Refusal
            return self._conform(replay(block, operands, self.apply, self.constant), result)
        if op.widen and not rule.keeps_half:
            operands = map_leaves(lambda x: self.cast(x, x.dtype.widened), operands)
        return self._conform(rule.write(self, op, *operands), result)

    def _fold(self, op: Op, operands: tuple[Any, ...], result: Type) -> Any:
        """The result as a constant, if the operands are and the model would not swell."""
        inputs = leaves(operands)
        if op.draws or any(tensor.value is None for tensor in inputs):
            return None
        room = _FREELY_FOLDED_BYTES + 2 * sum(tensor.value.nbytes for tensor in inputs)
        arrays = map_leaves(lambda tensor: tensor.value, operands)
        if sum(tensor.nbytes or 0 for tensor in tensors_in(op.refine(result, arrays))) > room:
            return None
        with np.errstate(all="ignore"):
            return map_leaves(self.constant, op.evaluate(np, *arrays))

    def _conform(self, value: Any, type: Type) -> Any:
        if isinstance(type, TupleType):
            return tuple(self._conform(*pair) for pair in zip(value, type.fields, strict=True))
        assert isinstance(type, TensorType)
        tensor = self.cast(value, type.dtype)
        return tensor if tensor.value is not None else tensor.of_shape(type.shape)

    def constant(self, value: Any, dtype: DType | None = None) -> Tensor:
        with np.errstate(all="ignore"):
            array = np.asarray(value, dtype.numpy if dtype else None)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= _SHARED else None
        if key in self._shared:
            return self._shared[key]
        tensor = Tensor(self.fresh_name("constant"), DType.of(array), array.shape, array)
        self.constants[tensor.name] = array
        if key:
            self._shared[key] = tensor
        return tensor

    def node(
        self, kind: str, inputs: Sequence[Tensor | None], dtypes: Sequence[DType], **attributes: Any
    ) -> list[Tensor]:
        """One node, exactly as given, with an output for each of `dtypes`."""
        outputs = [Tensor(self.fresh_name(kind), dtype) for dtype in dtypes]
        read, written = ([x.name if x else "" for x in side] for side in (inputs, outputs))
        self.nodes.append(helper.make_node(kind, read, written, written[0], **attributes))
        return outputs

    def op(self, kind: str, *inputs: Input, **attributes: Any) -> Tensor:
        """A node of one output, whose data has the dtype of the first tensor among `inputs`."""
        first = kind == "Where"  # its condition is not data
        dtype = next(x.dtype for x in inputs[first:] if isinstance(x, Tensor))
        wide = dtype if kind in _ON_ANY_DTYPE else _COMPUTED_AS.get(dtype, dtype)
        if kind == "Where" and dtype is DType.UINT64:
            wide = DType.INT64
        tensors = [self._input(x, dtype) for x in inputs]
        tensors[first:] = [
            self.cast(x, wide) if x and x.dtype is dtype else x for x in tensors[first:]
        ]
        if kind in _PREDICATES or kind in _GIVE_POSITIONS:
            wide = dtype = DType.BOOL if kind in _PREDICATES else DType.INT64
        return self.cast(self.node(kind, tensors, [wide], **attributes)[0], dtype)

    def _input(self, given: Input, dtype: DType) -> Tensor | None:
        if given is None or isinstance(given, Tensor):
            return given
        return self.vector(given) if isinstance(given, Sequence) else self.constant(given, dtype)

    def cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        """ONNX's own cast, which leaves open what becomes of a float that is out of range."""
        if tensor.dtype is dtype:
            return tensor
        if tensor.value is not None:
            with np.errstate(all="ignore"):
                return self.constant(tensor.value.astype(dtype.numpy))
        (result,) = self.node("Cast", [tensor], [dtype], to=ELEMENT_TYPES[dtype])
        return replace(result, known=tensor.known)

    @contextmanager
    def nested(self) -> Iterator[list[NodeProto]]:
        """Collect the nodes of a branch or a loop's body."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    def close(
        self,
        nodes: list[NodeProto],
        inputs: Sequence[Tensor],
        results: Sequence[Tensor],
        names: Sequence[str] | None = None,
    ) -> GraphProto:
        """The graph of those nodes that the results need."""
        names = names or [self.fresh_name("result") for _ in results]
        copies = [helper.make_node("Identity", [x.name], [n]) for x, n in zip(results, names)]
        needed, kept = set(names), []
        for node in reversed(nodes + copies):
            if not needed.isdisjoint(node.output):
                needed.update(names_read([node]))
                kept.append(node)
        return helper.make_graph(
            kept[::-1],
            self.fresh_name("graph"),
            [describe(x.name, x.type) for x in inputs],
            [describe(name, x.type) for name, x in zip(names, results)],
        )

    def size(self, tensor: Tensor, axis: int) -> Extent:
        dim, axis = tensor.shape[axis], axis % tensor.rank
        return dim if isinstance(dim, int) else self.op("Shape", tensor, start=axis, end=axis + 1)

    def sizes(self, tensor: Tensor) -> list[Extent]:
        return [self.size(tensor, axis) for axis in range(tensor.rank)]

    def vector(self, sizes: Sequence[Extent]) -> Tensor:
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes, DType.INT64)
        parts = [self.vector([size]) if isinstance(size, int) else size for size in sizes]
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def scalar(self, size: Extent) -> Tensor:
        if isinstance(size, int):
            return self.constant(size, DType.INT64)
        return self.op("Reshape", size, [])

    def product(self, sizes: Sequence[Extent]) -> Extent:
        result: Extent = math.prod(size for size in sizes if isinstance(size, int))
        for size in sizes:
            if isinstance(size, Tensor):
                result = size if result == 1 else self.op("Mul", size, result)
        return result

    def quotient(self, size: Extent, divisor: int) -> Extent:
        return size // divisor if isinstance(size, int) else self.op("Div", size, divisor)

    def reshaped(self, tensor: Tensor, sizes: Sequence[Extent]) -> Tensor:
        shape = tuple(size if isinstance(size, int) else None for size in sizes)
        if None not in shape and shape == tensor.known:
            return tensor
        if None not in shape and tensor.value is not None:
            return self.constant(tensor.value.reshape([size or 0 for size in shape]))
        if shape.count(None) == 1 and 0 not in shape:
            return self.op("Reshape", tensor, [size or -1 for size in shape]).of_shape(shape)
        literal = {"allowzero": 1} if None in shape or 0 in shape else {}
        return self.op("Reshape", tensor, sizes, **literal).of_shape(shape)

    def transposed(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        if list(order) == sorted(order):
            return tensor
        if tensor.value is not None:
            return self.constant(tensor.value.transpose(order))
        result = self.op("Transpose", tensor, perm=order)
        return result.of_shape(tensor.known[axis] for axis in order) if tensor.known else result

    def along(self, vector: Tensor, axis: int, rank: int) -> Tensor:
        """A vector or a scalar, shaped to broadcast along one axis of a tensor of that rank."""
        if not (vector.rank and rank):
            return self.reshaped(vector, [])
        ones = [1] * (rank - 1 - axis % rank)
        return self.reshaped(vector, [self.size(vector, 0), *ones]) if ones else vector

    def counting(self, size: Extent, axis: int = 0, rank: int = 1) -> Tensor:
        """0, 1, ..., size - 1 along one axis."""
        if isinstance(size, int):
            return self.along(self.constant(np.arange(size), DType.INT64), axis, rank)
        return self.along(self.op("Range", 0, self.scalar(size), 1).of_shape([None]), axis, rank)

    def padded(
        self, tensor: Tensor, rank: int, first: int, widths: Sequence[int], value: float = 0
    ) -> Tensor:
        """Pad the axes from `first` on. `widths` has their beginnings, then their ends."""
        count = len(widths) // 2
        before, after = [0] * first, [0] * (rank - first - count)
        pads = [*before, *widths[:count], *after, *before, *widths[count:], *after]
        return self.op("Pad", tensor, pads, value) if any(pads) else tensor

    def reduced(self, kind: str, tensor: Tensor, axes: Sequence[int], keep: bool = True) -> Tensor:
        return self.op(f"Reduce{kind}", tensor, axes, keepdims=int(keep)) if axes else tensor


def names_read(nodes: Iterable[NodeProto]) -> Iterator[str]:
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from names_read(attribute.g.node)


def static(shape: Iterable[int | str | None], what: str) -> list[int]:
    """Sizes without which an operator cannot be written."""
    sizes = list(shape)
    if not all(isinstance(size, int) for size in sizes):
        raise Refusal(f"while {what} are open")
    return [size for size in sizes if isinstance(size, int)]


def known(tensor: Tensor, what: str) -> NDArray[Any]:
    if tensor.value is None:
        raise Refusal(f"unless {what} is a constant")
    return tensor.value
