"""Products by cuBLAS, which is called directly: CuPy would not let a graph record them."""

import ctypes
import os
import threading
import weakref
from collections.abc import Sequence
from ctypes import c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

from relaylite.ir.dtypes import DType

# The numbers are those of cublas_api.h.
_TYPES = {DType.FLOAT32: 0, DType.FLOAT64: 1, DType.FLOAT16: 2}
_IN_FLOAT32, _IN_FLOAT64, _IN_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM = -1
_NO_NARROW_PARTIAL_SUMS = 16
WORKSPACE_BYTES = 32 << 20  # what cuBLAS takes by itself on Hopper

_MATRIX = (c_void_p, c_int, c_int, c_int64)  # address, type, leading stride, batch stride
_SIGNATURES = {
    "cublasCreate_v2": [c_void_p],
    "cublasDestroy_v2": [c_void_p],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmStridedBatchedEx": [
        *(c_void_p, *[c_int] * 5, c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, *[c_int] * 3)
    ],
}
_FLOATS, _DOUBLES = (ctypes.c_float * 2)(1, 0), (ctypes.c_double * 2)(1, 0)
_threads = threading.local()


@cache
def library() -> Any:
    """Its functions raise RuntimeError where they fail."""
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        found = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except DynamicLibNotFoundError as error:
        raise ImportError("cuBLAS was not found") from error
    found.cublasGetStatusString.restype = ctypes.c_char_p

    def check(status: Any, function: Any, _: Any) -> Any:
        if status:
            raise RuntimeError(f"cuBLAS says: {found.cublasGetStatusString(status).decode()}")

    for name, arguments in _SIGNATURES.items():
        function = getattr(found, name)
        function.argtypes, function.errcheck = arguments, check
    return found


class Handle:
    """One thread's use of cuBLAS on one device."""

    def __init__(self) -> None:
        self._library, self._handle = library(), c_void_p()
        self._library.cublasCreate_v2(ctypes.byref(self._handle))
        weakref.finalize(self, self._library.cublasDestroy_v2, self._handle).atexit = False
        self._library.cublasSetMathMode(self._handle, _NO_NARROW_PARTIAL_SUMS)
        self._stream: int | None = None

    @staticmethod
    def of(device: int) -> "Handle":
        """The calling thread's. The device has to be the current one."""
        if (name := f"device_{device}") not in vars(_threads):
            setattr(_threads, name, Handle())
        handle: Handle = getattr(_threads, name)
        return handle

    def use(self, stream: int, workspace: int | None = None) -> None:
        """Send products to a stream. Until the next change of stream they may have a workspace."""
        if stream != self._stream:
            self._library.cublasSetStream_v2(self._handle, stream)
            self._stream = stream
        if workspace:
            self._library.cublasSetWorkspace_v2(self._handle, workspace, WORKSPACE_BYTES)

    def multiply(self, form: "Form", sizes: Sequence[int], left: int, right: int, out: int) -> None:
        """For cuBLAS, whose matrices go by columns, that is out' = right' x left'."""
        batches, rows, columns, depth, left_step, left_batch, right_step, right_batch = sizes
        self._library.cublasGemmStridedBatchedEx(
            *(self._handle, *form.transposes, columns, rows, depth, form.one),
            *(right, form.operands, right_step, right_batch),
            *(left, form.operands, left_step, left_batch),
            *(form.zero, out, form.result, columns, rows * columns),
            *(batches, form.arithmetic, _DEFAULT_ALGORITHM),
        )


class Form:
    """All of a product but its sizes and addresses."""

    def __init__(self, operands: DType, result: DType, transposes: tuple[bool, bool]) -> None:
        self.operands, self.result = _TYPES[operands], _TYPES[result]
        self.transposes, is_double = transposes[::-1], operands is DType.FLOAT64
        self.one = ctypes.addressof(_DOUBLES if is_double else _FLOATS)
        self.zero = self.one + operands.widened.size
        may_round = operands is DType.FLOAT32 and os.environ.get("CUPY_TF32") == "1"
        self.arithmetic = _IN_FLOAT64 if is_double else _IN_TF32 if may_round else _IN_FLOAT32
