"""Products by cuBLAS, through CuPy's binding of it.

`cupy.matmul` would need an array for each operand in each call, and widens half-precision stacks.
"""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.targets.cuda.launches import Matmul

_TYPES = {
    DType.FLOAT16: "CUDA_R_16F",
    DType.BFLOAT16: "CUDA_R_16BF",
    DType.FLOAT32: "CUDA_R_32F",
    DType.FLOAT64: "CUDA_R_64F",
}
# CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, for which CuPy has no name. Without it, cuBLAS
# may add up the parts of a long sum in half precision.
_WIDE_PARTIAL_SUMS = 16
_FIRST_WITH_TF32 = 80  # a compute capability
_ONE_AND_ZERO = {dtype: np.array([1, 0], dtype.numpy) for dtype in (DType.FLOAT32, DType.FLOAT64)}

# Takes a call's numbers for `sizes_of`, and the addresses of left, right and out.
Product: TypeAlias = Callable[[Sequence[int], int, int, int], None]


def sizes_of(matmul: Matmul) -> tuple[int, ...]:
    left, right, _, *sizes = matmul
    return *sizes, left.step, left.batch_step, right.step, right.batch_step


class _Handle:
    """CuPy's own handle is shared with the user's code, so its math mode is not ours to set."""

    def __init__(self, cublas: Any) -> None:
        self.address: int = cublas.create()
        weakref.finalize(self, cublas.destroy, self.address).atexit = False
        cublas.setMathMode(self.address, _WIDE_PARTIAL_SUMS)


class _Handles(threading.local):
    """A thread's handles, by the library and the device. cuBLAS wants one for each of both."""

    def __init__(self) -> None:
        self.made: dict[tuple[Any, int | None], _Handle] = {}


_HANDLES = _Handles()


class Blas:
    """cuBLAS on one device, which has to be the current one. The library is loaded on first use."""

    def __init__(self, cuda: Any, device: int | None) -> None:
        self._cuda, self._device = cuda, device
        wants_tf32 = os.environ.get("CUPY_TF32", "0") not in ("", "0")
        has_tf32 = int(cuda.Device(device).compute_capability) >= _FIRST_WITH_TF32
        self._rounds_to_tf32 = wants_tf32 and has_tf32

    def _arithmetic(self, operands: DType) -> str:
        if operands is DType.FLOAT32 and self._rounds_to_tf32:
            return "CUBLAS_COMPUTE_32F_FAST_TF32"
        return "CUBLAS_COMPUTE_64F" if operands is DType.FLOAT64 else "CUBLAS_COMPUTE_32F"

    def product(self, matmul: Matmul) -> Product:
        """cuBLAS's matrices go by columns, so it is asked for out' = right' x left'."""
        cublas, given = self._cuda.cublas, matmul.left.data.dtype
        type, out_type = (getattr(self._cuda.runtime, _TYPES[d]) for d in (given, matmul.out.dtype))
        how = getattr(cublas, self._arithmetic(given)), cublas.CUBLAS_GEMM_DEFAULT
        turns = [
            cublas.CUBLAS_OP_T if matrices.is_transposed else cublas.CUBLAS_OP_N
            for matrices in (matmul.right, matmul.left)
        ]
        one = _ONE_AND_ZERO[given.widened].ctypes.data
        zero, key = one + given.widened.size, (cublas, self._device)

        def multiply(sizes: Sequence[int], left: int, right: int, out: int) -> None:
            batches, rows, columns, depth, left_step, left_batch, right_step, right_batch = sizes
            handle = _HANDLES.made.get(key) or _HANDLES.made.setdefault(key, _Handle(cublas))
            if batches == 1:
                cublas.gemmEx(
                    handle.address, *turns, columns, rows, depth, one,
                    right, type, right_step, left, type, left_step,
                    zero, out, out_type, columns, *how,
                )  # fmt: skip
            else:
                cublas.gemmStridedBatchedEx(
                    handle.address, *turns, columns, rows, depth, one,
                    right, type, right_step, right_batch, left, type, left_step, left_batch,
                    zero, out, out_type, columns, rows * columns, batches, *how,
                )  # fmt: skip

        return multiply
