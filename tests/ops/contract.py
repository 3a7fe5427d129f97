"""Calls an operator and holds it to what its class declares about itself."""

import itertools
import re

import numpy as np
import pytest

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Movement, OperandError
from relaylite.ir.types import TensorType, TupleType, leaves, tensors_in, type_of
from relaylite.ops.registry import operators
from tests.ops.tracing import assert_traces
from tests.support import assert_same

DTYPES = [dtype.numpy for dtype in DType]


def op(name, **attributes):
    return operators()[name].from_attributes(attributes)


def ramp(*shape, dtype="int32"):
    """1, 2, 3, ... in a shape."""
    return np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def ints(values, dtype="int32"):
    return np.array(values, dtype)


def floats(values, dtype="float32"):
    return np.array(values, dtype)


def typed(*shape, dtype="int32"):
    return TensorType(shape, DType(dtype))


def call(operator, *operands):
    """The result on read-only operands with odd strides, after checking the declarations."""
    operands = [_strided(operand) for operand in operands]
    types = [type_of(operand) for operand in operands]
    result = operator.evaluate(np, *operands)
    _assert_describes(operator.result_type(*types), result, exact=not operator.data_dependent)
    for opened in _with_one_size_open(TupleType(tuple(types))):
        try:
            inferred = operator.result_type(*opened.fields)
        except OperandError as error:
            if not re.search("open|static", str(error)):
                raise
        else:
            _assert_describes(inferred, result, exact=False, named=_named(opened, types))
    _assert_aliasing(operator, operands, result)
    assert_traces(operator, operands)
    if isinstance(result, np.ndarray) and operator.compute_into(
        out := np.empty_like(result), *operands
    ):
        assert_same(out, result)
    return result


def assert_gives(operator, operands, expected):
    assert_same(call(operator, *operands), expected)


def assert_moves_any_dtype(operator, reference, data, *others):
    """For an operator that copies elements of its first operand, as `reference` does."""
    for dtype in DTYPES:
        assert_gives(operator, [data.astype(dtype), *others], reference(data.astype(dtype)))


def assert_refuses(operator, operands, message):
    with pytest.raises(OperandError, match=re.escape(message)):
        operator.evaluate(np, *operands)
    assert_traces(operator, operands)


def _strided(value):
    if isinstance(value, tuple):
        return tuple(map(_strided, value))
    spaced = np.zeros((2, *value.shape[::-1], 2), value.dtype).T[1, ..., 1]
    spaced[...] = value
    spaced.flags.writeable = False
    return spaced


def _with_one_size_open(type):
    if isinstance(type, TensorType):
        for axis, dim in itertools.product(range(type.rank), (None, "n")):
            yield type.with_shape((*type.shape[:axis], dim, *type.shape[axis + 1 :]))
        return
    for i, field in enumerate(type.fields):
        for opened in _with_one_size_open(field):
            yield TupleType((*type.fields[:i], opened, *type.fields[i + 1 :]))


def _named(opened, types):
    """The size that "n" stands for."""
    pairs = zip(tensors_in(opened), tensors_in(TupleType(tuple(types))))
    return next((real.shape[t.shape.index("n")] for t, real in pairs if "n" in t.shape), None)


def _assert_describes(inferred, result, exact, named=None):
    assert isinstance(inferred, TupleType) == isinstance(result, tuple)
    for tensor, array in zip(tensors_in(inferred), leaves(result), strict=True):
        assert array.dtype == tensor.dtype.numpy
        for dim, size in zip(tensor.shape, array.shape, strict=True):
            assert (named if dim == "n" else dim) == size or (dim is None and not exact)


def _assert_aliasing(operator, operands, result):
    if operator.movement is Movement.VIEW:
        assert all(np.shares_memory(v, operands[0]) for v in leaves(result) if v.size)
    repeated = 0 if operator.movement is Movement.RESHAPE else None
    if repeated is None:
        repeated = operator.identity_by_shape(*map(type_of, operands))
    first = operands[0] if operands else None
    alike = isinstance(first, np.ndarray) and getattr(result, "size", None) == first.size
    if alike and operator.identity_by_value(*operands):
        repeated = 0
    if repeated is not None:
        assert_same(result.ravel(), leaves(tuple(operands))[repeated].ravel())
