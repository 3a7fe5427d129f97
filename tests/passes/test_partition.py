"""`merge-composite` and `partition`."""

import itertools
import random
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pytest

import relaylite
from relaylite.ir.nodes import Apply, Function
from relaylite.ir.traversal import all_bindings, walk
from relaylite.syntax.printer import print_program
from tests.passes.harness import after, agrees, reasons
from tests.support import LEVELS, assert_same, function_of, normal, run

X, W, B = normal(1, 2, 5, 5), normal(2, 2, 1, 1), normal(2)
MERGE = "merge-composite{compiler=npu}"
PATTERNS = """def @npu.conv(%x, %w) { nn.conv2d(%x, %w, strides=[1, 1]) }
def @npu.biased(%b, %x, %w) { nn.bias_add(npu.conv(%x, %w), %b) }
def @npu.layer(%x, %w, %b) { @active(npu.biased(%b, %x, %w)) }
def @active(%x) { nn.relu(%x) }
def @dsp.exp(%x) { exp(%x) }
"""


def main(body):
    return function_of(body, x=X, w=W, b=B)


def composites(program):
    functions = (b.expr for b in all_bindings(program) if isinstance(b.expr, Function))
    return [dict(function.attributes)["Composite"] for function in functions]


def regions(program):
    return [
        " ".join(b.expr.op.name for b in walk(function.body) if isinstance(b.expr, Apply))
        for function in program.functions.values()
        if "Compiler" in dict(function.attributes)
    ]


def partitioned(body, ops):
    return agrees(main(body), f"partition{{compiler=npu, ops={ops}}}", X, W, B)


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("exp(nn.relu(nn.bias_add(nn.conv2d(%x, %w), %b)))", ["npu.layer"]),
        (
            "nn.bias_add(nn.conv2d(nn.conv2d(%x, %w, padding=[1, 1]), %w), %b)",
            ["npu.conv", "npu.biased"],
        ),
        ("%0 = nn.bias_add(nn.conv2d(%x, %w), %b); nn.relu(%0) + %0", ["npu.biased"]),
        ("nn.conv2d(%x, %w, strides=[2, 2])", []),
        ("let %c = nn.conv2d(%x, %w); if (True) { nn.bias_add(%c, %b) } else { %x }", ["npu.conv"]),
        ('on_device(nn.conv2d(%x, %w), virtual_device="cpu")', []),
    ],
)
def test_the_largest_pattern_that_fits_is_merged_once(body, found):
    assert composites(agrees(PATTERNS + main(body), f"{MERGE},{MERGE}", X, W, B)) == found


def test_a_composite_has_the_form_of_its_pattern():
    text = "def @npu.f(%b, %a) { exp(%a) * 2f + %b }" + main("%x + 2f * exp(%x)")
    printed = print_program(agrees(text, MERGE, X, W, B))
    assert 'PartitionedFromPattern="exp_multiply_add_", Composite="npu.f"' in printed
    assert "exp(%FunctionVar_0_1)" in printed
    assert "(%x, %x)" in printed


def test_why_a_pattern_does_not_match():
    body = (
        "%0 = nn.conv2d(%x, %w);\n%1 = nn.bias_add(%0, %b) + %0;\nnn.conv2d(%1, %w, strides=[2, 2])"
    )
    assert reasons(PATTERNS + main(body), MERGE) == [
        (8, "npu.biased does not match: its nn.conv2d has other users"),
        (9, "npu.conv does not match: nn.conv2d has strides=[2, 2], and not [1, 1]"),
    ]


def test_definitions_that_are_no_patterns_and_none_at_all():
    with pytest.warns(UserWarning, match="@npu.f is not used as a pattern"):
        after("def @npu.f(%x) { if (True) { %x } else { -%x } }" + main("-%x"), MERGE)
    with pytest.warns(UserWarning, match=r"has a definition @npu\.\*"):
        after(main("-%x"), MERGE)
    with pytest.warns(UserWarning, match="nothing goes to npu"):
        after(main("-%x"), "partition{compiler=npu}")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("ops=exp", "needs the option compiler"),
        ("compiler=a b", "expected a name such as npu"),
        ("compiler=npu, ops=relu", "did you mean nn.relu"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(relaylite.Error, match=words):
        after(main("-%x"), f"partition{{{options}}}")


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("exp(abs(-exp(%x)))", ["exp", "abs exp"]),
        ("%0 = exp(%x); %0 + -%0", ["exp", "add"]),  # one region would be a cycle
        ("%0 = exp(%x); (-%0, %0 + abs(%0))", ["exp abs add"]),
        ("(-exp(%x), -abs(%w))", ["exp abs"]),
        ("%0 = abs(%x); -exp(%x) + %0", ["exp", "abs add"]),
        (
            "%0 = split(exp(%x), indices_or_sections=2, axis=1); concatenate((%0.1, -%x), axis=1)",
            ["exp split concatenate"],
        ),
        (
            "let %r = ref(%x); ref_write(%r, exp(%x)); let %p = ref_read(%r); abs(%p)",
            ["exp", "abs"],
        ),
        ("let %e = exp(%x); if (True) { abs(%e) + 1f } else { -%e }", ["exp", "abs add"]),
    ],
)
def test_regions(body, found):
    assert regions(partitioned(body, "exp+abs+add+split+concatenate")) == found


