"""Running the operators that can bear it in float16 or bfloat16.

One forward sweep. Every value is held in whatever dtype its operator gave it, and each user asks
for the dtype that it wants; `precision.casts` makes each such conversion once, and folds those of
constants. An operator's declared class decides what it asks for (`precision.policy`):

- ALWAYS (convolutions and products) takes narrow operands, accumulates in `out_dtype`, and its
  result is stored narrow.
- NEVER takes its operands as they were.
- FOLLOW is narrow if one operand is narrow already, and each of the others is too or is a constant.

A constant that the narrow dtype cannot hold keeps any user wide. To know that, the sweep computes
every value that depends on constants alone. A square keeps its range if statistics may be taken of
it. Narrow values pass through lets, tuples, annotations, captures and branches that agree; at
calls, results, references and data types they have their old dtypes, so no signature changes.
"""

from dataclasses import replace
from typing import Literal

from relaylite.errors import Error
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import (
    Alias,
    Apply,
    Binding,
    Block,
    Expr,
    Function,
    Program,
    Project,
    Tuple,
    Var,
    Vars,
)
from relaylite.ir.operator import Op, OperandError, Precision
from relaylite.ir.rewrite import Heirs
from relaylite.ir.traversal import all_bindings, map_functions
from relaylite.ir.types import TensorType, TupleType, Type, tensors_in
from relaylite.ops.annotations import Annotation, OnDevice
from relaylite.ops.conversion import Cast, CastLike
from relaylite.ops.foreign import Foreign
from relaylite.passes.base import Context, register
from relaylite.passes.dead_code import without_dead_code
from relaylite.passes.options import operator_names
from relaylite.passes.precision.casts import Caster, with_dtypes
from relaylite.passes.precision.policy import Candidate, Policy, squares_for_statistics
from relaylite.passes.sweep import Sweep


@register("to-mixed-precision", "ToMixedPrecision")
def to_mixed_precision(
    program: Program,
    context: Context,
    *,
    dtype: Literal["float16", "bfloat16"] = "float16",
    out_dtype: Literal["float32", "float16", "bfloat16"] = "float32",
    keep: str = "",
) -> Program:
    """Run convolutions, products and what follows them in a 16-bit dtype, where that is safe."""
    if out_dtype not in ("float32", dtype):
        problem = f"expected float32 or {dtype} like dtype, found {out_dtype}"
        raise Error(f"to-mixed-precision: out_dtype: {problem}")
    policy = Policy(DType(dtype), operator_names(keep, program, "to-mixed-precision: keep"))
    program = Sweep().run(program)
    narrower = _Narrower(program, context, policy, DType(out_dtype))
    return without_dead_code(map_functions(program, narrower.definition))


def _is_wide(tensor: TensorType) -> bool:
    return tensor.dtype.is_float and not tensor.dtype.is_half


def _narrowed(type: Type, dtype: DType) -> Type:
    if isinstance(type, TupleType):
        return TupleType(tuple([_narrowed(field, dtype) for field in type.fields]))
    return type.with_dtype(dtype) if isinstance(type, TensorType) and _is_wide(type) else type


