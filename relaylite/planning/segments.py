"""Cutting a fused program into segments, each of which one plan runs.

A segment is a run of groups, branches and loops on one device, whose sizes all follow from those
of its inputs. What is left between segments is for the interpreter: calls, data types,
references, copies between devices, and sizes that depend on data.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace

from relaylite.ir import elements
from relaylite.ir.nodes import (
    Alias,
    Apply,
    Binding,
    Block,
    Call,
    Constant,
    Expr,
    Function,
    If,
    Program,
    Project,
    Tuple,
    Var,
    Vars,
)
from relaylite.ir.operator import Op
from relaylite.ir.refinement import says_more
from relaylite.ir.traversal import all_bindings, free_vars, map_functions, uses
from relaylite.ir.types import TensorType, TupleType, Type, is_plain, tensors_in
from relaylite.ops.annotations import Annotation, DeviceCopy
from relaylite.ops.constructors import Measure
from relaylite.ops.lowered import Append
from relaylite.ops.specialise import DynamicOp
from relaylite.passes.effects import may_draw
from relaylite.planning.catalog import Catalog, Recursion
from relaylite.planning.groups import Group
from relaylite.planning.target import Target

# Arithmetic on shapes is done while planning, if its results have no more elements than this.
_MAX_KNOWN_ELEMENTS = 64
_MAX_NESTING = 12  # of branches and loops in one plan


@dataclass(eq=False, slots=True)
class Segment(Expr):
    """Its value is that of its one output, or the tuple of several.

    `known` are the groups that follow from shapes and constants. Those that are `borrowed` from
    earlier segments are worked out again, before the `bindings`. With `in_chunks`, the one binding
    starts a loop that collects for as long as its data says, and the value is the arguments with
    which that loop takes no more turns.
    """

    target: Target
    bindings: list[Binding] = field(default_factory=list)
    known: set[Var] = field(default_factory=set)
    borrowed: list[Binding] = field(default_factory=list)
    args: Vars = ()
    inputs: Vars = ()  # what its bindings call the `args`
    outputs: Vars = ()
    in_chunks: bool = False

    @property
    def operands(self) -> Vars:
        return self.args


class Segmenter:
    def __init__(self, program: Program, target_of: Callable[[Var], Target]) -> None:
        self.catalog, self._target_of = Catalog(program), target_of
        self._drawing = may_draw(program)
        self._for_host = self._read_on_host(program)
        self._plain: dict[int, bool] = {}  # by the identity of a type, which may be a long tuple
        self._known: dict[Var, Binding] = {}  # in any segment so far
        self._is_compiled = False  # then a group that was known has no kernel, and has to stay so
        self.program = map_functions(program, lambda f: replace(f, body=self._block(f.body)))

    def without(self, segment: Segment, refused: Var) -> Function:
        """A function of the segment's inputs, which leaves one branch or loop unplanned."""
        result = Var(None, TupleType(tuple(var.type for var in segment.outputs)))
        bindings = [*segment.bindings, Binding(result, Tuple(segment.outputs))]
        if len(segment.outputs) == 1:
            bindings, result = segment.bindings, segment.outputs[0]
        block = Block(segment.inputs, (*segment.borrowed, *bindings), result)
        while held := [self.catalog.alone[var] for var in free_vars(block)]:
            block = Block(block.params, _defined_early(held, block.bindings), result)
        apart = copy(self)  # for a function that sees nothing else of the program
        apart._known, apart._is_compiled = {}, True
        return Function(apart._block(block, refused))

    def _read_on_host(self, program: Program) -> set[Var]:
        """The values that decide sizes, and all that they are computed from."""
        found = set[Var]()
        for binding in reversed(list(all_bindings(program))):
            if binding.var in self.catalog.groups or isinstance(binding.expr, Apply):
                group = self.catalog.group_of(binding)
                found.update(group.reads() if binding.var in found else (), group.host_operands())
            elif binding.var in found:
                found.update(binding.expr.operands)
        return found

    def _block(self, block: Block, refused: Var | None = None) -> Block:
        bindings: list[Binding] = []
        needed = {block.result}
        for item in reversed(self._gather(block.bindings, refused)):
            for binding in reversed(self._bindings_for(item, needed)):
                if binding.var in needed or binding.var not in self.catalog.alone:
                    bindings.append(binding := self._with_segments(binding))
                    needed.update(uses(binding))
        return Block(block.params, tuple(reversed(bindings)), block.result)

    def _with_segments(self, binding: Binding) -> Binding:
        if not (expr := binding.expr).blocks:
            return binding
        blocks = tuple([self._block(inner) for inner in expr.blocks])
        return replace(binding, expr=expr.rebuilt(expr.operands, blocks))

    def _gather(self, bindings: Sequence[Binding], refused: Var | None) -> list[Binding | Segment]:
        items: list[Binding | Segment] = []
        early: list[Binding | Segment] = []  # what uses nothing, and so may go first
        segment = None
        for binding in bindings:
            if binding.var in self.catalog.alone:
                (items if binding.var in self.catalog.loops else early).append(binding)
                continue
            if segment is None or segment.target is not self._target_of(binding.var):
                segment = Segment(self._target_of(binding.var))
            if binding.var is refused or not self._admits(binding, segment, 0):
                items += [binding] if binding.var is refused else self._in_chunks(binding)
                segment = None
                continue
            if not segment.bindings:
                items.append(segment)
            segment.bindings.append(binding)
        return early + items

    def _admits(self, binding: Binding, segment: Segment, depth: int) -> bool:
        expr = binding.expr
        if binding.var in self.catalog.alone:
            return True
        if self._target_of(binding.var) is not segment.target or not self._is_plain(binding.var):
            return False
        if isinstance(expr, If):
            return self._admits_all([expr.condition], expr.blocks, segment, depth)
        if isinstance(expr, Call) and (loop := self.catalog.loops.get(expr.callee)):
            if expr in loop.calls:
                return expr.callee in segment.known and self._are_here(expr.args, segment)
            if loop.count:
                self._borrow([expr.args[loop.count.position], loop.count.bound], segment)
            is_sized = not loop.collected or is_counted(loop, expr, self.catalog, segment.known)
            return is_sized and self._admits_loop(expr, loop, segment, depth)
        group = self.catalog.group_of(binding)
        self._borrow(
            [var for var in group.reads() if self._is_compiled or var in self._for_host], segment
        )
        if not self._is_plannable(group) or not self._are_known(group.host_operands(), segment):
            return False
        if not depth and any(isinstance(call.op, Append) for _, call in group.calls):
            return False  # its loop is interpreted, which can make a value longer in place
        if self._is_known(group, segment):
            segment.known.add(group.var)
            self._known[group.var] = binding
            return True
        self._known.pop(group.var, None)  # as an attempt to plan a whole branch may have found it
        if group.choices is None and not self._is_compiled:
            group.choices = segment.target.choose(group.bindings, group.result)
        return True

    def _borrow(self, wanted: Sequence[Var], segment: Segment) -> None:
        """Without this, one size that depends on data would cut all that follows into pieces."""
        pending = [(var, False) for var in wanted]
        while pending:
            var, is_ready = pending.pop()
            if var in segment.known or (binding := self._known.get(var)) is None:
                continue
            if is_ready:
                segment.known.add(var)
                segment.borrowed.append(binding)
            else:
                reads = self.catalog.group_of(binding).reads()
                pending += [(var, True), *[(other, False) for other in reads]]

    def _admits_loop(self, call: Call, loop: Recursion, segment: Segment, depth: int) -> bool:
        segment.known.add(call.callee)  # which lets its calls of itself in
        ends = (*call.args, *loop.function.params)
        return self._admits_all(ends, loop.function.blocks, segment, depth)

    def _admits_all(
        self, operands: Sequence[Var], blocks: Sequence[Block], segment: Segment, depth: int
    ) -> bool:
        results = [block.result for block in blocks]
        if depth >= _MAX_NESTING or not self._are_here([*operands, *results], segment):
            return False
        return all(self._admits(b, segment, depth + 1) for block in blocks for b in block.bindings)

    def _are_here(self, variables: Sequence[Var], segment: Segment) -> bool:
        return all(self._is_plain(v) and self._target_of(v) is segment.target for v in variables)

    def _is_plain(self, var: Var) -> bool:
        if id(var.type) not in self._plain:
            self._plain[id(var.type)] = is_plain(var.type)
        return self._plain[id(var.type)]

    def _is_plannable(self, group: Group) -> bool:
        variables = [*group.args, *group.params, *(inner.var for inner in group.bindings)]
        return all(map(self._is_plain, variables)) and all(map(self._has_sizes, group.bindings))

    def _has_sizes(self, binding: Binding) -> bool:
        expr = binding.expr
        if not isinstance(expr, Apply):
            return isinstance(expr, Constant | Tuple | Project | Alias)
        if isinstance(expr.op, Annotation):
            stays = self._target_of(binding.var) is self._target_of(expr.args[0])
            return stays and not isinstance(expr.op, DeviceCopy)
        is_sized = isinstance(expr.op, DynamicOp) or type(expr.op).refine is not Op.refine
        return is_sized or not expr.op.data_dependent

    def _are_known(self, variables: Sequence[Var], segment: Segment) -> bool:
        return all(var in segment.known or var in self.catalog.constants for var in variables)

    def _is_known(self, group: Group, segment: Segment) -> bool:
        """Arithmetic that has no formula pins its sizes, so it is done only if a size needs it."""
        if group.var in self._drawing or not self._are_known(group.reads(), segment):
            return False
        if not all(_is_small(inner.var.type) for inner in group.bindings):
            return False
        return group.var in self._for_host or all(_is_followed(*pair) for pair in group.calls)

    def _in_chunks(self, binding: Binding) -> list[Binding | Segment]:
        """A collecting loop of unknown length. The interpreter is left only the way out of it."""
        segment, call = (
            Segment(self._target_of(binding.var), [binding], in_chunks=True),
            binding.expr,
        )
        if not (loop := self.catalog.loop_of(binding)) or not isinstance(call, Call):
            return [binding]
        if loop.form and any(inner.var in self._drawing for inner in loop.form.head):
            return [binding]  # the test that ends the loop would be made again, with another draw
        if not (loop.collected and self._admits_loop(call, loop, segment, 0)):
            return [binding]
        first, last = ([Var(None, param.type) for param in loop.function.params] for _ in range(2))
        segment.bindings = [replace(binding, expr=Call(call.callee, tuple(first)))]
        captured = [var for var in self._inputs_of(segment) if var not in first]
        segment.args, segment.inputs = (*call.args, *captured), (*first, *captured)
        packed = Var(None, TupleType(tuple(var.type for var in last)))
        fields = [Binding(var, Project(packed, i), binding.span) for i, var in enumerate(last)]
        again = replace(binding, expr=Call(call.callee, tuple(last)))
        return [Binding(packed, segment, binding.span), *fields, again]

    def _inputs_of(self, segment: Segment) -> Vars:
        return tuple(self.catalog.taken_by([*segment.borrowed, *segment.bindings]))

    def _bindings_for(self, item: Binding | Segment, needed: set[Var]) -> list[Binding]:
        if isinstance(item, Binding):
            return [item]
        if all(isinstance(b.expr, Tuple | Project | Alias) for b in item.bindings):
            return item.bindings
        item.args = item.inputs = self._inputs_of(item)
        item.outputs = outputs = tuple(b.var for b in item.bindings if b.var in needed)
        span = item.bindings[-1].span
        if len(outputs) == 1:
            return [Binding(outputs[0], item, span)]
        packed = Var(None, TupleType(tuple(var.type for var in outputs)))
        fields = [Binding(var, Project(packed, i), span) for i, var in enumerate(outputs)]
        return [Binding(packed, item, span), *fields]


