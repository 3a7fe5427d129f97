"""ONNX Runtime's `MatMulNBits`."""

import numpy as np
import pytest

import relaylite
from tests.onnx.models import assert_imports, microsoft, reference, refusals
from tests.support import assert_same


def product(bits=4, block=32, depth=96, zeros=None, dtype="float32", flat=False, **attributes):
    random, units, blocks = np.random.default_rng(bits), 200, -(-depth // block)
    scales = random.uniform(-1, 1, (units, blocks)).astype(dtype)
    given = {
        "packed": random.integers(0, 256, (units, -(-blocks * bits // 8)), "uint8"),
        "real": random.uniform(0, 1 << bits, scales.shape).astype(dtype),
    }.get(zeros)
    inputs = [
        random.standard_normal((2, 3, depth)).astype(dtype),
        random.integers(0, 256, (units, blocks, block * bits // 8), "uint8"),
        *(x.ravel() if flat and x is not None else x for x in (scales, given)),
        attributes.pop("groups", None),
        random.standard_normal(units).astype(dtype),
    ]
    sizes = {"K": depth, "N": units, "bits": bits, "block_size": block}
    return microsoft(
        "MatMulNBits", inputs, constant=range(1, 6), open_axes=[1], **sizes, **attributes
    )


@pytest.mark.parametrize("level", [0, 1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"zeros": "packed", "flat": True},
        {"zeros": "real", "block": 16},
        {"zeros": "packed", "depth": 150, "block": 64},
        {"zeros": "packed", "bits": 8},
        {"zeros": "packed", "bits": 2},
        {"bits": 8, "block": 128},
        {"groups": np.arange(96, dtype="int32") // 32},
        {"dtype": "float16"},
    ],
)
def test_it_agrees_with_onnx_runtime(options, level):
    assert_imports(*product(**options), level=level, tolerance=2e-3 if "dtype" in options else 1e-5)


@pytest.mark.parametrize("options", [{}, {"zeros": "packed", "depth": 150}, {"dtype": "float16"}])
def test_accuracy_level_4_rounds_the_data_as_onnx_runtime_does(options):
    model, arguments = product(accuracy_level=4, **options)
    assert_imports(model, arguments, level=2, tolerance=1e-2 if "dtype" in options else 1e-5)


def test_it_is_exported_in_the_standard_operators():
    model, arguments = product(zeros="packed", depth=150)
    exported = relaylite.to_onnx(relaylite.from_onnx(model))
    assert_same(reference(exported, arguments), reference(model, arguments), 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": np.arange(96, dtype="int32") % 3}, "g_idx: only blocks of consecutive"),
        ({"bits": 3}, "bits: expected 2 or 4 or 8, found 3"),
        ({"block": 24}, "a block_size of 16, 32, 64"),
        ({"weight_prepacked": 1}, "weight_prepacked: expected 0"),
    ],
)
def test_refusals(options, message):
    [found] = refusals(product(**options)[0])
    assert message in found
