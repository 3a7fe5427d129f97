"""Device planning: a device for every value, and a `device_copy` for every transfer.

1. `checker.wiring` reads the program as a graph. Its nodes are *places*, sets of values that have
   to share a device; its edges are the uses at which a copy may go.
2. `planning.choice` gives each place a device. The first of these rules that applies decides:
   the program's own constraints; shape computations are on the host; heavy operators are on the
   default device; the rest goes where the fewest bytes cross (`planning.cut`), and to the default
   device on a tie. A function has one device for each parameter and one for its result, so
   closures and recursion are only more edges. Constants weigh nothing: a second device gets a
   constant of its own, which is uploaded once.
3. This module writes the result: a device on every parameter and result, and one copy of a value
   for each device that wants it (`planning.homes` says in which block). Every other value is
   then where its operands are, so `on_device` stays only where it still says something.

A program whose entry has devices on all parameters and on its result, and which lacks no copy,
is planned already. It keeps its plan whatever the default is, so the pass is idempotent and
leaves TVM's plans alone.
"""

from collections import defaultdict
from dataclasses import replace

from relaylite.checker.places import Domain
from relaylite.checker.wiring import Use, tied_positions
from relaylite.errors import Span
from relaylite.ir.devices import HOST, Device
from relaylite.ir.nodes import (
    Alias,
    Apply,
    Binding,
    Block,
    Call,
    Expr,
    Function,
    Program,
    Project,
    Tuple,
    Var,
)
from relaylite.ir.rewrite import Heirs
from relaylite.ir.traversal import map_functions
from relaylite.ir.types import FunctionType, Type, tensors_in
from relaylite.ops.annotations import DeviceCopy, OnDevice
from relaylite.passes.base import Context, register
from relaylite.passes.placement.choice import Placement


@register("plan-devices", "PlanDevices")
def plan_devices(program: Program, context: Context, *, default: Device = HOST) -> Program:
    """Give every value a device, and write each transfer as a device_copy."""
    writer = _Writer(Placement(program, context.entry, default), context)
    return map_functions(program, lambda f: writer.heirs.settled(writer.function(f)))


