"""Helpers that tests of every layer share."""

import ml_dtypes  # noqa: F401 (it teaches NumPy the name "bfloat16")
import numpy as np

import relaylite

LEVELS = (0, 1, 2)


def checked(text):
    return relaylite.check(relaylite.parse(text))


def run(text, *args, level=0, **options):
    """The result of a program's @main."""
    return relaylite.compile(relaylite.parse(text), opt_level=level, **options)(*args)


def tensor(array):
    """The Relay type of an array, as text."""
    return f"Tensor[({', '.join(map(str, array.shape))}), {array.dtype}]"


def function_of(body, **arrays):
    """The text of a @main with one parameter for each array."""
    params = ", ".join(f"%{name}: {tensor(array)}" for name, array in arrays.items())
    return f"def @main({params}) {{\n{body}\n}}"


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def assert_same(found, expected, tolerance=0.0):
    """Same nesting, dtypes and shapes; floats within `tolerance` of the expected peak."""
    if isinstance(expected, tuple):
        assert isinstance(found, tuple)
        assert len(found) == len(expected)
        for pair in zip(found, expected):
            assert_same(*pair, tolerance)
        return
    expected = np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(found, expected)
        return
    found, expected = found.astype("float64"), expected.astype("float64")
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * peak)
