"""The most scratch memory that a launch asks for, which a built model has to set aside.

Each bound follows a `call->scratch` of the kernels, for one thread. None shrinks as a size grows,
so a launch's greatest sizes give a bound for all. serial.h holds the kernels to it.
"""

from collections.abc import Callable, Iterator
from typing import Any

from relaylite.planning.views import View
from relaylite.targets.cpu import fields
from relaylite.targets.cpu.fields import INPUT_BLOCK_BYTES, PLANE_GAP

_MOST_BAND = 32  # the rows of four tiles, on the CPUs that have most
_LANES = 32  # to which planes of transformed inputs may be rounded up


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _panels(p: fields.Product, size: int, panel: int) -> int:
    column = len(p.depth.runs) * p.depth.run_length * size
    block = max(fields.PANEL_BLOCK_BYTES, max(fields.PACK_COLUMNS, panel) * column)
    return min(block, _round_up(p.columns, panel) * column)


def _product(p: fields.Product, panel: int) -> int:
    return 0 if p.is_packed and p.format == fields.FLOATS_32 else _panels(p, 4, panel)


def _integer_product(p: fields.IntegerProduct, panel: int) -> int:
    return 0 if p.product.is_packed else _panels(p.product, 2, panel)


def _tiles(w: fields.Winograd, size: int) -> int:
    """For transformed inputs of `size` bytes. A block has fewer than twice the tiles it aims at."""
    points, depth = (w.size + 2) ** 2, _round_up(w.channels, 2)
    total = w.images * -(-w.out_height // w.size) * -(-w.out_width // w.size)
    tiles = min(total, 2 * max(_MOST_BAND, INPUT_BLOCK_BYTES // (points * w.channels * size)))
    inputs = ((tiles + 1) * depth + _LANES + 2 * PLANE_GAP) * size
    return points * (inputs + 4 * (tiles * w.group_width + PLANE_GAP)) + depth * size


def _strips(w: fields.Winograd1d, panel: int) -> int:
    band = 4 * w.dilation
    tiles = max(_MOST_BAND, INPUT_BLOCK_BYTES // (w.points * w.channels * 4))
    bands = min(-(-w.out_length // band), 2 * -(-tiles // w.dilation))
    planes = ((bands + w.parts) * w.channels + bands * w.group_width) * w.dilation
    patch = 1 + max(fields.FEWEST_RESULTS, band) + len(w.taps.runs) * w.dilation
    return 4 * (w.points * (planes + _LANES + 2 * PLANE_GAP) + patch * w.channels)


def _attention(a: fields.Attention, panel: int) -> int:
    keys = _round_up(a.keys, panel) * (a.size + _MOST_BAND)
    return 4 * (keys + _round_up(a.value_size, panel) * a.keys)


_BOUNDS: dict[type, Callable[[Any, int], int]] = {
    fields.Product: _product,
    fields.IntegerProduct: _integer_product,
    fields.Winograd: lambda w, _: _tiles(w, 4),
    fields.IntegerWinograd: lambda w, _: _tiles(w.winograd, 2),
    fields.Winograd1d: _strips,
    fields.Attention: _attention,
    fields.Rows: lambda r, _: 4 * r.length * (r.kind == fields.LOG_SOFTMAX),
}


def kernel_scratch(record: Any, panel: int) -> int:
    """The bytes of KERNEL_SCRATCH, for a launch's fields and the width of a panel."""
    return _BOUNDS[type(record)](record, panel) if type(record) in _BOUNDS else 0


def maps_in(record: Any) -> Iterator[fields.Map]:
    if isinstance(record, fields.Map):
        yield record
    elif isinstance(record, tuple | list) and not isinstance(record, View):
        for field in record:
            yield from maps_in(field)


def map_scratch(record: Any, chunk: int) -> int:
    """The bytes of MAP_SCRATCH."""
    return max((8 * chunk * (len(map.operands) + 1) for map in maps_in(record)), default=0)
