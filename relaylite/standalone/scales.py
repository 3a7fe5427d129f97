"""The scales and zero points of the inputs and results of @main, and of the values between.

`qnn` operators say what their operands and results stand for. What is said of a tensor travels
through the operators that keep the meaning of its codes: backwards to the inputs, then forwards to
the results. A wrong scale is worse than none, so any disagreement gives None.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from relaylite.ir.nodes import Alias, Apply, Constant, Function, Program, Project, Scale, Tuple, Var
from relaylite.ir.operator import Movement, Op
from relaylite.ir.traversal import walk
from relaylite.ir.types import TensorType, TupleType, Type, leaves
from relaylite.ops.annotations import Annotation
from relaylite.ops.pooling import Pool
from relaylite.ops.quantization import QnnDequantize, QnnQuantize, QnnRequantize, Quantized
from relaylite.ops.quantized_softmax import MicroSoftmax
from relaylite.ops.unary import Clip

__all__ = ["Scale", "scales_of", "scales_within"]

# Beside views and pools, these give codes that mean what those of their first operand do.
_KEEPING = {
    *("cast", "clip", "copy", "nn.relu", "max", "min", "mean", "take", "gather"),
    *("concatenate", "stack", "tile", "repeat", "nn.pad", "nn.mirror_pad", "layout_transform"),
    *("nn.depth_to_space", "nn.space_to_depth", "nn.batch_to_space_nd", "nn.space_to_batch_nd"),
    *("image.resize2d", "nn.upsampling", "dyn.reshape", "dyn.strided_slice"),
}
_LEAST, _MOST = float(np.finfo("float32").tiny), float(np.finfo("float32").max)
_UNSURE = math.nan  # equal to nothing, and so it outlasts whatever else is said


@dataclass(eq=False, slots=True)
class _Tensor:
    """What is known of a tensor. `scale` and `zero` are None until something is said of them."""

    type: TensorType
    bounds: tuple[float, float]
    constant: Any = None
    sources: list["_Tensor"] = field(default_factory=list)  # whose codes it holds
    scale: float | None = None
    zero: float | None = None

    def say(self, scale: float | None, zero: float | None) -> None:
        self.scale, self.zero = _agreed(self.scale, scale), _agreed(self.zero, zero)

    def number(self) -> float:
        """The one value of all the elements of a constant."""
        values = np.unique([] if self.constant is None else self.constant)
        return float(values[0]) if len(values) == 1 else _UNSURE

    def answer(self) -> Scale | None:
        if self.scale is None or self.zero is None or math.isnan(self.zero):
            return None
        is_usable = self.type.dtype.is_integer and _LEAST <= self.scale <= _MOST
        return Scale(float(np.float32(self.scale)), int(self.zero)) if is_usable else None


def scales_of(program: Program) -> tuple[list[Scale | None], list[Scale | None]]:
    """An entry for each tensor among the parameters of a checked @main, and for each of its result.

    An imported model has those of its file, unless its operators plainly go by another.
    """
    main, ends = program.function("main"), program.ends
    values, tensors = _traced(main)
    inputs = [(param.name, x) for param in main.params for x in leaves(values[param])]
    results = leaves(values[main.body.result])
    _tell_sources(tensors)
    shown = [tensor.answer() for _, tensor in inputs]
    for name, tensor in inputs:
        if ends and (declared := ends.inputs.get(name)):
            tensor.say(*declared)
    _ask_sources(tensors)
    if ends is None:
        return shown, [tensor.answer() for tensor in results]
    return (
        [_unrefuted(ends.inputs.get(name), found) for (name, _), found in zip(inputs, shown)],
        [_unrefuted(said, x.answer()) for said, x in zip(ends.results, results, strict=True)],
    )


def scales_within(program: Program) -> dict[Var, Scale]:
    """Those of a checked program's tensors of codes. A dequantized value has that of its codes."""
    found: dict[Var, Scale | None] = {}
    for function in program.functions.values():
        values, tensors = _traced(function)
        _tell_sources(tensors)
        _ask_sources(tensors)
        found |= {var: x.answer() for var, x in values.items() if isinstance(x, _Tensor)}
        for binding in walk(function.body):
            if isinstance(call := binding.expr, Apply) and isinstance(call.op, QnnDequantize):
                found[binding.var] = found[call.args[0]]
    return {var: scale for var, scale in found.items() if scale}


