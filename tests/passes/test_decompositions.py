"""An operator's decomposition means what its array code does, and may be all that defines it."""

import itertools
from collections.abc import Sequence

import numpy as np
import pytest

import relaylite
from relaylite.ir.builder import Builder, Value
from relaylite.ir.decomposition import expand, has_decomposition, replay
from relaylite.ir.nodes import Apply, Block, Var
from relaylite.ir.operator import Op, OperandError
from relaylite.ir.refinement import opened
from relaylite.ir.types import TupleType, leaves, type_of
from relaylite.ops.registry import operator, operators
from relaylite.ops.unary import Relu, Sigmoid
from relaylite.passes.base import Context
from tests.ops.contract import typed
from tests.passes import harness
from tests.recording import recorded_calls
from tests.support import LEVELS, assert_same, normal

X = normal(2, 4, 6, 2)
ARRAYS = {"x": X, "v": normal(4), "i": np.array([[2, -1], [0, 9]], "int32"), "k": np.int32(1)}
# With what NumPy says that each means.
CASES = {
    "stack((%x, -%x), axis=-2)": np.stack([X, -X], -2),
    "repeat(%x, repeats=3, axis=1)": np.repeat(X, 3, 1),
    "repeat(%x, repeats=2)": np.repeat(X, 2),
    'meshgrid((%v, 1f, -%v), indexing="xy").2': np.meshgrid(ARRAYS["v"], 1, -ARRAYS["v"])[2],
    'nn.depth_to_space(%x, block_size=2, mode="CRD")': (
        X.reshape(2, 1, 2, 2, 6, 2).transpose(0, 1, 4, 2, 5, 3).reshape(2, 1, 12, 4)
    ),
    'nn.space_to_depth(%x, block_size=2, layout="NHWC")': (
        X.reshape(2, 2, 2, 3, 2, 2).transpose(0, 1, 3, 2, 4, 5).reshape(2, 2, 3, 8)
    ),
    "nn.space_to_batch_nd(%x, block_shape=[2], paddings=[[0, 0]])": (
        np.concatenate([X[:, 0::2], X[:, 1::2]])
    ),
    "nn.batch_to_space_nd(%x, block_shape=[2], crops=[[1, 0]])": (
        np.stack(list(X), 1).reshape(1, 8, 6, 2)[:, 1:]
    ),
    'layout_transform(%x, src_layout="NCHW", dst_layout="NHWC")': X.transpose(0, 2, 3, 1),
    "collapse_sum_like(%x, 1f)": X.sum(dtype="float64").astype("float32"),
    "one_hot(%i, 5f, -1f, depth=3, axis=1)": (
        np.float32(np.where(ARRAYS["i"][:, None] == np.arange(3)[:, None], 5, -1))
    ),
    "trilu(%x, %k, upper=False)": np.tril(X, 1),
}


def program(expression, is_open=False):
    types = {name: type_of(array) for name, array in ARRAYS.items()}
    params = [f"%{name}: {opened(type) if is_open else type}" for name, type in types.items()]
    return f"def @main({', '.join(params)}) {{ {expression} }}"


def run(text, level):
    return relaylite.compile(relaylite.parse(text), opt_level=level)(**ARRAYS)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("expression", CASES)
def test_lowering_decomposes_at_any_size(expression, is_open):
    text = program(expression, is_open)
    lowered = harness.after(text, "lower.arithmetic")
    assert expression.partition("(")[0] not in harness.operators(lowered)
    assert_same(harness.executable(lowered)(**ARRAYS), np.asarray(CASES[expression]), 1e-6)
    assert_same(run(text, 2), np.asarray(CASES[expression]), 1e-6)


@pytest.mark.parametrize("is_open", [False, True])
def test_lowering_decomposes_inside_a_fused_function(is_open):
    x, k = (opened(type_of(X)) if is_open else type_of(X)), "int32"
    call = (
        f"%f = fn (%a: {x}, %b: {k}, Primitive=1) {{ trilu(tile(%a, reps=[2]), %b) }}; %f(%x, %k)"
    )
    assert_same(run(program(call.replace("%f", "%0"), is_open), 2), np.triu(np.tile(X, 2), 1))


@pytest.mark.parametrize(
    "expression",
    [
        "stack((%x, transpose(%x, axes=[0, 2, 1, 3])))",
        "nn.depth_to_space(%x, block_size=4)",
        "nn.space_to_depth(%x, block_size=3)",
        "nn.space_to_batch_nd(%x, block_shape=[2], paddings=[[1, 0]])",
        "nn.batch_to_space_nd(%x, block_shape=[3], crops=[[0, 0]])",
        "nn.batch_to_space_nd(%x, block_shape=[2], crops=[[5, 4]])",
        'layout_transform(%x, src_layout="NCH3c", dst_layout="NCH")',
        "collapse_sum_like(%x, zeros(shape=[1, 3]))",
        "one_hot(%i, %v, 0f, depth=4)",
        "trilu(%x, %i)",
        "nn.bias_add(%x, strided_slice(%v, begin=[0], end=[2]))",
    ],
)
@pytest.mark.parametrize("level", [0, 2])
def test_sizes_that_do_not_fit_stay_errors(expression, level):
    executable = relaylite.compile(relaylite.parse(program(expression, True)), opt_level=level)
    with pytest.raises(relaylite.Error):
        executable(**ARRAYS)


