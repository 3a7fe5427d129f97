"""Level 2 on the GPU, against NumPy. The stand-in runs the kernels' own source on the host."""

import numpy as np
import pytest

import relaylite
from relaylite.planning.steps import ArrayCode
from relaylite.targets.cuda import fields
from tests.cuda.cases import BY_CUPY, BY_KERNELS
from tests.cuda.support import fetched, inputs_among, on_gpu, result_on_gpu
from tests.kernels.cases import together
from tests.planning.support import steps_of
from tests.properties.programs import generate
from tests.support import assert_same, normal, run


def assert_agree(cases, subtests):
    program = together(cases.values())
    exe = on_gpu(program.body, **program.arrays)
    results = fetched(exe(inputs_among(program.arrays)))
    for (name, case), found in zip(cases.items(), results, strict=True):
        with subtests.test(name):
            assert_same(found, case.result(0), case.tolerance)
    return exe


@pytest.mark.slow
def test_kernels_agree_with_numpy(cupy, subtests):
    exe = assert_agree(BY_KERNELS, subtests)
    assert [step.op.name for step in steps_of(exe, ArrayCode)] == []


def test_a_map_and_a_reduction_are_kernels(stand_in, counts):
    x = normal(3, 5)
    assert_same(result_on_gpu("(%x * 2.0, max(%x))", x=x), (x * 2, x.max()))
    assert counts.launched


def test_cupy_takes_what_kernels_do_not(cupy, subtests):
    assert_agree(BY_CUPY, subtests)


def test_cupy_takes_tensors_with_too_many_positions(stand_in, counts, monkeypatch):
    monkeypatch.setattr(fields, "MAX_POSITIONS", 99)
    x = normal(10, 10)
    found = result_on_gpu("(%x * 2.0, max(%x), transpose(%x))", x=x)
    assert_same(found, (x * 2, x.max(), x.T))
    assert counts.launched == []


def test_division_by_reciprocal_is_exact():
    top = fields.MAX_POSITIONS
    for value in (1, 2, 3, 7, 641, 2**16 + 1, 2**30, top - 1, top):
        _, reciprocal = fields.Divisor.of(value)
        assert reciprocal < 2**63
        for n in (0, value - 1, value, top // value * value - 1, top // value * value, top):
            assert 4 * n * reciprocal >> 64 == n // value


def test_one_set_of_kernels_serves_every_size(cupy):
    text = """def @main(%x: Tensor[(?, ?), float16], %y: Tensor[(?), float16]) {
      let %z = nn.relu(%x + %y); (nn.softmax(%z), sum(%z, axis=[0]), nn.dense(%z, %z))
    }"""
    exe = relaylite.compile(relaylite.parse(text), device="cuda")
    for rows, columns, length in [(3, 5, 5), (40, 300, 300), (2, 9, 1), (0, 4, 4), (4, 1, 6)]:
        x, y = normal(rows, columns, dtype="float16"), normal(length, dtype="float16")
        assert_same(fetched(exe(x, y)), run(text, x, y), 1e-3)


def test_a_fused_group_is_one_launch_or_a_product_and_one(stand_in, counts):
    body = """let %a = nn.relu(nn.bias_add(nn.conv2d(%x, %w, padding=[1]), %w2));
    let %b = clip(nn.bias_add(nn.conv2d(%a, %w3, groups=4, padding=[1]), %w2), a_min=0f, a_max=6f);
    let %c = sigmoid(nn.conv2d(%b, %w4) + %a);
    nn.softmax(mean(%c * %c, axis=[2, 3]) / 3.0)"""
    x, weights = normal(1, 3, 6, 6), {"w": normal(4, 3, 3, 3), "w2": normal(4)}
    on_gpu(body, x=x, **weights, w3=normal(4, 1, 3, 3), w4=normal(4, 4, 1, 1))(x)
    assert " ".join(counts.launched) == "unfold matmul map window matmul map reduce softmax"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*simulated on the host")
@pytest.mark.parametrize("seed", range(4))
def test_generated_programs(stand_in, seed):
    sample = generate(seed)
    for level in (0, 1, 2):
        exe = relaylite.compile(sample.module(), opt_level=level, device="cuda")
        with np.errstate(all="ignore"):
            sample.assert_gives(fetched(exe(sample.inputs)))
