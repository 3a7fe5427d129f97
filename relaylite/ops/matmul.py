"""Matrix products."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Fusion, Op, OperandError, Precision, printed
from relaylite.ir.types import Dim, Shape, TensorType, TupleType, Type
from relaylite.ops import rules
from relaylite.ops.arrays import LONGEST_NARROW_SUM, convert
from relaylite.ops.blas import no_fork
from relaylite.ops.registry import operator
from relaylite.ops.sizes import require_at_least


def multiply_matrices(xp: ArrayModule, a: Array, b: Array) -> Array:
    """`matmul` in the operands' dtype. Integers wrap."""
    # NumPy has only a slow loop for integers. float64 is exact while every partial sum is.
    on_host = xp is np and DType.of(a).is_integer and a.size and b.size
    if on_host and _magnitude(a) * _magnitude(b) * a.shape[-1] <= 2**53:
        exact = multiply_matrices(np, a.astype("float64"), b.astype("float64"))
        return exact.astype("int64").astype(a.dtype, copy=False)
    if xp is np and a.dtype == np.float32 and a.shape[-1] > LONGEST_NARROW_SUM:
        return _multiply_in_blocks(a, b)
    with no_fork():
        return xp.matmul(a, b)


def _multiply_in_blocks(a: Array, b: Array) -> Array:
    """BLAS adds up a vector's products one after another."""
    total = np.zeros((), "float64")
    for start in range(0, a.shape[-1], LONGEST_NARROW_SUM):
        block = slice(start, start + LONGEST_NARROW_SUM)
        total = total + multiply_matrices(np, a[..., block], b[..., block, :])
    return total.astype(a.dtype)


def _magnitude(integers: Array) -> int:
    return max(-int(integers.min()), int(integers.max()))


class Product(Op):
    """Sums of products. The operands are converted to `out_dtype` first, if that is set."""

    out_dtype: DType | None = None

    fusion = Fusion.OUT
    precision = Precision.ALWAYS
    heavy = True
    widen = False

    def result_dtype(self, data: TensorType, other: TensorType, subject: str) -> DType:
        # Quantized networks multiply uint8 by int8.
        if not (self.out_dtype and data.dtype.is_integer and other.dtype.is_integer):
            rules.require_same_dtype(subject, other, data)
        dtype = self.out_dtype or data.dtype
        culprit = "out_dtype" if self.out_dtype else subject
        rules.require(dtype is not DType.BOOL, culprit, "expected numbers, found bool")
        return dtype

    def factors(self, xp: ArrayModule, *operands: Array) -> list[Array]:
        """The operands in the dtype of the arithmetic, which is float32 for half results."""
        dtype = self.out_dtype or DType.of(operands[0])
        return [convert(xp, convert(xp, operand, dtype), dtype.widened) for operand in operands]


def _transposed(shape: Shape, transpose: bool) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if transpose else shape


class ByMatrix(Product):
    """The rows of a tensor of any rank, times one matrix. `units` is the length of a result row."""

    units: int | None = printed(None)

    def transposes(self) -> tuple[bool, bool]:
        """Whether the last two axes of each operand are swapped before the product."""
        raise NotImplementedError

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        transpose_a, transpose_b = self.transposes()
        rules.require_min_rank("data", data, 1 + transpose_a)
        rules.require_rank("weight", weight, 2)
        *rows, depth = _transposed(data.shape, transpose_a)
        weight_depth, units = _transposed(weight.shape, transpose_b)
        rules.same_dim("weight", weight_depth, depth, "an inner size of")
        if self.units is not None:
            require_at_least("units", self.units, 0)
            units = rules.same_dim("weight", units, self.units, "units =")
        return TensorType((*rows, units), self.result_dtype(data, weight, "weight"))

    def multiply_adds(self, result: TensorType, data: TensorType, weight: TensorType) -> int:
        return math.prod(data.sizes) * result.sizes[-1]

    def infer_operands(self, operands: Sequence[Type | None]) -> Sequence[Type | None]:
        transpose_a, transpose_b = self.transposes()
        match operands:
            case [TensorType() as data, None, *rest] if data.rank > transpose_a:
                if self.units is not None and self.units >= 0:
                    shape = (_transposed(data.shape, transpose_a)[-1], self.units)
                    return [data, data.with_shape(_transposed(shape, transpose_b)), *rest]
        return operands

    def compute(self, xp: ArrayModule, data: Array, weight: Array) -> Array:
        transpose_a, transpose_b = self.transposes()
        data, weight = self.factors(xp, data, weight)
        a, b = data.swapaxes(-1, -2) if transpose_a else data, weight.T if transpose_b else weight
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return multiply_matrices(xp, rows, b).reshape(*a.shape[:-1], b.shape[1])


@operator("nn.dense")
class Dense(ByMatrix):
    """Data (..., k) times the transpose of weights (n, k). `units` is n or None."""

    def transposes(self) -> tuple[bool, bool]:
        return False, True


@operator("nn.matmul")
class Matmul(ByMatrix):
    """Data (..., m, k) times weights (k, n), either transposed first. `units` is n or None."""

    transpose_a: bool = False
    transpose_b: bool = False

    def transposes(self) -> tuple[bool, bool]:
        return self.transpose_a, self.transpose_b


