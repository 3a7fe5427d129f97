"""ONNX Runtime's attention operators, against ONNX Runtime."""

import numpy as np
import pytest

import relaylite
from relaylite.planning.steps import Launch
from tests.onnx.models import assert_imports, by_kind, codes, ints, microsoft, reference, refusals
from tests.planning.support import steps_of
from tests.support import assert_same, normal

I = np.int32  # noqa: E741
PROJECTED = [normal(2, 3, 6), normal(6, 24) / 2, normal(24)]
QUANTIZED = [codes(2, 3, 6), codes(6, 24), normal(24), np.float32(0.01)]
QKV = [normal(2, 3, 8, seed=seed) for seed in range(3)]
CROSS = [QKV[0], normal(2, 5, 8), normal(2, 5, 12)]
PAST = normal(2, 2, 2, 2, 4)
KEYS, LONGER = I([[0, 1, 1], [1, 0, 0]]), I([[0, 1, 1, 1, 1], [1, 1, 0, 1, 0]])
OPEN = {"open_axes": [0, 1]}


@by_kind(
    [
        ("Attention", PROJECTED, {"scale": 0.3}),
        ("Attention", PROJECTED, {"unidirectional": 1, "outputs": 2, **OPEN}),
        ("Attention", [*PROJECTED, I([2, 3])], OPEN),
        ("Attention", [*PROJECTED, I([1, 2])], {"mask_filter_value": -1.0}),
        ("Attention", [*PROJECTED, I([3, 2, 1, 0])], {}),
        ("Attention", [*PROJECTED, I([3, 2, 1, 0])], OPEN),
        ("Attention", [*PROJECTED, I([1, 2, 2, 0])], {"mask_filter_value": -1.0}),
        ("Attention", [*PROJECTED, I([2, 1, 0, 3, 6, 0, 3, 6])], {}),
        ("Attention", [*PROJECTED, KEYS], {"unidirectional": 1, "mask_filter_value": -1.0}),
        ("Attention", [*PROJECTED, KEYS], {"unidirectional": 1}),
        ("Attention", [*PROJECTED, I(normal(2, 3, 3) > -1)], {"mask_filter_value": -3.0}),
        (
            "Attention",
            [*PROJECTED, LONGER, PAST],
            {"unidirectional": 1, "outputs": 2, "open_sizes": {0: "bs", 3: "bt", 4: ".b.p"}},
        ),
        ("Attention", [*PROJECTED, None, PAST], {"outputs": 2}),
        ("Attention", [*PROJECTED, KEYS, None, normal(1, 2, 3, 3)], {}),
        ("Attention", PROJECTED, {"qkv_hidden_sizes": [6, 6, 12]}),
        ("QAttention", [*QUANTIZED, np.float32(0.003), KEYS, np.uint8(120), np.uint8(130)], {}),
        (
            "QAttention",
            [*QUANTIZED, np.abs(normal(24)) / 300, None, np.uint8(120), codes(24), PAST],
            {"unidirectional": 1, "outputs": 2, "scale": 0.1},
        ),
        ("MultiHeadAttention", QKV, {"unidirectional": 1, **OPEN}),
        ("MultiHeadAttention", [*CROSS, normal(28)], {"scale": 0.3}),
        ("MultiHeadAttention", [*CROSS, None, LONGER, normal(2, 1, 3, 5)], {}),
        ("MultiHeadAttention", [*CROSS, None, I([4, 2])], {}),
        ("MultiHeadAttention", CROSS, {"unidirectional": 1}),
        ("MultiHeadAttention", [QKV[0][:, :1], *CROSS[1:]], {"unidirectional": 1}),
        ("MultiHeadAttention", [QKV[0], *PAST], {}),
        ("MultiHeadAttention", [QKV[0], *PAST, normal(24)], {}),
        ("MultiHeadAttention", [*QKV, normal(24)], {"outputs": 3}),
        (
            "MultiHeadAttention",
            [*QKV, normal(24), LONGER, None, *PAST],
            {
                "unidirectional": 1,
                "outputs": 3,
                "open_sizes": {0: "bs", 1: "bs", 2: "bs", 4: "bt", 6: "b.p", 7: "b.p"},
            },
        ),
    ]
)
def test_attention(kind, inputs, options):
    assert_imports(*microsoft(kind, inputs, num_heads=2, **options))


def grouped(
    new, old, lasts, total, *, packed=False, pairs=0, extra=(), dtype="float32", size=16, **options
):
    """Four heads that share two, with every length open. `old` is the past buffer's."""
    batch = len(lasts)
    qkv = [
        normal(batch, new, size * heads, seed=i, dtype=dtype) for i, heads in enumerate((4, 2, 2))
    ]
    qkv = [np.concatenate(qkv, -1), None, None] if packed else qkv
    past = [None] * 2 if old is None else list(normal(2, batch, 2, old, size, dtype=dtype))
    angles = normal(12, pairs, dtype=dtype)
    tables = [np.cos(angles), np.sin(angles)] if pairs else [None, None]
    return microsoft(
        "GroupQueryAttention",
        [*qkv, *past, I(lasts), I(total), *tables, *extra],
        open_sizes={0: "bs", 1: "bs", 2: "bs", 3: "b.p", 4: "b.p", 5: "b"},
        constant=[7, 8],
        outputs=3,
        **{"num_heads": 4, "kv_num_heads": 2, "do_rotary": int(pairs > 0), **options},
    )


