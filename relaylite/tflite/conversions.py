"""Between dtypes, and between real numbers and quantized ones."""

from relaylite.importing.builder import Builder, Refusal
from relaylite.ir.builder import Value
from relaylite.ops.fixed_point import scale_ratio
from relaylite.tflite.quantized import dequantized, parameters, quantized
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Output, Tensor


@imports("QUANTIZE", quantized="own")
def _quantize(b: Builder, data: Tensor, *, out: Output) -> Value:
    if data.dtype.is_float:
        return quantized(b, data, out)
    own, theirs = data.quantization, out.quantization
    if not (own and theirs) or own.axis >= 0 or theirs.axis >= 0:
        raise Refusal("between integers, each side has to have one scale and zero point")
    scale_ratio(own.scale, theirs.scale)  # refuses one that is too large
    scaling = [*parameters(b, own), *parameters(b, theirs)]
    return b.op("qnn.requantize", data, *scaling, rounding="TFLITE", out_dtype=out.dtype)


@imports("DEQUANTIZE", quantized="own")
def _dequantize(b: Builder, data: Tensor) -> Value:
    return dequantized(b, data).widened()


@imports("CAST", quantized="own")
def _cast(
    b: Builder, data: Tensor, *, out: Output, in_data_type: int = 0, out_data_type: int = 0
) -> Value:
    """The tensors say the dtypes. Runtimes convert the integers, whatever those stand for."""
    return data.cast(out.dtype)
