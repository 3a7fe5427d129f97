"""A few plans serve every size. Level 0 knows nothing of plans, and gives the expected values."""

import numpy as np
import pytest

import relaylite
from relaylite.ir.operator import OperandError
from relaylite.ir.refinement import opened
from relaylite.ir.types import type_of
from tests.planning.support import assert_all_in_c, compiled, plans_of
from tests.recording import assert_reproduced, module_of, recorded_calls, spread
from tests.runtime.poison import poisoned
from tests.support import assert_same, normal

PARAMETERS = """%x: Tensor[(n, 3, m), float32], %y: Tensor[(k, 3, m), float32],
  %i: Tensor[(k), int32], %w: Tensor[(4, 3, 3), float32]"""
SIZES = 'let %s = shape_of(%x, dtype="int64"); let %n = take(%s, 0); let %m = take(%s, 2);'
IMAGE = "expand_dims(transpose(%x, axes=[1, 0, 2]), axis=0)"
PROGRAMS = {
    "elementwise": "sin(%x * 2f) + 1f",
    "a cache grows": "nn.softmax(concatenate((%x, %y)), axis=0)",
    "a causal mask": """
        let %at = arange(0i64, %n, 1i64, dtype="int64");
        let %rows = nn.batch_flatten(%x);
        where(expand_dims(%at, axis=1) >= %at, nn.dense(%rows, %rows), 0f)""",
    "counting in floats": """let %end = cast(%n, dtype="float32");
        arange(0f, %end, 2f, dtype="float32") / %end""",
    "a constant column": "take(sum(%x, axis=[1], keepdims=True), 0, axis=1)",
    "reshapes": "dyn.reshape(%x + 1f, stack((%m * 3i64, %n)))",
    "slices": "strided_slice(%x, begin=[1], end=[-1], strides=[2], axes=[2]) * 2f",
    "convolution": "nn.max_pool1d(nn.conv1d(%x, %w, padding=[1], strides=[2]), pool_size=[1])",
    "reductions": "(mean(%x, axis=[0]), argmax(%x, axis=[2]), argmin(%x), cumsum(%x, axis=2))",
    "gathers": '(take(%x, %i, axis=2, mode="wrap"), take(%x, %i), take(%x, 1, axis=0))',
    "a scatter": "scatter_nd(%x, expand_dims(%i * 0, axis=0), %y)",
    "padding": """(nn.pad(%x, 7f, pad_width=[[1, 0], [0, -1], [2, 2]]),
        nn.mirror_pad(%x, pad_width=[[0, 0], [1, 1], [2, 1]]), tile(%x, reps=[2, 1, 2]))""",
    "resizing": f"""(nn.upsampling({IMAGE}, scale_h=2.0, scale_w=3.0),
        dyn.image.resize2d({IMAGE}, stack((%n + 3i64, %m * 2i64)), full(0f, shape=[4])))""",
    "one hot": 'dyn.one_hot(%i, 1f, 0f, %m, dtype="float32")',
    "top k": "dyn.topk(%x, minimum(%m, 2i64))",
}


def arguments(n, m, k):
    indices = np.random.default_rng(k).integers(-3, m + 3, k, "int32")
    return normal(n, 3, m), normal(k, 3, m, seed=1), indices, normal(4, 3, 3)


def both(name, level):
    text = f"def @main({PARAMETERS}) {{ {SIZES} {PROGRAMS[name]} }}"
    return compiled(text, level), compiled(text, 0)


@pytest.mark.usefixtures("c_compiler")
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_few_plans_in_c_serve_many_sizes(name):
    exe, reference = both(name, 2)
    for sizes in np.random.default_rng(0).integers(5, 60, (40, 3)).tolist():
        assert_same(exe(*arguments(*sizes)), reference(*arguments(*sizes)), 1e-5)
    assert_all_in_c(exe)
    assert len(plans_of(exe)) <= 4


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize("name", PROGRAMS)
def test_small_sizes_in_any_order_give_the_results_and_errors_of_level_0(name, level):
    exe, reference = both(name, level)
    with poisoned():
        for sizes in np.random.default_rng(level).choice([0, 1, 2, 3, 4, 9], (24, 3)).tolist():
            try:
                expected = reference(*arguments(*sizes))
            except relaylite.Error:
                with pytest.raises(relaylite.Error):
                    exe(*arguments(*sizes))
            else:
                assert_same(exe(*arguments(*sizes)), expected, 1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("c_compiler")
@pytest.mark.parametrize("taps", range(2, 15))
def test_signals_of_any_length_share_their_plans(taps):
    text = f"""def @main(%x: Tensor[(n, 48, m), float32], %w, %v) {{
      let %up = nn.conv1d_transpose(%x, %v, channels=49, kernel_size=[6], strides=[3], padding=[1]);
      nn.conv1d(nn.leaky_relu(%up), %w, channels=70, kernel_size=[{taps}],
                dilation=[{taps % 5 + 1}], padding=[{4 * taps}, {taps}])
    }}"""
    params = {"w": normal(70, 49, taps), "v": normal(48, 49, 6)}
    exe, reference = (compiled(text, level, params=params, threads=3) for level in (2, 0))
    for length in (*range(2, 60, 3), 700, 1, 0):
        if length == 1:
            assert_all_in_c(exe)
            assert len(plans_of(exe)) <= 2
        x = normal(1 + length % 2, 48, length)
        assert_same(exe(x), reference(x), 1e-5)


def _takes_open_sizes(call):
    try:
        call.op.result_type(*opened(type_of(call.operands)).fields)
    except OperandError:
        return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize("is_open", [False, True])
def test_every_operator_in_a_plan(is_open, level):
    calls = spread(
        [call for call in recorded_calls() if not is_open or _takes_open_sizes(call)], 12
    )
    module = module_of(calls, opened) if is_open else module_of(calls)
    exe = relaylite.compile(module, opt_level=level)
    assert_reproduced(calls, exe(*[operand for call in calls for operand in call.operands]))


@pytest.mark.parametrize("length", [1, 12, 24, 60])
def test_a_result_whose_size_is_too_long_for_a_formula(length):
    """Such a size is pinned, and a kernel still writes to the result itself and to no copy."""
    names = ", ".join(letter * length for letter in "ncdhw")
    text = f"""def @main(%x: Tensor[({names}), float32], %w: Tensor[(?, ?, ?, ?, ?), float32]) {{
      %0 = nn.conv3d(%x, %w, strides=[1, 2, 2], padding=[1, 1, 1, 1, 2, 1]);
      (%0, tanh(nn.conv3d(%x, %w, padding=[2])), nn.conv3d_transpose(%0, %w, strides=[2])) }}"""
    module = relaylite.parse(text)
    planned, plain = (relaylite.compile(module, opt_level=level) for level in (2, 0))
    for shape in [(2, 1, 4, 5, 4), (3, 1, 5, 6, 7)]:
        operands = normal(*shape), normal(32, 1, 2, 4, 4)
        assert_same(planned(*operands), plain(*operands), 1e-5)
