"""Replacing the straight runs of a program by segments. What is left is its control flow."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from relaylite.interpreter.machine import Intrinsic
from relaylite.ir.nodes import (
    Alias,
    Apply,
    Binding,
    Block,
    Call,
    Constant,
    Function,
    Global,
    Program,
    Project,
    Tuple,
    Var,
)
from relaylite.ir.traversal import all_bindings, free_vars, map_functions, uses
from relaylite.ir.types import TupleType, is_plain, tensors_in
from relaylite.ops.annotations import Annotation, DeviceCopy
from relaylite.planning.groups import Kernel
from relaylite.runtime.backend import Backend
from relaylite.runtime.eager import EagerCall
from relaylite.runtime.segment import Segment

# Placing buffers takes time quadratic in a segment's length.
_MAX_KERNELS = 2000
# Arithmetic on shapes is done while planning, if its results have no more elements than this.
_MAX_KNOWN_ELEMENTS = 64


class _Run:
    """A segment while it is being gathered."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.members: list[tuple[Binding, Kernel]] = []
        self.known: set[Var] = set()


class Segmenter:
    def __init__(self, program: Program, backend_of: Callable[[Var], Backend]) -> None:
        self._backend_of = backend_of
        self._constants = {}
        self._fused = {}
        for binding in all_bindings(program):
            if isinstance(expr := binding.expr, Constant):
                self._constants[binding.var] = expr.value
            elif isinstance(expr, Function) and expr.is_primitive and not free_vars(expr.body):
                self._fused[binding.var] = expr
        self.segments: dict[Intrinsic, Segment] = {}
        self.program = map_functions(program, lambda f: replace(f, body=self._block(f.body)))

    def _block(self, block: Block) -> Block:
        bindings: list[Binding] = []
        needed = {block.result}
        for item in reversed(self._gather(block.bindings)):
            for binding in reversed(self._bindings_for(item, needed)):
                # Segments hold their own constants and fused functions.
                if binding.var in needed or not self._stands_alone(binding):
                    bindings.append(binding := self._with_segments(binding))
                    needed.update(uses(binding))
        return Block(block.params, tuple(reversed(bindings)), block.result)

    def _stands_alone(self, binding: Binding) -> bool:
        return isinstance(binding.expr, Constant | Global) or binding.var in self._fused

    def _with_segments(self, binding: Binding) -> Binding:
        expr = binding.expr
        if expr.blocks:
            blocks = tuple([self._block(inner) for inner in expr.blocks])
            return replace(binding, expr=expr.rebuilt(expr.operands, blocks))
        if isinstance(expr, Apply) and expr.op.data_dependent:
            call = EagerCall(expr.op, self._backend_of(binding.var).space, binding.span)
            return replace(binding, expr=Intrinsic(call.run, expr.args))
        return binding

    def _gather(self, bindings: Sequence[Binding]) -> list[Binding | _Run]:
        items: list[Binding | _Run] = []
        run = None
        for binding in bindings:
            if self._stands_alone(binding):
                items.insert(len(items) - (run is not None), binding)
                continue
            backend = self._backend_of(binding.var)
            if run and (run.backend is not backend or len(run.members) >= _MAX_KERNELS):
                run = None
            kernel = self._kernel(binding)
            if kernel is None or not self._can_plan(kernel, run.known if run else set()):
                items.append(binding)
                run = None
                continue
            if run is None:
                items.append(run := _Run(backend))
            run.members.append((binding, kernel))
            kernel.is_known = self._is_known(kernel, run.known)
            if kernel.is_known:
                run.known.add(kernel.var)
        return items

    def _kernel(self, binding: Binding) -> Kernel | None:
        expr = binding.expr
        if isinstance(expr, Call) and expr.callee in self._fused:
            kernel = Kernel.of_call(binding.var, expr, self._fused[expr.callee])
        else:
            kernel = Kernel.of_binding(binding)
        variables = [*kernel.args, *kernel.params, *(inner.var for inner in kernel.bindings)]
        if not all(is_plain(var.type) for var in variables):
            return None
        return kernel if all(map(self._is_plannable, kernel.bindings)) else None

    def _is_plannable(self, binding: Binding) -> bool:
        expr = binding.expr
        if not isinstance(expr, Apply):
            return isinstance(expr, Constant | Tuple | Project | Alias)
        if isinstance(expr.op, Annotation):
            stays = self._backend_of(binding.var) is self._backend_of(expr.args[0])
            return stays and not isinstance(expr.op, DeviceCopy)
        return bool(expr.op.host_operands) or not expr.op.data_dependent

    def _can_plan(self, kernel: Kernel, known: set[Var]) -> bool:
        """Whether every operand that is read on the host is known when the plan is made."""
        outer = dict(zip(kernel.params, kernel.args))
        on_host = [c.args[i] for _, c in kernel.calls() for i in c.op.host_operands]
        return all(
            outer.get(var, var) in known or outer.get(var, var) in self._constants
            for var in on_host
        )

    def _is_known(self, kernel: Kernel, known: set[Var]) -> bool:
        tensors = [tensor for inner in kernel.bindings for tensor in tensors_in(inner.var.type)]
        small = all(t.is_static and math.prod(t.sizes) <= _MAX_KNOWN_ELEMENTS for t in tensors)
        return small and all(var in known or var in self._constants for var in kernel.reads())

    def _bindings_for(self, item: Binding | _Run, needed: set[Var]) -> list[Binding]:
        if isinstance(item, Binding):
            return [item]
        kernels = [kernel for _, kernel in item.members]
        if not any(kernel.calls() for kernel in kernels):
            return [binding for binding, _ in item.members]
        outputs = [kernel.var for kernel in kernels if kernel.var in needed]
        segment = Segment(item.backend, kernels, outputs, self._constants)
        self.segments[intrinsic := Intrinsic(segment.run, segment.inputs)] = segment
        span = item.members[-1][0].span
        if len(outputs) == 1:
            return [Binding(outputs[0], intrinsic, span)]
        packed = Var(None, TupleType(tuple(var.type for var in outputs)))
        fields = [Binding(var, Project(packed, i), span) for i, var in enumerate(outputs)]
        return [Binding(packed, intrinsic, span), *fields]
