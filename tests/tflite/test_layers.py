"""Convolutions, dense layers, pools and sums, in every kind of number."""

import numpy as np
import pytest

from tests.tflite.models import (
    LEVELS,
    NUMBERS,
    activations,
    assert_imports,
    check,
    in_litert,
    in_micro,
    layer_tensors,
    one_node,
)

WINDOWS = [
    {"padding": "SAME", "stride_h": 1, "stride_w": 1, "fused_activation_function": "RELU6"},
    {"padding": "SAME", "stride_h": 2, "stride_w": 3, "fused_activation_function": "RELU"},
    {"padding": "VALID", "stride_h": 2, "stride_w": 1, "fused_activation_function": "NONE"},
]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("numbers", NUMBERS)
class TestLayers:
    @pytest.mark.parametrize("window", [*WINDOWS, WINDOWS[0] | {"dilation_h_factor": 2}])
    @pytest.mark.parametrize("inputs", [6, 3])
    def test_conv(self, numbers, level, window, inputs):
        tensors = layer_tensors(numbers, (2, 12, 11, 6), (20, 3, 4, inputs))
        check(one_node("CONV_2D", *tensors, "Conv2D", **window), numbers, level=level)

    @pytest.mark.parametrize("window", [*WINDOWS, WINDOWS[0] | {"dilation_w_factor": 2}])
    @pytest.mark.parametrize(("channels", "multiplier"), [(20, 1), (3, 2), (1, 8)])
    def test_depthwise(self, numbers, level, window, channels, multiplier):
        tensors = layer_tensors(numbers, (1, 12, 11, channels), (1, 3, 3, channels * multiplier), 3)
        fields = window | {"depth_multiplier": multiplier}
        model = one_node("DEPTHWISE_CONV_2D", *tensors, "DepthwiseConv2D", **fields)
        check(model, numbers, level=level)

    @pytest.mark.parametrize(("keeps", "has_bias"), [(False, True), (True, False)])
    def test_fully_connected(self, numbers, level, keeps, has_bias):
        (data, weight, bias), out = layer_tensors(numbers, (3, 50, 24), (40, 24))
        fields = {"keep_num_dims": keeps, "fused_activation_function": "RELU_N1_TO_1"}
        inputs = [data, weight, bias if has_bias else None]
        check(
            one_node("FULLY_CONNECTED", inputs, out, "FullyConnected", **fields),
            numbers,
            level=level,
        )


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("numbers", ["float32", "int8", "uint8"])
class TestWithoutWeights:
    @pytest.mark.parametrize("window", WINDOWS)
    @pytest.mark.parametrize("kind", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
    def test_pool(self, numbers, level, kind, window):
        tensors = [activations(numbers, (2, 9, 10, 20))], activations(numbers)
        model = one_node(kind, *tensors, "Pool2D", filter_height=3, filter_width=2, **window)
        check(model, numbers, level=level)

    @pytest.mark.parametrize("scales", [(0.047, 0.113, 0.09), (0.02, 0.02, 0.031), (3, 1e-4, 2.5)])
    @pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
    def test_every_pair_of_values(self, numbers, level, kind, scales):
        lhs, rhs, out = map(activations, [numbers] * 3, [(256, 1), (256,), ()], scales, (-7, 90, 3))
        model = one_node(kind, [lhs, rhs], out, kind.title(), fused_activation_function="NONE")
        values = np.arange(256).astype(numbers)
        reference = in_litert if numbers == "uint8" else in_micro
        assert_imports(model, [values[:, None], values], reference=reference, level=level)
