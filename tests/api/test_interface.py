"""The public Python interface: what goes in, what comes out, and who owns it."""

import copy
import inspect
import pickle
import random
import re
import threading

import numpy as np
import pytest

import relaylite
from tests.properties.values import oddly_laid_out
from tests.support import LEVELS, assert_same, normal

AFFINE = """def @main(%x: Tensor[(2, 3), float32],
          %input.1: Tensor[(3), float32]) {
  %x * 2f + %input.1
}"""
X, B = normal(2, 3), normal(3)
Y = X * 2 + B

at_every_level = pytest.mark.parametrize("level", LEVELS)


def compiled(text, level=0, **options):
    return relaylite.compile(relaylite.parse(text), opt_level=level, **options)


@pytest.fixture(scope="module", params=LEVELS)
def affine(request):
    return compiled(AFFINE, request.param)


def test_the_public_names():
    functions = "parse load check transform to_text load_params compile quantize"
    functions += " from_onnx to_onnx from_tflite build load_library trace extract"
    functions += " rewrite register_operator register_pass load_plugin"
    assert sorted(relaylite.__all__) == sorted(
        ["Error", "Executable", "Module", "Value", *functions.split()]
    )
    assert all(getattr(relaylite, name).__doc__ for name in relaylite.__all__)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("transform", {"params": None}),
        ("build", {"params": None, "name": "model", "cpu": "native", "max_sizes": None}),
        ("load_library", {"threads": None}),
        ("load", {"module": None}),
        ("trace", {"params": None, "opt_level": 0}),
        ("extract", {"inputs": ()}),
        ("quantize", {"params": None, "keep": ()}),
        ("to_text", {"types": False, "metadata": True}),
        (
            "compile",
            {
                "params": None,
                "opt_level": 2,
                "device": "cpu",
                "threads": None,
                "entry": "main",
                "exact": False,
            },
        ),
    ],
)
def test_options_are_keyword_only(name, options):
    parameters = inspect.signature(getattr(relaylite, name)).parameters.values()
    assert {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY} == options
    assert all(p.default is p.empty for p in parameters if p.name not in options)


def test_modules_are_opaque_and_never_change():
    module = relaylite.parse(AFFINE)
    text = relaylite.to_text(module)
    assert isinstance(relaylite.check(module), relaylite.Module)
    assert "Primitive=1" in str(relaylite.transform(module, "fuse-ops", params={"input.1": B}))
    assert isinstance(relaylite.compile(module, opt_level=1), relaylite.Executable)
    assert "/* ty=Tensor[(2, 3), float32]" in relaylite.to_text(module, types=True)
    assert str(module) == text
    assert "ty=" not in text
    assert [name for name in dir(module) if not name.startswith("_")] == ["values"]


def test_load_reads_a_file_and_names_it_in_errors(tmp_path):
    (path := tmp_path / "model.rly").write_text(AFFINE)
    assert (
        str(relaylite.load(path)) == str(relaylite.load(str(path))) == str(relaylite.parse(AFFINE))
    )
    path.write_text(AFFINE.replace("2f", "%z"))
    with pytest.raises(relaylite.Error, match=r"model\.rly:3:8"):
        relaylite.check(relaylite.load(path))
    with pytest.raises(relaylite.Error, match=r"absent\.rly"):
        relaylite.load(tmp_path / "absent.rly")


def test_loaded_params_can_be_bound(tmp_path):
    np.savez(tmp_path / "params.npz", **{"input.1": B})
    params = relaylite.load_params(tmp_path / "params.npz")
    assert type(params) is dict
    assert_same(compiled(AFFINE, params=params)(X), Y)


