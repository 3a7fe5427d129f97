"""Instances of templates: the definition of an operator, or a replacement, typed for one call."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from relaylite.checker.declarations import counted
from relaylite.checker.sizes import SizeConflictError, rename, sizes_at_call
from relaylite.checker.terms import substitute
from relaylite.errors import Diagnostic, Error, Span, did_you_mean
from relaylite.ir.attributes import Value, show
from relaylite.ir.dtypes import DType
from relaylite.ir.nodes import (
    Alias,
    Apply,
    Binding,
    Block,
    Constant,
    Function,
    Library,
    Program,
    Var,
)
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.refinement import fits, sharpened
from relaylite.ir.rewrite import clone
from relaylite.ir.traversal import callees_of, count_uses, map_blocks, walk
from relaylite.ir.types import (
    UNKNOWN,
    TensorType,
    TupleType,
    Type,
    is_plain,
    leaves,
    tensors_in,
    type_of,
)
from relaylite.limits import MAX_DEFINITION_DEPTH, MAX_EXPANDED_BINDINGS
from relaylite.ops.foreign import Defined, Sketch
from relaylite.ops.registry import operators

# It is `check_program`, which comes back here for the calls that it meets.
Check: TypeAlias = Callable[[Program], Program]
_Active: TypeAlias = tuple[tuple[Library, str], ...]  # the definitions that are being expanded
_NOTHING = Program({})


class Instance(NamedTuple):
    """A checked function of the call's operands, with the other templates that it calls."""

    function: Function
    helpers: Program

    @property
    def type(self) -> Type:
        return sharpened(self.function.body.result.type, self.function.result_type)


def instance_of(op: Defined, types: Sequence[Type], check: Check) -> Instance:
    """OperandError, with its places in the definition, if that does not take these operands."""
    library, key = op.library, (op.called, repr(op.written), tuple(types))
    if key not in library.found:
        try:
            _extent(library, op.called, ())
            library.found[key] = _first_to_check(op, types, check)
        except Error as error:
            library.found[key] = error.diagnostics
    if not isinstance(found := library.found[key], Instance):
        raise OperandError("", found[0].message, *found[1:])
    if not (op.is_settled or fits(op.result, found.type)):
        problem = f"its `ty=` comment says {op.result}, but its definition gives {found.type}"
        here = f"@{op.called} gives {found.type} for that call, and not {op.result}"
        raise OperandError("", problem, Diagnostic(here, found.function.span))
    return found


def _at_both_places(problem: str, here: str, span: Span | None) -> Error:
    return Error([Diagnostic(problem), Diagnostic(here, span)])


def _first_to_check(op: Defined, types: Sequence[Type], check: Check) -> Instance:
    """Text gives an attribute no dtype but float32 or int32, so that of the data is tried too."""
    if not is_plain(operands := TupleType(tuple(types))):
        raise Error(f"expected tensors and tuples of them, found {operands}")
    constants, faults = constants_for(op, len(types)), []
    data = next((tensor.dtype for tensor in tensors_in(operands)), None)
    for dtypes in [(), (data,), (data, data)] if constants else [()]:
        try:
            constants = constants_for(op, len(types), *dtypes) if dtypes else constants
            return instantiated(op.library, op.called, types, check, constants)
        except Error as error:
            faults.append(error.diagnostics)
    first, *others = faults[0]
    problem = f"its definition does not take {operands}: {first.message}"
    raise Error([Diagnostic(problem), first, *others[-1:]])


def constants_for(
    op: Defined, count: int, floats: DType | None = None, wholes: DType | None = None
) -> dict[Var, Any]:
    """The arrays of the parameters that attributes fill, or None for one that is not used."""
    template = op.library.functions[op.called]
    uses = count_uses(template.body)
    return {
        param: _constant(param, value, floats, wholes) if uses[param] else None
        for param, value in _attributes_for(op, template, count, uses).items()
    }


