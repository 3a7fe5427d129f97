"""A plan as a C function. Its launches' fields are constants, unless they depend on a size."""

import textwrap
from collections.abc import Iterator, Sequence

from relaylite.errors import Error
from relaylite.ir import sizes
from relaylite.ir.guards import formula_of
from relaylite.ir.scalar import in_comment
from relaylite.ir.sizes import Exact
from relaylite.planning import steps as plans
from relaylite.planning.steps import Launch, Origin, Plan, Step
from relaylite.planning.views import CONSTANT_SLOT, View
from relaylite.standalone.memory import WeightFile, box_of
from relaylite.standalone.model import Model
from relaylite.standalone.spelling import WIDTH, Speller, indented

_MOST_NAMED = 6  # of a group's operators, in its comment


class Shared:
    """What the plans of one model have in common. It grows as they are written."""

    def __init__(self, model: Model) -> None:
        self.model, self.weights = model, WeightFile(model.machine.is_small)
        interface, pointers = model.interface, max(len(plan.pointers) for plan in model.plans)
        counts = {"INPUT": len(interface.inputs), "RESULT": len(interface.results)}
        numbered = [
            f"{k}_{i}" for k, n in (counts | {"POINTER": pointers}).items() for i in range(n)
        ]
        self.slots = ["WEIGHTS", "ARENA", *numbered]
        self.kernels: dict[str, str] = {}  # with the type of their fields
        self.code: set[str] = set()  # what the fields point to
        self.constants: dict[tuple[str, str], str] = {}  # names, by type and initializer
        self.open_fields: list[
            list[Launch]
        ] = []  # for each plan, those that are built on the stack

    def place(self, view: View) -> tuple[str, Exact]:
        if view.buffer.slot != CONSTANT_SLOT:
            return self.slots[view.buffer.slot], view.byte_offset
        start = ((), self.weights.offset_of(view.buffer))
        return "WEIGHTS", sizes.summed([start, *sizes.terms_of(view.byte_offset)])

    def speller(self, plan: Plan) -> Speller:
        model = self.model
        names = {symbol: size.c_name for symbol, size in zip(model.symbols, model.interface.sizes)}
        names |= {name: name.lstrip("_") for name, _ in plan.rooms}
        return Speller(names, box_of(model, plan), 32 if model.machine.is_small else 64, self.place)


def _comment(origin: Origin) -> str:
    names = origin.name.split("+")
    shown = "+".join(names[:_MOST_NAMED]) + "+..." * (len(names) > _MOST_NAMED)
    text = f"{f'line {origin.span.line}: ' if origin.span else ''}{shown} -> {origin.result}"
    lines = textwrap.wrap(in_comment(text.replace(" * ", " x ")), WIDTH - 20)
    return "/* " + "\n * ".join(lines) + " */"


def _braces(head: str, lines: Sequence[str]) -> str:
    return "\n".join([f"{head}{{", *map(indented, lines), "}"])


class PlanWriter:
    """`definitions` are the constants that it has added, which go before its function."""

    def __init__(self, shared: Shared, plan: Plan) -> None:
        self._shared, self._plan, self._speller = shared, plan, shared.speller(plan)
        self.definitions: list[str] = []
        self._hoisted: list[str] | None = None  # declarations for before the outermost loop
        self._open: list[Launch] = []
        self._turns: list[str] = []  # the counter of each loop that is being written

    def function(self, name: str) -> str:
        shared, speller = self._shared, self._speller
        body = [*self._block(self._plan.steps), "return fault_of(call);"]
        for room, offset in reversed(self._plan.rooms):
            if room in speller.used:
                body.insert(0, f"const int64_t {room.lstrip('_')} = {speller.formula(offset)};")
        symbols = zip(shared.model.symbols, shared.model.interface.sizes)
        params = [f"{'UNUSED ' * (s not in speller.used)}int64_t {n.c_name}" for s, n in symbols]
        shared.code |= speller.code
        shared.open_fields.append(self._open)
        return _braces(f"static NOT_INLINE int {name}({', '.join(['Call *call', *params])}) ", body)

    def _block(self, steps: Sequence[Step]) -> Iterator[str]:
        origin = None
        for step in steps:
            if isinstance(step, plans.Tally):
                continue
            if step.origin and step.origin is not origin:
                yield _comment(origin := step.origin)
            try:
                yield from self._step(step)
            except Error as error:
                span = error.diagnostics[0].span or (step.origin.span if step.origin else None)
                raise Error(error.diagnostics[0].message, span) from None

    def _address(self, view: View) -> str:
        return f"resolve(call, (Ref){self._speller.ref(view)})"

    def _pointing(self, slot: int, view: View) -> str:
        return f"call->slots[{self._shared.slots[slot]}] = (uintptr_t){self._address(view)};"

    def _step(self, step: Step) -> Iterator[str]:
        match step:
            case Launch():
                yield self._launch(step)
                if step.fault:
                    yield "if (call->status != RUNNING) return fault_of(call);"
            case plans.Branch():
                head = f"if (*(const char *){self._address(step.reads[0])}) "
                then, otherwise = (list(self._block(block)) for block in step.blocks)
                yield _braces(head, then) + _braces(" else ", otherwise) * bool(otherwise)
            case plans.Loop():
                yield from self._loop(step)
            case plans.Point():
                yield self._pointing(step.buffer.slot, step.reads[0])
            case plans.Inspect():  # an operator may always run, even if it has nothing to do
                yield f"*(char *){self._address(step.writes[0])} = 0;"
            case _:
                assert isinstance(step, plans.Leave), step
                yield "break;"

    def _launch(self, launch: Launch) -> str:
        shared, type, mentions = (
            self._shared,
            launch.fields.__class__.__name__,
            len(self._speller.used),
        )
        text, shared.kernels[launch.kernel] = self._speller.record(launch.fields), type
        if len(self._speller.used) == mentions:
            if (type, text) not in shared.constants:
                name = shared.constants[type, text] = f"fields_{len(shared.constants)}"
                self.definitions.append(f"static const {type} {name} = {text};")
            return f"{launch.kernel}(call, &{shared.constants[type, text]});"
        name = f"sized_{len(self._open)}"
        self._open.append(launch)
        declaration, call = f"const {type} {name} = {text};", f"{launch.kernel}(call, &{name});"
        if self._hoisted is None:
            return _braces("", [declaration, call])
        self._hoisted.append(declaration)
        return call

    def _loop(self, loop: plans.Loop) -> Iterator[str]:
        assert not loop.writes, "only a loop that runs in chunks counts its turns"
        is_outermost, turn = self._hoisted is None, f"turn_{len(self._turns)}"
        hoisted = self._hoisted = [] if self._hoisted is None else self._hoisted
        self._turns.append(turn)
        body = [f"call->is_odd_turn = {turn} & 1;", *self._block(loop.body)]
        self._turns.pop()
        lines = [self._pointing(cursor.buffer.slot, cursor.start) for cursor in loop.cursors]
        for buffer, _, stride in loop.cursors:
            slot, step = self._shared.slots[buffer.slot], self._speller.size(formula_of(stride))
            body.append(f"call->slots[{slot}] += (uintptr_t)({step});")
        test = (
            ""
            if loop.turns is None
            else f" {turn} < {self._speller.formula(formula_of(loop.turns))}"
        )
        lines.append(_braces(f"for (int64_t {turn} = 0;{test}; {turn}++) ", body))
        if is_outermost:
            self._hoisted = None
        yield from [_braces("", [*hoisted, *lines])] if is_outermost and hoisted else lines