@pytest.mark.parametrize(
    "use", [relaylite.check, relaylite.compile, lambda module: relaylite.transform(module, "")]
)
def test_a_faulty_program_is_refused_with_all_its_faults(use):
    module = relaylite.parse("def @main(%x: float32) {\n  (%x + 1,\n   exp(2))\n}")
    with pytest.raises(relaylite.Error) as caught:
        use(module)
    error = caught.value
    assert [diagnostic.line for diagnostic in error.diagnostics] == [2, 3]
    assert (error.line, error.column) == (2, error.diagnostics[0].column)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: relaylite.parse(AFFINE.encode()), "text: expected a string"),
        (lambda m: relaylite.load(3), "path: expected"),
        (lambda m: relaylite.check(AFFINE), "module: expected a Module"),
        (lambda m: relaylite.transform(m, ["fuse-ops"]), "pipeline: expected"),
        (lambda m: relaylite.transform(m, "fuse-op"), "did you mean fuse-ops"),
        (lambda m: relaylite.transform(m, "", params=[B]), "params: expected"),
        (lambda m: relaylite.transform(m, "", params={"%x": X}), "did you mean x"),
        (lambda m: relaylite.compile(m, opt_level=3), "opt_level: expected"),
        (lambda m: relaylite.compile(m, threads=0), "threads: expected"),
        (lambda m: relaylite.compile(m, device="abacus"), "device"),
        (lambda m: relaylite.compile(m, device="cuda:99"), "cuda:99"),
        (lambda m: relaylite.compile(m, entry="mian"), "did you mean @main"),
    ],
)
def test_a_wrong_call_is_an_error_with_no_position(call, message):
    with pytest.raises(relaylite.Error, match=message) as caught:
        call(relaylite.parse(AFFINE))
    assert (caught.value.line, caught.value.column) == (None, None)


def test_an_empty_pipeline_only_binds_params():
    module = relaylite.parse("def @main(%x: float32, %w: float32) { %x * (%w + 1f) }")
    bound = relaylite.transform(module, "", params={"w": 3})
    assert "add(" in str(bound)
    assert relaylite.compile(bound, opt_level=0)(2) == 8
    assert "4f" in str(relaylite.transform(module, "fold-constant", params={"w": 3}))


@at_every_level
def test_params_are_copied(level):
    bias = B.copy()
    exe = compiled(AFFINE, level, params={"input.1": bias})
    bias[...] = 0
    assert_same(exe(X), Y)


@at_every_level
def test_a_bound_parameter_fixes_its_named_sizes(level):
    text = "def @main(%x: Tensor[(n, m), int32], %w: Tensor[(m), int32]) { %x + %w }"
    bound = relaylite.transform(relaylite.parse(text), "", params={"w": [10]})
    for exe in (compiled(text, level, params={"w": [10]}), compiled(str(bound), level)):
        assert exe(x=[[1], [2]]).tolist() == [[11], [12]]
        with pytest.raises(relaylite.Error, match=r"input %x: expected shape \(n, 1\)"):
            exe([[1, 2]])


def test_omitted_constants_are_refused():
    text = "def @main(%w: Tensor[(5, 5), float32]) { -%w }"
    module = relaylite.transform(relaylite.parse(text), "", params={"w": normal(5, 5)})
    assert_same(compiled(relaylite.to_text(module))(), -normal(5, 5))
    with pytest.raises(relaylite.Error, match="omitted"):
        compiled(relaylite.to_text(module, metadata=False))


@at_every_level
def test_any_function_can_be_the_entry(level):
    text = "def @pair(%a: int8, %b: int8) { (%b, %a) } def @main() { Some(1) }"
    assert compiled(text, level, entry="pair", params={"b": 2})(1) == (2, 1)
    with pytest.raises(relaylite.Error, match="only tensors and tuples"):
        compiled(text, level)


def test_inputs_go_by_position_by_name_or_in_a_dict(affine):
    assert_same(affine(X, B), Y)
    assert_same(affine(X, **{"input.1": B}), Y)
    assert_same(affine(**{"input.1": B}, x=X), Y)
    assert_same(affine({"input.1": B, "x": X}), Y)
    assert_same(affine({"input.1": B}, x=X), Y)


