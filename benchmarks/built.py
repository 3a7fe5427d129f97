"""Built models against -O2 and ONNX Runtime, on one core.

    python benchmarks/built.py MODEL.onnx...

Each model's inputs are in MODEL.npz, and its named sizes get 4 times theirs as bounds. "From C" is
a `main` linked by the model's own Makefile, in turns with -O2. "To the first result" is a fresh
process that has done its imports, with the file in the page cache. It exits with 1 if the C takes
more than 1.05 times -O2's time, or if `load_library` is the slower to a first result.
"""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import keep_to_cores

keep_to_cores(1)

import numpy as np  # noqa: E402
import onnx  # noqa: E402

import relaylite  # noqa: E402

MOST_TIMES_LEVEL_2 = 1.05
Feed = dict[str, np.ndarray]

# For each number on its standard input, it prints the best time of so many calls.
MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "model.h"

static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES];

static void *tensor(const char *path, size_t bytes) {
    void *data = malloc(bytes);
    return !path || fread(data, bytes, 1, fopen(path, "rb")) ? data : NULL;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(void) {
    void *tensors[] = {TENSORS};
    for (int calls; scanf("%d", &calls) == 1; fflush(stdout)) {
        double best = 1e9;
        while (calls--) {
            double start = now();
            if (model_run(ARGUMENTS)) return 1;
            double taken = now() - start;
            best = taken < best ? taken : best;
        }
        printf("%.9f\\n", best);
    }
    return !fwrite(tensors[FIRST_RESULT], FIRST_BYTES, 1, fopen("result.bin", "wb"));
}
"""
FIRST_RESULT = """
import sys, time, numpy
feed = dict(numpy.load(sys.argv[2]))
if sys.argv[1].endswith(".so"):
    from relaylite import load_library
    start = time.perf_counter()
    load_library(sys.argv[1], threads=1)(feed)
else:
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    start = time.perf_counter()
    onnxruntime.InferenceSession(sys.argv[1], options).run(None, feed)
print(time.perf_counter() - start)
"""


def inputs_of(model: Path) -> tuple[Feed, dict[str, int]]:
    """In the model's order, and the values that they give its named sizes."""
    stored, graph = np.load(model.with_suffix(".npz")), onnx.load(model).graph
    given = [value for value in graph.input if value.name in stored]
    dims = [zip(value.type.tensor_type.shape.dim, stored[value.name].shape) for value in given]
    sizes = {dim.dim_param: size for pairs in dims for dim, size in pairs if dim.dim_param}
    return {value.name: stored[value.name] for value in given}, sizes


def start_main(
    folder: Path, feed: Feed, sizes: dict[str, int], results: list[np.ndarray]
) -> "subprocess.Popen[str]":
    for number, array in enumerate(feed.values()):
        array.tofile(folder / f"{number}.bin")
    tensors = [f'tensor("{n}.bin", {array.nbytes})' for n, array in enumerate(feed.values())]
    tensors += [f"tensor(NULL, {array.nbytes})" for array in results]
    given = [
        "workspace",
        *map(str, sizes.values()),
        *map("tensors[{}]".format, range(len(tensors))),
    ]
    parts = {"TENSORS": ", ".join(tensors), "ARGUMENTS": ", ".join(given)}
    parts |= {"FIRST_RESULT": str(len(feed)), "FIRST_BYTES": str(results[0].nbytes)}
    (folder / "main.c").write_text("".join(f"#define {k} {v}\n" for k, v in parts.items()) + MAIN)
    subprocess.run(["make", "-s", "main"], cwd=folder, check=True)
    pipe = subprocess.PIPE
    return subprocess.Popen(["./main"], cwd=folder, stdin=pipe, stdout=pipe, text=True)


def from_c(
    module: relaylite.Module, folder: Path, feed: Feed, sizes: dict[str, int], rounds: int
) -> tuple[float, float, float]:
    """The best times of the C and of -O2, and the median of their ratios in each round."""
    executable = relaylite.compile(module, threads=1)
    results = list(found) if isinstance(found := executable(feed), tuple) else [found]
    pairs, calls = [], 4
    with start_main(folder, feed, sizes, results) as main:
        assert main.stdin
        assert main.stdout
        for _ in range(rounds):
            print(calls, file=main.stdin, flush=True)
            built, best = float(main.stdout.readline()), math.inf
            for _ in range(calls):
                start = time.perf_counter()
                executable(feed)
                best = min(best, time.perf_counter() - start)
            pairs.append((built, best))
    answer = np.fromfile(folder / "result.bin", results[0].dtype)
    np.testing.assert_allclose(answer, results[0].ravel(), rtol=1e-4, atol=1e-4)
    built_times, times = zip(*pairs)
    return min(built_times), min(times), statistics.median(a / b for a, b in pairs)


def to_first_result(files: list[Path], inputs: Path) -> list[float]:
    commands = [[sys.executable, "-c", FIRST_RESULT, str(file), str(inputs)] for file in files]
    rounds = [[float(subprocess.check_output(c)) for c in commands] for _ in range(5)]
    return list(map(statistics.median, zip(*rounds)))


def race(model: Path, rounds: int) -> bool:
    (feed, sizes), module = inputs_of(model), relaylite.from_onnx(model)
    bounds = {name: 4 * size for name, size in sizes.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folder, library = Path(scratch, "c"), Path(scratch, "model.so")
        np.savez(inputs := Path(scratch, "inputs.npz"), allow_pickle=False, **feed)
        relaylite.build(module, folder, max_sizes=bounds)
        relaylite.build(module, library, max_sizes=bounds)
        built, level_2, ratio = from_c(module, folder, feed, sizes, rounds)
        ours, theirs = to_first_result([library, model], inputs)
    print(
        f"{model.stem:14} from C {built * 1e3:8.2f} ms, -O2 {level_2 * 1e3:8.2f} ms: {ratio:.2f}x"
        f" | to the first result {ours * 1e3:6.1f} ms, ONNX Runtime {theirs * 1e3:6.1f} ms:"
        f" {ours / theirs:.2f}x",
        flush=True,
    )
    return ratio <= MOST_TIMES_LEVEL_2 and ours < theirs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    return sum(not race(model, options.rounds) for model in options.models) > 0


if __name__ == "__main__":
    sys.exit(main())
