"""Matching what a caller hands in with the parameters of the entry."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Diagnostic, Error, did_you_mean
from relaylite.ir.dtypes import DType, plain_bools
from relaylite.ir.nodes import Function, Var
from relaylite.ir.operator import Array
from relaylite.ir.types import TensorType, TupleType, Type, map_leaves
from relaylite.values.display import listed
from relaylite.values.sizes import size_mismatch
from relaylite.values.spaces import to_host

# DLPack's devices that the host reads directly: itself, and what CUDA and ROCm have pinned.
_DLPACK_HOSTS = (1, 3, 11)
# NumPy would turn these into floats without complaint.
_NOT_REAL = str | bytes | np.complexfloating | None


class Signature:
    """The parameters of one function, by position and by name."""

    def __init__(self, function: Function, name: str) -> None:
        self.name = name
        self.params = function.params
        self.by_name = {param.name or "": param for param in self.params}
        # What an array has to be to need no second look. One of bools always does.
        self._exact = [
            (param.type.dtype.numpy, param.type.shape)
            if isinstance(param.type, TensorType) and param.type.dtype is not DType.BOOL
            else (None, None)
            for param in self.params
        ]

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """One checked value for each parameter, from `f(a, b)`, `f(x=a)` or `f({"x": a})`."""
        if kwargs or len(args) != len(self.params) or (args and _is_mapping(args[0])):
            args = self._in_order(args, kwargs)
        for value, (dtype, shape) in zip(args, self._exact):
            is_array = type(value) is np.ndarray or _is_cupy(value)
            if not is_array or value.dtype is not dtype or value.shape != shape:
                return list(self._convert(dict(zip(self.params, args))).values())
        return args

    def on_host(self, values: Mapping[str, Any]) -> dict[Var, Any]:
        """The checked values of some parameters, as NumPy arrays that may be the caller's own."""
        self._require_known(values)
        given = {param: values[name] for name, param in self.by_name.items() if name in values}
        return {var: map_leaves(to_host, value) for var, value in self._convert(given).items()}

    def _in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        if len(args) == 1 and _is_mapping(args[0]):
            given = dict(args[0])
        elif len(args) <= len(self.params):
            given = dict(zip(self.by_name, args))
        else:
            expected = f"{len(self.params)} input(s) ({_listed(list(self.by_name))})"
            raise Error(f"@{self.name} takes {expected}, but got {len(args)}")
        for name, value in kwargs.items():
            if name in given:
                raise Error(f"input %{name} is given twice")
            given[name] = value
        if given.keys() != self.by_name.keys():
            given = {self._spelt(name, given): value for name, value in given.items()}
        if given.keys() != self.by_name.keys():
            self._require_known(given)
            missing = [name for name in self.by_name if name not in given]
            raise Error(f"no value for {_listed(missing)}", self.by_name[missing[0]].span)
        return [given[name] for name in self.by_name]

    def _spelt(self, name: Any, given: Mapping[str, Any]) -> Any:
        """The input that was the value `%37` of a larger program is `%v37`."""
        spelt = f"v{name}" if isinstance(name, str) and name[:1].isdigit() else name
        is_meant = spelt in self.by_name and not (name in self.by_name or spelt in given)
        return spelt if is_meant else name

    def _require_known(self, values: Mapping[str, Any]) -> None:
        for name in values:
            if name not in self.by_name:
                hint = did_you_mean(str(name), self.by_name)
                hint = hint or f" (its parameters: {_listed(list(self.by_name))})"
                raise Error(f"@{self.name} has no parameter named {name!r}{hint}")

    def _convert(self, given: Mapping[Var, Any]) -> dict[Var, Any]:
        converted, problems, names = {}, [], dict[str, int]()
        for param, value in given.items():
            try:
                converted[param] = _as_type(value, param.type)
                problem = size_mismatch(converted[param], param.type, names)
            except ValueError as error:
                problem = str(error)
            except MemoryError:
                problem = "there is no room for it as an array"
            if problem:
                problems.append(Diagnostic(f"input %{param.name}: {problem}", param.span))
        if problems:
            raise Error(problems)
        return converted


def _is_cupy(value: Any) -> bool:
    """Without importing CuPy, which is slow."""
    return type(value) is getattr(sys.modules.get("cupy"), "ndarray", None)


def _is_mapping(value: Any) -> bool:
    return type(value) is not np.ndarray and isinstance(value, Mapping)


def _listed(names: list[str]) -> str:
    return listed([f"%{name}" for name in names], 8) or "none"


def _as_type(value: Any, type: Type) -> Any:
    if isinstance(type, TensorType):
        return _as_array(value, type.dtype)
    if not isinstance(type, TupleType):
        raise ValueError(f"a value of type {type} cannot be handed in")
    if not isinstance(value, tuple | list) or len(value) != len(type.fields):
        raise ValueError(f"expected a tuple of {len(type.fields)} values, for {type}")
    return tuple(_as_type(*pair) for pair in zip(value, type.fields))


def _as_array(value: Any, dtype: DType) -> Array:
    if isinstance(value, int | float | list | tuple | range):
        return _from_numbers(value, dtype)
    array = _foreign_array(value)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype != dtype.numpy:
        raise ValueError(f"expected dtype {dtype}, found {array.dtype}{_way_out(array, dtype)}")
    return plain_bools(array) if dtype is DType.BOOL else array


def _way_out(array: Array, dtype: DType) -> str:
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        return ""
    target = "ml_dtypes.bfloat16" if dtype is DType.BFLOAT16 else f'"{dtype}"'
    return f"; nothing converts implicitly, so pass or save array.astype({target})"


def _foreign_array(value: Any) -> Array:
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise ValueError("expected a plain array, found one with masked elements")
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if _is_cupy(value):
        return value
    try:
        if not hasattr(value, "__dlpack__"):
            if not hasattr(value, "__array__"):
                raise ValueError(f"expected an array or numbers, found {type(value).__name__}")
            return np.asarray(value)
        if not hasattr(value, "__dlpack_device__") or value.__dlpack_device__()[0] in _DLPACK_HOSTS:
            # NumPy has no bfloat16 of its own, and so cannot take one through DLPack.
            is_bfloat16 = str(getattr(value, "dtype", "")) == "bfloat16"
            return np.asarray(value) if is_bfloat16 else np.from_dlpack(value)
        import cupy

        return cupy.from_dlpack(value)
    except (BufferError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(f"cannot read this {type(value).__name__}: {error}") from None


def _from_numbers(value: Any, dtype: DType) -> NDArray[Any]:
    """Floats may be rounded on the way in; nothing else may change."""
    try:
        # As objects, integers past 2^53 stay exact beside floats.
        numbers = np.array(value, dtype=object)
        if any(isinstance(item, _NOT_REAL) for item in numbers.flat):
            raise ValueError(value)
        wide = numbers.astype("float64")
        with np.errstate(all="ignore"):
            array = (wide if dtype.is_float else numbers).astype(dtype.numpy)
    except OverflowError:
        raise ValueError(f"expected numbers that fit {dtype}, found one out of range") from None
    except (ValueError, TypeError, RuntimeError):  # the last for lists that nest too deep
        raise ValueError(f"expected numbers that fit {dtype}, in lists of equal length") from None
    changed = np.isinf(array) != np.isinf(wide) if dtype.is_float else array != numbers
    if np.any(changed):
        raise ValueError(f"expected numbers that fit {dtype}, found {numbers[changed].flat[0]}")
    return array
