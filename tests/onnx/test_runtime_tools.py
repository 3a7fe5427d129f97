"""Whole models as ONNX Runtime's tools write them, and the kernels that they reach at -O2."""

from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import relaylite
from relaylite.planning.steps import Launch
from relaylite.targets.cpu import fields
from tests.onnx.models import holding, ints, onnx, onnxruntime, reference
from tests.onnx.test_nibbles import product
from tests.planning.support import assert_all_in_c, plans_of, steps_of
from tests.support import assert_same, normal

quantization = pytest.importorskip("onnxruntime.quantization")
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("c_compiler")]


def weights(**shapes):
    drawn = enumerate(shapes.items())
    return {name: normal(*shape, seed=seed) / 4 for seed, (name, shape) in drawn}


def convolutional():
    text = """g (float[n, 3, 12, 12] x) => (float[n, 10] y) {
      c1 = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  r1 = Relu(c1)
      c2 = Conv<pads = [1, 1, 1, 1]>(r1, w2)  r2 = LeakyRelu<alpha = 0.1>(c2)  sum = Add(r1, r2)
      mean = GlobalAveragePool(sum)  gate = Sigmoid(mean)  gated = Mul(sum, gate)
      both = Concat<axis = 1>(gated, r1)
      pooled = AveragePool<kernel_shape = [3, 3], strides = [3, 3]>(both)  flat = Flatten(pooled)
      scores = Gemm<transB = 1>(flat, w3, b3)  r3 = Relu(scores)  y = Softmax(r3) }"""
    drawn = weights(w1=(8, 3, 3, 3), b1=(8,), w2=(8, 8, 3, 3), w3=(10, 256), b3=(10,))
    return holding(text, **{**drawn, "w3": drawn["w3"] / 8}), {"x": normal(2, 3, 12, 12)}


def encoder():
    text = """g (float[b, s, 32] x) => (float[b, s, 32] y)
      <int64[4] split = {0, 0, 4, 8}, int64[3] merge = {0, 0, 32}, float root = {2.828427}> {
      q0 = MatMul(x, wq)  q1 = Reshape(q0, split)  q = Transpose<perm = [0, 2, 1, 3]>(q1)
      k0 = MatMul(x, wk)  k1 = Reshape(k0, split)  k = Transpose<perm = [0, 2, 3, 1]>(k1)
      v0 = MatMul(x, wv)  v1 = Reshape(v0, split)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
      s0 = MatMul(q, k)  s1 = Div(s0, root)  p = Softmax(s1)  m0 = MatMul(p, v)
      m1 = Transpose<perm = [0, 2, 1, 3]>(m0)  m = Reshape(m1, merge)
      skip = Add(m, x)  n = LayerNormalization(skip, gamma, beta)
      u0 = MatMul(n, up)  u1 = Add(u0, bias)  u = Gelu(u1)
      d0 = MatMul(u, down)  gate = Sigmoid(d0)  y = Mul(d0, gate) }"""
    square, vector = (32, 32), (32,)
    drawn = weights(wq=square, wk=square, wv=square, up=square, down=square)
    drawn |= weights(gamma=vector, beta=vector, bias=vector)
    return holding(text, **drawn), {"x": normal(2, 5, 32)}


def optimized(model, path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.optimized_model_filepath = 1, str(path)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(model.SerializeToString(), options)


def kernels_for(model, *calls, tolerance=1e-5):
    executable = relaylite.compile(relaylite.from_onnx(model), opt_level=2)
    for arguments in calls:
        assert_same(executable(arguments), reference(model, arguments), tolerance)
    assert_all_in_c(executable)
    launches = Counter(step.kernel for step in steps_of(executable, Launch))
    return Counter({name: n // len(plans_of(executable)) for name, n in launches.items()})


def loaded(path, *kinds):
    model = onnx.load(path)
    assert {node.op_type for node in model.graph.node} >= set(kinds)
    return model


def test_an_optimized_cnn(tmp_path):
    model, feed = convolutional()
    optimized(model, path := tmp_path / "m.onnx")
    kernels_for(loaded(path, "FusedConv", "FusedGemm"), feed)


def test_an_optimized_encoder(tmp_path):
    model, feed = encoder()
    optimized(model, path := tmp_path / "m.onnx")
    assert kernels_for(loaded(path, "FusedMatMul", "QuickGelu"), feed)["rl_attention"] == 1


def test_an_encoder_quantized_dynamically_and_then_optimized(tmp_path):
    model, feed = encoder()
    quantization.quantize_dynamic(model, path := tmp_path / "m.onnx", reduce_range=True)
    optimized(onnx.load(path), path)
    model = loaded(path, "DynamicQuantizeMatMul", "MatMulIntegerToFloat")
    kernels = kernels_for(model, feed, tolerance=0.02)
    assert (kernels["rl_integer_product"], kernels["rl_product"]) == (5, 0)


def test_a_cnn_quantized_into_operators(tmp_path):
    model, feed = convolutional()
    quantization.quantize_static(
        model,
        path := tmp_path / "m.onnx",
        SimpleNamespace(get_next=partial(next, iter([feed]), None)),
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )
    kinds = "Add Mul Sigmoid LeakyRelu AveragePool GlobalAveragePool Concat Softmax"
    model = loaded(path, "QGemm", *[f"QLinear{kind}" for kind in kinds.split()])
    kernels = kernels_for(model, feed, tolerance=0.02)
    assert (kernels["rl_integer_product"], kernels["rl_product"]) == (3, 0)


DECODER = """
g (int64[b, s] ids, int64[b, t] mask, float[b, 2, p, 16] old_k, float[b, 2, p, 16] old_v)
  => (y, new_k, new_v) <int64[1] axes = {1}, int64 one = {1}> {
  count = ReduceSum(mask, axes)  last = Sub(count, one)  seqlens = Cast<to = 6>(last)
  shape = Shape(mask)  length = Gather(shape, one)  total = Cast<to = 6>(length)
  x = Gather(table, ids)  n = SimplifiedLayerNormalization(x, gamma)  qkv = MatMul(n, packed)
  a, new_k, new_v = com.microsoft.GroupQueryAttention
    <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
    (qkv, "", "", old_k, old_v, seqlens, total, cos, sin)
  o = MatMul(a, out)
  m, "", "", sum = com.microsoft.SkipSimplifiedLayerNormalization(x, o, gamma)
  y = Add(m, sum) }"""


def test_a_decoder_in_the_form_of_the_model_builder():
    drawn = weights(table=(9, 64), gamma=(64,), packed=(64, 128), out=(64, 64))
    model = holding(DECODER, **drawn, cos=np.cos(normal(16, 8)), sin=np.sin(normal(16, 8)))
    ids, mask, cache = (
        ints([1, 2, 3], [4, 5, 0]),
        ints([1, 1, 1], [1, 1, 0]),
        normal(2, 2, 2, 0, 16),
    )
    calls = []
    for token in range(4):
        calls.append({"ids": ids, "mask": mask, "old_k": cache[0], "old_v": cache[1]})
        _, *cache = reference(model, calls[-1])
        ids, mask = ints([token], [8]), np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
    assert kernels_for(model, *calls)["rl_attention"] == 1


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_product_keeps_weights_of_4_bits(dtype):
    model, feed = product(dtype), {"x": normal(2, 512)}
    executable = relaylite.compile(relaylite.from_onnx(model), opt_level=2)
    assert_same(executable(feed), reference(model, feed), 1e-5)
    [launch] = steps_of(executable, Launch)
    assert launch.fields.format == fields.CODES_4
