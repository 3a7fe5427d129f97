"""Slices, and operators that read at positions that a tensor gives."""

from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import static
from relaylite.importing.shaping import END, element, entries, known, moved, numbers, scalar, sliced
from relaylite.ir import sizes
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.tflite.quantized import dequantized, zero_of
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Output, Tensor


@imports("SLICE", quantized="own")
def _slice(b: Builder, data: Tensor, begin: Tensor, size: Tensor) -> Value:
    """A size of -1 is for all that remains."""
    result: Value = data
    bounds = zip(data.sizes, entries(b, begin), entries(b, size), strict=True)
    for axis, (whole, start, length) in enumerate(bounds):
        is_rest = b.op("equal", length, -1)
        stop = b.op("where", is_rest, b.integers(whole), start + length)
        edges = [0, known(start), known(stop), whole]
        if any(map(sizes.less, edges[1:], edges)):
            raise Refusal(f"the slice does not lie within axis {axis}")
        wanted = result.sizes
        wanted[axis] = known(b.op("where", is_rest, stop - start, length))
        part = sliced(b, result, axis, start, END if known(length) == -1 else stop)
        result = b.with_sizes(part, wanted)
    return result


@imports("STRIDED_SLICE", quantized="own")
def _strided_slice(
    b: Builder,
    data: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """Each entry is one of a NumPy subscript, and the masks have a bit for each."""
    steps = numbers(entries(b, strides))
    if steps is None or 0 in steps or ellipsis_mask.bit_count() > 1:
        raise Refusal("expected constant strides other than 0, and at most one ellipsis")
    result: Value = data
    axis, bits = 0, [1 << position for position in range(len(steps))]
    named = sum(not bit & (ellipsis_mask | new_axis_mask) for bit in bits)
    if named > data.rank:
        raise Refusal(f"expected bounds for at most {data.rank} axes, found {named}")
    for bit, start, stop, step in zip(bits, entries(b, begin), entries(b, end), steps, strict=True):
        first, last = (0, END) if step > 0 else (-1, -END)
        if bit & ellipsis_mask:
            axis += data.rank - named - 1
        elif bit & new_axis_mask:
            result = b.op("expand_dims", result, axis=axis)
        elif bit & shrink_axis_mask:
            result, axis = element(b, result, first if bit & begin_mask else start, axis), axis - 1
        else:
            if offset and (bit & (begin_mask | end_mask) or not sizes.at_least(known(start), 0)):
                raise Refusal("offset: both bounds have to be given, and the start not be negative")
            lower = first if bit & begin_mask else start
            upper = last if bit & end_mask else start + stop if offset else stop
            result = sliced(b, result, axis, lower, upper, step)
        axis += 1
    return result


def _from_start(indices: Value) -> Value:
    """Relay counts a negative index from the end. Unsigned, it is out of range, as in TFLite."""
    if not indices.dtype.is_integer or (indices.array is not None and (indices.array >= 0).all()):
        return indices
    return indices.cast(DType.UINT64 if indices.dtype.size == 8 else DType.UINT32)


@imports("GATHER", quantized="own")
def _gather(
    b: Builder, data: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0
) -> Value:
    return b.op("take", data, _from_start(indices), axis=axis, batch_dims=batch_dims, mode="fast")


@imports("GATHER_ND", quantized="own")
def _gather_nd(b: Builder, data: Tensor, indices: Tensor) -> Value:
    depth = static(indices, -1, "the last size of the indices")
    return b.op("gather_nd", data, moved(b, _from_start(indices), -1, 0), index_rank=depth)


@imports("EMBEDDING_LOOKUP", quantized="own")
def _embedding_lookup(b: Builder, indices: Tensor, table: Tensor, *, out: Output) -> Value:
    """Only the rows that are taken become floats."""
    places = _from_start(indices)
    rows, scaling = element(b, table, places), table.quantization
    if table.dtype.is_float or not out.dtype.is_float:
        return rows.cast(out.dtype) if table.dtype.is_float else rows
    if table.dtype is not DType.INT8 or zero_of(table) or (scaling and scaling.axis > 0):
        raise Refusal("a quantized table has to be signed and symmetric, with scales by the row")
    if not scaling or not scaling.scale.ndim:
        return dequantized(b, Tensor.of(rows, scaling))
    scales = element(b, b.literal(scaling.scale, name=f"{table.name}/scale"), places)
    spread = b.op("expand_dims", scales, axis=scales.rank, num_newaxis=table.rank - 1)
    return rows.cast(DType.FLOAT32) * spread


@imports("ONE_HOT", quantized="own")
def _one_hot(
    b: Builder, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int
) -> Value:
    operands, (count,) = (indices, scalar(b, on), scalar(b, off)), entries(b, depth)
    if isinstance(fixed := known(count), int):
        return b.op("one_hot", *operands, depth=fixed, axis=axis)
    return b.op("dyn.one_hot", *operands, count, axis=axis)
