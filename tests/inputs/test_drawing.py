"""Drawn inputs suit the program that they are drawn for."""

import numpy as np
import pytest

import relaylite
from relaylite.api import checked_program
from relaylite.errors import collect_notices
from relaylite.inputs.request import Request, complete

V = "Tensor[(500), float32]"
IDS = "Tensor[(500), int64]"


def drawn(params, body):
    """The inputs by position, and the result for them."""
    module = relaylite.parse(f"def @main({params}) {{ {body} }}")
    with collect_notices():
        arguments = complete(checked_program(module), "main", Request()).arguments
    return arguments, relaylite.compile(module, opt_level=0)(*arguments)


@pytest.mark.parametrize(
    "body",
    [
        "take(%table, %i, axis=1, mode='fast')",
        "take(%table, cast(reshape(%i, newshape=[5, -1]), dtype='int32'), axis=-1)",
        "let %f = fn (%pair) { take(%pair.0, %pair.1, axis=1) }; %f((%table, %i))",
        "(take(%table, %i, axis=0), take(%table, %i, axis=1))",
        "adv_index((transpose(%table), %i))",
        "one_hot(%i, 1f, 0f, depth=7, axis=-1, dtype='float32')",
    ],
)
def test_indices_cover_their_range_and_no_more(body):
    (indices, _), _ = drawn(f"%i: {IDS}, %table: Tensor[(90, 7), float32]", body.replace("'", '"'))
    assert set(indices) == set(range(7))


@pytest.mark.parametrize(
    "body",
    [
        "nn.batch_norm(expand_dims(%y, axis=0), %y, %y, %y, %x).0",
        "%y / sqrt(%x + 1e-5f)",
        "log(%x) + acos(%y)",
        "power(%x, 0.3f) + acosh(%y)",
    ],
)
def test_values_stay_within_domains(body):
    (x, _), result = drawn(f"%x: {V}, %y: {V}", body)
    assert x.min() > 0
    assert np.isfinite(result).all()


def test_a_square_leaves_its_operand_free():
    (x,), _ = drawn(f"%x: {V}", "sqrt(%x * %x)")
    assert x.min() < 0 < x.max()


@pytest.mark.parametrize(
    ("data", "weight", "layer"),
    [
        ("16, 200", "200, 200", "nn.dense({}, {})"),
        ("16, 200", "40000", "nn.matmul({}, reshape({}, newshape=[200, 200]))"),
        ("1, 32, 12, 12", "32, 32, 3, 3", "nn.conv2d({}, {}, padding=[1, 1])"),
        (
            "1, 12, 12, 32",
            "3, 3, 32, 32",
            'nn.conv2d({}, {}, padding=[1, 1], data_layout="NHWC", kernel_layout="HWIO")',
        ),
    ],
)
def test_twenty_layers_keep_the_scale(data, weight, layer):
    params, body = f"%x: Tensor[({data}), float32]", "%x"
    for index in range(20):
        params += f", %w{index}: Tensor[({weight}), float32]"
        body = layer.format(body, f"%w{index}")
    assert 0.2 < drawn(params, body)[1].std() < 5


@pytest.mark.parametrize(("name", "allowed"), [("attention_mask", {1}), ("m", {0, 1})])
def test_masks_do_not_overflow_their_penalty(name, allowed):
    (mask,), result = drawn(f"%{name}: {IDS}", f'(1f - cast(%{name}, dtype="float32")) * -3.4e38f')
    assert set(mask) == allowed
    assert np.isfinite(result).all()


@pytest.mark.parametrize(
    ("shapes", "body", "expected"),
    [
        (["?, n", "n"], "%a + %b", [(4, 4), (4,)]),
        (["?, ?", "5, 7"], "nn.dense(%a, %b)", [(4, 7), (5, 7)]),
        (["?", "?", "3", "5"], "(%a + %c, %b + %d)", [(3,), (5,), (3,), (5,)]),
        (["?, 6"], "reshape(%a, newshape=[2, 3])", [(1, 6)]),
        (
            ["?, 3, ?, ?", "2, 3, 3, 3", "10, 1800"],
            "let %f = fn (%x) { nn.conv2d(%x, %b) }; nn.dense(nn.batch_flatten(%f(%a)), %c)",
            [(4, 3, 32, 32), (2, 3, 3, 3), (10, 1800)],
        ),
    ],
)
def test_open_sizes_are_small_and_accepted(shapes, body, expected):
    params = ", ".join(f"%{n}: Tensor[({shape}), float32]" for n, shape in zip("abcd", shapes))
    assert [array.shape for array in drawn(params, body)[0]] == expected


def test_an_input_does_not_depend_on_the_others():
    (x,), _ = drawn(f"%x: {V}", "%x")
    (y, again), _ = drawn(f"%y: {V}, %x: {V}", "(%x, %y)")
    assert (x == again).all()
    assert (x != y).all()
