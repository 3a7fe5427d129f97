"""Operators that a user has written as functions on NumPy arrays."""

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from relaylite.errors import describe_raised, hint_among
from relaylite.ir.attributes import plain
from relaylite.ir.dtypes import DType, plain_bools
from relaylite.ir.operator import ArrayModule, Op, OperandError, require_allocatable
from relaylite.ir.refinement import admits, is_static, opened
from relaylite.ir.types import (
    UNKNOWN,
    Dim,
    TensorType,
    TupleType,
    Type,
    is_number,
    is_plain,
    map_leaves,
    tensors_in,
)
from relaylite.limits import MAX_RANK, MAX_TYPE_DEPTH
from relaylite.ops.foreign import Foreign

_TRIAL_SIZES = (8, 12)  # for every open size, in turn


class UserFunction:
    """What `register_operator` was given."""

    def __init__(self, compute: Callable[..., Any], infer: Callable[..., Any] | None) -> None:
        self.compute, self.infer, self.signature = compute, infer, inspect.signature(compute)
        parameters = self.signature.parameters.values()
        self.attributes = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._inferred_from = _keywords_of(infer) if infer else None
        self._trials: dict[tuple[tuple[Type, ...], str], Type] = {}

    def check_call(self, types: Sequence[Type], attributes: Mapping[str, Any]) -> None:
        if not is_plain(operands := TupleType(tuple(types))):
            raise OperandError("", f"expected tensors and tuples of them, found {operands}")
        for name in () if self.takes_any else attributes:
            if name not in self.attributes:
                raise OperandError(name, f"no such attribute{hint_among(name, self.attributes)}")
        try:
            self.signature.bind(*types, **attributes)
        except TypeError as error:
            raise OperandError("", f"the call does not fit its function: {error}") from None

    def inferred(self, types: Sequence[Type], attributes: Mapping[str, Any]) -> Type:
        """`infer` is given those attributes that it has parameters for."""
        assert self.infer
        wanted = attributes if self._inferred_from is None else self._inferred_from
        taken = {name: value for name, value in attributes.items() if name in wanted}
        return _read_pair(_called(self.infer, "infer=", map(_pair, types), taken))

    def tried(self, types: Sequence[Type], attributes: Mapping[str, Any]) -> Type:
        if (key := (tuple(types), repr(attributes))) not in self._trials:
            require_allocatable(TupleType(tuple(types)))
            try:
                with np.errstate(all="ignore"):
                    given = _called(
                        self.compute, "a trial on zeros", map(_zeros, types), attributes
                    )
            except OperandError as error:
                raise OperandError("", f"{error}; give it infer=, or a `ty=` comment") from None
            self._trials[key] = _type_of_result(given)
        return self._trials[key]


class Registered(Foreign, variant=True):
    """A call of a `UserFunction`."""

    function: UserFunction

    @property
    def data_dependent(self) -> bool:  # type: ignore[override]
        return not is_static(self.result)

    def settings(self) -> dict[str, Any]:
        defaults = self.function.attributes.items()
        known = {name: value for name, value in defaults if value is not inspect.Parameter.empty}
        return known | self._keywords()

    def _keywords(self) -> dict[str, Any]:
        return {name: plain(value) for name, value in self.written}

    def settled(self, result: Type) -> Op:
        return self.replace(result=result)

    def result_type(self, *types: Type) -> Type:
        function, keywords, attributes = self.function, self._keywords(), self.settings()
        function.check_call(types, keywords)
        if function.infer is None:
            is_known = self.result != UNKNOWN
            return self.result if is_known else _at_any_size(function.tried, types, keywords)
        with suppress(OperandError):  # as when it does arithmetic on a size that is open
            return _with_known_names(function.inferred(types, attributes), TupleType(types))
        return _at_any_size(function.inferred, types, attributes)

    def evaluate_as(self, result: Type, xp: ArrayModule, *values: Any) -> Any:
        """The function gets and gives copies, so it may write to those, or keep them."""
        operands = map_leaves(lambda x: np.array(x, order="C") if xp is np else x.get(), values)
        given = _called(self.function.compute, "its function", operands, self._keywords())
        found = _type_of_result(given)
        for expected in (result, self.result):
            if not admits(expected, found):
                raise OperandError("", f"expected its function to give {expected}, found {found}")
        return _copied(given, xp)


