"""Built models give the results of level 0, which is NumPy and shares no code with them."""

import itertools
import subprocess

import numpy as np
import pytest

import relaylite
from relaylite.values.processors import has_feature
from tests.kernels import integer_cases
from tests.kernels.cases import CASES, case, on_x86, together, whole_numbers
from tests.planning.loops import GCD
from tests.standalone.driving import (
    ARM64,
    CORTEX_M4,
    HOST,
    SANITIZED,
    Built,
    flat,
    macro,
    make,
    run,
)
from tests.support import assert_same, function_of, normal

BAD_SIZE, BAD_INDEX = 1, 2


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    return tmp_path_factory.mktemp("objects")


def assert_cases(cases, folder, board, **options):
    whole = together(cases.values())
    module = relaylite.parse(function_of(whole.body, **whole.arrays))
    weights = {name: array for name, array in whole.arrays.items() if name[0] == "w"}
    built, expected = Built(module, folder, board, params=weights, **options), whole.result(0)
    inputs = [array for name, array in whole.arrays.items() if name not in weights]
    fault, stack, results = built.call(inputs, flat(expected))
    assert fault == 0
    assert not stack or stack <= int(macro(built.folder, "STACK_BYTES"))
    remaining = iter(results)
    for (name, each), wanted in zip(cases.items(), map(flat, expected)):
        try:
            assert_same(
                tuple(itertools.islice(remaining, len(wanted))), tuple(wanted), each.tolerance
            )
        except AssertionError as error:
            raise AssertionError(f"{name}: {each.body}") from error


# What only direct.c takes. Other products and windows reach it on a small CPU.
DIRECT = {
    "float64 product": case("abs(nn.dense(%x, %w))", 1e-14, "float64", x=(3, 600), w=(7, 600)),
    "int64 batches": case(
        "nn.batch_matmul(%x, %y, transpose_a=True)",
        0,
        x=whole_numbers(1, 5, 3, dtype="int64") << 40,
        y=whole_numbers(2, 5, 6, dtype="int64"),
    ),
    "dilated transposition": case(
        """nn.conv2d_transpose(%x, %y, strides=[2, 3], dilation=[2, 1], padding=[1, 0, 2, 1],
        output_padding=[1, 0], groups=2)""",
        x=(2, 4, 5, 3),
        y=(4, 5, 2, 3),
    ),
    "pools in three dimensions": case(
        """(nn.avg_pool3d(%x, pool_size=[2, 3, 2], strides=[2, 2, 1], padding=[1, 1, 0],
        ceil_mode=True, count_include_pad=True), nn.max_pool3d(log(%x), pool_size=[2, 1, 2]))""",
        x=(2, 3, 4, 6, 5),
    ),
    "a residual, written in place": case(
        """nn.conv2d(%x, %w, padding=[1, 1], data_layout="NHWC")
        + nn.softmax(%x)""",
        x=(1, 5, 4, 37),
        w=(37, 37, 3, 3),
    ),
}


def drawn_integers(seeds):
    families = integer_cases.FAMILIES
    return {f"{f.__name__} {s}": integer_cases.drawn(f, s) for f in families for s in seeds}


def is_small_enough(each):
    """For a small CPU, which has no kernel for attention, and under QEMU has 4 MiB."""
    return "attention" not in each.body and sum(a.nbytes for a in each.arrays.values()) < 30_000


def test_products_and_windows_on_a_small_cpu(tmp_path, objects):
    assert_cases(DIRECT, tmp_path, HOST, cpu="generic", objects=objects)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cpu", "board"),
    [
        pytest.param("generic", SANITIZED, id="generic, sanitized"),
        # GCC takes minutes over the vector kernels with both sanitizers.
        pytest.param("native", SANITIZED._replace(cc="clang"), id="native, sanitized"),
        pytest.param("x86-64-v3", HOST, marks=on_x86, id="x86-64-v3"),
        pytest.param("aarch64", ARM64, id="aarch64"),
    ],
)
def test_every_kernel(cpu, board, tmp_path):
    """With their scratch memory, which has to be within what scratch.py sets aside."""
    if cpu == "x86-64-v3" and not has_feature("AVX2"):
        pytest.skip("the CPU lacks AVX2")
    cases = CASES | DIRECT | drawn_integers(range(4))
    if cpu == "generic":
        cases = {name: each for name, each in cases.items() if "attention" not in each.body}
    if board.runner:
        cases = {name: each for name, each in cases.items() if is_small_enough(each)}
    assert_cases(cases, tmp_path, board, cpu=cpu)