@operator("nn.batch_matmul")
class BatchMatmul(Product):
    """(b, m, k) times (b, k, n), either transposed first. A batch of 1 broadcasts."""

    transpose_a: bool = False
    transpose_b: bool = False  # the default in Relay text; TVM's Python builder used True

    def infer(self, lhs: TensorType, rhs: TensorType) -> TensorType:
        rules.require_rank("lhs", lhs, 3)
        rules.require_rank("rhs", rhs, 3)
        _, rows, depth = _transposed(lhs.shape, self.transpose_a)
        _, rhs_depth, columns = _transposed(rhs.shape, self.transpose_b)
        rules.same_dim("rhs", rhs_depth, depth, "an inner size of")
        if 1 not in (lhs.shape[0], rhs.shape[0]):
            rules.same_dim("rhs", rhs.shape[0], lhs.shape[0], "a batch of 1 or")
        batch = rules.broadcast_shapes(lhs.shape[:1], rhs.shape[:1])
        return TensorType((*batch, rows, columns), self.result_dtype(lhs, rhs, "rhs"))

    def multiply_adds(self, result: TensorType, lhs: TensorType, rhs: TensorType) -> int:
        return math.prod(result.sizes) * lhs.sizes[1 if self.transpose_a else 2]

    def compute(self, xp: ArrayModule, lhs: Array, rhs: Array) -> Array:
        a, b = self.factors(xp, lhs, rhs)
        a = a.swapaxes(1, 2) if self.transpose_a else a
        return multiply_matrices(xp, a, b.swapaxes(1, 2) if self.transpose_b else b)


_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_MAX_OPERANDS = 31  # NumPy's own limits
_MAX_LABELS = 52


@operator("einsum")
class Einsum(Op):
    """NumPy's `einsum` over a tuple, with `...`, repeated letters and an implicit output."""

    equation: str

    fusion = Fusion.INJECTIVE
    precision = Precision.NEVER
    heavy = True

    def terms(self) -> tuple[list[str], str]:
        """The subscripts of each operand, and those of the result."""
        text = self.equation.replace(" ", "")
        if not re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", text):
            problem = f'expected subscripts such as "ij,jk->ik", found "{self.equation}"'
            raise OperandError("equation", problem)
        inputs, arrow, output = text.partition("->")
        if not arrow:
            once = [letter for letter, n in Counter(inputs).items() if n == 1 and letter.isalpha()]
            output = "..." * ("..." in inputs) + "".join(sorted(once))
        return inputs.split(","), output

    def infer(self, tensors: TupleType) -> TensorType:
        operands, (inputs, output) = rules.tensor_fields("tensors", tensors), self.terms()
        problem = f"expected {len(inputs)} for the equation, found {len(operands)}"
        rules.require(len(inputs) == len(operands), "tensors", problem)
        sizes: dict[str, Dim] = {}
        batch: Shape = ()
        for term, operand in zip(inputs, operands):
            rules.require_same_dtype("tensors", operand, operands[0])
            named, unnamed = _label(term, operand)
            batch = rules.broadcast_shapes(batch, unnamed)
            for letter, dim in named.items():
                if 1 not in (dim, seen := sizes.get(letter, dim)):
                    rules.same_dim("tensors", dim, seen, f"{letter} =")
                [sizes[letter]] = rules.broadcast_shapes((seen,), (dim,))
        small = len(operands) <= _MAX_OPERANDS and len(sizes) + len(batch) <= _MAX_LABELS
        problem = f"expected at most {_MAX_OPERANDS} operands and {_MAX_LABELS} distinct axes"
        rules.require(small, "equation", problem)
        before, dots, after = output.partition("...")
        letters = before + after
        problem = f'expected distinct letters of the operands after "->", found "{output}"'
        rules.require(len(sizes.keys() & set(letters)) == len(letters), "equation", problem)
        problem = f'expected "..." in the result too, found "{output}"'
        rules.require(bool(dots) or not batch, "equation", problem)
        return operands[0].with_shape([*map(sizes.get, before), *batch, *map(sizes.get, after)])

    def multiply_adds(self, result: TensorType, tensors: TupleType) -> int:
        """As the equation is written: one for each further operand, at each choice of indices."""
        inputs, output = self.terms()
        summed: dict[str, int] = {}
        for term, operand in zip(inputs, rules.tensor_fields("tensors", tensors)):
            for letter, size in _label(term, operand)[0].items():
                if letter not in output and summed.get(letter, 1) == 1 and isinstance(size, int):
                    summed[letter] = size
        return math.prod(result.sizes) * math.prod(summed.values()) * (len(inputs) - 1)

    def compute(self, xp: ArrayModule, tensors: tuple[Array, ...]) -> Array:
        inputs, output = self.terms()
        # Without `optimize` NumPy uses no BLAS; with it, it mishandles some empty operands.
        optimize = all(tensor.size for tensor in tensors)
        with no_fork():
            return xp.einsum(f"{','.join(inputs)}->{output}", *tensors, optimize=optimize)


def _label(term: str, operand: TensorType) -> tuple[dict[str, Dim], Shape]:
    """The size of each letter in one operand, and the sizes that its `...` stands for."""
    before, dots, after = term.partition("...")
    spare = operand.rank - len(before + after)
    if spare < 0 or (spare and not dots):
        raise OperandError("tensors", f'expected an axis for each of "{term}", found {operand}')
    start, stop = len(before), len(before) + spare
    named: dict[str, Dim] = {}
    for letter, dim in zip(before + after, operand.shape[:start] + operand.shape[stop:]):
        named[letter] = rules.same_dim("tensors", dim, named.get(letter), f"{letter} =")
    return named, operand.shape[start:stop]
