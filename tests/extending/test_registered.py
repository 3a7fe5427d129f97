"""`register_operator`."""

import pickle

import numpy as np
import pytest

import relaylite
from relaylite.ops.registry import ADDED
from tests.cli.harness import call, succeed, written
from tests.support import LEVELS, assert_same, checked, function_of, normal, run

pytestmark = pytest.mark.usefixtures("registry")

X = normal(2, 3)
OPEN = "def @main(%x: Tensor[(n, 3), float32]) {{\n{}\n}}"


def roll(x, *, shift=1):
    return np.roll(x, shift, axis=-1)


def result_of(text):
    value = checked(text).values()[-1]
    return value.shape, value.dtype


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("infer", [None, lambda x: x, lambda x, *, shift: (x[0], np.float32)])
def test_it_runs_between_kernels_at_fixed_and_open_sizes(level, infer):
    assert relaylite.register_operator("npu.roll", infer=infer)(roll) is roll
    body = "abs(npu.roll(npu.roll(-%x), shift=-2)) + %x"
    assert_same(run(function_of(body, x=X), X, level=level), abs(np.roll(X, -1, 1)) + X)
    executable = relaylite.compile(checked(OPEN.format(body)), opt_level=level)
    for x in (X, normal(5, 3)):
        assert_same(executable(x), abs(np.roll(x, -1, 1)) + x)


def test_where_the_type_comes_from():
    def twice(x):
        return np.concatenate([x, x])

    relaylite.register_operator("tried")(twice)
    relaylite.register_operator("inferred", infer=lambda x: ((x[0][0] + x[0][0], 3), x[1]))(twice)
    relaylite.register_operator("npu.roll")(roll)
    assert result_of(function_of("tried(%x)", x=X)) == ((4, 3), "float32")
    assert result_of(function_of("tried(%x) /* ty=int8 */", x=X)) == ((), "int8")
    with pytest.warns(UserWarning, match="by its infer="):
        assert result_of(function_of("inferred(%x) /* ty=int8 */", x=X)) == ((4, 3), "float32")
    for name in ("tried", "inferred"):
        assert result_of(OPEN.format(f"{name}(%x)")) == ((None, 3), "float32")
    assert result_of(OPEN.format("npu.roll(%x)")) == (("n", 3), "float32")
    assert checked(OPEN.format("npu.roll(%x)")).values()[-1].attrs == {"shift": 1}


@pytest.mark.parametrize("level", LEVELS)
def test_tuples_and_sizes_that_depend_on_data(level):
    def infer(pair):
        return ((None,), pair[0][1]), ((), "int64")

    @relaylite.register_operator("npu.select", infer=infer)
    def select(pair):
        return pair[0][pair[1]], pair[1].sum()

    body = "%0 = npu.select((%x, %x > 0f)); (%0.0 * 2f, %0.1)"
    assert_same(run(function_of(body, x=X), X, level=level), (X[X > 0] * 2, (X > 0).sum()))


@pytest.mark.parametrize("level", LEVELS)
def test_its_function_shares_no_memory_with_the_program(level):
    kept = np.zeros_like(X)

    @relaylite.register_operator("npu.spoil", infer=lambda x: x)
    def spoil(x):
        x += 1
        kept[...] = x
        return kept

    body = "%0 = -%x; (npu.spoil(%0), npu.spoil(%x), %0)"
    assert_same(run(function_of(body, x=X), x := X.copy(), level=level), (1 - X, X + 1, -X))
    assert_same(x, X)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: 1 // 0, r"raised ZeroDivisionError at .*test_registered.py:\d+"),
        (lambda x: x.astype("float64"), r"found Tensor\[\(2, 3\), float64\]"),
        (lambda x: x[0], r"found Tensor\[\(3\), float32\]"),
        (lambda x: (x,), r"found \(Tensor"),
        (lambda x: None, "found NoneType"),
        (lambda x: x.astype("complex64"), "found complex64"),
    ],
)
def test_a_fault_in_its_function_is_an_error_at_the_call(level, function, words):
    relaylite.register_operator("npu.bad", infer=lambda x: x)(function)
    with pytest.raises(relaylite.Error, match=f"npu.bad: .*{words}") as caught:
        run(function_of("%0 = -%x;\n%1 = npu.bad(%0);\n-%1", x=X), X, level=level)
    assert caught.value.line == 3


@pytest.mark.parametrize(
    ("use", "infer", "words"),
    [
        ("(%x, shfit=2)", None, "did you mean shift"),
        ("(%x, %x)", None, "too many positional"),
        ("(ref(%x))", None, "expected tensors"),
        ('(%x, shift="a")', None, "a trial on zeros raised .*infer="),
        ("(%x)", lambda x: x.shape, "infer= raised AttributeError"),
        ("(%x)", lambda x: x[0], r"expected infer= to give \(shape, dtype\), found \(2, 3\)"),
        ("(%x)", lambda x: ((-1,), "float32"), "expected infer= to give"),
    ],
)
def test_a_call_that_does_not_check(use, infer, words):
    relaylite.register_operator("npu.roll", infer=infer)(roll)
    with pytest.raises(relaylite.Error, match=words) as caught:
        checked(function_of(f"npu.roll{use}", x=X))
    assert caught.value.line == 2


@pytest.mark.parametrize(
    "name",
    ["nn.relu", "image.resize", "call_lowered", "lower.mine", "npu.roll", "a b", "let", roll],
)
def test_a_name_that_is_taken_or_is_none(name):
    relaylite.register_operator("npu.roll")(roll)
    with pytest.raises(relaylite.Error):
        relaylite.register_operator(name)(roll)


def test_nothing_takes_it_for_a_built_in(tmp_path):
    relaylite.register_operator("my.relu")(lambda x: -x)
    module = checked(function_of("my.relu(my.relu(%x)) + my.relu(%x)", x=X))
    assert relaylite.rewrite(module, "nn.relu(%a)", "%a").values()[1].op == "my.relu"
    with pytest.raises(relaylite.Error, match=r"my\.relu cannot be built"):
        relaylite.build(module, tmp_path / "model")
    path = written(tmp_path, str(module))
    assert "my.relu runs on array code" in succeed("passes", path, "--explain").err
    pytest.importorskip("onnx")
    assert "my.relu" in call("export", path, "-o", tmp_path / "m.onnx").err


def test_a_pickle_names_it_and_opens_without_it():
    relaylite.register_operator("npu.roll")(roll)
    module = checked(function_of("npu.roll(%x, shift=2)", x=X))
    stored = [pickle.dumps(x) for x in (module, relaylite.compile(module, opt_level=0))]
    assert_same(pickle.loads(stored[1])(X), np.roll(X, 2, 1))
    ADDED.clear()
    opened = pickle.loads(stored[0])
    assert str(opened) == str(module)
    with pytest.raises(relaylite.Error, match=r"npu\.roll cannot be run"):
        pickle.loads(stored[1])
    relaylite.register_operator("npu.roll")(roll)
    assert_same(relaylite.compile(opened, opt_level=0)(X), np.roll(X, 2, 1))


def test_equal_calls_share_one_trial():
    seen = []
    relaylite.register_operator("my.note")(lambda x, *, tag=0: seen.append(tag) or x)
    checked(function_of("my.note(my.note(my.note(%x)), tag=1)", x=X))
    assert seen == [0, 1]
