"""Just within a limit things work. Past it the answer is an error, in 8 GB of address space too."""

import base64
import json
import multiprocessing
import os
import re
import struct
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import relaylite
from relaylite import limits
from relaylite.formats.records import PARAMS_MAGIC, encode_tensor
from tests.support import LEVELS, run

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

ADDRESS_SPACE = 8 * 10**9
PATIENCE = 60  # CPU seconds, after which the system ends a child that is stuck


def _refusal(work, args):
    for kind, most in ((resource.RLIMIT_AS, ADDRESS_SPACE), (resource.RLIMIT_CPU, PATIENCE)):
        resource.setrlimit(kind, (most, most))
    try:
        work(*args)
    except relaylite.Error as error:
        return error.diagnostics[0].message, error.line
    return "it was not refused", None


def assert_refused(message, line, work, *args):
    """In a process of its own, which may die without taking the test run with it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        found, found_line = pool.submit(_refusal, work, args).result()
    assert message in found
    assert found_line == line


def run_at(level, text, *args):
    return run(text, *args, level=level)


def bind_ones(text, size):
    params = {"x": np.broadcast_to(np.float32(1), size)}
    return relaylite.transform(relaylite.parse(text), "", params=params)


def nested(opening, closing, depth):
    return f"def @main(%x: int32) {{\n{opening * depth}%x{closing * depth} }}"


BLOCKS = [
    ("if (%x > 0) {", "} else { 0 }"),
    ("(fn () {", "})()"),
    ("match (%x) { %x => ", "}"),
]


def test_200_000_nested_calls():
    assert_refused("nested more than 20,000", 2, relaylite.parse, nested("abs(", ")", 200_000))


@pytest.mark.parametrize(("opening", "closing"), BLOCKS)
def test_blocks_that_nest_too_deep(opening, closing):
    text = nested(opening, closing, limits.MAX_BLOCK_DEPTH + 1)
    assert_refused("nested more than 1,000", 2, relaylite.parse, text)


@pytest.mark.slow
def test_the_deepest_calls_run():
    assert run(nested("abs(", ")", limits.MAX_BRACKET_DEPTH - 1), -3) == 3


@pytest.mark.slow
@pytest.mark.parametrize(("opening", "closing"), BLOCKS)
def test_the_deepest_blocks_print_and_run(opening, closing):
    text = nested(opening, closing, limits.MAX_BLOCK_DEPTH - 1)
    printed = relaylite.to_text(relaylite.parse(text))
    assert len(printed) < 50 * len(text)
    assert [run(printed, 3, level=level) for level in (0, 2)] == [3, 3]


@pytest.mark.slow
@pytest.mark.parametrize(("opening", "closing"), [("(", ",)"), ("ref(", ")"), ("fn () {", "}")])
def test_types_that_nest_too_deep(opening, closing):
    assert_refused("256 levels", 2, run, nested(opening, closing, 900), 1)


def test_the_deepest_type_can_be_a_result():
    result = run(nested("(", ",)", limits.MAX_TYPE_DEPTH - 1), 3, level=1)
    assert str(result).count(",)") == limits.MAX_TYPE_DEPTH - 1


def test_a_type_that_doubles_in_every_line():
    text = f"def @main(%x: int32) {{ {'let %x = (%x, %x); ' * 100} %x }}"
    assert_refused("131,072 parts", 1, run, text, 1)


@pytest.mark.parametrize("level", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_endless_recursion(level):
    text = "def @main(%x: int32) -> int32 {\n -@main(%x) }"
    assert_refused("calls nest more than 200,000 deep", 2, run_at, level, text, 1)


@pytest.mark.slow
def test_deep_recursion_and_the_long_list_that_it_builds():
    text = """def @upto(%n: int32) { if (%n == 0) { Nil } else { Cons(%n, @upto(%n - 1)) } }
      def @main(%n: int32) { @hd(@upto(%n)) }"""
    assert run(text, 40_000) == 40_000


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("size", "message"), [(1_000_000, "the limit is 64 GiB"), (60_000, "out of memory")]
)
@pytest.mark.parametrize(
    "expression",
    [
        'ones(shape=[SIZE, SIZE], dtype="float32")',
        'dyn.full(1f, stack((%n, %n)), dtype="float32")',
        '{ %0 = arange(0, %n, 1, dtype="int32"); expand_dims(%0, axis=1) * %0 }',
        "sum(sort(broadcast_to(%n, shape=[SIZE, SIZE]), axis=0))",
    ],
    ids=["static", "dynamic", "broadcast", "intermediate"],
)
def test_a_tensor_of_4_tb_and_one_of_14_gb(expression, size, message, level):
    text = f"def @main(%n: int32) {{\n{expression.replace('SIZE', str(size))} }}"
    assert_refused(message, 2, run_at, level, text, size)


def test_inputs_and_parameters_of_4_tb():
    text = "def @main(%x: Tensor[(?), float32]) { -%x }"
    assert_refused("input %x: there is no room", 1, run, text, range(10**12))
    assert_refused("out of memory", None, bind_ones, text, 10**12)


def test_a_huge_tensor_can_be_checked_and_optimised():
    text = 'def @main() { ones(shape=[1000000, 1000000], dtype="float32") + 1f }'
    assert "1000000" in str(relaylite.transform(relaylite.parse(text), "fold-constant,fuse-ops"))


def test_a_file_that_is_too_large(tmp_path):
    (path := tmp_path / "sparse.rly").touch()
    os.truncate(path, limits.MAX_FILE_BYTES + 1)
    assert_refused("larger than the limit of 2 GiB", None, relaylite.load, path)


def _claiming_4_tb():
    """A record of TVM's, whose shape and byte count agree with each other and not with its data."""
    small, huge = struct.pack("<2q", 17, 17 * 4), struct.pack("<2q", 10**12, 4 * 10**12)
    return encode_tensor(np.zeros(17, "float32")).replace(small, huge)


def test_metadata_that_claims_4_tb():
    module = relaylite.parse("def @main(%w: Tensor[(17), float32]) {\n%w }")
    text = str(relaylite.transform(module, "", params={"w": np.zeros(17, "float32")}))
    line = text[: text.index("meta[")].count("\n") + 1
    record = base64.b64encode(_claiming_4_tb()).decode()
    text = re.sub(r'"[\w+/=]{100,}"', f'"{record}"', text)
    assert_refused("expected 4,000,000,000,000 more bytes", line, relaylite.parse, text)


def test_parameter_files_that_claim_4_tb(tmp_path):
    header = json.dumps({"w": {"dtype": "F32", "shape": [10**12], "data_offsets": [0, 4 * 10**12]}})
    files = {
        "w.safetensors": struct.pack("<Q", len(header)) + header.encode() + bytes(68),
        "w.params": PARAMS_MAGIC + struct.pack("<3Q1sQ", 0, 1, 1, b"w", 1) + _claiming_4_tb(),
        "many.params": PARAMS_MAGIC + struct.pack("<2Q", 0, 10**12),
    }
    for name, content in files.items():
        (path := tmp_path / name).write_bytes(content)
        assert_refused(f"cannot read {path}", None, relaylite.load_params, path)


def test_the_manual_states_each_limit():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text("utf-8")
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            stated = f"{value >> 30} GiB" if name.endswith("BYTES") else f"{value:,}"
            assert f"| {stated} |" in page, name