def test_an_operator_with_a_kernel_is_kept():
    context = Context(has_kernel=lambda binding: binding.expr.op.name == "repeat")
    text = program("nn.bias_add(repeat(%x, repeats=2, axis=0), %v)")
    lowered = harness.after(text, "lower.arithmetic", context=context)
    assert harness.operators(lowered) == ["repeat", "reshape", "add"]


def expansion(call, is_open, is_bound):
    """With `is_bound`, the tensors after the first operand are constants, as scales mostly are."""
    types, b = type_of(call.operands), Builder()
    params = tuple(Var(None, type) for type in (opened(types) if is_open else types).fields)

    def constant(value):
        return b.pack(*map(constant, value)) if isinstance(value, tuple) else b.constant(value)

    args = (*params[:1], *map(constant, call.operands[1:])) if is_bound else params
    block = expand(b, Apply(call.op, args))
    return block and Block(params, (*b.bindings, *block.bindings), block.result)


@pytest.mark.slow
def test_every_decomposition_agrees_with_every_tested_call():
    calls = [call for call in recorded_calls() if has_decomposition(call.op)]
    expanded = set()
    for call, is_open, is_bound in itertools.product(calls, [False, True], [False, True]):
        if not (block := expansion(call, is_open, is_bound)):
            continue
        expanded.add(type(call.op))
        with np.errstate(all="ignore"):
            found = replay(block, call.operands, lambda op, *x: op.evaluate(np, *x), np.asarray)
        rounding = {2: 2e-2, 4: 1e-4, 8: 1e-9}.get(leaves(found)[0].itemsize, 0)
        assert_same(found, call.result, rounding if call.op.widen else 0)
    declining = {kind.name for kind in {type(call.op) for call in calls} - expanded}
    assert all(name.startswith("nn.adaptive_") for name in declining)


@pytest.fixture
def defined(registry):
    @operator("test.swish")
    class Swish(Op):
        beta: float = 1.0

        def decompose(self, b: Builder, data: Value, bias: Value | None = None) -> Value:
            data = b.op("nn.bias_add", data, bias) if bias else data
            return data * b.op(Sigmoid, self.beta * data)

    @operator("test.butterfly")
    class Butterfly(Op):
        def decompose(self, b: Builder, pair: Sequence[Value]) -> tuple[Value, Value]:
            return b.op(Swish(beta=2.0), pair[0] + pair[1]), pair[0] - pair[1]

    @operator("test.relu6")
    class Relu6(Relu):
        def decompose(self, b, data):
            return b.op("minimum", b.op(Relu, data), 6)

    @operator("test.rows")
    class Rows(Op):
        def decompose(self, b, data):
            return b.op("reshape", data, newshape=[data.sizes[0] or 0, -1])

    @operator("test.twice")
    class Twice(Swish):
        def compute(self, xp, *operands):
            return 2 * super().compute(xp, *operands)


def swish(x, beta=1):
    return x / (1 + np.exp(-beta * x))


DEFINED = {
    "test.swish(%x, %v, beta=0.5f)": swish(X + ARRAYS["v"][:, None, None], 0.5),
    "test.butterfly((%x, 1f))": (swish(X + 1, 2), X - 1),
    "test.rows(%x)": X.reshape(2, -1),
    "test.relu6(%x * 9f)": np.clip(X * 9, 0, 6),
}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("expression", DEFINED)
def test_a_decomposition_is_enough(defined, expression, is_open):
    for level in LEVELS:
        assert_same(run(program(expression, is_open), level), DEFINED[expression], 1e-5)
    lowered = harness.after(program(expression, is_open), "lower.arithmetic")
    assert not any(name.startswith("test.") for name in harness.operators(lowered))


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("expression", [*DEFINED, *CASES])
def test_export_uses_the_decomposition(defined, expression, is_open):
    from tests.onnx.models import reference

    model = relaylite.to_onnx(relaylite.parse(program(expression, is_open)))
    found = reference(model, {name: np.asarray(array) for name, array in ARRAYS.items()})
    expected = tuple(map(np.asarray, leaves((DEFINED | CASES)[expression])))
    assert_same(tuple(leaves(found)), expected, 1e-5)


@pytest.mark.parametrize("level", LEVELS)
def test_a_subclass_with_array_code_does_not_decompose_as_its_parent(defined, level):
    assert_same(run(program("test.twice(%x)"), level), 2 * swish(X), 1e-5)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("test.swish()", r"test.swish: expected 2 operands \(data, \[bias\]\), found 0"),
        ("test.butterfly(%x)", "test.butterfly: pair: expected a tuple"),
        ("test.swish(%i, beta=0.5f)", "test.swish: 0.5 is not a number of the dtype int32"),
    ],
)
def test_the_derived_type_rule_names_the_operator(defined, expression, message):
    with pytest.raises(relaylite.Error, match=message):
        run(program(expression), 0)


def test_values_and_variables_write_one_block():
    b = Builder()
    x = b.wrap(Var("x", typed(None, 3, dtype="int8")))
    total = b.op("sum", 1 - 2 * x, axis=[0])
    packed = b.pack(b.apply(Relu(), b.var_of(total)), b.constant(np.float32(1)))
    assert packed.type == TupleType((typed(3, dtype="int8"), typed(dtype="float32")))
    assert b.producer(total.var, operators()["sum"])[0].axis == (0,)
    assert b.wrap(packed)[1].array == 1
    with pytest.raises(OperandError, match="300 is not a number of the dtype int8"):
        x + 300
