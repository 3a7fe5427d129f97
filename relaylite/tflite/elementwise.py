"""Arithmetic, comparisons and functions of each element."""

from relaylite.importing.builder import Builder
from relaylite.importing.rules import Node
from relaylite.ir.builder import Value
from relaylite.tflite.quantized import Activation, activated, parameters, per_tensor
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Output, Tensor

_ARITHMETIC = {
    "ADD": ("add", "qnn.add"),
    "SUB": ("subtract", "qnn.subtract"),
    "MUL": ("multiply", "qnn.mul"),
}


@imports(*_ARITHMETIC, quantized="own")
def _arithmetic(
    b: Builder,
    lhs: Tensor,
    rhs: Tensor,
    *,
    node: Node,
    out: Output,
    fused_activation_function: Activation = "NONE",
    pot_scale_int16: bool = True,  # for quantized int16, which is refused
) -> Value:
    plain, in_integers = _ARITHMETIC[node.kind]
    if lhs.quantization or rhs.quantization or out.quantization:
        scaling = [x for tensor in (lhs, rhs, out) for x in parameters(b, per_tensor(tensor))]
        result = b.op(in_integers, lhs, rhs, *scaling, rounding="TFLITE")
    else:
        result = b.op(plain, lhs, rhs)
    return activated(b, result, fused_activation_function, out)