def _tell_sources(tensors: list[_Tensor]) -> None:
    for tensor in reversed(tensors):
        for source in tensor.sources:
            source.say(tensor.scale, tensor.zero)


def _ask_sources(tensors: list[_Tensor]) -> None:
    for tensor in tensors:
        if all(source.scale is not None for source in tensor.sources):
            for source in tensor.sources:
                tensor.say(source.scale, source.zero)


def _unrefuted(declared: Scale | None, shown: Scale | None) -> Scale | None:
    return declared if shown in (None, declared) else None


def _agreed(one: float | None, other: float | None) -> float | None:
    return other if one is None else one if other in (None, one) else _UNSURE


def _traced(function: Function) -> tuple[dict[Var, Any], list[_Tensor]]:
    """Each variable as nested tuples of tensors, and the results of operators, in order."""
    values = {param: _fresh(param.type) for param in function.params}
    tensors: list[_Tensor] = []
    for binding in walk(function.body):
        var, expr = binding.var, binding.expr
        values |= {param: _fresh(param.type) for block in expr.blocks for param in block.params}
        operands = tuple([values[operand] for operand in expr.operands])
        if isinstance(expr, Tuple):
            values[var] = operands
        elif isinstance(expr, Project):
            values[var] = operands[0][expr.index]
        elif isinstance(expr, Alias) or isinstance(getattr(expr, "op", None), Annotation):
            values[var] = operands[0]
        else:
            values[var] = result = _fresh(var.type)
            if isinstance(expr, Constant):
                result.constant = expr.value
            elif isinstance(expr, Apply):
                tensors += [_applied(expr.op, operands, tensor) for tensor in leaves(result)]
    return values, tensors


def _fresh(type: Type) -> Any:
    if isinstance(type, TensorType):
        return _Tensor(type, type.dtype.bounds if type.dtype.is_integer else (-math.inf, math.inf))
    return tuple(map(_fresh, type.fields)) if isinstance(type, TupleType) else ()


def _applied(op: Op, operands: tuple[Any, ...], result: _Tensor) -> _Tensor:
    if isinstance(op, Quantized):
        _read_roles(op, {role.name: leaves(x) for role, x in zip(op.operands(), operands)}, result)
    elif isinstance(op, MicroSoftmax):
        operands[0].say(float(np.float32(op.scale)), None)
        result.say(1 / 256, result.bounds[0])
    elif op.name in ("maximum", "minimum"):
        _keep(op, [x for x in operands if x.constant is None], result)
    elif op.name in _KEEPING or op.movement is not Movement.NONE or isinstance(op, Pool):
        _keep(op, leaves(operands[:1]), result)
    return result


def _keep(op: Op, sources: list[_Tensor], result: _Tensor) -> None:
    """Let the result hold the codes of the sources, unless a cast may wrap them."""
    if not sources or not all(x.type.dtype.is_integer for x in (result, *sources)):
        return
    low, high = min(x.bounds[0] for x in sources), max(x.bounds[1] for x in sources)
    if isinstance(op, Clip):
        low, high = (min(max(end, op.a_min), op.a_max) for end in (low, high))
    if result.bounds[0] <= low and high <= result.bounds[1]:
        result.sources, result.bounds = sources, (low, high)


def _read_roles(op: Op, named: dict[str, list[_Tensor]], result: _Tensor) -> None:
    """`x_scale` and `x_zero` are those of the operand `x`; bare names, those of the first one."""
    numbers = {n: [x.number() for x in named[n]] for n in named if "scale" in n or "zero" in n}
    # Importers write a scale of 1 where they want only the integer arithmetic of an operator.
    is_bare = isinstance(op, QnnRequantize) and numbers["out_scale"] == [1]
    is_bare |= numbers.get("data_scale") == numbers.get("weight_scale") == [1]
    first = [result] if isinstance(op, QnnQuantize) else next(iter(named.values()))
    owners = {**named, "": first, "out": [result]}
    for name in [name for name in numbers if "scale" in name]:
        scales, zeros = numbers[name], numbers[name.replace("scale", "zero")]
        for tensor, scale, zero in zip(owners[name.rpartition("_")[0]], scales, zeros):
            tensor.say(_UNSURE if is_bare else scale, zero)
