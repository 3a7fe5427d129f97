"""An image classifier quantized by relaylite and by ONNX Runtime: errors and times.

    pip install -e ".[bench]"
    python benchmarks/quantized.py [MODEL.onnx] [--threads N] [--no-times]

The model takes one normalised picture of (1, 3, 224, 224). Both quantizers get the same crops of
some of scikit-image's sample photographs, and are judged on crops of the others.
"""

import argparse
import importlib.util
import logging
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from onnxruntime import quantization
from PIL import Image
from timing import best_times

import relaylite

Batch = dict[str, NDArray[Any]]
Model = Callable[[Batch], NDArray[Any]]

CALIBRATION = ["astronaut.png", "coffee.png", "ihc.png", "grass.png", "coins.png", "retina.jpg"]
HELD_OUT = ["chelsea.png", "rocket.jpg", "motorcycle_left.png", "camera.png", "brick.png"]
CROPS = {"calibration": 8, "held out": 20}  # of each photograph
SIDE = 224
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def crops(files: Sequence[str], count: int, name: str) -> list[Batch]:
    """Seeded squares of at least half a photograph's shorter side."""
    package = importlib.util.find_spec("skimage")
    if package is None or package.origin is None:
        raise SystemExit("the photographs come with scikit-image, which is not installed")
    random, batches = np.random.default_rng(0), []
    pictures = [Image.open(Path(package.origin).parent / "data" / f).convert("RGB") for f in files]
    for picture in pictures * count:
        side = int(min(picture.size) * random.uniform(0.5, 1))
        left, top = (int(random.integers(size - side + 1)) for size in picture.size)
        crop = picture.resize((SIDE, SIDE), box=(left, top, left + side, top + side))
        pixels = (np.asarray(crop, "float32") / 255 - MEAN) / DEVIATION
        batches.append({name: np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])})
    return batches


def session(path: Path, threads: int, optimised: bool = True) -> Model:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    if not optimised:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    run = ort.InferenceSession(path, options).run
    return lambda batch: run(None, batch)[0]


def quantized_by_peer(model: Path, batches: Sequence[Batch], output: Path, **options: Any) -> Path:
    quantization.quantize_static(
        model,
        output,
        SimpleNamespace(get_next=partial(next, iter(batches), None)),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        **options,
    )
    return output


def rivals(path: Path, batches: Sequence[Batch], threads: int, folder: Path) -> dict[str, Model]:
    """The first is the reference.

    On AVX2 without VNNI, ONNX Runtime's kernels saturate with weights of 8 bits. It has 7 with
    `reduce_range`, and without its graph optimisations it computes the 8-bit model in float32.
    """
    module = relaylite.from_onnx(path)
    full = quantized_by_peer(path, batches, folder / "full.onnx")
    reduced = quantized_by_peer(path, batches, folder / "reduced.onnx", reduce_range=True)
    clipped = quantized_by_peer(
        path,
        batches,
        folder / "clipped.onnx",
        calibrate_method=quantization.CalibrationMethod.Percentile,
    )
    return {
        "ONNX Runtime, float32": session(path, threads),
        "relaylite, float32": relaylite.compile(module, threads=threads),
        "relaylite, int8": relaylite.compile(relaylite.quantize(module, batches), threads=threads),
        "ONNX Runtime, int8": session(full, threads),
        "  with reduce_range": session(reduced, threads),
        "  unoptimised": session(full, threads, optimised=False),
        "  unoptimised, percentile": session(clipped, threads, optimised=False),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    default = Path.home() / ".cache/relaylite-zoo/resnet50.onnx"
    parser.add_argument("model", nargs="?", type=Path, default=default)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--no-times", action="store_true", help="measure only the errors")
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # ONNX Runtime's advice, once for each quantization
    name = ort.InferenceSession(args.model).get_inputs()[0].name
    held_out = crops(HELD_OUT, CROPS["held out"], name)
    with tempfile.TemporaryDirectory() as folder:
        batches = crops(CALIBRATION, CROPS["calibration"], name)
        models = rivals(args.model, batches, args.threads, Path(folder))
    scores = {key: np.concatenate(list(map(model, held_out))) for key, model in models.items()}
    calls = {key: partial(model, held_out[0]) for key, model in models.items()}
    times = {} if args.no_times else best_times(calls)
    expected = next(iter(scores.values()))
    print(f"{'':26}{'error':>8}{'top-1':>8}{'time' * bool(times):>12}")
    for key, found in scores.items():
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        agreement = np.mean(found.argmax(axis=1) == expected.argmax(axis=1))
        time = f"{times[key] * 1e3:9.1f} ms" if times else ""
        print(f"{key:26}{error:8.2%}{agreement:8.0%}{time}")


if __name__ == "__main__":
    main()
