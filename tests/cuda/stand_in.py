"""A strict stand-in for the module `cupy`, which computes on the host. See arrays.py."""

import inspect
import sys
from contextlib import contextmanager
from functools import cache
from types import ModuleType, SimpleNamespace

import cupy
import cupyx.scipy.special
import numpy as np

from tests.cuda import blas, emulator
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


def _matmul(a, b):
    left, right = unwrapped((a, b))
    assert left.dtype == right.dtype
    assert left.dtype.name not in ("float16", "bfloat16"), "CuPy does not sum these as we do"
    if left.dtype.kind in "iu" and left.shape[-2] > GPU.integer_rows:
        raise RuntimeError("CUDA_ERROR_INVALID_VALUE: invalid argument")
    GPU.launched.append("matmul")
    with np.errstate(all="ignore"):
        return on_device(np.matmul(left, right))


def _einsum(equation, *operands, optimize):
    """CuPy's calls its `matmul`, where any operand may be a column."""
    if any(a.dtype.kind in "biu" and a.size > GPU.integer_rows for a in operands):
        raise RuntimeError("CUDA_ERROR_INVALID_VALUE: invalid argument")
    return call(np.einsum, (equation, *operands), {"optimize": optimize})


def _where(condition, x, y):
    return _choose(condition.astype(bool, copy=False), x, y)


def _take_along_axis(a, indices, axis):
    index = [on_device(own) for own in np.ogrid[tuple(map(slice, a.shape))]]
    index[axis] = indices
    return a[tuple(index)]


def _as_strided(x, shape, strides):
    return ndarray(shape, x.dtype, x.data, strides)


class _Device:
    compute_capability = "90"

    def __init__(self, number):
        self._number = number

    def __enter__(self):
        self._before, GPU.current = GPU.current, self._number

    def __exit__(self, *error):
        GPU.current = self._before


def _wait():
    GPU.waits += 1


def _compile(source, options, cache_in_memory):
    GPU.compilations += 1
    return emulator.build(source), None


_choose = ufunc(cupy._sorting.search._where_ufunc, "where")


@cache
def modules():
    """By name, as in `sys.modules`."""
    real = cupy.cuda
    compiler = _Module(
        real.compiler, compile_using_nvrtc=_compile, CompileException=real.compiler.CompileException
    )
    types = {name: code for name, code in vars(real.runtime).items() if name.startswith("CUDA_R_")}
    cuda = _Module(
        real,
        Device=_Device,
        Module=emulator.Module,
        compiler=compiler,
        # No NVRTC has this version, so the cache cannot hand host code to a device.
        nvrtc=_Module(real.nvrtc, getVersion=lambda: (0, emulator.VERSION)),
        get_current_stream=lambda: SimpleNamespace(synchronize=_wait),
        runtime=_Module(real.runtime, getDeviceCount=lambda: 2, **types),
    )
    cuda.cublas = blas
    top = _Module(
        cupy,
        __version__=cupy.__version__,
        array=_array,
        cuda=cuda,
        empty=lambda shape, dtype: ndarray(shape, dtype),
        einsum=_einsum,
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
