"""LSTM in floats. The inputs of all steps are multiplied at once, ahead of the loop."""

from dataclasses import dataclass
from typing import Literal

from relaylite.errors import warn
from relaylite.importing import flow, shaping
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.report import quoted
from relaylite.importing.rules import static
from relaylite.ir.builder import Value
from relaylite.tflite.quantized import activated, real_weights
from relaylite.tflite.rules import imports
from relaylite.tflite.tensors import Output, Tensor

_WEIGHTS = 17  # the inputs between the data and the states
_STATES = (18, 19)


@dataclass(frozen=True)
class _Cell:
    """The gates are those of input, forgetting, the cell and output. The first may be missing."""

    b: Builder
    recurrence: Value
    gates: int
    peepholes: list[Value | None]
    projection: list[Value | None]  # weights and a bias
    activation: str
    clips: tuple[float, float]
    out: Output

    def _activated(self, x: Value) -> Value:
        if self.activation == "TANH":
            return self.b.op("tanh", x)
        return activated(self.b, x, self.activation, self.out)

    def _clipped(self, x: Value, limit: float) -> Value:
        return self.b.op("clip", x, a_min=-limit, a_max=limit) if limit > 0 else x

    def _gate(self, share: Value, which: int, cell: Value) -> Value:
        peephole = self.peepholes[which]
        return self.b.op("sigmoid", share + peephole * cell if peephole else share)

    def step(self, x: Value, hidden: Value, cell: Value) -> list[Value]:
        shares = x + self.b.op("nn.dense", hidden, self.recurrence)
        *first, forget, new, last = self.b.ops(
            "split", shares, indices_or_sections=self.gates, axis=-1
        )
        keep = self._gate(forget, 1, cell)
        admit = self._gate(first[0], 0, cell) if first else 1 - keep
        cell = self._clipped(keep * cell + admit * self._activated(new), self.clips[0])
        hidden = self._gate(last, 2, cell) * self._activated(cell)
        weight, bias = self.projection
        if weight:
            hidden = self.b.op("nn.dense", hidden, weight)
            hidden = self._clipped(hidden + bias if bias else hidden, self.clips[1])
        return [hidden, cell]


def _joined(b: Builder, parts: list[Value | None], gates: int) -> Value:
    given = list(filter(None, parts[-gates:]))
    if len(given) != gates:
        raise Refusal("the weights or the bias of a gate are missing")
    return shaping.joined(b, given, 0)


@imports("UNIDIRECTIONAL_SEQUENCE_LSTM", quantized="own", states=_STATES)
def _lstm(
    b: Builder,
    data: Tensor,
    *others: Tensor | None,
    out: Output,
    fused_activation_function: Literal["NONE", "RELU", "RELU6", "RELU_N1_TO_1", "TANH"],
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    asymmetric_quantize_inputs: bool,
) -> Value:
    if not data.dtype.is_float or data.rank != 3:
        raise Refusal("expected an input of floats, with 3 axes")
    if len(others) > _WEIGHTS:
        raise Refusal("layer normalization is not supported")
    real = [x and real_weights(b, x, data.dtype) for x in others] + [None] * _WEIGHTS
    gates = 4 if real[0] else 3
    weight, recurrence, bias = (_joined(b, real[first : first + 4], gates) for first in (0, 4, 11))
    clips = (cell_clip, proj_clip)
    cell = _Cell(
        b, recurrence, gates, real[8:11], real[15:17], fused_activation_function, clips, out
    )
    shares = b.op("nn.dense", data if time_major else shaping.moved(b, data, 1, 0), weight) + bias
    outputs = _run(cell, shares)
    warn(f"the LSTM for {quoted(out.name)} starts each call at zero, where TFLite keeps its state")
    return outputs if time_major else shaping.moved(b, outputs, 0, 1)


def _run(cell: _Cell, shares: Value) -> Value:
    b = cell.b
    rows, columns = (static(cell.recurrence, axis, "the size of the state") for axis in (0, 1))
    zeros = [
        shaping.broadcast(b, b.literal(0, shares.dtype), [b.size(shares, 1), b.integers(width)])
        for width in (columns, rows // cell.gates)
    ]

    def step(time: Value, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
        following = cell.step(shaping.element(b, shares, time), *state)
        return None, following, following[:1]

    return flow.repeat(b, b.size(shares, 0), None, zeros, step)[1][0]
