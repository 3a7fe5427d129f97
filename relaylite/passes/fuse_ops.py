"""Grouping operators into kernels.

A group has one result, that of its last operator; every other value in it is used only inside
it. So a group can run where its last operator stood, and groups never form a cycle. Each block is
fused on its own, in four steps:

1. `fusion.graph` makes a graph of the operators, and marks those that must end a group: the value
   is needed outside, crosses a device, an annotation or a write, or feeds an operator that reads
   its operands from memory.
2. `fusion.diamonds` takes the operators with several users in order. Each is joined to its
   post-dominator, with all that lies between, if the patterns and the limits allow; otherwise it
   ends a group. What is left is a forest.
3. `fusion.trees` finds the partition of that forest with the fewest groups.
4. `fusion.outline` moves each group into a function.

Elementwise operators and reshapes go with anything. Besides them a group holds either one
convolution, product or pooling, whose result is not broadcast on its way out; or views and one
reduction, which comes last; or any injective operators.
"""

from collections import defaultdict
from dataclasses import replace

from relaylite.errors import Error
from relaylite.ir.nodes import Alias, Binding, Block, Function, Program, Project, Var
from relaylite.ir.traversal import all_bindings, free_vars, map_functions
from relaylite.passes.base import Context, register
from relaylite.passes.dead_code import without_dead_code
from relaylite.passes.fusion.diamonds import contract_diamonds
from relaylite.passes.fusion.graph import Boundary, Facts, Graph, Limits, Node
from relaylite.passes.fusion.outline import Outliner
from relaylite.passes.fusion.trees import partition_forest
from relaylite.passes.sweep import Sweep


@register("fuse-ops", "FuseOps")
def fuse_ops(
    program: Program, context: Context, *, max_ops: int = 256, max_args: int | None = None
) -> Program:
    """Group operators into the fewest Primitive functions, each of which runs as one kernel."""
    for name, limit in (("max_ops", max_ops), ("max_args", max_args)):
        if limit is not None and limit < 1:
            raise Error(f"fuse-ops: {name}: expected 1 or more, found {limit}")
    if any(isinstance(binding.expr, Alias | Project) for binding in all_bindings(program)):
        program = Sweep().run(program)
    program = without_dead_code(program)  # a dead user would hold a value outside its group
    fuser = _Fuser(program, context, Limits(max_ops, max_args))
    return map_functions(program, fuser.function)


class _Fuser:
    def __init__(self, program: Program, context: Context, limits: Limits) -> None:
        self._context, self._limits = context, limits
        self._facts = Facts(program)
        self._used: set[Var] = set()

    def function(self, function: Function) -> Function:
        if function.is_sealed:
            self._used.update(free_vars(function.body))
            return function
        return replace(function, body=self._block(function.body))

    def _block(self, block: Block) -> Block:
        graph = Graph(block, self._facts, self._limits)
        contract_diamonds(graph.nodes, self._limits)
        partition_forest(graph.nodes, self._limits)
        groups: defaultdict[Var, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            groups[node.root().binding.var].append(node)
            if node.joined is None and self._context.explaining:
                self._explain(node, groups[node.binding.var])
        # Going backwards shows which scalars, tuples and projections are still used out here.
        self._used.add(block.result)
        bindings: list[Binding] = []
        for binding in reversed(block.bindings):
            var = binding.var
            if var in groups:
                function, call = Outliner(graph).outline(groups[var])
                self._used.update(call.expr.operands)
                bindings += (call, function)
            elif var in self._used or var in self._facts.writes:
                bindings.append(self._nested(binding))
        return Block(block.params, tuple(reversed(bindings)), block.result)

    def _nested(self, binding: Binding) -> Binding:
        expr = binding.expr
        self._used.update(expr.operands)
        if isinstance(expr, Function):
            return replace(binding, expr=self.function(expr))
        if expr.blocks:
            blocks = tuple([self._block(inner) for inner in expr.blocks])
            return replace(binding, expr=expr.rebuilt(expr.operands, blocks))
        return binding

    def _explain(self, node: Node, group: list[Node]) -> None:
        if node.boundary is None or (node.boundary[0] is Boundary.ESCAPES and not node.users):
            return  # no operator follows that it could have joined
        reason, user = node.boundary
        line = f"a group ends at {node.op.name}: {reason.value.format(user=user)}"
        self._context.explain(node.binding.span, line, "+".join(m.op.name for m in group))
