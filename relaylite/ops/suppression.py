"""Choosing among detected boxes: thresholds and non-maximum suppression."""

import itertools
from typing import Literal

from relaylite.ir.attributes import Unused
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Op, Precision, printed
from relaylite.ir.types import TensorType, TupleType, Type, is_number
from relaylite.ops import positions, rules, sizes
from relaylite.ops.registry import operator


def _require_threshold(subject: str, threshold: TensorType) -> None:
    rules.require_float(subject, threshold)
    sizes.require_single(subject, threshold)


def _require_limit(subject: str, limit: TensorType) -> None:
    rules.require_integer(subject, limit)
    sizes.require_single(subject, limit)


def by_falling_score(xp: ArrayModule, scores: Array) -> Array:
    """Ties keep their order, and NaN comes last."""
    return xp.argsort(-scores, kind="stable")


def _corners(xp: ArrayModule, boxes: Array) -> tuple[Array, Array]:
    """The low and the high corner of boxes that may be given by any two opposite ones."""
    return xp.minimum(boxes[:, :2], boxes[:, 2:]), xp.maximum(boxes[:, :2], boxes[:, 2:])


def suppress(
    xp: ArrayModule,
    low: Array,
    high: Array,
    threshold: float,
    limit: int,
    classes: Array | None = None,
    strict: bool = False,
) -> Array:
    """The positions of the first `limit` boxes that no kept box before them overlaps too much.

    That is an IoU which reaches the threshold, or if `strict` passes it.
    """
    areas = (high - low).prod(axis=1)
    rest = xp.arange(len(low))
    kept = [rest[:0]]
    while rest.size and len(kept) <= limit:
        best, rest = rest[:1].copy(), rest[1:]
        kept.append(best)
        sides = xp.minimum(high[best], high[rest]) - xp.maximum(low[best], low[rest])
        sides = xp.maximum(sides, 0)
        shared = sides[:, 0] * sides[:, 1]
        union = areas[best] + areas[rest] - shared
        iou = xp.where(union <= 0, 0, shared / union)
        overlaps = iou > threshold if strict else iou >= threshold
        if classes is not None:
            overlaps &= classes[rest] == classes[best]
        rest = rest[~overlaps]
    return xp.concatenate(kept)


class OverDetections(Op):
    """The data is (batch, boxes, columns). An `id_index` of -1 means that there are no classes."""

    id_index: int = 0
    score_index: int = 1

    def check_rows(self, data: TensorType) -> None:
        rules.require_float("data", data)
        rules.require_rank("data", data, 3)
        self.check_columns(data, "score_index", self.score_index)
        if self.id_index != -1:
            self.check_columns(data, "id_index", self.id_index)

    def check_columns(self, data: TensorType, subject: str, first: int, count: int = 1) -> None:
        width = data.shape[2]
        fits = first >= 0 and not (is_number(width) and first + count > width)
        what = "a column" if count == 1 else f"the first of {count} columns"
        rules.require(fits, subject, f"expected {what} of {data}, found {first}")


@operator("vision.get_valid_counts")
class GetValidCounts(OverDetections):
    """Keep the rows of (batch, boxes, columns) with a score above `threshold` and a class >= 0.

    The result is their int32 counts, the rows moved to the top, and their old positions; the
    last two are padded with -1. An `id_index` of -1 means that there are no classes.
    """

    score_threshold: Unused = printed(None)

    wide_operands = (1,)

    def infer(self, data: TensorType, threshold: TensorType) -> TupleType:
        self.check_rows(data)
        _require_threshold("threshold", threshold)
        counts, places = (TensorType(data.shape[:rank], DType.INT32) for rank in (1, 2))
        return TupleType((counts, data, places))

    def compute(self, xp: ArrayModule, data: Array, threshold: Array) -> tuple[Array, ...]:
        valid = data[:, :, self.score_index] > threshold.reshape(())
        if self.id_index != -1:
            valid &= data[:, :, self.id_index] >= 0
        counts = valid.sum(axis=1)
        order = xp.argsort(~valid, axis=1, kind="stable")
        filled = xp.arange(data.shape[1]) < counts[:, None]
        rows = data[xp.arange(len(data))[:, None], order]
        return counts, xp.where(filled[:, :, None], rows, -1), xp.where(filled, order, -1)


