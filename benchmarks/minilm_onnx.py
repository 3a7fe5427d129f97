"""The pretrained MiniLM, imported with open batch and length, beside ONNX Runtime.

    python benchmarks/minilm_onnx.py [--threads N] [MODEL.onnx]

With no model it downloads Xenova/all-MiniLM-L6-v2, which needs huggingface_hub. One executable
serves every shape. Results have to agree to 1e-4 before they are timed.
"""

import argparse
from functools import partial

import numpy as np
from timing import best_times, keep_to_cores

import relaylite

SHAPES = [(1, 128), (1, 16), (8, 128), (3, 37), (1, 512)]


def tokens(batch: int, length: int) -> dict[str, np.ndarray]:
    """Random words. Each row after the first ends in some padding."""
    rng = np.random.default_rng([batch, length])
    ends = [length, *rng.integers(length // 2, length, batch - 1)]
    return {
        "input_ids": rng.integers(1000, 30000, (batch, length)),
        "attention_mask": (np.arange(length) < np.array(ends)[:, None]).astype("int64"),
        "token_type_ids": np.zeros((batch, length), "int64"),
    }


def download() -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    keep_to_cores(args.threads)
    import onnxruntime

    path, options = args.model or download(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    session = onnxruntime.InferenceSession(path, options)
    executable = relaylite.compile(relaylite.from_onnx(path), threads=args.threads)

    print("| Batch x tokens | Largest difference | relaylite | ONNX Runtime | Time ratio |")
    print("|---|---|---|---|---|")
    for batch, length in SHAPES:
        inputs = tokens(batch, length)
        rivals = {"ours": partial(executable, inputs), "peer": partial(session.run, None, inputs)}
        difference = np.abs(executable(inputs) - session.run(None, inputs)[0]).max()
        if not difference <= 1e-4:
            raise SystemExit(f"at {batch} x {length} the results differ by {difference:.1e}")
        ours, peer = best_times(rivals).values()
        times = f"{ours * 1e3:.1f} ms | {peer * 1e3:.1f} ms | {ours / peer:.2f}"
        print(f"| {batch} x {length} | {difference:.0e} | {times} |")


if __name__ == "__main__":
    main()
