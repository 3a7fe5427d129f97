"""ONNX Runtime's product by weights of a few bits."""

from typing import Literal

import numpy as np

from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import constant_of
from relaylite.importing.shaping import reshaped
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.rules import imports

_BYTES_PERMITTED = 4  # an `accuracy_level`


@imports("com.microsoft.MatMulNBits")
def _matmul_nbits(
    b: Builder,
    data: Value,
    codes: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    if block_size < 16 or block_size & (block_size - 1) or min(K, N) < 1:
        raise Refusal("expected K and N of 1 or more, and a block_size of 16, 32, 64 and so on")
    if data.shape[-1:] != (K,):
        data = reshaped(b, data, [*data.sizes[:-1], K])
    blocks = -(-K // block_size)
    if groups and not _is_in_order(constant_of(groups, "g_idx"), block_size):
        raise Refusal("g_idx: only blocks of consecutive weights are supported")
    operands = [
        _shaped(b, codes, N, blocks, block_size * bits // 8),
        _shaped(b, scales, N, blocks),
        _zeros(b, zeros, bits, N, blocks) if zeros else b.literal(1 << bits - 1, DType.UINT8),
    ]
    permits = accuracy_level == _BYTES_PERMITTED
    result = b.op("qnn.dense_nbits", data, *operands, bits=bits, may_quantize_data=permits)
    return result + _shaped(b, bias, N) if bias else result


def _is_in_order(groups: np.ndarray, block_size: int) -> bool:
    return bool((groups.ravel() == np.arange(groups.size) // block_size).all())


def _shaped(b: Builder, value: Value, *shape: int) -> Value:
    """Older files store these flat. A constant stays one, under its name."""
    if value.array is None or value.shape == shape:
        return reshaped(b, value, shape)
    return b.literal(value.array.reshape(shape), name=value.name)


def _zeros(b: Builder, zeros: Value, bits: int, units: int, blocks: int) -> Value:
    """Integer ones are packed as the codes are, each unit's from the start of a byte."""
    if zeros.dtype is not DType.UINT8:
        return _shaped(b, zeros, units, blocks)
    packed = constant_of(zeros, "zero_points").reshape(units, -(-blocks * bits // 8), 1)
    parts = packed >> np.arange(0, 8, bits, dtype="uint8") & (1 << bits) - 1
    return b.literal(parts.reshape(units, -1)[:, :blocks].copy(), name=zeros.name)