# The new tokens, the past buffer's length, seqlens_k and total_sequence_length.
STEPS = {
    "prompt": (4, 0, [3, 3], 4),
    "padded prompts": (5, 0, [4, 0, 2], 5),
    "prompt into a long buffer": (3, 7, [2, 1], 3),
    "token": (1, 4, [4], 5),
    "tokens after unequal pasts": (1, 5, [5, 0, 3], 6),
    "token into a long buffer": (1, 9, [3, 5], 6),
    "second prompt": (3, 4, [6], 7),
    "second prompt into a long buffer": (3, 9, [5], 6),
}
FORMS = {
    "plain": {},
    "packed and rotary": {"packed": True, "pairs": 8, "scale": 0.4},
    "interleaved": {"pairs": 8, "rotary_interleaved": 1},
    "partly rotary": {"pairs": 8, "size": 32},
    "window": {"local_window_size": 2},
    "softcap": {"softcap": 1.5, "local_window_size": 3},
    "not causal": {"causal": 0},
}


def assert_takes_every_step(form, level):
    models, calls = zip(*[grouped(*step, **FORMS[form]) for step in STEPS.values()])
    module = relaylite.parse(relaylite.to_text(relaylite.from_onnx(models[0])))
    executable = relaylite.compile(module, opt_level=level)
    for call in calls:
        found, expected = executable(call), reference(models[0], call)
        if "local_window_size" in FORMS[form]:
            # ONNX Runtime's two kernels disagree on the window of a token that is padding.
            is_padding = np.arange(found[0].shape[1]) > call["in5"][:, None]
            assert np.isfinite(found[0]).all()
            expected[0][is_padding] = found[0][is_padding]
        assert_same(found, expected, 1e-5)
    return executable


@pytest.mark.parametrize("form", FORMS)
def test_grouped_attention_takes_every_step_in_one_program(form):
    assert_takes_every_step(form, level=0)


@pytest.mark.parametrize(
    ("step", "options"),
    [
        ((4, None, [3, 1], 4), {"pairs": 8}),
        ((3, 0, [2, 2], 3), {"pairs": 8, "extra": [ints([5, 9, 7], [1, 3, 2])]}),
        ((1, 3, [3, 2], 4), {"pairs": 8, "extra": [ints([7], [1])]}),
        ((3, 2, [4], 5), {"extra": [None, normal(1, 4, 3, 5)]}),
        ((1, 8, [4, 2], 5), {"extra": [None, normal(2, 1, 1, 5)], "softcap": 2.0}),
    ],
)
def test_optional_inputs_of_grouped_attention(step, options):
    assert_imports(*grouped(*step, **options))


def test_a_bias_that_is_too_short_is_an_error():
    model, arguments = grouped(*STEPS["token"], extra=[None, normal(1, 1, 1, 4)])
    with pytest.raises(relaylite.Error, match="GroupQueryAttention"):
        relaylite.compile(relaylite.from_onnx(model), opt_level=0)(arguments)


def test_grouped_attention_in_half_precision():
    assert_imports(*grouped(*STEPS["second prompt"], pairs=8, dtype="float16"), tolerance=2e-3)


def test_what_lies_beyond_the_valid_past_is_not_read():
    model, arguments = grouped(*STEPS["token into a long buffer"])
    arguments["in3"][:, :, 5:] = arguments["in4"][:, :, 5:] = np.nan
    assert_imports(model, arguments)


@pytest.mark.parametrize("level", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_lengths_that_the_buffers_cannot_hold_are_errors(level):
    model, arguments = grouped(*STEPS["token"])
    executable = relaylite.compile(relaylite.from_onnx(model), opt_level=level)
    steps = [(1, 2, [4], 5), (1, 4, [4], 4), (2, 2, [0], 4), (2, 0, [-1], 2), (2, 0, [2], 2)]
    calls = [grouped(*step)[1] for step in steps]
    for call in calls:
        with pytest.raises(relaylite.Error, match="GroupQueryAttention"):
            executable(call)
    assert_same(executable(arguments), reference(model, arguments), 1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("c_compiler")
@pytest.mark.parametrize("form", ["packed and rotary", "window"])
def test_grouped_attention_in_kernels(form):
    executable = assert_takes_every_step(form, level=2)
    assert "rl_attention" in [step.kernel for step in steps_of(executable, Launch)]


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (grouped(*STEPS["token"], smooth_softmax=1), "smooth_softmax: expected"),
        (grouped(*STEPS["token"], sliding_window_cache=1), "sliding_window_cache: expected"),
        (grouped(*STEPS["token"], extra=[None, None, normal(4)]), "head_sink is not supported"),
        (grouped(*STEPS["token"], local_window_size=0), "local_window_size: expected"),
        (grouped(*STEPS["token"], do_rotary=1), "the input cos_cache is missing"),
        (grouped(*STEPS["token"], kv_num_heads=3), "a multiple of kv_num_heads"),
        (microsoft("Attention", PROJECTED, num_heads=2, do_rotary=1), "do_rotary: expected"),
        (microsoft("Attention", [*PROJECTED, KEYS[None, None]], num_heads=2), "a mask of 4 axes"),
        (microsoft("MultiHeadAttention", [normal(2, 3, 2, 3, 4)], num_heads=2), "packed"),
        (microsoft("MultiHeadAttention", QKV, num_heads=2, outputs=4), "its output 3 is not"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(made, message):
    [found] = refusals(made[0])
    assert message in found
