"""What an operator is: the one class through which every other layer knows it."""

import inspect
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, IntEnum
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar, dataclass_transform

from relaylite.errors import Diagnostic, hint_among
from relaylite.ir.attributes import Attributes, Unused, Value, convert, describe, show
from relaylite.ir.dtypes import DType
from relaylite.ir.scalar import CScalar
from relaylite.ir.types import TensorType, TupleType, Type, map_leaves, tensors_in, type_of
from relaylite.limits import MAX_RANK, MAX_TENSOR_BYTES

Array: TypeAlias = Any  # a NumPy or a CuPy array
ArrayModule: TypeAlias = Any  # `numpy` or `cupy`
Rule = TypeVar("Rule")

_BUILT_IN = "relaylite.ops."
# What an operator claims about its `compute`, on the strength of which that may never be run.
_CLAIMS = {
    *("scalar", "ufunc", "compute_into", "movement", "identity_by_shape", "identity_by_value"),
    *("decompose", "fusion", "type_only_operands", "host_result"),
}


class OperandError(Exception):
    """An operator refuses an operand or an attribute. The caller knows where, and adds that."""

    def __init__(self, subject: str, problem: str, *related: Diagnostic) -> None:
        super().__init__(f"{subject}: {problem}" if subject else problem)
        self.subject, self.related = subject, related


class Fusion(IntEnum):
    """How an operator joins others in one kernel, from the easiest to the hardest."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    REDUCE = 3
    OUT = 4  # elementwise operators may be fused onto its output
    OPAQUE = 8


class Precision(Enum):
    """Whether mixed precision narrows an operator."""

    ALWAYS = "always"
    FOLLOW = "follow"
    NEVER = "never"


class Movement(Enum):
    """Whether the result is the first operand's memory, seen in another way."""

    NONE = "none"
    RESHAPE = "reshape"  # the same elements in the same order
    VIEW = "view"  # `compute` returns a view, whatever the strides, and reads no element


class _Printed(NamedTuple):
    default: Any


def printed(default: Any) -> Any:
    """The default of an attribute that TVM's parser insists on, so that it is always printed."""
    return _Printed(default)


REQUIRED: Any = object()


class Field(NamedTuple):
    """The declaration of one attribute."""

    annotation: Any
    default: Any
    always_printed: bool


class Operand(NamedTuple):
    """The declaration of one operand, read from the signature of `infer`."""

    name: str
    kind: type | None  # TensorType, TupleType, or None for any type
    optional: bool


