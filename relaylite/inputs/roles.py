"""What values suit an input or an omitted constant, judged by how the program uses it.

Each operator call gives some of its operands a role: a weight, an index, a divisor. A role travels
backwards through tuples, calls and the operators that keep it, until it reaches a value to draw.
Where several meet, the one that the program can least do without wins.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from relaylite.inputs.shapes import DEFAULT_SIZE, function_behind
from relaylite.ir import nodes
from relaylite.ir.nodes import Program, Var
from relaylite.ir.operator import Movement, Op
from relaylite.ir.traversal import all_bindings
from relaylite.ir.types import Shape, TensorType, Type, tensors_in
from relaylite.ops import binary, unary
from relaylite.ops.annotations import Annotation
from relaylite.ops.conversion import Cast, Copy
from relaylite.ops.convolution import Convolution, ConvTranspose
from relaylite.ops.indexing import AdvIndex, Take
from relaylite.ops.matmul import BatchMatmul, ByMatrix
from relaylite.ops.quantized_products import QuantizedProduct
from relaylite.passes.expansion import expanded


class Need(IntEnum):
    HABIT = 0  # trained networks have such values
    SCALE = 1  # other values would grow from layer to layer
    DOMAIN = 2  # other values would give NaN or an error


class Role(NamedTuple):
    """Values from `low` to `high`, both included."""

    need: Need
    low: float
    high: float

    @property
    def is_weight(self) -> bool:
        return self.need is Need.SCALE and self.low < 0


# A variable, and the fields to take if it holds tuples.
Place: TypeAlias = tuple[Var, tuple[int, ...]]

MASK = Role(Need.SCALE, 0, 1)
_OFFSET = Role(Need.HABIT, -0.1, 0.1)
_FACTOR = Role(Need.HABIT, 0.5, 1.5)
_POSITIVE = Role(Need.DOMAIN, 0.5, 1.5)
_ZERO = Role(Need.DOMAIN, 0, 0)
_ONE = Role(Need.DOMAIN, 1, 1)
_QUANTUM = Role(Need.DOMAIN, 0.01, 0.03)

# Operators agree on what they call their operands. This goes by the name, or else its last word.
_BY_OPERAND = {
    **dict.fromkeys(["bias", "beta", "mean"], _OFFSET),
    **dict.fromkeys(["gamma", "alpha"], _FACTOR),
    **dict.fromkeys(["scale", "scales"], _QUANTUM),
    **dict.fromkeys(["zero", "zeros", "begin", "axis", "axes"], _ZERO),
    **dict.fromkeys(["strides", "step", "k", "lengths"], _ONE),
    **dict.fromkeys(["scale_d", "scale_h", "scale_w"], Role(Need.DOMAIN, 2, 2)),
    "variance": _POSITIVE,
    "rois": Role(Need.DOMAIN, 0, 0.9),  # the first column is an image's number
    "threshold": Role(Need.SCALE, 0.2, 0.6),
}
_BY_LAST_OPERAND_OF: dict[tuple[type[Op], ...], Role] = {
    (unary.Sqrt, unary.Rsqrt, unary.Log, unary.Log2, unary.Log10): _POSITIVE,
    (binary.Divide, binary.TruncDivide, binary.FloorDivide, binary.Mod, binary.FloorMod): _POSITIVE,
    (unary.Asin, unary.Acos, unary.Atanh): Role(Need.DOMAIN, -0.9, 0.9),
    (unary.Acosh,): Role(Need.DOMAIN, 1.5, 2.5),
}
_KEEP_POSITIVE = (binary.Add, binary.Multiply, binary.Divide, binary.Extreme)


class Roles:
    """`type_of` gives a variable's type, with as many sizes as are known."""

    def __init__(self, program: Program, type_of: Callable[[Var], Type]) -> None:
        self._program, self._type_of = program, type_of
        self._definitions = {binding.var: binding.expr for binding in all_bindings(program)}
        self._arguments: defaultdict[Var, list[Var]] = defaultdict(list)
        self._found: dict[Place, Role] = {}
        pending: list[tuple[Place, Role]] = []
        for expr in self._definitions.values():
            if isinstance(expr, nodes.Apply):
                pending += self._asked_by(expr)
            elif isinstance(expr, nodes.Call) and (function := self._callee(expr)):
                for param, arg in zip(function.params, expr.args):
                    self._arguments[param].append(arg)
        while pending:
            place, role = pending.pop()
            if (merged := _merged(role, self._found.get(place))) != self._found.get(place):
                self._found[place] = merged
                pending += [(source, merged) for source in self._sources(place, merged)]

    def of(self, var: Var, path: tuple[int, ...] = ()) -> Role | None:
        return self._found.get((var, path))

    def _callee(self, call: nodes.Call) -> nodes.Function | None:
        return function_behind(call.callee, self._definitions, self._program)

    def _sources(self, place: Place, role: Role) -> list[Place]:
        """The values that have to play a role, for this one to play it."""
        var, path = place
        match expr := self._definitions.get(var):
            case None:
                sources = self._arguments[var]
            case nodes.Tuple() if path:
                return [(expr.args[path[0]], path[1:])]
            case nodes.Project():
                return [(expr.value, (expr.index, *path))]
            case nodes.Alias() | nodes.Apply(op=Annotation()):
                sources = list(expr.operands)
            case nodes.Apply(op) if op.movement is not Movement.NONE or isinstance(op, Cast | Copy):
                return [(expr.args[0], ())]
            case nodes.Apply(op) if role == _POSITIVE and isinstance(op, _KEEP_POSITIVE):
                is_square = expr.args[0] is expr.args[1] and isinstance(op, binary.Multiply)
                sources = [] if is_square else list(expr.args)
            case nodes.Call() if function := self._callee(expr):
                sources = [function.body.result]
            case nodes.If() | nodes.Match():
                sources = [block.result for block in expr.blocks]
            case _:
                sources = []
        return [(source, path) for source in sources]

    def _asked_by(self, call: nodes.Apply) -> Iterator[tuple[Place, Role]]:
        op, types = call.op, [self._type_of(arg) for arg in call.args]
        for operand, arg, type in zip(op.operands(), call.args, types):
            word = operand.name if operand.name in _BY_OPERAND else operand.name.split("_")[-1]
            role = _index(op, types[0]) if word == "indices" else _BY_OPERAND.get(word)
            if role and isinstance(type, TensorType):
                yield (arg, ()), role
        for kinds, role in _BY_LAST_OPERAND_OF.items():
            if isinstance(op, kinds):
                yield (call.args[-1], ()), role
        product = op.product() if isinstance(op, QuantizedProduct) else op
        if isinstance(product, Convolution | ByMatrix | BatchMatmul):
            bound = math.sqrt(3 / max(_fan_in(product, types[1]), 1))  # which keeps the variance
            yield (call.args[1], ()), Role(Need.SCALE, -bound, bound)
        elif isinstance(op, AdvIndex):
            data, *indices = tensors_in(types[0])
            for axis, size in enumerate(_numbers(data.shape[: len(indices)], 1)):
                yield (call.args[0], (axis + 1,)), _below(size)
        elif isinstance(op, binary.Power) and not self._is_whole_number(call.args[1]):
            yield (call.args[0], ()), _POSITIVE
        elif isinstance(op, binary.Subtract) and self._scalar(call.args[0]) == 1:
            yield (call.args[1], ()), MASK
        elif isinstance(op, binary.Add | binary.Multiply):
            extents = [(math.prod(shape), len(shape)) for shape in map(_sizes, types)]
            for arg, extent in zip(call.args, extents):
                if extent < max(extents):  # it is broadcast, like a bias or a norm's factor
                    yield (arg, ()), _OFFSET if isinstance(op, binary.Add) else _FACTOR

    def _scalar(self, var: Var) -> float | None:
        expr = self._definitions.get(var)
        if isinstance(expr, nodes.Constant) and expr.value.size == 1:
            return float(expr.value.item())
        return None

    def _is_whole_number(self, var: Var) -> bool:
        return (value := self._scalar(var)) is not None and value >= 0 and value.is_integer()


