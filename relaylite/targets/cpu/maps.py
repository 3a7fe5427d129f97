"""Launching the core kernels: maps, reductions, scans, copies and progressions."""

import math
from collections.abc import Sequence

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.ir.guards import example_of, is_fixed, surely_equal
from relaylite.ops.accumulation import Scan
from relaylite.ops.reductions import Position, Reduction
from relaylite.planning.draft import Draft
from relaylite.planning.maps import Map, call_of
from relaylite.planning.stages import Stage
from relaylite.planning.steps import Launch
from relaylite.planning.target import Unsupported
from relaylite.planning.views import Known, View, merged_axes
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.fields import CHUNK, Layout, element_format
from relaylite.targets.cpu.library import Library

# Gathering across rows touches a cache line for each element. Past this many elements the lines
# are gone before their neighbours are wanted, and a blocked transposition first is faster.
_GATHER_LIMIT = 1 << 15
# A reduction keeps at least this many adjacent results in vectors, or else goes along rows.
_MIN_COLUMNS = 16
_FEW_COLUMNS = 4  # a copy goes down so few, since starting a row costs more than they do
_MIN_ROW = 128  # shorter rows of a strided operand are copied together, and not read in place


class MapLauncher:
    """A map with its generated body."""

    def __init__(self, library: Library, map: Map) -> None:
        self.map, self._body, self._most = map, library.source.body(map), library.chunk

    def operands(self, draft: Draft, order: Sequence[int] | None = None) -> list[View]:
        """The leaves in the map's order, which with `order` is that of the transposed root."""
        views = draft.leaves_of(self.map)
        if order is not None:
            views = [view.transposed(order) for view in views]
        return [draft.contiguous(view) if _crosses_rows(view) else view for view in views]

    def fields(self, draft: Draft, views: Sequence[View], out: View | None = None) -> fields.Map:
        root = draft.tensor(self.map.root)
        operands = list(map(_operand, views))
        is_plain = all(view.is_contiguous and not view.dtype.is_half for view in views)
        return fields.Map(
            body=self._body,
            size=math.prod(root.sizes),
            chunk=_chunk(operands, self._most),
            format=element_format(root.dtype),
            is_plain=is_plain and self._body is not None and not root.dtype.is_half,
            is_light=self.map.is_light,
            out=out,
            operands=operands,
        )

    def __call__(self, draft: Draft) -> View:
        operands, out = self.operands(draft), draft.allocate(draft.tensor(self.map.root))
        draft.launch("rl_map", self.fields(draft, operands, out), [out], operands)
        return out


def plain_map(view: View) -> fields.Map:
    """The map that only reads a view, for a kernel that fetches less than a chunk at a time."""
    operand = _operand(view)
    return fields.Map(None, view.size, CHUNK, operand.format, False, False, None, [operand])


def _operand(view: View) -> fields.Operand:
    (_, stride), *inner = merged_axes(view.shape, view.strides)
    period = math.prod(size for size, _ in inner) if surely_equal(stride, 0) else view.size
    layout = Layout.of(view.shape, view.strides)
    return fields.Operand(view, element_format(view.dtype), period, layout)


def _chunk(operands: Sequence[fields.Operand], most: int) -> int:
    """Whole periods, so that what repeats is staged once; or one row, which needs no staging."""
    for *_, (rank, sizes, strides) in operands:
        is_sliced = rank > 1 and surely_equal(strides[-1], 1) and not surely_equal(strides[0], 0)
        if is_sliced and is_fixed(sizes[-1]) and _MIN_ROW <= sizes[-1] <= most:
            return sizes[-1]
    periods = [operand.period for operand in operands if is_fixed(operand.period)]
    repeat = max((period for period in periods if period <= most), default=1)
    return most // repeat * repeat


def _crosses_rows(view: View) -> bool:
    """A size that varies is taken to be large, since either way gives the same result."""
    strides = [stride for _, stride in merged_axes(view.shape, view.strides)]
    fixed = [example_of(stride) for stride in strides if is_fixed(stride)]
    is_large = not is_fixed(view.size) or view.size > _GATHER_LIMIT
    is_wide = not is_fixed(strides[-1]) or strides[-1] >= 16
    return is_large and is_wide and 1 in fixed and 0 not in fixed