def has_cycle(sources, groups):
    edges = {}
    for node, before in enumerate(sources):
        own = groups.get(node, ("host", node))
        edges.setdefault(own, set()).update({groups.get(s, ("host", s)) for s in before} - {own})
    try:
        TopologicalSorter(edges).prepare()
    except CycleError:
        return True
    return False


@pytest.mark.parametrize("seed", range(25))
def test_no_division_has_fewer_regions(seed):
    rng = random.Random(seed)
    sources = [[], *(rng.choices(range(max(n - 3, 0), n), k=2) for n in range(1, 11))]
    taken = sorted(rng.sample(range(1, 11), 6))
    lines = [
        f"%{n} = {'add' if n in taken else 'subtract'}(%{before[0]}, %{before[1]});"
        for n, before in enumerate(sources)
        if before
    ]
    ends = ", ".join(f"%{n}" for n in range(11))
    count = len(regions(partitioned(f"%0 = -%x; {' '.join(lines)} ({ends})", "add")))
    fewer = itertools.product(range(count - 1), repeat=len(taken))
    assert count
    assert all(has_cycle(sources, dict(zip(taken, groups))) for groups in fewer)


def test_tvms_form_with_composites_constants_and_a_second_compiler():
    text = PATTERNS + main("exp(npu.conv(nn.relu(nn.bias_add(nn.conv2d(%x, %w), %b)), %w))")
    steps = MERGE + ",partition{compiler=npu}"
    steps += ",MergeComposite{compiler=dsp},PartitionGraph{compiler=dsp}"
    program = agrees(text, steps, X, params={"w": W, "b": B})
    assert regions(program) == ["nn.conv2d nn.bias_add nn.relu npu.conv", "exp"]
    printed = print_program(program)
    assert (
        "def @tvmgen_default_npu_main_0(%npu_0_i0: Tensor[(1, 2, 5, 5), float32], "
        'Compiler="npu", Primitive=1, Inline=1, global_symbol="tvmgen_default_npu_main_0")'
    ) in printed
    assert "def @npu.conv(" in printed
    assert "def @npu.layer" not in printed


@pytest.mark.parametrize("level", LEVELS)
def test_a_partitioned_program_runs_on_as_many_kernels_and_keeps_its_names(level):
    text = PATTERNS + main(
        "%1 = nn.relu(nn.bias_add(nn.conv2d(%x, %w), %b)); %2 = abs(%1); (-%1, %2)"
    )
    whole = relaylite.parse(text)
    cut = relaylite.transform(whole, f"{MERGE},partition{{compiler=npu, ops=abs}}")
    first, second = (relaylite.compile(module, opt_level=level) for module in (whole, cut))
    assert_same(second(X, W, B), first(X, W, B))
    assert second.stats.kernels == first.stats.kernels
    assert {v.name: v.op for v in cut.values() if v.op and v.name} == {"1": "nn.relu", "2": "abs"}


def test_effects_keep_their_order_and_a_loop_stays_a_loop():
    body = """let %r = ref(%x); ref_write(%r, -exp(-exp(%x))); let %p = ref_read(%r);
    ref_write(%r, %x); (%p, ref_read(%r))"""
    partitioned(body, "exp")
    text = """def @main(%n: int32, %s: int32) -> int32 {
      if (%n == 0) { %s } else { @main(%n - 1, %s + 2) }
    }"""
    program = after(text, "partition{compiler=npu, ops=add+subtract+equal}")
    assert_same(run(print_program(program), 500, 0, level=1), np.int32(1000))


def test_why_each_operator_stays_on_the_host():
    body = """%0 = on_device(abs(%x), virtual_device="cpu");
    %1 = random_uniform(shape=[5]);
    %2 = fn (%p, Primitive=1) { abs(%p) }(%0);
    %3 = fn (%p, Composite="dsp.abs") { abs(%p) }(%2);
    -abs(%3 + %1)"""
    found = reasons(main(body), "partition{compiler=npu, ops=abs+add+random_uniform}")
    absent = "stays on the host: it is not among the ops, nor in a composite of npu"
    assert sorted(found) == [
        (2, "abs stays on the host: it is tied to a device"),
        (2, f"on_device {absent}"),
        (
            3,
            "random_uniform stays on the host: it has an effect, which has to keep its turn",
        ),
        (4, "a fused function stays on the host: it was fused before the program was partitioned"),
        (5, "dsp.abs stays on the host: it is no composite of npu"),
        (6, f"negative {absent}"),
    ]
