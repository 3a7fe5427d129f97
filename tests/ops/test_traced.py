"""Common operators give formulas for traced sizes, under few guards and with no size pinned."""

import itertools

import numpy as np
import pytest

from relaylite.ir.guards import Tracer
from relaylite.ir.operator import OperandError, require_allocatable
from relaylite.ir.types import TupleType, format_shape, tensors_in
from relaylite.ops.specialise import DynamicOp
from relaylite.values.sizes import size_mismatch
from tests.ir.symbols import decisions, evaluated, passes, value_at
from tests.ops.contract import op, typed

END = 2**63 - 1


def traced(operator, text):
    """The result's shapes and the guards, for operands that are written in `a` and `b`.

    A tuple is the shape of floats, `ints(...)` that of integers, `parts(...)` a tuple of tensors,
    and `given(...)` an operand whose value is known.
    """
    tracer = Tracer()
    names = {"a": tracer.symbol("a", 12), "b": tracer.symbol("b", 8), "END": END, "ints": typed}
    names["given"] = lambda value: np.array(value, object)
    names["parts"] = lambda *shapes: TupleType(tuple(map(_type, shapes)))
    operands = evaluated(f"[{text}]", names)
    values = [x if isinstance(x, np.ndarray) else None for x in operands]
    types = list(map(_type, operands))
    result = operator.refine(operator.result_type(*types), values)
    if isinstance(operator, DynamicOp):
        static = operator.specialise(*[values[i] for i in operator.host_operands])
        result = static.result_type(*operator.remaining(types))
    return " ".join(format_shape(t.shape) for t in tensors_in(result)), decisions(tracer)


def _type(operand):
    if isinstance(operand, np.ndarray):
        return typed(*operand.shape)
    return typed(*operand, dtype="float32") if isinstance(operand, tuple) else operand


