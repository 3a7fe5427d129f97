"""Operators that draw random numbers."""

from relaylite.onnx.dtypes import ELEMENT_TYPES
from relaylite.onnx.exporting.graph import Graph, Tensor, exports
from relaylite.ops.randomness import RandomNormal, RandomUniform

_SEEDS = 1 << 24  # those that a float attribute tells apart


def _unused_seed(g: Graph, seed: int) -> float:
    """Each node has a generator of its own, so two of one seed would draw the same values."""
    while seed % _SEEDS in g.seeds:
        seed += 1
    g.seeds.add(seed % _SEEDS)
    return float(seed % _SEEDS)


@exports(RandomUniform, RandomNormal, keeps_half=True)
def _draw(g: Graph, op: RandomUniform | RandomNormal, *like: Tensor) -> Tensor:
    result = op.infer(*[tensor.type for tensor in like])
    if isinstance(op, RandomUniform):
        kind, numbers = "RandomUniformLike", {"low": op.low, "high": op.high}
    else:
        kind, numbers = "RandomNormalLike", {"mean": op.mean, "scale": op.scale}
    attributes = {name: float(number) for name, number in numbers.items()}
    if op.seed is not None:
        attributes["seed"] = _unused_seed(g, op.seed)
    # Runtimes draw in few dtypes, and like few.
    dtype = result.dtype.widened
    zeros = g.op("Expand", g.constant(0, dtype), g.sizes(*like) if like else result.sizes)
    return g.op(kind, zeros, dtype=ELEMENT_TYPES[dtype], **attributes)
