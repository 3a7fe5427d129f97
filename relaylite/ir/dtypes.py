"""The element types of tensors."""

from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np


class DType(StrEnum):
    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @classmethod
    def _missing_(cls, value: object) -> "DType | None":
        return SPELLINGS.get(value) if isinstance(value, str) else None

    @staticmethod
    def of(array: Any) -> "DType":
        """The dtype of a NumPy or CuPy array; ValueError if Relay has no such dtype."""
        if (known := _BY_NUMPY.get(array.dtype)) is None:
            known = _BY_NUMPY[array.dtype] = DType(array.dtype.name)
        return known

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.BFLOAT16:
            import ml_dtypes

            bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        return np.dtype(self.value)

    @cached_property
    def size(self) -> int:
        """Bytes that an element takes."""
        return 2 if self is DType.BFLOAT16 else self.numpy.itemsize

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.value

    @cached_property
    def is_half(self) -> bool:
        return self.is_float and self.size == 2

    @cached_property
    def is_integer(self) -> bool:
        """Signed or unsigned; bool is not an integer."""
        return "int" in self.value

    @cached_property
    def is_unsigned(self) -> bool:
        return self.value.startswith("uint")

    @property
    def widened(self) -> "DType":
        """The dtype that arithmetic on this one is done in."""
        return DType.FLOAT32 if self.is_half else self

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value: infinities for floats, exact integers otherwise."""
        if self.is_integer:
            return int(np.iinfo(self.numpy).min), int(np.iinfo(self.numpy).max)
        return (-np.inf, np.inf) if self.is_float else (0, 1)


def plain_bools(array: Any) -> Any:
    """A NumPy or CuPy array of bools in which every byte is 0 or 1, as kernels rely on."""
    stored = array.view(np.uint8)
    if isinstance(array, np.ndarray):
        return array if stored.max(initial=0) <= 1 else np.asarray(stored != 0)
    return stored != 0  # looking first would wait for the GPU


# Every name that TVM reads as a dtype. One with no width has 32 bits.
SPELLINGS = {dtype.value: dtype for dtype in DType} | {
    "int": DType.INT32,
    "uint": DType.UINT32,
    "float": DType.FLOAT32,
    "uint1": DType.BOOL,
}

# Reading a NumPy dtype's name takes microseconds, and every operator call asks.
_BY_NUMPY: dict[np.dtype[Any], DType] = {}
