"""Functions of each element, and arithmetic, on all that 8 bits can hold."""

from dataclasses import replace

import numpy as np
import pytest

import relaylite
from tests.tflite.models import (
    LEVELS,
    Tensor,
    activations,
    assert_imports,
    check,
    imported,
    in_litert,
    in_micro,
    one_node,
    slow,
)

# Micro has these for int8, and LiteRT those that it lacks. The rest are for floats alone.
IN_MICRO = ["ABS", "ELU", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "RELU", "RSQRT", "TANH"]
IN_LITERT = ["EXP", "GELU", "GELU by tanh", "LOG", "RELU_0_TO_1", "RELU_N1_TO_1", "SQRT"]
UNSIGNED = ["GELU", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "RELU", "RELU6", "RELU_N1_TO_1", "TANH"]
REAL = ["CEIL", "COS", "FLOOR", "NEG", "RELU6", "ROUND", "SIGN", "SIN", "SQUARE"]
OPTIONS = {
    "LEAKY_RELU": {"options": "LeakyRelu", "alpha": 0.38},
    "GELU": {"options": "Gelu", "approximate": False},
    "GELU by tanh": {"options": "Gelu", "approximate": True},
}
# For one function or another, each of these tells a ratio in float32 from one in float64.
SCALES = [(0.2, 0.24), (0.05822, 0.15187), (0.11, 0.1), (0.29, 0.24), (0.05, 0.02), (0.05, 0.1)]
SCALES += [(0.0313, 0.0165), (0.003, 0.004), (1.7, 0.9)]


def every(dtype):
    return np.arange(256).astype(dtype)


def function(kind, data, out):
    return one_node(kind.split()[0], [data], out, **OPTIONS.get(kind, {}))


@pytest.mark.parametrize("kind", IN_MICRO + IN_LITERT + REAL)
def test_function_of_floats(kind):
    x = np.arange(-40, 41, dtype="float32") / 4
    x = x[x > 0] if kind in ("LOG", "SQRT", "RSQRT") else x
    assert_imports(function(kind, Tensor(x.shape), Tensor()), [x], reference=in_litert)


@pytest.mark.parametrize("scales", [SCALES[:1], slow(SCALES[1:])])
@pytest.mark.parametrize(
    ("dtype", "kind"),
    [("int8", k) for k in IN_MICRO + IN_LITERT] + [slow("uint8", k) for k in UNSIGNED],
)
def test_function_of_8_bits(dtype, kind, scales):
    reference = in_micro if dtype == "int8" and kind in IN_MICRO else in_litert
    for scale, out_scale in scales:
        zero = -128 if "SQRT" in kind else -7
        scaling = {"TANH": (1 / 128, 0), "LOGISTIC": (1 / 256, -128)}.get(kind, (out_scale, zero))
        data, out = activations(dtype, (256,), scale, zero), activations(dtype, (), *scaling)
        assert_imports(function(kind, data, out), [every(dtype)], reference=reference)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "scaling"), [("TANH", (2**-7, 0)), ("LOGISTIC", (2**-8, -128))])
def test_fixed_point_over_many_scales(kind, scaling):
    for scale in np.geomspace(1e-4, 7, 30):
        tensors = activations("int8", (256,), scale, 9), activations("int8", (), *scaling)
        assert_imports(function(kind, *tensors), [every("int8")])


def test_a_function_of_8_bits_becomes_a_table():
    model = function("HARD_SWISH", activations("int8", (256,)), activations("int8"))
    module = imported(model.content())
    assert 'rounding="TFLITE"' in relaylite.to_text(module)
    assert "lower.lookup" in relaylite.to_text(relaylite.transform(module, "lower.arithmetic"))


@pytest.mark.parametrize("kind", ["RELU6", "TANH"])
def test_a_scale_that_micro_ignores_is_ignored_with_a_warning(kind):
    model = function(kind, activations("int8", (256,), 0.1), activations("int8", (), 0.03))
    with pytest.warns(UserWarning, match="as Micro does, not those it declares"):
        assert_imports(model, [every("int8")])


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantize_and_dequantize(dtype, level):
    """At each tie, and at the floats on either side of it."""
    ties = (np.arange(-300, 300, dtype="float32") + 0.5) * np.float32(0.047)
    x = np.concatenate([ties, np.nextafter(ties, 99), np.nextafter(ties, -99)])
    codes = activations(dtype, (256,), 0.047, 0 if dtype == "int16" else -7)
    check(one_node("DEQUANTIZE", [codes], Tensor()), dtype, [every(dtype)], tolerance=0)
    check(
        one_node("QUANTIZE", [Tensor(x.shape)], replace(codes, shape=())), dtype, [x], level=level
    )


@pytest.mark.parametrize(
    ("source", "target"),
    [("int8", "int8"), ("uint8", "int8"), ("int8", "uint8"), ("int16", "int8"), ("int8", "int32")],
)
def test_quantize_between_integers(source, target):
    for scale, out_scale in [(0.1, 0.1), (0.11, 0.1), (0.05, 0.3)]:
        data = activations(source, (256,), scale, 0 if source == "int16" else -7)
        out = activations(target, (256,), out_scale, 0 if target == "int32" else -7)
        assert_imports(one_node("QUANTIZE", [data], out), [every(source)])


