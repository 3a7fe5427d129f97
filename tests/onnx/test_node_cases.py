"""ONNX's own node tests."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("onnx", "1.24")


@pytest.mark.slow
def test_most_pass_and_none_is_wrong():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/onnx_node_tests.py"))
    rows = script["survey"](script["cases"](), level=0)
    assert [case.name for case in rows[script["WRONG"]]] == []
    assert len(rows[script["PASSED"]]) >= 1900