class ReductionLauncher:
    def __init__(self, library: Library, stage: Stage) -> None:
        assert stage.anchor is not None
        assert stage.before is not None
        op = call_of(stage.anchor).op
        assert isinstance(op, Reduction | Position)
        self.op, self.result, self.before = op, stage.result, MapLauncher(library, stage.before)
        source, dtype = library.source, stage.before.root.tensor.dtype
        self.fold = (
            source.position(op, dtype) if isinstance(op, Position) else source.fold(op, dtype)
        )

    def __call__(self, draft: Draft) -> View:
        shape = draft.tensor(self.before.map.root).sizes
        folded = self.op.axes(len(shape))
        inner = list(range(max(folded, default=-1) + 1, len(shape)))
        if math.prod(shape[axis] for axis in inner) < _MIN_COLUMNS:
            inner = []
        outer = [axis for axis in range(len(shape)) if axis not in (*folded, *inner)]
        map = self.before.fields(draft, self.before.operands(draft, [*outer, *folded, *inner]))
        sizes = [math.prod(shape[axis] for axis in axes) for axes in (outer, folded, inner)]
        out = draft.allocate(draft.tensor(self.result))
        reduction = fields.Reduction(
            map, self.fold, sizes[0], sizes[1], sizes[2], element_format(out.dtype), out
        )
        draft.launch("rl_reduce", reduction, [out])
        return out


class ScanLauncher:
    def __init__(self, library: Library, stage: Stage) -> None:
        assert stage.anchor is not None
        assert stage.before is not None
        op = call_of(stage.anchor).op
        assert isinstance(op, Scan)
        self.axis, self.result = op.axis or 0, stage.result
        self.before = MapLauncher(library, stage.before)
        dtype = stage.result.tensor.dtype
        self.running = library.source.running(op.reduction(), dtype, bool(op.exclusive))

    def __call__(self, draft: Draft) -> View:
        operands, out = self.before.operands(draft), draft.allocate(draft.tensor(self.result))
        shape, axis = out.shape, self.axis % len(out.shape)
        sizes = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
        scan = fields.Scan(self.before.fields(draft, operands), self.running, *sizes, out)
        draft.launch("rl_scan", scan, [out], operands)
        return out


def copy_launch(source: View, target: View) -> Launch:
    """Its planes hold the innermost axes of both tensors, so that it can transpose."""
    order = sorted(range(len(target.shape)), key=lambda axis: -example_of(target.strides[axis]))
    source, target = source.transposed(order), target.transposed(order)
    *axes, columns = merged_axes(target.shape, source.strides, target.strides)
    adjacent = [index for index, axis in enumerate(axes) if surely_equal(axis[1], 1)]
    is_transposed = adjacent and not surely_equal(columns[1], 1)
    rows = axes.pop(adjacent[0] if is_transposed else -1) if axes else (1, 0, 0)
    if is_fixed(columns[0]) and columns[0] <= _FEW_COLUMNS < example_of(rows[0]):
        rows, columns = columns, rows
    sizes, source_strides, target_strides = zip(*axes) if axes else ((), (), ())
    copy = fields.Copy(
        source=source,
        target=target,
        size=target.dtype.size,
        planes=math.prod(sizes),
        rows=rows[0],
        columns=columns[0],
        source_row=rows[1],
        source_column=columns[1],
        target_row=rows[2],
        target_column=columns[2],
        source_planes=Layout.of(sizes, source_strides),
        target_planes=Layout.of(sizes, target_strides),
    )
    return Launch("rl_copy", copy, [target], [source])


def _progression(out: View, start: int, step: int) -> Launch:
    progression = fields.Progression(out, out.dtype.size, out.dtype.is_float, out.size, start, step)
    return Launch("rl_progression", progression, [out])


def fill_launches(known: Known, target: View) -> list[Launch]:
    """The fixed elements are a constant, over which each of the others is written."""
    flat, elements = target._replace(shape=(target.size,), strides=(1,)), list(known.elements.flat)
    fixed = [element if is_fixed(element) else 0 for element in elements]
    whole = copy_launch(
        View.of_constant(np.array(list(map(example_of, fixed)), target.dtype.numpy)), flat
    )
    return [whole] * any(map(is_fixed, elements)) + [
        _progression(flat.sliced(0, position, 1), element, 0)
        for position, element in enumerate(elements)
        if not is_fixed(element)
    ]


class ArangeLauncher:
    def __init__(self, library: Library, stage: Stage) -> None:
        assert stage.anchor is not None
        self.args, self.result = call_of(stage.anchor).args, stage.result

    def __call__(self, draft: Draft) -> View:
        start, step = (draft.on_host(draft.values[arg]).item() for arg in self.args[::2])
        out = draft.allocate(draft.tensor(self.result))
        if out.dtype.is_half or out.dtype is DType.BOOL:
            raise Unsupported(f"its kernel does not give {out.dtype}")
        if any(isinstance(x, float) and not x.is_integer() for x in (start, step)):
            raise Unsupported("its kernel counts in whole numbers")
        is_rounded = isinstance(start, float) or isinstance(step, float)
        if is_rounded and not out.dtype.is_float:
            raise Unsupported("its kernel does not convert floats to integers")
        start, step = (int(x) if isinstance(x, float) else x for x in (start, step))
        if not all(abs(x) < 2**53 for x in (start, step, start + (out.size - 1) * step)):
            raise Unsupported("its kernel counts up to 2^53")
        draft.steps.append(_progression(out, start, step))
        return out
