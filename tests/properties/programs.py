"""Random well-typed programs, each with inputs and with the results that it has to give.

A program grows by one expression at a time. Each is first run alone, on the reference
interpreter, so the expected results owe nothing to control flow, passes or plans.
"""

import random
import re
from dataclasses import dataclass

import numpy as np
from hypothesis import settings

import relaylite
from relaylite.api import checked_program
from relaylite.ir.dtypes import DType
from relaylite.ir.types import TensorType
from tests.properties.templates import DETOURS, FAMILIES, MISFITS, PINS
from tests.properties.values import FLOATS, MAX_ELEMENTS, Draw, Value

_FLAGS = {"yes": np.array(True), "no": np.array(False), "three": np.array(3, "int32")}
# Operators by how they treat rounding: those whose float results may depend on the level, those
# that are exact on quarters, and those that would magnify an earlier difference without bound.
_ROUNDING = re.compile(
    r"exp\(|tanh|sigmoid|erf|sin|log2?\(|sqrt|mean|prod|soft|norm|avg|atten|resi"
)
_SUMMING = re.compile(r"sum|conv|dense|matmul")
_SHARP = re.compile(
    r"sign|floor|ceil\(|round|trunc|log2?\(|sqrt|divide|mod\(|prod|soft|exp\(|atten"
)


