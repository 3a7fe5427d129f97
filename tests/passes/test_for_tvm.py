"""What TVM needs of a program is still there after our passes."""

import re

import numpy as np
import pytest

import relaylite
from relaylite.ir.nodes import Constant
from relaylite.ir.traversal import all_bindings
from relaylite.passes.pipeline import STANDARD
from relaylite.syntax.printer import print_program
from tests.passes.harness import after, agrees, applications, kernels, operators
from tests.support import LEVELS, assert_same, function_of, normal

BODY = "nn.relu(nn.dense(%a, %b, units=None) * 1f)"
PARAMS = "%a: Tensor[(2, 3), float32], %b: Tensor[(4, 3), float32]"
MAIN = "def @main(%x: Tensor[(2, 3), float32], %w: Tensor[(4, 3), float32])"
SEALED = {
    'Composite="npu.dense"': f"{MAIN} {{ %0 = fn ({PARAMS}, MARK) {{ {BODY} }}; -%0(%x, %w) }}",
    'Compiler="npu"': f"def @part({PARAMS}, MARK) {{ {BODY} }} {MAIN} {{ -@part(%x, %w) }}",
}


@pytest.mark.parametrize("mark", SEALED)
@pytest.mark.parametrize("pipeline", ["inline", STANDARD])
def test_a_function_for_another_compiler_stays_as_it_is(mark, pipeline):
    program = agrees(SEALED[mark].replace("MARK", mark), pipeline, normal(2, 3), normal(4, 3))
    assert mark in print_program(program)
    assert sorted(operators(program)) == ["multiply", "negative", "nn.dense", "nn.relu"]
    assert len(kernels(program)) == (pipeline == STANDARD)


@pytest.mark.parametrize("mark", SEALED)
def test_to_be_run_it_is_fused_like_any_other(mark):
    x, w = normal(2, 3), normal(4, 3)
    exe = relaylite.compile(relaylite.parse(SEALED[mark].replace("MARK", mark)), opt_level=1)
    assert_same(exe(x, w), -np.maximum(x @ w.T, 0), 1e-6)
    assert exe.stats.kernels == 1


QUANTIZED = """
  %0 = qnn.dense(%x, %w, 1, %z, 0.5f, %s, units=3, out_dtype="int32");
  %1 = qnn.requantize(%0, %s, 0, 0.5f, 0, axis=1, out_dtype="int8");
  %2 = qnn.concatenate((%1, %1), (0.5f, 0.5f), (0, 0), 0.5f, 0);
  qnn.dequantize(%2, %s, %z, axis=1) * %s"""
X, W = np.int8([[1, 2], [3, -4]]), np.int8([[1, 0], [2, -1], [0, 3]])
BOUND = {"w": W, "s": np.float32([0.5, 1, 2]), "z": np.int32([0, 1, -1])}


@pytest.mark.parametrize("pipeline", ["fuse-ops", "fuse-ops{max_args=1}", STANDARD])
def test_scales_and_zeros_stay_constants_within_fused_functions(pipeline):
    program = agrees(function_of(QUANTIZED, x=X, **BOUND), pipeline, X, params=BOUND)
    defined = {binding.var: binding.expr for binding in all_bindings(program)}
    for binding in applications(program):
        op, args = binding.expr.op, binding.expr.args
        first = {"qnn.dense": 2, "multiply": len(args)}.get(op.name, 1)
        for arg in args[first:]:
            fields = defined[arg].operands or [arg]
            assert all(isinstance(defined[field], Constant) for field in fields), op.name
    # TVM takes no constant but a scalar anywhere else in a fused function.
    assert re.search(r"multiply\(%\w+, %p\d\)", print_program(program))


@pytest.mark.parametrize("level", LEVELS)
def test_such_functions_run_at_every_level(level):
    module = relaylite.parse(function_of(QUANTIZED, x=X, **BOUND))
    fused = relaylite.transform(module, "fuse-ops", params=BOUND)
    scale, zero = BOUND["s"], BOUND["z"]
    steps = (X - 1) @ (W - zero[:, None]).T * scale / 0.5
    expected = np.tile((steps - zero) * scale * scale, (2, 1)).astype("float32")
    assert_same(relaylite.compile(fused, opt_level=level)(X), expected)


def test_an_omitted_scale_stays_within_too():
    scale = "meta[relay.Constant][7] /* ty=Tensor[(2), float32] */"
    text = print_program(after(function_of(f"qnn.dequantize(%x, {scale}, 0)", x=X), "fuse-ops"))
    assert f"qnn.dequantize(%p0, {scale}, 0" in text
