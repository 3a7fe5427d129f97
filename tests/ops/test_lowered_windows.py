from tests.ops.contract import assert_gives, assert_refuses, floats, ints, op


def test_filled_conv2d():
    filled = op("lower.filled_conv2d", padding=(0, 1, 1, 0), fill=-3, out_dtype="int32")
    data, weight = ints([[[[1, 2]]]], "int8"), ints([[[[1, 10], [100, 0]]]], "int8")
    assert_gives(filled, [data, weight], ints([[[[-3 + 10 - 300, 1 + 20 - 300]]]]))
    assert_refuses(filled.replace(fill=200), [data, weight], "fill: expected int8, found 200")


def test_doubled_avg_pool2d():
    doubled = op("lower.doubled_avg_pool2d", pool_size=(1, 3), padding=(0, 1, 0, 0))
    data = ints([[[[127, 126, -128, -3]]]], "int8")
    assert_gives(doubled, [data], ints([[[[253, 83, -3]]]], "int16"))
    assert_refuses(doubled, [floats([[[[1, 2]]]])], "data: expected")
