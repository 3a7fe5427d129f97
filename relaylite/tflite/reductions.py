"""Operators that fold or normalize along axes."""

from relaylite.importing.builder import Builder
from relaylite.ir.builder import Value
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Tensor


@imports("SOFTMAX", quantized="through floats")
def _softmax(b: Builder, data: Tensor, *, beta: float) -> Value:
    return b.op("nn.softmax", data if beta == 1 else data * beta, axis=-1)
