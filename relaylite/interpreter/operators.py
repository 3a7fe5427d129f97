"""Running one operator call in its memory space."""

import time
import weakref
from collections.abc import Sequence
from typing import Any

from relaylite.errors import Diagnostic, Error, Span
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import Array, Op, OperandError, require_allocatable
from relaylite.ir.types import TensorType, Type, leaves, map_leaves, type_of
from relaylite.ops.annotations import Annotation, DeviceCopy
from relaylite.ops.joining import Concatenate
from relaylite.ops.lowered import Append
from relaylite.values.session import KernelRecord, Session, owner
from relaylite.values.spaces import (
    Space,
    Tensor,
    bare,
    size_in_bytes,
    to_host,
)


def failure(op: Op, error: OperandError | MemoryError, span: Span | None) -> Error:
    """The user's error for an operator that could not go on."""
    if isinstance(error, MemoryError):
        return Error(f"{op.name}: out of memory ({error or 'no details'})", span)
    return Error(f"{op.name}: {error}", span)


def tensor_types(tensors: Sequence[Tensor]) -> tuple[TensorType, ...]:
    return tuple(TensorType(tensor.shape, DType.of(tensor)) for tensor in tensors)


class OperatorCall:
    """An operator at one place in a program, with the space that its result lives in."""

    def __init__(self, op: Op, space: Space, span: Span | None) -> None:
        self.op, self.space, self.span = op, space, span
        self.fallbacks: tuple[Diagnostic, ...] = ()  # for the profile
        is_append = isinstance(op, Append) and not op.in_front
        self._joins = (is_append or isinstance(op, Concatenate)) and op.__dict__["axis"] == 0
        # The last operand types and their result: loops seldom change shapes.
        self._typed: tuple[object, Type] | None = None

    def run(self, session: Session, operands: Sequence[Any]) -> Any:
        try:
            if isinstance(self.op, DeviceCopy):
                return self._copy(session, operands[0])
            if isinstance(self.op, Annotation):
                return operands[0]
            return self._compute(session, operands)
        except (OperandError, MemoryError) as error:
            raise failure(self.op, error, self.span) from None

    def _copy(self, session: Session, value: Any) -> Any:
        def copy(tensor: Tensor) -> Tensor:
            if not hasattr(tensor, "dtype"):
                return tensor  # a function, a reference or a data value, which stays as it is
            session.stats.copied_bytes += size_in_bytes(tensor)
            copied = self.space.copy_in(tensor)
            session.allocated(bare(copied))
            return copied

        session.stats.copies += 1
        result = map_leaves(copy, value)
        session.note_peak()
        return result

    def _compute(self, session: Session, operands: Sequence[Any]) -> Any:
        start, space = time.perf_counter(), self.space
        arrays = tuple([self._open(index, operand) for index, operand in enumerate(operands)])
        with space.activate():
            type, result = self._result_type(arrays), self._extended(session, arrays)
            if result is None:
                result = self.op.evaluate_as(type, space.xp, *arrays)
        inputs, outputs = leaves(arrays), leaves(result)
        for array in outputs:
            if all(owner(array) is not owner(operand) for operand in inputs):
                session.allocated(array)
        session.note_peak()
        session.stats.kernels += 1
        if session.profile is not None:
            space.synchronize()
            seconds, taken = time.perf_counter() - start, tensor_types(inputs)
            record = KernelRecord(
                self.op.name, self.span, space.device, seconds, taken, tensor_types(outputs)
            )
            session.profile.append(record._replace(fallbacks=self.fallbacks))
        return map_leaves(space.wrap, result)

    def _extended(self, session: Session, arrays: tuple[Any, ...]) -> Array | None:
        """A concatenation along the first axis, if it makes this call's last result longer.

        A loop that collects would copy all of it in every turn. So from the second turn on, the
        result is the start of a larger array, whose rest no other value can see.
        """
        if not self._joins:
            return None
        (collected, *pieces), xp = leaves(arrays), self.space.xp
        last, room = [held() for held in session.growing.pop(self, ())] or (None, None)
        if last is None or last is not collected:
            room = result = xp.concatenate([collected, *pieces])
        else:
            had, length = len(collected), len(collected) + sum(map(len, pieces))
            if room is None or len(room) < length:
                room = xp.empty((length + length // 2, *collected.shape[1:]), collected.dtype)
                room[:had] = collected
            result = room[:length]
            for piece in pieces:
                result[had : had + len(piece)] = piece
                had += len(piece)
        session.growing[self] = weakref.ref(result), weakref.ref(room)
        return result

    def _open(self, index: int, operand: Any) -> Any:
        if index in self.op.host_operands:
            return map_leaves(to_host, operand)
        if index in self.op.type_only_operands:
            return map_leaves(bare, operand)
        return map_leaves(self.space.open, operand)

    def _result_type(self, arrays: tuple[Any, ...]) -> Type:
        key, typed = [(array.shape, array.dtype) for array in leaves(arrays)], self._typed
        if typed is None or typed[0] != key:
            result = self.op.result_type(*map(type_of, arrays))
            require_allocatable(result)
            typed = self._typed = key, result
        return typed[1]