@operator("vision.non_max_suppression")
class NonMaxSuppression(OverDetections):
    """Greedy suppression, by falling score, among the best `top_k` of the first `counts` rows.

    A row goes if its IoU with a kept row of its class (any class with `force_suppress`) reaches
    the threshold. At most `max_output_size` stay, if that is positive. With `return_indices` the
    result is the kept rows' `indices`, padded with -1, and their number. Otherwise it is the rows
    in score order, with the dropped ones set to -1 and moved last if `invalid_to_bottom`.
    """

    force_suppress: bool = False
    top_k: int = -1
    coord_start: int = 2
    return_indices: bool = True
    invalid_to_bottom: bool = False

    host_operands = (3, 4)
    wide_operands = (2, 4)

    def infer(
        self,
        data: TensorType,
        counts: TensorType,
        indices: TensorType,
        max_output_size: TensorType,
        iou_threshold: TensorType,
    ) -> Type:
        self.check_rows(data)
        self.check_columns(data, "coord_start", self.coord_start, 4)
        rules.require_integer("counts", counts)
        rules.same_shape("counts", counts.shape, data.shape[:1])
        sizes.require_numbers("indices", indices)
        rules.same_shape("indices", indices.shape, data.shape[:2])
        _require_limit("max_output_size", max_output_size)
        _require_threshold("iou_threshold", iou_threshold)
        if not self.return_indices:
            return data
        kept = TensorType(data.shape[:2], DType.INT32)
        return TupleType((kept, kept.with_shape((data.shape[0], 1))))

    def choose(self, xp: ArrayModule, rows: Array, limit: int, iou: float) -> tuple[Array, Array]:
        """For one image: the kept rows' places in the score order, and in `rows`."""
        order = by_falling_score(xp, rows[:, self.score_index])
        order = order[: self.top_k] if self.top_k > 0 else order
        boxes = rows[order, self.coord_start : self.coord_start + 4]
        classes = None if self.force_suppress or self.id_index == -1 else rows[order, self.id_index]
        ranks = suppress(xp, *_corners(xp, boxes), iou, limit if limit > 0 else len(rows), classes)
        return ranks, order[ranks]

    def compute(
        self, xp: ArrayModule, data: Array, counts: Array, indices: Array, limit: Array, iou: Array
    ) -> Array:
        batch, boxes, _ = data.shape
        result = xp.full((batch, boxes) if self.return_indices else data.shape, -1, "int32")
        result = result if self.return_indices else result.astype(data.dtype)
        numbers = xp.zeros((batch, 1), "int32")
        for image, count in enumerate(counts.tolist()):
            rules.require(0 <= count <= boxes, "counts", f"expected 0 to {boxes}, found {count}")
            ranks, kept = self.choose(xp, data[image, :count], limit.item(), iou.item())
            places = slice(kept.size) if self.return_indices or self.invalid_to_bottom else ranks
            chosen = (indices if self.return_indices else data)[image, kept]
            chosen = positions.whole(xp, chosen, "indices") if self.return_indices else chosen
            result[image, places] = chosen.astype(result.dtype)
            numbers[image] = kept.size
        return (result, numbers) if self.return_indices else result


@operator("vision.all_class_non_max_suppression")
class AllClassNonMaxSuppression(Op):
    """Greedy suppression of boxes (B, N, 4) for each class of scores (B, C, N) on its own.

    Scores have to be above `score_threshold`, and a box goes if it overlaps a kept one with an IoU
    that reaches `iou_threshold`. A negative `max_per_class` is no limit. "onnx" gives int64 rows
    (B * C * N, 3) of image, class and box, and their number (1). "tensorflow" gives rows
    (B, C * N, 2) of class and box, their scores, and their numbers (B). Spare rows hold zeros.
    """

    output_format: Literal["onnx", "tensorflow"] = "onnx"

    host_operands = (2, 3, 4)
    wide_operands = (0, 3, 4)

    def infer(
        self,
        boxes: TensorType,
        scores: TensorType,
        max_per_class: TensorType,
        iou_threshold: TensorType,
        score_threshold: TensorType,
    ) -> TupleType:
        rules.require_float("boxes", boxes)
        rules.require_float("scores", scores)
        batch, count, _ = rules.same_shape("boxes", boxes.shape, [None, None, 4])
        batch, classes, count = rules.same_shape("scores", scores.shape, [batch, None, count])
        _require_limit("max_per_class", max_per_class)
        _require_threshold("iou_threshold", iou_threshold)
        _require_threshold("score_threshold", score_threshold)
        if self.output_format == "onnx":
            rows = TensorType((rules.product([batch, classes, count]), 3), DType.INT64)
            return TupleType((rows, rows.with_shape([1])))
        room = (batch, rules.product([classes, count]))
        rows = TensorType((*room, 2), DType.INT64)
        return TupleType((rows, scores.with_shape(room), rows.with_shape([batch])))

    def compute(
        self, xp: ArrayModule, boxes: Array, scores: Array, limit: Array, iou: Array, least: Array
    ) -> tuple[Array, ...]:
        batch, classes, count = scores.shape
        most = limit.item() if limit.item() >= 0 else count
        # As in ONNX, a threshold of 0 spares the boxes that do not touch.
        threshold = max(iou.item(), 1e-30)
        found = [xp.zeros((0, 3), "int64")]
        for image, kind in itertools.product(range(batch), range(classes)):
            [candidates] = xp.nonzero(scores[image, kind] > least.item())
            order = candidates[by_falling_score(xp, scores[image, kind, candidates])]
            kept = order[suppress(xp, *_corners(xp, boxes[image, order]), threshold, most)]
            found.append(xp.stack([xp.full_like(kept, image), xp.full_like(kept, kind), kept], 1))
        chosen = xp.concatenate(found)
        if self.output_format == "tensorflow":
            return _for_each_image(xp, chosen, scores)
        rows = xp.zeros((scores.size, 3), "int64")
        rows[: len(chosen)] = chosen
        return rows, xp.full(1, len(chosen))