def _attributes_for(
    op: Defined, template: Function, count: int, uses: Mapping[Var, int]
) -> dict[Var, Value]:
    """The parameters that attributes fill. The operands take the others, in order."""
    params, given = {param.name or "": param for param in template.params}, op.settings()
    here = f"@{op.called} takes {', '.join(f'%{name}' for name in params) or 'nothing'}"
    for name in given:
        if name not in params:
            hint = did_you_mean(name, params) or " (one that it does not use takes any value)"
            problem = f"{name}: its definition has no parameter of this name{hint}"
            raise _at_both_places(problem, here, template.span)
    left = [param for name, param in params.items() if name not in given]
    while len(left) > count and not uses[left[-1]]:
        given[left.pop().name or ""] = None  # an attribute that has no effect may be left out
    if len(left) != count:
        expected = f"{counted(len(left), 'operand')} ({', '.join(p.name or '' for p in left)})"
        raise _at_both_places(f"expected {expected}, found {count}", here, template.span)
    return {params[name]: value for name, value in given.items()}


def _constant(param: Var, value: Value, floats: DType | None, wholes: DType | None) -> Any:
    """An attribute as an array. A parameter's own type comes before the two dtypes."""
    numbers, declared = leaves(value), param.type
    if not all(isinstance(number, int | float) for number in numbers):
        problem = f"{param.name}: expected numbers, found {show(value)}"
        raise _at_both_places(problem, f"%{param.name} is used as a tensor", param.span)
    if isinstance(declared, TensorType):
        dtype = declared.dtype
    elif any(isinstance(number, float) for number in numbers):
        dtype = floats or DType.FLOAT32
    elif numbers and all(isinstance(number, bool) for number in numbers):
        dtype = DType.BOOL
    else:
        dtype = wholes or (DType.INT32 if all(abs(n) < 2**31 for n in numbers) else DType.INT64)
    with suppress(ValueError, OverflowError), np.errstate(all="ignore"):
        array = np.array(value, dtype.numpy)
        overflows = dtype.is_float and np.isinf(array).sum() > np.isinf(numbers).sum()
        if not overflows and (dtype.is_float or array.reshape(-1).tolist() == numbers):
            array.flags.writeable = False
            return array
    problem = f"{param.name}: {show(value)} is no tensor of {dtype}"
    raise _at_both_places(problem, f"%{param.name} is used as one", param.span)


def instantiated(
    library: Library,
    name: str,
    types: Sequence[Type],
    check: Check,
    constants: Mapping[Var, Any] | None = None,
    outside: Program = _NOTHING,
) -> Instance:
    """`types` are for the parameters that are not among the `constants`, where None is unused.

    The template may call functions from `outside`.
    """
    entry = _specialised(library.functions[name], types, constants or {})
    known = {**outside.functions, **library.functions}
    helpers = {other: known[other] for other in _reached(entry, known)}
    key = f"{name}'" if name in helpers else name
    whole = Program({key: entry, **helpers}, {**library.types, **outside.types})
    checked = check(map_blocks(whole, lambda block: _resolved(block, library)))
    function = checked.functions[key]
    if not is_plain(function.result_type):
        raise Error(f"expected a tensor or a tuple, found {function.result_type}", function.span)
    own = {other: checked.functions[other] for other in helpers if other in library.functions}
    return Instance(function, Program(own, library.types))


def with_entry(program: Program, entry: str) -> Program:
    """A pattern that is asked for as the entry becomes a function, whose types are inferred."""
    if entry not in program.patterns or (library := program.library) is None:
        return program
    names = [entry, *_reached(library.functions[entry], library.functions)]
    own = Program({name: library.functions[name] for name in names})
    own = map_blocks(own, lambda block: _resolved(block, library))
    patterns = tuple([name for name in program.patterns if name not in names])
    return replace(program, functions={**own.functions, **program.functions}, patterns=patterns)


