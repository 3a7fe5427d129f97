"""RNN, GRU and LSTM. The inputs of all steps are multiplied at once, ahead of the loop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

from relaylite.importing import flow, shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.rules import Node, static
from relaylite.importing.shaping import element, moved, sliced
from relaylite.ir.builder import Value
from relaylite.ir.dtypes import DType
from relaylite.onnx.importing.elementwise import hard_sigmoid, softplus
from relaylite.onnx.importing.rules import imports

Activation: TypeAlias = Callable[[Value], Value]
# Rows by a matrix, given the direction's number and whether they are those of the hidden state.
Product: TypeAlias = Callable[[int, bool, Value, Value], Value]

_USUAL = {"RNN": ("tanh",), "GRU": ("sigmoid", "tanh"), "LSTM": ("sigmoid", "tanh", "tanh")}
# Each with the defaults of those of alpha and beta that it takes; None where there is no default.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float | None, ...]]] = {
    "relu": (lambda b, x: b.op("nn.relu", x), ()),
    "tanh": (lambda b, x: b.op("tanh", x), ()),
    "sigmoid": (lambda b, x: b.op("sigmoid", x), ()),
    "softsign": (lambda b, x: x / (b.op("abs", x) + 1), ()),
    "softplus": (softplus, ()),
    "leakyrelu": (lambda b, x, p: b.op("nn.leaky_relu", x, alpha=p), (0.01,)),
    "thresholdedrelu": (lambda b, x, p: b.op("where", x > p, x, 0), (1.0,)),
    "elu": (lambda b, x, p: b.op("where", x < 0, (b.op("exp", x) - 1) * p, x), (1.0,)),
    "affine": (lambda b, x, p, q: x * p + q, (None, None)),
    "scaledtanh": (lambda b, x, p, q: b.op("tanh", x * q) * p, (None, None)),
    "hardsigmoid": (lambda b, x, p, q: hard_sigmoid(b, x, alpha=p, beta=q), (0.2, 0.5)),
}


def activation_named(b: Builder, name: str, alphas: list[float], betas: list[float]) -> Activation:
    """It takes the numbers that it needs from the front of the two lists."""
    if name.lower() not in _ACTIVATIONS:
        raise Refusal(f"activations: {name} is not supported")
    function, defaults = _ACTIVATIONS[name.lower()]
    numbers = [given.pop(0) if given else usual for given, usual in zip((alphas, betas), defaults)]
    if None in numbers:
        raise Refusal(f"activations: {name} needs activation_alpha and activation_beta")
    return lambda x: function(b, x, *numbers)


@dataclass(frozen=True)
class _Cell:
    """One direction. A step takes the input's share of the gates and the state."""

    b: Builder
    size: int
    product: Callable[[Value, Value], Value]
    weight: Value  # of the hidden state
    bias: Value | None
    peepholes: Value | None
    activations: list[Activation]
    clip: float | None
    linear_before_reset: bool
    input_forget: bool

    def _gate(self, which: int, x: Value) -> Value:
        if self.clip is not None:
            x = self.b.op("clip", x, a_min=-self.clip, a_max=self.clip)
        return self.activations[which](x)

    def _recurrence(self, hidden: Value, first: int, last: int) -> Value:
        """The hidden state's share of the gates from `first` up to `last`."""
        rows = first * self.size, last * self.size
        share = self.product(hidden, sliced(self.b, self.weight, 0, *rows))
        return share + sliced(self.b, self.bias, 0, *rows) if self.bias else share

    def _parts(self, gates: Value, count: int) -> list[Value]:
        return self.b.ops("split", gates, indices_or_sections=count, axis=-1)

    def rnn(self, x: Value, hidden: Value) -> list[Value]:
        return [self._gate(0, x + self._recurrence(hidden, 0, 1))]

    def gru(self, x: Value, hidden: Value) -> list[Value]:
        *given, candidate = self._parts(x, 3)
        shares = self._parts(self._recurrence(hidden, 0, 2), 2)
        update, reset = (self._gate(0, own + share) for own, share in zip(given, shares))
        if self.linear_before_reset:
            candidate += reset * self._recurrence(hidden, 2, 3)
        else:
            candidate += self._recurrence(reset * hidden, 2, 3)
        return [(1 - update) * self._gate(1, candidate) + update * hidden]

    def lstm(self, x: Value, hidden: Value, cell: Value) -> list[Value]:
        gates = self._parts(x + self._recurrence(hidden, 0, 4), 4)

        def gate(position: int, seen: Value) -> Value:
            if self.peepholes is None:
                return self._gate(0, gates[position])
            return self._gate(0, gates[position] + self._parts(self.peepholes, 3)[position] * seen)

        admit = gate(0, cell)
        keep = 1 - admit if self.input_forget else gate(2, cell)
        cell = keep * cell + admit * self._gate(1, gates[3])
        return [gate(1, cell) * self.activations[2](cell), cell]


