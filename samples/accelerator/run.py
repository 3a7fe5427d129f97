"""Take a float network to an imaginary NPU: quantize it, partition it, and compare the results.

    python samples/accelerator/run.py [FOLDER]

The programs are written to FOLDER, if one is given. Weights and pictures are seeded noise.
"""

import math
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import relaylite

HERE = Path(__file__).resolve().parent


def drawn_weights(network: relaylite.Module, random: np.random.Generator) -> dict[str, np.ndarray]:
    """Every parameter but the first, at a size that keeps the activations near 1."""
    _, *params = [value for value in network.values() if value.op is None and not value.args]
    return {
        p.name: random.standard_normal(p.shape, "float32") / math.sqrt(math.prod(p.shape[1:]) or 1)
        for p in params
    }


def command(folder: Path, *words: str) -> int:
    print(f"\n$ relaylite {shlex.join(words)}", flush=True)
    return subprocess.run([sys.executable, "-m", "relaylite", *words], cwd=folder).returncode


def main(folder: Path) -> int:
    random, network = np.random.default_rng(0), relaylite.load(HERE / "network.rly")
    weights = drawn_weights(network, random)
    pictures = [{"image": random.random((1, 3, 32, 32), "float32")} for _ in range(33)]
    np.savez(folder / "unseen.npz", **pictures.pop())

    quantized = relaylite.quantize(network, pictures, params=weights)
    relaylite.load_plugin(HERE / "npu.py")
    programs = {
        "float": relaylite.transform(network, "", params=weights),
        "quantized": quantized,
        "partitioned": relaylite.transform(quantized, "to-npu"),
    }
    for name, module in programs.items():
        (folder / f"{name}.rly").write_text(relaylite.to_text(module, types=True))
    print(relaylite.to_text(programs["partitioned"], metadata=False).partition("#[metadata]")[0])

    # Quantizing moves each value by a step or two, and `compare` says so. Partitioning moves none.
    command(folder, "compare", "float.rly", "partitioned.rly", "--inputs", "unseen.npz")
    return command(folder, "compare", "quantized.rly", "partitioned.rly", "--inputs", "unseen.npz")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (chosen := Path(sys.argv[1] if sys.argv[1:] else scratch)).mkdir(exist_ok=True)
        sys.exit(main(chosen))
