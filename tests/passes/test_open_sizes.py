"""Two open sizes need not be equal, and either may be a 1 that is broadcast."""

import itertools
import re

import pytest
from scipy.special import softmax

import relaylite
from tests.support import assert_same, normal


def main(body, **shapes):
    """Each letter of a shape is a size. A digit is itself, and any other is written as `?`."""
    types = {name: re.sub("[a-z]", "?", ", ".join(shape)) for name, shape in shapes.items()}
    params = ", ".join(f"%{name}: Tensor[({sizes}), float32]" for name, sizes in types.items())
    return relaylite.parse(f"def @main({params}) {{ {body} }}")


def calls(shapes, **choices):
    for sizes in itertools.product(*choices.values()):
        chosen = dict(zip(choices, sizes))
        yield [
            normal(*[int(chosen.get(size, size)) for size in shape], seed=seed)
            for seed, shape in enumerate(shapes.values())
        ]


def outcome(function, *args):
    try:
        return function(*args)
    except (relaylite.Error, ValueError):
        return None


def assert_same_outcomes(exe, reference, arguments):
    """Both give the same result, or both refuse; and some calls do either."""
    refused = set()
    for args in arguments:
        found, expected = outcome(exe, *args), outcome(reference, *args)
        assert (found is None) == (expected is None), [arg.shape for arg in args]
        refused.add(expected is None)
        if expected is not None:
            assert_same(found, expected, 1e-5)
    assert refused == {False, True}


ATTENTION = """
  %0 = reshape(nn.batch_matmul(%q, %k, transpose_b=True), newshape=[-4, -1, 2, -2]);
  nn.batch_matmul(reshape(nn.softmax(%0 + %m), newshape=[-3, -2]), %v)"""


def attend(q, k, v, m):
    scores = q @ k.transpose(0, 2, 1)
    weights = softmax(scores.reshape(len(scores) // 2, 2, *scores.shape[1:]) + m, axis=-1)
    return weights.reshape(-1, *weights.shape[2:]) @ v


@pytest.mark.usefixtures("c_compiler")
@pytest.mark.parametrize(
    ("shapes", "choices"),
    [
        (("a34", "b54", "c54", "d135"), {**dict.fromkeys("abc", (1, 2, 3, 4)), "d": (1, 2, 3)}),
        (("2a4", "2b4", "2c4", "1hde"), {**dict.fromkeys("abcde", (1, 6)), "h": (1, 2, 3)}),
    ],
)
def test_attention_takes_just_the_calls_that_its_operators_take(shapes, choices):
    module = main(ATTENTION, **(shapes := dict(zip("qkvm", shapes))))
    lowered = relaylite.transform(module, "lower.attention")
    assert "lower.attention(" in str(lowered)
    for exe in (relaylite.compile(module), relaylite.compile(lowered, opt_level=0)):
        assert_same_outcomes(exe, attend, calls(shapes, **choices))


def test_a_size_that_a_reshape_within_attention_fixes_is_still_checked():
    body = ATTENTION.replace("[-4, -1, 2, -2]", "[2, 2, 3, 5]")
    module = main(body, q="a34", k="a54", v="a54", m="1135")
    exe = relaylite.compile(relaylite.transform(module, "lower.attention"), opt_level=0)
    with pytest.raises(relaylite.Error, match="reshape"):
        exe(normal(2, 3, 4), normal(2, 5, 4), normal(2, 5, 4), normal(1, 1, 3, 5))


NORM = """%0 = %x - mean(%x, axis=[1], keepdims=True);
          %0 / sqrt(mean(%0 * %0, axis=[1], keepdims=True) + 1f)"""


@pytest.mark.usefixtures("c_compiler")
@pytest.mark.parametrize(
    ("body", "x", "y"),
    [
        (f"{NORM} * %y", "a3", "b"),
        (f"{NORM} * %y + %y", "2a", "b"),
        ("nn.softmax(%x + %y) * %y", "ab", "cd"),
        ("nn.bias_add(%x, %y)", "2a", "b"),
        ("nn.prelu(%x, %y)", "23", "b"),
        ("nn.layer_norm(%x, %y, %y)", "ab", "c"),
        ("nn.batch_norm(%x, %y, %y, %y, abs(%y)).0", "2a", "b"),
        ("variance(%x, %y, axis=[1])", "a3", "b1"),
        ("%x * ones_like(%y) - zeros_like(%y)", "a", "b"),
        ("broadcast_to_like(%x, %y)", "a", "b"),
        ("reshape_like(%x, %y)", "ab", "cd"),
        ("collapse_sum_like(%x, %y)", "ab", "cd"),
        ("nn.relu(nn.dense(%x, %x) + %y)", "a3", "bc"),
        ("tanh(nn.batch_matmul(%x, %x, transpose_b=True)) * %y", "ab3", "cd1"),
        ("concatenate((nn.dense(%x, %x), nn.dense(%y, %y)), axis=1)", "a3", "b3"),
        ("sum(reshape(%x + %y, newshape=[-1]) * %y)", "ab", "c"),
        ("nn.max_pool2d(%x, pool_size=[1, 1]) + %y", "a8b2", "cd11"),
        ("if (sum(%x) > 0f) { %x } else { %y } + %x", "a", "b"),
    ],
)
def test_no_other_rewrite_takes_open_sizes_for_equal(body, x, y):
    module, letters = main(body, x=x, y=y), sorted(set(re.findall("[a-z]", x + y)))
    levels = [relaylite.compile(module, opt_level=level) for level in (2, 0)]
    assert_same_outcomes(*levels, calls({"x": x, "y": y}, **dict.fromkeys(letters, (1, 2, 3))))
