"""Launching nibbles.c, and packing its weights."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.dtypes import DType
from relaylite.ir.types import TensorType
from relaylite.ops.packed_products import DATA_BLOCK, DenseOfBytes
from relaylite.planning.draft import Draft
from relaylite.planning.target import Unsupported
from relaylite.planning.views import View
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.formats import FORMATS
from relaylite.targets.cpu.products import EpilogueLauncher, product_fields
from relaylite.targets.cpu.weights import aligned_copy, in_panels

_BLOCK_WORDS = DATA_BLOCK // 4 + 2  # of a `DataBlock`


class _Packed(NamedTuple):
    """(1, bytes) panels, the format of their scales, and the one zero of all blocks or else -1."""

    panels: View
    format: int
    zero: int


def _pack(
    codes: NDArray[Any], scales: NDArray[Any], zeros: NDArray[Any], blocks: int, width: int
) -> _Packed:
    """For each block of each panel: its scales, its zeros if they differ, and 4 rows of lanes."""

    def by_block(values: NDArray[Any]) -> NDArray[Any]:
        repeated = np.repeat(values, 2 * codes.shape[2] // DATA_BLOCK, 1)[None, :, :blocks]
        return np.ascontiguousarray(in_panels(repeated, width, width))

    lanes = np.ascontiguousarray(codes).reshape(1, len(codes), -1).view("uint32")[..., : 4 * blocks]
    format = next(f for f in FORMATS if not f.has_scales and f.holds(scales))
    is_single = zeros.min() == zeros.max()
    parts = [format.rows(by_block(scales)), *([] if is_single else [by_block(zeros)])]
    parts.append(np.ascontiguousarray(in_panels(lanes, width, width)))
    whole = np.concatenate([p.view("uint8").reshape(p.shape[1], blocks, -1) for p in parts], -1)
    panels = View.of_constant(aligned_copy(whole.reshape(1, -1)))
    return _Packed(panels, format.number, int(zeros.min()) if is_single else -1)


class NibblesLauncher(EpilogueLauncher[DenseOfBytes]):
    needs = "nibbles"

    def __call__(self, draft: Draft) -> View:
        data, *weights = self.operands(draft)
        if not all(view.is_constant for view in weights):
            raise Unsupported("its weights are no constants")
        rows, depth, columns = math.prod(data.shape[:-1]), data.shape[-1], weights[0].shape[0]
        blocks, width = math.ceil(int(depth) / DATA_BLOCK), self.weights.panel_width

        def pack() -> _Packed:
            codes, scales, zeros = map(View.constant, weights)
            return _pack(codes, scales, zeros, blocks, width)

        packed = weights[0].once(("nibbles", blocks, *weights[1:]), pack)
        left = draft.with_adjacent_columns(data.expanded(0).expanded(0))
        to = self.epilogue.destination(draft, (1, rows, columns))
        product = product_fields(
            left, packed.panels, columns, fields.Depth([0], depth), None, to.output
        )
        room = draft.allocate(TensorType((rows, blocks, _BLOCK_WORDS), DType.INT32))
        nibbles = fields.Nibbles(product._replace(format=packed.format), packed.zero, room)
        draft.launch("rl_nibbles", nibbles, [*to.writes, room])
        return to.result
