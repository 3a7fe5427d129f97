"""Operators written in terms of others: expanding a call, and running what it expands to."""

import inspect
import typing
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from relaylite.ir.builder import Builder, Value
from relaylite.ir.nodes import Apply, Block, Constant, Project, Tuple, Var, Vars
from relaylite.ir.operator import ArrayModule, Op, OperandError
from relaylite.ir.types import TensorType, TupleType, Type, map_leaves, type_of

Decompose: TypeAlias = Callable[..., Any]


def has_decomposition(op: Op) -> bool:
    return type(op).decompose is not Op.decompose


def expand(builder: Builder, call: Apply) -> Block | None:
    """What may stand for a call, over its operands, or None. The builder's block is left alone."""
    if not has_decomposition(call.op):
        return None
    try:
        return _written(builder, type(call.op).decompose, call.op, call.args)
    except OperandError:
        return None  # a step on the way has too many axes, say, which the operator itself has not


def expand_alone(op: Op, types: Sequence[Type], constants: Sequence[Any]) -> Block | None:
    """`expand` for operands of these types, which are the block's parameters.

    `constants` has the array of each operand that is known, and None for the others.
    """
    params, builder = tuple([Var(None, type) for type in types]), Builder()
    builder.definitions = {p: Constant(x) for p, x in zip(params, constants) if x is not None}
    block = expand(builder, Apply(op, params))
    return None if block is None else Block(params, block.bindings, block.result)


def _written(builder: Builder, decompose: Decompose, op: Op, args: Vars) -> Block | None:
    with builder.nested() as bindings:
        value = decompose(op, builder, *map(builder.wrap, args))
        result = None if value is None else builder.var_of(value)
    return None if result is None else Block((), tuple(bindings), result)


def replay(
    block: Block, operands: Sequence[Any], apply: Callable[..., Any], constant: Callable[..., Any]
) -> Any:
    """The result of an expansion on tensors of any kind, given how to call and make those."""
    values = dict(zip(block.params, operands, strict=True))
    for binding in block.bindings:
        args = [values[var] for var in binding.expr.operands]
        match expr := binding.expr:
            case Apply():
                values[binding.var] = apply(expr.op, *args)
            case Constant():
                values[binding.var] = constant(expr.value)
            case Tuple():
                values[binding.var] = tuple(args)
            case Project():
                values[binding.var] = args[0][expr.index]
            case _:
                raise TypeError(f"a decomposition may not write {type(expr).__name__}")
    return values[block.result]


def define_by_decomposition(kind: type[Op]) -> None:
    """Derive `infer` and `compute` from a class's `decompose`, unless they are written with it."""
    decompose = kind.decompose  # a subclass inherits what is derived here, but not `decompose`
    if decompose is Op.decompose:
        return

    def lacks(method: str) -> bool:
        is_stale = "decompose" in vars(kind) and method not in vars(kind)
        return is_stale or getattr(kind, method) is getattr(Op, method)

    def block_for(op: Op, types: Sequence[Type]) -> Block:
        params = tuple([Var(None, type) for type in types])
        if (block := _written(Builder(), decompose, op, params)) is None:
            raise OperandError("", f"it is not defined for {TupleType(tuple(types))}")
        return Block(params, block.bindings, block.result)

    def infer(op: Op, *types: Type) -> Type:
        return block_for(op, types).result.type

    def compute(op: Op, xp: ArrayModule, *arrays: Any) -> Any:
        block = block_for(op, [type_of(array) for array in arrays])
        return map_leaves(xp.asarray, replay(block, arrays, partial(_evaluated, xp), lambda x: x))

    if lacks("infer"):
        infer.__signature__ = _as_type_rule(decompose)  # type: ignore[attr-defined]
        kind.infer = infer  # type: ignore[method-assign, assignment]
    if lacks("compute"):
        kind.compute = compute  # type: ignore[method-assign]
        kind.widen = False  # each step rounds, as it does once the call is expanded


def _evaluated(xp: ArrayModule, step: Op, *args: Any) -> Any:
    """Constants, and operands that came on the host, stay there for a step that reads them so."""
    on_host = step.host_operands
    return step.evaluate(
        xp, *[x if i in on_host else map_leaves(xp.asarray, x) for i, x in enumerate(args)]
    )


def _as_type_rule(decompose: Decompose) -> inspect.Signature:
    """The signature that `infer` would have, from which an operator's operands are read."""
    own, _, *operands = inspect.signature(decompose, eval_str=True).parameters.values()
    return inspect.Signature([own, *[p.replace(annotation=_type_for(p)) for p in operands]])


def _type_for(operand: inspect.Parameter) -> Any:
    optional, annotation = operand.default is None, operand.annotation
    if annotation is not operand.empty:
        annotation = typing.get_args(annotation)[0] if optional else annotation
    kind = TensorType if annotation in (Value, operand.empty) else TupleType
    return kind | None if optional else kind
