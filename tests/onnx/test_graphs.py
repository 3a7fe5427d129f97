"""Whole graphs: symbolic sizes, control flow, functions and names, against ONNX Runtime."""

import re

import numpy as np
import pytest

import relaylite
from tests.onnx.models import assert_imports, ints, one_node, onnx, parsed
from tests.support import LEVELS, assert_same, normal

# As PyTorch writes `x.view(batch, length, 2, 3)`, attention, and the way back.
HEADS = """
g (float[batch, length, 6] x, float[batch, 1, 1, length] mask) => (y)
<int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[2] tail = {2, 3},
 int64[1] all = {6}> {
  shape = Shape(x)
  b = Gather(shape, zero)  n = Gather(shape, one)
  bs = Unsqueeze(b, first)  ns = Unsqueeze(n, first)
  split = Concat<axis = 0>(bs, ns, tail)
  heads = Reshape(x, split)
  q = Transpose<perm = [0, 2, 1, 3]>(heads)
  k = Transpose<perm = [0, 2, 3, 1]>(heads)
  scores = MatMul(q, k)
  masked = Add(scores, mask)
  weights = Softmax(masked)
  mixed = MatMul(weights, q)
  back = Transpose<perm = [0, 2, 1, 3]>(mixed)
  merged = Concat<axis = 0>(bs, ns, all)
  y = Reshape(back, merged)
}
"""


def test_shape_arithmetic_folds_into_reshape_codes():
    module = relaylite.from_onnx(parsed(HEADS))
    assert "%x: Tensor[(batch, length, 6), float32]" in str(module)
    assert not re.search(r"shape_of|dyn\.", str(module))
    lowered = relaylite.transform(module, "lower.attention")
    assert "lower.attention" in str(lowered)


@pytest.mark.parametrize("level", [0, 1, pytest.param(2, marks=pytest.mark.slow)])
def test_one_executable_serves_all_sizes(level):
    calls = [
        {"x": normal(b, n, 6), "mask": normal(b, 1, 1, n)} for b, n in [(1, 1), (2, 5), (3, 2)]
    ]
    assert_imports(parsed(HEADS), *calls, level=level)


def test_sizes_that_are_needed_at_run_time():
    model = parsed("""
    g (float[b, n, 4] x, float[b, past, 4] cache) => (rows, positions, filled, odd, halved)
    <int64[2] flat = {-1, 4}, int64 zero = {0}, int64 one = {1}, int64[3] two = {1, 2, 1},
     int64[3] keep = {-1, -1, 1}, int64[1] minus = {-1}, int64[3] ones = {1, 1, 1}> {
      all = Concat<axis = 1>(cache, x)
      shape = Shape(all)
      matrix = Reshape(all, flat)
      rows = Reshape(matrix, shape)
      cached = Shape(cache)
      start = Gather(cached, one)  stop = Gather(shape, one)
      positions = Range(start, stop, one)
      is_kept = Equal(keep, minus)
      target = Where(is_kept, shape, ones)
      filled = ConstantOfShape<value = int32[1] {7}>(target)
      odd = Mod(shape, two)
      smaller = Div(shape, two)
      origin = Sub(ones, ones)
      halved = Slice(all, origin, smaller)
    }""")
    shapes = [(2, 3, 2), (1, 1, 0), (3, 2, 4)]
    calls = [{"x": normal(b, n, 4), "cache": normal(b, past, 4, seed=1)} for b, n, past in shapes]
    assert_imports(model, *calls, level=1)


def test_unnamed_sizes_are_not_taken_to_be_equal():
    model = parsed("g (float[?] a, float[?] b) => (y) { s = Shape(b)  y = Expand(a, s) }")
    assert_imports(model, *[{"a": normal(m), "b": normal(n)} for m, n in [(1, 3), (3, 1), (2, 2)]])


@pytest.mark.parametrize("level", LEVELS[:2])
def test_branches_capture_values_and_differ_in_size(level):
    model = parsed("""
    g (bool[1] c, bool d, float[3] x) => (y, size) {
      doubled = Add(x, x)
      y = If(c) <
        then_branch = t () => (r) {
          r = If(d) <then_branch = tt () => (a) { a = Mul(doubled, x) },
                     else_branch = te () => (b) { b = Neg(x) }>
        },
        else_branch = e () => (s) { s = Concat<axis = 0>(doubled, x) }>
      size = Shape(y)
    }""")
    flags = [(True, True), (True, False), (False, True)]
    calls = [{"c": np.array([c]), "d": np.array(d), "x": normal(3)} for c, d in flags]
    assert_imports(model, *calls, level=level)


def test_a_branch_that_the_sizes_rule_out_is_not_imported():
    model = parsed("""
    g (float[n, 1] x) => (y) <int64[1] one = {1}> {
      last = Shape<start = 1>(x)
      c = Equal(last, one)
      y = If(c) <then_branch = t () => (a) { a = Squeeze(x, one) },
                 else_branch = e () => (b) { b = Det(x) }>
    }""")
    assert_same(
        relaylite.compile(relaylite.from_onnx(model), opt_level=0)([[2.0]]), np.float32([2])
    )