@dataclass_transform(kw_only_default=True, frozen_default=True)
class _Record:
    """Keyword construction from annotated fields.

    Real dataclasses would do, but making one takes a millisecond and there are hundreds of
    operators, which every command would wait for.
    """

    def __init__(self, **attributes: Any) -> None:
        fields = _fields(type(self))
        values = {name: field.default for name, field in fields.items()} | attributes
        if len(values) > len(fields) or any(value is REQUIRED for value in values.values()):
            raise TypeError(f"{type(self).__name__} takes {list(fields)}, not {list(attributes)}")
        self.__dict__.update(values)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("operators are immutable")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An old pickle lacks the fields that came after it."""
        _Record.__init__(self, **state)

    def _key(self) -> str:
        # repr tells 0.0 from -0.0 and makes NaN equal to itself, which == does not.
        return repr([self.__dict__[name] for name in _fields(type(self))])

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash((type(self), self._key()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self._key()}"

    def replace(self, **attributes: Any) -> Self:
        """A copy with some attributes changed."""
        kept = {name: self.__dict__[name] for name in _fields(type(self))}
        return type(self)(**kept | attributes)


class _ByMeaning(type):
    """Makes `isinstance`, `issubclass` and `case` go by an operator's meaning, not by its code.

    Every rule picks its operators in one of those ways, so none can catch a mere subclass.
    """

    _kinds: tuple[type, ...] = ()  # the classes whose rules hold for this one, nearest first

    def __instancecheck__(cls, instance: object) -> bool:
        return cls in getattr(type(instance), "_kinds", ())

    def __subclasscheck__(cls, other: type) -> bool:
        return cls is other or cls in getattr(other, "_kinds", ())


class Op(_Record, metaclass=_ByMeaning):
    """An operator together with the values of its attributes, which are its annotated fields.

    A subclass defines `decompose`, or `infer` and `compute`, with one parameter for each operand,
    and overrides whatever else applies to it. Its docstring is its entry in the operator reference.

    Inheritance only shares code. A subclass of `Relu` is not an instance of `Relu` or of
    `Elementwise`, and has none of their `_CLAIMS`. There are two ways to share rules as well:

    - A *family* is a class in `ops/` that has no name, such as `Reduction`. A class in `ops/` that
      derives straight from it is a member, and has to mean what the family's docstring says.
    - `class FastExp(Exp, variant=True)` declares that every rule for `Exp` holds for it.
    """

    name: ClassVar[str]
    fusion: ClassVar[Fusion] = Fusion.OPAQUE
    precision: ClassVar[Precision] = Precision.FOLLOW
    movement: ClassVar[Movement] = Movement.NONE
    # The function of `xp` that is the whole of `compute`, if one is. It can write in place.
    ufunc: ClassVar[str | None] = None
    # The function of `xp` that a family's `compute` calls; by default `ufunc`. Subclasses keep it.
    array_function: ClassVar[str]
    # Convolutions, matrix products and attention: worth keeping on the default device.
    heavy: ClassVar[bool] = False
    # Whether `compute` gets float32 in place of float16 and bfloat16. Off where data only moves.
    widen: ClassVar[bool] = True
    # Whether the result's size depends on the values of operands, and not on their sizes alone.
    data_dependent: ClassVar[bool] = False
    # Whether each call takes fresh random numbers. That is an effect: see `passes/effects.py`.
    # The calls of a lowered module that write or free memory claim it too, to keep their turn.
    draws: ClassVar[bool] = False
    # Whether the result lives on the host, wherever the operands are.
    host_result: ClassVar[bool] = False
    # Positions of operands: those read on the host, those of which only the type matters, and
    # those that mixed precision leaves wide.
    host_operands: ClassVar[tuple[int, ...]] = ()
    type_only_operands: ClassVar[tuple[int, ...]] = ()
    wide_operands: ClassVar[tuple[int, ...]] = ()

    def __init_subclass__(cls, variant: bool = False) -> None:
        is_built_in = cls.__module__.startswith(_BUILT_IN)
        kinds: set[type] = {cls, Op}
        for base in cls.__bases__:
            if variant or (is_built_in and not hasattr(base, "name")):
                kinds.update(getattr(base, "_kinds", ()))
        cls._kinds = tuple([base for base in cls.__mro__ if base in kinds])
        if ufunc := vars(cls).get("ufunc"):
            cls.array_function = ufunc
        if not kinds.issuperset(cls.__bases__):
            # Where there is no `compute`, the decomposition is the code and no mere claim.
            kept = {"decompose"} if cls.compute is Op.compute else set()
            for claim in _CLAIMS - vars(cls).keys() - kept:
                setattr(cls, claim, getattr(Op, claim))

    def infer(self, *args: Any, **kwargs: Any) -> Type:
        """The result's type, or OperandError. It runs again on the concrete shapes of each call."""
        raise NotImplementedError

    def compute(self, xp: ArrayModule, /, *args: Any, **kwargs: Any) -> Any:
        """The result, for operands that `infer` accepted. It never writes to them.

        It may be a view of an operand or have another dtype: `evaluate` converts it.
        """
        raise NotImplementedError

    def decompose(self, b: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The result in terms of other operators, from a `Builder` and its `Value`s.

        Whatever has no rule for this operator uses it. It has to fail at run time wherever the
        operator does. None declines, as where open sizes hide a check that the others would skip.
        """
        return None

    def compute_into(self, out: Array, /, *args: Any, **kwargs: Any) -> bool:
        """Write the result of NumPy operands to `out` without a temporary, if it can be done."""
        return False

    def scalar(self, c: CScalar, /, *args: Any, **kwargs: Any) -> str | None:
        """One element as a C expression, if the operator is elementwise over broadcast operands.

        The operands are names of locals. None means that these dtypes have no generated code.
        """
        return None

    def infer_operands(self, operands: Sequence[Type | None]) -> Sequence[Type | None]:
        """Types for the operands still unknown (None), as far as the others decide them."""
        return operands

    def refine(self, result: Type, constants: Sequence[Array | None]) -> Type:
        """A more precise result type, given the values of those operands that are constants."""
        return result

    def multiply_adds(self, *args: Any, **kwargs: Any) -> int:
        """How many products it sums, given the static types of its result and of its operands."""
        return 0

    def caveat(self, *args: Any, **kwargs: Any) -> str | None:
        """For the operands' types: what running the call has to guess, since the text omits it."""
        return None

    def literal_operands(self) -> tuple[int, ...]:
        """The positions of operands that TVM takes only as constants, in a fused function too."""
        return ()

    def identity_by_shape(self, *args: Any, **kwargs: Any) -> int | None:
        """For static operand types: which tensor the result merely repeats, up to a reshape.

        Tensors are counted left to right, through tuples. None means that there is work to do.
        """
        return None

    def identity_by_value(self, *args: Any, **kwargs: Any) -> bool:
        """Whether the result repeats the first operand, which is known to be just as large.

        The other operands are NumPy arrays; of the first only the shape may be read.
        """
        return False

    @classmethod
    def rule_in(cls, table: Mapping[Any, Rule]) -> Rule | None:
        """The entry for this class, or else for what it is a variant or a member of."""
        return next((table[kind] for kind in cls._kinds if kind in table), None)

    @classmethod
    def fields(cls) -> Mapping[str, Field]:
        return _fields(cls)

    @classmethod
    def operands(cls) -> tuple[Operand, ...]:
        return _operands(cls)

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Value]) -> Self:
        """The operator that a call in the text describes; OperandError names a bad attribute."""
        values = cls.read_attributes(attributes)
        for name, field in _fields(cls).items():
            if field.default is REQUIRED and name not in values:
                problem = f"this attribute is required; expected {describe(field.annotation)}"
                raise OperandError(name, problem)
        return cls(**values)

    @classmethod
    def read_attributes(cls, attributes: Mapping[str, Value]) -> dict[str, Any]:
        """Some attributes as the fields hold them, less those that have no effect."""
        fields, values = _fields(cls), {}
        for name, value in attributes.items():
            if name not in fields:
                raise OperandError(name, f"no such attribute{hint_among(name, fields)}")
            if (annotation := fields[name].annotation) != Unused:
                try:
                    values[name] = convert(value, annotation)
                except ValueError:
                    problem = f"expected {describe(annotation)}, found {show(value)}"
                    raise OperandError(name, problem) from None
        return values

    def settings(self) -> dict[str, Any]:
        """Every attribute that has an effect, with the defaults."""
        fields = _fields(type(self)).items()
        return {name: self.__dict__[name] for name, field in fields if field.annotation != Unused}

    def attributes(self) -> Attributes:
        """The attributes to print, in order."""
        pairs = ((name, field, self.__dict__[name]) for name, field in _fields(type(self)).items())
        return tuple(
            (name, value)
            for name, field, value in pairs
            if field.always_printed or repr(value) != repr(field.default)
        )

    @classmethod
    def check_operands(cls, types: Sequence[Type | None]) -> None:
        """Refuse a wrong number of operands, or a wrong kind among those that are known."""
        declared = _operands(cls)
        if not sum(not operand.optional for operand in declared) <= len(types) <= len(declared):
            names = ", ".join(f"[{o.name}]" if o.optional else o.name for o in declared)
            count = f"{len(declared)} operand{'s' * (len(declared) != 1)}"
            raise OperandError("", f"expected {count} ({names}), found {len(types)}")
        for operand, found in zip(declared, types):
            if operand.kind and found is not None and not isinstance(found, operand.kind):
                wanted = "a tensor" if operand.kind is TensorType else "a tuple"
                raise OperandError(operand.name, f"expected {wanted}, found {found}")

    def result_type(self, *types: Type) -> Type:
        """`infer`, after checking the number and the kinds of the operands."""
        self.check_operands(types)
        result = self.infer(*types)
        if any(tensor.rank > MAX_RANK for tensor in tensors_in(result)):
            raise OperandError("", f"the result would have more than {MAX_RANK} axes")
        return result

    def evaluate(self, xp: ArrayModule, *values: Any) -> Any:
        """Check the operands' real shapes, then compute a result of exactly the inferred dtype."""
        result = self.result_type(*map(type_of, values))
        require_allocatable(result)
        return self.evaluate_as(result, xp, *values)

    def evaluate_as(self, result: Type, xp: ArrayModule, *values: Any) -> Any:
        """`evaluate`, for a caller that has already run the type rule on these shapes."""
        operands = map_leaves(_widened, values) if self.widen else values
        return _conform(xp, self.compute(xp, *operands), result)


