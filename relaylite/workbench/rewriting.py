"""`relaylite.rewrite`: a user's pattern, with a replacement as text or as a function."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from relaylite.errors import Error, describe_raised
from relaylite.ir.nodes import Binding, Block, Program, Var
from relaylite.limits import collector_paused
from relaylite.passes.matching.replacing import Replacer
from relaylite.workbench.listing import Item
from relaylite.workbench.values import Value, value_of

Replacement: TypeAlias = str | Callable[[dict[str, Value]], str | None]


def rewritten(program: Program, pattern: str, replacement: Replacement) -> Program:
    if not isinstance(replacement, str):
        return _Asking(program, pattern, replacement).result()
    replacer = Replacer(program, pattern, lambda *_: replacement)
    replacer.template(replacement)  # a slip in it is an error even if nothing matches
    with collector_paused():
        return replacer.result()


class _Asking(Replacer):
    """Replacer that shows each match to a function of the user's."""

    def __init__(
        self, program: Program, pattern: str, ask: Callable[[dict[str, Value]], str | None]
    ) -> None:
        super().__init__(program, pattern, self._answer)
        self._ask, self._values = ask, dict[Var, Value]()

    def block(self, block: Block) -> Block:
        for param in block.params:
            self._values[param] = value_of(Item(param, None, is_input=True), ())
        return super().block(block)

    def keep(self, binding: Binding) -> Var:
        self._note(binding)
        return super().keep(binding)

    def _note(self, binding: Binding) -> None:
        """A local function is still unknown within its own body."""
        args = [self._values[var] for var in binding.expr.operands if var in self._values]
        self._values[binding.var] = value_of(Item(binding.var, binding), tuple(args))

    def _answer(self, found: Mapping[str, Var], root: Binding) -> str | None:
        self._note(root)
        values = {name: self._values[var] for name, var in found.items()}
        try:
            text = self._ask(values)
        except Exception as error:
            raise Error(f"the replacement {describe_raised(error)}", root.span) from error
        if not isinstance(text, str | None):
            problem = "expected the replacement to give Relay text or None"
            raise Error(f"{problem}, found {type(text).__name__}", root.span)
        return text