def _for_each_image(xp: ArrayModule, chosen: Array, scores: Array) -> tuple[Array, ...]:
    """Rows of image, class and box, sorted by image, in the "tensorflow" format."""
    batch, classes, count = scores.shape
    image, kind, box = chosen.T
    numbers = (image == xp.arange(batch)[:, None]).sum(axis=1)
    place = xp.arange(len(chosen)) - (xp.cumsum(numbers) - numbers)[image]
    rows = xp.zeros((batch, classes * count, 2), "int64")
    kept_scores = xp.zeros((batch, classes * count), scores.dtype)
    rows[image, place], kept_scores[image, place] = chosen[:, 1:], scores[image, kind, box]
    return rows, kept_scores, numbers


@operator("vision.regular_non_max_suppression")
class RegularNonMaxSuppression(Op):
    """TensorFlow Lite's suppression of boxes (B, N, 4), for each class of scores (B, N, C) alone.

    The last `num_classes` classes count. A score has to reach `score_threshold`, and a box goes if
    its IoU with a kept one is above `iou_threshold`. The result is the best `max_detections` boxes,
    their classes as float32, their scores, and their int32 number. Spare rows hold zeros.
    """

    max_detections_per_class: int
    max_detections: int
    num_classes: int
    iou_threshold: float
    score_threshold: float

    precision = Precision.NEVER

    def infer(self, boxes: TensorType, scores: TensorType) -> TupleType:
        rules.require_float("boxes", boxes)
        rules.require_float("scores", scores)
        for name in ("max_detections_per_class", "max_detections", "num_classes"):
            sizes.require_at_least(name, getattr(self, name), 0)
        batch, count, _ = rules.same_shape("boxes", boxes.shape, [None, None, 4])
        batch, _, classes = rules.same_shape("scores", scores.shape, [batch, count, None])
        problem = f"expected at most {classes}, as the scores have, found {self.num_classes}"
        rules.require(not sizes.exceeds(self.num_classes, classes), "num_classes", problem)
        kept = scores.with_shape((batch, self.max_detections))
        corners, numbers = boxes.with_shape((*kept.shape, 4)), TensorType((batch,), DType.INT32)
        return TupleType((corners, kept.with_dtype(DType.FLOAT32), kept, numbers))

    def compute(self, xp: ArrayModule, boxes: Array, scores: Array) -> tuple[Array, ...]:
        scores = scores[:, :, scores.shape[2] - self.num_classes :]
        rows = xp.zeros((len(boxes), self.max_detections, 6), "float64")
        numbers = xp.zeros(len(boxes), "int32")
        for image in range(len(boxes)):
            box, kind = self._best(xp, boxes[image], scores[image])
            found = rows[image, : box.size]
            found[:, :4], found[:, 4], found[:, 5] = (
                boxes[image, box],
                kind,
                scores[image, box, kind],
            )
            numbers[image] = box.size
        return rows[:, :, :4], rows[:, :, 4], rows[:, :, 5], numbers

    def _best(self, xp: ArrayModule, boxes: Array, scores: Array) -> tuple[Array, Array]:
        """For one image: the box and the class of each detection."""
        found, most = [xp.zeros((2, 0), "int64")], self.max_detections_per_class
        for kind in range(self.num_classes):
            [candidates] = xp.nonzero(scores[:, kind] >= self.score_threshold)
            order = candidates[by_falling_score(xp, scores[candidates, kind])]
            corners = boxes[order, :2], boxes[order, 2:]
            kept = order[suppress(xp, *corners, self.iou_threshold, most, strict=True)]
            found.append(xp.stack([kept, xp.full_like(kept, kind)]))
        box, kind = xp.concatenate(found, axis=1)
        best = by_falling_score(xp, scores[box, kind])[: self.max_detections]
        return box[best], kind[best]
