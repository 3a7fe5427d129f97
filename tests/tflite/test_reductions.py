"""Operators that fold or normalize along axes."""

import numpy as np
import pytest

from tests.tflite.models import (
    LEVELS,
    Tensor,
    activations,
    assert_imports,
    check,
    constant,
    drawn,
    in_litert,
    in_usual_litert,
    ints,
    one_node,
    slow,
)

NUMBERS = [("float32", 0), ("int8", 0), slow("uint8", 0), slow("int8", 2)]


@pytest.mark.parametrize(("numbers", "level"), NUMBERS)
@pytest.mark.parametrize(
    ("kind", "scale", "axes", "keeps"),
    [
        ("MEAN", 0.047, [1, 2], True),
        ("MEAN", 0.011, [2, 1, -2], False),
        slow("MEAN", 0.09, [-3], False),
        ("SUM", 0.21, [1], True),
        ("REDUCE_MAX", 0.047, [0, -2], False),
        ("REDUCE_MIN", 0.047, [1], True),
    ],
)
def test_reduction(kind, scale, axes, keeps, numbers, level):
    inputs = [activations(numbers, (2, 3, 7, 300)), ints(*axes)]
    model = one_node(kind, inputs, activations(numbers, (), scale), "Reducer", keep_dims=keeps)
    check(model, numbers, level=level)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("REDUCE_PROD", "float32"), ("REDUCE_ANY", "bool"), ("REDUCE_ALL", "bool"), ("MEAN", "int32")],
)
@pytest.mark.parametrize("axes", [[-1], []])
def test_reduction_without_scales(kind, dtype, axes):
    model = one_node(kind, [Tensor((20, 3), dtype), ints(*axes)], Tensor((), dtype), "Reducer")
    assert_imports(model, reference=in_litert)


@pytest.mark.parametrize(("numbers", "dtype"), [("float32", "int64"), ("int8", "int32")])
@pytest.mark.parametrize("kind", ["ARG_MAX", "ARG_MIN"])
def test_position(kind, numbers, dtype):
    inputs, options = [activations(numbers, (9, 400, 2)), ints(-2)], kind.title().replace("_", "")
    number = {"int32": 2, "int64": 4}[dtype]
    model = one_node(kind, inputs, Tensor((), dtype), options, output_type=number)
    assert_imports(model, reference=in_litert)


@pytest.mark.parametrize(("numbers", "level"), NUMBERS)
def test_top_k(numbers, level):
    inputs = [activations(numbers, (9, 400)), constant(5, "int32")]
    model = one_node("TOPK_V2", inputs, [activations(numbers), Tensor((), "int32")])
    assert_imports(model, reference=in_litert, level=level)


@pytest.mark.parametrize("numbers", ["float32", "int8"])
@pytest.mark.parametrize(("exclusive", "reverse"), [(False, False), (True, True)])
def test_cumsum(numbers, exclusive, reverse):
    inputs = [activations(numbers, (90, 5, 2)), constant(1, "int32")]
    fields = {"exclusive": exclusive, "reverse": reverse}
    model = one_node("CUMSUM", inputs, activations(numbers, (), 0.13), "Cumsum", **fields)
    # LiteRT would give the result its shape, but has no kernel for int8.
    model.outputs[0].shape = inputs[0].shape
    assert_imports(model)


@pytest.mark.parametrize(("numbers", "level"), NUMBERS)
@pytest.mark.parametrize("length", [slow(2), 128])
def test_l2_normalization(length, numbers, level):
    random = np.random.default_rng(0)
    rows = drawn(random, (400, length), "int8") >> random.integers(0, 8, (400, 1))
    data, out = activations(numbers, rows.shape, 0.1, 0), activations(numbers, (), 1 / 128, 0)
    x = (rows + 128 * (numbers == "uint8")).astype(numbers)
    check(one_node("L2_NORMALIZATION", [data], out, "L2Norm"), numbers, [x], level=level)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("radius", [2, 20])
def test_local_response_normalization(radius, level):
    fields = {"radius": radius, "bias": 1.5, "alpha": 0.3, "beta": 0.6}
    tensors = [Tensor((1, 2, 3, 9))], Tensor()
    model = one_node(
        "LOCAL_RESPONSE_NORMALIZATION", *tensors, "LocalResponseNormalization", **fields
    )
    # The window of LiteRT's reference kernel lacks its last element.
    assert_imports(model, reference=in_usual_litert, level=level)


@pytest.mark.parametrize(("numbers", "level"), NUMBERS)
@pytest.mark.parametrize(
    ("shape", "scale"), [((9000, 5), 0.05), slow((3, 400), 0.004), slow((99, 2), 3)]
)
def test_softmax(shape, scale, numbers, level):
    """Floats would be a step away in a few of these rows."""
    tensors = [activations(numbers, shape, scale)], activations(numbers, (), 1 / 256, -128)
    check(one_node("SOFTMAX", *tensors, "Softmax", beta=0.7), numbers, level=level)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("kind", "numbers", "out"),
    [
        ("LOG_SOFTMAX", "float32", Tensor()),
        ("LOG_SOFTMAX", "int8", activations("int8", (), 1 / 16, 127)),
        ("LOG_SOFTMAX", "uint8", activations("uint8", (), 1 / 16, 127)),
        ("SOFTMAX", "int8", activations("int16", (), 2**-16, -(2**15))),
    ],
)
def test_other_kinds_of_softmax_are_within_a_step(kind, numbers, out, level):
    options = {"options": "Softmax", "beta": 1.0} if kind == "SOFTMAX" else {}
    model = one_node(kind, [activations(numbers, (50, 12), 0.1)], out, **options)
    check(model, numbers, level=level, steps=1)
