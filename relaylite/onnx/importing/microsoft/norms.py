"""Layer norms with the sums that come before them."""

from typing import Literal

from relaylite.importing import shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Node
from relaylite.importing.shaping import element
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.microsoft.checks import required
from relaylite.onnx.importing.norms import rms_norm
from relaylite.onnx.importing.quantized import dequantize
from relaylite.onnx.importing.rules import imports

_EPSILON = 9.999999960041972e-13  # 1e-12, as an attribute holds it


def _layer_norm(b: Builder, x: Value, gamma: Value, beta: Value | None, epsilon: float) -> Value:
    return b.op("nn.layer_norm", x, gamma, beta or gamma, epsilon=epsilon, center=beta is not None)


def _skipped(b: Builder, data: Value, skip: Value, bias: Value | None, node: Node) -> Value:
    """The bias comes first, where the product before it can take it in."""
    if any(node.used[1:3]):
        raise Refusal(f"its output {node.used.index(True, 1)} is not supported")
    return (data + bias if bias else data) + skip


@imports("com.microsoft.SkipLayerNormalization", wide=True)
def _skip_layer_norm(
    b: Builder,
    data: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    node: Node,
    epsilon: float = _EPSILON,
) -> tuple[Value, ...]:
    """The sum is the fourth output, and fills the places of the two that nothing reads."""
    total = _skipped(b, data, skip, bias, node)
    return _layer_norm(b, total, gamma, beta, epsilon), *[total] * 3


@imports("com.microsoft.SkipSimplifiedLayerNormalization", wide=True)
def _skip_rms_norm(
    b: Builder,
    data: Value,
    skip: Value,
    gamma: Value,
    bias: Value | None = None,
    *,
    node: Node,
    epsilon: float = _EPSILON,
) -> tuple[Value, ...]:
    total = _skipped(b, data, skip, bias, node)
    return rms_norm(b, total, gamma, epsilon=epsilon), *[total] * 3


@imports("com.microsoft.EmbedLayerNormalization")
def _embed_layer_norm(
    b: Builder,
    input_ids: Value,
    segment_ids: Value | None = None,
    word_embedding: Value | None = None,
    position_embedding: Value | None = None,
    segment_embedding: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: Literal[0, 1] = 1,  # only for shape inference
) -> tuple[Value, ...]:
    """The second output counts the ones in each row of the mask, and is 0 if there is none."""
    words, places, gamma, beta = required(
        word_embedding=word_embedding, position_embedding=position_embedding, gamma=gamma, beta=beta
    )
    positions = position_ids or shaping.counting(b, b.size(input_ids, 1))
    total = element(b, words, input_ids).widened() + element(b, places, positions).widened()
    if segment_ids or segment_embedding:
        table, ids = required(segment_embedding=segment_embedding, segment_ids=segment_ids)
        total += element(b, table, ids).widened()
    result = _layer_norm(b, total, gamma.widened(), beta.widened(), epsilon)
    ones = b.op("equal", mask, 1) if mask else b.op("zeros_like", input_ids)
    counts = b.op("sum", ones.cast(DType.INT32), axis=[1])
    return result.cast(words.dtype), counts, total.cast(words.dtype)


@imports("com.microsoft.QEmbedLayerNormalization")
def _quantized_embed_layer_norm(
    b: Builder,
    input_ids: Value,
    segment_ids: Value | None = None,
    word_embedding: Value | None = None,
    position_embedding: Value | None = None,
    segment_embedding: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    word_scale: Value | None = None,
    position_scale: Value | None = None,
    segment_scale: Value | None = None,
    gamma_scale: Value | None = None,
    beta_scale: Value | None = None,
    word_zero: Value | None = None,
    position_zero: Value | None = None,
    segment_zero: Value | None = None,
    gamma_zero: Value | None = None,
    beta_zero: Value | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: Literal[0, 1] = 1,
) -> tuple[Value, ...]:
    def real(codes: Value | None, scale: Value | None, zero: Value | None) -> Value | None:
        return codes and dequantize(b, codes, *required(scale=scale, zero=zero))

    tables = (
        real(word_embedding, word_scale, word_zero),
        real(position_embedding, position_scale, position_zero),
        real(segment_embedding, segment_scale, segment_zero),
        real(gamma, gamma_scale, gamma_zero),
        real(beta, beta_scale, beta_zero),
    )
    return _embed_layer_norm(b, input_ids, segment_ids, *tables, mask, epsilon=epsilon)[:2]
