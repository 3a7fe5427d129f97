"""The calls that tests/ops makes, with their results, so that kernels can be held to them too.

This module is also the pytest plugin that records them.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import relaylite
from relaylite.ir.nodes import Apply, Binding, Block, Function, Program, Tuple, Var
from relaylite.ir.operator import Op
from relaylite.ir.types import leaves, type_of

_MAX_BYTES = 1 << 20
_recorded = []
# Two roundings of the half dtypes, and what the order of a sum does to the others.
_TOLERANCES = {"float16": 2e-3, "bfloat16": 16e-3, "float32": 1e-5, "float64": 1e-12}


class Call(NamedTuple):
    op: Op
    operands: tuple
    result: Any


def pytest_configure():
    evaluate = Op.evaluate

    def recording(op, xp, *operands):
        result = evaluate(op, xp, *operands)
        if xp is np and sum(array.nbytes for array in leaves((operands, result))) <= _MAX_BYTES:
            _recorded.append(pickle.dumps(Call(op, operands, result)))
        return result

    Op.evaluate = recording


def pytest_unconfigure():
    Path(os.environ["RECORDING"]).write_bytes(pickle.dumps(list(dict.fromkeys(_recorded))))


@cache
def recorded_calls():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "calls.pickle")
        options = ["-q", "-p", __name__, "-p", "no:cacheprovider", "--noconftest", "--assert=plain"]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *options, "-m", "not slow", "tests/ops"],
            cwd=Path(__file__).parents[1],
            # The outer run's options may be conftest.py's, which this run does not read.
            env=os.environ | {"RECORDING": str(path), "PYTEST_ADDOPTS": ""},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout
        return [pickle.loads(call) for call in pickle.loads(path.read_bytes())]


def spread(calls, count):
    """Up to `count` calls of each operator, evenly among those that it has."""
    by_name = {}
    for call in calls:
        by_name.setdefault(call.op.name, []).append(call)
    return [call for own in by_name.values() for call in own[:: -(-len(own) // count)]]


def module_of(calls, typed=lambda type: type):
    """A @main that takes all the calls' operands, and gives the tuple of their results."""
    params, bindings = [], []
    for call in calls:
        types = typed(type_of(call.operands)).fields
        args = [Var(f"x{len(params) + i}", type) for i, type in enumerate(types)]
        params += args
        bindings.append(Binding(Var(None), Apply(call.op, tuple(args))))
    result = Binding(Var(None), Tuple(tuple(binding.var for binding in bindings)))
    body = Block(tuple(params), (*bindings, result), result.var)
    return relaylite.Module(Program({"main": Function(body)}))


def _assert_close(found, expected):
    for array, wanted in zip(leaves(found), leaves(expected), strict=True):
        assert (array.dtype, array.shape) == (wanted.dtype, wanted.shape)
        if (tolerance := _TOLERANCES.get(wanted.dtype.name)) is None:
            np.testing.assert_array_equal(array, wanted)
            continue
        array, wanted = array.astype("float64"), wanted.astype("float64")
        peak = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(array, wanted, tolerance, tolerance * min(peak, 1))


def assert_reproduced(calls, results):
    wrong = []
    for call, found in zip(calls, results, strict=True):
        try:
            _assert_close(found, call.result)
        except AssertionError as error:
            wrong.append(f"{call.op.name} of {call.operands}: {error}")
    assert not wrong, "\n\n".join(wrong)
