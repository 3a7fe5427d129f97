"""Operators that put extra elements around those of a tensor, or between them."""

from typing import Literal, TypeAlias

from relaylite.ir.attributes import show
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, OperandError
from relaylite.ir.types import Dim, TensorType, is_number
from relaylite.ops import positions, rules, sizes
from relaylite.ops.constructors import filled, number
from relaylite.ops.registry import operator
from relaylite.ops.shapes import Moving, Resizing

Widths: TypeAlias = tuple[tuple[int, ...], ...]
PadMode: TypeAlias = Literal["constant", "edge", "reflect"]


def require_pairs(subject: str, widths: Widths, count: int, each: str) -> None:
    sizes.require_count(subject, widths, count, each)
    if any(len(pair) != 2 for pair in widths):
        raise OperandError(subject, f"expected pairs [before, after], found {show(widths)}")


class Padding(Moving):
    """`pad_width` has a pair [before, after] for each axis. A negative width crops."""

    pad_width: Widths

    def padded(self, data: TensorType, copies: bool) -> TensorType:
        """The result's type. `copies` says that the new elements come from the old."""
        require_pairs("pad_width", self.pad_width, data.rank, "axis")
        shape = [sizes.total((dim, sum(pair))) for dim, pair in zip(data.shape, self.pad_width)]
        for axis, (old, new) in enumerate(zip(data.shape, shape)):
            if sizes.exceeds(0, new):
                found = show(self.pad_width[axis])
                raise OperandError("pad_width", f"expected to crop at most {old}, found {found}")
            if copies and old == 0 and new != 0:
                raise OperandError(
                    "data", f"expected elements to copy on axis {axis}, found {data}"
                )
        return data.with_shape(shape)

    def copied(self, xp: ArrayModule, data: Array, mode: str) -> Array:
        """The result in one of NumPy's modes "edge", "reflect" and "symmetric"."""
        # Axes that shrink go first, so that nothing on the way is larger than both ends.
        for axis in sorted(range(data.ndim), key=lambda axis: sum(self.pad_width[axis])):
            before, after = self.pad_width[axis]
            if before or after:
                where = _sources(xp, data.shape[axis], before, after, mode)
                data = xp.take(data, where, axis=axis)
        return data

    def identity_by_shape(self, *operands: TensorType) -> int | None:
        return None if any(map(any, self.pad_width)) else 0


def _sources(xp: ArrayModule, size: int, before: int, after: int, mode: str) -> Array:
    """The position that each element of a padded axis copies."""
    count = before + size + after
    steps = xp.arange(count, dtype="int64")
    if mode == "edge" or size <= 1:
        return positions.clipped(xp, steps - max(min(before, count), -size), size - 1)
    period = 2 * size if mode == "symmetric" else 2 * size - 2
    phase = (steps - before % period) % period
    return xp.where(phase < size, phase, period - phase - (mode == "symmetric"))


@operator("nn.pad")
class Pad(Padding):
    """Pad with the scalar `value`, converted to the dtype of `data`, or with copies as NumPy does.

    Old versions of TVM have the attribute `pad_value` in place of the operand.
    """

    pad_mode: PadMode = "constant"
    pad_value: float = 0.0

    def infer(self, data: TensorType, value: TensorType | None = None) -> TensorType:
        if value is not None:
            sizes.require_single("value", value)
            problem = "expected this attribute or the operand value, found both"
            rules.require(self.pad_value == 0, "pad_value", problem)
        return self.padded(data, copies=self.pad_mode != "constant")

    def compute(self, xp: ArrayModule, data: Array, value: Array | None = None) -> Array:
        if self.pad_mode != "constant":
            return self.copied(xp, data, self.pad_mode)
        fill = number(xp, self.pad_value) if value is None else value
        result = filled(xp, self.result_shape(data), fill, DType.of(data))
        source, target = [], []
        for size, (before, after) in zip(data.shape, self.pad_width):
            start, stop = max(-before, 0), size + min(after, 0)
            if start >= stop:
                return result
            source.append(slice(start, stop))
            target.append(slice(start + before, stop + before))
        result[tuple(target)] = data[tuple(source)]
        return result


@operator("nn.mirror_pad")
class MirrorPad(Padding):
    """Pad with a mirror image, which repeats the edge ("SYMMETRIC") or does not ("REFLECT")."""

    mode: Literal["SYMMETRIC", "REFLECT"] = "SYMMETRIC"

    def infer(self, data: TensorType) -> TensorType:
        return self.padded(data, copies=True)

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        return self.copied(xp, data, self.mode.lower())


@operator("nn.dilate")
class Dilate(Resizing):
    """Put `strides[i] - 1` copies of `dilation_value` between neighbours on axis i."""

    strides: tuple[int, ...] = (1, 1)
    dilation_value: float = 0.0

    def infer(self, data: TensorType) -> TensorType:
        sizes.require_count("strides", self.strides, data.rank, "axis")
        sizes.require_at_least("strides", self.strides, 1)
        return data.with_shape(map(_dilated, data.shape, self.strides))

    def compute(self, xp: ArrayModule, data: Array) -> Array:
        shape = self.result_shape(data)
        result = filled(xp, shape, number(xp, self.dilation_value), DType.of(data))
        steps = [min(stride, size + 1) for stride, size in zip(self.strides, shape)]
        result[tuple(slice(None, None, step) for step in steps)] = data
        return result


def _dilated(dim: Dim, stride: int) -> Dim:
    if is_number(dim):
        return max((dim - 1) * stride + 1, 0)
    return dim if stride == 1 else None