LOOP = """
g (int64 most, float limit, float[n] x) => (grown, total, steps, prefixes)
<bool go = {1}, float zero = {0}, int64[1] first = {0}, int64[1] two = {2}> {
  grown, total, steps, prefixes = Loop(COUNT, go, x, zero) <
    body = b (int64 i, bool c, float[?] so_far, float sum)
        => (goes_on, longer, more, step, prefix) {
      longer = Concat<axis = 0>(so_far, x)
      number = Cast<to = 1>(i)
      more = Add(sum, number)
      goes_on = Less(more, limit)
      step = Mul(x, number)
      prefix = Slice(longer, first, two)
    }>
}
"""


@pytest.mark.parametrize("level", LEVELS[:2])
@pytest.mark.parametrize("count", ["most", '""', "two"])
def test_loops_capture_grow_and_stack(count, level):
    limits = [(3, 1e9), (70, 1e9), (64, 1e9), (50, 5), (1, 0)]
    calls = [
        {"most": np.array(most), "limit": np.array(min(limit, 2500), "float32"), "x": normal(2)}
        for most, limit in limits
    ]
    assert_imports(parsed(LOOP.replace("COUNT", count)), *calls, level=level)


def test_a_loop_that_never_runs():
    executable = relaylite.compile(
        relaylite.from_onnx(parsed(LOOP.replace("COUNT", "most"))), opt_level=0
    )
    grown, total, steps, _ = executable(0, 9.0, x := normal(3))
    assert_same((grown, total, steps), (x, np.float32(0), np.zeros((0, 3), "float32")))


def test_loops_nest():
    model = parsed("""
    g (int64 n, float[2] x) => (y) <bool go = {1}> {
      y = Loop(n, go, x) <body = outer (int64 i, bool c, float[2] a) => (c2, b) {
        c2 = Identity(c)
        b = Loop(i, go, a) <body = inner (int64 j, bool d, float[2] p) => (d2, q) {
          d2 = Identity(d)
          both = Mul(i, j)
          weight = Cast<to = 1>(both)
          scaled = Mul(x, weight)
          q = Add(p, scaled)
        }>
      }>
    }""")
    assert_imports(model, {"n": np.array(5), "x": normal(2)}, level=1)


def test_scans_go_either_way_along_any_axis():
    model = parsed("""
    g (float[2] start, float[2, t] x) => (last, sums) {
      last, sums = Scan(start, x) <
        num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
        scan_output_axes = [1], scan_output_directions = [1],
        body = b (float[2] sum, float[2] item) => (more, out) {
          more = Add(sum, item)  out = Mul(more, start)
        }>
    }""")
    assert_imports(model, *[{"start": normal(2), "x": normal(2, t)} for t in (1, 40)])


def test_functions_are_inlined_with_their_attributes():
    functions = """
    <domain: "local", opset_import: ["" : 18]>
    Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
    <domain: "local", opset_import: ["" : 18, "local" : 1]>
    Twice <outer> (x, low) => (y) { a = local.Leak<slope: float = @outer>(x)  y = Clip(a, low) }
    """
    text = """
    g (float[4] x) => (a, y, z) <float low = {-0.5}> {
      a = local.Leak(x)  y = local.Twice<outer = 3.0>(x, low)  z = local.Twice<outer = 2.0>(x)
    }"""
    found = relaylite.compile(relaylite.from_onnx(parsed(text, functions=functions)), opt_level=0)
    expected = [[-0.5, -0.025, 0, 1], [-0.5, -0.3, 0, 1], [-4, -0.2, 0, 1]]
    assert_same(found([-2, -0.1, 0, 1]), tuple(np.float32(expected)), 1e-7)


def test_sequences_of_a_known_length():
    model = parsed("""
    g (float[3, n] x) => (y) <int64 last = {-1}> {
      rows = SplitToSequence<keepdims = 0>(x)
      row = SequenceAt(rows, last)
      more = SequenceInsert(rows, row, last)
      y = ConcatFromSequence<axis = 1, new_axis = 1>(more)
    }""")
    assert_imports(model, {"x": normal(3, 2)})


def test_inputs_keep_their_names_and_order():
    names = ["z", "0", "input.1", "a b/é", 'say "x"\n', "def", "x:0", "onnx::Add_3"]
    size_names = ["2x", "a + 1", "a - 1", "if", "None", "_", "größe", "float32"]
    helper = onnx.helper
    inputs = [helper.make_tensor_value_info(n, 1, [size]) for n, size in zip(names, size_names)]
    node = helper.make_node("Concat", names[::-1], ["y"], axis=0)
    graph = helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name="y")])
    module = relaylite.parse(str(relaylite.from_onnx(helper.make_model(graph))))
    executable, arrays = relaylite.compile(module, opt_level=0), [normal(n + 1) for n in range(8)]
    assert_same(executable(*arrays), np.concatenate(arrays[::-1]))
    assert_same(executable(dict(zip(names, arrays))), np.concatenate(arrays[::-1]))


def test_an_input_with_an_initializer_is_a_constant():
    model = parsed(
        "g (float[2] x, float[2] w) => (y, w, x) <float[2] w = {1, 2}> { y = Add(x, w) }"
    )
    found = relaylite.compile(relaylite.from_onnx(model), opt_level=0)([3, 4])
    assert_same(found, tuple(np.float32([[4, 6], [1, 2], [3, 4]])))


def test_an_error_at_run_time_quotes_the_node():
    model, arguments = one_node("Gather", [normal(3), ints(3)])
    with pytest.raises(relaylite.Error, match=r"(?s)found 3.*out0 = Gather\(in0, in1\)"):
        relaylite.compile(relaylite.from_onnx(model), opt_level=0)(arguments)