@pytest.mark.slow
def test_every_small_kernel_keeps_to_its_stack_on_a_cortex_m4(tmp_path):
    cases = {name: each for name, each in (CASES | DIRECT).items() if is_small_enough(each)}
    assert_cases(cases, tmp_path, CORTEX_M4, cpu="generic")


@pytest.mark.slow
@pytest.mark.parametrize(("cpu", "board"), [("generic", CORTEX_M4), ("aarch64", ARM64)])
def test_a_tflite_network_gives_the_bits_of_tflite_micro(cpu, board, tmp_path):
    pytest.importorskip("tflite")
    from tests.tflite.models import in_micro
    from tests.tflite.networks import mobilenet

    model = mobilenet("int8 per channel")
    (path := tmp_path / "m.tflite").write_bytes(model.content())
    built = Built(relaylite.from_tflite(path), tmp_path / "c", board, cpu=cpu)
    expected = in_micro(model, inputs := model.arguments())
    fault, stack, results = built.call(inputs, expected)
    assert fault == 0
    assert_same(tuple(results), tuple(expected))
    if cpu == "generic":
        sizes = run("arm-none-eabi-size", "-t", built.folder / "libmodel.a").splitlines()[-1]
        flash, data, bss = map(int, sizes.split()[:3])
        assert flash <= path.stat().st_size + 32_000
        assert (data, bss) == (0, 0)
        # The depthwise layer's input and result, and the residual that outlives them.
        assert int(macro(built.folder, "WORKSPACE_BYTES")) <= 2 * 8 * 8 * (48 + 48 + 16) + 4096
        assert 0 < stack <= int(macro(built.folder, "STACK_BYTES"))


OPEN = """def @main(%xs: Tensor[(steps, batch, 5), float32], %w: Tensor[(5, 5), float32],
                %picks: Tensor[(batch), int32], %negate: bool) {
  let %loop = fn (%i: int32, %h: Tensor[(batch, 5), float32],
                  %all: Tensor[(?, batch, 5), float32]) {
    if (%i < take(shape_of(%xs), 0)) {
      let %next = tanh(take(%xs, %i, axis=0) + nn.dense(%h, %w));
      %loop(%i + 1, %next, concatenate((%all, expand_dims(%next, axis=0))))
    } else { (%h, %all) }
  };
  let %last = %loop(0, take(%xs, 0, axis=0), strided_slice(%xs, begin=[0], end=[1]));
  let %picked = take(%last.0, %picks, axis=0, mode="fast");
  (if (%negate) { -%picked } else { %picked }, %last.1)
}"""


@pytest.mark.parametrize("board", [HOST, pytest.param(SANITIZED, marks=pytest.mark.slow)])
def test_named_sizes_loops_branches_and_faults(board, tmp_path, objects):
    module, weights = relaylite.parse(OPEN), {"w": normal(5, 5)}
    bounds = {"steps": 9, "batch": 4}
    built = Built(module, tmp_path, board, objects, params=weights, cpu="generic", max_sizes=bounds)
    reference = relaylite.compile(module, params=weights, opt_level=0)
    for steps, batch in itertools.product((1, 2, 9), (1, 3, 4)):
        inputs = [
            normal(steps, batch, 5),
            np.arange(batch, dtype="int32")[::-1],
            np.bool_(steps % 2),
        ]
        fault, _, results = built.call(inputs, expected := reference(*inputs), (steps, batch))
        assert fault == 0
        assert_same(tuple(results), expected, 1e-5)
    for sizes in [(10, 4), (9, 5), (-1, 4), (2**40, 4), (0, 4)]:
        assert built.call(inputs, expected, sizes).fault == BAD_SIZE
    inputs[1] = np.int32([0, 1, 2**30, 2])
    assert built.call(inputs, expected, (9, 4)).fault == BAD_INDEX


def test_sizes_that_empty_or_broadcast_a_tensor(tmp_path, objects):
    module = relaylite.parse("""
    def @main(%x: Tensor[(n, 3), float32], %y: Tensor[(?, 3), float32]) {
      let %gram = nn.matmul(%x, %x, transpose_a=True) + 1f;
      (nn.dense(%x, %gram) * %y, exp(prod(%x, axis=[0])), nn.softmax(concatenate((%x, %y))),
       ones_like(%x))
    }""")
    built = Built(module, tmp_path, HOST, objects, cpu="generic", max_sizes={"n": 3, "y.0": 3})
    reference = relaylite.compile(module, opt_level=0)
    for n, m in itertools.product(range(4), repeat=2):
        inputs = normal(n, 3), normal(m, 3, seed=1)
        if n != m and 1 not in (n, m):
            assert built.call(inputs, [normal(9)] * 4, (n, m)).fault == BAD_SIZE
            continue
        fault, _, results = built.call(inputs, expected := reference(*inputs), (n, m))
        assert fault == 0
        assert_same(tuple(results), expected, 1e-6)