class _Narrower(Caster):
    def __init__(self, program: Program, context: Context, policy: Policy, sums: DType) -> None:
        super().__init__()
        self._context, self._policy, self._sums = context, policy, sums
        self._squares = squares_for_statistics(program, context.entry)
        self._held: dict[Var, Var] = {}
        self._heirs = Heirs()
        self._pins = {
            expr.args[0]: expr.op
            for expr in (binding.expr for binding in all_bindings(program))
            if isinstance(expr, Apply) and isinstance(expr.op, OnDevice) and expr.op.constrain_body
        }

    def function(self, function: Function) -> Function:
        bindings, result = self._block(function.body)
        return replace(function, body=self._finished(function.body, bindings, result, None))

    def definition(self, function: Function) -> Function:
        return self._heirs.settled(self.function(function))

    def _block(self, block: Block) -> tuple[list[Binding], Var]:
        bindings: list[Binding] = []
        with self.within(bindings, block.params):
            for binding in block.bindings:
                self.span = binding.span
                self._held[binding.var] = self._visit(binding)
        return bindings, self._held.get(block.result, block.result)

    def _finished(
        self, block: Block, bindings: list[Binding], result: Var, agreed: Type | None
    ) -> Block:
        with self.within(bindings):
            result = self.converted(result, agreed or block.result.type)
        return Block(block.params, tuple(bindings), result)

    def _visit(self, binding: Binding) -> Var:
        var, expr = binding.var, binding.expr
        held = tuple([self._held.get(operand, operand) for operand in expr.operands])
        match expr:
            case Function():
                return self.keep(replace(binding, expr=self.function(expr)))
            case Apply() if not isinstance(expr.op, Annotation | Foreign):
                return self._operator(binding, expr, held)
            case Alias() | Apply(op=Annotation()):
                return self._bind(binding, expr.rebuilt(held), held[0].type)
            case Tuple():
                return self._bind(binding, Tuple(held), TupleType(tuple(v.type for v in held)))
            case Project():
                return self._bind(
                    binding, expr.rebuilt(held), self.fields(held[0])[expr.index].type
                )
        operands = self._restored(held, expr.operands)
        if expr.blocks:
            return self._branches(binding, operands)
        return self._bind(binding, expr.rebuilt(operands), var.type)

    def _bind(self, binding: Binding, expr: Expr, dtypes: Type) -> Var:
        """Bind the expression under the binding's name, sizes and device."""
        var = replace(binding.var, type=with_dtypes(binding.var.type, dtypes))
        return self.keep(Binding(var, expr, binding.span))

    def _restored(self, held: Vars, originals: Vars) -> Vars:
        return tuple([self.converted(var, old.type) for var, old in zip(held, originals)])

    def _branches(self, binding: Binding, operands: Vars) -> Var:
        blocks = binding.expr.blocks
        built = [self._block(block) for block in blocks]
        types = {with_dtypes(binding.var.type, result.type) for _, result in built}
        agreed = types.pop() if len(types) == 1 else binding.var.type
        self.span = binding.span
        finished = tuple([self._finished(b, *pair, agreed) for b, pair in zip(blocks, built)])
        return self._bind(binding, binding.expr.rebuilt(operands, finished), agreed)

    def _operator(self, binding: Binding, expr: Apply, held: Vars) -> Var:
        op = expr.op
        if isinstance(op, Cast | CastLike):
            return self._written_cast(binding, held[0])
        operands = self._candidates(expr, held)
        if operands and not all(var in self.known for var in held):
            reason = self._policy.why_wide(op, operands)
            if reason is None and binding.var in self._squares:
                reason = "a square may overflow, and statistics may be taken of this one"
            if reason is None and (narrow := self._narrow(binding, expr, held)):
                return narrow
            reason = reason or f"it does not take {self._policy.dtype}"
            self._context.explain(binding.span, f"{op.name} stays wide: {reason}")
        return self._wide(binding, expr, held)

    def _written_cast(self, binding: Binding, data: Var) -> Var:
        var = binding.var
        if var.name is None and var not in self._pins and var.tensor.dtype.is_float:
            cast = self.converted(data, var.type)  # shared with the casts that we make
            self._heirs.hand_on(var, cast)
            return cast
        return self._bind(binding, Apply(Cast(dtype=var.tensor.dtype), (data,)), var.type)

    def _candidates(self, expr: Apply, held: Vars) -> list[Candidate]:
        found = []
        for position, (var, old) in enumerate(zip(held, expr.args)):
            if _may_narrow(expr.op, position):
                type_only = position in expr.op.type_only_operands
                found += [
                    Candidate(tensor.tensor.dtype.is_half, self.known.get(tensor), type_only)
                    for tensor, was in zip(self.tensors(var), tensors_in(old.type))
                    if _is_wide(was)
                ]
        return found

    def _wide(self, binding: Binding, expr: Apply, held: Vars) -> Var:
        call = self._call(expr.op, held, [arg.type for arg in expr.args])
        return self._bind(binding, call, binding.var.type)

    def _call(self, op: Op, held: Vars, wanted: list[Type]) -> Apply:
        """An operand of which only the type matters is converted only if the result's does."""
        if op.type_only_operands:
            lazy = [held[i].type if i in op.type_only_operands else t for i, t in enumerate(wanted)]
            wanted = lazy if op.result_type(*lazy) == op.result_type(*wanted) else wanted
        return Apply(op, tuple([self.converted(*pair) for pair in zip(held, wanted)]))

    def _narrow(self, binding: Binding, expr: Apply, held: Vars) -> Var | None:
        op, dtype = expr.op, self._policy.dtype
        accumulates = op.precision is Precision.ALWAYS and "out_dtype" in op.fields()
        if accumulates:
            op = op.replace(out_dtype=self._sums)
        wanted = [
            _narrowed(arg.type, dtype) if _may_narrow(op, position) else arg.type
            for position, arg in enumerate(expr.args)
        ]
        try:
            result = op.result_type(*wanted)
        except OperandError:
            return None
        value = self._bind(binding, self._call(op, held, wanted), result)
        if not accumulates:
            return value
        if (pin := self._pins.get(binding.var)) and self._sums is not dtype:
            value = self.apply(pin.replace(constrain_result=True), value)  # not only its cast
        return self.converted(value, _narrowed(binding.var.type, dtype))


def _may_narrow(op: Op, position: int) -> bool:
    return position not in op.wide_operands and position not in op.host_operands
