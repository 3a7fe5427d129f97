"""Relay's dtypes as ONNX numbers them."""

from onnx import TensorProto

from relaylite.ir.dtypes import DType

_OTHER_NAMES = {DType.FLOAT32: "FLOAT", DType.FLOAT64: "DOUBLE"}

ELEMENT_TYPES: dict[DType, int] = {
    dtype: getattr(TensorProto, _OTHER_NAMES.get(dtype, dtype.name)) for dtype in DType
}
DTYPES = {number: dtype for dtype, number in ELEMENT_TYPES.items()}
