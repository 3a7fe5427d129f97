"""What a typed program says about devices, before anything is decided.

Every value has a place. Where the program hands a value to a user, a copy may usually go between
the two, and that is recorded as a `Use`. Elsewhere the two places are tied into one:

- for the result of `device_copy`, and of `on_device` with `constrain_result=True`;
- for functions, references and data types, which are never copied;
- inside a `Primitive` function, which is one kernel.

The checker looks for clashes among these ties, the planner decides the uses, and a finished plan
is one in which every use can be tied as well.
"""

from typing import NamedTuple

from relaylite.checker.places import (
    Domain,
    FunctionPlaces,
    Pin,
    Place,
    contradiction,
    domain_for,
    final_place,
    paired_places,
)
from relaylite.errors import Diagnostic, Span
from relaylite.ir.devices import Device
from relaylite.ir.nodes import (
    Apply,
    Binding,
    Block,
    Call,
    Constant,
    Expr,
    Function,
    Global,
    If,
    Match,
    Omitted,
    Program,
    RefRead,
    RefWrite,
    Var,
)
from relaylite.ir.types import TensorType, TupleType, Type
from relaylite.ops.annotations import DeviceCopy, OnDevice, Opaque


class Use(NamedTuple):
    """`value` is wanted at `place`, by a binding of `block` or else as that block's result."""

    value: Var
    place: Place
    block: Block
    user: Binding | None


def tied_positions(expr: Expr) -> list[int]:
    """The operands that have to be where the expression runs."""
    positions = range(len(expr.operands))
    if not isinstance(expr, Apply):
        return list(positions)
    op = expr.op
    if op.host_result:
        return []
    return [i for i in positions if i not in op.host_operands and i not in op.type_only_operands]


