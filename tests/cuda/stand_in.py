"""A strict stand-in for the module `cupy`, which computes on the host. See arrays.py."""

import inspect
import sys
from contextlib import contextmanager
from functools import cache
from types import ModuleType, SimpleNamespace

import cupy
import cupyx.scipy.special
import numpy as np

from tests.cuda import emulator
from tests.cuda.arrays import GPU, call, ndarray, on_device, routine, signature_of, ufunc, unwrapped

# Their results' sizes depend on data.
_WAITING = {"argwhere", "flatnonzero", "nonzero", "unique"}


class _Module(ModuleType):
    """It has what the real module has, and no more. `own` replaces NumPy's namesakes."""

    def __init__(self, real, /, **own):
        super().__init__(real.__name__)
        self._real, self._prefix = real, "fft." * (real is cupy.fft)
        for name, value in own.items():
            is_function = inspect.isfunction(value) and callable(getattr(real, name))
            setattr(self, name, _checked(getattr(real, name), value) if is_function else value)
            assert hasattr(real, name)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if isinstance(real := getattr(self._real, name), cupy.ufunc):
            setattr(self, name, ufunc(real, name))
        else:
            setattr(self, name, _checked(real, _from_numpy(self._prefix + name)))
        return getattr(self, name)


def _checked(real, function):
    def checked(*args, **kwargs):
        signature_of(real).bind(*args, **kwargs)
        return function(*args, **kwargs)

    return checked


def _from_numpy(name):
    def function(*args, **kwargs):
        GPU.waits += name in _WAITING
        return call(routine(name), args, kwargs)

    return function


def _array(obj, order="K"):
    if isinstance(obj, ndarray):
        return on_device(obj._host)
    GPU.uploads += 1
    # CuPy clears a 0-d array whose value equals zero.
    return on_device(np.zeros_like(obj) if obj.ndim == 0 and obj == 0 else obj)


def _matmul(a, b, out=None):
    """Half precision is summed in float32, except in a lone dot product."""
    left, right = unwrapped((a, b))
    assert left.dtype == right.dtype
    assert left.dtype.name != "bfloat16", "CuPy multiplies stacks of these with integer kernels"
    GPU.launched.append("matmul")
    wide = "float32" if left.dtype == "float16" else left.dtype
    with np.errstate(all="ignore"):
        product = np.matmul(left.astype(wide), right.astype(wide)).astype(left.dtype)
        if product.shape == (1, 1):
            product[...] = (left.ravel() * right.ravel()).sum(dtype=wide)
    if out is None:
        return on_device(product)
    assert (out.shape, out.dtype, out.flags.c_contiguous) == (product.shape, product.dtype, True)
    unwrapped(out)[...] = product
    return out


def _where(condition, x, y):
    return _choose(condition.astype(bool, copy=False), x, y)


def _take_along_axis(a, indices, axis):
    index = [on_device(own) for own in np.ogrid[tuple(map(slice, a.shape))]]
    index[axis] = indices
    return a[tuple(index)]


def _as_strided(x, shape, strides):
    return ndarray(shape, x.dtype, x.data, strides)


@contextmanager
def _device(number):
    before, GPU.current = GPU.current, number
    try:
        yield
    finally:
        GPU.current = before


def _wait():
    GPU.waits += 1


def _compile(source, options, cache_in_memory):
    return emulator.build(source), None


_choose = ufunc(cupy._sorting.search._where_ufunc, "where")


@cache
def modules():
    """By name, as in `sys.modules`."""
    real = cupy.cuda
    compiler = _Module(
        real.compiler, compile_using_nvrtc=_compile, CompileException=real.compiler.CompileException
    )
    cuda = _Module(
        real,
        Device=lambda device: _device(device),
        Module=emulator.Module,
        compiler=compiler,
        get_current_stream=lambda: SimpleNamespace(synchronize=_wait),
        runtime=_Module(real.runtime, getDeviceCount=lambda: 2),
    )
    top = _Module(
        cupy,
        __version__=cupy.__version__,
        array=_array,
        cuda=cuda,
        empty=lambda shape, dtype: ndarray(shape, dtype),
        fft=_Module(cupy.fft),
        lib=_Module(
            cupy.lib, stride_tricks=_Module(cupy.lib.stride_tricks, as_strided=_as_strided)
        ),
        matmul=_matmul,
        ndarray=ndarray,
        take_along_axis=_take_along_axis,
        where=_where,
    )
    special = _Module(cupyx.scipy.special)
    scipy = _Module(cupyx.scipy, special=special)
    found = [top, special, scipy, _Module(cupyx, scipy=scipy)]
    return {module.__name__: module for module in found}


@contextmanager
def installed():
    """Within this context, importing `cupy` gives the stand-in."""
    real = {name: sys.modules[name] for name in modules()}
    GPU.reset()
    sys.modules.update(modules())
    try:
        yield modules()["cupy"]
    finally:
        sys.modules.update(real)
