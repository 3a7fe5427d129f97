"""Small networks of the usual kinds, in floats or in 8 bits."""

import numpy as np

from tests.tflite.models import Model, activations, constant, drawn, ints, layer_tensors

SAME = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
FIXED_SCALES = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0)}


class Network(Model):
    """Scales are chosen so that values neither die out nor mostly saturate."""

    def __init__(self, numbers):
        super().__init__()
        self.numbers, self.random = numbers, np.random.default_rng(0)

    def input(self, *shape):
        return activations(self.numbers, shape)

    def then(self, kind, inputs, options=None, scale=None, **fields):
        scaling = FIXED_SCALES.get(kind) or (scale or self.random.uniform(0.04, 0.06), -7)
        return self.add(kind, inputs, activations(self.numbers, (), *scaling), options, **fields)

    def move(self, kind, inputs, options=None, **fields):
        out = activations(self.numbers)
        out.scale, out.zero = inputs[0].scale, inputs[0].zero
        return self.add(kind, inputs, out, options, **fields)

    def weights(self, data, shape, axis=0):
        (_, weight, bias), _ = layer_tensors(self.numbers, (), shape, axis)
        gain = np.float32(np.sqrt(shape[axis] / weight.data.size))
        weight.data = drawn(self.random, shape, weight.dtype)
        if weight.scale is None:
            weight.data *= gain
        else:
            weight.scale = weight.scale * gain * 2
            bias.scale = weight.scale * np.float32(data.scale)
        return [weight, bias]

    def conv(self, x, shape, activation="NONE", **window):
        fields = SAME | window | {"fused_activation_function": activation}
        return self.then("CONV_2D", [x, *self.weights(x, shape)], "Conv2D", **fields)

    def dense(self, x, *shape):
        inputs = [x, *self.weights(x, shape)]
        return self.then("FULLY_CONNECTED", inputs, "FullyConnected", keep_num_dims=True)

    def mean(self, x, *axes):
        return self.then("MEAN", [x, ints(*axes)], "Reducer", keep_dims=True)


def mobilenet(numbers):
    """A block of version 3, with squeeze and excite."""
    n = Network(numbers)
    padded = n.move("PAD", [n.input(2, 16, 16, 3), ints([0, 0], [0, 1], [0, 1], [0, 0])])
    stem = n.conv(padded, (16, 3, 3, 3), padding="VALID", stride_h=2, stride_w=2)
    stem = n.then("HARD_SWISH", [stem])
    x = n.conv(stem, (48, 1, 1, 16), "RELU6")
    inputs = [x, *n.weights(x, (1, 5, 5, 48), 3)]
    x = n.then("DEPTHWISE_CONV_2D", inputs, "DepthwiseConv2D", depth_multiplier=1, **SAME)
    squeezed = n.conv(n.mean(x, 1, 2), (12, 1, 1, 48), "RELU")
    gate = n.then("LOGISTIC", [n.conv(squeezed, (48, 1, 1, 12))])
    x = n.then("ADD", [n.conv(n.then("MUL", [x, gate], "Mul"), (16, 1, 1, 48)), stem], "Add")
    n.dense(n.move("RESHAPE", [n.mean(x, 1, 2), ints(-1, 16)]), 10, 16)
    return n


def unet(numbers):
    n = Network(numbers)
    halving = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
    skip = n.conv(n.input(1, 12, 12, 3), (8, 3, 3, 3), "RELU")
    x = n.conv(n.move("MAX_POOL_2D", [skip], "Pool2D", **halving), (16, 3, 3, 8))
    x = n.then("LEAKY_RELU", [x], "LeakyRelu", alpha=0.2)
    weight, bias = n.weights(x, (8, 3, 3, 16))
    inputs = [ints(1, 12, 12, 8), weight, x, bias]
    x = n.then("TRANSPOSE_CONV", inputs, "TransposeConv", skip.scale, stride_h=2, stride_w=2)
    x = n.conv(n.move("CONCATENATION", [x, skip], "Concatenation", axis=3), (4, 3, 3, 16))
    x = n.move("RESIZE_BILINEAR", [x, ints(24, 24)], "ResizeBilinear", half_pixel_centers=True)
    n.then("TANH", [x])
    return n


def transformer(numbers):
    """One layer of attention, with a layer norm spelt out as the converter leaves it."""
    n = Network(numbers)
    table = n.input(40, 32)
    table.data = drawn(n.random, table.shape, table.dtype)
    tokens = constant(np.zeros((1, 6)), "int32")
    tokens.data = None
    x = n.move("GATHER", [table, tokens], "Gather")

    def heads():
        split = n.move("RESHAPE", [n.dense(x, 32, 32), ints(1, 6, 4, 8)])
        return n.move("TRANSPOSE", [split, ints(0, 2, 1, 3)])

    scores = n.then("BATCH_MATMUL", [heads(), heads()], "BatchMatMul", 0.5, adj_y=True)
    weights = n.then("SOFTMAX", [scores], "Softmax", beta=0.35)
    mixed = n.then("BATCH_MATMUL", [weights, heads()], "BatchMatMul")
    mixed = n.move("RESHAPE", [n.move("TRANSPOSE", [mixed, ints(0, 2, 1, 3)]), ints(1, 6, 32)])
    x = n.then("ADD", [x, n.dense(mixed, 32, 32)], "Add")
    mean = n.mean(x, -1)
    variance = n.mean(n.then("SQUARED_DIFFERENCE", [x, mean], scale=0.4), -1)
    variance.scale = variance.scale and 0.2
    factor = n.then("RSQRT", [variance], scale=0.005)
    n.dense(n.then("MUL", [n.then("SUB", [x, mean], "Sub"), factor], "Mul", 0.02), 5, 32)
    n.arguments = lambda: [np.int32([[3, 39, 0, 7, 7, 21]])]
    return n
