"""Dumps and comparisons of what runs on the GPU."""

import numpy as np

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