@pytest.mark.parametrize(
    ("operator", "operands", "result", "guards"),
    [
        (op("add"), "(a, b, 8), (8,)", "(a, b, 8)", []),
        (op("add"), "(a, 1, b), (a + b, 1)", "(a, a + b, b)", []),
        (op("where"), "(b,), (a, b), ()", "(a, b)", []),
        (op("reshape", newshape=(-1, 4)), "(a, b, 8)", "(2 * a * b, 4)", []),
        (op("reshape", newshape=(0, -3)), "(a, b, 8)", "(a, 8 * b)", []),
        (op("reshape", newshape=(-4, -1, 3, -2)), "(a, b)", "((a // 3), 3, b)", None),
        (op("reshape_like"), "(a, b), (a * b,)", "(a * b)", []),
        (op("dyn.reshape"), "(a, b, 8), given([b, -1, 2])", "(b, 4 * a, 2)", []),
        (op("dyn.reshape"), "(a + b, 8), given([1, a + b, 8])", "(1, a + b, 8)", []),
        (op("nn.batch_flatten"), "(a, b, 3)", "(a, 3 * b)", []),
        (op("squeeze"), "(a, 1, b)", "(a, b)", []),
        (op("transpose"), "(a, b)", "(b, a)", []),
        (op("strided_slice", begin=1, end=-1), "(a,)", "(a - 2)", []),
        (op("strided_slice", begin=-1, end=END), "(a,)", "(1)", [f"a <= {END - 1}"]),
        (op("strided_slice", begin=0, end=(None,), strides=2), "(a,)", "(((a + 1) // 2))", []),
        (op("strided_slice", begin=-1, end=(None,), strides=-3), "(a,)", "(((a + 2) // 3))", []),
        (op("strided_slice", begin=1, end=-1, slice_mode="size"), "(a,)", "(a - 1)", []),
        (op("dyn.strided_slice"), "(a + b,), given([a]), given([a + b]), given([1])", "(b)", []),
        (op("dyn.strided_slice"), "(99,), given([0]), given([b]), given([1])", "(b)", ["b <= 99"]),
        (op("split", indices_or_sections=2), "(2 * a, b)", "(a, b) (a, b)", []),
        (op("split", indices_or_sections=(5,)), "(a,)", "(5) (a - 5)", ["a >= 5"]),
        (op("concatenate"), "parts((a, b), (b, b))", "(a + b, b)", []),
        (op("stack"), "parts((a,), (a,))", "(2, a)", []),
        (op("dyn.tile"), "(a, 2), given([b, b])", "(a * b, 2 * b)", []),
        (op("repeat", repeats=3), "(a, b)", "(3 * a * b)", []),
        (op("dyn.nn.pad"), "(a,), given([[b, 1]]), ()", "(a + b + 1)", []),
        (op("dyn.broadcast_to"), "(1, b), given([a, b])", "(a, b)", []),
        (op("dyn.full"), "(), given([a, a + b])", "(a, a + b)", []),
        (op("take", axis=0), "(a, 4), ints(b)", "(b, 4)", []),
        (op("gather", axis=1), "(a, 4), ints(a, b)", "(a, b)", []),
        (op("gather_nd"), "(a, b, 4), ints(2, b)", "(b, 4)", []),
        (op("nn.dense"), "(a, b), (4, b)", "(a, 4)", []),
        (op("nn.batch_matmul"), "(a, b, 4), (1, 4, a + b)", "(a, b, a + b)", []),
        (op("einsum", equation="ij,kj"), "parts((a, b), (b, b))", "(a, b)", []),
        (op("nn.conv1d", padding=1, strides=2), "(a, 3, 2 * b), (5, 3, 3)", "(a, 5, b)", []),
        (op("nn.conv1d_transpose", strides=2), "(a, 3, b), (3, 3, 2)", "(a, 3, 2 * b)", []),
        (op("nn.max_pool2d", pool_size=2), "(1, 3, a, b)", "(1, 3, a - 1, b - 1)", []),
        (op("nn.global_avg_pool2d"), "(a, 3, b, b)", "(a, 3, 1, 1)", []),
        (op("mean", axis=1), "(a, b)", "(a)", []),
        (op("argmax", axis=0), "(a, b)", "(b)", []),
        (op("nn.layer_norm"), "(a, b), (b,), (b,)", "(a, b)", []),
        (
            op("nn.attention"),
            "(1, b, 4, 8), (1, a, 2, 8), (1, a, 2, 8), (b, a)",
            "(1, b, 4, 8)",
            [],
        ),
        (op("dyn.image.resize2d"), "(1, 3, a, b), given([b, a]), given([])", "(1, 3, b, a)", []),
        (op("nn.upsampling", scale_h=2, scale_w=1), "(1, 3, a, b)", "(1, 3, 2 * a, b)", None),
        (op("arange", dtype="int64"), "given(a), given(a + b), given(1)", "(b)", []),
        (op("arange", dtype="int64"), "given(a), given(0), given(-2)", "(((a + 1) // 2))", []),
        (op("dyn.one_hot"), "ints(a), (), (), given(b)", "(a, b)", []),
        (op("dyn.topk", ret_type="values"), "(a,), given(b)", "(b)", ["a >= b"]),
        (op("shape_of"), "(a, 3)", "(2)", ["a <= 2147483647"]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_common_operators_pin_nothing(operator, operands, result, guards):
    shapes, found = traced(operator, operands)
    assert shapes == result
    assert guards is None or found == guards
    assert len(found) <= 1
    assert all(evaluated(guard, {"a": 24, "b": 16}) for guard in found)


@pytest.mark.parametrize("step", [-3, -1, 1, 2, END])
def test_a_traced_slice_keeps_what_a_range_does(step):
    slicing, bounds = op("strided_slice", begin=0, end=0), [None, -END, -6, -4, -1, 0, 2, 4, END]
    for start, stop, size in itertools.product(bounds, bounds, (0, 1, 4)):
        tracer = Tracer()
        kept = slicing.kept(slice(start, stop, step), tracer.symbol("n", size))
        for n in range(9):
            if passes(tracer, {"n": n}):
                first, stride, length = value_at(list(kept), {"n": n})
                assert range(first, first + stride * length, stride) == range(n)[start:stop:step]


def test_the_limit_on_memory_is_a_guard():
    tracer = Tracer()
    require_allocatable(typed(tracer.symbol("a", 4), 2**20))
    assert decisions(tracer) == ["a <= 16384"]
    with pytest.raises(OperandError, match="would take 128 GiB"):
        require_allocatable(typed(tracer.symbol("b", 2**15), 2**20))


def test_traced_sizes_are_held_to_a_type():
    tracer = Tracer()
    a, b, c = (tracer.symbol(name, 4) for name in "abc")
    assert size_mismatch(typed(a, b, c), typed("n", "n", 4), {}) is None
    assert decisions(tracer) == ["b == a", "c == 4"]
    assert size_mismatch(typed(a + 1), typed(a))