def _called(function: Callable[..., Any], subject: str, args: Any, keywords: Any) -> Any:
    try:
        return function(*args, **keywords)
    except (Exception, SystemExit) as error:
        raise OperandError("", f"{subject} {describe_raised(error)}") from None


def _keywords_of(function: Callable[..., Any]) -> set[str] | None:
    """None if it takes any."""
    parameters = inspect.signature(function).parameters.values()
    return (
        None if any(p.kind is p.VAR_KEYWORD for p in parameters) else {p.name for p in parameters}
    )


def _at_any_size(rule: Callable[..., Type], types: Sequence[Type], attributes: Any) -> Type:
    """By a rule that takes only numbers. A size that changes with the open ones is open."""
    sizes = {d for tensor in tensors_in(TupleType(tuple(types))) for d in tensor.shape}
    if not (unknown := [dim for dim in sizes if not is_number(dim)]):
        return rule(types, attributes)
    first, second = (rule([_sized(t, size) for t in types], attributes) for size in _TRIAL_SIZES)
    return _joined(first, second, unknown[0] if len(unknown) == 1 else None)


def _map_sizes(type: Type, change: Callable[[Dim], Dim]) -> Type:
    if isinstance(type, TupleType):
        return TupleType(tuple([_map_sizes(field, change) for field in type.fields]))
    assert isinstance(type, TensorType)
    return type.with_shape(map(change, type.shape))


def _sized(type: Type, size: int) -> Type:
    return _map_sizes(type, lambda dim: dim if is_number(dim) else size)


def _with_known_names(type: Type, operands: Type) -> Type:
    names = {dim for tensor in tensors_in(operands) for dim in tensor.shape if isinstance(dim, str)}
    return _map_sizes(type, lambda dim: dim if is_number(dim) or dim in names else None)


def _joined(first: Type, second: Type, name: Dim) -> Type:
    if not admits(opened(first), second):
        raise OperandError("", f"it gives {first} for some sizes, and {second} for others")
    others = (dim for tensor in tensors_in(second) for dim in tensor.shape)

    def joined(dim: Dim) -> Dim:
        other = next(others)
        return dim if dim == other else name if (dim, other) == _TRIAL_SIZES else None

    return _map_sizes(first, joined)


def _pair(type: Type) -> Any:
    """A traced size is pinned to its number."""
    if isinstance(type, TupleType):
        return tuple(map(_pair, type.fields))
    assert isinstance(type, TensorType)
    return tuple(int(dim) if is_number(dim) else dim for dim in type.shape), type.dtype.value


def _zeros(type: Type) -> Any:
    if isinstance(type, TupleType):
        return tuple(map(_zeros, type.fields))
    assert isinstance(type, TensorType)
    return np.zeros(type.sizes, type.dtype.numpy)


def _read_pair(given: Any, depth: int = 0) -> Type:
    match given:
        case [[*shape], str() | np.dtype() | type() as dtype] if len(shape) <= MAX_RANK:
            with suppress(ValueError, TypeError):
                known = DType(dtype if isinstance(dtype, str) else np.dtype(dtype).name)
                return TensorType(tuple(map(_read_size, shape)), known)
        case [*fields] if depth < MAX_TYPE_DEPTH and all(
            isinstance(f, tuple | list) for f in fields
        ):
            return TupleType(tuple([_read_pair(field, depth + 1) for field in fields]))
    raise OperandError("", f"expected infer= to give (shape, dtype), found {given!r:.100}")


def _read_size(dim: Any) -> Dim:
    if dim is None or isinstance(dim, str):
        return dim
    if not isinstance(dim, numbers.Integral) or int(dim) < 0:
        raise ValueError(dim)
    return int(dim)


def _type_of_result(given: Any, depth: int = 0) -> Type:
    if isinstance(given, tuple | list) and depth < MAX_TYPE_DEPTH:
        return TupleType(tuple([_type_of_result(field, depth + 1) for field in given]))
    found = type(given).__name__
    if isinstance(given, np.ndarray | np.generic):
        with suppress(ValueError):
            return TensorType(given.shape, DType(found := given.dtype.name))
    raise OperandError("", f"expected its function to give arrays of Relay's dtypes, found {found}")


def _copied(given: Any, xp: ArrayModule) -> Any:
    if isinstance(given, tuple | list):
        return tuple([_copied(field, xp) for field in given])
    array = np.array(given, DType(given.dtype.name).numpy, order="C")
    return xp.asarray(plain_bools(array) if array.dtype == bool else array)
