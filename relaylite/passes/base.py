"""What a pass is: a function from a checked program to a well-typed one."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from relaylite.errors import Diagnostic, Span
from relaylite.ir.nodes import Binding, Program


@dataclass
class Context:
    """What a pass may know besides the program, and where it gives its reasons."""

    entry: str = "main"
    # Whether anybody reads the reasons. A pass need not work them out otherwise.
    explaining: bool = False
    reasons: list[Diagnostic] = field(default_factory=list)
    # Whether the target has a kernel for a call, which lowering then does not decompose.
    has_kernel: Callable[[Binding], bool] = lambda binding: False

    def explain(self, span: Span | None, reason: str, kernel: str = "") -> None:
        """`kernel` has the operators of the group that the reason is about."""
        if self.explaining:
            related = (Diagnostic(f"kernel {kernel}", severity="note"),) if kernel else ()
            self.reasons.append(Diagnostic(reason, span, "note", related))


@dataclass(frozen=True)
class Pass:
    """`run(program, context, *, options...)`: its keyword-only parameters are its options.

    A user's pass has the function that was `given`, which `run` calls.
    """

    name: str
    run: Callable[..., Program]
    aliases: tuple[str, ...]
    given: Callable[..., Any] | None = None

    @property
    def declaration(self) -> Callable[..., Any]:
        """The function that has its options and its docstring."""
        return self.given or self.run


# That of the user's pass that is running, so that the passes which it runs give their reasons too.
ENCLOSING: ContextVar[Context | None] = ContextVar("enclosing", default=None)
PASSES: dict[str, Pass] = {}
PassFunction = TypeVar("PassFunction", bound=Callable[..., Program])


def register(name: str, *aliases: str) -> Callable[[PassFunction], PassFunction]:
    """Make a function a pass. `aliases` are TVM's spellings; `--list` shows its docstring."""

    def add(function: PassFunction) -> PassFunction:
        PASSES[name] = Pass(name, function, aliases)
        return function

    return add
