"""Calls of operators that are not relaylite's own."""

from typing import Any

from relaylite.ir.attributes import Attributes
from relaylite.ir.builder import Builder
from relaylite.ir.nodes import Library
from relaylite.ir.operator import Op, Precision
from relaylite.ir.types import UNKNOWN, Type


class Foreign(Op):
    """A call whose attributes are kept as written. Passes neither fold, merge nor fuse it.

    `result` is the type in its `ty=` comment, if there is one, until the checker has `settled` it.
    """

    called: str
    written: tuple[tuple[str, Any], ...]  # `Attributes`, which cannot be resolved from here
    result: Type = UNKNOWN

    precision = Precision.NEVER
    widen = False

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.called

    def attributes(self) -> Attributes:
        return self.written

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.written if name}

    def result_type(self, *types: Type) -> Type:
        return self.result

    def settled(self, result: Type) -> Op:
        """The call as a checked program has it, given the type that the checker found."""
        return self


class Defined(Foreign, variant=True):
    """A call of an operator that is written in Relay: the function of that name in `library`.

    The checker types it by an instance of that function, which takes its place before it is run.
    """

    library: Library
    is_settled: bool = False

    @property
    def draws(self) -> bool:  # type: ignore[override]
        return self.called in self.library.drawing

    def settled(self, result: Type) -> Op:
        return self.replace(result=result, is_settled=True)


class Sketch(Foreign, variant=True):
    """A call in a definition or a pattern, of a built-in operator or one of the same library.

    Only the attributes that are `written` count in a pattern, so required ones may be missing.
    """

    @property
    def draws(self) -> bool:  # type: ignore[override]
        kind = Builder.operators().get(self.called)
        return bool(kind and kind.draws)
