"""The boxes of detectors: SSD's anchors and their decoding, and Faster R-CNN's proposals."""

import itertools
import math

import numpy as np

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, ArrayModule, Op, Precision
from relaylite.ir.types import TensorType, TupleType, is_number
from relaylite.ops import rules, sizes
from relaylite.ops.arrays import clamp
from relaylite.ops.axes import split, steps
from relaylite.ops.registry import operator
from relaylite.ops.suppression import by_falling_score, suppress


def _require_positive(subject: str, numbers: tuple[float, ...]) -> None:
    holds = bool(numbers) and all(0 < number < 2**24 for number in numbers)
    rules.require(holds, subject, f"expected positive numbers below 2^24, found {list(numbers)}")


@operator("vision.multibox_prior")
class MultiboxPrior(Op):
    """SSD's anchors (1, boxes, 4) for an image (N, C, H, W), as x and y of two corners from 0 to 1.

    Each pixel has a square of each of `sizes`, then the first size in each further of `ratios`.
    `steps` and `offsets` place the pixels, y first; a step that is not positive is 1 / extent.
    """

    sizes: tuple[float, ...] = (1.0,)
    ratios: tuple[float, ...] = (1.0,)
    steps: tuple[float, ...] = (-1.0, -1.0)
    offsets: tuple[float, ...] = (0.5, 0.5)
    clip: bool = False

    precision = Precision.NEVER

    def infer(self, data: TensorType) -> TensorType:
        rules.require_float("data", data)
        rules.require_rank("data", data, 4)
        rules.require(0 not in data.shape[2:], "data", f"expected a pixel or more, found {data}")
        for name in ("sizes", "ratios"):
            _require_positive(name, getattr(self, name))
        for name in ("steps", "offsets"):
            sizes.require_count(name, getattr(self, name), 2, "spatial axis")
        each = len(self.sizes) + len(self.ratios) - 1
        return data.with_shape((1, rules.product([*data.shape[2:], each]), 4))

    def decompose(self, b: Builder, data: Value) -> Value | None:
        if not all(map(is_number, data.shape[2:])):
            return None
        (height, width), dtype = data.type.sizes[2:], data.dtype.widened
        roots = np.sqrt([*[1] * len(self.sizes), *self.ratios[1:]])
        sides = np.array([*self.sizes, *[self.sizes[0]] * len(self.ratios[1:])])
        halves = np.stack([sides * roots * (int(height) / int(width)), sides / roots], 1) / 2
        corners = b.literal(np.hstack([-halves, halves]), dtype)
        for axis, extent in enumerate((height, width)):
            step = self.steps[axis] if self.steps[axis] > 0 else 1 / int(extent)
            centres = (steps(b, extent).cast(dtype) + self.offsets[axis]) * step
            corners = corners + centres.along(axis, 4) * b.literal([axis, 1 - axis] * 2, dtype)
        corners = b.op("clip", corners, a_min=0, a_max=1) if self.clip else corners
        return b.op("reshape", corners, newshape=(1, -1, 4)).cast(data.dtype)


@operator("vision.multibox_transform_loc")
class MultiboxTransformLoc(Op):
    """SSD's detections, from scores (B, classes, N), moves (B, N * 4) and anchors (1, N, 4).

    The result is rows (B, N, 6) of the best class, its score and the moved anchor, and their int32
    number. Class 0 is the background, to which a score below `threshold` falls. Unless
    `keep_background`, its rows go, the other classes count from 0, and spare rows hold -1.
    """

    clip: bool = True
    threshold: float = 0.01
    variances: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2)
    keep_background: bool = False

    precision = Precision.NEVER

    def infer(self, scores: TensorType, moves: TensorType, anchors: TensorType) -> TupleType:
        rules.require_float("scores", scores)
        rules.require_rank("scores", scores, 3)
        rules.require_same_dtype("moves", moves, scores)
        rules.require_float("anchors", anchors)
        sizes.require_count("variances", self.variances, 4, "coordinate")
        batch, classes, count = scores.shape
        least = 1 if self.keep_background else 2
        rules.require(not sizes.exceeds(least, classes), "scores", "expected a class to detect")
        _, count, _ = rules.same_shape("anchors", anchors.shape, (1, count, 4))
        batch, _ = rules.same_shape("moves", moves.shape, (batch, rules.product([count, 4])))
        return TupleType((scores.with_shape((batch, count, 6)), TensorType((batch,), DType.INT32)))

    def decompose(self, b: Builder, *operands: Value) -> tuple[Value, Value] | None:
        scores, moves, anchors = (operand.widened() for operand in operands)
        if not all(map(is_number, scores.shape[1:] + moves.shape[1:] + anchors.shape)):
            return None
        if scores.shape[0] is None or scores.shape[0] != moves.shape[0]:
            return None
        first = int(not self.keep_background)
        scores = b.op("strided_slice", scores, begin=first, end=scores.shape[1], axes=1)
        best, kinds = b.op("max", scores, axis=[1]), b.op("argmax", scores, axis=[1])
        is_weak = b.op("logical_or", best < self.threshold, best <= -1)
        kinds = b.op("where", is_weak, 0, kinds).cast(best.dtype)
        boxes = self._moved(b, anchors.cast(best.dtype), split(b, moves, 1, [-1, 4]))
        rows = b.op("concatenate", [b.op("stack", [kinds, best], axis=2), *boxes], axis=2)
        is_dropped = is_weak.cast(DType.INT32) * first
        if first:
            rows = b.op("where", b.op("expand_dims", is_weak, axis=2), -1, rows)
            order = b.op("expand_dims", b.op("argsort", is_dropped, axis=1), axis=0)
            rows = b.op("gather_nd", rows, order, batch_dims=1)
        return rows.cast(operands[0].dtype), b.op("sum", 1 - is_dropped, axis=[1])

    def _moved(self, b: Builder, anchors: Value, moves: Value) -> list[Value]:
        """The two corners of each box."""
        low, high = b.ops("split", anchors, indices_or_sections=2, axis=2)
        scaled = moves * b.literal(self.variances, moves.dtype)
        shift, growth = b.ops("split", scaled, indices_or_sections=2, axis=2)
        sides = high - low
        centre, half = shift * sides + (low + high) / 2, b.op("exp", growth) * sides / 2
        corners = [centre - half, centre + half]
        return [b.op("clip", c, a_min=0, a_max=1) for c in corners] if self.clip else corners


