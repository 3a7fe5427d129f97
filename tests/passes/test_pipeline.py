import random
from pathlib import Path

import numpy as np
import pytest

import relaylite
from relaylite.ir.nodes import Omitted
from relaylite.passes.pipeline import STANDARD, parse_pipeline, passes
from tests.passes.harness import after, agrees, count, groups, operators
from tests.support import function_of, normal

ROOT = Path(__file__).parents[2]


def test_options_and_tvm_spellings():
    steps = parse_pipeline(" InferType, FoldConstant ,FuseOps{max_ops = 4, max_args=2},")
    assert [step.name for step in steps] == ["infer-type", "fold-constant", "fuse-ops"]
    assert steps[-1].options == {"max_ops": 4, "max_args": 2}
    assert parse_pipeline("") == []


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("fuse-op", "there is no pass fuse-op; did you mean fuse-ops?"),
        ("fuse-ops{max_op=1}", "no option max_op; did you mean max_ops?"),
        ("fuse-ops{max_ops=1", "cannot read the pipeline"),
        ("fuse-ops{max_ops=many}", "max_ops: expected an integer, found 'many'"),
        ("fuse-ops{max_ops=true}", "max_ops: expected an integer, found 'true'"),
        ("fuse-ops{max_ops=0}", "max_ops: expected 1 or more, found 0"),
        ("fuse-ops{max_args=-1}", "max_args: expected 1 or more, found -1"),
        ("fuse-ops{max_args=x}", "max_args: expected an integer, found 'x'"),
        ("fuse-ops{max_ops=1, max_ops=2}", "given twice"),
        ("to-mixed-precision{dtype=int8}", 'expected "float16" or "bfloat16", found \'int8\''),
        ("to-mixed-precision{out_dtype=bfloat16}", "expected float32 or float16"),
        ("to-mixed-precision{keep=add+dense}", "no operator dense; did you mean nn.dense?"),
    ],
)
def test_bad_pipelines(pipeline, message):
    with pytest.raises(relaylite.Error) as caught:
        relaylite.transform(relaylite.parse("def @main() { 1 }"), pipeline)
    assert message in str(caught.value)


def test_every_pass_is_documented():
    page = (ROOT / "docs" / "passes.md").read_text()
    for name, definition in passes().items():
        if not name.startswith("lower."):
            assert all(f"`{word}`" in page for word in (name, *definition.aliases))


def test_what_cannot_run_passes_through():
    text = """def @main(%x: Tensor[(2), float32]) {
      %0 = vendor.noise(%x) /* ty=Tensor[(2), float32] */;
      %1 = vendor.noise(%x) /* ty=Tensor[(2), float32] */;
      %0 + %1 * meta[relay.Constant][0] /* ty=Tensor[(2), float32] */ }"""
    with pytest.warns(UserWarning, match="vendor.noise"):
        program = after(text, f"to-mixed-precision,{STANDARD}")
    assert operators(program).count("vendor.noise") == 2
    assert count(program, Omitted) == 1
    assert groups(program) == ["multiply add"]


def test_the_samples():
    assert len(groups(after((ROOT / "samples" / "fusion.rly").read_text(), "fuse-ops"))) == 3
    text = (ROOT / "samples" / "mixed_precision.rly").read_text()
    assert operators(after(text, "to-mixed-precision")).count("cast") == 4


# Each maps 2 x 2 matrices to another.
FORMS = [
    "tanh({a})",
    "{a} + {b}",
    "{a} * 1f",
    "{a} * (2f - 1.5f)",
    "negative({a})",
    "transpose({a})",
    "tanh(nn.dense({a}, {b}))",
    "{a} - max({b}, axis=[1], keepdims=True)",
    "nn.dropout({a}).0",
    "({a}, {b}).1",
    "reshape(reshape({a}, newshape=[4]), newshape=[2, 2])",
    "dyn.reshape({a}, shape_of({b}))",
    "concatenate(split({a}, indices_or_sections=2))",
    'cast(cast({a}, dtype="float64"), dtype="float32")',
    "ones_like({a})",
    "if (%c) {{ sin({a}) }} else {{ {b} }}",
    "if (1 < 2) {{ {a} }} else {{ cos({b}) }}",
    "(fn (%p: Tensor[(?, ?), float32]) {{ %p + {b} }})({a})",
    "match (({a}, {b})) {{ (%p, _) => sin(%p) }}",
    "@halve({a}, 2)",
    "%swap({a})",
    "ref_read(%r)",
]
PROGRAM = """
def @halve(%a: Tensor[(2, 2), float32], %n: int32) -> Tensor[(2, 2), float32] {{
  if (%n > 0) {{ @halve(%a * 0.5f, %n - 1) }} else {{ %a }}
}}
{}"""
SWAP = """let %r = ref(%v0);
  let %swap = fn (%new: Tensor[(2, 2), float32]) {
    let %old = ref_read(%r); ref_write(%r, %new); %old
  };"""


@pytest.mark.parametrize("seed", range(40))
def test_random_pipelines_keep_the_result(seed):
    rng = random.Random(seed)
    body = SWAP
    for i in range(1, 16):
        a, b = (f"%v{rng.randrange(max(0, i - 3), i)}" for _ in "ab")
        body += f"let %v{i} = {rng.choice(FORMS).format(a=a, b=b)};\n"
    arrays = {"v0": normal(2, 2), "c": np.array(seed % 2 == 0)}
    text = PROGRAM.format(function_of(body + "(%v15, %v14, ref_read(%r))", **arrays))
    if seed % 3 == 0:
        text = text.replace("%v0: Tensor[(2, 2)", "%v0: Tensor[(?, n)")
    names = [*STANDARD.split(","), "fuse-ops{max_ops=3}", "fuse-ops{max_args=2}"]
    agrees(text, ",".join(rng.choices(names, k=6)), *arrays.values(), tolerance=1e-6)
