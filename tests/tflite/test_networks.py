"""Whole networks: their results, their kernels, open sizes, and export."""

import numpy as np
import pytest

import relaylite
from tests.cli.harness import succeed
from tests.support import assert_same
from tests.tflite.models import (
    LEVELS,
    Tensor,
    assert_imports,
    check,
    constant,
    drawn,
    imported,
    in_litert,
    in_micro,
    ints,
    slow,
)
from tests.tflite.networks import Network, mobilenet, transformer, unet

NETWORKS = [mobilenet, unet, transformer]


@pytest.mark.parametrize("level", [0, slow(1), slow(2)])
@pytest.mark.parametrize("numbers", [slow("float32"), "int8 per channel"])
@pytest.mark.parametrize("network", [mobilenet, slow(unet), slow(transformer)])
def test_network(network, numbers, level):
    model = network(numbers)
    expected = in_micro(model, model.arguments())
    assert len(np.unique(expected[0])) > 10
    assert_imports(model, reference=lambda *_: expected, level=level)


@pytest.mark.slow
@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("network", [mobilenet, unet])
def test_network_in_uint8(network, level):
    check(network("uint8"), "uint8", level=level)


@pytest.mark.slow
@pytest.mark.usefixtures("c_compiler")
@pytest.mark.parametrize("network", NETWORKS)
def test_an_int8_network_needs_no_array_code(network, tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(network("int8 per channel").content())
    plan = succeed("emit", path, "--target", "plan").out
    assert "rl_integer" in plan
    assert "array code" not in plan


@pytest.mark.slow
@pytest.mark.parametrize("numbers", ["float32", "int8 per channel"])
@pytest.mark.parametrize("network", NETWORKS)
def test_export(network, numbers):
    runtime, model = pytest.importorskip("onnxruntime"), network(numbers)
    exported = relaylite.to_onnx(imported(model.content()))
    session = runtime.InferenceSession(exported.SerializeToString())
    [found] = session.run(None, {session.get_inputs()[0].name: model.arguments()[0]})
    assert_same(found, in_micro(model, model.arguments())[0], 1e-5)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("numbers", [slow("float32"), "int8 per channel"])
def test_open_sizes(numbers, level):
    """As Keras writes it, the size of a transposed convolution's result comes from its input's."""
    n = Network(numbers)
    (data := n.input(1, 8, 8, 3)).extra = {"shapeSignature": [-1, -1, -1, 3]}
    x = n.conv(data, (8, 3, 3, 3), stride_h=2, stride_w=2)
    shape = n.add("SHAPE", [x], Tensor((4,), "int32"), "Shape", out_type=2)

    def size(axis, factor):
        inputs, scalar = [shape, ints(axis), ints(axis + 1), ints(1)], Tensor((), "int32")
        n.add("STRIDED_SLICE", inputs, scalar, "StridedSlice", shrink_axis_mask=1)
        return n.add("MUL", [scalar, constant(factor, "int32")], Tensor((), "int32"), "Mul")

    sizes = [size(0, 1), size(1, 2), size(2, 2), constant(4, "int32")]
    target = n.add("PACK", sizes, Tensor((4,), "int32"), "Pack", values_count=4)
    weight, bias = n.weights(x, (4, 3, 3, 8))
    x = n.then("TRANSPOSE_CONV", [target, weight, x, bias], "TransposeConv", stride_h=2, stride_w=2)
    n.move("SLICE", [x, ints(0, 1, 0, 1), ints(-1, -1, 2, 2)])
    calls = [[drawn(n.random, (*given, 3), data.dtype)] for given in [(1, 8, 8), (2, 5, 11)]]
    assert_imports(n, *calls, reference=in_litert, level=level)


def test_a_batch_that_alone_is_open_keeps_its_stored_size():
    model = mobilenet("float32")
    model.inputs[0].extra = {"shapeSignature": [-1, 16, 16, 3]}
    assert "Tensor[(2, 16, 16, 3), float32]" in relaylite.to_text(imported(model.content()))
