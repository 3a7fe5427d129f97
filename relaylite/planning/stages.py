"""Cutting a fused function into the pieces that a target runs with one launch each.

Most functions are one piece. Others hold operators that only move data, which become views, or
that have no generated code, or a value that is broadcast and so cheaper to compute once.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from relaylite.ir.nodes import Binding, Constant, Var
from relaylite.ir.types import TensorType
from relaylite.planning.maps import Map, is_elementwise, is_reshape, values_read


class Target(Protocol):
    """What a back end can fuse."""

    @property
    def functions(self) -> Container[str]:
        """The C functions that scalar expressions may call."""

    def takes_prologue(self, binding: Binding) -> bool:
        """Whether its kernel can compute its first operand with a loop."""

    def takes_epilogue(self, binding: Binding) -> bool:
        """Whether its kernel can run a loop over its result."""


@dataclass(eq=False)
class Stage:
    """`bindings` are, in order, those of `before`, the `anchor` and those of `after`.

    A stage without an anchor is the loop `after` alone.
    """

    bindings: list[Binding]
    anchor: Binding | None = None
    before: Map | None = None
    after: Map | None = None

    @property
    def result(self) -> Var:
        return self.bindings[-1].var


@dataclass(eq=False)
class _Piece:
    """A stage while it grows, from its last binding to its first."""

    anchor: Binding | None = None
    before: list[Binding] = field(default_factory=list)
    after: list[Binding] = field(default_factory=list)


@dataclass(frozen=True)
class _Home:
    """A place in one of a piece's loops; `frame` is as for `Leaf`."""

    piece: _Piece
    is_before: bool
    frame: Var

    def add(self, binding: Binding) -> None:
        (self.piece.before if self.is_before else self.piece.after).append(binding)


def _is_broadcast(operand: TensorType, result: TensorType) -> bool:
    """Whether the types show that the operand is the smaller."""
    padded = (1,) * (result.rank - operand.rank) + operand.shape
    return any(mine == 1 != theirs for mine, theirs in zip(padded, result.shape))


class _Cutter:
    def __init__(self, bindings: Sequence[Binding], result: Var, target: Target) -> None:
        self.target = target
        self.elementwise = {b.var for b in bindings if is_elementwise(b, target.functions)}
        # What a loop could compute, or follow: a reshape of anything else is simply a view.
        self.computed = set(self.elementwise)
        for binding in bindings:
            follows = is_reshape(binding) and binding.expr.operands[0] in self.computed
            if follows or target.takes_epilogue(binding):
                self.computed.add(binding.var)
        # For each variable, where its readers want it: in a loop of theirs, or (None) in memory.
        self.wanted: dict[Var, set[_Home | None]] = {result: {None}}
        self.pieces: list[_Piece] = []

    def place(self, binding: Binding) -> None:
        var, homes = binding.var, self.wanted.get(binding.var)
        if not homes:
            return
        home = next(iter(homes)) if len(homes) == 1 and var in self.computed else None
        if var in self.elementwise:
            self._place_in_loop(binding, home or _Home(self._new_piece(), False, var))
        elif home and is_reshape(binding) and not home.is_before:
            home.add(binding)
            operand = binding.expr.operands[0]
            self._want(operand, _Home(home.piece, False, operand))
        elif home and not (is_reshape(binding) or home.is_before or home.piece.anchor):
            self._place_anchor(binding, home.piece)
        else:
            self._place_anchor(binding, self._new_piece())

    def _place_in_loop(self, binding: Binding, home: _Home) -> None:
        home.add(binding)
        for operand in values_read(binding):
            self._want(operand, None if _is_broadcast(operand.tensor, binding.var.tensor) else home)

    def _place_anchor(self, binding: Binding, piece: _Piece) -> None:
        piece.anchor, operands = binding, values_read(binding)
        if self.target.takes_prologue(binding):
            first, *operands = operands
            self._want(first, _Home(piece, True, first))
        for operand in operands:
            self._want(operand, None)

    def _want(self, var: Var, home: _Home | None) -> None:
        self.wanted.setdefault(var, set()).add(home)

    def _new_piece(self) -> _Piece:
        self.pieces.append(_Piece())
        return self.pieces[-1]


def cut_into_stages(bindings: Sequence[Binding], result: Var, target: Target) -> list[Stage]:
    """The stages that compute `result`, in order. Constants are in none of them."""
    constants = {b.var: b.expr.value for b in bindings if isinstance(b.expr, Constant)}
    scalars = {var: value for var, value in constants.items() if value.ndim == 0}
    cutter = _Cutter(bindings, result, target)
    for binding in reversed(bindings):
        if binding.var not in constants:
            cutter.place(binding)
    stages = []
    for piece in reversed(cutter.pieces):
        anchor, before, after = piece.anchor, piece.before[::-1], piece.after[::-1]
        stage = Stage([*before, *([anchor] if anchor else []), *after], anchor)
        if anchor and target.takes_prologue(anchor):
            stage.before = Map(before, anchor.expr.operands[0], scalars)
        if after:
            stage.after = Map(after, stage.result, scalars)
        stages.append(stage)
    return stages