def _dense(side: int, is_hidden: bool, rows: Value, matrix: Value) -> Value:
    return rows.builder.op("nn.dense", rows, matrix)


@imports("RNN", "GRU", "LSTM", wide=True)
def recurrent(
    b: Builder,
    data: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    node: Node,
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
    layout: Literal[0, 1] = 0,
    linear_before_reset: bool = False,
    product: Product = _dense,  # no attribute, but for the rule of the quantized LSTM
) -> tuple[Value, ...]:
    size, usual = hidden_size or static(recurrence, -1, "the hidden size"), _USUAL[node.kind]
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    alphas, betas = list(activation_alpha), list(activation_beta)
    functions = [activation_named(b, name, alphas, betas) for name in activations or usual * 2]
    if len(functions) < len(usual) * len(backwards):
        raise Refusal(f"activations: expected {len(usual)} for each direction")
    data = moved(b, data, layout, 0)
    zeros = shaping.broadcast(b, b.literal(0, data.dtype), [b.size(data, 1), b.integers(size)])
    initial = [initial_h, initial_c] if node.kind == "LSTM" else [initial_h]
    results = []
    for side, is_reversed in enumerate(backwards):
        biases = b.ops("split", element(b, bias, side), indices_or_sections=2) if bias else []
        cell = _Cell(
            b,
            size,
            partial(product, side, True),
            element(b, recurrence, side),
            biases[1] if biases else None,
            peepholes and element(b, peepholes, side),
            functions[side * len(usual) :],
            clip,
            linear_before_reset,
            input_forget,
        )
        shares = product(side, False, data, element(b, weight, side))
        shares = shares + biases[0] if biases else shares
        state = [element(b, given, side, layout) if given else zeros for given in initial]
        advance = getattr(cell, node.kind.lower())
        results.append(_run(b, advance, shares, state, lengths, is_reversed, node.used[0]))
    outputs, *last = zip(*results)
    stacked = (
        moved(b, b.op("stack", outputs, axis=1), 2, 0 if layout else 2) if node.used[0] else zeros
    )
    return stacked, *[b.op("stack", sides, axis=layout) for sides in last]


def _run(
    b: Builder,
    advance: Callable[..., list[Value]],
    shares: Value,
    state: list[Value],
    lengths: Value | None,
    is_reversed: bool,
    stacks: bool,
) -> list[Any]:
    """The outputs of all steps if it `stacks` them, and the last state."""
    count = b.size(shares, 0)
    ends = lengths and b.op("expand_dims", lengths.cast(DType.INT64), axis=1)

    def step(number: Value, current: list[Value]) -> tuple[None, list[Value], list[Value]]:
        time = count - 1 - number if is_reversed else number
        following = advance(element(b, shares, time), *current)
        output = following[0]
        if ends:  # past its end a sequence keeps its state, and gives zeros
            following = [b.op("where", time < ends, *pair) for pair in zip(following, current)]
            output = b.op("where", time < ends, output, 0)
        return None, following, [output] * stacks

    last, stacked = flow.repeat(b, count, None, state, step)
    outputs = (
        b.op("reverse", stacked[0], axis=0)
        if stacked and is_reversed
        else next(iter(stacked), None)
    )
    return [outputs, *[b.op("where", ends > 0, x, 0) if ends else x for x in last]]
