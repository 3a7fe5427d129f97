import numpy as np
import pytest

import relaylite
from relaylite.ir.nodes import Constant
from relaylite.ir.traversal import walk
from tests.passes.harness import after, agrees, executable, groups, kernels, operators, reasons
from tests.support import function_of, normal

ARRAYS = {"x": normal(4, 4), "y": normal(4, 4, seed=1), "b": normal(4)}
DENSE = "%0 = nn.dense(%x, %y);"


def fused(body, options=""):
    return agrees(function_of(body, **ARRAYS), f"fuse-ops{{{options}}}", *ARRAYS.values())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("exp(%x)", ["exp"]),
        ("%x", []),
        ("tanh(exp(%x) + %b)", ["exp add tanh"]),
        ("%0 = exp(%x); sin(%0) * cos(%0)", ["exp sin cos multiply"]),
        ("%0 = exp(%x); %0 * %0", ["exp multiply"]),
        ("%0 = exp(%x); (sin(%0), cos(%0))", ["exp", "sin", "cos"]),
        ("%0 = exp(%x); (%0, sin(%0))", ["exp", "sin"]),
        ("let %a = exp(%x); let %c = %a; sin(%c)", ["exp sin"]),
        ("let %a = exp(%x); let %dead = cos(%a); sin(%a)", ["exp sin"]),
        ("sqrt(sum(exp(%x)))", ["exp sum", "sqrt"]),
        ("sum(transpose(exp(%x)), axis=[0])", ["exp transpose sum"]),
        ("sum(concatenate((%x, %y)))", ["concatenate", "sum"]),
        ("%0 = exp(%x); %0 / sum(%0)", ["exp", "sum", "divide"]),
        ("exp(concatenate((sin(%x), cos(%y))))", ["sin cos concatenate exp"]),
        ("%0 = split(exp(%x), indices_or_sections=2); %0.0 * %0.1", ["exp split multiply"]),
        ("%0 = split(%x, indices_or_sections=2); (%0.0, exp(%0.1))", ["split", "exp"]),
        ("concatenate(split(%x, indices_or_sections=2), axis=1)", ["split concatenate"]),
        ("%0 = (sin(%x), %y); (concatenate(%0), stack(%0))", ["sin", "concatenate", "stack"]),
        ("exp(sort(exp(%x)))", ["exp", "sort", "exp"]),
        ('negative(arange(0, 3, 1, dtype="int32"))', ["arange", "negative"]),
        (
            "let %a: Tensor[(4, 4), float32] = dyn.reshape(%x, shape_of(%y)); %a",
            ["shape_of", "dyn.reshape"],
        ),
        ("negative(argwhere(exp(%x)))", ["exp", "argwhere", "negative"]),
        ("negative(ndarray_size(exp(%x)))", ["exp", "ndarray_size", "negative"]),
        ("sin(annotation.stop_fusion(exp(%x)))", ["exp", "sin"]),
        ("nn.dense(exp(%x), %y)", ["exp", "nn.dense"]),
        (DENSE + "nn.relu(nn.bias_add(%0, %b) + %x)", ["nn.dense nn.bias_add add nn.relu"]),
        (DENSE + "%0 * sigmoid(%0)", ["nn.dense sigmoid multiply"]),
        (DENSE + "%1 = %0 + %b; %1 * sigmoid(%1)", ["nn.dense add sigmoid multiply"]),
        (DENSE + "exp(reshape(%0, newshape=[2, 2, 4]) + %b)", ["nn.dense reshape add exp"]),
        (DENSE + "transpose(exp(%0))", ["nn.dense exp", "transpose"]),
        (DENSE + "%0 + transpose(%x)", ["transpose", "nn.dense add"]),
        (DENSE + "sum(exp(%0))", ["nn.dense exp", "sum"]),
        (DENSE + "%0 + nn.dense(%y, %x)", ["nn.dense", "nn.dense add"]),
        (DENSE + "%0 + nn.dense(%0, %x)", ["nn.dense", "nn.dense add"]),
        (DENSE + '%0 + zeros(shape=[2, 4, 4], dtype="float32")', ["nn.dense", "zeros add"]),
    ],
)
def test_patterns(body, expected):
    assert groups(fused(body)) == expected


def test_a_residual_block_has_one_kernel_for_each_convolution():
    arrays = {"x": normal(1, 2, 5, 5), "w": normal(2, 2, 3, 3), "b": normal(2)}
    body = """
      %0 = nn.relu(nn.bias_add(nn.conv2d(%x, %w, padding=[1, 1]), %b));
      nn.relu(nn.bias_add(nn.conv2d(%0, %w, padding=[1, 1]), %b) + %0)"""
    program = agrees(function_of(body, **arrays), "FuseOps", *arrays.values())
    assert groups(program) == ["nn.conv2d nn.bias_add nn.relu", "nn.conv2d nn.bias_add add nn.relu"]


def test_a_weighted_sum_takes_the_fewest_groups():
    arrays = {f"x{i}": normal(3, seed=i) for i in range(5)}
    text = function_of(" + ".join(f"%{name} * 2f" for name in arrays), **arrays)
    assert len(groups(agrees(text, "fuse-ops{max_ops=4}", *arrays.values()))) == 3


def test_scalars_are_inside_and_count_as_nothing():
    [kernel] = kernels(fused("(%x * 2f + 3f) * %x", "max_ops=3, max_args=1"))
    assert len(kernel.params) == 1
    assert sum(isinstance(binding.expr, Constant) for binding in walk(kernel.body)) == 2


