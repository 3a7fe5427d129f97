"""Dumps and comparisons of what runs on the GPU."""

import numpy as np
import pytest

import relaylite
from tests.cli.harness import succeed, written
from tests.support import assert_same
from tests.workbench.programs import INPUTS, LAYERED, LAYERED_VALUES


def test_every_value_comes_back_from_the_device(cupy, tmp_path):
    np.savez(tmp_path / "in.npz", **INPUTS)
    words = (written(tmp_path, LAYERED), "--device", "cuda", "--inputs", tmp_path / "in.npz")
    assert not succeed("run", *words, "--dump", tmp_path / "d.npz").err
    for key, array in np.load(tmp_path / "d.npz").items():
        assert_same(array, LAYERED_VALUES[key], 1e-5)
    assert "agrees with" in succeed("compare", *words).out


@pytest.mark.parametrize("level", [0, 1, 2])
def test_operators_of_the_users(cupy, registry, level):
    relaylite.register_operator("npu.roll")(lambda x: np.roll(np.asarray(x), 1))
    text = """def @npu.twice(%x) { npu.roll(%x) * 2f }
    def @main(%x: Tensor[(3), float32]) { -npu.twice(-%x) }"""
    executable = relaylite.compile(relaylite.parse(text), opt_level=level, device="cuda")
    assert executable([1, 2, 3]).get().tolist() == [6, 2, 4]
