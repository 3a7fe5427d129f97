"""Programs as flat lists of bindings.

A block runs its bindings in order. A binding applies one expression to variables, and only
functions, branches and match arms hold further blocks. Every variable is bound exactly once in a
program, and is told from others by identity: names are for people.

Every expression offers `operands`, `blocks` and `rebuilt`, so that most traversals need not know
its kind.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

from numpy.typing import NDArray

from relaylite.errors import Error, Span, did_you_mean
from relaylite.ir.attributes import Attributes
from relaylite.ir.devices import Device
from relaylite.ir.operator import Op
from relaylite.ir.types import UNKNOWN, FunctionType, TensorType, Type

# The attributes of a function that is meant for another compiler: a pattern of its, or a region.
OFFLOAD_MARKS = ("Composite", "Compiler")
TIR = "TIR text"  # the attribute of a kernel in a lowered module, which no program can spell


@dataclass(eq=False, slots=True)
class Var:
    """A variable. Like every node, it is never changed once it is part of a program.

    A parameter, a pattern variable and a `let` have a `name`, and their `type` is an annotation
    that the checker holds them to. Other variables have no name, and their type is only what the
    checker last found. `device` is always an annotation, never an inference. `span` is where the
    name is bound.

    `origins` are the values of the user's file that this one is. A pass that writes an operator as
    several gives them all its span, but its origins only to the last. One that finds two values to
    be the same gives both their origins to the one that stays.
    """

    name: str | None = None
    type: Type = UNKNOWN
    device: Device | None = None
    span: Span | None = None
    origins: tuple[Span, ...] = ()

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """Pickles of version 1 have no origins, but a name says where one is."""
        Var.__init__(self, **state[1])
        if self.name and self.span and not self.origins:
            self.origins = (self.span._replace(name=self.name),)

    @property
    def names(self) -> list[str]:
        """What the user's file calls this value."""
        return list(dict.fromkeys([origin.name for origin in self.origins if origin.name]))

    @property
    def tensor(self) -> TensorType:
        """The type of a variable that is known to hold a tensor."""
        assert isinstance(self.type, TensorType), self.type
        return self.type


Vars: TypeAlias = tuple[Var, ...]


@dataclass(eq=False, slots=True)
class Binding:
    """`var = expr`. If `expr` is a function, its body may refer to `var`."""

    var: Var
    expr: "Expr"
    span: Span | None = None

    @property
    def layer(self) -> str | None:
        return next(
            (span.layer for span in (self.span, *self.var.origins) if span and span.layer), None
        )


@dataclass(eq=False, slots=True)
class Block:
    """`params` are a function's parameters or the variables of a match arm's pattern."""

    params: Vars
    bindings: tuple[Binding, ...]
    result: Var
    # Kept by `free_vars`, so that asking at every level of a deep nest takes linear time.
    free: Vars | None = field(default=None, init=False, repr=False)


Blocks: TypeAlias = tuple[Block, ...]


@dataclass(eq=False, slots=True)
class Expr:
    """One operation over variables."""

    @property
    def operands(self) -> Vars:
        """The variables that it reads directly, not those that its blocks capture."""
        return ()

    @property
    def blocks(self) -> Blocks:
        return ()

    def rebuilt(self, operands: Vars, blocks: Blocks = ()) -> Self:
        """The same operation over other operands and blocks."""
        return self


@dataclass(eq=False, slots=True)
class Constant(Expr):
    value: NDArray[Any]


@dataclass(eq=False, slots=True)
class Omitted(Expr):
    """`meta[relay.Constant][index]` in a dump that lacks the values."""

    index: int
    type: Type = UNKNOWN


@dataclass(eq=False, slots=True)
class Global(Expr):
    name: str


@dataclass(eq=False, slots=True)
class _OverMany(Expr):
    args: Vars

    @property
    def operands(self) -> Vars:
        return self.args

    def rebuilt(self, operands: Vars, blocks: Blocks = ()) -> Self:
        return replace(self, args=operands)


@dataclass(eq=False, slots=True)
class _OverOne(Expr):
    value: Var

    @property
    def operands(self) -> Vars:
        return (self.value,)

    def rebuilt(self, operands: Vars, blocks: Blocks = ()) -> Self:
        return replace(self, value=operands[0])


@dataclass(eq=False, slots=True)
class Apply(Expr):
    """A call of an operator."""

    op: Op
    args: Vars

    @property
    def operands(self) -> Vars:
        return self.args

    def rebuilt(self, operands: Vars, blocks: Blocks = ()) -> Self:
        return type(self)(self.op, operands)


@dataclass(eq=False, slots=True)
class Call(Expr):
    """A call of a function value."""

    callee: Var
    args: Vars
    attributes: Attributes = ()

    @property
    def operands(self) -> Vars:
        return (self.callee, *self.args)

    def rebuilt(self, operands: Vars, blocks: Blocks = ()) -> Self:
        return type(self)(operands[0], operands[1:], self.attributes)


@dataclass(eq=False, slots=True)
class Tuple(_OverMany):
    pass


@dataclass(eq=False, slots=True)
class Construct(_OverMany):
    """A data type's constructor, applied to all its fields."""

    name: str


@dataclass(eq=False, slots=True)
class Project(_OverOne):
    index: int


@dataclass(eq=False, slots=True)
class Alias(_OverOne):
    """`let %y = %x`. Where the type of `%y` fixes a size that `%x` leaves open, it is a check."""


@dataclass(eq=False, slots=True)
class RefNew(_OverOne):
    pass