class Wiring:
    def __init__(self, program: Program) -> None:
        self.domains: dict[Var, Domain] = {}
        self.signatures: dict[Function, FunctionPlaces] = {}
        self.uses: list[Use] = []
        # For a binding and an operand's position, or a block and 0 for its result.
        self.use_at: dict[tuple[Binding | Block, int], Use] = {}
        # The value that an `on_device` hands on unchanged.
        self.origins: dict[Var, Var] = {}
        self.constants: dict[Var, Expr] = {}
        self.host_results: list[Binding] = []
        self.host_reads: list[Var] = []
        # Calls and branches in tail position, each with where its block's result goes.
        self.tails: list[tuple[Var, Domain]] = []
        self.pinned: list[Place] = []
        self.clashes: list[Diagnostic] = []

        self._firm: set[Var] = set()  # whose users are where they are
        self._loose: set[Var] = set()  # that may be copied to wherever they are said to be
        self._copyable: dict[int, bool | None] = {}
        self._block: Block
        self._function: Function
        self._globals = {name: self._signature(f) for name, f in program.functions.items()}
        for function in program.functions.values():
            self._function = function
            self._body(function)
        for function in self.signatures:
            self._check_result(function)

    def place(self, var: Var) -> Place:
        return final_place(self.domains[var]).root()

    def tie(self, a: Domain, b: Domain) -> None:
        for one, other in paired_places(a, b):
            if clash := one.clash(other.root().pins):
                self.clashes.append(contradiction(*clash))
            else:
                one.absorb(other)

    def pin(self, domain: Domain, device: Device | None, source: str, span: Span | None) -> None:
        if device is None:
            return
        place, pin = final_place(domain), Pin(device, source, span)
        if clash := place.clash((pin,)):
            self.clashes.append(contradiction(*clash))
        else:
            place.pin(pin)
            self.pinned.append(place)

    def _signature(self, function: Function) -> FunctionPlaces:
        params = tuple([self._define(param, domain_for(param.type)) for param in function.params])
        signature = FunctionPlaces(params, domain_for(function.result_type), function.is_primitive)
        self.pin(signature.result, function.result_device, "the function's result", function.span)
        self.signatures[function] = signature
        return signature

    def _define(self, var: Var, domain: Domain) -> Domain:
        self.domains[var] = domain
        if var.device is not None:
            self.pin(domain, var.device, f"the annotation of %{var.name}", var.span)
        return domain

    def _check_result(self, function: Function) -> None:
        """A result is copied to where its function leaves it, unless it is pinned elsewhere."""
        value = function.body.result
        if function.result_device is not None and value not in self._loose:
            pin = Pin(function.result_device, "the function's result", function.span)
            if self._is_copyable(value.type) and (clash := self.place(value).clash((pin,))):
                self.clashes.append(contradiction(*clash))

    def _body(self, function: Function) -> None:
        outer, self._function = self._function, function
        self._visit(function.body, self.signatures[function].result)
        self._function = outer

    def _visit(self, block: Block, result: Domain) -> None:
        for binding in block.bindings:
            self._block = block
            self._define(binding.var, self._expression(binding))
        self._block = block
        self._use(block.result, result, None, 0)
        if block.bindings and (last := block.bindings[-1]).var is block.result:
            callee = self.domains[last.expr.callee] if isinstance(last.expr, Call) else None
            is_kernel = isinstance(callee, FunctionPlaces) and callee.is_primitive
            if isinstance(last.expr, Call | If | Match) and not is_kernel:
                self.tails.append((last.var, result))

    def _expression(self, binding: Binding) -> Domain:
        match expr := binding.expr:
            case Apply(op=OnDevice() as op):
                return self._on_device(binding, op)
            case Apply(op=DeviceCopy() as op):
                self._require(binding, op.src_virtual_device, "the source of device_copy")
                self._firm.add(binding.var)
                target = Place()
                self.pin(target, op.dst_virtual_device, "the result of device_copy", binding.span)
                return target
            case Apply(op=Opaque(is_lowered=True)):  # sizes and shapes lie apart from their tensors
                return domain_for(binding.var.type)
            case Apply(op=op):
                self.host_reads += [arg for i, arg in enumerate(expr.args) if i in op.host_operands]
                if op.host_result:
                    self.host_results.append(binding)
            case Constant() | Omitted():
                self.constants[binding.var] = expr
                self._loose.add(binding.var)
            case Global():
                return self._globals[expr.name]
            case Function():
                signature = self.domains[binding.var] = self._signature(expr)
                self._body(expr)
                return signature
            case Call():
                return self._call(binding, expr)
            case If() | Match():
                return self._branches(binding, expr)
            case RefRead():
                return self.domains[expr.value]
            case RefWrite():
                self._use(expr.args[1], self.domains[expr.args[0]], binding, 1)
                return Place()
        domain = domain_for(binding.var.type)
        for position in tied_positions(expr):
            self._use(expr.operands[position], domain, binding, position)
        return domain

    def _call(self, binding: Binding, expr: Call) -> Domain:
        callee = self.domains[expr.callee]
        if isinstance(callee, Place):
            callee = FunctionPlaces((callee,) * len(expr.args), callee)
        for position, (arg, param) in enumerate(zip(expr.args, callee.params), 1):
            self._use(arg, param, binding, position)
        return callee.result

    def _branches(self, binding: Binding, expr: If | Match) -> Domain:
        """A condition is read from wherever it is. What a pattern takes apart stays in place."""
        if isinstance(expr, Match):
            subject = Place()
            self._use(expr.value, subject, binding, 0)
            for arm in expr.arms:
                for param in arm.params:
                    self._define(param, subject)
        joined = domain_for(binding.var.type)
        for block in expr.blocks:
            self._visit(block, joined)
        return joined

    def _on_device(self, binding: Binding, op: OnDevice) -> Domain:
        var, (value,) = binding.var, binding.expr.operands
        is_body = var is self._function.body.result
        is_fixed = op.constrain_result or is_body or var.name is not None
        if op.constrain_result or is_body:
            self._firm.add(var)
        if op.constrain_body:
            domain = self._require(binding, op.virtual_device, "on_device")
        elif is_fixed:
            domain = self._copy_of_operand(binding)
            self.pin(domain, op.virtual_device, "on_device", binding.span)
        else:
            domain = self.domains[value]
            if value in self.constants:
                domain = self._copy_of_operand(binding)
        if domain is self.domains[value] and var.type == value.type:
            self.origins[var] = self.origins.get(value, value)
        if not is_fixed:
            self._loose.add(var)
        return domain

    def _require(self, binding: Binding, device: Device, source: str) -> Domain:
        """Pin the only operand of a binding."""
        (value,) = binding.expr.operands
        domain = self._copy_of_operand(binding) if value in self._loose else self.domains[value]
        self.pin(domain, device, source, binding.span)
        return domain

    def _copy_of_operand(self, binding: Binding) -> Domain:
        domain = domain_for(binding.var.type)
        self._use(binding.expr.operands[0], domain, binding, 0)
        return domain

    def _use(self, value: Var, wanted: Domain, user: Binding | None, position: int) -> None:
        copyable = self._is_copyable(value.type)
        if copyable is None:
            return
        is_tied = value in self._firm or (self._function.is_primitive and value not in self._loose)
        if copyable and not is_tied and isinstance(wanted, Place):
            use = Use(self.origins.get(value, value), wanted, self._block, user)
            self.uses.append(use)
            self.use_at[user or self._block, position] = use
        else:
            self.tie(self.domains[value], wanted)

    def _is_copyable(self, type: Type) -> bool | None:
        """Whether the type is tensors and tuples alone. None if it is only empty tuples."""
        if not isinstance(type, TupleType):
            return isinstance(type, TensorType)
        if id(type) not in self._copyable:
            kinds = {self._is_copyable(field) for field in type.fields} - {None}
            self._copyable[id(type)] = all(kinds) if kinds else None
        return self._copyable[id(type)]
