"""The programs that the benchmarks run: well-known architectures, with seeded weights.

    python benchmarks/networks.py resnet18

writes one as resnet18.rly, with its weights in resnet18.safetensors and an input in resnet18.npz.
"""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

import relaylite

Arrays = dict[str, NDArray[Any]]


class Workload(NamedTuple):
    """`weights` are parameters of the text, to be bound as constants."""

    text: str
    weights: Arrays
    inputs: Arrays

    def module(self) -> relaylite.Module:
        return relaylite.transform(relaylite.parse(self.text), "", params=self.weights)

    def in_float16(self) -> "Workload":
        text = re.sub(r"(?<![\w.=])\d+(\.\d+|e-\d+)", r"\g<0>f16", self.text)
        weights, inputs = ({k: v.astype("float16") for k, v in part.items()} for part in self[1:])
        return Workload(text.replace("float32", "float16"), weights, inputs)


class Value(NamedTuple):
    name: str
    channels: int

    def __str__(self) -> str:
        return f"%{self.name}"


class Builder:
    """Writes one line of Relay for each call."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._params: list[str] = []
        self._lines: list[str] = []
        self._weights: Arrays = {}
        self._inputs: Arrays = {}

    def _parameter(self, name: str, shape: Sequence[object]) -> str:
        self._params.append(f"%{name}: Tensor[({', '.join(map(str, shape))}), float32]")
        return f"%{name}"

    def input(self, name: str, shape: Sequence[int], declared: Sequence[object] = ()) -> str:
        self._inputs[name] = self._random.standard_normal(shape, dtype="float32")
        return self._parameter(name, declared or shape)

    def weight(self, *shape: int, spread: float = 0.1, centre: float = 0.0) -> str:
        name = f"w{len(self._weights)}"
        drawn = self._random.random(shape, dtype="float32") * 2 - 1
        self._weights[name] = centre + spread * drawn
        return self._parameter(name, shape)

    def let(self, expression: str, channels: int = 0) -> Value:
        value = Value(str(len(self._lines)), channels)
        self._lines.append(f"  {value} = {expression};\n")
        return value

    def dense(self, x: Value, units: int) -> Value:
        weight = self.weight(units, x.channels, spread=math.sqrt(3 / x.channels))
        return self.let(
            f"nn.bias_add(nn.dense({x}, {weight}), {self.weight(units)}, axis=-1)", units
        )

    def finish(self, result: object) -> Workload:
        text = f"def @main({', '.join(self._params)}) {{\n{''.join(self._lines)}  {result}\n}}\n"
        return Workload(text, self._weights, self._inputs)


class Vision(Builder):
    def __init__(self, layout: str = "NCHW") -> None:
        super().__init__()
        self.layout, self.axis = layout, layout.index("C")

    def image(self, batch: int = 1, side: int = 224) -> Value:
        sizes = {"N": batch, "C": 3, "H": side, "W": side}
        self.input("image", [sizes[letter] for letter in self.layout])
        return Value("image", 3)

    def conv(self, x: Value, channels: int, size: int, stride: int = 1, groups: int = 1) -> Value:
        depth = x.channels // groups
        weight = self.weight(channels, depth, size, size, spread=math.sqrt(4 / depth) / size)
        window = f"strides=[{stride}, {stride}], padding=[{size // 2}], groups={groups}"
        return self.let(
            f'nn.conv2d({x}, {weight}, {window}, data_layout="{self.layout}")', channels
        )

    def biased(self, x: Value) -> Value:
        return self.let(
            f"nn.bias_add({x}, {self.weight(x.channels)}, axis={self.axis})", x.channels
        )

    def norm(self, x: Value) -> Value:
        vectors = ", ".join(self.weight(x.channels, centre=centre) for centre in (1, 0, 0, 1))
        return self.let(f"nn.batch_norm({x}, {vectors}, axis={self.axis}).0", x.channels)

    def relu(self, x: Value) -> Value:
        return self.let(f"nn.relu({x})", x.channels)

    def unit(self, x: Value, channels: int, size: int, stride: int = 1, groups: int = 1) -> Value:
        return self.relu(self.norm(self.conv(x, channels, size, stride, groups)))

    def pool(self, x: Value, size: int, stride: int, kind: str = "max") -> Value:
        window = f"pool_size=[{size}, {size}], strides=[{stride}, {stride}]"
        padding = f'padding=[{(size - 1) // 2}], layout="{self.layout}"'
        return self.let(f"nn.{kind}_pool2d({x}, {window}, {padding})", x.channels)

    def join(self, *parts: Value) -> Value:
        joined = f"concatenate(({', '.join(map(str, parts))}), axis={self.axis})"
        return self.let(joined, sum(part.channels for part in parts))

    def pooled(self, x: Value) -> Value:
        mean = f'nn.global_avg_pool2d({x}, layout="{self.layout}")'
        return self.let(f"nn.batch_flatten({mean})", x.channels)

    def classify(self, x: Value) -> Workload:
        return self.finish(self.dense(self.pooled(x), 1000))


def resnet(
    depths: Sequence[int],
    *,
    bottleneck: bool = False,
    width: int = 64,
    batch: int = 1,
    layout: str = "NCHW",
) -> Workload:
    net = Vision(layout)
    x = net.pool(net.unit(net.image(batch), width, 7, 2), 3, 2)
    for stage, depth in enumerate(depths):
        inner = width << stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if bottleneck:
                y = net.conv(net.unit(net.unit(x, inner, 1), inner, 3, stride), 4 * inner, 1)
            else:
                y = net.conv(net.unit(x, inner, 3, stride), inner, 3)
            if x.channels != y.channels:
                x = net.norm(net.conv(x, y.channels, 1, stride))
            x = net.relu(net.let(f"{net.norm(y)} + {x}", y.channels))
    return net.classify(x)


def mobilenet() -> Workload:
    net = Vision()
    x = net.unit(net.image(), 32, 3, 2)
    for block, channels in enumerate([64, 128, 128, 256, 256, *[512] * 6, 1024, 1024]):
        stride = 2 if block and channels > x.channels else 1
        x = net.unit(net.unit(x, x.channels, 3, stride, x.channels), channels, 1)
    return net.classify(x)


def mobilenet_v2(batch: int = 1) -> Workload:
    net = Vision()

    def unit(x: Value, channels: int, size: int, stride: int = 1, groups: int = 1) -> Value:
        y = net.norm(net.conv(x, channels, size, stride, groups))
        return net.let(f"clip({y}, a_min=0f, a_max=6f)", channels)

    x = net.norm(net.conv(unit(unit(net.image(batch), 32, 3, 2), 32, 3, 1, 32), 16, 1))
    stages = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for channels, depth, stride in stages:
        for block in range(depth):
            wide = 6 * x.channels
            y = unit(unit(x, wide, 1), wide, 3, 1 if block else stride, wide)
            y = net.norm(net.conv(y, channels, 1))
            x = net.let(f"{x} + {y}", channels) if block else y
    return net.classify(unit(x, 1280, 1))


def squeezenet() -> Workload:
    net = Vision()

    def unit(x: Value, channels: int, size: int, stride: int = 1) -> Value:
        return net.relu(net.biased(net.conv(x, channels, size, stride)))

    x = unit(net.image(), 64, 3, 2)
    for stage in ([16, 16], [32, 32], [48, 48, 64, 64]):
        x = net.pool(x, 3, 2)
        for narrow in stage:
            x = unit(x, narrow, 1)
            x = net.join(unit(x, 4 * narrow, 1), unit(x, 4 * narrow, 3))
    return net.finish(net.pooled(unit(x, 1000, 1)))


def vgg() -> Workload:
    """The convolutions of VGG-11."""
    net = Vision()
    x = net.image()
    for stage in ([64], [128], [256, 256], [512, 512], [512, 512]):
        for channels in stage:
            x = net.relu(net.biased(net.conv(x, channels, 3)))
        x = net.pool(x, 2, 2)
    return net.classify(x)


def inception() -> Workload:
    """GoogLeNet, with one module of each stage's widths repeated."""
    net = Vision()
    x = net.unit(net.unit(net.pool(net.unit(net.image(), 64, 7, 2), 3, 2), 64, 1), 192, 3)
    for depth, (one, narrow3, three, narrow5, five, pooled) in [
        (2, (64, 96, 128, 16, 32, 32)),
        (5, (160, 112, 224, 24, 64, 64)),
        (2, (256, 160, 320, 32, 128, 128)),
    ]:
        x = net.pool(x, 3, 2)
        for _ in range(depth):
            x = net.join(
                net.unit(x, one, 1),
                net.unit(net.unit(x, narrow3, 1), three, 3),
                net.unit(net.unit(x, narrow5, 1), five, 5),
                net.unit(net.pool(x, 3, 1), pooled, 1),
            )
    return net.classify(x)


