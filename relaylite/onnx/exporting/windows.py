"""Pooling, resizing and sampling."""

import math

import numpy as np

from relaylite.ir.dtypes import DType
from relaylite.onnx.exporting.graph import Extent, Graph, Refusal, Tensor, exports, static
from relaylite.onnx.exporting.movement import from_canonical, to_canonical
from relaylite.onnx.exporting.products import window_attributes
from relaylite.ops import images, pooling, regions, resize, sampling, upsampling


@exports(pooling.Pool, keeps_half=True)
def _pool(g: Graph, op: pooling.Pool, data: Tensor) -> Tensor:
    layout, out_layout = op.layouts()
    data = to_canonical(g, layout, data)
    shape = (*data.shape[:2], *op.out_extents(data.shape[2:]))
    lowest = data.dtype.bounds[0]
    if not data.dtype.is_float:
        if data.dtype.size > 2:
            raise Refusal("for integers of over 16 bits")
        data = g.cast(data, DType.FLOAT32)  # which holds them, and the cast back truncates
    if isinstance(op, pooling.WindowPool):
        result = _sliding(g, op, data, lowest)
    else:
        result = _binned(g, op, data, shape[2:])
    return from_canonical(g, out_layout, result.of_shape(shape))


def _sliding(g: Graph, op: pooling.WindowPool, data: Tensor, lowest: float) -> Tensor:
    """ONNX's ceil_mode drops a window that starts in the padding, so ours is more padding."""
    window, attributes, rank = list(op.window()), window_attributes(op), data.rank
    pads, overhang = attributes.pop("pads"), [0] * op.spatial + _overhang(op, data)
    both = [pad + more for pad, more in zip(pads, overhang)]
    attributes["kernel_shape"] = window

    def fits(widths: list[int]) -> bool:
        """Whether every window is sure to meet the data, as runtimes want."""
        dilated = any(step > 1 for step in attributes["dilations"]) and any(widths)
        return not dilated and all(width < taps for width, taps in zip(widths, window * 2))

    counted = int(isinstance(op, pooling.AvgPool) and op.count_include_pad)
    if fits(both) and not op.averages:
        return g.op("MaxPool", data, pads=both, **attributes)
    if fits(both) and not (counted and any(overhang)):
        return g.op("AveragePool", data, pads=both, count_include_pad=counted, **attributes)
    # Otherwise the padding is stored, and a pool of ones tells how much of each window counts.
    ones = g.op("Expand", g.constant(1, data.dtype), [1, 1, *g.sizes(data)[2:]])
    ones = g.padded(g.padded(ones, rank, 2, pads, counted), rank, 2, overhang)
    share = g.op("AveragePool", ones, count_include_pad=1, **attributes)
    if not op.averages:
        greatest = g.op("MaxPool", g.padded(data, rank, 2, both, -math.inf), **attributes)
        return g.op("Where", g.op("Equal", share, 0), lowest, greatest)
    average = g.op("AveragePool", g.padded(data, rank, 2, both), count_include_pad=1, **attributes)
    return g.op("Div", average, g.op("Where", g.op("Equal", share, 0), 1, share))


def _overhang(op: pooling.WindowPool, data: Tensor) -> list[int]:
    """How far past its padding the last window of each axis may reach."""
    if not op.ceil_mode:
        return [0] * op.spatial
    return [
        (slide.span(taps) - extent - slide.begin - slide.end) % slide.stride
        if isinstance(extent, int)
        else slide.stride - 1
        for slide, taps, extent in zip(op.slides(), op.window(), data.shape[2:])
    ]