def test_other_constants_are_arguments():
    program = after(function_of("%x + %b", **ARRAYS), "fuse-ops", params={"b": ARRAYS["b"]})
    assert [len(kernel.params) for kernel in kernels(program)] == [2]


@pytest.mark.parametrize("limit", range(1, 9))
def test_limits_hold_around_a_split(limit):
    body = """
      %0 = split(tanh(%x), indices_or_sections=4, axis=1);
      (%0.0 * %0.3 - exp(%0.1), %0.2 * 2f + %0.0)"""
    assert all(len(group.split()) <= limit for group in groups(fused(body, f"max_ops={limit}")))
    for kernel in kernels(fused(body, f"max_args={max(limit, 2)}")):
        assert len(kernel.params) <= max(limit, 2)


def test_an_operator_with_too_many_operands_stands_alone():
    program = fused("exp(concatenate((sin(%x), cos(%y), %y)))", "max_args=1")
    assert groups(program) == ["sin", "cos", "concatenate", "exp"]


def test_a_shared_argument_counts_once():
    assert len(groups(fused("concatenate((sin(%x), cos(%x), %x))", "max_args=1"))) == 1


def test_every_block_is_fused_on_its_own():
    text = """
      type Box { Box(float32) }
      def @main(%x: float32, %n: int32) {
        let %e = exp(%x);
        let %loop = fn (%i: int32, %s: float32) -> float32 {
          if (%i * 2 < %n) { %loop(%i + 1, sin(%s) * %e) } else { %s }
        };
        match (Box(%loop(0, %x))) { Box(%v) => cos(%v) + 1f }
      }"""
    program = agrees(text, "fuse-ops", np.float32(0.5), np.int32(5))
    assert sorted(groups(program)) == ["add", "cos add", "exp", "multiply less", "sin multiply"]


def test_nothing_is_fused_across_a_write():
    body = "let %r = ref(%x); let %a = exp(ref_read(%r)); ref_write(%r, %y); %a + ref_read(%r)"
    assert groups(fused(body)) == ["exp", "add"]


@pytest.mark.parametrize(
    "body",
    [
        'sin(on_device(exp(%x), virtual_device="cpu:0"))',
        'sin(device_copy(exp(%x), src_virtual_device="cpu:0", dst_virtual_device="cpu:1"))',
        'let %a {virtual_device="cpu:0"} = exp(%x); sin(%a)',
    ],
)
def test_nothing_is_fused_across_devices(body):
    assert groups(after(function_of(body, **ARRAYS), "fuse-ops")) == ["exp", "sin"]


def test_fusing_twice_changes_nothing():
    text = function_of(DENSE + "sum(exp(%0) * 2f)", **ARRAYS)
    assert groups(after(text, "fuse-ops,fuse-ops{max_ops=1}")) == groups(after(text, "fuse-ops"))


def test_a_size_check_survives():
    text = "def @main(%x: Tensor[(?), float32]) { let %a: Tensor[(2), float32] = exp(%x); sin(%a) }"
    program = agrees(text, "fuse-ops", normal(2))
    with pytest.raises(relaylite.Error, match=r"expected shape \(2\), found \(3\)"):
        executable(program)(normal(3))


def test_no_check_of_named_sizes_is_added():
    text = """def @main(%x: Tensor[(n), float32], %y: Tensor[(?), float32]) {
      let %z: Tensor[(n), float32] = sort(%y);
      %x + %z }"""
    agrees(text, "fuse-ops", normal(3), normal(1))


@pytest.mark.parametrize("step", ["%{i} = sin(%{j});", "%{i} = sin(%{j}) + %{j};"])
def test_long_programs_fill_their_groups(step):
    lines = "".join(step.format(i=i, j=i - 1) for i in range(1, 1201))
    program = after(function_of(f"%0 = exp(%x); {lines} %1200", x=normal(2)), "fuse-ops")
    assert len(kernels(program)) == -(-len(operators(program)) // 256)


@pytest.mark.parametrize(
    ("body", "options", "reason"),
    [
        ("sqrt(sum(%x))", "", "sum: a reduction ends its group"),
        ("nn.dense(exp(%x), %y)", "", "exp: nn.dense reads its operands from memory"),
        ("sin(exp(%x))", "max_ops=1", "exp: the group would have more than max_ops operators"),
        ("%x * %y + %b", "max_args=2", "multiply: the group would have more than max_args"),
        ("%0 = exp(%x); (sin(%0), cos(%0))", "", "exp: its users do not meet in one group"),
        ("transpose(nn.dense(%x, %y))", "", "nn.dense: only elementwise operators share"),
        ("sin(annotation.stop_fusion(exp(%x)))", "", "exp: annotation.stop_fusion is a barrier"),
    ],
)
def test_each_boundary_is_explained(body, options, reason):
    [(line, message)] = reasons(function_of(body, **ARRAYS), f"fuse-ops{{{options}}}")
    assert line == 2
    assert message.startswith(f"a group ends at {reason}")


def test_a_size_that_an_annotation_hides_stays_hidden():
    """The program is well typed, and fails only in a call that takes the first branch."""
    text = """def @main(%x: Tensor[(3), int32], %y: Tensor[(4), int32], %c: bool) {
      if (%c) { let %hidden: Tensor[(?), int32] = -%x; %hidden + %y } else { %y }
    }"""
    program = agrees(text, "fuse-ops", np.ones(3, "int32"), np.ones(4, "int32"), False)
    assert groups(program) == ["negative add"]