def require_allocatable(type: Type) -> None:
    """Refuse a tensor past the size limit before anything tries to allocate it."""
    for tensor in tensors_in(type):
        if (size := tensor.nbytes or 0) > MAX_TENSOR_BYTES:
            limit = f"the limit is {MAX_TENSOR_BYTES >> 30} GiB"
            raise OperandError("", f"{tensor} would take {size // 2**30:,} GiB; {limit}")
        # NumPy cannot describe such an empty tensor, and indices along its axes would not fit.
        if tensor.nbytes == 0 and math.prod(filter(None, tensor.sizes)) > MAX_TENSOR_BYTES:
            raise OperandError("", f"{tensor} is empty, but its other sizes are past the limit")


def _widened(value: Array) -> Array:
    return value.astype("float32") if DType.of(value).is_half else value


def _conform(xp: ArrayModule, value: Any, type: Type) -> Any:
    if isinstance(type, TupleType):
        return tuple([_conform(xp, *pair) for pair in zip(value, type.fields, strict=True)])
    assert isinstance(type, TensorType)
    return xp.asarray(value).astype(type.dtype.numpy, copy=False)


def _read_fields(cls: type) -> dict[str, Field]:
    fields = {}
    for name, annotation in typing.get_type_hints(cls, include_extras=True).items():
        if typing.get_origin(annotation) is not ClassVar:
            default = getattr(cls, name, REQUIRED)
            always = isinstance(default, _Printed)
            fields[name] = Field(annotation, default.default if always else default, always)
    return fields


def _read_operands(cls: type[Op]) -> tuple[Operand, ...]:
    operands = []
    for parameter in list(inspect.signature(cls.infer, eval_str=True).parameters.values())[1:]:
        optional = parameter.default is None
        kind = typing.get_args(parameter.annotation)[0] if optional else parameter.annotation
        known = kind if kind in (TensorType, TupleType) else None
        operands.append(Operand(parameter.name, known, optional))
    return tuple(operands)


# Read on first use, since a program uses few of the operators.
_fields: Callable[[type], dict[str, Field]] = cache(_read_fields)
_operands: Callable[[type], tuple[Operand, ...]] = cache(_read_operands)