def _specialised(template: Function, types: Sequence[Type], known: Mapping[Var, Any]) -> Function:
    generic, remaining = dict.fromkeys(template.type_params, UNKNOWN), iter(types)
    found = {
        param: next(remaining) if param not in known else _type_of_attribute(known[param])
        for param in template.params
    }
    try:
        sizes = sizes_at_call([param.type for param in found], list(found.values()))
    except SizeConflictError as error:
        raise Error(str(error), template.span) from None
    body = clone(template.body, copies := dict[Var, Var]())
    for var in copies.values():
        var.type = substitute(rename(var.type, sizes), generic)
    params, first = [], []
    for (param, type), var in zip(found.items(), body.params):
        if type == UNKNOWN:
            continue
        if not fits(var.type, type):
            raise Error(f"%{var.name}: expected {param.type}, found {type}", var.span)
        var.type, var.device = sharpened(type, var.type), None
        if param in known:
            first.append(Binding(var, Constant(known[param]), var.span))
            var.name = None
        elif var.type == type:
            params.append(var)
        else:  # the definition fixes a size that the call leaves to run time
            params.append(Var(var.name, type, span=var.span))
            first.append(Binding(var, Alias(params[-1]), var.span))
    result = substitute(rename(template.result_type, sizes), generic)
    body = Block(tuple(params), (*first, *body.bindings), body.result)
    return Function(body, result, span=template.span)


def _type_of_attribute(value: Any) -> Type:
    return UNKNOWN if value is None else type_of(value)


def _reached(root: Function, functions: Mapping[str, Function]) -> list[str]:
    """The globals that a function names, directly or not."""
    found, pending = dict[str, None](), [root]
    while pending:
        for name in sorted(callees_of(function := pending.pop()) - found.keys()):
            if name not in functions:
                problem = f"the definition of an operator cannot call @{name}"
                raise _at_both_places(problem, f"this calls @{name}", function.span)
            found[name] = None
            pending.append(functions[name])
    return list(found)


def _resolved(block: Block, library: Library) -> Block:
    def resolved(binding: Binding) -> Binding:
        if not (isinstance(call := binding.expr, Apply) and isinstance(call.op, Sketch)):
            return binding
        try:
            return replace(binding, expr=Apply(meaning_of(call.op, library), call.args))
        except OperandError as error:
            raise Error(f"{call.op.name}: {error}", binding.span) from None

    return Block(block.params, tuple(map(resolved, block.bindings)), block.result)


def meaning_of(op: Sketch, library: Library) -> Op:
    if op.called in operators():
        return operators()[op.called].from_attributes(op.settings())
    return Defined(called=op.called, written=op.written, result=op.result, library=library)


def _extent(library: Library, name: str, active: _Active) -> tuple[int, int]:
    """How many bindings a call becomes, and how deep its definitions nest; Error past a limit."""
    if name not in library.found:
        template, size, depth = library.functions[name], 0, 0
        active = (*active, (library, name))
        helpers = [library.functions[other] for other in _reached(template, library.functions)]
        for binding in (b for function in (template, *helpers) for b in walk(function.body)):
            inner = _inner_extent(binding, library, active)
            size, depth = size + inner[0], max(depth, inner[1] + 1)
            if size > MAX_EXPANDED_BINDINGS:
                problem = f"its definition expands to more than {MAX_EXPANDED_BINDINGS:,} values"
                raise _at_both_places(problem, f"@{name} passes that limit here", binding.span)
        library.found[name] = size, depth
    return library.found[name]  # type: ignore[no-any-return]


def _inner_extent(binding: Binding, library: Library, active: _Active) -> tuple[int, int]:
    op = binding.expr.op if isinstance(binding.expr, Apply) else None
    if not isinstance(op, Sketch | Defined) or op.called in operators():
        return 1, 0
    callee = op.library if isinstance(op, Defined) else library, op.called
    if callee in active:
        here = f"the definition of {op.called} comes back to it here"
        hint = f"; to recurse at run time, call @{op.called}"
        raise _at_both_places("its definition expands for ever", here + hint, binding.span)
    size, depth = _extent(*callee, active) if len(active) < MAX_DEFINITION_DEPTH else (0, 1)
    if len(active) + depth > MAX_DEFINITION_DEPTH:
        problem = f"its definition nests operators more than {MAX_DEFINITION_DEPTH} deep"
        raise _at_both_places(problem, f"{op.called} passes that limit", binding.span)
    return size + 1, depth