@pytest.mark.parametrize(
    ("source", "target"),
    [("float32", "int32"), ("int64", "float32"), ("bool", "float32"), ("int32", "bool")],
)
def test_cast(source, target):
    model = one_node("CAST", [Tensor((30,), source)], Tensor((), target))
    assert_imports(model, reference=in_litert)


def test_cast_ignores_scales():
    assert_imports(one_node("CAST", [activations("uint8", (30,))], Tensor()), reference=in_litert)


COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
BINARY = ["DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "POW", "SQUARED_DIFFERENCE"]


def binary(kind, lhs, rhs, out):
    options = kind.title() if kind in ("ADD", "SUB", "MUL", "DIV") else None
    return one_node(kind, [lhs, rhs], Tensor((), "bool") if kind in COMPARISONS else out, options)


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [("float32", kind) for kind in ["PRELU", *BINARY, *COMPARISONS]]
    + [slow("int32", kind) for kind in BINARY + COMPARISONS],
)
def test_arithmetic_that_broadcasts(dtype, kind):
    x = np.arange(-9, 9).astype(dtype).reshape(2, 9, 1)
    x = x.repeat(3, -1) if kind == "PRELU" else x
    y = np.array([1, 2, 3] if kind == "POW" else [-4, 2, 3], dtype)
    model = binary(kind, Tensor(x.shape, dtype), Tensor(y.shape, dtype), Tensor((), dtype))
    assert_imports(model, [x, y], reference=in_litert)


def pairs(dtype, kind, scales, zeros=(0, 0, 0)):
    shapes = [(256, 256), (256, 256), ()]
    return binary(kind, *map(activations, [dtype] * 3, shapes, scales, zeros))


@pytest.mark.parametrize(("level", "dtype"), [(0, "int8"), slow(0, "uint8"), slow(2, "int8")])
@pytest.mark.parametrize(
    ("kind", "scales"),
    [
        # With these, a multiplier from float32 arithmetic gives other results.
        ("ADD", (0.29, 0.34, 0.22)),
        ("SUB", (0.11, 0.39, 0.26)),
        ("MUL", (0.35, 0.17, 0.22)),
        ("PRELU", (0.21, 0.37, 0.04)),
    ],
)
def test_multipliers_come_from_float64(kind, scales, dtype, level):
    check(pairs(dtype, kind, scales), dtype, np.meshgrid(every(dtype), every(dtype)), level=level)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("kind", ["PRELU", "SQUARED_DIFFERENCE", "MINIMUM", "LESS", "EQUAL"])
def test_every_pair_of_int8(kind, level):
    model = pairs("int8", kind, (0.07, 0.03, 0.11), (-7, 30, 3))
    assert_imports(model, np.meshgrid(every("int8"), every("int8")), level=level)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantized_division(dtype, level):
    """The runtimes' shifts overflow for quotients far below a step, so those are checked apart."""
    model, middle = pairs(dtype, "DIV", (0.12, 0.3, 0.08)), 128 * (dtype == "uint8")
    a, b = np.meshgrid(np.arange(-128, 128), np.arange(-128, 128))
    b, is_small = np.where(b == 0, 1, b), np.abs(a) < 33
    check(model, dtype, [(x + middle).astype(dtype) for x in (a + 66 * is_small, b)], level=level)
    executable = relaylite.compile(imported(model.content()), opt_level=0)
    found = executable(*[(x + middle).astype(dtype) for x in (a, b)]).astype(int) - middle
    assert np.abs(found - np.clip(5 * a / b, -128, 127)).max() < 0.501


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0.8, 0.48, 0.4, 0.16])
@pytest.mark.parametrize("activation", ["RELU6", "RELU_N1_TO_1"])
def test_the_bounds_of_a_fused_activation_at_ties(activation, scale):
    x = activations("int8", (256,), scale)
    model = one_node("ADD", [x, x], activations("int8", (), scale), "Add")
    model.nodes[0][4]["fused_activation_function"] = activation
    assert_imports(model, [every("int8")] * 2)


@pytest.mark.parametrize("numbers", ["float32", "int8"])
def test_add_n(numbers):
    terms = [activations(numbers, (40, 9))] * 3
    assert_imports(one_node("ADD_N", terms, activations(numbers, (40, 9), 0.11, 5)))


@pytest.mark.parametrize("kind", ["LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT"])
def test_logic(kind):
    inputs = [Tensor((5, 9), "bool"), Tensor((9,), "bool")][: 1 if "NOT" in kind else 2]
    assert_imports(one_node(kind, inputs, Tensor((), "bool")), reference=in_litert)


@pytest.mark.parametrize("numbers", ["float32", "int8"])
@pytest.mark.parametrize(
    ("kind", "shape"), [("SELECT", (6, 6)), ("SELECT", (6,)), ("SELECT_V2", (6,))]
)
def test_select(kind, shape, numbers):
    inputs = [Tensor(shape, "bool"), *[activations(numbers, (6, 6))] * 2]
    assert_imports(one_node(kind, inputs, activations(numbers)), reference=in_litert)
