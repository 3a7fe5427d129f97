"""The integer kernels and narrow weights, on other shapes and layouts than the usual models'.

    python benchmarks/integers.py [--threads N] [networks] [layers] [weights]

networks  ONNX Runtime quantizes each network, and it, OpenVINO and relaylite run that same file
layers    one `qnn` layer with its requantize, beside the same layer in float32
weights   a product with each format of weights, beside float32
"""

import argparse
import logging
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
from networks import NETWORKS
from numpy.typing import NDArray
from timing import best_times, keep_to_cores

import relaylite

Arrays = dict[str, NDArray[Any]]
RANDOM = np.random.default_rng(0)

QUANTIZED = ["resnet18", "resnet18-odd", "mobilenet", "mobilenet-v2", "squeezenet", "inception"]
# The operator, the shapes of its operands, and its attributes.
_NHWC, _SAME = 'data_layout="NHWC", kernel_layout="HWIO", ', "padding=[1, 1], "
LAYERS = {
    "3x3, NHWC": ("conv2d", (1, 56, 56, 64), (3, 3, 64, 64), _NHWC + _SAME),
    "3x3, NCHW": ("conv2d", (1, 64, 56, 56), (64, 64, 3, 3), _SAME),
    "3x3, stride 2": ("conv2d", (1, 56, 56, 64), (3, 3, 64, 128), _NHWC + "strides=[2, 2], "),
    "1x1": ("conv2d", (1, 28, 28, 128), (1, 1, 128, 256), _NHWC),
    "1x1, odd": ("conv2d", (1, 28, 28, 45), (1, 1, 45, 91), _NHWC),
    "grouped": ("conv2d", (1, 28, 28, 256), (3, 3, 32, 256), _NHWC + _SAME + "groups=8, "),
    "depthwise": ("conv2d", (1, 56, 56, 128), (3, 3, 1, 128), _NHWC + _SAME + "groups=128, "),
    "dense, 128 rows": ("dense", (128, 768), (768, 768), ""),
    "dense, 1 row": ("dense", (1, 4096), (4096, 4096), ""),
    "batch_matmul": ("batch_matmul", (12, 128, 64), (12, 64, 128), ""),
}


def call_of(body: str, inputs: Arrays, weights: Arrays, threads: int) -> Callable[[], Any]:
    params = [f"%{name}: Tensor[{a.shape}, {a.dtype}]" for name, a in (inputs | weights).items()]
    module = relaylite.parse(f"def @main({', '.join(params)}) {{ {body} }}")
    return partial(relaylite.compile(module, params=weights, threads=threads), inputs)


def show(name: str, best: dict[str, float], baseline: float) -> None:
    cells = [f"{who} {time * 1e3:.3g} ms ({baseline / time:.2f})" for who, time in best.items()]
    print(f"{name:18} {', '.join(cells)}", flush=True)


def race_networks(threads: int) -> None:
    """The weights have 7 bits, with which ONNX Runtime cannot saturate."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would report usage
    import onnxruntime
    import openvino
    from onnxruntime import quantization

    logging.disable(logging.WARNING)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    for name in QUANTIZED:
        inputs, module = (workload := NETWORKS[name]()).inputs, workload.module()
        with tempfile.TemporaryDirectory() as folder:
            quantization.quantize_static(
                relaylite.to_onnx(module),
                file := Path(folder, "model.onnx"),
                SimpleNamespace(get_next=partial(next, iter([inputs]), None)),
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
            )
            session, imported = (
                onnxruntime.InferenceSession(file, options),
                relaylite.from_onnx(file),
            )
            request = openvino.Core().compile_model(file, "CPU", settings).create_infer_request()
        own = relaylite.quantize(module, [inputs])
        modules = {"relaylite": imported, "quantized by us": own, "float32": module}
        calls = {"ONNX Runtime": partial(session.run, None), "OpenVINO": request.infer}
        calls |= {who: relaylite.compile(m, threads=threads) for who, m in modules.items()}
        expected, found = calls["ONNX Runtime"](inputs)[0], calls["relaylite"](inputs)
        assert np.linalg.norm(found - expected) <= 0.05 * np.linalg.norm(expected)
        best = best_times({who: partial(call, inputs) for who, call in calls.items()}, rounds=7)
        show(name, best, min(best["ONNX Runtime"], best["OpenVINO"]))


def race_layers(threads: int) -> None:
    """Trained weights are about a bell, and uniform ones are the worst case for AVX2."""
    for name, (op, shape, filters, attributes) in LAYERS.items():
        x, bell = RANDOM.normal(size=shape), RANDOM.normal(size=filters)
        weights = {"7 bits": (bell * 15).clip(-63, 63), "8 bits": (bell * 30).clip(-127, 127)}
        weights["uniform"] = RANDOM.integers(-127, 128, filters)
        sums = f'qnn.{op}(%x, %w, -3, 0, 1f, 1f, {attributes}out_dtype="int32")'
        layer = f'qnn.requantize({sums}, 0.001f, 0, 1f, 5, out_dtype="int8")'
        plain = f'nn.{op}(%x, %w, {attributes}out_dtype="float32")'
        programs = {"float32": (plain, x.astype("float32"), bell.astype("float32"))}
        for who, w in weights.items():
            programs[who] = layer, (x * 30).astype("int8"), w.astype("int8")
        calls = {
            who: call_of(
                body,
                *([{"x": x, "w": w}, {}] if op == "batch_matmul" else [{"x": x}, {"w": w}]),
                threads,
            )
            for who, (body, x, w) in programs.items()
        }
        best = best_times(calls, rounds=7, calls=10)
        show(name, best, best["float32"])


def race_weights(threads: int) -> None:
    """The weights are 256 MiB in float32, and so come from main memory."""
    units, depth = 16384, 4096
    real, wide = RANDOM.standard_normal((units, depth), "float32"), 'cast(%w, dtype="float32")'
    codes = RANDOM.integers(0, 256, (units, depth // 32, 32), "uint8")
    blocks = {"z": codes[..., :1] % 16, "s": real[:, : depth // 32, None]}
    in_blocks = f'reshape(({wide} - cast(%z, dtype="float32")) * %s, newshape=[{units}, -1])'
    formats = {
        "float32": ("%w", {"w": real}),
        "bfloat16": (wide, {"w": real.astype(ml_dtypes.bfloat16)}),
        "float16": (wide, {"w": real.astype("float16")}),
        "int8": (f"{wide} * %s", {"w": codes.view("int8").reshape(units, -1), "s": real[:, :1]}),
        "8-bit blocks": (in_blocks, {"w": codes, **blocks}),
        "4-bit blocks": (in_blocks, {"w": codes % 16, **blocks}),
    }
    for rows in (1, 4, 8, 16, 128):
        x = {"x": real[:rows]}
        calls = {
            who: call_of(f"nn.dense(%x, {w})", x, a, threads) for who, (w, a) in formats.items()
        }
        best = best_times(calls, rounds=3, calls=3)
        show(f"{rows} rows", best, best["float32"])


def main() -> None:
    races = {"networks": race_networks, "layers": race_layers, "weights": race_weights}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(races))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    keep_to_cores(options.threads)
    for name in options.names:
        races[name](options.threads)


if __name__ == "__main__":
    main()
