"""The command that tries a GPU, rehearsed on the CPU."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [sys.executable, Path(__file__).parents[2] / "benchmarks" / "gpu.py", "--device", "cpu"]
pytestmark = pytest.mark.slow


def rehearse(folder, *arguments):
    done = subprocess.run([*COMMAND, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.stdout == (folder / "gpu-report.md").read_text(), done.stderr
    return done


def test_a_race_writes_its_table_without_the_peers(tmp_path, monkeypatch):
    for peer in ("torch", "jax"):
        (tmp_path / f"{peer}.py").write_text(f"raise ImportError('{peer} is missing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    done = rehearse(tmp_path, "float16-1", "--workload", "gelu")
    assert done.returncode == 0
    assert re.search(r"(?m)^\| gelu \| [\d.]+ \([\d.]+\)( \| -){5} \|$", done.stdout)
    assert "- JAX, gelu: ImportError: jax is missing" in done.stdout


def test_parts_that_run_out_of_time_are_reported_and_fail(tmp_path):
    done = rehearse(tmp_path, "tests", "tf32-32", "--minutes", "0.001")
    assert done.returncode == 1
    assert done.stdout.lower().count("out of time") == 2
