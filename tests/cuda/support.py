"""Compiling for the GPU, and bringing results back."""

import relaylite
from relaylite.ir.types import map_leaves
from relaylite.values.spaces import device_of
from tests.support import function_of


def on_gpu(body, level=2, device="cuda", **arrays):
    """The executable of a @main over the arrays. Those named w, w2, ... are constants."""
    weights = {name: array for name, array in arrays.items() if name[0] == "w"}
    module = relaylite.parse(function_of(body, **arrays))
    return relaylite.compile(module, params=weights, opt_level=level, device=device)


def inputs_among(arrays):
    return {name: array for name, array in arrays.items() if name[0] != "w"}


def result_on_gpu(body, level=2, **arrays):
    return fetched(on_gpu(body, level, **arrays)(inputs_among(arrays)))


def fetched(value, device="cuda:0"):
    """Results on the host. They have to be on that device."""

    def fetch(array):
        assert str(device_of(array)) == device
        return array.get()

    return map_leaves(fetch, value)
