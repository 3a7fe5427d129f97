"""What ONNX Runtime's own quantizers write runs on the integer kernels."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import relaylite
from relaylite.planning.steps import Launch
from tests.onnx.models import onnx, reference
from tests.planning.support import assert_all_in_c, steps_of
from tests.support import assert_same, function_of, normal

quantization = pytest.importorskip("onnxruntime.quantization")
pytestmark = pytest.mark.usefixtures("c_compiler")

FEED = {"x": normal(2, 3, 12, 12)}
WEIGHTS = {"a": normal(8, 3, 3, 3), "b": normal(8, 1, 3, 3), "c": normal(288, 10)}
NETWORK = """
  %0 = nn.max_pool2d(nn.conv2d(%x, %a, padding=[1, 1]), pool_size=[2, 2], strides=[2, 2]);
  nn.matmul(reshape(nn.conv2d(%0, %b, padding=[1, 1], groups=8), newshape=[2, 288]), %c)"""


def static(model, path, **options):
    reader = SimpleNamespace(get_next=partial(next, iter([FEED]), None))
    quantization.quantize_static(model, path, reader, per_channel=True, **options)


TYPES, FORMATS = quantization.QuantType, quantization.QuantFormat
QUANTIZERS = {
    "chains of int8": static,
    "chains of uint8": partial(static, activation_type=TYPES.QUInt8, weight_type=TYPES.QUInt8),
    "QLinear": partial(
        static, quant_format=FORMATS.QOperator, activation_type=TYPES.QUInt8, reduce_range=True
    ),
    "dynamic": partial(quantization.quantize_dynamic, weight_type=TYPES.QUInt8),
}


@pytest.mark.parametrize("name", QUANTIZERS)
def test_no_product_is_left_in_floats(name, tmp_path):
    module = relaylite.parse(function_of(NETWORK, **FEED, **WEIGHTS))
    model, path = (
        relaylite.to_onnx(relaylite.transform(module, "", params=WEIGHTS)),
        tmp_path / "m.onnx",
    )
    QUANTIZERS[name](model, path)
    fast, plain = (relaylite.compile(relaylite.from_onnx(path), opt_level=n) for n in (2, 0))
    assert_same(fast(FEED), plain(FEED), 0.02 if name.startswith("chains") else 0)
    assert_same(fast(FEED), reference(onnx.load(path), FEED), 0.02)
    assert_all_in_c(fast)
    kernels = [step.kernel for step in steps_of(fast, Launch)]
    assert (kernels.count("rl_integer_product"), kernels.count("rl_product")) == (2, 0)
    assert "rl_integer_window" in kernels
    assert np.ptp(fast(FEED)) > 10
