"""The stand-in's arrays: NumPy arrays behind a wall, with CuPy's rules and CuPy's oddities.

The installed CuPy says which names and keywords exist, and which dtype each ufunc computes in.
Where its results are undefined or differ from NumPy's (`_ODD`, `_positions`), so do these.
"""

import inspect
import operator
import re
import threading
from functools import cache
from types import SimpleNamespace

import cupy
import numpy as np
import scipy.special
from cupy._core._scalar import CScalar


class _Machine:
    """Two devices, and counts of what was asked of them."""

    def __init__(self):
        self._thread = threading.local()
        self.reset()

    def reset(self):
        self.waits, self.uploads, self.launched, self.memory_limit = 0, 0, [], 1 << 32
        self.products, self.arrays, self.compilations = [], 0, 0
        self.integer_rows = 128 * 65_535  # that the grid of CuPy's kernel has room for

    @property
    def current(self):
        return getattr(self._thread, "device", 0)

    @current.setter
    def current(self, number):
        self._thread.device = number


GPU = _Machine()


class Pointer:
    def __init__(self, memory, offset, device):
        self.memory, self.offset, self.device_id = memory, offset, device
        self.ptr = memory.ctypes.data + offset

    def __add__(self, offset):
        return Pointer(self.memory, self.offset + offset, self.device_id)


class ndarray:
    __array_ufunc__ = __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        if memptr is None:
            nbytes = int(np.prod(shape, dtype=object)) * np.dtype(dtype).itemsize
            if nbytes > GPU.memory_limit:
                raise cupy.cuda.memory.OutOfMemoryError(nbytes, 0)
            memptr = Pointer(np.full(nbytes, 0xFF, "uint8"), 0, GPU.current)
        self._host = np.ndarray(shape, dtype, memptr.memory, memptr.offset, strides)
        self.data, self.base = memptr, None
        GPU.arrays += 1
        self.device = SimpleNamespace(id=memptr.device_id)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        real, ours = getattr(cupy.ndarray, name), getattr(self._host, name)
        if not callable(ours):
            return wrapped(ours, [self]) if isinstance(ours, np.ndarray) else ours

        def method(*args, **kwargs):
            signature_of(real).bind(self, *args, **kwargs)
            own = _ODD_ROUTINES.get(name) or getattr(np.ndarray, name)
            return call(own, (self, *args), kwargs, computes=name not in _VIEWS)

        return method

    @property
    def flags(self):
        flags = self._host.flags
        return type(_probe("bool").flags)(flags.c_contiguous, flags.f_contiguous, self.base is None)

    def get(self):
        GPU.waits += 1
        return self._host.copy()

    def tolist(self):
        return self.get().tolist()

    def item(self):
        return self.get().item()

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack__(self, **kwargs):
        raise BufferError("the stand-in exports nothing")

    def __dlpack_device__(self):
        return 2, self.device.id

    @property
    def __cuda_array_interface__(self):
        return {}

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index):
        return wrapped(self._host[_positions(self, index)], [self])

    def __setitem__(self, index, value):
        target, value, index = unwrapped(self), unwrapped(value), _positions(self, index)
        if not any(isinstance(part, np.ndarray) for part in index):
            target[index] = value
            return
        # Threads write in no order. Here the first wins, where NumPy lets the last.
        places = np.arange(target.size).reshape(target.shape)[index]
        values = np.broadcast_to(np.asarray(value, target.dtype), places.shape)
        target.flat[places.ravel()[::-1]] = values.ravel()[::-1]


def _positions(array, index):
    """Index arrays wrap around, a mask makes the host wait, and integers give 0-d views."""
    parts = list(unwrapped(index if isinstance(index, tuple) else (index,)))
    if not any(part is ... for part in parts):
        parts.append(...)
    is_mask = [isinstance(part, np.ndarray) and part.dtype == bool for part in parts]
    widths = [
        p.ndim if mask else int(p is not None and p is not ...) for p, mask in zip(parts, is_mask)
    ]
    GPU.waits += any(is_mask)
    axis = 0
    for number, part in enumerate(parts):
        if isinstance(part, np.ndarray) and not is_mask[number]:
            assert part.dtype.kind in "iu"
            parts[number] = np.asarray(part.astype("int64") % max(array.shape[axis], 1))
        axis += array.ndim - sum(widths) if part is ... else widths[number]
    return tuple(parts)


def on_device(values):
    array = ndarray(np.shape(values), values.dtype)
    array._host[...] = values
    return array


def unwrapped(value, computes=True):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, ndarray):
        if computes and value.device.id != GPU.current:
            raise ValueError(f"the array is on device {value.device.id}, not on {GPU.current}")
        return value._host
    if isinstance(value, tuple | list):
        return type(value)(unwrapped(item, computes) for item in value)
    return value


