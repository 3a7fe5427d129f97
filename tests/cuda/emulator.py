"""Builds CUDA source with the host's C++ compiler, and launches it as CuPy's `Module` would."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from relaylite.runtime.cache import digest
from tests.cuda.arrays import GPU

COMPILER = shutil.which("c++")
FLAGS = ["-std=c++17", "-O0", "-ffp-contract=off", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-w"]
HEADER = Path(__file__).with_suffix(".h")
VERSION = digest(HEADER.read_text(), FLAGS, COMPILER)
_PROBLEMS = {1: "the argument's size is not that of the kernel's struct", 2: "threads diverged"}


def build(source):
    """A shared library's bytes."""
    launchers = [f"LAUNCHER({name})" for name in re.findall(r"^RL_KERNEL\((\w+)", source, re.M)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        command = [COMPILER, *FLAGS, "-include", HEADER, "-x", "c++", "-", "-o", path]
        text = "\n".join([source, *launchers])
        done = subprocess.run(command, input=text, text=True, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr
        return path.read_bytes()


class Module:
    def load(self, code):
        assert type(code) is bytes
        self._device = GPU.current
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(code)
            file.flush()
            # It holds the interpreter's lock during a call, as the emulator's globals need.
            self._library = ctypes.PyDLL(file.name)

    def get_function(self, name):
        launcher = getattr(self._library, f"launch_{name}")

        def launch(grid, block, args):
            [blocks], [struct] = grid, args
            assert GPU.current == self._device, "the module was loaded on another device"
            assert type(grid) is type(block) is tuple
            assert block == (256,)
            assert 0 < blocks < 2**31
            assert type(struct) is np.ndarray
            assert struct.size == 1, "CuPy passes only arrays of one element by value"
            assert struct.nbytes <= 4096
            GPU.launched.append(name.partition("_")[0])
            outcome = launcher(blocks, ctypes.c_void_p(struct.ctypes.data), struct.nbytes)
            assert outcome == 0, f"{name}: {_PROBLEMS[outcome]}"

        return launch