def test_an_input_may_have_any_name():
    assert compiled("def @main(%self: int32, %args: int32) { %self - %args }")(args=1, self=3) == 2


class Producer:
    """An array of some other library, which speaks DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_inputs_may_have_any_layout_or_come_through_dlpack(affine):
    for seed in range(12):
        assert_same(affine(oddly_laid_out(X, random.Random(seed)), B), Y)
    assert_same(affine(np.broadcast_to(B, (2, 3)), B), np.tile(B * 2 + B, (2, 1)))
    assert_same(affine(X.astype(X.dtype.newbyteorder()), B), Y)
    assert_same(affine(Producer(np.asfortranarray(X)), Producer(B)), Y)
    assert_same(affine(X.tolist(), tuple(B.tolist())), Y)


def test_pinned_memory_is_read_on_the_host(affine):
    pinned = Producer(X)
    pinned.__dlpack_device__ = lambda: (3, 0)
    assert_same(affine(pinned, B), Y)


def test_bfloat16_comes_from_a_producer_as_jax_is_one():
    class WithArray(Producer):
        dtype = np.dtype("bfloat16")

        def __array__(self, dtype=None, copy=None):
            return X.astype("bfloat16")

    negate = compiled("def @main(%x: Tensor[(2, 3), bfloat16]) { -%x }")
    assert_same(negate(WithArray(X.astype("bfloat16"))), -X.astype("bfloat16"))


def test_exact_is_a_switch_that_is_pickled():
    module = relaylite.parse(AFFINE)
    exe = pickle.loads(pickle.dumps(relaylite.compile(module, opt_level=1, exact=True)))
    assert exe._runner.options.exact
    with pytest.raises(relaylite.Error, match="exact: expected True or False"):
        relaylite.compile(module, exact="no")


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("float32", 0.1), ("float16", 3), ("int8", -128), ("uint64", 2**64 - 1), ("bool", True)],
)
def test_python_numbers_take_the_parameters_dtype(dtype, value):
    assert_same(compiled(f"def @main(%n: {dtype}) {{ %n }}")(value), np.array(value, dtype))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int32", 1.5),
        ("int32", float("nan")),
        ("int8", 128),
        ("uint8", -1),
        ("bool", 2),
        ("float16", 1e6),
        ("float32", "1"),
        ("float32", None),
        ("float32", 1j),
        ("float32", [[1], [2, 3]]),
        ("float32", np.ones((1,) * 40).tolist()),
        ("float32", np.int32(1)),
        ("float32", [np.complex64(1j)]),
    ],
)
def test_conversion_never_changes_a_value(dtype, value):
    shape = "(?)" if isinstance(value, list) else "()"
    with pytest.raises(relaylite.Error, match="input %n: expected"):
        compiled(f"def @main(%n: Tensor[{shape}, {dtype}]) {{ %n }}")(value)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X, B.astype("float64")), {}, "input %input.1: expected dtype float32, found float64"),
        ((X.T, B), {}, "input %x: expected shape (2, 3), found (3, 2)"),
        ((X[0], B), {}, "input %x: expected shape (2, 3), found (3)"),
        ((np.ma.masked_less(X, 100), B), {}, "input %x: expected a plain array"),
        ((X,), {}, "no value for %input.1"),
        ((X, B, B), {}, "takes 2 input(s) (%x, %input.1), but got 3"),
        ((X, B), {"x": X}, "input %x is given twice"),
        ((X,), {"input_1": B}, "no parameter named 'input_1'; did you mean input.1?"),
    ],
)
def test_a_wrong_input_is_named(affine, args, kwargs, message):
    with pytest.raises(relaylite.Error, match=re.escape(message)):
        affine(*args, **kwargs)
    assert_same(affine(X, B), Y)


@at_every_level
def test_results_nest_as_the_program_has_them(level):
    exe = compiled("def @main(%p: (int32, (bool,))) { (%p.1, ((), %p.0), 2.5) }", level)
    flag, (nothing, number), literal = results = exe((7, [True]))
    assert_same(results, ((np.array(True),), ((), np.int32(7)), np.float32(2.5)))
    assert {type(flag[0]), type(number), type(literal)} == {np.ndarray}
    assert nothing == ()


@at_every_level
@pytest.mark.parametrize("size", ["2", "?"])
@pytest.mark.parametrize(
    "body",
    [
        "(%x, %x, %w, %w)",
        "(reshape(%x, newshape=[-1]), transpose(%x), transpose(%w), copy(%x))",
        "let %y = -%x; (%y, %y, reshape(%y, newshape=[-1]), reverse(%y, axis=0))",
        "let %p = split(-%x, indices_or_sections=3, axis=1); (%p.0, %p.1, %p.0)",
        "if (%c) { (%x, %w, shape_of(%x)) } else { (%w, %x, shape_of(%w)) }",
    ],
)
def test_results_belong_to_the_caller(body, size, level):
    params = f"%x: Tensor[({size}, 3), float32], %w: Tensor[(2, 3), float32], %c: bool"
    exe = compiled(f"def @main({params}) {{ {body} }}", level, params={"w": Y})
    x = X.copy()
    first = exe(x, True)
    expected = copy.deepcopy(first)
    exe(x + 1, True)
    for result, value in zip(first, expected):
        assert_same(result, value)  # neither the later call nor the writes below changed it
        result[...] = 99
    assert_same(x, X)
    assert_same(exe(x, True), expected)


def test_one_array_may_be_given_twice_and_a_result_given_back(affine):
    y = affine(X, X[0])
    assert_same(affine(y, y[1]), y * 2 + y[1])
    assert_same(y, X * 2 + X[0])


@pytest.mark.parametrize(("level", "kernels"), [(0, 2), (1, 1), (2, 1)])
def test_stats_count_one_call(level, kernels):
    exe = compiled(AFFINE, level)
    assert exe.stats.kernels == 0
    exe(X, B)
    exe(X, B)
    stats = exe.stats
    assert (stats.kernels, stats.skipped, stats.copies, stats.copied_bytes) == (kernels, 0, 0, 0)


@at_every_level
def test_peak_bytes_leaves_out_weights_and_inputs(level):
    text = """def @main(%x: Tensor[(1, 256), float32], %w: Tensor[(256, 256), float32]) {
      nn.dense(nn.dense(%x, %w), %w)
    }"""
    for params in ({}, {"w": normal(256, 256)}):
        exe = compiled(text, level, params=params)
        exe(normal(1, 256), *[] if params else [normal(256, 256)])
        assert 1024 <= exe.stats.peak_bytes <= 2048


def test_stats_are_those_of_this_threads_last_call():
    exe = compiled("def @main(%n: int32) { if (%n == 0) { %n } else { @main(%n - 1) } }")
    exe(0)
    seen = []
    thread = threading.Thread(target=lambda: seen.extend([exe.stats, exe(5), exe.stats]))
    thread.start()
    thread.join()
    assert (seen[0].kernels, seen[2].kernels, exe.stats.kernels) == (0, 11, 1)


@at_every_level
def test_an_executable_can_be_pickled_with_its_constants(level):
    exe = compiled(AFFINE, level, params={"input.1": B})
    exe(X)
    restored = pickle.loads(pickle.dumps(exe))
    assert_same(restored(X), Y)
    assert restored.stats == exe.stats
    with pytest.raises(relaylite.Error, match="input %x") as caught:
        restored(B)
    assert caught.value.line == 1


def test_pickling_recurses_along_neither_length_nor_depth():
    chain = "".join(f"let %v{i + 1} = %v{i} + 1;\n" for i in range(1500))
    nest = "if (%c) { " * 990 + "%v1500" + " } else { 0 }" * 990
    exe = compiled(f"def @main(%v0: int32, %c: bool) {{ {chain} {nest} }}")
    assert pickle.loads(pickle.dumps(exe))(1, True) == 1501
