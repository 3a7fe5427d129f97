import itertools
import random

import numpy as np
import pytest

from relaylite.ir import sizes
from relaylite.ir.elements import can_follow, elements_of, follow
from relaylite.ir.guards import Tracer
from relaylite.ir.operator import OperandError
from relaylite.ir.sizes import Formula
from relaylite.ir.types import TupleType, leaves, map_leaves, type_of
from relaylite.ops.binary import Add
from tests.ir.symbols import decisions, passes, value_at
from tests.ops.contract import ints, op, ramp, typed

DTYPES = ["bool", "int32", "int64"]
BINARY = """add subtract multiply divide trunc_divide floor_divide mod trunc_mod floor_mod maximum
    minimum equal not_equal less less_equal greater greater_equal logical_and logical_or
    logical_xor"""
UNARY = "negative abs sign copy floor ceil trunc round logical_not"
REDUCING = ["sum", "prod", "max", "min", "all", "any"]
CASES = [
    *[(op(name), [(2, 1), (2,)]) for name in BINARY.split()],
    *[(op(name), [(3,)]) for name in UNARY.split()],
    *[(op("cast", dtype=dtype), [()]) for dtype in DTYPES],
    *[(op(name, axis=0), [shape]) for name in REDUCING for shape in [(2, 2), (0, 2)]],
    (op("sum", keepdims=True), [(2, 2)]),
    (op("prod"), [()]),
    (op("clip", a_min=-2.5, a_max=1e30), [(3,)]),
    (op("clip", a_min=5, a_max=3), [(3,)]),
    (op("where"), [(2,), (), (2, 1)]),
    (op("cast_like"), [(2,), (3,)]),
    (op("transpose"), [(2, 2)]),
    (op("repeat", repeats=2), [(2,)]),
    (op("split", indices_or_sections=(0, 1)), [(3,)]),
    (op("strided_slice", begin=-1, end=-9, strides=-2), [(3,)]),
]


def followed(operator, operands, elements):
    types = list(map(type_of, operands))
    result = operator.result_type(*types)
    assert can_follow(operator, types, result)
    return map_leaves(np.ndarray.tolist, follow(operator, elements, result))


def evaluated(operator, operands):
    with np.errstate(all="ignore"):
        return map_leaves(np.ndarray.tolist, operator.evaluate(np, *operands))


def drawn(rng, shape, dtype):
    low, high = typed(dtype=dtype).dtype.bounds
    edges = [0, 1] if dtype == "bool" else [low, low + 1, high, 2**31 - 1, 2**16, *range(-7, 8)]
    return ints(rng.choices(edges, k=int(np.prod(shape))), dtype).reshape(shape)


def shifted(array, size):
    """Elements that are those of the array where `size` is 5."""
    return (
        array.astype(object)
        if array.dtype == bool
        else elements_of(array.astype(object) + (size - 5))
    )


@pytest.mark.parametrize(("operator", "shapes"), CASES, ids=lambda x: getattr(x, "name", ""))
def test_results_are_those_of_the_operator(operator, shapes):
    rng, tried = random.Random(0), 0
    for dtype, _ in itertools.product(DTYPES, range(15)):
        operands = [drawn(rng, shape, dtype) for shape in shapes]
        try:
            expected = evaluated(operator, operands)
        except OperandError:
            continue
        tried += 1
        plain = followed(operator, operands, [x.astype(object) for x in operands])
        assert repr(plain) == repr(expected)  # repr tells True from 1
        tracer = Tracer()
        size = tracer.symbol("n", 5)
        traced = followed(operator, operands, [shifted(x, size) for x in operands])
        assert passes(tracer, {"n": 5})
        low, high = type_of(operands[0]).dtype.bounds
        for n in range(2, 9):
            others = [shifted(x, n) for x in operands]
            if passes(tracer, {"n": n}) and all(low <= e <= high for x in others for e in x.flat):
                expected = evaluated(operator, [x.astype(dtype) for x in others])
                assert repr(value_at(traced, {"n": n})) == repr(expected)
    assert tried


def test_arithmetic_on_sizes_is_guarded_only_to_the_range():
    tracer, scalar = Tracer(), typed(dtype="int64")
    size = elements_of(tracer.symbol("n", 7))
    for name, number in [("multiply", 6), ("add", 3), ("divide", 4), ("maximum", 1)]:
        size = follow(op(name), [size, elements_of(number)], scalar)
    assert str(follow(op("cast", dtype="int32"), [size], typed()).item()) == "((3 * n + 1) // 2)"
    assert all(" <= " in guard for guard in decisions(tracer))


def test_indices_are_pinned_and_checked():
    tracer, take = Tracer(), op("take", axis=0, mode="fast")
    data, index = elements_of([1, 2, tracer.symbol("n", 7)]), tracer.symbol("i", 2)
    assert str(follow(take, [data, elements_of(index)], typed()).item()) == "n"
    assert decisions(tracer) == ["i == 2"]
    with pytest.raises(OperandError):
        follow(take, [data, elements_of(3)], typed())


def test_a_tuple_is_joined():
    parts = (ramp(2), ramp(0), ramp(1))
    elements = tuple(part.astype(object) for part in leaves(parts))
    assert followed(op("concatenate"), [parts], [elements]) == [1, 2, 1]


class Unregistered(Add):
    pass


@pytest.mark.parametrize(
    ("operator", "operands", "result"),
    [
        (Unregistered(), [typed(), typed()], typed()),
        (op("power"), [typed(), typed()], typed()),
        (op("add"), [typed(65), typed()], typed(65)),
        (op("sum"), [typed("n")], typed()),
        (op("cast", dtype="int32"), [typed(dtype="float32")], typed()),
        (op("cast", dtype="uint8"), [typed()], typed(dtype="uint8")),
        (op("concatenate"), [TupleType((typed(1), typed(None)))], typed(None)),
    ],
)
def test_what_is_not_followed(operator, operands, result):
    assert not can_follow(operator, operands, result)


def test_an_operand_of_which_only_the_type_matters_may_be_anything():
    assert can_follow(op("cast_like"), [typed(), typed("n", dtype="bool")], typed(dtype="bool"))
    assert follow(op("cast_like"), [elements_of(2), None], typed(dtype="bool")).item() is True


def test_formulas_give_what_holds_for_any_size():
    n = Formula.of("n")
    operands = [elements_of([sizes.multiply(n, 4), n, None, 7]), elements_of(2)]
    assert follow(op("divide"), operands, typed(4)).tolist() == [sizes.add(n, n), None, None, 3]
    operands[1] = elements_of(0)
    found = follow(op("less"), operands, typed(4, dtype="bool"))
    assert found.tolist() == [False, False, None, False]