def unet() -> Workload:
    net = Vision()
    x, skipped = net.image(side=128), []
    for channels in (16, 32, 64):
        skipped.append(x := net.unit(net.unit(x, channels, 3), channels, 3))
        x = net.pool(x, 2, 2)
    x = net.unit(net.unit(x, 128, 3), 128, 3)
    for early in reversed(skipped):
        channels = early.channels
        weight = net.weight(x.channels, channels, 2, 2, spread=math.sqrt(3 / x.channels))
        x = net.biased(net.let(f"nn.conv2d_transpose({x}, {weight}, strides=[2, 2])", channels))
        x = net.unit(net.unit(net.join(early, x), channels, 3), channels, 3)
    return net.finish(f"sigmoid({net.conv(x, 1, 1)})")


def gelu(x: object) -> str:
    return f"0.5 * {x} * (1.0 + erf({x} * {math.sqrt(0.5)}))"


def encoder(tokens: int = 128, *, dynamic: bool = False, batch: int = 1) -> Workload:
    """The six transformer layers of MiniLM, with attention spelled out as frontends do."""
    net, width, heads = Builder(), 384, 12
    scale = (width // heads) ** -0.5

    def norm(x: str) -> Value:
        vectors = f"{net.weight(width, centre=1)}, {net.weight(width)}"
        return net.let(f"nn.layer_norm({x}, {vectors})", width)

    def by_head(x: Value) -> Value:
        split = f"reshape({net.dense(x, width)}, newshape=[0, 0, {heads}, -1])"
        return net.let(f"reshape(transpose({split}, axes=[0, 2, 1, 3]), newshape=[-3, -2])")

    net.input("tokens", (batch, tokens, width), (batch, "length" if dynamic else tokens, width))
    x = Value("tokens", width)
    for _ in range(6):
        scores = f"nn.batch_matmul({by_head(x)}, {by_head(x)}, transpose_b=True) * {scale}"
        mixed = f"nn.batch_matmul(nn.softmax({scores}), {by_head(x)})"
        merged = f"transpose(reshape({mixed}, newshape=[-4, -1, {heads}, -2]), axes=[0, 2, 1, 3])"
        attended = net.let(f"reshape({merged}, newshape=[0, 0, -3])", width)
        x = norm(f"{net.dense(attended, width)} + {x}")
        hidden = net.let(gelu(net.dense(x, 4 * width)), 4 * width)
        x = norm(f"{net.dense(hidden, width)} + {x}")
    return net.finish(x)


def attention(batch: int = 1) -> Workload:
    """Causal, over 1,024 tokens, with 12 heads of 64 features that share 4 of keys and values."""
    net = Builder()
    query = net.input("query", (batch, 1024, 12, 64))
    key, value = (net.input(name, (batch, 1024, 4, 64)) for name in ("key", "value"))
    return net.finish(f"nn.attention({query}, {key}, {value}, causal=True)")


def _kernel(body: str, operands: int = 1) -> Callable[..., Workload]:
    def make(rows: int = 4096) -> Workload:
        net = Builder()
        for index in range(operands):
            net.input(f"x{index}", (rows, 1024))
        return net.finish(body)

    return make


NETWORKS: dict[str, Callable[[], Workload]] = {
    "resnet18": lambda: resnet([2, 2, 2, 2]),
    "resnet50": lambda: resnet([3, 4, 6, 3], bottleneck=True),
    "mobilenet": mobilenet,
    "mobilenet-v2": mobilenet_v2,
    "squeezenet": squeezenet,
    "vgg11": vgg,
    "inception": inception,
    "unet": unet,
    "resnet18-nhwc": lambda: resnet([2, 2, 2, 2], layout="NHWC"),
    "resnet18-odd": lambda: resnet([2, 2, 2, 2], width=45),
    "resnet18-batch8": lambda: resnet([2, 2, 2, 2], batch=8),
    "encoder": encoder,
    "encoder-dynamic": lambda: encoder(dynamic=True),
}

# Each takes 4096 x 1024 floats, or five such tensors.
KERNELS: dict[str, Callable[..., Workload]] = {
    "gelu": _kernel(gelu("%x0")),
    "softmax": _kernel("nn.softmax(%x0 / 8.0)"),
    "layer-norm": _kernel(
        "let %gap = %x0 - mean(%x0, axis=[1], keepdims=True);\n"
        "  %gap / sqrt(1e-5 + mean(%gap * %gap, axis=[1], keepdims=True))"
    ),
    "weighted-sum": _kernel(" + ".join(f"2.0 * %x{index}" for index in range(5)), 5),
    "topk": _kernel('topk(%x0, k=16, ret_type="values")'),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=NETWORKS)
    name = parser.parse_args().name
    text, weights, inputs = NETWORKS[name]()
    Path(f"{name}.rly").write_text(text)
    save_file(weights, f"{name}.safetensors")
    np.savez(f"{name}.npz", **inputs)  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
