"""The two kinds of launch on a GPU: a grid of one of our kernels, and a product by cuBLAS."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from relaylite.planning.steps import Launch
from relaylite.planning.views import View
from relaylite.targets.cuda.fields import Tensor, positions

# CUDA passes 4096 bytes to a kernel. A tensor takes 144, and a kernel's other fields under 900.
MAX_OPERANDS = 22


class Grid(NamedTuple):
    """The kernel's argument is `fields`, and then its map: `positions` and `operands`."""

    blocks: int
    fields: Any
    positions: int
    operands: list[Tensor]


class Matrices(NamedTuple):
    """A stack whose rows are contiguous and `step` apart; or its columns, if it is transposed."""

    data: View
    is_transposed: bool
    step: int
    batch_step: int


class Matmul(NamedTuple):
    """out[batch] = left[batch] x right[batch], where `out` is contiguous."""

    left: Matrices
    right: Matrices
    out: View
    batches: int
    rows: int
    columns: int
    depth: int


def grid_launch(
    kernel: str,
    blocks: int,
    fields: Any,
    count: int,
    operands: Sequence[View],
    writes: Sequence[View],
    *,
    in_place: bool = False,
) -> Launch:
    """With `in_place`, a thread writes only positions of the map that it has read."""
    grid = Grid(blocks, fields, positions(count), list(map(Tensor.of, operands)))
    return Launch(kernel, grid, writes, operands if in_place else ())


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b
