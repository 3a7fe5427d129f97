"""Models whose shapes keep changing, or that loop, beside ONNX Runtime and OpenVINO.

    python benchmarks/changing.py [--threads N] [--memory] [WORKLOAD ...]

No shape is given twice, and times are means, so that planning and pauses count. Each round's last
results are compared. "New / seen" is the median of a call's time over that of the same call made
again at once, and "Longest pause" the largest difference, which is where a further plan is made.

The decoders are exported by samples/generate.py, which needs transformers and, once, PyTorch.
"""

import argparse
import itertools
import runpy
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from timing import SETTLING_SECONDS, keep_to_cores

import relaylite

Feed = dict[str, np.ndarray]
Model = Callable[[Feed], Sequence[np.ndarray]]
SAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "samples" / "generate.py"))
ROUNDS, CALLS = 7, 8


class Workload(NamedTuple):
    path: Path
    drive: Callable[[Model], Iterator[np.ndarray]]  # gives each call's first result


def decoder(name: str, folder: Path) -> Workload:
    """A prompt, and then a token a call. The tokens are fixed, so that all do the same work."""
    empty = SAMPLE["empty_cache"](name)

    def drive(model: Model) -> Iterator[np.ndarray]:
        cache, rng = empty, np.random.default_rng(0)
        for count in itertools.chain([16], itertools.repeat(1)):
            scores, *grown = model({"tokens": rng.integers(100, 20_000, (1, count)), **cache})
            cache = dict(zip(cache, grown))
            yield scores

    return Workload(SAMPLE["exported"](name), drive)


def _lengths(shortest: int) -> list[int]:
    return (shortest + np.random.default_rng(0).permutation((ROUNDS + 2) * CALLS)).tolist()


def minilm(batch: int, folder: Path) -> Workload:
    from huggingface_hub import hf_hub_download

    def drive(model: Model) -> Iterator[np.ndarray]:
        for length in _lengths(8):
            words = np.random.default_rng(length).integers(1000, 30_000, (batch, length))
            mask = np.arange(length) < length - np.arange(batch)[:, None]  # padding, in a batch
            given = {"attention_mask": mask.astype("int64"), "token_type_ids": 0 * words}
            yield model({"input_ids": words, **given})[0]

    return Workload(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), drive)


def recurrent(kind: str, width: int, batch: int, directions: int, folder: Path) -> Workload:
    """One layer with seeded weights, over about 100 steps."""
    import onnx
    from onnx import helper

    rng, rows = np.random.default_rng(0), {"LSTM": 4, "GRU": 3}[kind] * width
    shapes = {"W": (rows, width), "R": (rows, width), "B": (2 * rows,)}
    weights = [
        onnx.numpy_helper.from_array(
            rng.standard_normal((directions, *shape), "float32") / width**0.5, name
        )
        for name, shape in shapes.items()
    ]
    attributes: dict[str, Any] = {"linear_before_reset": 1} if kind == "GRU" else {}
    direction = "bidirectional" if directions == 2 else "forward"
    node = helper.make_node(
        kind, ["x", *shapes], ["y"], hidden_size=width, direction=direction, **attributes
    )
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["steps", *shape, width])
        for name, shape in (("x", [batch]), ("y", [directions, batch]))
    )
    graph, opset = helper.make_graph([node], kind, [x], [y], weights), helper.make_opsetid("", 17)
    onnx.save(helper.make_model(graph, opset_imports=[opset], ir_version=8), folder / "model.onnx")
    steps = rng.standard_normal((max(_lengths(64)), batch, width), "float32")
    return Workload(
        folder / "model.onnx", lambda model: (model({"x": steps[:n]})[0] for n in _lengths(64))
    )


WORKLOADS: dict[str, Callable[[Path], Workload]] = {
    "smollm2": partial(decoder, SAMPLE["MODEL"]),
    "gpt2": partial(decoder, "openai-community/gpt2"),
    "minilm": partial(minilm, 1),
    "minilm-batch4": partial(minilm, 4),
    "lstm-32": partial(recurrent, "LSTM", 32, 1, 1),
    "lstm-256": partial(recurrent, "LSTM", 256, 1, 1),
    "lstm-128-batch16": partial(recurrent, "LSTM", 128, 16, 1),
    "bigru-128": partial(recurrent, "GRU", 128, 1, 2),
    "bigru-64-batch8": partial(recurrent, "GRU", 64, 8, 2),
}


