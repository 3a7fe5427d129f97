"""A model's tensors as values, which keep the scales and zeros that the file gives them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.importing.builder import Refusal
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType, plain_bools
from relaylite.ir.types import TensorType
from relaylite.ops.rules import normalize_axis
from relaylite.tflite.reading import Declared, Quantization, names_in

_INT4 = "INT4"


@dataclass(frozen=True, eq=False)
class Tensor(Value):
    """An operator's input."""

    quantization: Quantization | None = None

    @classmethod
    def of(cls, value: Value, quantization: Quantization | None) -> "Tensor":
        fields: dict[str, Any] = vars(value) | {"quantization": quantization}
        return cls(**fields)


@dataclass(frozen=True)
class Output:
    """What an operator is to give."""

    name: str
    dtype: DType
    quantization: Quantization | None


def dtype_numbered(number: int) -> DType:
    name = names_in("TensorType").get(number, f"number {number}")
    if name not in DType.__members__:
        raise Refusal(f"the dtype {name.lower()} is not supported")
    return DType[name]


def _is_int4(declared: Declared) -> bool:
    return declared.data is not None and names_in("TensorType").get(declared.type_number) == _INT4


def output_of(declared: Declared) -> Output:
    """Its dtype and its quantization, if both can be used. Constants of 4 bits become int8."""
    if declared.unsupported:
        raise Refusal(declared.unsupported)
    dtype = DType.INT8 if _is_int4(declared) else dtype_numbered(declared.type_number)
    if not dtype.is_integer or not (found := declared.quantization):
        return Output(declared.name, dtype, None)
    scale, zero, axis = found
    if not (np.isfinite(scale) & (scale >= 0)).all():
        raise Refusal("its scales have to be finite, and not negative")
    if not dtype.bounds[0] <= zero.min() <= zero.max() <= min(dtype.bounds[1], 2**31 - 1):
        raise Refusal(f"its zero points have to be of the dtype {dtype}")
    if scale.ndim or zero.ndim:
        # The converter gives a depthwise bias the axis of its weights.
        axis = 0 if len(declared.shape) == 1 else axis
        length = declared.shape[axis] if 0 <= axis < len(declared.shape) else None
        if {scale.shape, zero.shape} - {(), (length,)}:
            raise Refusal(f"expected one scale and zero point, or one for each along axis {axis}")
    else:
        axis = -1
    scaling = Quantization(np.require(scale, None, "A"), zero.astype("int32"), axis)
    return Output(declared.name, dtype, scaling)


def input_type(declared: Declared) -> TensorType:
    """Converters leave the batch of most models open, so its stored size counts, as on a device."""
    if min(declared.shape, default=0) < 0:
        raise Refusal(f"no tensor has the shape {list(declared.shape)}")
    is_open = [axis > 0 and size < 0 for axis, size in enumerate(declared.signature)]
    shape = declared.signature if any(is_open) else declared.shape
    return TensorType(tuple([None if n < 0 else n for n in shape]), output_of(declared).dtype)


def constant_of(declared: Declared, data: NDArray[np.uint8]) -> NDArray[Any]:
    dtype, count = output_of(declared).dtype, math.prod(declared.shape)
    needed = -(-count // 2) if _is_int4(declared) else count * dtype.size
    if min(declared.shape, default=0) < 0 or len(data) != needed:
        problem = f"{len(data):,} bytes do not fit the shape {list(declared.shape)}"
        raise Refusal(f"its data is damaged ({problem})")
    if _is_int4(declared):
        data = (np.stack([data << 4, data], -1).view("int8") >> 4).reshape(-1)[:count]
    array = np.require(data.view(dtype.numpy).reshape(declared.shape), None, "A")
    array = plain_bools(array) if dtype is DType.BOOL else array
    array.flags.writeable = False
    return array


def integers_in(tensor: Value, what: str) -> Any:
    """The numbers of an input that has to be known while importing, as nested lists."""
    if not tensor.dtype.is_integer or tensor.array is None:
        raise Refusal(f"{what} has to be a constant of integers")
    return tensor.array.tolist()


def integer_in(tensor: Value, what: str) -> int:
    return int(np.asarray(integers_in(tensor, what)).item())


def axes_in(tensor: Value, data: Value) -> list[int]:
    """Axes of the data, counted from the start, and each only once."""
    listed = np.ravel(integers_in(tensor, "the list of axes")).tolist()
    return sorted({normalize_axis(axis, data.rank) for axis in listed})


def shortest(number: Any) -> float:
    """A float32 in the fewest digits that give it again, for an attribute."""
    return float(str(np.float32(number)))


def index_dtype(out: Output) -> DType:
    if out.dtype not in (DType.INT32, DType.INT64):
        raise Refusal(f"expected an output of int32 or int64, found {out.dtype}")
    return out.dtype
