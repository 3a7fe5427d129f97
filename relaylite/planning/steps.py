"""What a plan is made of. All of it is data: there is no address and no closure in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from relaylite.errors import Span
from relaylite.ir.guards import Guard, surely_equal
from relaylite.ir.operator import Op
from relaylite.ir.sizes import Exact
from relaylite.ir.types import Type
from relaylite.planning.views import Buffer, Known, View, views_in


@dataclass(eq=False, slots=True)
class Origin:
    """The group that some steps stand for, with its types in this plan."""

    name: str
    span: Span | None
    operands: Sequence[Type]
    result: Type
    # For each operator that runs on array code: its name, its place, and why.
    fallbacks: list[tuple[str, Span | None, str]] = field(default_factory=list)


class Step:
    """Work on views. Memory is laid out by these three lists alone.

    `streams` are further reads, which the step's first write may take the place of: the step is
    done with each of their positions before it writes that position.
    """

    origin: Origin | None = None
    reads: Sequence[View] = ()
    writes: Sequence[View] = ()
    streams: Sequence[View] = ()

    @property
    def blocks(self) -> Sequence[list["Step"]]:
        return ()

    def buffers(self) -> Iterator[Buffer]:
        """All whose memory the step itself may touch."""
        for view in (*self.reads, *self.streams, *self.writes):
            yield from view.buffer.behind()

    def can_overwrite(self, buffer: Buffer) -> bool:
        """Whether the step reads each of the buffer's bytes only for the result that goes there."""
        written = self.writes[0]
        if not (written.fills_buffer and surely_equal(written.buffer.nbytes, buffer.nbytes)):
            return False
        if any(buffer in view.buffer.behind() for view in self.reads):
            return False
        return all(
            view.buffer is buffer and view.fills_buffer and surely_equal(view.size, written.size)
            for view in self.streams
            if buffer in view.buffer.behind()
        )


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step, each before those nested in it."""
    for step in steps:
        yield step
        for block in step.blocks:
            yield from walk(block)


class ArrayCode(Step):
    """An operator's `compute`, on NumPy or CuPy. Its attributes may be traced sizes.

    An operand is a view, an array or a `Known` that is read on the host, or just a type.
    """

    def __init__(
        self, op: Op, operands: tuple[Any, ...], result: Any, type: Type, span: Span | None
    ) -> None:
        self.op, self.operands, self.result, self.type, self.span = op, operands, result, type, span
        self.reads, self.writes = views_in(operands), views_in(result)


class Launch(Step):
    """A kernel with its fields. It reads every view among them but `writes` and `streams`.

    If the kernel can find a fault in its operands, `fault` is the array code that names it.
    """

    fault: ArrayCode | None = None

    def __init__(
        self, kernel: str, fields: Any, writes: Sequence[View], streams: Sequence[View] = ()
    ) -> None:
        self.kernel, self.fields, self.writes, self.streams = kernel, fields, writes, streams
        self.reads = reads = _views_among(fields, [])
        for view in (*writes, *streams):
            del reads[next(index for index, read in enumerate(reads) if read is view)]


def _views_among(fields: Any, found: list[View]) -> list[View]:
    for value in fields:
        if isinstance(value, View):
            found.append(value)
        elif isinstance(value, tuple | list):
            _views_among(value, found)
    return found


class Copy(Step):
    """A copy by the array library."""

    def __init__(self, source: View, target: View) -> None:
        self.streams, self.writes = [source], [target]


class Fill(Step):
    """A `Known`, written to memory by the array library."""

    def __init__(self, known: Known, target: View) -> None:
        self.known, self.writes = known, [target]


class Inspect(Step):
    """An operator's `identity_by_value`, whose answer goes to `flag`."""

    def __init__(self, op: Op, operands: tuple[Any, ...], flag: View) -> None:
        self.op, self.operands = op, operands
        self.reads, self.writes = views_in(operands), [flag]


class Point(Step):
    """From here on, an alias or a cursor starts where `target` does."""

    def __init__(self, buffer: Buffer, target: View) -> None:
        self.buffer, self.reads = buffer, [target]


class Tally(Step):
    """Counts its origin as run or as skipped, for the statistics."""

    def __init__(self, is_skipped: bool) -> None:
        self.is_skipped = is_skipped


class Branch(Step):
    def __init__(self, condition: View, then: list[Step], otherwise: list[Step]) -> None:
        self.reads, self.then, self.otherwise = [condition], then, otherwise

    @property
    def blocks(self) -> Sequence[list[Step]]:
        return self.then, self.otherwise


class Loop(Step):
    """Runs `body` until a `Leave` in it, or until it has taken `turns` turns.

    After each turn the `cursors` move on by so many bytes. The whole turns are counted in `taken`.
    """

    def __init__(
        self,
        body: list[Step],
        turns: int | None = None,
        cursors: Sequence[tuple[Buffer, int]] = (),
        taken: View | None = None,
    ) -> None:
        self.body, self.turns, self.cursors = body, turns, cursors
        self.writes = [taken] if taken else []

    @property
    def blocks(self) -> Sequence[list[Step]]:
        return (self.body,)


class Leave(Step):
    """Ends the innermost loop."""


class Symbol(NamedTuple):
    """Where a call finds a size. If a name comes again, the sizes have to be equal."""

    name: str
    input: int
    axis: int


@dataclass(eq=False)
class Plan:
    """What a segment does for all sizes of its inputs that pass the `guards`.

    The slots after the arena's are those of `inputs`, of `results` and of `pointers`.
    """

    symbols: Sequence[Symbol]
    guards: Sequence[Guard]
    rooms: Sequence[tuple[str, Exact]]  # further symbols: offsets in the arena
    arena_bytes: Exact
    inputs: Sequence[View]
    results: Sequence[View]
    pointers: Sequence[Buffer]  # aliases and cursors
    steps: list[Step]
    output: Any  # a view, or tuples of views
