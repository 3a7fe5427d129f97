"""A tile's sums stay in registers. A spill changes no result, and may show on one CPU alone."""

import re
import subprocess

import pytest

from relaylite.runtime.toolchain import FLOAT_FLAGS, LANGUAGE_FLAGS, LIBRARY_FLAGS
from relaylite.targets.cpu.source import LIBRARIES, amalgamate
from tests.kernels.cases import on_x86

SPILL = re.compile(r"vmov(?:[au]ps|dq[au]\d*)\s+%[yz]mm\d+, -?\d*\(%r[sb]p\)")


def innermost_loops(assembly):
    """Each one's function and text, from a label to a jump back to it."""
    lines, labels, last_end = assembly.splitlines(), {}, -1
    for number, line in enumerate(lines):
        if label := re.match(r"\.L\w+(?=:)", line):
            labels[label[0]] = number
        elif label := re.match(r"\w[\w.]*(?=:)", line):
            function = label[0]
        elif (jump := re.match(r"\s+j\w+\s+(\S+)", line)) and jump[1] in labels:
            if labels[jump[1]] > last_end:
                yield function, "\n".join(lines[labels[jump[1]] : number])
            last_end = number


def assembly_of(library, cpu):
    flags = [*LANGUAGE_FLAGS, *LIBRARY_FLAGS, *FLOAT_FLAGS, "-ffp-contract=fast", f"-march={cpu}"]
    command = ["gcc", *flags, "-S", "-xc", "-", "-o", "-"]
    source = amalgamate(LIBRARIES[library])
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout


@on_x86
@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["haswell", "znver2", "skylake-avx512"])
def test_gcc_spills_no_sum_of_a_product(cpu, use_compiler):
    use_compiler("gcc")
    loops = innermost_loops(assembly_of("products", cpu))
    tiles = [loop for loop in loops if loop[1].count("vfmadd") >= 8]
    assert {"runs_6", "few_BFLOATS_16_6"} <= dict(tiles).keys()
    assert [function for function, text in tiles if SPILL.search(text)] == []


@on_x86
@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["haswell", "znver3", "alderlake", "cascadelake"])
@pytest.mark.parametrize("library", ["integer products", "integer windows"])
def test_gcc_spills_no_integer_sum(library, cpu, use_compiler):
    use_compiler("gcc")
    loops = innermost_loops(assembly_of(library, cpu))
    tiles = [loop for loop in loops if len(re.findall("vpmadd|vpdp", loop[1])) >= 8]
    assert {"pairs_all", "fold_WEIGHTED_UINT8"} & dict(tiles).keys()
    assert [function for function, text in tiles if SPILL.search(text)] == []