def wrapped(result, sources):
    """A view of one of `sources` if NumPy made one, and otherwise a new array."""
    if result is None:
        return None
    if isinstance(result, tuple | list):
        return tuple(wrapped(item, sources) for item in result)
    result = np.asarray(result)
    for source in sources:
        if result is source._host:
            return source
        offset = result.ctypes.data - source.data.ptr
        if result.size and np.may_share_memory(result, source.data.memory):
            view = ndarray(result.shape, result.dtype, source.data + offset, result.strides)
            view.base = source if source.base is None else source.base
            return view
    return on_device(result)


def call(function, args, kwargs, computes=True):
    sources = [value for value in (*args, *kwargs.values()) if isinstance(value, ndarray)]
    kwargs = {name: unwrapped(value, computes) for name, value in kwargs.items()}
    return wrapped(function(*unwrapped(args, computes), **kwargs), sources)


@cache
def signature_of(real):
    """Compiled methods have theirs only in the docstring, with C types before the names."""
    try:
        return inspect.signature(real)
    except ValueError:
        text = re.match(r"[\w.]+\((.*?)\)( ->|$)", real.__doc__, re.M)[1]
    untyped = re.sub(r"[\w.]+ (?=\w)", "", text)
    return inspect.signature(eval(f"lambda {untyped}: None"))


@cache
def _probe(dtype):
    """One of CuPy's own arrays, over an address that is never read."""
    memory = cupy.cuda.UnownedMemory(4096, 16, None, 0)
    return cupy.ndarray((), dtype, cupy.cuda.MemoryPointer(memory, 0))


def ufunc(real, name):
    """The stand-in for one of CuPy's ufuncs."""
    function = _ODD.get(name) or getattr(np, name, None) or getattr(scipy.special, name)
    loops = {}

    def apply(*operands, out=None):
        values = unwrapped(operands)
        probes = [_probe(v.dtype) if isinstance(v, np.ndarray) else CScalar(v) for v in values]
        loop = real._ops.guess_routine(real.name, loops, probes, None, real._out_ops)
        dtypes, [result_dtype] = loop.resolve_dtypes(probes, [None])
        with np.errstate(all="ignore"):
            result = function(*[np.asarray(*pair) for pair in zip(values, dtypes, strict=True)])
            result = np.asarray(result).astype(result_dtype)
        if out is None:
            return on_device(result)
        np.copyto(unwrapped(out), result, "same_kind")
        return out

    return apply


def _floor_divide(a, b):
    if a.dtype.kind == "f":
        return np.floor(a / b)
    overflows = (a == np.iinfo(a.dtype).min) & (b == -1) & (a.dtype.itemsize >= 4)
    return np.where(overflows, 99, a // b)


def _fmod(a, b):
    if a.dtype.kind not in "iu":
        return np.fmod(a, b)
    return np.where(b == 0, 0, np.fmod(a.astype("float64"), b.astype("float64")))


def _shift(function):
    return lambda a, b: np.where((b < 0) | (b >= 8 * max(a.itemsize, 4)), 99, function(a, b))


def _extreme_position(function):
    """Of several NaN any may be found; here it is the last."""

    def find(a, axis):
        nan = np.flip(a != a, axis)
        return np.where(nan.any(axis), a.shape[axis] - 1 - nan.argmax(axis), function(a, axis))

    return find


def _stable_argsort(a, axis=-1, kind=None):
    assert kind in (None, "stable")
    assert a.size, "CuPy does not spare Thrust an empty array"
    return np.argsort(a, axis, kind="stable")


_ODD = {
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: (
        (a - _floor_divide(a, b) * b) * (b != 0 if a.dtype.kind in "iu" else 1)
    ),
    "fmod": _fmod,
    "left_shift": _shift(np.left_shift),
    "right_shift": _shift(np.right_shift),
}
_ODD_ROUTINES = {
    "argmax": _extreme_position(np.argmax),
    "argmin": _extreme_position(np.argmin),
    "argsort": _stable_argsort,
    "take": lambda a, indices, axis: np.take(a, indices, axis, mode="wrap"),
}
# These launch nothing, so they do not mind which device is current.
_VIEWS = {"swapaxes", "transpose", "view"}


def routine(name):
    """What the stand-in computes for one of CuPy's functions."""
    return _ODD_ROUTINES.get(name) or operator.attrgetter(name)(np)


def _define_operators():
    binary = {
        **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide"},
        **{"floordiv": "floor_divide", "mod": "remainder", "pow": "power"},
        **{"lshift": "left_shift", "rshift": "right_shift"},
        **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    }
    others = {
        **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
        **{"eq": "equal", "ne": "not_equal", "neg": "negative", "invert": "invert"},
    }
    for short, name in (binary | others).items():
        apply = ufunc(getattr(cupy, name), name)
        setattr(ndarray, f"__{short}__", apply)
        if short in binary:
            setattr(ndarray, f"__r{short}__", lambda a, b, apply=apply: apply(b, a))
            setattr(ndarray, f"__i{short}__", lambda a, b, apply=apply: apply(a, b, out=a))


_define_operators()
