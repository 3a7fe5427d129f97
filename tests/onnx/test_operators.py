"""Single nodes with drawn attributes, old opsets and open sizes, against ONNX Runtime."""

import random

import numpy as np
import pytest

from tests.onnx.models import assert_imports, ints, one_node
from tests.support import normal

DRAWS = {}


def drawn(draw):
    """Register a function from a random generator to a model and its arguments."""
    DRAWS[draw.__name__] = draw
    return draw


def sizes(rng, count, low=1, high=5):
    return [rng.randint(low, high) for _ in range(count)]


def some(rng, items):
    return [item for item in items if rng.random() < 0.5]


def any_axis(rng, rank):
    return rng.randrange(-rank, rank)


def some_axes(rng, rank):
    return [
        axis - rank * rng.randint(0, 1) for axis in rng.sample(range(rank), rng.randint(1, rank))
    ]


def window(rng, count, dilates=True):
    kernel = sizes(rng, count, 1, 3)
    attributes = {"kernel_shape": kernel, "strides": sizes(rng, count, 1, 3)}
    if rng.random() < 0.4:
        attributes["strides"] = list(map(min, attributes["strides"], kernel))
        return attributes | {"auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    attributes["pads"] = [rng.randrange(taps) for taps in kernel * 2]
    return attributes | ({"dilations": sizes(rng, count, 1, 2)} if dilates else {})


@drawn
def pools(rng):
    count, kind = rng.randint(1, 3), rng.choice(["MaxPool", "AveragePool"])
    attributes = window(rng, count, dilates=kind == "MaxPool")
    attributes["ceil_mode"] = rng.randint(0, 1)
    if kind == "AveragePool":
        attributes["count_include_pad"] = rng.randint(0, 1)
    data, opset = normal(2, 2, *sizes(rng, count, 5, 8)), rng.choice([11, 19, 22])
    return one_node(kind, [data], open_axes=some(rng, range(5)), opset=opset, **attributes)


@drawn
def convolutions(rng):
    count, group = rng.randint(1, 3), rng.randint(1, 2)
    kind, attributes = rng.choice(["Conv", "ConvTranspose"]), window(rng, count)
    channels = (2 * group, 3) if kind == "Conv" else (3 * group, 2)
    if kind == "ConvTranspose":
        attributes["output_padding"] = [rng.randrange(stride) for stride in attributes["strides"]]
    data = normal(2, 3 * group, *sizes(rng, count, 5, 7))
    inputs = [data, normal(*channels, *attributes["kernel_shape"]), normal(2 * group)]
    return one_node(
        kind, inputs, open_axes=some(rng, [0, 2, 3]), opset=11, group=group, **attributes
    )


@drawn
def resizes(rng):
    data, mode = normal(1, 2, *sizes(rng, 2, 2, 9)), rng.choice(["nearest", "linear", "cubic"])
    transformations = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    attributes = {"mode": mode, "coordinate_transformation_mode": rng.choice(transformations)}
    if mode == "nearest":
        roundings = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
        attributes["nearest_mode"] = rng.choice(roundings)
    nothing, factors = np.zeros(0, "float32"), rng.choices([0.5, 0.6, 1, 1.7, 2, 3], k=2)
    if rng.random() < 0.5:
        inputs = [data, nothing, np.array([1, 1, *factors], "float32")]
    else:
        inputs = [data, nothing, nothing, ints(1, 2, *sizes(rng, 2, 2, 12))]
    constant, open_axes = [1, *some(rng, [2, 3])], some(rng, range(4))
    return one_node(
        "Resize", inputs, constant=constant, open_axes=open_axes, opset=11, **attributes
    )


@drawn
def slices(rng):
    axes, bounds = some_axes(rng, 3), [*range(-7, 7), -(2**63), 2**40]
    starts, ends = (ints(*rng.choices(bounds, k=len(axes))) for _ in range(2))
    steps = ints(*rng.choices([1, 1, 2, -1, -3], k=len(axes)))
    inputs = [normal(*sizes(rng, 3)), starts, ends, ints(*axes), steps]
    options = {"constant": some(rng, range(1, 5)), "open_axes": some(rng, range(3))}
    return one_node("Slice", inputs, opset=11, **options)


@drawn
def pads(rng):
    mode, axes = rng.choice(["constant", "edge", "reflect", "wrap"]), some_axes(rng, 3)
    widths = ints(*sizes(rng, 2 * len(axes), 0 if mode == "wrap" else -1, 2))
    inputs = [normal(*sizes(rng, 3, 5, 6)), widths, np.float32(7), ints(*axes)]
    options = {"constant": some(rng, range(1, 4)), "open_axes": some(rng, range(3))}
    return one_node("Pad", inputs, opset=19, mode=mode, **options)


@drawn
def reshapes(rng):
    shape = sizes(rng, 4, 1, 4)
    cut = rng.randint(0, 4)
    target = [rng.choice([0, size]) for size in shape[:cut]] + rng.sample(shape[cut:], 4 - cut)
    first = rng.randrange(4)
    target[first : rng.choice([first + 1, 4])] = [-1]
    options = {"constant": some(rng, [1]), "open_axes": some(rng, range(4)), "opset": 11}
    if rng.random() < 0.3:
        return one_node("Flatten", [normal(*shape)], axis=rng.randint(-4, 4), **options)
    return one_node("Reshape", [normal(*shape), ints(*target)], **options)


@drawn
def products(rng):
    batch, (m, k, n) = sizes(rng, 3, 2, 3), sizes(rng, 3)
    lhs, rhs = ([rng.choice([1, size]) for size in batch[rng.randint(0, 3) :]] for _ in range(2))
    shapes = rng.choice([[*lhs, m, k]] * 4 + [[k]]), rng.choice([[*rhs, k, n]] * 4 + [[k]])
    return one_node("MatMul", [normal(*shape) for shape in shapes], open_axes=some(rng, range(5)))


@drawn
def expansions(rng):
    shape = sizes(rng, 3, 2, 3)
    own, target = ([rng.choice([1, n]) for n in shape[rng.randint(0, 2) :]] for _ in range(2))
    options = {"constant": some(rng, [1]), "open_axes": some(rng, range(3))}
    return one_node("Expand", [normal(*own), ints(*target)], **options)


@drawn
def reductions(rng):
    kinds = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
    kind, data, axes = f"Reduce{rng.choice(kinds)}", normal(*sizes(rng, 3)), some_axes(rng, 3)
    options = {"keepdims": rng.randint(0, 1), "open_axes": some(rng, range(3))}
    if rng.random() < 0.5:
        return one_node(kind, [data], opset=11, axes=axes, **options)
    return one_node(kind, [data, ints(*axes)], constant=some(rng, [1]), **options)


@drawn
def softmaxes(rng):
    kind, axis = rng.choice(["Softmax", "LogSoftmax", "Hardmax"]), rng.choice([None, -3, -1, 1, 2])
    options = {"open_axes": some(rng, range(4)), "opset": rng.choice([11, 13])}
    return one_node(kind, [normal(*sizes(rng, 4))], axis=axis, **options)


@drawn
def layer_norms(rng):
    shape, axis = sizes(rng, 3, 2, 4), any_axis(rng, 3)
    inputs = [
        normal(*shape) + 3,
        *[normal(*shape[axis:], seed=i) for i in range(rng.randint(1, 2))],
    ]
    options = {"open_axes": some(rng, range(3)), "outputs": rng.choice([1, 3])}
    return one_node("LayerNormalization", inputs, axis=axis, epsilon=0.01, **options)


@drawn
def gathers(rng):
    shape, axis = sizes(rng, 3, 2, 4), any_axis(rng, 3)
    kind = rng.choice(["Gather", "GatherElements", "ScatterElements"])
    own = sizes(rng, rng.randint(0, 2)) if kind == "Gather" else [rng.randint(1, n) for n in shape]
    indices = np.random.default_rng(own).integers(-shape[axis], shape[axis], own)
    inputs = [normal(*shape), np.asarray(indices, rng.choice(["int32", "int64"]))]
    options = {"constant": some(rng, [1]), "open_axes": some(rng, range(3)), "axis": axis}
    if kind == "ScatterElements":
        return one_node(kind, [*inputs, normal(*own)], reduction="add", **options)
    return one_node(kind, inputs, opset=11, **options)


@drawn
def splits(rng):
    count, axis = rng.randint(1, 3), any_axis(rng, 2)
    lengths, options = sizes(rng, count, 0, 3), {"open_axes": some(rng, range(2)), "axis": axis}
    data = normal(sum(lengths), sum(lengths))
    if rng.random() < 0.3:
        return one_node("Split", [normal(7, 8)], num_outputs=count, outputs=count, **options)
    if rng.random() < 0.5:
        return one_node("Split", [data], split=lengths, outputs=count, opset=11, **options)
    return one_node(
        "Split", [data, ints(*lengths)], constant=some(rng, [1]), outputs=count, **options
    )


@drawn
def recurrences(rng):
    kind, gates = rng.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction = rng.choice(["forward", "reverse", "bidirectional"])
    sides, steps, is_lstm = 1 + (direction == "bidirectional"), rng.choice([1, 3, 35]), gates == 4
    weights = [normal(sides, gates * 3, 4) / 2, normal(sides, gates * 3, 3) / 3]
    optional = [normal(sides, gates * 6), np.array(sizes(rng, 2, 1, steps), "int32")]
    optional += [normal(sides, 2, 3), *[normal(sides, 2, 3, seed=1), normal(sides, 9)] * is_lstm]
    attributes = {"direction": direction, "hidden_size": 3, "clip": rng.choice([None, 0.7])}
    if kind != "RNN":
        attributes["input_forget" if is_lstm else "linear_before_reset"] = rng.randint(0, 1)
    if kind == "GRU" and rng.random() < 0.5:
        attributes["activations"] = ["HardSigmoid", "Softsign"] * sides
        attributes |= {"activation_alpha": [0.3, 0.1][:sides], "activation_beta": [0.4] * sides}
    inputs = [normal(steps, 2, 4), *weights, *[rng.choice([x, None]) for x in optional]]
    options = {"constant": [1, 2, 3], "open_axes": some(rng, [0, 1]), "outputs": 2 + is_lstm}
    return one_node(kind, inputs, opset=rng.choice([11, 14]), **options, **attributes)


@drawn
def attentions(rng):
    (queries, keys), past, shared = sizes(rng, 2, 2, 4), rng.randint(0, 2), rng.randint(1, 2)
    is_causal = rng.randint(0, 1)
    keys = queries if is_causal else keys
    inputs = [normal(2, 2, queries, 4), normal(2, shared, keys, 4), normal(2, shared, keys, 6)]
    mask = normal(queries, past + keys)
    inputs.append(rng.choice([None, mask, (mask > 0) | (np.arange(past + keys) == 0)]))
    inputs += [normal(2, shared, past, 4), normal(2, shared, past, 6)] * bool(past)
    options = {"open_axes": some(rng, [0, 2]), "outputs": 3 if past else 1, "opset": 23}
    return one_node("Attention", inputs, is_causal=is_causal, **options)


@drawn
def quantizations(rng):
    dtype, axis = rng.choice(["int8", "uint8", "int16"]), any_axis(rng, 2)
    shape = rng.choice([(), (4,)])
    scale, zero = np.full(shape, 0.5, "float32"), np.asarray(abs(normal(*shape)) * 9).astype(dtype)
    halves = np.round(normal(4, 4) * 300) / 4
    kind, data = rng.choice(
        [("QuantizeLinear", halves), ("DequantizeLinear", ints(*halves).astype(dtype))]
    )
    return one_node(kind, [data, scale, zero], constant=some(rng, [1, 2]), axis=axis, opset=21)


def check_draws(name, seeds, level):
    for seed in seeds:
        assert_imports(*DRAWS[name](random.Random(seed)), level=level, tolerance=2e-5)


@pytest.mark.parametrize("name", DRAWS)
def test_drawn_nodes(name):
    check_draws(name, range(6), level=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", DRAWS)
def test_more_drawn_nodes(name):
    check_draws(name, range(6, 36), level=1)


HALVES = np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, 8388609], "float32")
SIGNED = ints(7, -7, 7, -7), ints(2, 2, -2, -2)
BOXES = np.array([[[0, 0, 2, 2], [2, 1, 0, 0], [0, 0, 2, 1.5]]], "float32")


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes"),
    [
        ("Round", [HALVES], {}),
        ("Div", SIGNED, {}),
        ("Mod", SIGNED, {}),
        ("Mod", SIGNED, {"fmod": 1}),
        ("Pow", [ints(2, 9), np.float32(0.5)], {}),
        ("Pow", [HALVES[:3], ints(3)], {}),
        ("Clip", [HALVES, np.float32(1), np.float32(-1)], {}),
        ("Softplus", [HALVES * 50], {}),
        ("Elu", [HALVES], {"opset": 11}),
        ("ArgMax", [ints(1, 3, 3)], {"select_last_index": 1}),
        ("TopK", [HALVES, ints(0)], {"outputs": 2}),
        ("OneHot", [ints(-1, 0, 5), np.int64(3), HALVES[:2]], {"axis": 0}),
        ("Squeeze", [normal(1, 2, 1)], {"axes": [-1], "opset": 11}),
        ("Unsqueeze", [normal(2, 3), ints(-1, 0, 2)], {}),
        ("CumSum", [normal(2, 3), np.int32(-1)], {"reverse": 1, "exclusive": 1}),
        ("ReduceMean", [np.full(3, 2**30 + 2, "int32")], {}),
        ("DynamicQuantizeLinear", [np.zeros(3, "float32")], {"outputs": 3}),
        # The second box overlaps the first by exactly the threshold, and has its corners swapped.
        ("NonMaxSuppression", [BOXES, -HALVES[None, None, :3], ints(3), HALVES[3:4]], {}),
    ],
)
@pytest.mark.parametrize("constant", [(), (1, 2, 3)])
def test_where_onnx_and_relay_differ(kind, inputs, attributes, constant):
    assert_imports(*one_node(kind, inputs, constant=constant, **attributes), tolerance=1e-6)
