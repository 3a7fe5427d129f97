"""Seeing a program's values as it runs, at any level and on any device.

A probe is put after each value that is wanted, before any pass runs. Passes keep what has an effect
and what that reads, so the probe gets the value in the shape and the layout that the user wrote,
and lets it go again. All that no probe reads is fused as usual.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import warn
from relaylite.ir.nodes import Alias, Apply, Binding, Block, Function, Program, Project, Var
from relaylite.ir.operator import Array, ArrayModule, Op
from relaylite.ir.rewrite import Rewriter
from relaylite.ir.types import TensorType, TupleType, Type
from relaylite.limits import MAX_TRACED_TURNS
from relaylite.runtime.runner import Options, Runner
from relaylite.values.session import Session
from relaylite.values.spaces import to_host
from relaylite.workbench.listing import Listing

# It is given a variable, how often that has had a value before, and the value, which it may read
# until it returns. What it returns takes the place of the value, if the probes are `forcing`.
Watcher: TypeAlias = Callable[[Var, int, NDArray[Any]], NDArray[Any] | None]


class Probe(Op):
    """Shows its operand to `look`. If `forcing`, it has the value that `look` gives."""

    look: Any
    forcing: bool

    name = "probe"
    widen = False
    draws = True  # the one effect that an operator can have
    data_dependent = True  # so that no plan takes it in

    def infer(self, data: TensorType) -> Type:
        return data if self.forcing else TupleType(())

    def compute(self, xp: ArrayModule, data: Array) -> Any:
        other = self.look(to_host(data))
        if not self.forcing:
            return ()
        return data if other is None else xp.asarray(other)


def probed(
    listing: Listing, wanted: Collection[Var], watcher: Watcher, *, forcing: bool = False
) -> Program:
    """The listing's program for one call, in which a watcher sees the `wanted` tensors."""
    turns, cut_short = Counter[Var](), list[Var]()

    def look(var: Var, array: NDArray[Any]) -> NDArray[Any] | None:
        turns[var] += 1
        if turns[var] <= MAX_TRACED_TURNS:
            return watcher(var, turns[var] - 1, array)
        if not cut_short:
            cut_short.append(var)
            problem = f"only the first {MAX_TRACED_TURNS:,} turns of a loop are looked at"
            warn(problem, listing.items[var].span, "note")
        return None

    return _Prober(listing, set(wanted), look, forcing).run(listing.program)


class _Prober(Rewriter):
    def __init__(
        self, listing: Listing, wanted: set[Var], look: Callable[..., Any], forcing: bool
    ) -> None:
        super().__init__()
        self._items, self._wanted, self._look, self._forcing = listing.items, wanted, look, forcing

    def function(self, function: Function) -> Function:
        return _unfused(super().function(function))

    def splice(self, block: Block) -> Var:
        for param in block.params:
            self.span = param.span
            self._probe(param)
        return super().splice(block)

    def rewrite(self, binding: Binding) -> Var | None:
        var, expr = binding.var, binding.expr
        if isinstance(expr, Function):
            binding = replace(binding, expr=_unfused(expr))
        elif isinstance(expr, Project) and self._items[var].parts in self.replaced:
            binding = replace(binding, expr=Alias(self.replaced[self._items[var].parts]))
        self._probe(self.keep(binding))
        return var

    def _probe(self, var: Var) -> None:
        if var in self._wanted:
            op = Probe(look=lambda array: self._look(var, array), forcing=self._forcing)
            seen = self.emit(Apply(op, (var,)), op.infer(var.tensor))
            if self._forcing:
                self.replaced[var] = seen


def _unfused(function: Function) -> Function:
    """A kernel has no room for a probe."""
    kept = tuple([pair for pair in function.attributes if pair[0] != "Primitive"])
    return replace(function, attributes=kept)


class Subject(NamedTuple):
    """A program with its inputs. `run` calls the listing's program, or one with probes."""

    listing: Listing
    run: Callable[[Program], Any]

    @classmethod
    def of(cls, listing: Listing, arguments: Sequence[Any], options: Options) -> "Subject":
        return cls(listing, lambda program: Runner(program, options).call(arguments, {}, Session()))

    def watch(self, wanted: Collection[Var], watcher: Watcher, *, forcing: bool = False) -> None:
        self.run(probed(self.listing, wanted, watcher, forcing=forcing))


def turn_key(key: str, turn: int) -> str:
    """The key of a value in a later turn of its loop."""
    return f"{key}@{turn + 1}" if turn else key


def keys_by_tensor(tensors: Mapping[str, Var]) -> dict[Var, list[str]]:
    keys = defaultdict[Var, list[str]](list)
    for key, var in tensors.items():
        keys[var].append(key)
    return dict(keys)


def every_tensor(subject: Subject) -> dict[str, NDArray[Any]]:
    """Every tensor that has a key, in the order in which they are computed."""
    keys, arrays = keys_by_tensor(subject.listing.tensors), dict[str, NDArray[Any]]()

    def keep(var: Var, turn: int, array: NDArray[Any]) -> None:
        arrays.update({turn_key(key, turn): np.array(array, order="C") for key in keys[var]})

    subject.watch(keys, keep)
    return arrays
