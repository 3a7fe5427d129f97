"""NVIDIA's compilers build the generated CUDA for an H100. Neither needs a GPU or a driver."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import relaylite
from relaylite.api import checked_program
from relaylite.ir.devices import Device
from relaylite.ir.nodes import Apply, Binding, Var
from relaylite.ir.operator import Op
from relaylite.ir.types import leaves, type_of
from relaylite.ops.registry import operators
from relaylite.planning.maps import is_elementwise
from relaylite.runtime.cuda import NVRTC_OPTIONS
from relaylite.runtime.emit import emit_source
from relaylite.targets.cuda.source import TEMPLATES
from tests.cuda.cases import EDGES
from tests.kernels.cases import together
from tests.recording import module_of, recorded_calls, spread
from tests.support import function_of

SAMPLES = Path(__file__).parents[2] / "samples"


def cuda_of(module):
    """The kernels alone: `emit` also notes each operator that has none."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*runs on array code")
        return emit_source(checked_program(module), Device.parse("cuda:0"))


@pytest.fixture
def nvrtc(monkeypatch):
    """CuPy's own way to NVRTC, told the architecture that it would ask the driver for."""
    compiler = pytest.importorskip("cupy.cuda.compiler", exc_type=ImportError)
    try:
        compiler.nvrtc.getVersion()
    except (ImportError, RuntimeError) as error:
        pytest.skip(f"NVRTC is not installed: {error}")

    def build(source, target=("-arch=sm_90", "cubin")):
        monkeypatch.setattr(compiler, "_get_arch_for_options_for_nvrtc", lambda arch: target)
        return compiler.compile_using_nvrtc(source, NVRTC_OPTIONS, cache_in_memory=True)[0]

    return build


def assert_builds(nvrtc, source):
    assert nvrtc(source).startswith(b"\x7fELF")


def _is_fusable(call):
    args = tuple(Var(None, type_of(operand)) for operand in call.operands)
    binding = Binding(Var(None, type_of(call.result)), Apply(call.op, args))
    return is_elementwise(binding)


@pytest.mark.slow
def test_nvrtc_builds_every_fusable_operator(nvrtc):
    """Each operator becomes a kernel. The maps of all its other dtypes are only checked."""
    fusable = [call for call in recorded_calls() if _is_fusable(call)]
    having_code = {name for name, kind in operators().items() if kind.scalar is not Op.scalar}
    assert all(name.startswith("lower.") for name in having_code - {c.op.name for c in fusable})
    assert_builds(nvrtc, cuda_of(module_of(spread(fusable, 1))))
    typed = {(c.op, *(a.dtype for a in leaves((c.operands, c.result)))): c for c in fusable}
    source = cuda_of(module_of(list(typed.values())))
    assert_builds(nvrtc, re.sub(r"(?m)^RL_KERNEL.*", "", source))


@pytest.mark.slow
def test_nvrtc_builds_every_kind_of_kernel(nvrtc):
    program = together(EDGES.values())
    source = cuda_of(relaylite.parse(function_of(program.body, **program.arrays)))
    for template in TEMPLATES:
        assert f", {template}<" in source
    assert_builds(nvrtc, source)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cnn", "dynamic", "mlp", "transformer"])
def test_nvrtc_builds_the_sample_models(nvrtc, name):
    assert_builds(nvrtc, cuda_of(relaylite.load(SAMPLES / f"{name}.rly")))


def test_arithmetic_is_neither_contracted_nor_flushed(nvrtc):
    source = cuda_of(relaylite.parse("def @main(%x: Tensor[(?), float32]) { %x * %x + %x }"))
    ptx = nvrtc(source, ("-arch=compute_90", "ptx")).decode()
    assert "mul.rn.f32" in ptx
    assert "fma." not in ptx
    assert ".ftz" not in ptx


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_nvcc_compiles_what_emit_prints(tmp_path):
    emit = [sys.executable, "-m", "relaylite", "emit", SAMPLES / "cnn.rly", "--target", "cuda"]
    (path := tmp_path / "kernels.cu").write_bytes(subprocess.check_output(emit))
    command = ["nvcc", "-arch=sm_90", "-Werror", "all-warnings", "-c", path, "-o", os.devnull]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