def test_a_small_cpu_stores_bytes_neither_padded_nor_widened(tmp_path, objects):
    body = """
    let %sums = qnn.conv2d(%x, %w, 5, 0, 1f, 1f, padding=[1, 0, 1, 2], data_layout="NHWC");
    let %y = qnn.requantize(%sums, 0.05f, 0, 0.5f, 3, out_dtype="int8");
    let %wide = cast(%y, dtype="int32") - 3;
    let %twice = cast(%y, dtype="int16") * 2i16;
    (sum(%wide, axis=[1, 2]), max(%wide * %wide),
     nn.avg_pool2d(%twice, pool_size=[15, 9], strides=[15, 15], padding=[1, 1], layout="NHWC"))"""
    x, w = whole_numbers(1, 30, 30, 6, dtype="int8"), whole_numbers(10, 6, 3, 3, dtype="int8")
    module = relaylite.parse(function_of(body, x=x, w=w))
    built = Built(module, tmp_path, HOST, objects, params={"w": w}, cpu="generic")
    expected = relaylite.compile(module, opt_level=0)(x, w)
    assert_same(tuple(built.call([x], expected).results), expected)
    assert int(macro(built.folder, "WORKSPACE_BYTES")) < 30 * 30 * 10 + 2048


def test_a_small_cpu_adds_a_residual_in_its_place(tmp_path):
    def layer(data, zero):
        sums = f'qnn.conv2d({data}, %w, {zero}, 0, 1f, 1f, padding=[1, 1], data_layout="NHWC")'
        return f'qnn.requantize({sums}, 0.01f, 0, 0.5f, 3, out_dtype="int8")'

    ends = layer("%x", 1), layer(layer("%x", 2), 3)
    body = f'qnn.add({", ".join(ends)}, 0.3f, 3, 0.7f, 3, 0.9f, 1, rounding="TFLITE")'
    x, w = whole_numbers(1, 32, 32, 8, dtype="int8"), whole_numbers(8, 8, 3, 3, dtype="int8")
    module = relaylite.parse(function_of(layer(body, 4), x=x, w=w))
    relaylite.build(module, tmp_path, params={"w": w}, cpu="generic")
    assert int(macro(tmp_path, "WORKSPACE_BYTES")) < 2 * x.nbytes + 2048


def test_a_loop_that_data_ends(tmp_path, objects):
    built = Built(relaylite.parse(GCD), tmp_path, objects=objects, cpu="generic")
    assert built.call([np.int32(1071), np.int32(462)], [np.int32(0)]).results == [21]


def test_results_that_need_no_work(tmp_path, objects):
    text = "def @main(%p: (Tensor[(2), int8], int32), %idle: bool) { (%p.1, (7f, %p.0), %p.1) }"
    built = Built(relaylite.parse(text), tmp_path, objects=objects, cpu="generic")
    expected = np.int32(5), np.float32(7), np.int8([1, -2]), np.int32(5)
    answer = built.call([expected[2], expected[0], np.True_], expected)
    assert_same(tuple(answer.results), tuple(map(np.asarray, expected)))


BOTH = """
#include <stdio.h>
#include "a/first.h"
#include "b/second.h"
int main(void) {
    static _Alignas(64) char workspace[FIRST_WORKSPACE_BYTES + SECOND_WORKSPACE_BYTES];
    float x[2] = {1, 2}, y[2], z[2];
    int faults = first_run(workspace, x, y) + second_run(workspace, y, z);
    printf("%d %g %g %d", faults, z[0], z[1], first_run(workspace + 1, x, y));
}
"""


def test_two_models_link_into_one_program(tmp_path):
    for folder, name, body in (("a", "first", "%x * %w"), ("b", "second", "%x - %w")):
        module = relaylite.parse(function_of(body, x=normal(2), w=normal(2)))
        weights = {"w": np.float32([3, len(name)])}
        relaylite.build(module, tmp_path / folder, params=weights, name=name, cpu="generic")
        make(tmp_path / folder)
        symbols = run("nm", "-g", f"lib{name}.a", cwd=tmp_path / folder).splitlines()
        foreign = {line.split()[-1] for line in symbols if line.count(" ") and name not in line}
        assert foreign <= {"memcpy", "memset", "_GLOBAL_OFFSET_TABLE_", "__stack_chk_fail"}
    (tmp_path / "both.c").write_text(BOTH)
    run("gcc", "both.c", "a/libfirst.a", "b/libsecond.a", "-lm", "-o", "both", cwd=tmp_path)
    assert subprocess.check_output(tmp_path / "both", text=True) == "0 0 4 3"
