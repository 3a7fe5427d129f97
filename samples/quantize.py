"""Quantize a small convolutional network to 8 bits, and compare it with the float32 one.

    python samples/quantize.py

Its weights and its pictures are seeded noise, so nothing is downloaded.
"""

from collections.abc import Iterator

import numpy as np

import relaylite

PROGRAM = """
def @main(%x: Tensor[(batch, 3, 16, 16), float32],
          %w1: Tensor[(16, 3, 3, 3), float32], %b1: Tensor[(16), float32],
          %w2: Tensor[(16, 16, 3, 3), float32], %w3: Tensor[(10, 1024), float32]) {
  let %stem = nn.relu(nn.bias_add(nn.conv2d(%x, %w1, padding=[1, 1]), %b1));
  let %block = nn.relu(nn.conv2d(%stem, %w2, padding=[1, 1]) + %stem);
  let %pooled = nn.max_pool2d(%block, pool_size=[2, 2], strides=[2, 2]);
  let %scores = nn.dense(nn.batch_flatten(%pooled), %w3);
  %scores
}"""
SHAPES = {"w1": (16, 3, 3, 3), "b1": (16,), "w2": (16, 16, 3, 3), "w3": (10, 1024)}


def batches(count: int, seed: int) -> Iterator[dict[str, np.ndarray]]:
    random = np.random.default_rng(seed)
    for _ in range(count):
        yield {"x": random.standard_normal((32, 3, 16, 16), "float32")}


def main() -> None:
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal(size, "float32") / 8 for name, size in SHAPES.items()}
    module, (unseen,) = relaylite.parse(PROGRAM), batches(1, seed=2)
    expected = relaylite.compile(module, params=weights)(unseen)
    for keep in ([], ["%stem"], ["nn.conv2d"]):
        quantized = relaylite.quantize(module, batches(8, seed=1), params=weights, keep=keep)
        found = relaylite.compile(quantized)(unseen)
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        print(f"keeping {' '.join(keep) or 'nothing'} in float32: an error of {error:.2%}")


if __name__ == "__main__":
    main()
