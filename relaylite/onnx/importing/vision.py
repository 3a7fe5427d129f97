"""Sampling on grids and in boxes, and choosing among boxes."""

import math
from typing import Literal

from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Node
from relaylite.importing.shaping import moved, scalar, sliced
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.rules import imports


@imports("GridSample")
def _grid_sample(
    b: Builder,
    data: Value,
    grid: Value,
    *,
    align_corners: bool = False,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Value:
    method = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    options = {"padding_mode": padding_mode, "align_corners": align_corners}
    return b.op("image.grid_sample", data, moved(b, grid, -1, 1), method=method, **options)


@imports("RoiAlign")
def _roi_align(
    b: Builder,
    data: Value,
    rois: Value,
    batch_indices: Value,
    *,
    node: Node,
    coordinate_transformation_mode: Literal["output_half_pixel"] | None = None,
    mode: Literal["avg"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    """Relay's widens a roi to one pixel, as only this form does, and its "max" is another."""
    if node.version >= 16 and coordinate_transformation_mode is None:
        raise Refusal('coordinate_transformation_mode: "half_pixel" is not supported')
    images = b.op("expand_dims", batch_indices, axis=1).cast(rois.dtype.widened)
    return b.op(
        "vision.roi_align",
        data,
        b.op("concatenate", [images, rois.cast(images.dtype)], axis=1),
        pooled_size=(output_height, output_width),
        spatial_scale=spatial_scale,
        sample_ratio=sampling_ratio,
    )


@imports("NonMaxSuppression")
def _non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: bool = False,
) -> Value:
    first, second = b.ops("split", boxes, indices_or_sections=2, axis=-1)
    if center_point_box:
        first, second = first - second * 0.5, first + second * 0.5
    corners = [b.op(extreme, first, second) for extreme in ("minimum", "maximum")]
    # ONNX drops a box whose overlap is above the threshold, and Relay one that reaches it.
    overlap = scalar(b, iou_threshold) if iou_threshold else b.literal(0, DType.FLOAT32)
    bits = b.op("reinterpret", b.op("abs", overlap), dtype=DType.INT32)
    rows, count = b.ops(
        "vision.all_class_non_max_suppression",
        b.op("concatenate", corners, axis=-1),
        scores,
        b.op("maximum", scalar(b, limit), 0) if limit else b.integers(0),
        b.op("reinterpret", bits + 1, dtype=DType.FLOAT32),
        scalar(b, score_threshold) if score_threshold else b.literal(-math.inf, DType.FLOAT32),
    )
    return sliced(b, rows, 0, 0, scalar(b, count))
