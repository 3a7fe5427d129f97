"""Random convolutional networks, wide enough for tiles, Winograd and shared concatenations."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import relaylite
from tests.passes.harness import OFFLOADED, PATTERNS, agrees
from tests.properties.programs import examples
from tests.runtime.poison import poisoned
from tests.support import assert_same, normal, tensor

CHANNELS = [1, 3, 8, 16, 17, 32, 40, 64, 70]
FOR_AN_ACCELERATOR = [
    "convert-layout",
    "convert-layout{layout=NCHW}",
    "fold-scale-axis",
    "merge-composite{compiler=npu}",
    f"partition{{compiler=npu, ops={OFFLOADED}}}",
]


class Network:
    """Every layer keeps the height and the width, so that any two can be added or joined."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.pick, self.params, self.lines = rng.choice, {}, []
        self.shape = (rng.randint(1, 3), rng.choice(CHANNELS), *rng.choices(range(1, 19), k=2))
        self.is_open = rng.random() < 0.3
        self.layers = [("%x", self.shape[1])]
        kinds = [self.convolve] * 4 + [self.pool, self.scale, self.add, self.join, self.join]
        for number in range(rng.randint(3, 10)):
            expression, channels = self.pick(kinds)(*self.pick(self.layers[-3:]))
            self.lines.append(f"%{number} = {self.pick(['', '', 'nn.relu'])}({expression});")
            self.layers.append((f"%{number}", channels))

    def weight(self, *shape):
        name = f"w{len(self.params)}"
        self.params[name] = normal(*shape, seed=len(self.params)) / np.float32(
            np.prod(shape[1:]) ** 0.5
        )
        return f"%{name}"

    def window(self):
        sizes = self.pick([[1, 1], [3, 3], [3, 3], [3, 3], [5, 5], [1, 7], [2, 3]])
        dilation = self.pick([1, 1, 1, 2])
        spans = [(size - 1) * dilation for size in sizes]
        padding = [*(span // 2 for span in spans), *(span - span // 2 for span in spans)]
        return sizes, f"padding={padding}, dilation=[{dilation}, {dilation}]"

    def convolve(self, x, channels):
        groups = self.pick([1, 1, 1, channels, 2 - channels % 2])
        each = 1 if groups == channels > 1 else self.pick(CHANNELS)
        sizes, options = self.window()
        kernel = self.weight(groups * each, channels // groups, *sizes)
        convolved = f"nn.conv2d({x}, {kernel}, {options}, groups={groups})"
        biased = f"nn.bias_add({convolved}, {self.weight(groups * each)})"
        return self.pick([convolved, biased]), groups * each

    def pool(self, x, channels):
        kind = self.pick(["max", "avg"])
        return f"nn.{kind}_pool2d({x}, pool_size=[3, 3], padding=[1, 1])", channels

    def scale(self, x, channels):
        gate = self.pick([f"nn.global_avg_pool2d({x})", self.weight(channels, 1, 1)])
        return f"{x} * {gate}", channels

    def add(self, x, channels):
        return f"{x} + {self.pick([y for y, n in self.layers if n == channels])}", channels

    def join(self, x, channels):
        parts = [(x, channels), *self.rng.choices(self.layers, k=self.pick([1, 2]))]
        self.rng.shuffle(parts)
        names, counts = zip(*parts)
        joined = f"concatenate(({', '.join(names)}), axis=1)"
        if sum(counts) <= 150:
            return joined, sum(counts)
        return f"strided_slice({joined}, begin=[3], end=[99], strides=[1], axes=[1])", 96

    def __repr__(self):
        dims = f"?, {self.shape[1]}, ?, ?" if self.is_open else str(self.shape)[1:-1]
        params = "".join(f", %{name}: {tensor(array)}" for name, array in self.params.items())
        body, names = "\n".join(self.lines), [name for name, _ in self.layers[1:]]
        ends = [name for name in names if body.count(name) == 1 or name == names[2]]
        header = f"def @main(%x: Tensor[({dims}), float32]{params})"
        return f"{header} {{\n{body}\n({', '.join(ends)},)\n}}"


def assert_network_agrees(network):
    module = relaylite.transform(relaylite.parse(repr(network)), "", params=network.params)
    reference = relaylite.compile(module, opt_level=0)
    exe = relaylite.compile(module, threads=3)
    other = (1, network.shape[1], 5, 9) if network.is_open else network.shape
    with poisoned():
        for x in (normal(*network.shape), normal(*other, seed=1)):
            assert_same(exe(x), reference(x), 2e-4)


@pytest.mark.slow
@examples(25)
@given(st.integers(0, 2**32).map(Network))
def test_generated_kernels_agree_on_networks(network):
    assert_network_agrees(network)


@pytest.mark.filterwarnings("ignore:.*nothing goes to npu")
@examples(12)
@given(st.integers(0, 2**32).map(Network), st.permutations(FOR_AN_ACCELERATOR))
def test_passes_for_an_accelerator_keep_a_networks_results(network, steps):
    text, x = PATTERNS + repr(network), normal(*network.shape)
    agrees(text, ",".join(steps), x, params=network.params, tolerance=2e-4)
