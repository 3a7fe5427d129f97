"""Launching integer_product.c and integer_window.c, which share the launchers of floats."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.ir.dtypes import DType
from relaylite.ir.guards import example_of, is_fixed
from relaylite.ir.types import TensorType
from relaylite.planning.draft import Draft
from relaylite.planning.views import View
from relaylite.targets.cpu import fields, integer_weights, integer_winograd
from relaylite.targets.cpu.fields import BY_PAIRS
from relaylite.targets.cpu.integer_output import PoolEpilogue, SumsEpilogue
from relaylite.targets.cpu.output import Destination
from relaylite.targets.cpu.products import (
    BatchMatmulLauncher,
    DenseLauncher,
    EpilogueLauncher,
    product_fields,
)
from relaylite.targets.cpu.weights import aligned_copy
from relaylite.targets.cpu.windows import (
    ConvLauncher,
    DepthwiseLauncher,
    PoolLauncher,
    padded,
    zero_of,
)

ELEMENTS = {
    DType.INT8: fields.INT8,
    DType.UINT8: fields.UINT8,
    DType.INT16: fields.INT16,
    DType.INT32: fields.INT32,
}


def _recast(draft: Draft, data: View, count: int, dtype: DType, slack: int = 0) -> View:
    """The view, over a copy of the `count` elements from its first on. `slack` more may be read."""
    source = data._replace(shape=(count,), strides=(1,))
    out = draft.allocate(TensorType((count + slack,), dtype))
    recast = fields.Recast(source, out, count, ELEMENTS[data.dtype], ELEMENTS[dtype])
    draft.launch("rl_recast", recast, [out])
    return out._replace(shape=data.shape, strides=data.strides)


def _span(view: View) -> int:
    """From its first element to its last, both included. No stride is negative."""
    return 1 + sum((size - 1) * stride for size, stride in zip(view.shape, view.strides))


class _IntegerProduct(EpilogueLauncher[Any]):
    needs, epilogue_type = "integer products", SumsEpilogue

    def operands(self, draft: Draft) -> list[View]:
        """Contiguous, so that a recast copies no more than they hold."""
        data, weight = super().operands(draft)
        return [draft.contiguous(data), weight if weight.is_constant else draft.contiguous(weight)]

    def multiply(
        self, draft: Draft, left: View, offsets: Sequence[int], right: View, to: Destination
    ) -> View:
        run, columns, output = left.shape[-1], right.shape[1], to.output
        step, spills, strides = BY_PAIRS, None, None
        if right.is_constant:
            packing = integer_weights.packed(self.weights, right, int(run), left.dtype)
            step, spills = packing.step, packing.spills
            if (dtype := self._dtype_for(step)).size == 1 and dtype is not left.dtype:
                output = output._replace(addends=[*output.addends, _undoing(right, packing, dtype)])
            right = packing.panels
        else:
            right = draft.reshaped(right, (*right.shape[:2], run * len(offsets)))
            if right.dtype is not (dtype := DType.INT16):
                right = _recast(draft, right, _span(right), dtype)
            strides = right.strides[2], right.strides[1]
        length = integer_weights.LENGTHS[step]
        if dtype is not left.dtype or not is_fixed(run) or run % length:
            left = _recast(draft, left, _span(left) + offsets[-1], dtype, length)
        depth = fields.Depth(list(offsets), (run + length - 1) // length * length)
        product = product_fields(left, right, columns, depth, strides, output)
        draft.launch(
            "rl_integer_product", fields.IntegerProduct(product, step, run, spills), to.writes
        )
        return to.result

    def _dtype_for(self, step: int) -> DType:
        if step == BY_PAIRS:
            return DType.INT16
        return DType.INT8 if self.weights.quads == fields.SIGNED_QUADS else DType.UINT8


def _undoing(weights: View, packing: integer_weights.Packing, dtype: DType) -> fields.Matrices:
    """The addend that makes up for data that was moved by 128 to become `dtype`."""
    moved = 128 if dtype is DType.UINT8 else -128
    addend = weights.once(
        "undoing", lambda: View.of_constant((-moved * packing.sums).astype("int32"))
    )
    return fields.Matrices(addend, addend.strides[0] if addend.shape[0] > 1 else 0, 0)


class IntegerDenseLauncher(_IntegerProduct, DenseLauncher):
    turns_a_column = False


class IntegerBatchMatmulLauncher(_IntegerProduct, BatchMatmulLauncher):
    turns_a_column = False


class IntegerConvLauncher(_IntegerProduct, ConvLauncher):
    shortest_run = 1

    def readable(self, draft: Draft, data: View) -> View:
        return draft.contiguous(padded(draft, data, self.op.pads()))

    def winograd(
        self, draft: Draft, data: View, filters: View, shape: tuple[int, ...], to: Destination
    ) -> bool:
        """It is exact, and so needs no consent. The choice adds no guard: either way is right."""
        if data.dtype.size > 1 or filters.shape[-1] < self.weights.panel_width:
            return False
        for size in integer_winograd.sizes_worth_trying(
            self.weights, filters, list(map(example_of, shape))
        ):
            if weights := integer_winograd.transformed(self.weights, filters, size):
                tiles = self.tiles(draft, data, weights, size, shape, to)
                winograd = fields.IntegerWinograd(tiles, ELEMENTS[data.dtype])
                draft.launch("rl_integer_winograd", winograd, to.writes)
                return True
        return False


def _launch_window(draft: Draft, window: fields.Window, dtype: DType, to: Destination) -> None:
    draft.launch("rl_integer_window", fields.IntegerWindow(window, ELEMENTS[dtype]), to.writes)


class IntegerPoolLauncher(PoolLauncher):
    needs, epilogue_type, launch = "integer windows", PoolEpilogue, staticmethod(_launch_window)


def _as_pairs(weights: NDArray[Any]) -> NDArray[Any]:
    return aligned_copy(weights.astype("int16").view("uint16").astype(np.int32))


class IntegerDepthwiseLauncher(DepthwiseLauncher):
    needs, epilogue_type, launch = "integer windows", SumsEpilogue, staticmethod(_launch_window)

    def taps(self, draft: Draft, by_tap: View) -> View:
        if by_tap.is_constant:
            return by_tap.packed("pairs", _as_pairs)
        by_tap = draft.contiguous(by_tap)
        short = _recast(draft, by_tap, by_tap.size, DType.INT16)
        pairs = draft.allocate(short.type.with_shape((*short.shape, 2)))
        first, second = (pairs.sliced(len(short.shape), half, 1) for half in (0, 1))
        draft.copy(short.expanded(len(short.shape)), first)
        draft.copy(zero_of(DType.INT16), second)
        return pairs