def on_relaylite(path: Path, threads: int) -> Model:
    executable = relaylite.compile(relaylite.from_onnx(path), threads=threads)
    return lambda feed: found if isinstance(found := executable(feed), tuple) else [found]


def on_onnx_runtime(path: Path, threads: int) -> Model:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return partial(onnxruntime.InferenceSession(path, options).run, None)


def on_openvino(path: Path, threads: int) -> Model:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would report usage
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda feed: list(request.infer(feed, share_inputs=True).values())


RIVALS = {"relaylite": on_relaylite, "ONNX Runtime": on_onnx_runtime, "OpenVINO": on_openvino}


def race(workload: Workload, threads: int) -> str:
    """The median of each one's rounds, and that of the fastest peer's time over ours."""
    drives = [workload.drive(load(workload.path, threads)) for load in RIVALS.values()]
    times: list[list[float]] = [[] for _ in drives]
    for calls in [1, *[CALLS] * ROUNDS]:
        results = []
        for drive, own in zip(drives, times):
            time.sleep(SETTLING_SECONDS)
            start = time.perf_counter()
            results.append(next(itertools.islice(drive, calls - 1, None)))
            own.append((time.perf_counter() - start) / calls)
        np.testing.assert_allclose(results[0], results[1], 0, 1e-4 * np.abs(results[1]).max())
    ours, *peers = (own[1:] for own in times)
    ratio = min(statistics.median(np.divide(peer, ours)) for peer in peers)
    cells = [f"{statistics.median(own) * 1e3:.3g}" for own in (ours, *peers)]
    return " | ".join([*cells, f"{ratio:.2f}"])


def new_over_seen(workload: Workload, threads: int) -> str:
    """The first call of all, which packs the weights, is left out."""
    model, pairs = on_relaylite(workload.path, threads), []

    def twice(feed: Feed) -> Sequence[np.ndarray]:
        start = time.perf_counter()
        model(feed)
        middle = time.perf_counter()
        results = model(feed)
        pairs.append((middle - start, time.perf_counter() - middle))
        return results

    next(itertools.islice(workload.drive(twice), ROUNDS * CALLS, None))
    new, seen = np.transpose(pairs[1:])
    return f"{np.median(new / seen):.2f} | {np.max(new - seen) * 1e3:.1f}"


def memory(threads: int) -> None:
    """A step holds two caches: the one that it is given, and the one that it gives."""
    workload, cache_bytes = WORKLOADS["smollm2"](Path()), [0]
    model = on_relaylite(workload.path, threads)

    def step(feed: Feed) -> Sequence[np.ndarray]:
        cache_bytes[0] = sum(array.nbytes for array in feed.values())
        return model(feed)

    for token, _ in zip(range(2001), workload.drive(step)):
        if token % 500 == 0 or token == 10:
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
            print(f"token {token}: {resident >> 20} MiB resident, cache {cache_bytes[0] >> 20} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=list(WORKLOADS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--memory", action="store_true", help="of 2,000 tokens instead, on Linux")
    options = parser.parse_args()
    if unknown := set(options.names) - WORKLOADS.keys():
        parser.error(f"no workload {unknown.pop()}; there are {', '.join(WORKLOADS)}")
    keep_to_cores(options.threads)
    if options.memory:
        memory(options.threads)
        return
    print(
        f"| ms a call | {' | '.join(RIVALS)} | Fastest peer / ours | New / seen | Longest pause |"
    )
    print("|---" + "|--:" * (len(RIVALS) + 3) + "|")
    for name in options.names:
        with TemporaryDirectory() as folder:
            workload = WORKLOADS[name](Path(folder))
            cells = race(workload, options.threads), new_over_seen(workload, options.threads)
        print(f"| {name} | {cells[0]} | {cells[1]} |", flush=True)


if __name__ == "__main__":
    main()
