"""Moving what another compiler takes into global functions, in the form that TVM gives them."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import count

from relaylite.errors import warn
from relaylite.ir import nodes as ir
from relaylite.ir.nodes import Binding, Block, Function, Program, Var
from relaylite.ir.traversal import free_vars, uses
from relaylite.ir.types import TupleType, is_plain
from relaylite.ops.annotations import DeviceCopy, OnDevice
from relaylite.passes.base import Context, register
from relaylite.passes.dead_code import without_dead_code
from relaylite.passes.effects import effectful
from relaylite.passes.offloading.outline import Offloader, Outline, require_compiler
from relaylite.passes.offloading.regions import Node, waves_of
from relaylite.passes.options import operator_names
from relaylite.passes.placement.showing import shown_devices


@register("partition", "PartitionGraph")
def partition(program: Program, context: Context, *, compiler: str, ops: str = "") -> Program:
    """Move `ops`, and the compiler's composites and operators, into functions with `Compiler=`.

    It makes the fewest regions that have no cycle between them.
    """
    require_compiler(compiler, "partition")
    cutter = _Partitioner(
        program, context, compiler, operator_names(ops, program, "partition: ops")
    )
    functions = cutter.functions()
    if not (cutter.regions or any(f.attribute("Compiler") == compiler for f in functions.values())):
        warn(f"partition: nothing goes to {compiler}; give ops=, or run merge-composite first")
    # The patterns have done their work, and TVM reads no function that lacks its types.
    patterns = tuple([name for name in program.patterns if not cutter.is_own(name)])
    functions |= cutter.regions
    return without_dead_code(replace(cutter.program, functions=functions, patterns=patterns))


class _Partitioner(Offloader):
    def __init__(
        self, program: Program, context: Context, compiler: str, ops: frozenset[str]
    ) -> None:
        super().__init__(program, context, compiler)
        self.regions: dict[str, Function] = {}
        self._ops, self._numbers = ops, count()
        self._acting = effectful(self.program, (ir.RefRead, ir.RefWrite))
        self._devices = shown_devices(self.program)

    def offload(self, block: Block) -> None:
        nodes = self._nodes(block)
        waves: dict[Var, float] = dict(waves_of(nodes))
        if next(reversed(nodes), None) is block.result and nodes[block.result].place is None:
            waves[block.result] = math.inf  # a tail call has to stay last
        keys = {var: (waves[var], node.place) for var, node in nodes.items()}
        needed, parts = self._needed_outside(block, nodes, keys), defaultdict(list)
        for binding in block.bindings:
            parts[keys[binding.var]].append(binding)
        for wave, place in sorted(parts, key=lambda key: (key[0], key[1] is not None)):
            if place is not None:
                self._outline(parts[wave, place], needed)
                continue
            for binding in parts[wave, place]:
                if binding.var in needed or not self._is_copied(binding.var):
                    self.leave(binding)

    def _nodes(self, block: Block) -> dict[Var, Node]:
        nodes, effect = dict[Var, Node](), list[Var]()
        for binding in block.bindings:
            var, expr = binding.var, binding.expr
            source = nodes.get(expr.value) if isinstance(expr, ir.Project | ir.Alias) else None
            if source and source.place is not None and var not in self.pinned:
                nodes[var] = Node(expr.operands, source.place, follows=True)
            elif self._is_offloaded(binding):
                nodes[var] = Node(self._inputs(binding), self._devices.get(var, self.compiler))
            elif var in self._acting:
                nodes[var], effect = Node([*uses(binding), *effect], None), [var]
            else:
                nodes[var] = Node(uses(binding), None)
        return nodes

    def _is_offloaded(self, binding: Binding) -> bool:
        if (found := self._offer(binding)) is None:
            return False
        subject, reason = found
        if not reason:
            reason = self._obstacle(binding)
        if reason:
            self.context.explain(binding.span, f"{subject} stays on the host: {reason}")
        return not reason

    def _offer(self, binding: Binding) -> tuple[str, str] | None:
        """What a call is, and why the compiler does not take that, if it does not."""
        expr, compiler = binding.expr, self.compiler
        if isinstance(expr, ir.Apply):
            is_taken = expr.op.name in self._ops or self.is_own(expr.op.name)
            reason = f"it is not among the ops, nor in a composite of {compiler}"
            return expr.op.name, "" if is_taken else reason
        if not (isinstance(expr, ir.Call) and (callee := self._function_in(expr.callee))):
            return None
        if name := callee.attribute("Composite"):
            return str(name), "" if self.is_own(name) else f"it is no composite of {compiler}"
        if callee.is_primitive and not callee.attribute("Compiler"):
            return "a fused function", "it was fused before the program was partitioned"
        return None

    def _obstacle(self, binding: Binding) -> str:
        var, expr = binding.var, binding.expr
        moves = isinstance(expr, ir.Apply) and isinstance(expr.op, OnDevice | DeviceCopy)
        if var in self.pinned or moves:
            return "it is tied to a device"
        if var in self._acting:
            return "it has an effect, which has to keep its turn"
        is_plain_call = all(is_plain(value.type) for value in (var, *self._inputs(binding)))
        return "" if is_plain_call else "it takes or gives more than tensors"

    def _function_in(self, var: Var) -> Function | None:
        expr = self.originals[var].expr if var in self.originals else None
        if isinstance(expr, ir.Global):
            return self.program.functions[expr.name]
        return expr if isinstance(expr, Function) else None

    def _is_copied(self, var: Var) -> bool:
        """Whether each region that uses it has its own, and not a parameter for it."""
        expr = self.originals[var].expr if var in self.originals else None
        if isinstance(expr, Function):
            return bool(expr.attribute("Composite")) and not free_vars(expr.body)
        is_simple = isinstance(expr, ir.Constant | ir.Omitted | ir.Tuple | ir.Global)
        return is_simple and var not in self.pinned

    def _inputs(self, binding: Binding) -> list[Var]:
        """What an offloaded call takes from the rest of the block, through its tuples."""
        seen = dict.fromkeys(pending := list(binding.expr.operands))
        for var in pending:  # which grows
            if self._is_copied(var):
                fields = self.originals[var].expr.operands
                pending += [field for field in dict.fromkeys(fields) if field not in seen]
                seen.update(dict.fromkeys(fields))
        return [var for var in seen if not self._is_copied(var)]

    def _needed_outside(
        self, block: Block, nodes: dict[Var, Node], keys: dict[Var, tuple[float, Hashable]]
    ) -> set[Var]:
        """The values that the host uses, or another region than their own."""
        needed = {block.result}
        for binding in reversed(block.bindings):
            if (node := nodes[var := binding.var]).place is not None:
                needed.update(source for source in node.sources if keys.get(source) != keys[var])
            elif var in needed or not self._is_copied(var):
                needed.update(uses(binding))
        return needed

    def _outline(self, members: list[Binding], needed: set[Var]) -> None:
        outline, (name, stem) = Outline(), next(self._names())

        def inside(var: Var) -> Var:
            if var not in outline.inner and self._is_copied(var):
                binding = self.originals[var]
                outline.copy(binding, tuple(map(inside, binding.expr.operands)))
            elif var not in outline.inner:
                outline.inner[var] = outline.take(var, f"{stem}_i{len(outline.params)}")
            return outline.inner[var]

        for binding in members:
            outline.copy(binding, tuple(map(inside, binding.expr.operands)))
        outputs = [binding.var for binding in members if binding.var in needed]
        result, *others = fields = tuple(map(inside, outputs))
        if others:
            result = Var(None, TupleType(tuple([field.type for field in fields])))
            outline.bindings.append(Binding(result, ir.Tuple(fields), members[-1].span))
        marks = ("Compiler", self.compiler), ("Primitive", 1), ("Inline", 1)
        function = self.regions[name] = outline.function(result, (*marks, ("global_symbol", name)))
        whole = self.call(ir.Global(name), function, outline.args)
        for index, var in enumerate(outputs):
            self.replaced[var] = self.project(whole, index) if others else whole

    def _names(self) -> Iterator[tuple[str, str]]:
        """Free names for a region, each with the stem of its parameters' names."""
        compiler, owner = (
            re.sub(r"\W", "_", word, flags=re.ASCII) for word in (self.compiler, self.function_name)
        )
        for number in self._numbers:
            name = f"tvmgen_default_{compiler}_{owner}_{number}"
            if name not in self.program.functions:
                yield name, f"{compiler}_{number}"