def _merged(role: Role, other: Role | None) -> Role:
    if other is None or role.need != other.need:
        return max(role, other or role)
    low, high = max(role.low, other.low), min(role.high, other.high)
    return Role(role.need, low, high) if low <= high else other


def _sizes(type: Type) -> tuple[int, ...]:
    return _numbers(type.shape, DEFAULT_SIZE) if isinstance(type, TensorType) else ()


def _numbers(shape: Shape, instead: int) -> tuple[int, ...]:
    return tuple(dim if isinstance(dim, int) else instead for dim in shape)


def _index(op: Op, data: Type) -> Role:
    """Positions that the first operand has, whichever size it turns out to have."""
    attributes = {name: getattr(op, name) for name in op.fields()}
    sizes = _numbers(data.shape, 1) if isinstance(data, TensorType) else ()
    if op.operands()[0].name == "indices":  # they point into the result
        sizes = (attributes.get("depth") or 1,)
    elif sizes and "axis" in attributes:
        axis = attributes["axis"]
        sizes = (math.prod(sizes) if axis is None else sizes[axis],)
    return _below(min(sizes, default=1))


def _below(size: int) -> Role:
    return Role(Need.DOMAIN, 0, max(size - 1, 0))


def _fan_in(op: Convolution | ByMatrix | BatchMatmul, weight: Type) -> float:
    """How many weights one element of the result is made with."""
    assert isinstance(weight, TensorType)
    if isinstance(op, Convolution):
        _, *per_output = _numbers(op.layouts()[1].canonical_shape("weight", weight), DEFAULT_SIZE)
        spread = math.prod(op.strides) * op.groups if isinstance(op, ConvTranspose) else 1
        return math.prod(per_output) / spread
    transposed = op.transposes()[1] if isinstance(op, ByMatrix) else op.transpose_b
    return _sizes(weight)[-1 if transposed else -2]


def unbound_weights(program: Program, entry: str) -> list[str | None]:
    """The parameters that a convolution or a product uses as weights, and so packs at each call."""
    roles = Roles(expanded(program), lambda var: var.type)
    params = program.function(entry).params
    return [param.name for param in params if (role := roles.of(param)) and role.is_weight]


def weights_among(program: Program, entry: str, type_of: Callable[[Var], Type]) -> set[Var]:
    """The parameters that look trained: weights, biases, norms' vectors, and tables to take from.

    Relay does not say which they are. The first is taken for data, unless it is a plain weight.
    """
    program = expanded(program)
    roles, params = Roles(program, type_of), program.function(entry).params
    calls = [b.expr for b in all_bindings(program) if isinstance(b.expr, nodes.Apply)]
    tables = {
        call.args[0]
        for call in calls
        if isinstance(call.op, Take) and call.args[0].tensor.rank == 2
    }

    def is_trained(param: Var) -> bool:
        if not isinstance(param.type, TensorType):
            return False
        if (role := roles.of(param)) and role.is_weight:
            return True
        is_vector = sum(size != 1 for size in param.type.shape) <= 1
        is_small = role in (_OFFSET, _FACTOR, _POSITIVE, _QUANTUM) and is_vector
        return param is not params[0] and (
            is_small or (param in tables and param.type.dtype.is_float)
        )

    return set(filter(is_trained, params))
