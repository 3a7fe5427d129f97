"""Small sizes for the inputs whose types leave some open, such that the program accepts them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from relaylite.ir import nodes
from relaylite.ir.nodes import Binding, Function, Program, Var
from relaylite.ir.operator import OperandError
from relaylite.ir.refinement import contradicts, sharpened
from relaylite.ir.traversal import all_bindings, all_variables
from relaylite.ir.types import TensorType, TupleType, Type, tensors_in

DEFAULT_SIZE = 4
_USUAL_SIZES = (2, 3, 8, 16, 28, 32, 64, 128, 224, 256, 299)
_MOST_PROGRAM_SIZES = 32  # to try, of those that the program has elsewhere
_DEEPEST_CALL = 32

# A named size, or a `?` as the position of its tensor among all inputs and its axis.
_Open: TypeAlias = str | tuple[int, int]


class SizeFlow:
    """The type rules, run forwards from the entry's inputs through every call that always runs.

    What it cannot follow, such as a branch, keeps the type that the checker gave it.
    """

    def __init__(self, program: Program, entry: str) -> None:
        self._program, self._entry = program, program.functions[entry]
        self._definitions = {binding.var: binding.expr for binding in all_bindings(program)}
        self._results: dict[tuple[Function, tuple[Type, ...]], Type] = {}
        self._calling: set[Function] = set()
        self.types: dict[Var, Type] = {}

    def accepts(self, inputs: Sequence[TensorType]) -> bool:
        """`inputs` are the tensors in the entry's parameters, left to right."""
        self._results, self._calling, self.types = {}, set(), {}
        remaining = iter(inputs)
        try:
            self._call(self._entry, tuple(_refill(p.type, remaining) for p in self._entry.params))
        except OperandError:
            return False
        return True

    def type_of(self, var: Var) -> Type:
        return self.types.get(var, var.type)

    def _call(self, function: Function, args: tuple[Type, ...]) -> Type:
        if (function, args) not in self._results:
            self._calling.add(function)
            for param, arg in zip(function.params, args):
                self._bind(param, arg)
            for binding in function.body.bindings:
                self._bind(binding.var, self._infer(binding))
            self._calling.remove(function)
            self._results[function, args] = self.type_of(function.body.result)
        return self._results[function, args]

    def _bind(self, var: Var, found: Type) -> None:
        if contradicts(found, var.type) or _has_no_elements(found) > _has_no_elements(var.type):
            raise OperandError("", "these sizes do not fit")
        self.types[var] = sharpened(var.type, found)

    def _infer(self, binding: Binding) -> Type:
        operands = tuple(map(self.type_of, binding.expr.operands))
        match binding.expr:
            case nodes.Apply(op):
                return op.result_type(*operands)
            case nodes.Tuple():
                return TupleType(operands)
            case nodes.Project(index=index) if isinstance(operands[0], TupleType):
                return operands[0].fields[index]
            case nodes.Alias():
                return operands[0]
            case nodes.Call(callee) if len(self._calling) < _DEEPEST_CALL:
                function = function_behind(callee, self._definitions, self._program)
                if function and function not in self._calling:
                    return self._call(function, operands[1:])
        return binding.var.type


def function_behind(
    var: Var, definitions: Mapping[Var, nodes.Expr], program: Program
) -> Function | None:
    """The function that a variable always holds, if the text shows it."""
    while isinstance(expr := definitions.get(var), nodes.Alias):
        var = expr.value
    if isinstance(expr, nodes.Global):
        return program.functions[expr.name]
    return expr if isinstance(expr, Function) else None


def choose_sizes(
    program: Program, flow: SizeFlow, inputs: Sequence[TensorType]
) -> list[TensorType]:
    """`inputs` with a number for each open size. If none fits, the run will say what is wrong.

    Sizes are settled a few at a time while the later ones stay open, which no type rule objects to.
    """

    def sized(chosen: Mapping[_Open, int]) -> list[TensorType]:
        return [
            tensor.with_shape(
                dim if isinstance(dim, int) else chosen.get(dim or (position, axis), dim)
                for axis, dim in enumerate(tensor.shape)
            )
            for position, tensor in enumerate(inputs)
        ]

    pending = _groups(inputs)
    plain = sized({size: DEFAULT_SIZE for group in pending for size in group})
    if not pending or flow.accepts(plain) or not flow.accepts(inputs):
        return plain
    chosen: dict[_Open, int] = {}
    candidates = _candidates(program)
    while pending:
        group = pending.pop(0)
        trials = (chosen | dict.fromkeys(group, size) for size in candidates)
        if found := next((trial for trial in trials if flow.accepts(sized(trial))), None):
            chosen = found
        elif len(group) > 1:
            pending[:0] = [[size] for size in group]
        else:
            chosen[group[0]] = DEFAULT_SIZE
    return sized(chosen)


def _groups(inputs: Sequence[TensorType]) -> list[list[_Open]]:
    """The sizes to try together: those of one tensor, as for a square image, but not its first.

    First sizes come last. A batch seldom decides anything, and so it can stay small.
    """
    groups: defaultdict[tuple[bool, int], list[_Open]] = defaultdict(list)
    seen = set[_Open]()
    for position, tensor in enumerate(inputs):
        for axis, dim in enumerate(tensor.shape):
            if not isinstance(dim, int) and (size := dim or (position, axis)) not in seen:
                seen.add(size)
                groups[axis == 0, position].append(size)
    return [groups[key] for key in sorted(groups)]


def _candidates(program: Program) -> list[int]:
    """1 comes last, because it broadcasts against anything."""
    tensors = (tensor for var in all_variables(program) for tensor in tensors_in(var.type))
    own = {dim for tensor in tensors for dim in tensor.shape if isinstance(dim, int) and dim > 1}
    return [DEFAULT_SIZE, *sorted({*_USUAL_SIZES, *sorted(own)[:_MOST_PROGRAM_SIZES]}), 1]


def _refill(type: Type, tensors: Iterator[TensorType]) -> Type:
    if isinstance(type, TupleType):
        return TupleType(tuple(_refill(field, tensors) for field in type.fields))
    return next(tensors)


def _has_no_elements(type: Type) -> bool:
    return any(0 in tensor.shape for tensor in tensors_in(type))
