"""Holds an operator's rules on traced sizes to what they say of numbers."""

import itertools

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.guards import Tracer
from relaylite.ir.operator import OperandError, require_allocatable
from relaylite.ir.types import TensorType, TupleType, tensors_in
from relaylite.ops.specialise import DynamicOp
from tests.ir.symbols import passes, value_at

_checked = set()


def assert_traces(operator, operands):
    """Wherever the guards hold, the rules answer as they did for traced sizes."""
    tracer, numbers = Tracer(), (f"s{i}" for i in itertools.count())
    case = _case(operator, operands, lambda size: tracer.symbol(next(numbers), size))
    if (key := (operator, repr(case), *tracer.example.values())) in _checked:
        return
    _checked.add(key)
    traced = _answers(operator, *case)
    assert passes(tracer, tracer.example)
    for values in _near(tracer.example):
        if passes(tracer, values):
            sizes = iter(values.values())
            plain = _answers(operator, *_case(operator, operands, lambda _, it=sizes: next(it)))
            assert value_at(traced, values) == plain, f"at {values}"


def _case(operator, operands, replace):
    """The operands' types, and the values that decide sizes, with each number replaced."""

    def typed(operand):
        if isinstance(operand, tuple):
            return TupleType(tuple(map(typed, operand)))
        return TensorType(tuple(map(replace, operand.shape)), DType.of(operand))

    types, values = [], []
    for i, operand in enumerate(operands):
        if not (operator.data_dependent and i in operator.host_operands):
            types.append(typed(operand))
            values.append(None)
            continue
        types.append(TensorType(operand.shape, DType.of(operand)))
        if DType.of(operand).is_integer:
            entries = [replace(n) if n >= 0 else -replace(-n) for n in operand.ravel().tolist()]
            operand = np.array(entries, object).reshape(operand.shape)
        values.append(operand)
    return types, values


def _answers(operator, types, values):
    """All that a planner asks, or "refused"."""
    try:
        result = operator.result_type(*types)
        if isinstance(operator, DynamicOp):
            static = operator.resolved(types[0], [values[i] for i in operator.host_operands])
            return _answers(static, operator.remaining(types), operator.remaining(values))
        require_allocatable(result := operator.refine(result, values))
    except OperandError:
        return "refused"
    tensors = tuple((tensor.shape, tensor.dtype) for tensor in tensors_in(result))
    return tensors, operator.identity_by_shape(*types)


def _near(example):
    """Other sizes: one changed alone, or with those that equal it, or all of them."""
    yield example
    sizes = {name: size for name, size in example.items() if size > 1}
    groups = {(name,) for name in sizes} | {tuple(sizes)}
    groups |= {tuple(name for name in sizes if sizes[name] == size) for size in sizes.values()}
    for group, (factor, more) in itertools.product(groups, [(1, -1), (1, 1), (3, 0), (2**31, 0)]):
        yield example | {name: sizes[name] * factor + more for name in group}
