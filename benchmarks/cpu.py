"""relaylite beside ONNX Runtime and OpenVINO on networks, and beside JAX on single kernels.

    python benchmarks/cpu.py [--threads N] [--chart FILE.svg] [WORKLOAD ...]

All compute in float32, and their results are compared first. The peers get the networks from
`relaylite.to_onnx`. With several threads, each one's speed-up over its own one thread is shown.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from networks import KERNELS, NETWORKS, Workload
from timing import best_times, keep_to_cores

import relaylite

Call = Callable[[], Any]
OURS = "relaylite"


def on_relaylite(workload: Workload, threads: int) -> Call:
    executable = relaylite.compile(workload.module(), threads=threads)
    return lambda: executable(workload.inputs)


def on_onnx_runtime(workload: Workload, threads: int) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = relaylite.to_onnx(workload.module()).SerializeToString()
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, workload.inputs)[0]


def on_openvino(workload: Workload, threads: int) -> Call:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would report usage
    import openvino

    core = openvino.Core()
    model = core.read_model(relaylite.to_onnx(workload.module()).SerializeToString())
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(workload.inputs)[0]


def on_jax(name: str, workload: Workload) -> Call:
    import jax
    import jax.numpy as jnp

    def layer_norm(x: jax.Array) -> jax.Array:
        gap = x - x.mean(1, keepdims=True)
        return gap / jnp.sqrt(1e-5 + (gap * gap).mean(1, keepdims=True))

    function = {
        "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
        "softmax": lambda x: jax.nn.softmax(x / 8),
        "layer-norm": layer_norm,
        "weighted-sum": lambda first, *rest: sum((2 * x for x in rest), 2 * first),
        "topk": lambda x: jax.lax.top_k(x, 16)[0],
    }[name]
    compiled, operands = jax.jit(function), jax.device_put(list(workload.inputs.values()))
    return lambda: compiled(*operands).block_until_ready()


def rivals_for(name: str, threads: int) -> dict[tuple[str, int], Call]:
    """By the rival's name and its number of threads."""
    if name in KERNELS:
        workload = KERNELS[name]()
        calls = {"JAX": on_jax(name, workload), OURS: on_relaylite(workload, threads)}
        return {(who, threads): call for who, call in calls.items()}
    workload = NETWORKS[name]()
    makers = {"ONNX Runtime": on_onnx_runtime, "OpenVINO": on_openvino, OURS: on_relaylite}
    return {(who, n): make(workload, n) for n in {1, threads} for who, make in makers.items()}


def race(name: str, threads: int) -> float:
    """Print one line, and return the fastest peer's time over ours."""
    rivals = rivals_for(name, threads)
    expected, *others = (np.asarray(call()) for call in rivals.values())
    for result in others:
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    best = best_times(rivals)
    times = {who: seconds for (who, count), seconds in best.items() if count == threads}
    ratio = min(seconds for who, seconds in times.items() if who != OURS) / times[OURS]
    cells = [
        f"{who} {seconds * 1e3:.2f} ms"
        + (f" ({best[who, 1] / seconds:.2f}x)" if threads > 1 and (who, 1) in best else "")
        for who, seconds in times.items()
    ]
    print(f"{name:16} {ratio:5.2f}   {', '.join(cells)}", flush=True)
    return ratio


def draw(ratios: dict[str, float], path: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": OURS})
    figure, axes = plt.subplots(figsize=(7, 0.8 + 0.25 * len(ratios)), layout="constrained")
    colours = ["#3b6ea5" if name in NETWORKS else "#8fb3d9" for name in ratios]
    bars = axes.barh(list(ratios), list(ratios.values()), color=colours)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.set_xlabel("the fastest peer's time / relaylite's time")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=[*NETWORKS, *KERNELS])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--chart", metavar="FILE")
    options = parser.parse_args()
    if unknown := set(options.names) - {*NETWORKS, *KERNELS}:
        parser.error(f"no workload {unknown.pop()}; there are {', '.join([*NETWORKS, *KERNELS])}")
    keep_to_cores(options.threads)
    ratios = {name: race(name, options.threads) for name in options.names}
    if options.chart:
        draw(ratios, options.chart)


if __name__ == "__main__":
    main()
