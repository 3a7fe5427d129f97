"""From what an importer has built to a checked program."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from relaylite.checker.check import check_program
from relaylite.importing.builder import Builder
from relaylite.ir.builder import Value
from relaylite.ir.names import Names
from relaylite.ir.nodes import Block, Constant, Ends, Function, Program, Var
from relaylite.passes.dead_code import prune

_MOST_IN_TEXT = 16  # elements of a constant that is not a weight
_RESERVED_WEIGHT_NAME = "__metadata__"  # by safetensors


@dataclass(frozen=True)
class Imported:
    """A model as one function, what the model calls its constants, and its ends' scales."""

    main: Function
    names: dict[Var, str | None]
    ends: Ends

    @classmethod
    def of(cls, b: Builder, inputs: Iterable[Value], results: Sequence[Value]) -> "Imported":
        result = b.var_of(results[0] if len(results) == 1 else results)
        for var, origins in b.origins.items():  # they are in no program yet
            var.origins = tuple(origins)
        bindings = (*[binding for binding, _ in b.constants], *b.bindings)
        main = prune(Function(Block(tuple(map(b.var_of, inputs)), bindings, result)), set())
        ends = Ends(
            {param.name: b.scales.get(param) for param in main.params},
            tuple([b.scales.get(value.var) for value in results]),
        )
        return cls(main, {binding.var: name for binding, name in b.constants}, ends)

    def whole(self) -> Program:
        """The program with its weights as constants."""
        return check_program(Program({"main": self.main}, ends=self.ends))

    def apart(self) -> tuple[Program, dict[str, NDArray[Any]]]:
        """The program with its weights as parameters after the inputs, and their values."""
        main = self.main
        names = Names([_RESERVED_WEIGHT_NAME, *(param.name or "" for param in main.params)])
        params, bindings, weights = list(main.params), [], {}
        for binding in main.body.bindings:
            if isinstance(binding.expr, Constant) and binding.expr.value.size > _MOST_IN_TEXT:
                binding.var.name = name = names.unused(str(self.names[binding.var] or "constant"))
                weights[name] = binding.expr.value
                params.append(binding.var)
            else:
                bindings.append(binding)
        body = Block(tuple(params), tuple(bindings), main.body.result)
        return check_program(Program({"main": replace(main, body=body)}, ends=self.ends)), weights