class _Writer:
    def __init__(self, placement: Placement, context: Context) -> None:
        self.placement = placement
        self.wiring = placement.wiring
        self.context = context
        self.renamed: dict[Var, Var] = {}
        self.heirs = Heirs()
        self.written: dict[Block, list[Binding]] = {}
        self.copies: dict[tuple[Var, int], Var] = {}
        # Values whose device a reader of the output can tell from a parameter or from a copy.
        self.anchored: set[Var] = set()
        self.spans: dict[Var, Span | None] = {}
        self.constant_labels: dict[Var, int] = {}
        self.users: dict[tuple[Var, int], list[Block]] = defaultdict(list)
        for use in self.wiring.uses:
            label = placement.label(use.place)
            if use.value in self.wiring.constants and use.value.device is None:
                self.constant_labels.setdefault(use.value, label)
            if label != self._label(use.value):
                self.users[use.value, label].append(use.block)

    def _label(self, value: Var) -> int:
        if value in self.constant_labels:
            return self.constant_labels[value]
        return self.placement.label(self.wiring.domains[value])

    def function(self, function: Function) -> Function:
        if function.is_primitive:  # like an operator, it runs where its operands are
            return replace(function, body=self._block(function.body))
        signature = self.wiring.signatures[function]
        for param, domain in zip(function.params, signature.params):
            device = self._annotation(param.type, domain, param.device)
            self.renamed[param] = replace(param, device=device)
            self.anchored.add(self.renamed[param])
        device = self._annotation(function.result_type, signature.result, function.result_device)
        return replace(function, body=self._block(function.body), result_device=device)

    def _annotation(self, type: Type, domain: Domain, written: Device | None) -> Device | None:
        """A function that is passed or returned has its devices where it is defined."""
        if isinstance(type, FunctionType):
            return written
        device = self.placement.device(self.placement.label(domain))
        return (written and written.join(device)) or device

    def _block(self, block: Block) -> Block:
        written = self.written[block] = []
        for binding in block.bindings:
            self._binding(binding, written)
        result = self._operand(block.result, block, 0)
        params = tuple([self.renamed.get(param, param) for param in block.params])
        return Block(params, tuple(written), result)

    def _binding(self, binding: Binding, written: list[Binding]) -> None:
        var, expr = binding.var, binding.expr
        self.spans[var] = binding.span
        operands = tuple([self._operand(v, binding, i) for i, v in enumerate(expr.operands)])
        if isinstance(expr, Function):
            expr = self.function(expr)
        else:
            expr = expr.rebuilt(operands, tuple([self._block(inner) for inner in expr.blocks]))
        if isinstance(expr, Apply):
            if (applied := self._application(binding, expr, written)) is None:
                self.renamed[var] = operands[0]
                self.heirs.hand_on(var, operands[0])
                return
            expr = applied
        if self._is_anchored(expr):
            self.anchored.add(var)
        written.append(Binding(var, expr, binding.span))

    def _application(self, binding: Binding, expr: Apply, written: list[Binding]) -> Apply | None:
        """The call with its devices filled in, or None if its operand can stand for it."""
        op, label = expr.op, self._label(binding.var)
        if isinstance(op, OnDevice):
            said = op.virtual_device if op.constrain_body or op.constrain_result else Device()
            device = said.join(self.placement.device(label)) or self.placement.device(label)
            is_known = expr.args[0] in self.anchored and said.scope is None and said.target is None
            if binding.var.name is None and (is_known or said == Device()):
                return None
            return Apply(OnDevice(virtual_device=device, constrain_result=True), expr.args)
        if isinstance(op, DeviceCopy):
            use = self.wiring.use_at.get((binding, 0))
            source = (
                self.placement.label(use.place) if use else self._label(binding.expr.operands[0])
            )
            return Apply(self._copy(source, label, op), expr.args)
        if op.host_result and label != self.placement.host:
            written.append(Binding(shape := Var(None, binding.var.type), expr, binding.span))
            src, dst = map(self.placement.device, (self.placement.host, label))
            why = self.placement.reason(self.wiring.place(binding.var))
            self.context.explain(binding.span, f"{op.name} is copied from {src} to {dst}: {why}")
            return Apply(self._copy(self.placement.host, label, DeviceCopy()), (shape,))
        return expr

    def _copy(self, source: int, target: int, said: DeviceCopy) -> DeviceCopy:
        src, dst = self.placement.device(source), self.placement.device(target)
        return DeviceCopy(
            src_virtual_device=said.src_virtual_device.join(src) or src,
            dst_virtual_device=said.dst_virtual_device.join(dst) or dst,
        )

    def _is_anchored(self, expr: Expr) -> bool:
        if isinstance(expr, Apply) and isinstance(expr.op, OnDevice | DeviceCopy):
            return True
        if isinstance(expr, Apply | Tuple | Project | Alias):
            return any(expr.operands[i] in self.anchored for i in tied_positions(expr))
        return False

    def _operand(self, var: Var, user: Binding | Block, position: int) -> Var:
        """What stands for a variable at one use: itself, or its copy on the user's device."""
        use = self.wiring.use_at.get((user, position))
        if use is None or (key := (use.value, self.placement.label(use.place))) not in self.users:
            return self.renamed.get(var, var)
        if key not in self.copies:
            self.copies[key] = self._write_copy(use, key[1])
        return self.copies[key]

    def _write_copy(self, use: Use, label: int) -> Var:
        value, copy = use.value, Var(None, use.value.type)
        span = use.user.span if use.user else self.spans.get(value) or value.span
        if value in self.wiring.constants:
            binding = Binding(copy, self.wiring.constants[value], self.spans[value])
        else:
            op = self._copy(self._label(value), label, DeviceCopy())
            binding = Binding(copy, Apply(op, (self.renamed.get(value, value),)), span)
            self.anchored.add(copy)
            if self.context.explaining:
                self.context.explain(span, self._reason(use, op))
        # If the home is an outer block, this lands before the binding that is being written there.
        self.written[self.placement.scopes.home(value, self.users[value, label])].append(binding)
        return copy

    def _reason(self, use: Use, op: DeviceCopy) -> str:
        value, span = use.value, self.spans.get(use.value)
        name = f"the value of line {span.line}" if span else "a value"
        sizes = [tensor.nbytes for tensor in tensors_in(value.type)]
        size = value.type if None in sizes else f"{sum(filter(None, sizes)):,} bytes"
        return (
            f"{f'%{value.name}' if value.name else name} ({size}) is copied from "
            f"{op.src_virtual_device} ({self.placement.reason(self.wiring.place(value))}) to "
            f"{op.dst_virtual_device} for {_describe(use.user)} "
            f"({self.placement.reason(use.place)})"
        )


def _describe(user: Binding | None) -> str:
    if user is None:
        return "the result"
    if isinstance(user.expr, Apply):
        return user.expr.op.name
    return {Call: "the call", Tuple: "the tuple"}.get(type(user.expr), "its user")
