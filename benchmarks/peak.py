"""Peak resident memory and time from an ONNX model's file to its first result, beside ONNX Runtime.

    python benchmarks/peak.py M.onnx [--inputs M.npz]

Each run is a fresh process on Linux, and the contenders take turns. The time is the best of the
runs, with imports and warm caches. Peaks can vary from run to run, so their range is given. It
exits with 1 if relaylite's highest is above the peer's lowest.
"""

import argparse
import multiprocessing
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

OURS, PEER = "relaylite", "ONNX Runtime"


def first_result(contender: str, model: Path, inputs: Path, threads: int) -> tuple[int, float]:
    """The most bytes that this process has had resident, and the seconds taken."""
    feed, start = dict(np.load(inputs)), time.perf_counter()
    if contender == OURS:
        import relaylite

        module = relaylite.from_onnx(model)
        relaylite.compile(module, threads=threads)(feed)
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        onnxruntime.InferenceSession(model, options).run(None, feed)
    seconds = time.perf_counter() - start
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024, seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--inputs", type=Path, help="an .npz file; by default the model's namesake")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    task = options.model, options.inputs or options.model.with_suffix(".npz"), options.threads
    runs: dict[str, list[tuple[int, float]]] = {OURS: [], PEER: []}
    for contender in [*runs] * options.runs:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            runs[contender].append(process.submit(first_result, contender, *task).result())
    peaks = {contender: sorted(peak for peak, _ in found) for contender, found in runs.items()}
    for contender, found in runs.items():
        low, high = peaks[contender][0] / 1e6, peaks[contender][-1] / 1e6
        best = min(seconds for _, seconds in found)
        print(f"{contender:14} {low:5.0f} to {high:5.0f} MB {best:6.2f} s")
    return int(peaks[OURS][-1] > peaks[PEER][0])


if __name__ == "__main__":
    sys.exit(main())
