"""What relaylite costs besides its kernels' arithmetic, each against a yardstick in the same run.

python benchmarks/overheads.py [first-result] [tiny] [turn] [parts] [dynamic] [half] [levels]
"""

import argparse
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from networks import KERNELS, NETWORKS, encoder
from timing import best_times

import relaylite

_FIRST_RESULT = """
import sys, time
import numpy as np, relaylite

weights, inputs = (relaylite.load_params(f"{sys.argv[1]}/{name}.npz") for name in ("weights", "in"))
start = time.perf_counter()
relaylite.compile(relaylite.load(f"{sys.argv[1]}/model.rly"), params=weights)(inputs)
print(time.perf_counter() - start)
"""


def first_result() -> None:
    """From ResNet-50's text to its result in a new process, on all cores."""
    text, weights, inputs = NETWORKS["resnet50"]()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.rly").write_text(text)
        np.savez(Path(folder, "weights"), **weights)
        np.savez(Path(folder, "in"), **inputs)
        command = [sys.executable, "-c", _FIRST_RESULT, folder]
        for cache in ("cold", "warm"):
            seconds = subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": folder})
            print(f"resnet50 from text to result, {cache} cache: {float(seconds):.2f} s")


def tiny() -> None:
    x, repeats = np.ones(4, "float32"), range(2000)
    text = "def @main(%a: Tensor[(4), float32], %b: Tensor[(4), float32]) { %a + %b }"
    functions = {"numpy": np.add, "ours": relaylite.compile(relaylite.parse(text))}
    loops = {who: lambda f=f: [f(x, x) for _ in repeats] for who, f in functions.items()}
    times = {who: seconds / len(repeats) * 1e6 for who, seconds in best_times(loops).items()}
    print(f"a tiny call: {times['ours']:.1f} us; numpy.add: {times['numpy']:.2f} us")


def turn() -> None:
    """A hand-written loop whose test reads its data, so that the turns cannot be counted ahead."""
    text = """def @count(%left: int32, %x: Tensor[(4), float32]) -> Tensor[(4), float32] {
      if (%left == 0) { %x } else { @count(%left - 1, %x * 0.5 + 1.0) }
    }
    def @main(%n: int32, %x: Tensor[(4), float32]) { @count(%n, %x) }"""
    executable, x, turns = relaylite.compile(relaylite.parse(text)), np.ones(4, "float32"), 20_000
    rivals = {
        "ours": lambda: executable(turns, x),
        "numpy": lambda: [np.add(x, x) for _ in range(turns)],
    }
    ours, numpy = (seconds / turns * 1e9 for seconds in best_times(rivals).values())
    print(f"a turn of a tiny loop: {ours:.0f} ns; numpy.add: {numpy:.0f} ns")


def _split_program(count: int) -> str:
    fields = ", ".join(f"%parts.{index}" for index in reversed(range(count)))
    return f"let %parts = split(%x, indices_or_sections={count}); concatenate(({fields}))"


def _take_program(count: int) -> str:
    chain = [f"%{n + 1} = take(%{n}, %order, axis=0);" for n in range(count)]
    return "\n".join(["%0 = -%x;", *chain, f"%{count}"])


def _first_call(body: str) -> float:
    head = "def @main(%x: Tensor[(?), float32], %order: Tensor[(?), int64])"
    executable = relaylite.compile(relaylite.parse(f"{head} {{ {body} }}"))
    given, start = (np.ones(8000, "float32"), np.arange(8000)[::-1]), time.perf_counter()
    executable(*given)
    return time.perf_counter() - start


def parts() -> None:
    """A new process's first call, which makes the plan, for ten times the parts."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name, write in (("split", _split_program), ("chain of take", _take_program)):
            times = list(pool.map(_first_call, [write(400), write(4000)] * 5))
            few, many = statistics.median(times[::2]), statistics.median(times[1::2])
            print(f"{name}: {many:.2f} s for 4,000 parts, {many / few:.1f}x the time for 400")


def dynamic() -> None:
    """One executable for all lengths, against one compiled for each."""
    shared = relaylite.compile(encoder(dynamic=True).module(), threads=1)
    for tokens in (16, 61, 128, 256):
        workload = encoder(tokens)
        executables = {"static": relaylite.compile(workload.module(), threads=1), "open": shared}
        times = _times(executables, workload.inputs)
        print(f"encoder, {tokens} tokens, over static: {times['open'] / times['static']:.2f}x")


def half() -> None:
    for name in ("resnet18", "resnet50", "mobilenet", "squeezenet", "encoder"):
        workload = NETWORKS[name]()
        modules = {"float32": relaylite.transform(workload.module(), "simplify-inference")}
        for dtype in ("float16", "bfloat16"):
            pipeline = f"fold-constant,to-mixed-precision{{dtype={dtype}}}"
            modules[dtype] = relaylite.transform(modules["float32"], pipeline)
        executables = {dtype: relaylite.compile(m, threads=1) for dtype, m in modules.items()}
        times = _times(executables, workload.inputs)
        wide = times.pop("float32")
        print(f"{name}, over float32:", ", ".join(f"{d} {t / wide:.2f}x" for d, t in times.items()))


def levels() -> None:
    """On all cores, which NumPy's BLAS takes in any case."""
    for name, make in (NETWORKS | KERNELS).items():
        workload = make()
        executables = {n: relaylite.compile(workload.module(), opt_level=n) for n in (0, 1, 2)}
        times = _times(executables, workload.inputs, rounds=2, calls=2)
        print(f"{name}, over -O2: -O0 {times[0] / times[2]:.1f}x, -O1 {times[1] / times[2]:.1f}x")


def _times(executables: dict, inputs: object, **effort: int) -> dict:
    calls = {key: functools.partial(call, inputs) for key, call in executables.items()}
    return best_times(calls, **effort)


def main() -> None:
    every = (first_result, tiny, turn, parts, dynamic, half, levels)
    named = {measure.__name__.replace("_", "-"): measure for measure in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(named))
    wanted = parser.parse_args().parts
    for name, measure in named.items():
        if name in wanted:
            measure()


if __name__ == "__main__":
    main()
