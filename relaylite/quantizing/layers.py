"""Finding the layers of @main, and the values between them that can stay in 8 bits."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Span
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import Apply, Binding, Block, Constant, Tuple, Var, Vars, draws
from relaylite.ir.operator import Movement, Op
from relaylite.ir.refinement import says_more
from relaylite.ir.traversal import count_uses
from relaylite.ir.types import TensorType
from relaylite.ops.activations import BiasAdd
from relaylite.ops.annotations import Annotation
from relaylite.ops.arrays import along
from relaylite.ops.binary import Add, Divide, Multiply, Subtract
from relaylite.ops.convolution import Conv2d
from relaylite.ops.joining import Concatenate
from relaylite.ops.matmul import Dense, Matmul
from relaylite.ops.pooling import GlobalMaxPool2d, MaxPool1d, MaxPool2d, MaxPool3d
from relaylite.ops.shapes import Transpose
from relaylite.ops.unary import Clip, Relu
from relaylite.quantizing.names import Keep

PRODUCTS = (Conv2d, Dense, Matmul)
CLAMPS = (Relu, Clip)
# Each element of their results is one of the data, chosen in a way that rounding does not change.
_SELECTING = (Transpose, MaxPool1d, MaxPool2d, MaxPool3d, GlobalMaxPool2d)


@dataclass(eq=False)
class Layer:
    """`result` is clamp(product(data, weights) * gain + bias), with vectors along `axis`."""

    product: Conv2d | Dense | Matmul
    data: Var
    weights: NDArray[Any]  # with the output channels first: OIHW, or (units, depth)
    gain: NDArray[Any]
    bias: NDArray[Any]
    axis: int
    result: Var
    spans: list[Span]  # of the product, and of each operator that is folded into it
    clamp: Op | None = None

    @property
    def data_axis(self) -> int:
        """The axis of the data that the weights are summed along."""
        if isinstance(self.product, Conv2d):
            return self.product.layouts()[0].permutation[1]
        return self.data.tensor.rank - 1 - self.product.transposes()[0]


class Network:
    """The layers of a simplified function's own block, and how 8-bit values flow between them.

    `candidates` are all layers by their products, and `layers` those not kept, by their results.
    `links` has the data operands of the other operators that can run on 8 bits. `narrow` has the
    values that are computed in 8 bits, each with the value whose range it takes. Those that are
    `clamped_early` take it from beyond a clamp.
    """

    def __init__(self, body: Block, keep: Keep) -> None:
        self._bindings = {binding.var: binding for binding in body.bindings}
        self._keep, self._uses = keep, count_uses(body)
        self._users = {var: b for b in body.bindings for var in b.expr.operands}
        self._fixed = self._independent_of_inputs()
        self.candidates = {b.var: layer for b in body.bindings if (layer := self._layer_from(b))}
        self.layers = {
            layer.result: layer
            for layer in self.candidates.values()
            if not keep.selects(layer.product.name, layer.spans)
        }
        self.links = dict(self._links())
        self.clamped_early: set[Var] = set()
        self.narrow = self._narrow_values()

    def observed(self) -> list[Var]:
        """The values that calibration has to see, in the order in which they are computed."""
        ends = [var for layer in self.layers.values() for var in (layer.data, layer.result)]
        order = {var: position for position, var in enumerate(self._bindings)}
        return sorted(dict.fromkeys([*ends, *self.narrow.values()]), key=lambda v: order.get(v, -1))

    def _independent_of_inputs(self) -> set[Var]:
        fixed = set[Var]()
        for var, binding in self._bindings.items():
            expr = binding.expr
            is_pure = isinstance(expr, Constant | Apply) and not draws(expr)
            if is_pure and fixed.issuperset(expr.operands):
                fixed.add(var)
        return fixed

    def _array(self, var: Var) -> Any:
        """The value of a fixed variable. Folding leaves some as calls, such as widened weights."""
        expr = self._bindings[var].expr
        if isinstance(expr, Constant):
            return expr.value
        assert isinstance(expr, Apply)
        return expr.op.evaluate(np, *map(self._array, expr.args))

    def _sole_user(self, var: Var) -> Binding | None:
        return self._users.get(var) if self._uses[var] == 1 else None

    def _layer_from(self, binding: Binding) -> Layer | None:
        call = _float_call(binding)
        if call is None or type(call.op) not in PRODUCTS or binding.span is None:
            return None
        op, (data, weight) = call.op, call.args
        assert isinstance(op, PRODUCTS)
        if weight not in self._fixed or data.tensor.dtype is not DType.FLOAT32:
            return None
        if (found := _by_channel(op, self._array(weight), binding.var.tensor)) is None:
            return None
        weights, axis = found
        gain, bias = np.ones(len(weights)), np.zeros(len(weights))
        layer = Layer(op, data, weights, gain, bias, axis, binding.var, [binding.span])
        while not layer.clamp and (user := self._sole_user(layer.result)):
            if not self._absorb(layer, user):
                break
            layer.result = user.var
            layer.spans += [user.span] if user.span else []
        return layer

    def _absorb(self, layer: Layer, user: Binding) -> bool:
        """Fold the only user of a layer's result into the layer, if it is of a kind for that."""
        call = _float_call(user)
        if call is None or user.var.type != layer.result.type:
            return False
        kind = type(call.op)
        if kind in CLAMPS and not self._keep.selects(call.op.name):
            layer.clamp = call.op
            return True
        if (vector := self._channel_operand(layer, call)) is None:
            return False
        if kind in (Add, BiasAdd, Subtract):
            layer.bias = layer.bias + (-vector if kind is Subtract else vector)
        elif kind is Multiply or vector.all():
            factor = vector if kind is Multiply else 1 / vector
            layer.gain, layer.bias = layer.gain * factor, layer.bias * factor
        else:
            return False
        return True

    def _channel_operand(self, layer: Layer, call: Apply) -> NDArray[Any] | None:
        """What arithmetic applies to the layer's result, if that is finite and by channel."""
        kind, rank = type(call.op), layer.result.tensor.rank
        if kind not in (Add, BiasAdd, Subtract, Multiply, Divide):
            return None
        is_swapped = kind in (Add, Multiply) and call.args[1] is layer.result
        if (operand := call.args[0 if is_swapped else 1]) not in self._fixed:
            return None
        array = self._array(operand)
        array = along(array, call.op.axis, rank) if isinstance(call.op, BiasAdd) else array
        length = ((1,) * (rank - array.ndim) + array.shape)[layer.axis]
        fits = array.size == length and np.isfinite(array).all()
        return array.reshape(-1).astype("float64") if fits else None

    def _links(self) -> Iterator[tuple[Var, Vars]]:
        """An operator is a link if it follows a layer, and quantizes no value of its own."""
        integer, quantized = set(self.layers), {layer.data for layer in self.layers.values()}
        for var, binding in self._bindings.items():
            if (call := _float_call(binding)) is None or var in self.layers:
                continue
            operands = self._data_operands(call)
            if integer.isdisjoint(operands) or not set(operands) - integer <= quantized:
                continue
            if not self._keep.selects(call.op.name, [binding.span]):
                integer.add(var)
                yield var, operands

    def _data_operands(self, call: Apply) -> Vars:
        op, kind = call.op, type(call.op)
        if kind is Concatenate:
            packed = self._bindings.get(call.args[0])
            return packed.expr.args if packed and isinstance(packed.expr, Tuple) else ()
        reshapes = op.movement is Movement.RESHAPE and not isinstance(op, Annotation)
        if reshapes or kind in CLAMPS or kind in _SELECTING:
            return call.args[:1]
        return call.args if kind is Add else ()

    def _narrow_values(self) -> dict[Var, Var]:
        """A value with one user takes that user's range if it can, and so is rounded only once."""
        wanted = {layer.data for layer in self.layers.values()}
        narrow: dict[Var, Var] = {}
        inherited: dict[Var, Var] = {}
        for var, binding in reversed(self._bindings.items()):
            if var not in wanted or not (var in self.layers or var in self.links):
                continue
            narrow[var], operands = inherited.get(var, var), self.links.get(var, ())
            wanted.update(operands)
            call = binding.expr
            assert isinstance(call, Apply)
            if type(call.op) is not Add and self._uses[call.args[0]] == 1:
                heirs = [arg for arg in operands if self._uses[arg] == 1]
                inherited |= dict.fromkeys(heirs, narrow[var])
                if type(call.op) in CLAMPS or var in self.clamped_early:
                    self.clamped_early.update(heirs)
        return narrow


def _float_call(binding: Binding) -> Apply | None:
    """The call behind a float32 tensor, unless an annotation ties it to a device or a size."""
    var, call = binding.var, binding.expr
    if not (isinstance(call, Apply) and isinstance(var.type, TensorType)):
        return None
    if var.type.dtype is not DType.FLOAT32 or var.device is not None:
        return None
    inferred = call.op.result_type(*[arg.type for arg in call.args]) if var.name else var.type
    return None if says_more(var.type, inferred) else call


def _by_channel(
    op: Conv2d | Dense | Matmul, weights: NDArray[Any], result: TensorType
) -> tuple[NDArray[Any], int] | None:
    """The weights with their output channels first, and the axis of those in the result."""
    if not weights.size:
        return None
    if not isinstance(op, Conv2d):
        return weights if op.transposes()[1] else weights.T, result.rank - 1
    _, kernel, out = op.layouts()
    axis = out.permutation[1]
    if any(layout.is_split for layout in op.layouts()):
        return None
    if not isinstance(channels := result.shape[axis], int):
        return None
    # A depthwise convolution may hold a multiplier of its channels on the I axis.
    weights = kernel.to_canonical(weights)
    return weights.reshape(channels, -1, *weights.shape[2:]), axis
