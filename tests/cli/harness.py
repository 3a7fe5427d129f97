"""Calling the command line as a user does."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from relaylite.cli import main

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT / "samples"


class Ending(NamedTuple):
    status: int
    out: str
    err: str


def call(*words):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main([str(word) for word in words])
    return Ending(status, out.getvalue(), err.getvalue())


def succeed(*words):
    ending = call(*words)
    assert ending.status == 0, ending.err
    return ending


def start(*words, **options):
    """A process of its own, for what concerns signals and file descriptors."""
    command = [sys.executable, "-m", "relaylite", *map(str, words)]
    return subprocess.Popen(command, text=True, **{"stderr": subprocess.PIPE} | options)


def written(folder, text, name="m.rly"):
    (folder / name).write_text(text)
    return folder / name
