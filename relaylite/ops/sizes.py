"""Arithmetic on sizes that may be open, and checks of operands and attributes that give sizes."""

from collections.abc import Iterable, Sequence

from relaylite.ir.attributes import show
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import OperandError
from relaylite.ir.types import Dim, Shape, TensorType, format_shape, is_number
from relaylite.ops import rules

# Up to these, a float holds every whole number.
_WHOLE_FLOATS = {
    DType.BFLOAT16: 2**8,
    DType.FLOAT16: 2**11,
    DType.FLOAT32: 2**24,
    DType.FLOAT64: 2**53,
}


def total(dims: Iterable[Dim]) -> Dim:
    """The sum, as far as it is known."""
    terms = list(dims)
    numbers = [dim for dim in terms if is_number(dim)]
    if len(numbers) == len(terms):
        return sum(numbers)
    terms = [dim for dim in terms if dim != 0]
    return terms[0] if len(terms) == 1 else None


def steps_between(start: int, stop: int, step: int) -> int:
    """`len(range(start, stop, step))`, which would pin traced sizes."""
    distance, stride = (stop - start, step) if step > 0 else (start - stop, -step)
    return (max(distance, 0) + stride - 1) // stride


def is_exact_in_float(number: float) -> bool:
    """Whether it is whole, and so small that float32 holds it. It may be a traced size."""
    return -(2**24) <= number <= 2**24 and (not isinstance(number, float) or number.is_integer())


def quotient(subject: str, dim: Dim, divisor: int) -> Dim:
    """A size divided by a positive number that has to go into it evenly."""
    if not is_number(dim):
        return dim if divisor == 1 else None
    if dim % divisor:
        raise OperandError(subject, f"expected a size divisible by {divisor}, found {dim}")
    return dim // divisor


def exceeds(dim: Dim, limit: Dim) -> bool:
    """Whether one size is known to be greater than another."""
    return is_number(dim) and is_number(limit) and dim > limit


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """The shape with `dims` in place of one axis."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def along(axis: int, rank: int, size: int) -> tuple[int, ...]:
    """The shape in which a vector lies along one axis and broadcasts over the others."""
    return (1,) * axis + (size,) + (1,) * (rank - axis - 1)


def stretched(subject: str, shape: Shape, target: Shape) -> Shape:
    """`target`, made as precise as the fact that `shape` broadcasts to it allows."""
    extra = len(target) - len(shape)
    fixed = {extra + i: dim for i, dim in enumerate(shape) if is_number(dim) and dim != 1}
    if extra < 0 or any(is_number(target[i]) and target[i] != fixed[i] for i in fixed):
        problem = f"expected a shape that broadcasts to {format_shape(target)}"
        raise OperandError(subject, f"{problem}, found {format_shape(shape)}")
    return tuple(fixed.get(axis, dim) for axis, dim in enumerate(target))


def require_at_least(subject: str, value: int | tuple[int, ...], least: int) -> None:
    """For an attribute that is a number or a list of them."""
    if any(item < least for item in (value if isinstance(value, tuple) else [value])):
        raise OperandError(subject, f"expected {least} or more, found {show(value)}")


def require_count(subject: str, items: Sequence[object], count: int, each: str) -> None:
    if len(items) != count:
        problem = f"expected one entry for each {each} ({count}), found {len(items)}"
        raise OperandError(subject, problem)


def require_single(subject: str, tensor: TensorType) -> None:
    """A scalar, or one element of any rank, which is what some of TVM's frontends pass."""
    if any(is_number(dim) and dim != 1 for dim in tensor.shape):
        raise OperandError(subject, f"expected a scalar, found {tensor}")


def require_numbers(subject: str, tensor: TensorType) -> None:
    """Integers, or floats that have to be whole when the program runs: see `positions.whole`."""
    rules.require(tensor.dtype is not DType.BOOL, subject, "expected whole numbers, found bool")


def require_integer_vector(subject: str, tensor: TensorType) -> None:
    rules.require_integer(subject, tensor)
    rules.require_rank(subject, tensor, 1)


def require_holds(subject: str, dtype: DType, greatest: Dim) -> None:
    """Refuse a dtype in which a size or a position would come out as another number."""
    if is_number(greatest) and greatest > _WHOLE_FLOATS.get(dtype, dtype.bounds[1]):
        raise OperandError(subject, f"expected a dtype that holds {greatest}, found {dtype}")
