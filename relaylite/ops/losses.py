"""Losses: how far predictions are from their targets."""

from typing import Literal

from relaylite.ir.builder import Builder, Value
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Fusion, Op, Precision, printed
from relaylite.ir.types import TensorType, is_number
from relaylite.ops import rules
from relaylite.ops.registry import operator


class Entropy(Op):
    precision = Precision.NEVER

    def logarithms(self, b: Builder, predictions: Value) -> Value:
        return predictions

    def infer(self, predictions: TensorType, targets: TensorType) -> TensorType:
        rules.require_float("predictions", predictions)
        rules.require_rank("predictions", predictions, 2)
        rules.require_same_dtype("targets", targets, predictions)
        rules.same_shape("targets", targets.shape, predictions.shape)
        return predictions.with_shape(())

    def decompose(self, b: Builder, predictions: Value, targets: Value) -> Value | None:
        if None in targets.shape or targets.shape != predictions.shape:
            return None  # the product would broadcast a size of 1
        terms = self.logarithms(b, predictions.widened()) * targets.widened()
        return (-b.op("mean", b.op("sum", terms, axis=[1]))).cast(targets.dtype)


@operator("nn.cross_entropy")
class CrossEntropy(Entropy):
    """-sum(log(predictions) * targets) / N, for two matrices of N rows."""

    def logarithms(self, b: Builder, predictions: Value) -> Value:
        return b.op("log", predictions)


@operator("nn.cross_entropy_with_logits")
class CrossEntropyWithLogits(Entropy):
    """`nn.cross_entropy` of predictions that are logarithms already. It applies no softmax."""


@operator("nn.nll_loss")
class NllLoss(Op):
    """-predictions[n, t, ...] * weights[t] for each target t, and 0 where t is `ignore_index`.

    Predictions are (N, C, ...) with targets (N, ...), or (C) with a scalar. "mean" divides the sum
    by that of the weights taken. Any other target outside 0 to C - 1 is an error.
    """

    reduction: Literal["mean", "sum", "none"] = "mean"
    ignore_index: int = printed(-100)

    fusion = Fusion.OUT
    precision = Precision.NEVER

    def infer(
        self, predictions: TensorType, targets: TensorType, weights: TensorType
    ) -> TensorType:
        rules.require_float("predictions", predictions)
        rules.require_min_rank("predictions", predictions, 1)
        rules.require_integer("targets", targets)
        rules.require_same_dtype("weights", weights, predictions)
        others = list(predictions.shape)
        rules.same_shape("weights", weights.shape, [others.pop(predictions.rank > 1)])
        shape = rules.same_shape("targets", targets.shape, others)
        return predictions.with_shape(shape if self.reduction == "none" else ())

    def decompose(
        self, b: Builder, predictions: Value, targets: Value, weights: Value
    ) -> Value | None:
        axis = int(predictions.rank > 1)
        if not (is_number(classes := predictions.shape[axis]) and weights.type.is_static):
            return None
        targets = targets.cast(DType.INT64)
        counts = b.op("not_equal", targets, self.ignore_index)
        # `gather` refuses what is past the end, but would count a negative target from there.
        classes_of = b.op("where", targets < 0, targets - classes, targets)
        places = b.op("expand_dims", b.op("where", counts, classes_of, 0), axis=axis)
        picked = b.op("gather", predictions, places, axis=axis).widened()
        taken = b.op("take", weights, places, axis=0).widened()
        terms, shares = (
            b.op("where", counts, b.op("squeeze", x, axis=[axis]), 0)
            for x in (-picked * taken, taken)
        )
        if self.reduction != "none":
            terms = b.op("sum", terms)
        if self.reduction == "mean":
            terms = terms / b.op("sum", shares)
        return terms.cast(predictions.dtype)
