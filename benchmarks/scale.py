"""How time and memory grow with a program's length, and how fast embedded weights load.

    python benchmarks/scale.py [front] [levels] [weights] [workbench]

Each figure comes from a fresh process, and is the best of several. Times are CPU seconds.
"""

import argparse
import base64
import json
import multiprocessing
import resource
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

import relaylite
from relaylite import cli

Figures = dict[str, float]

SHORT, LONG = 10_000, 100_000
RESNET = 180  # about the operators of ResNet-50
PARTS = ("front", "levels", "weights", "workbench")
WEIGHT_BYTES = 100_000_000
_TENSOR = "Tensor[(16, 16), float32]"
# A residual block. {0} is its input, and {1} to {9} are its values so far.
_BLOCK = [
    "nn.dense({0}, %w, units=16)",
    "add({1}, %b)",
    "nn.relu({2})",
    "transpose({3}, axes=[1, 0])",
    "multiply({4}, 0.5f)",
    "sigmoid({5})",
    "multiply({5}, {6})",
    "add({7}, {0})",
    "mean({8}, axis=[1], keepdims=True)",
    "subtract({8}, {9})",
]


def long_program(operators: int) -> str:
    lines = [f"def @main(%x: {_TENSOR}, %w: {_TENSOR}, %b: {_TENSOR}) {{"]
    names = ["%x", *(f"%{number}" for number in range(operators))]
    for number in range(operators):
        start = number - number % len(_BLOCK)
        call = _BLOCK[number - start].format(*names[start : start + len(_BLOCK)])
        lines.append(f"  %{number} = {call};")
    return "\n".join([*lines, f"  {names[-1]}", "}"])


def _cpu_seconds() -> float:
    """With those of the C compiler."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def _timed(
    figures: Figures, name: str, work: Callable[..., Any], *args: Any, **options: Any
) -> Any:
    start = _cpu_seconds()
    result = work(*args, **options)
    figures[name] = _cpu_seconds() - start
    return result


def _front_end(text: str) -> Figures:
    figures: Figures = {}
    module = _timed(figures, "parse s", relaylite.parse, text)
    module = _timed(figures, "check s", relaylite.check, module)
    module = _timed(figures, "fuse s", relaylite.transform, module, "fuse-ops")
    _timed(figures, "print s", relaylite.to_text, module)
    return figures | {"all four s": sum(figures.values())}


def front_end(operators: int) -> Figures:
    """Imports and the parser's tables are paid for first, so they do not flatter the ratio."""
    _front_end(long_program(len(_BLOCK)))
    baseline = _peak_megabytes()
    return _front_end(long_program(operators)) | {"memory MB": _peak_megabytes() - baseline}


def one_level(operators: int, level: int) -> Figures:
    relaylite.compile(relaylite.parse(long_program(2 * len(_BLOCK))), opt_level=level)
    module = relaylite.check(relaylite.parse(long_program(operators)))
    inputs = np.random.default_rng(0).standard_normal((3, 16, 16), "float32") / 16
    figures: Figures = {}
    exe = _timed(figures, f"-O{level} compile s", relaylite.compile, module, opt_level=level)
    _timed(figures, f"-O{level} first call s", exe, *inputs)
    _timed(figures, f"-O{level} next call s", exe, *inputs)
    return figures


def write_weights(path: Path) -> None:
    side, count = 500, WEIGHT_BYTES // (4 * 500 * 500)
    rng, tensor = np.random.default_rng(0), f"Tensor[({side}, {side}), float32]"
    params = {f"w{i}": rng.standard_normal((side, side), "float32") for i in range(count)}
    header = ", ".join(f"%{name}: {tensor}" for name in ["x", *params])
    body = "nn.dense(" * count + "%x" + "".join(f", %{name})" for name in params)
    module = relaylite.parse(f"def @main({header}) {{ {body} }}")
    path.write_text(relaylite.to_text(relaylite.transform(module, "", params=params)))


def _decode(path: Path) -> list[bytes]:
    graph = json.loads(path.read_text().partition("#[metadata]")[2])
    return [base64.b64decode(text) for text in graph["b64ndarrays"]]


def load_weights(path: Path, ours: bool) -> Figures:
    relaylite.parse(long_program(len(_BLOCK)))
    figures: Figures = {}
    _timed(figures, "load s", relaylite.load if ours else _decode, path)
    return figures


def workbench(operators: int) -> Figures:
    """Each command, on a program and a copy of it with a fault where values are still finite."""
    text = long_program(operators)
    faulty = text.replace("multiply(%103, 0.5f)", "multiply(%103, 0.7f)")
    figures: Figures = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder), open("out", "w") as out:
        Path("a.rly").write_text(text)
        Path("b.rly").write_text(faulty)
        Path("short.rly").write_text(long_program(2 * len(_BLOCK)))
        commands = {
            "warm-up": "compare short.rly",
            "run --dump": "run a.rly --dump a.npz",
            "compare": "compare a.rly b.rly",
            "compare --against": "compare b.rly --against a.npz",
            "compare --levels": "compare a.rly --levels 0,2",
            "diff": "diff a.rly b.rly",
            "extract": f"extract a.rly --to {operators // 2} -o c.rly",
            "reduce": "reduce b.rly --test 'grep -q 0.7f' -o c.rly",
            "stats": "stats a.rly",
            "--print-after": "passes a.rly --print-after",
        }
        for name, command in commands.items():
            with redirect_stdout(out), redirect_stderr(out):
                status = _timed(figures, f"{name} s", cli.main, shlex.split(command))
            is_different = "b.rly" in command and name != "reduce"
            assert status == is_different or "--levels" in command, command  # rounding adds up
    del figures["warm-up s"]
    return figures


def compare(
    titles: tuple[str, str], measure: Callable[..., Figures], *cases: tuple[Any, ...], repeats: int
) -> None:
    """Print the figures for two sets of arguments, and the ratio of the second to the first."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        runs = [[pool.submit(measure, *case).result() for case in cases] for _ in range(repeats)]
    print(f"\n{'':20}{titles[0]:>14}{titles[1]:>14}{'ratio':>8}")
    for name in runs[0][0]:
        first, second = (min(figures[name] for figures in side) for side in zip(*runs))
        print(f"{name:20}{first:14.3f}{second:14.3f}{second / first:8.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    parts, repeats = arguments.parts or PARTS, arguments.repeats
    if unknown := {*parts} - {*PARTS}:
        parser.error(f"there is no part {min(unknown)}")
    lengths = (f"{SHORT:,} ops", f"{LONG:,} ops")
    if "front" in parts:
        compare(lengths, front_end, (SHORT,), (LONG,), repeats=repeats)
    for level in (0, 1, 2) if "levels" in parts else ():
        compare(lengths, one_level, (SHORT, level), (LONG, level), repeats=repeats)
    if "workbench" in parts:
        counts = (10 * RESNET, 100 * RESNET)
        titles = (f"{counts[0]:,} ops", f"{counts[1]:,} ops")
        compare(titles, workbench, counts[:1], counts[1:], repeats=repeats)
    if "weights" in parts:
        with tempfile.TemporaryDirectory() as folder:
            write_weights(path := Path(folder, "weights.rly"))
            titles = ("JSON + base64", "relaylite")
            compare(titles, load_weights, (path, False), (path, True), repeats=repeats)


if __name__ == "__main__":
    main()