@dataclass(eq=False, slots=True)
class RefRead(_OverOne):
    pass


@dataclass(eq=False, slots=True)
class RefWrite(_OverMany):
    """`args` are the reference and its new value."""


@dataclass(eq=False, slots=True)
class If(Expr):
    condition: Var
    then: Block
    otherwise: Block

    @property
    def operands(self) -> Vars:
        return (self.condition,)

    @property
    def blocks(self) -> Blocks:
        return (self.then, self.otherwise)

    def rebuilt(self, operands: Vars, blocks: Blocks = ()) -> Self:
        return type(self)(operands[0], *blocks)


@dataclass(frozen=True, slots=True)
class Wildcard:
    pass


@dataclass(frozen=True, slots=True)
class Capture:
    """A variable in a pattern. Captures bind the arm's `params`, left to right."""


@dataclass(frozen=True, slots=True)
class Destructure:
    """The pattern of a constructor or, where that is None, of a tuple."""

    constructor: str | None
    fields: tuple["Pattern", ...]
    span: Span | None = field(default=None, compare=False)


Pattern: TypeAlias = Wildcard | Capture | Destructure


@dataclass(eq=False, slots=True)
class Match(Expr):
    """One pattern for each arm. `match?` is not `complete`, and may fail at run time."""

    value: Var
    patterns: tuple[Pattern, ...]
    arms: Blocks
    complete: bool = True

    @property
    def operands(self) -> Vars:
        return (self.value,)

    @property
    def blocks(self) -> Blocks:
        return self.arms

    def rebuilt(self, operands: Vars, blocks: Blocks = ()) -> Self:
        return replace(self, value=operands[0], arms=blocks)


@dataclass(eq=False, slots=True)
class Function(Expr):
    """`result_type` and `result_device` are annotations; checking fills in the first."""

    body: Block
    result_type: Type = UNKNOWN
    type_params: tuple[str, ...] = ()
    attributes: Attributes = ()
    result_device: Device | None = None
    span: Span | None = None

    @property
    def params(self) -> Vars:
        return self.body.params

    @property
    def blocks(self) -> Blocks:
        return (self.body,)

    @property
    def type(self) -> FunctionType:
        params = tuple(param.type for param in self.params)
        return FunctionType(params, self.result_type, self.type_params)

    def attribute(self, key: str) -> Any:
        return dict(self.attributes).get(key)

    @property
    def is_primitive(self) -> bool:
        """Whether it is a fused group, to be run as one kernel."""
        return bool(self.attribute("Primitive"))

    @property
    def is_sealed(self) -> bool:
        """Whether some back end takes it as a whole, so that passes keep it and its inside."""
        marks = (*OFFLOAD_MARKS, TIR)
        return self.is_primitive or any(key in marks for key, _ in self.attributes)

    @property
    def tir(self) -> str | None:
        """The text of the kernel that it stands for. That is empty if the module lacks it."""
        text = self.attribute(TIR)
        return text if isinstance(text, str) else None

    def rebuilt(self, operands: Vars, blocks: Blocks = ()) -> Self:
        return replace(self, body=blocks[0])


@dataclass(eq=False, slots=True)
class TypeDefinition:
    """`constructors` maps each name to the types of its fields."""

    params: tuple[str, ...]
    constructors: Mapping[str, tuple[Type, ...]]
    extern: bool = False
    span: Span | None = None


class Scale(NamedTuple):
    """Codes that stand for (code - zero) * scale. `scale` is the value of a float32."""

    scale: float
    zero: int


class Ends(NamedTuple):
    """The scales that a model's file gives the inputs of @main, by name, and its results."""

    inputs: Mapping[str | None, Scale | None]
    results: tuple[Scale | None, ...]


@dataclass(eq=False, repr=False, slots=True)
class Library:
    """The functions of one file that define operators or patterns, and those that they call.

    They are never checked as they stand, since each call gives them other types. `drawing` has
    the names of those that may draw random numbers.
    """

    functions: Mapping[str, Function]
    types: Mapping[str, TypeDefinition]
    drawing: tuple[str, ...] = ()
    # Kept by `checker/instances.py`.
    found: dict[Any, Any] = field(default_factory=dict, init=False)


@dataclass(eq=False, slots=True)
class Program:
    """A module's definitions, by name and in the order of the text.

    Only an imported model has `ends`. They change no result, and are not printed. Of its own
    `library`, the text has the operators that are called, and the `patterns`.
    """

    functions: Mapping[str, Function]
    types: Mapping[str, TypeDefinition] = field(default_factory=dict)
    ends: Ends | None = None
    library: Library | None = None
    patterns: tuple[str, ...] = ()

    @property
    def templates(self) -> dict[str, Library]:
        """The name of each function of its library, with that library."""
        return dict.fromkeys(self.library.functions, self.library) if self.library else {}

    def function(self, name: str) -> Function:
        """The function that the user asked for by name."""
        if name not in self.functions:
            known = ", ".join(f"@{other}" for other in list(self.functions)[:8]) or "none"
            hint = did_you_mean(name, self.functions, "@") or f" (its functions: {known})"
            raise Error(f"the program has no function @{name}{hint}")
        return self.functions[name]


def _unpickled(
    _: list[Block], functions: Mapping[str, Function], types: Mapping[str, TypeDefinition]
) -> Program:
    """Pickles of version 1 name this function, and the classes above with their fields."""
    return Program(functions, types)


def draws(expr: Expr) -> bool:
    """Whether a call has an effect, such as taking random numbers, beside giving its value."""
    return isinstance(expr, Apply) and expr.op.draws
