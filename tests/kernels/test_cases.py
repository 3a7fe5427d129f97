"""Every kernel against NumPy, in this machine's build and in those of other machines."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from relaylite.targets.cpu.source import LIBRARIES, amalgamate
from tests.kernels.cases import CASES, on_x86, together
from tests.support import assert_same

pytestmark = pytest.mark.usefixtures("only_generated_kernels")


def _has(feature):
    description = Path("/proc/cpuinfo")
    return description.exists() and feature in description.read_text().split()


def cpu_has(feature):
    return pytest.mark.skipif(not _has(feature), reason=f"the CPU lacks {feature}")


def cpu_lacks(feature):
    """For a build that stands in for a feature, and takes long to compile."""
    return pytest.mark.skipif(_has(feature), reason=f"{feature} itself is tested")


BUILDS = [
    pytest.param("-march=x86-64", marks=on_x86, id="128-bit"),
    pytest.param("-march=haswell", marks=cpu_has("avx2"), id="AVX2"),
    pytest.param("-march=skylake-avx512", marks=cpu_has("avx512vl"), id="AVX-512"),
    # The blocking of AVX-512, on whatever instructions this CPU has.
    pytest.param("-DLANES=16", marks=cpu_lacks("avx512vl"), id="16 lanes"),
]


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy(name):
    CASES[name].assert_agrees(threads=1)
    CASES[name].assert_agrees(threads=3)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flags", BUILDS)
def test_other_builds_agree_too(compiler, flags, use_compiler, subtests):
    use_compiler(f"{compiler} {flags}")
    for (name, case), found in zip(CASES.items(), together(CASES.values()).result(2, threads=2)):
        with subtests.test(name):
            assert_same(found, case.result(0), case.tolerance)


@on_x86
@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("cpu", ["skylake-avx512", "cascadelake", "alderlake"])
def test_compiles_for_avx512_and_vnni_without_warnings(compiler, cpu, use_compiler):
    use_compiler(compiler)
    source = amalgamate(file for files in LIBRARIES.values() for file in files)
    flags = ["-std=gnu11", "-O1", f"-march={cpu}", "-fopenmp-simd", "-Wall", "-Werror"]
    command = [compiler, *flags, "-Wno-unused-function", "-c", "-xc", "-", "-o", os.devnull]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


SANITIZED = """
import contextlib, warnings
import numpy as np, relaylite
from tests.kernels.cases import CASES, case

warnings.simplefilter("error")  # such as that of falling back to level 1
for program in CASES.values():
    program.assert_agrees(threads=2)
far = np.array([-2**31, -9, 8, 2**31 - 1], "int32")
for call in (
    *(f'take(%x * 2.0, %i, axis=0, mode="{mode}")' for mode in ("clip", "wrap", "fast")),
    "gather(%x * 2.0, %i, axis=0)",
    "scatter_elements(%x, %i, take(%x, %i))",
):
    with contextlib.suppress(relaylite.Error):
        case(f"exp({call})", x=(8,), i=far).result(2)
print("clean")
"""


def sanitized(*arguments):
    """Run Python such that it can load kernels that were built with AddressSanitizer."""
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    if not os.path.isabs(runtime):
        pytest.skip("AddressSanitizer is not installed")
    return subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )


@pytest.mark.slow
def test_no_kernel_touches_memory_outside_its_buffers(use_compiler):
    use_compiler("gcc -fsanitize=address -O1")
    done = sanitized("-c", SANITIZED)
    assert done.stdout == "clean\n", done.stderr
