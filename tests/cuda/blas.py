"""The stand-in for the library cuBLAS, which holds its callers to that one's rules."""

import ctypes

import numpy as np

from tests.cuda.arrays import GPU

_DTYPES = {0: "float32", 1: "float64", 2: "float16"}
_SUMS = {68: "float32", 70: "float64"}


def _at(address, dtype, shape=(), strides=()):
    dtype = np.dtype(dtype)
    extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    memory = (ctypes.c_char * (extent * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memory, 0, [stride * dtype.itemsize for stride in strides])


def _stack(address, type, leading, batch_stride, batches, rows, columns, is_transposed=False):
    if is_transposed:
        return _stack(address, type, leading, batch_stride, batches, columns, rows).mT
    assert 0 < rows <= leading < 2**31
    assert batch_stride >= 0
    return _at(address, _DTYPES[type], (batches, rows, columns), (batch_stride, 1, leading))


class Blas:
    def __init__(self):
        self._device, self._stream = GPU.current, 0

    def cublasCreate_v2(self, *arguments):
        pass

    cublasDestroy_v2 = cublasSetMathMode = cublasSetWorkspace_v2 = cublasCreate_v2

    def cublasSetStream_v2(self, handle, stream):
        self._stream = stream

    def cublasGemmStridedBatchedEx(self, handle, turns_a, turns_b, m, n, k, alpha, *rest):
        assert (self._device, self._stream) == (GPU.current, GPU.streams[-1].ptr)
        beta, (batches, arithmetic, _) = rest[8], rest[13:]
        a, b = _stack(*rest[:4], batches, m, k, turns_a), _stack(*rest[4:8], batches, k, n, turns_b)
        c, wide = _stack(*rest[9:13], batches, m, n), _SUMS[arithmetic]
        assert (_at(alpha, wide), _at(beta, wide), b.dtype) == (1, 0, a.dtype)
        assert c.dtype in (a.dtype, wide)

        def multiply():
            GPU.launched.append("matmul")
            with np.errstate(all="ignore"):
                c[...] = a.astype(wide) @ b.astype(wide)

        GPU.enqueue(multiply)
