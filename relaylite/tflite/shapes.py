"""Operators that only move elements, whatever those stand for."""

from relaylite.importing import shaping
from relaylite.importing.builder import Builder
from relaylite.importing.rules import Ints
from relaylite.ir.builder import Value
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Tensor


@imports("RESHAPE", quantized="own")
def _reshape(
    b: Builder, data: Tensor, shape: Tensor | None = None, *, new_shape: Ints = ()
) -> Value:
    if shape is None or shape.rank != 1:
        # Old converters write [0] for a scalar.
        shape = Tensor.of(b.integers([] if new_shape == (0,) else list(new_shape)), None)
    target = [shaping.known(entry) for entry in shaping.entries(b, shape)]
    if None in target:
        return b.op("dyn.reshape", data, shape, allowzero=True)
    return shaping.reshaped(b, data, [None if size == -1 else size for size in target])
