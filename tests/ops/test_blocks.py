import numpy as np
import pytest

from tests.ops.contract import assert_gives, assert_moves_any_dtype, assert_refuses, ints, op, ramp


def layouts(source, target):
    return op("layout_transform", src_layout=source, dst_layout=target)


@pytest.mark.parametrize(
    ("source", "target", "shape", "result", "at"),
    [
        ("NCHW", "NHWC", (1, 2, 3, 4), (1, 3, 4, 2), lambda n, h, w, c: (n, c, h, w)),
        ("NCW", "NCW4c", (2, 8, 3), (2, 2, 3, 4), lambda n, c, w, i: (n, c * 4 + i, w)),
        ("OI", "OI2i4o", (8, 6), (2, 3, 2, 4), lambda o, i, a, b: (o * 4 + b, i * 2 + a)),
        (
            "CW3c",
            "WC2c",
            (2, 5, 3),
            (5, 3, 2),
            lambda w, c, i: ((c * 2 + i) // 3, w, (c * 2 + i) % 3),
        ),
    ],
)
def test_layout_transform(source, target, shape, result, at):
    assert_moves_any_dtype(
        layouts(source, target), lambda x: x[at(*np.indices(result))], ramp(*shape)
    )


def test_a_last_block_is_filled_with_zeros():
    assert_gives(layouts("C", "C2c"), [ramp(3)], ints([[1, 2], [3, 0]]))


@pytest.mark.parametrize(("layout", "order"), [("NCHW", (0, 1, 2, 3)), ("NHWC", (0, 2, 3, 1))])
@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_and_space(layout, order, mode):
    deep = ramp(2, 12, 2, 3)
    n, c, y, x = np.indices((2, 3, 4, 6))
    within = y % 2 * 2 + x % 2
    wide = deep[n, within * 3 + c if mode == "DCR" else c * 4 + within, y // 2, x // 2]
    deep, wide = deep.transpose(order), wide.transpose(order)
    assert_gives(op("nn.depth_to_space", block_size=2, layout=layout, mode=mode), [deep], wide)
    if mode == "DCR":
        operator = op("nn.space_to_depth", block_size=2, layout=layout, mode="")
        assert_gives(operator, [wide], deep)
        assert_gives(operator, [wide[:0]], deep[:0])


def test_batch_and_space():
    wide, margins = ramp(2, 3, 4, 2), ((1, 0), (0, 2))
    padded = np.pad(wide, ((0, 0), *margins, (0, 0)), constant_values=-1)
    batched = np.concatenate([padded[:, y::2, x::3] for y in range(2) for x in range(3)])
    forth = op("nn.space_to_batch_nd", block_shape=(2, 3), paddings=margins, pad_value=-1)
    assert_gives(forth, [wide], batched)
    assert_gives(op("nn.batch_to_space_nd", block_shape=(2, 3), crops=margins), [batched], wide)


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (layouts("NCHW", "OIDX"), 'dst_layout: expected the letters of "NCHW"'),
        (layouts("NNHW", "NHW"), "src_layout"),
        (layouts("NCW", "NWC"), "expected rank 3"),
        (layouts("NCW4c", "NCW"), "blocks of 4"),
        (op("nn.depth_to_space", block_size=2), "divisible by 4"),
        (op("nn.space_to_depth", block_size=2), "divisible by 2"),
        (op("nn.space_to_depth", block_size=0), "1 or more"),
        (op("nn.space_to_batch_nd", paddings=((0, 0),)), "each of block_shape (2)"),
        (op("nn.space_to_batch_nd", block_shape=2, paddings=((0, 1),)), "divisible by 2"),
        (op("nn.batch_to_space_nd", block_shape=2, crops=((0, 0),)), "divisible by 2"),
        (op("nn.batch_to_space_nd", block_shape=1, crops=((2, 1),)), "crops: expected to crop"),
    ],
)
def test_refusals(operator, message):
    assert_refuses(operator, [ramp(1, 2, 3, 3)], message)
