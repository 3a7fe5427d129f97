"""Initializers of 4-bit integers."""

import numpy as np
import pytest

import relaylite
from tests.onnx.models import assert_imports, codes, holding, ints, onnx, reference, refusals
from tests.support import assert_same, normal

SIGNS = pytest.mark.parametrize("dtype", ["int8", "uint8"])


def nibbles(name, *shape, dtype="int8", raw=True):
    flat = np.append(codes(*shape, dtype=dtype, bits=4), 0).astype("uint8") & 15
    pairs = flat[:-1:2] | flat[1::2] << 4
    data = {"raw_data": pairs.tobytes()} if raw else {"int32_data": pairs.tolist()}
    kind = onnx.TensorProto.INT4 if dtype == "int8" else onnx.TensorProto.UINT4
    return onnx.TensorProto(name=name, dims=shape, data_type=kind, **data)


@SIGNS
@pytest.mark.parametrize(
    ("node", "shape", "raw"),
    [
        ("DequantizeLinear(w, s)", (), True),
        ("DequantizeLinear(w, s, z)", (), False),
        ("DequantizeLinear<axis = 0>(w, s, z)", (7,), True),
        ("com.microsoft.DequantizeLinear<axis = 1>(w, s, z)", (5,), False),
        ("DequantizeLinear<axis = 0, block_size = 3>(w, s, z)", (3, 5), True),
        ("DequantizeLinear<block_size = 2>(w, s)", (7, 3), False),
    ],
)
def test_dequantizing(node, shape, raw, dtype):
    tensors = nibbles("w", 7, 5, dtype=dtype, raw=raw), nibbles("z", *shape, dtype=dtype, raw=raw)
    assert_imports(holding(f"g () => (y) {{ y = {node} }}", *tensors, s=normal(*shape)), {})


@SIGNS
@pytest.mark.parametrize("zero", ["", ", z"])
def test_gathering(zero, dtype):
    node = f"com.microsoft.GatherBlockQuantized<block_size = 16>(w, i, s{zero})"
    tensors = nibbles("w", 5, 41, dtype=dtype), nibbles("z", 5, 3, dtype=dtype)
    model = holding(f"g (int64[n] i) => (y) {{ y = {node} }}", *tensors, s=normal(5, 3))
    assert_imports(model, {"i": ints(4, -2, 0)})


def product(dtype):
    return holding(
        """g (float[n, 512] x) => (y) {
          d = DequantizeLinear<axis = 0, block_size = 32>(w, s, z)  y = MatMul(x, d) }""",
        nibbles("w", 512, 301, dtype=dtype),
        nibbles("z", 16, 301, dtype=dtype),
        s=normal(16, 301),
    )


@pytest.mark.parametrize("external", [False, True])
def test_from_a_file(external, tmp_path):
    expected = reference(model := product("int8"), arguments := {"x": normal(2, 512)})
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=external)
    found = relaylite.compile(relaylite.from_onnx(path), opt_level=0)(arguments)
    assert_same(found, expected, 1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2] x) => (y) { y = QuantizeLinear(x, s, w) }",
        "g (float[2] x) => (y) { y = CastLike(x, w) }",
        "g () => (y) { y = Identity(w) }",
        "g () => (y) { y = Cast<to = 1>(w) }",
        "g () => (y) { y = DequantizeLinear(w, w) }",
        "g () => (w) { }",
    ],
)
def test_any_other_use_is_refused(text):
    [found] = refusals(holding(text, nibbles("w"), s=normal()))
    assert "the initializer 'w': 4-bit integers can only be dequantized" in found


@pytest.mark.parametrize("node", ["QuantizeLinear<output_dtype = 22>(x, x)", "Cast<to = 22>(x)"])
def test_nothing_gives_4_bits(node):
    [found] = refusals(holding(f"g (float x) => (y) {{ y = {node} }}"))
    assert "the dtype int4 is not supported" in found


@pytest.mark.parametrize("raw", [False, True])
def test_too_few_bytes(raw):
    (tensor := nibbles("w", 4, raw=raw)).dims[0] = 5
    [found] = refusals(holding("g (float s) => (y) { y = DequantizeLinear(w, s) }", tensor))
    assert "its data is damaged" in found