def _binned(g: Graph, op: pooling.Pool, data: Tensor, bins: tuple[int | str | None, ...]) -> Tensor:
    if all(count == 1 for count in bins):
        if data.dtype is DType.FLOAT64:
            return g.reduced("Mean" if op.averages else "Max", data, range(2, data.rank))
        return g.op("GlobalAveragePool" if op.averages else "GlobalMaxPool", data)
    if isinstance(op, pooling.AdaptivePool) and not op.output_size:
        return data
    extents, counts = static(data.shape[2:], "the pooled sizes"), static(bins, "the bins")
    if all(extent % count == 0 for extent, count in zip(extents, counts)):
        window = [extent // count for extent, count in zip(extents, counts)]
        kind = "AveragePool" if op.averages else "MaxPool"
        return g.op(kind, data, kernel_shape=window, strides=window)
    rank = data.rank
    for axis, (extent, count) in enumerate(zip(extents, counts), 2):
        # A short bin is filled up from one more element, which changes nothing.
        edges = np.arange(count + 1) * extent
        starts, stops = edges[:-1, None] // count, -(-edges[1:, None] // count)
        places = starts + np.arange((stops - starts).max())
        padded = g.padded(data, rank, axis, [0, 1], 0 if op.averages else -math.inf)
        taken = g.op(
            "Gather", padded, g.constant(np.where(places < stops, places, extent)), axis=axis
        )
        data = g.reduced("Sum" if op.averages else "Max", taken, [axis + 1], keep=False)
        if op.averages:
            data = g.op(
                "Div", data, g.along(g.constant((stops - starts)[:, 0], data.dtype), axis, rank)
            )
    return data


@exports(upsampling.ByResize)
def _by_resize(g: Graph, op: upsampling.ByResize, data: Tensor) -> Tensor:
    sizes = op.sizes(data.type)
    if all(isinstance(size, int) for size in sizes):
        return _resize(g, op.as_resize(tuple(static(sizes, "the sizes"))), data)
    assert isinstance(op, upsampling.Scaling)
    factors = [getattr(op, name) for name in op.scale_names]
    if any(factor != int(factor) for factor in factors):
        raise Refusal("while the sizes are open, unless the scales are whole numbers")
    layout = op.read_layout("layout", op.layout)
    data = to_canonical(g, layout, data)
    scaled = [g.product([size, int(n)]) for size, n in zip(g.sizes(data)[2:], factors)]
    result = _resized(g, op.as_resize((0,) * op.spatial), data, scaled)
    return from_canonical(g, layout, result)


@exports(resize.Resize)
def _resize(g: Graph, op: resize.Resize, data: Tensor) -> Tensor:
    layout = op.read_layout("layout", op.layout)
    return from_canonical(g, layout, _resized(g, op, to_canonical(g, layout, data), [*op.sizes()]))


@exports(resize.DynResize2d)
def _dyn_resize(
    g: Graph, op: resize.DynResize2d, data: Tensor, size: Tensor, roi: Tensor
) -> Tensor:
    wide = g.cast(size, DType.INT64)
    sizes: list[Extent] = [g.op("Gather", wide, [axis]) for axis in range(2)]
    if op.coordinate_transformation_mode == "tf_crop_and_resize":
        raise Refusal("with a crop, unless the size and the roi are constants")
    plain = op.specialise(np.zeros(2, "int64"), np.zeros(4))
    assert isinstance(plain, resize.Resize)
    layout = plain.read_layout("layout", plain.layout)
    return from_canonical(g, layout, _resized(g, plain, to_canonical(g, layout, data), sizes))


def _resized(g: Graph, op: resize.Resize, data: Tensor, sizes: list[Extent]) -> Tensor:
    is_nearest, dtype = op.method == "nearest_neighbor", op.out_dtype or data.dtype
    if not dtype.is_float and not (is_nearest and dtype is data.dtype and not op.crops):
        raise Refusal("to integers, unless it only picks the nearest pixels")
    shape = (*data.shape[:2], *[size if isinstance(size, int) else None for size in sizes])
    data = data if data.dtype.is_float else g.cast(data, dtype)
    transformation = op.coordinate_transformation_mode
    attributes: dict[str, str | float] = {"coordinate_transformation_mode": transformation}
    if is_nearest:
        # Only then is no coordinate so near a tie that a runtime's float32 might tip it.
        is_safe = transformation == "asymmetric" and op.rounding_method in ("", "floor")
        is_safe = is_safe and all(_doubles(old, new) for old, new in zip(data.shape[2:], sizes))
        attributes |= {"nearest_mode": "floor"}
    else:
        is_safe = op.keeps_equal_sizes and (op.method == "linear" or op.spatial == 2)
        attributes |= {"mode": op.method}
    if op.method == "cubic":
        attributes |= {"cubic_coeff_a": float(op.cubic_alpha), "exclude_outside": op.cubic_exclude}
    if is_safe:
        target = [*g.sizes(data)[:2], *sizes]
        return g.op("Resize", data, None, None, target, **attributes).of_shape(shape)
    if is_nearest and not op.crops:
        for axis, (old, new) in enumerate(zip(g.sizes(data)[2:], sizes), 2):
            data = g.op("Gather", data, _nearest(g, op, old, new), axis=axis)
        return data.of_shape(shape)
    return _by_taps(g, op, data, static(shape[2:], "the sizes")).of_shape(shape)


def _doubles(old: int | str | None, new: Extent) -> bool:
    """Whether an axis grows by a power of two."""
    if not (isinstance(old, int) and isinstance(new, int) and old):
        return False
    return new % old == 0 and (new // old).bit_count() == 1


def _nearest(g: Graph, op: resize.Resize, old: Extent, new: Extent) -> Tensor:
    """The pixel that each output reads, by the float64 steps of `Resize.coordinates`."""
    if isinstance(old, int) and isinstance(new, int):
        places = op.nearest(np, op.coordinates(np, 0, old, new))
        return g.constant(sampling.to_index(np, places, old))
    before, after, outputs = (
        g.cast(x, DType.FLOAT64) for x in (g.scalar(old), g.scalar(new), g.counting(new))
    )
    last, mode = g.op("Sub", before, 1), op.coordinate_transformation_mode
    if mode == "align_corners":
        at = g.op("Div", g.op("Mul", outputs, last), g.op("Max", g.op("Sub", after, 1), 1))
    else:
        centres = g.op("Add", outputs, 0.5 * (mode != "asymmetric"))
        at = g.op("Div", g.op("Mul", centres, before), after)
        at = g.op("Sub", at, 0.5 * mode.endswith("half_pixel"))
    if mode == "pytorch_half_pixel":
        at = g.op("Where", g.op("Equal", after, 1), 0, at)
    kind, shift = {
        "round": ("Floor", 0.5),
        "round_prefer_ceil": ("Floor", 0.5),
        "round_prefer_floor": ("Ceil", -0.5),
        "floor": ("Floor", 1e-5),
        "ceil": ("Ceil", -1e-5),
    }[op.rounding_method or ("round" if mode == "align_corners" else "floor")]
    return g.cast(g.op("Clip", g.op(kind, g.op("Add", at, shift)), 0, last), DType.INT64)


def _by_taps(g: Graph, op: resize.Resize, data: Tensor, sizes: list[int]) -> Tensor:
    rank, outside = data.rank, np.zeros((), bool)
    for axis, (old, new) in enumerate(zip(static(data.shape[2:], "the sizes"), sizes), 2):
        at, terms = op.coordinates(np, axis - 2, old, new), []
        is_nearest = op.method == "nearest_neighbor"
        for place, weight in [(op.nearest(np, at), None)] if is_nearest else op.taps(np, at, old):
            term = g.op("Gather", data, g.constant(sampling.to_index(np, place, old)), axis=axis)
            if weight is not None:
                term = g.op("Mul", term, g.along(g.constant(weight, data.dtype), axis, rank))
            terms.append(term)
        data, outside = g.op("Sum", *terms), outside[..., None] | sampling.is_cropped_away(at, old)
    return g.op("Where", g.constant(outside), op.extrapolation_value, data) if op.crops else data


@exports(images.GridSample)
def _grid_sample(g: Graph, op: images.GridSample, data: Tensor, grid: Tensor) -> Tensor:
    if not data.dtype.is_float:
        raise Refusal("for integers")
    layout = op.data_layout(grid.rank)
    result = g.op(
        "GridSample",
        to_canonical(g, layout, data),
        g.transposed(grid, [0, *range(2, grid.rank), 1]),
        mode=op.method.removeprefix("bi"),
        padding_mode=op.padding_mode,
        align_corners=int(op.align_corners),
    )
    shape = (*layout.canonical_shape("data", data.type)[:2], *grid.shape[2:])
    return from_canonical(g, layout, result.of_shape(shape))


@exports(images.AffineGrid)
def _affine_grid(g: Graph, op: images.AffineGrid, theta: Tensor) -> Tensor:
    """The grid is linear in theta, so that of three unit rows has all the coordinates."""
    units = np.eye(3)[:, None, :].repeat(2, axis=1)
    basis = op.compute(np, units)[:, 0]
    points = g.op("MatMul", theta, g.constant(basis.reshape(3, -1), theta.dtype))
    return g.reshaped(points, [g.size(theta, 0), 2, *basis.shape[1:]])


@exports(regions.RoiAlign)
def _roi_align(g: Graph, op: regions.RoiAlign, data: Tensor, rois: Tensor) -> Tensor:
    if op.mode != "avg":
        raise Refusal('with the mode "max", which ONNX defines otherwise')
    layout, (rows, columns) = op.read_layout("layout", op.layout), op.bins()
    data = to_canonical(g, layout, data)
    result = g.op(
        "RoiAlign",
        data,
        g.cast(g.op("Slice", rois, [1], [5], [1]), data.dtype),
        g.cast(g.op("Gather", rois, g.scalar(0), axis=1), DType.INT64),
        coordinate_transformation_mode="output_half_pixel",
        output_height=rows,
        output_width=columns,
        sampling_ratio=max(op.sample_ratio, 0),
        spatial_scale=float(op.spatial_scale),
    )
    return from_canonical(g, layout, result.of_shape((rois.shape[0], data.shape[1], rows, columns)))
