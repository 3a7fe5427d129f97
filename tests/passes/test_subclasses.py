"""A subclass of an operator shares its code, and none of the rules that name it."""

import numpy as np
import pytest

import relaylite
from relaylite.ir.operator import Fusion, Movement, Op
from relaylite.ir.types import leaves, map_leaves
from relaylite.ops.activations import Softmax, SoftmaxBase
from relaylite.ops.lowered import RowSoftmax
from relaylite.ops.reductions import Reduction
from relaylite.ops.registry import operator, operators
from relaylite.ops.unary import Relu
from tests.passes import harness
from tests.recording import module_of, recorded_calls, spread
from tests.support import LEVELS, assert_same, normal

pytestmark = pytest.mark.usefixtures("registry")


def altered(array):
    """Other elements of the same type, exactly, and never all the same ones."""
    return (np.asarray(array) <= 0).astype(array.dtype)


def subclass(parent):
    class Altered(parent):
        def compute(self, xp, *operands):
            return map_leaves(altered, super().compute(xp, *operands))

    return operator(f"altered.{parent.name}")(Altered)


def test_no_subclass_has_a_claim_or_a_family_of_its_parent():
    for parent in list(operators().values()):
        kind = subclass(parent)
        assert [base for base in kind.__mro__[:-2] if issubclass(kind, base)] == [kind, Op]
        assert kind.rule_in(dict.fromkeys(parent.__mro__[:-3], "rule")) is None
        assert (kind.ufunc, kind.movement, kind.fusion) == (None, Movement.NONE, Fusion.OPAQUE)
        assert (kind.type_only_operands, kind.host_result) == ((), False)
        methods = "scalar compute_into identity_by_shape identity_by_value decompose"
        assert all(getattr(kind, name) is getattr(Op, name) for name in methods.split())


def test_a_variant_has_the_rules_of_its_parent():
    assert isinstance(RowSoftmax(), Softmax)
    assert isinstance(RowSoftmax(), SoftmaxBase)
    assert not isinstance(Softmax(), RowSoftmax)


def test_a_family_is_closed_to_classes_from_elsewhere():
    class Median(Reduction):
        pass

    match Median():
        case Reduction():
            pytest.fail("it would get the kernel of a reduction")


def test_a_name_and_a_class_are_registered_once():
    with pytest.raises(relaylite.Error, match=r"there is an operator nn\.relu already"):
        operator("nn.relu")(type("Other", (Op,), {}))
    with pytest.raises(relaylite.Error, match=r"Relu is the operator nn\.relu"):
        operator("rectify")(Relu)
    assert (operators()["nn.relu"], Relu.name) == (Relu, "nn.relu")


# The operator after each @ is replaced by its subclass, in a pattern that some rule looks for.
PATTERNS = [
    "@nn.relu(nn.conv2d(%x, %w, padding=[1, 1]))",
    "nn.relu(@nn.conv2d(%x, %w, padding=[1, 1]) * 2f)",
    "nn.conv2d(@nn.pad(%x, pad_width=[[0, 0], [0, 0], [1, 1], [1, 1]]), %w)",
    "@nn.max_pool2d(nn.conv2d(%x, %w), pool_size=[2, 2])",
    "@sum(nn.conv2d(%x, %w), axis=[1], keepdims=True)",
    "negative(@negative(%x))",
    "transpose(@transpose(%x))",
    "reshape(@reshape(%x, newshape=[-1]), newshape=[1, 16, 5, 5])",
    "@multiply(%x, 1f)",
    "@copy(%x) + @annotation.stop_fusion(%x)",
    "@nn.dropout(%x).0",
    "@zeros_like(%x - 1f) + @nn.softmax(%x)",
    "take(@shape_of(%x), 1)",
    "@dyn.reshape(%x, shape_of(%x))",
]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_no_pattern_reaches_a_subclass(pattern):
    names = [part.partition("(")[0] for part in pattern.split("@")[1:]]
    for name in names:
        subclass(operators()[name])
    params = "%x: Tensor[(1, 16, 5, 5), float32], %w: Tensor[(16, 16, 3, 3), float32]"
    module = relaylite.parse(
        text := f"def @main({params}) {{ {pattern.replace('@', 'altered.')} }}"
    )
    x, weights = normal(1, 16, 5, 5), {"w": normal(16, 16, 3, 3)}
    expected, *found = (relaylite.compile(module, params=weights, opt_level=n)(x) for n in LEVELS)
    assert_same(tuple(found), (expected, expected), 1e-4)
    narrowed = harness.operators(harness.after(text, "to-mixed-precision,plan-devices,fuse-ops"))
    assert {f"altered.{name}" for name in names} <= set(narrowed)


@pytest.fixture
def altered_calls():
    """Calls of a subclass of each operator, with the results of the parent's tests, altered."""
    calls = spread([call for call in recorded_calls() if leaves(call.result)[0].size], 2)
    kinds = {kind: subclass(kind) for kind in {type(call.op) for call in calls}}
    return [
        call._replace(
            op=kinds[type(call.op)](**vars(call.op)), result=map_leaves(altered, call.result)
        )
        for call in calls
    ]


@pytest.mark.slow
@pytest.mark.parametrize("level", LEVELS)
def test_a_subclass_of_every_operator_runs_its_own_code(altered_calls, level):
    wrong = []
    for call in altered_calls:
        try:
            found = relaylite.compile(module_of([call]), opt_level=level)(*call.operands)
            assert_same(found, (call.result,))
        except Exception as error:
            wrong.append(f"{call.op.name}: {error!r:.200}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.slow
def test_export_refuses_a_subclass_of_every_operator(altered_calls):
    pytest.importorskip("onnx")
    for call in altered_calls:
        if call.operands:  # otherwise it is folded, by its own code
            with pytest.raises(relaylite.Error, match="cannot be exported"):
                relaylite.to_onnx(module_of([call]))


def test_a_softmax_is_recognised_over_a_variant_of_exp():
    text = """def @main(%x: Tensor[(2, 4), float32]) {
      %0 = fast_exp(%x - max(%x, axis=[1], keepdims=True));
      %0 / sum(%0, axis=[1], keepdims=True)
    }"""
    module = relaylite.transform(relaylite.parse(text), "lower.recognise-rows")
    assert [value.op for value in module.values() if value.op] == ["nn.softmax"]
