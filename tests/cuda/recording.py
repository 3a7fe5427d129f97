"""The calls that tests/ops makes, with their results, so that the GPU can be held to them too.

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
            cwd=Path(__file__).parents[2],
            env=os.environ | {"RECORDING": str(path)},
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


def module_of(calls):
    """A @main that takes all the calls' operands, and gives the tuple of their results."""
    params, bindings = [], []
    for call in calls:
        args = [Var(f"x{len(params) + i}", type_of(v)) for i, v in enumerate(call.operands)]
        params += args
        bindings.append(Binding(Var(None), Apply(call.op, tuple(args))))
    result = Binding(Var(None), Tuple(tuple(binding.var for binding in bindings)))
    body = Block(tuple(params), (*bindings, result), result.var)
    return relaylite.Module(Program({"main": Function(body)}))