@operator("vision.proposal")
class Proposal(Op):
    """Faster R-CNN's regions, as `rpn_post_nms_top_n` rows of image and corners for each image.

    Each pixel has A anchors, one for each of `ratios` and `scales`. Scores are (B, 2 * A, H, W),
    with the objects' last; moves are (B, 4 * A, H, W); `images` are rows of height, width and
    scale. Of the best `rpn_pre_nms_top_n` boxes, one goes if its IoU with a kept one is above
    `threshold`. Those that are kept repeat to fill the rows.
    """

    scales: tuple[float, ...] = (4.0, 8.0, 16.0, 32.0)
    ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    feature_stride: int = 16
    threshold: float = 0.7
    rpn_pre_nms_top_n: int = 6000
    rpn_post_nms_top_n: int = 300
    rpn_min_size: int = 16
    iou_loss: bool = False

    precision = Precision.NEVER

    def infer(self, scores: TensorType, moves: TensorType, images: TensorType) -> TensorType:
        rules.require_float("scores", scores)
        rules.require_same_dtype("moves", moves, scores)
        rules.require_same_dtype("images", images, scores)
        for name in ("scales", "ratios"):
            _require_positive(name, getattr(self, name))
        for name in ("feature_stride", "rpn_post_nms_top_n"):
            sizes.require_at_least(name, getattr(self, name), 1)
        each = len(self.scales) * len(self.ratios)
        batch, _, *extents = rules.same_shape("scores", scores.shape, (None, 2 * each, None, None))
        rules.require(0 not in extents, "scores", f"expected a pixel or more, found {scores}")
        batch, *_ = rules.same_shape("moves", moves.shape, (batch, 4 * each, *extents))
        batch, _ = rules.same_shape("images", images.shape, (batch, 3))
        return scores.with_shape((rules.product([batch, self.rpn_post_nms_top_n]), 5))

    def compute(self, xp: ArrayModule, scores: Array, moves: Array, images: Array) -> Array:
        count = self.rpn_post_nms_top_n
        result = xp.zeros((len(scores), count, 5), scores.dtype)
        for image in range(len(scores)):
            boxes, ranks = self._candidates(xp, scores[image], moves[image], images[image])
            order = by_falling_score(xp, ranks)
            boxes = boxes[order[: self.rpn_pre_nms_top_n] if self.rpn_pre_nms_top_n > 0 else order]
            kept = suppress(xp, boxes[:, :2], boxes[:, 2:] + 1, self.threshold, count, strict=True)
            result[image, :, 0] = image
            result[image, :, 1:] = boxes[kept[xp.arange(count) % kept.size]]
        return result.reshape(len(scores) * count, 5)

    def _sides(self) -> list[tuple[float, float]]:
        """The width and the height of each anchor of a pixel."""
        sides = []
        for ratio, scale in itertools.product(self.ratios, self.scales):
            width = math.floor(math.sqrt(math.floor(self.feature_stride**2 / ratio)) + 0.5)
            sides.append((width * scale, math.floor(width * ratio + 0.5) * scale))
        return sides

    def _candidates(
        self, xp: ArrayModule, scores: Array, moves: Array, image: Array
    ) -> tuple[Array, Array]:
        """One image's boxes, by row, column and anchor, and their scores."""
        _, height, width = scores.shape
        sides, stride = xp.asarray(self._sides(), scores.dtype), self.feature_stride
        y, x = xp.broadcast_arrays(xp.arange(height)[:, None], xp.arange(width))
        pixels, extents = xp.stack([x, y], 2)[:, :, None].astype(scores.dtype), image[:2][::-1]
        centres = pixels * stride + (stride - 1) / 2
        moves = moves.reshape(len(sides), 4, height, width).transpose(2, 3, 0, 1)
        first, second = moves[..., :2], moves[..., 2:]
        if self.iou_loss:
            low, high = centres - (sides - 1) / 2 + first, centres + (sides - 1) / 2 + second
        else:
            centres, half = first * sides + centres, (xp.exp(second) * sides - 1) / 2
            low, high = centres - half, centres + half
        low, high = (clamp(xp, corner, 0, extents - 1) for corner in (low, high))
        least = image[2] * self.rpn_min_size
        is_small = (high - low + 1 < least).any(axis=3)
        is_outside = (pixels >= xp.trunc(extents / stride)).any(axis=3)
        ranks = xp.where(is_small | is_outside, -1, scores[len(sides) :].transpose(1, 2, 0))
        margin = xp.where(is_small[..., None], least / 2, 0)
        return xp.concatenate([low - margin, high + margin], 3).reshape(-1, 4), ranks.reshape(-1)