def examples(count):
    """`count` of them under the usual profile, and more in proportion under another."""
    return settings(max_examples=count * settings.default.max_examples // 100)


@dataclass
class Sample:
    """A program that returns `results`. Parameters among `constants` are bound at compile time."""

    results: list[Value]
    constants: set[Value]
    shared: set[Value]  # written as graph bindings, where the others are lets

    def values(self):
        found, pending = set(), list(self.results)
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending.extend(value.operands)
        return sorted(found, key=lambda value: int(value.name[1:]))

    def parameters(self):
        return [value for value in self.values() if value.expression is None]

    @property
    def text(self):
        params = [f"{value}: {value.type}" for value in self.parameters()]
        lines = [f"def @main({', '.join(params)}, %yes: bool, %no: bool, %three: int32) {{"]
        for value in self.values():
            if value.expression:
                lines.append(
                    f"  {'let ' * (value not in self.shared)}{value} = {value.expression};"
                )
        text = "\n".join([*lines, f"  ({', '.join(map(str, self.results))},)", "}"])
        numbered = {str(value): f"%{value.name[1:]}" for value in self.shared}
        return re.sub(r"%v\d+", lambda name: numbered.get(name[0], name[0]), text)

    @property
    def params(self):
        return {v.name: v.array for v in self.parameters() if v in self.constants}

    @property
    def inputs(self):
        return {v.name: v.array for v in self.parameters() if v not in self.constants} | _FLAGS

    def module(self):
        return relaylite.transform(relaylite.parse(self.text), "", params=self.params)

    def assert_gives(self, results):
        assert len(results) == len(self.results)
        for found, value in zip(results, self.results):
            assert (found.dtype, found.shape) == (value.array.dtype, value.shape), value.name
            if value.slack:
                found, expected = found.astype("float64"), value.array.astype("float64")
                np.testing.assert_allclose(found, expected, 0, value.slack, err_msg=value.name)
            else:
                np.testing.assert_array_equal(_plain(found), _plain(value.array), value.name)

    def __repr__(self):
        return self.text


def _plain(array):
    return array.astype("float32") if array.dtype.name == "bfloat16" else array


def _finite(array):
    wide = array.astype("float64")
    return wide[np.isfinite(wide)]


def _peak(array):
    return np.abs(_finite(array)).max(initial=0)


def _is_quarters(array):
    return _peak(array) <= 16 and not (_finite(array) % 0.25).any()


def _slack(expression, operands, array):
    """How far an optimised result may be from `array`; None if nothing can be promised."""
    inherited, dtype = sum(value.slack for value in operands), DType.of(array)
    floats = [value.array for value in operands if value.dtype.is_float]
    if not dtype.is_float:
        # A float outside an integer dtype's range converts to whatever the machine likes.
        limit = 0 if dtype.is_unsigned else -100
        converts = floats and dtype is not DType.BOOL and expression.startswith("cast")
        undefined = converts and not ((_plain(floats[0]) >= limit) & (floats[0] < 100)).all()
        return None if inherited or undefined else 0
    if "batch_norm" in expression and any(_finite(a).size < a.size for a in floats[1:]):
        return None  # folded into `x * scale + shift`, an infinite scale meets itself
    sums = bool(_SUMMING.search(expression))
    # Winograd's algorithm rounds even where the direct sums are exact.
    exact_sums = all(map(_is_quarters, floats)) and not (
        "conv2d" in expression and _is_deep(floats)
    )
    if not (inherited or _ROUNDING.search(expression) or (sums and not exact_sums)):
        return 0
    peak = max(1, *map(_peak, [*floats, array]))
    if inherited and (_SHARP.search(expression) or any(np.isinf(a).any() for a in floats)):
        return None
    gain = peak * np.sqrt(max(a.size for a in floats)) if sums else peak if floats[1:] else 2
    slack = inherited * gain + peak * (2e-2 if dtype.is_half else 2e-5)
    return slack if peak < 1000 and slack < 0.2 * peak else None


def _is_deep(operands):
    return max(operands[-1].shape, default=0) >= 16


def _evaluate(d, expression):
    """The expression's value, or None if it is ill-typed or unfit for a test."""
    operands = tuple(d.values[name] for name in dict.fromkeys(re.findall(r"%(v\d+)", expression)))
    params = ", ".join(f"{value}: {value.type}" for value in operands)
    try:
        module = relaylite.check(relaylite.parse(f"def @main({params}) {{ {expression} }}"))
        type = checked_program(module).functions["main"].result_type
        if (type.nbytes or 0) > 8 * MAX_ELEMENTS:
            return None
        array = relaylite.compile(module, opt_level=0)(*[value.array for value in operands])
    except relaylite.Error:
        return None
    if array.size > MAX_ELEMENTS or (slack := _slack(expression, operands, array)) is None:
        return None
    return Value(f"v{len(d.values)}", type, array, slack, operands, expression)


def _annotate(d, value):
    """Hide some of a value's sizes from the checker, or promise it those that are open."""
    dims = tuple(d.pick([None, size]) for size in value.shape)
    value.type = TensorType(dims, value.dtype)
    value.expression = f"{{ let %sized: {value.type} = {value.expression}; %sized }}"


def generate(seed, steps=16):
    """Most steps continue from the latest value, so that there is something to fuse."""
    d = Draw(random.Random(seed))
    detours, pinning = d.pick([0, 0, 0.15, 0.5]), d.pick([0, 0, 0, 0.2])
    made, shared = [], set()
    while len(made) < steps:
        if not made or d.chance(0.12):
            dtype = d.pick([d.pick(FLOATS), d.any_dtype()])
            x = d.tensor(d.shape(d.pick([0, 1, 2, 2, 2, 3, 3, 4, 4, 4, 4, 5])), dtype, 0.05)
        else:
            x = made[-1] if d.chance(0.8) else d.pick(made)
        try:
            expression = d.pick(d.pick(FAMILIES))(d, x)
        except MISFITS:
            continue
        if (value := _evaluate(d, expression)) is None:
            continue
        _dress(d, value, pinning, detours, shared)
        d.values[value.name] = value
        made.append(value)
    used = {operand for value in made for operand in value.operands}
    results = [value for value in made if value not in used or d.chance(0.1)]
    return Sample(results, d.constants, shared)


def _dress(d, value, pinning, detours, shared):
    if d.chance(pinning):
        value.expression = d.pick(PINS).replace("EXPR", value.expression)
    # Some detours bind the operand's name anew, which a graph binding's number does not allow.
    rebindable = [operand for operand in value.operands if operand not in shared]
    if rebindable and d.chance(detours):
        detour = d.pick(DETOURS).replace("OPERAND", str(d.pick(rebindable)))
        value.expression = detour.replace("EXPR", value.expression)
    elif d.chance(0.03):
        _annotate(d, value)
    if d.chance(0.6):
        shared.add(value)
