"""The stand-in for CuPy's binding of cuBLAS, which holds its callers to that library's rules.

The binding itself can be imported only where cuBLAS is installed. There, a test compares the two.
"""

import ctypes
import itertools
import threading
from typing import NamedTuple

import numpy as np

from tests.cuda.arrays import GPU

# The numbers are those of cublas_api.h and library_types.h.
CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_GEMM_DEFAULT = 0, 1, -1
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DTYPES = {0: "float32", 1: "float64", 2: "float16", 14: "bfloat16"}
_ARITHMETIC = {68: "float32", 70: "float64", 77: "tf32"}
# The rows of the table for cublasGemmEx that concern real floats: arithmetic, operands, result.
_SUPPORTED = {
    *(("float32", half, out) for half in ("float16", "bfloat16") for out in (half, "float32")),
    *(("float32",) * 3, ("tf32", "float32", "float32"), ("float64",) * 3),
}
_owners, _modes, _numbers = {}, {}, itertools.count(1)


class Product(NamedTuple):
    arithmetic: str
    operands: str
    result: str
    batches: int


def _at(address, dtype, shape=(), strides=()):
    dtype = np.dtype(dtype)
    assert address % dtype.itemsize == 0
    extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    memory = (ctypes.c_char * (extent * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memory, 0, [stride * dtype.itemsize for stride in strides])


def _stack(address, type, leading, batch_step, batches, rows, columns, turn=CUBLAS_OP_N):
    """Matrices that go by columns."""
    if turn == CUBLAS_OP_T:
        return _stack(address, type, leading, batch_step, batches, columns, rows).mT
    assert 0 < rows <= leading < 2**31
    assert batch_step > 0
    return _at(address, _DTYPES[type], (batches, rows, columns), (batch_step, 1, leading))


def _as_tf32(matrices):
    return (matrices.view("uint32") & np.uint32(0xFFFFE000)).view("float32")


def create():
    _owners[handle := next(_numbers)] = threading.get_ident(), GPU.current
    return handle


def destroy(handle):
    del _owners[handle]


def setMathMode(handle, mode):
    _modes[handle] = mode


def gemmEx(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, B, Btype, ldb, beta, C, Ctype, ldc,
    computeType, algo,
):  # fmt: skip
    gemmStridedBatchedEx(
        handle, transa, transb, m, n, k, alpha, A, Atype, lda, 1, B, Btype, ldb, 1,
        beta, C, Ctype, ldc, 1, 1, computeType, algo,
    )  # fmt: skip


def gemmStridedBatchedEx(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb, strideB,
    beta, C, Ctype, ldc, strideC, batchCount, computeType, algo,
):  # fmt: skip
    assert all(isinstance(argument, int) for argument in locals().values())
    assert _owners[handle] == (threading.get_ident(), GPU.current)
    assert _modes.get(handle) == 16, "partial sums could be rounded to half precision"
    a = _stack(A, Atype, lda, strideA, batchCount, m, k, transa)
    b = _stack(B, Btype, ldb, strideB, batchCount, k, n, transb)
    c, arithmetic = _stack(C, Ctype, ldc, strideC, batchCount, m, n), _ARITHMETIC[computeType]
    product = Product(arithmetic, a.dtype.name, c.dtype.name, batchCount)
    wide = "float32" if arithmetic == "tf32" else arithmetic
    assert product[:3] in _SUPPORTED
    assert (_at(alpha, wide), _at(beta, wide), b.dtype) == (1, 0, a.dtype)
    assert algo == CUBLAS_GEMM_DEFAULT
    assert not np.shares_memory(c, a)
    assert not np.shares_memory(c, b)
    a, b = map(_as_tf32, (a, b)) if arithmetic == "tf32" else (a.astype(wide), b.astype(wide))
    with np.errstate(all="ignore"):
        c[...] = a @ b
    GPU.launched.append("matmul")
    GPU.products.append(product)
