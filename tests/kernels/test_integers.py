"""The integer kernels and narrow weights give the bits of level 0, in every build."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import relaylite
from relaylite.api import checked_program
from relaylite.ir.dtypes import DType
from relaylite.planning.views import View
from relaylite.runtime.emit import emit_plans
from relaylite.runtime.native import NativeExecutor
from relaylite.targets.cpu import fields, integer_weights
from relaylite.targets.cpu.weights import Weights
from tests.kernels import integer_cases
from tests.kernels.cases import case, on_x86
from tests.kernels.integer_cases import FAMILIES, KERNELS, assert_exact
from tests.kernels.test_cases import BUILDS, cpu_has, cpu_lacks, sanitized
from tests.support import function_of

pytestmark = pytest.mark.usefixtures("only_generated_kernels")


@pytest.mark.parametrize("family", FAMILIES)
def test_random_programs_are_exact(family):
    assert_exact([family], range(25))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_many_more_are(family):
    assert_exact([family], range(25, 225))


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    "flags",
    [
        *BUILDS,
        pytest.param("-DLANES=4", marks=cpu_has("avx"), id="plain C"),
        pytest.param("-march=haswell -mavxvnni", marks=cpu_has("avx_vnni"), id="AVX-VNNI"),
        pytest.param("-march=cascadelake", marks=cpu_has("avx512_vnni"), id="AVX-512 VNNI"),
    ],
)
def test_other_builds_are_exact_too(compiler, flags, use_compiler):
    use_compiler(f"{compiler} {flags}")
    assert_exact(FAMILIES, range(25))


@on_x86
@cpu_has("avx2")
@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/usr/include/simde"), reason="SIMDe is not installed")
@pytest.mark.parametrize(
    ("flags", "width", "quads"),
    [
        pytest.param("-DBITS=256 -DVNNI", 16, fields.UNSIGNED_QUADS, marks=cpu_lacks("avx_vnni")),
        pytest.param("-DBITS=512", 32, fields.SATURATING_QUADS, marks=cpu_lacks("avx512vl")),
        pytest.param(
            "-DBITS=512 -DVNNI", 32, fields.UNSIGNED_QUADS, marks=cpu_lacks("avx512_vnni")
        ),
    ],
)
def test_instructions_that_the_cpu_may_lack_are_exact_when_emulated(
    flags, width, quads, use_compiler, monkeypatch
):
    def build(executor):
        usual(executor)
        weights = executor.target.library.weights
        assert (weights.panel_width, weights.quads) == (width, quads)

    usual = NativeExecutor.build
    monkeypatch.setattr(NativeExecutor, "build", build)
    use_compiler(f"gcc -march=haswell -O1 {flags} -include {Path(__file__).parent / 'emulated.h'}")
    assert_exact(KERNELS, range(25))


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", pytest.param("-DLANES=16", marks=cpu_lacks("avx512vl"))])
def test_no_integer_kernel_touches_memory_outside_its_buffers(flags, use_compiler):
    use_compiler(f"gcc -fsanitize=address -O1 {flags}")
    done = sanitized("-m", integer_cases.__name__, "40")
    assert done.stdout == "exact\n", done.stderr


@pytest.mark.parametrize(
    ("weights", "step", "spills"),
    [
        ([32, 32, 0, 0, 32, 32, 0, 0], fields.BY_OCTETS, 0),  # a half sum reaches 255 * 128
        ([32, 32, 0, 0, 32, 33, 0, 0], fields.BY_OCTETS, 1),
        ([0, 0, -64, -64, 0, 0, 64, 64], fields.BY_OCTETS, 0),
        ([0, 0, -64, -65, 0, 0, 0, 0], fields.BY_OCTETS, 1),
        ([127, 127, 127, 127, -128, 127, 127, -128], fields.BY_OCTETS, 2),
        ([64] * 64, fields.BY_QUADS, 0),
        ([65, *[64] * 63], fields.BY_QUADS, 1),
        ([65] * 64, fields.BY_PAIRS, 0),
    ],
)
def test_weights_that_could_saturate_are_spilled(weights, step, spills):
    w = np.zeros((3, 64), "int8")
    w[1, : len(weights)] = weights
    packing = integer_weights.packed(Weights(), View.of_constant(w[None]), 64, DType.UINT8)
    assert (packing.step, packing.spills.places.shape[0] if packing.spills else 0) == (step, spills)
    x = np.array([np.where(w[1] > 0, 255, 0), np.where(w[1] < 0, 255, 0), [255] * 64], "uint8")
    found = case('nn.dense(%x, %w, out_dtype="int32")', x=x, w=w).result(2)
    np.testing.assert_array_equal(found, x.astype(int) @ w.T.astype(int))


@pytest.mark.parametrize(("channels", "size"), [(114, 4), (115, 2)])
def test_winograd_is_exact_up_to_the_limit_of_its_tiles(channels, size):
    x = np.full((1, channels, 14, 14), 255, "uint8")
    w = np.full((256, channels, 3, 3), 127, "int8")
    w[::2] *= -1
    program = case('nn.conv2d(%x, %w, out_dtype="int32")', x=x, w=w)
    plan = emit_plans(
        checked_program(relaylite.parse(function_of(program.body, x=x, w=w)), {"w": w})
    )
    assert re.search(rf"rl_integer_winograd.*size={size},", plan, re.DOTALL)
    expected = 255 * w.sum((1, 2, 3), "int32")[:, None, None]
    np.testing.assert_array_equal(program.result(2), np.broadcast_to(expected, (1, 256, 12, 12)))
