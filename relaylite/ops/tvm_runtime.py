"""Type rules for the calls in a module that TVM has lowered to TIR kernels, and to its VM.

Such calls are `Opaque`: their attributes are kept as written, and none of them can be run.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from relaylite.ir.attributes import convert
from relaylite.ir.dtypes import DType
from relaylite.ir.operator import OperandError
from relaylite.ir.types import (
    UNKNOWN,
    DataType,
    FunctionType,
    TensorType,
    TupleType,
    Type,
    is_number,
    tensors_in,
)
from relaylite.ops import rules, sizes

Attributes: TypeAlias = Mapping[str, Any]
# From a call's attributes, its stated type and its operands' types, to its type or UNKNOWN.
Rule: TypeAlias = Callable[[Attributes, Type, Sequence[Type]], Type]

STORAGE = DataType("Storage", ())
NOTHING = TupleType(())
# Their first operand is a kernel, which `print(mod)` leaves out.
CALLERS = ("call_lowered", "vm.invoke_tvm_op", "vm.shape_func")
# They write to their operands, or free them.
EFFECTS = ("vm.invoke_tvm_op", "vm.shape_func", "memory.kill")
REASON = (
    "TVM has lowered this module to TIR kernels; run one from before its pass LowerTE "
    "(in a log, --list-modules shows them, and --module chooses)"
)


def _take(operands: Sequence[Type], **kinds: type) -> list[Any]:
    if len(operands) != len(kinds):
        raise OperandError("", f"expected operands ({', '.join(kinds)}), found {len(operands)}")
    words = {TensorType: "a tensor", TupleType: "a tuple", FunctionType: "a function"}
    for (name, kind), found in zip(kinds.items(), operands):
        if not isinstance(found, kind):
            raise OperandError(name, f"expected {words.get(kind, STORAGE)}, found {found}")
    return list(operands)


def _require_buffers(kernel: FunctionType, given: Sequence[TensorType]) -> None:
    """A kernel may flatten a tensor, holds bools in bytes, and may take workspace besides."""
    buffers = list(tensors_in(TupleType(kernel.params)))
    if 0 < len(buffers) < len(given):
        raise OperandError("", f"the kernel takes {len(buffers)} buffers, not {len(given)}")
    for number, (buffer, tensor) in enumerate(zip(buffers, given), 1):
        counts = {rules.product(buffer.shape), rules.product(tensor.shape)}
        differs = len(counts) > 1 and all(map(is_number, counts))
        differs |= tensor.dtype not in (buffer.dtype, DType.BOOL)
        if differs and len(buffers) == len(given):
            raise OperandError(f"buffer {number}", f"expected {buffer}, found {tensor}")


def _call_lowered(attributes: Attributes, stated: Type, operands: Sequence[Type]) -> Type:
    """A Relay function for another compiler gives its result, and a kernel writes to buffers."""
    callee, inputs = _take(operands, callee=FunctionType, inputs=TupleType)
    given = list(tensors_in(inputs))
    if callee.result != NOTHING:
        _require_buffers(callee, given)
        return callee.result  # type: ignore[no-any-return]
    if stated != UNKNOWN:
        _require_buffers(callee, [*given, *tensors_in(stated)])
        return stated
    _require_buffers(callee, [*given, *(outputs := callee.params[len(given) :])])
    return UNKNOWN if not outputs else outputs[0] if len(outputs) == 1 else TupleType(outputs)


def _invoke(attributes: Attributes, stated: Type, operands: Sequence[Type]) -> Type:
    callee, *ends = _take(operands, callee=FunctionType, inputs=TupleType, outputs=TupleType)
    _require_buffers(callee, list(tensors_in(TupleType(tuple(ends)))))
    return NOTHING


def _shape_func(attributes: Attributes, stated: Type, operands: Sequence[Type]) -> Type:
    _take(operands, callee=FunctionType, inputs=TupleType, outputs=TupleType)
    return NOTHING


def _alloc_storage(attributes: Attributes, stated: Type, operands: Sequence[Type]) -> Type:
    """Old versions give no shape."""
    names = ("size", "alignment") if len(operands) == 2 else ("size", "shape", "alignment")
    for name, operand in zip(names, _take(operands, **dict.fromkeys(names, TensorType))):
        rules.require_integer(name, operand)
    return STORAGE


def _alloc_tensor(attributes: Attributes, stated: Type, operands: Sequence[Type]) -> Type:
    """Old versions give no offset."""
    names = ("shape",) if len(operands) == 2 else ("offset", "shape")
    storage, *_, shape = _take(operands, storage=DataType, **dict.fromkeys(names, TensorType))
    rules.require(storage == STORAGE, "storage", f"expected {STORAGE}, found {storage}")
    dtype = stated.dtype if isinstance(stated, TensorType) else DType.FLOAT32
    return _shaped(shape, attributes.get("assert_shape"), _dtype(attributes, dtype))


def _reshape_tensor(attributes: Attributes, stated: Type, operands: Sequence[Type]) -> Type:
    data, shape = _take(operands, data=TensorType, shape=TensorType)
    return _shaped(shape, attributes.get("newshape"), data.dtype)


def _shape_of(attributes: Attributes, stated: Type, operands: Sequence[Type]) -> Type:
    [data] = _take(operands, data=TensorType)
    return TensorType((data.rank,) if data.rank else (), _dtype(attributes, DType.INT64))


def _kill(attributes: Attributes, stated: Type, operands: Sequence[Type]) -> Type:
    _take(operands, value=object)
    return NOTHING


def _dtype(attributes: Attributes, default: DType) -> DType:
    try:
        return DType(convert(attributes.get("dtype", default), DType))
    except ValueError:
        raise OperandError("dtype", "expected a dtype") from None


def _shaped(vector: TensorType, written: Any, dtype: DType) -> Type:
    """The type of a tensor whose shape an operand holds, and an attribute may state."""
    rules.require_integer("shape", vector)
    if not isinstance(written, tuple):
        return UNKNOWN
    if written:
        sizes.require_integer_vector("shape", vector)
        rules.same_dim("shape", vector.shape[0], len(written), "a length of")
    return TensorType(tuple(n if type(n) is int and n >= 0 else None for n in written), dtype)


RULES: dict[str, Rule] = {
    "call_lowered": _call_lowered,
    "memory.alloc_storage": _alloc_storage,
    "memory.alloc_tensor": _alloc_tensor,
    "memory.kill": _kill,
    "vm.invoke_tvm_op": _invoke,
    "vm.reshape_tensor": _reshape_tensor,
    "vm.shape_func": _shape_func,
    "vm.shape_of": _shape_of,
}


def lowered_type(name: str, attributes: Attributes, stated: Type, types: Sequence[Type]) -> Type:
    """What the `ty=` comment has `stated`, if that is anything, once the rule agrees."""
    found = RULES[name](attributes, stated, types)
    if stated == UNKNOWN:
        rules.require(found != UNKNOWN, "", "nothing shows its type; write /* ty=... */ after it")
        return found
    if isinstance(found, TensorType) and isinstance(stated, TensorType):
        rules.require_dtype("its `ty=` comment", stated, found.dtype)
        if found.rank:  # the shape of a scalar has been typed in several ways
            rules.same_shape("its `ty=` comment", stated.shape, found.shape)
    return stated