def whole_segment(function: Function) -> Segment | None:
    """The segment that is all of a segmented function, if one is and it takes only tensors."""
    body = function.body
    if len(body.bindings) != 1 or body.bindings[0].var is not body.result:
        return None
    segment = body.bindings[0].expr
    if not isinstance(segment, Segment) or says_more(function.result_type, body.result.type):
        return None
    return segment if all(isinstance(var.type, TensorType) for var in segment.args) else None


def is_counted(loop: Recursion, call: Call, catalog: Catalog, known: set[Var]) -> bool:
    """Whether the number of a loop's turns follows from shapes and constants."""
    ends = (call.args[loop.count.position], loop.count.bound) if loop.count else ()
    return bool(ends) and all(var in known or var in catalog.constants for var in ends)


def _defined_early(held: Sequence[Binding], bindings: Sequence[Binding]) -> tuple[Binding, ...]:
    """The bindings, with each of `held` just before the first that uses it."""
    waiting, result = {binding.var: binding for binding in held}, list[Binding]()
    for binding in bindings:
        result += [*(waiting.pop(var) for var in uses(binding) if var in waiting), binding]
    return (*result, *waiting.values())


def _is_small(type: Type) -> bool:
    return all(
        (size := tensor.nbytes) is not None and size <= _MAX_KNOWN_ELEMENTS * tensor.dtype.size
        for tensor in tensors_in(type)
    )


def _is_followed(binding: Binding, call: Apply) -> bool:
    types = [arg.type for arg in call.args]
    return isinstance(call.op, Measure) or elements.can_follow(call.op, types, binding.var.type)
