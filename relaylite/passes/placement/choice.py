"""Choosing a device for every place: by pins, then by the kind of operator, then by the cut."""

import math
from collections.abc import Iterator

from relaylite.checker.devices import forbid_copies, names_devices
from relaylite.checker.places import Domain, Place, completed, final_place, paired_places
from relaylite.checker.wiring import Wiring, tied_positions
from relaylite.errors import Error
from relaylite.ir.devices import HOST, Device
from relaylite.ir.nodes import Alias, Apply, Block, Program, Project, Tuple, Var
from relaylite.ir.traversal import all_bindings
from relaylite.ir.types import FunctionType, TensorType, Type, is_plain, tensors_in
from relaylite.limits import MAX_RANK
from relaylite.ops.annotations import OnDevice
from relaylite.passes.placement.cut import DEFAULT, Net, cheapest_labels
from relaylite.passes.placement.homes import Scopes, blocks_run_once

# What a size that is known only at run time is taken to be, in weighing one copy against another.
_ASSUMED_SIZE = 128
# How often a copy is taken to run in a function that is a loop, or is called from several places.
_ASSUMED_TURNS = 16


class Placement:
    """A label for every place of `wiring`. Values need a copy to pass between different labels."""

    def __init__(self, program: Program, entry: str, default: Device) -> None:
        self._default = default
        self._devices = [completed(default, default)]  # by label
        self._labels: dict[Place, int] = {}
        self._reasons: dict[Place, str] = {}
        self.host = self._label_for(HOST)
        self.wiring = _finished_wiring(program, entry) or _open_wiring(program)
        self.scopes = Scopes(program)
        self._fix_pinned()
        for var in _shape_values(program, self.wiring):
            self._fix(self.wiring.place(var), self.host, "shape computations stay on the host")
        for binding in all_bindings(program):
            if isinstance(binding.expr, Apply) and binding.expr.op.heavy:
                reason = f"{binding.expr.op.name} stays on the default device"
                self._fix(self.wiring.place(binding.var), DEFAULT, reason)
        if self.wiring.pinned or self.wiring.host_results or self.wiring.host_reads:
            if not names_devices(program):
                self._fix_data()
            self._cut(blocks_run_once(program, entry))

    def label(self, domain: Domain) -> int:
        return self._labels.get(final_place(domain).root(), DEFAULT)

    def device(self, label: int) -> Device:
        """A label's device, with its scope and target only if they tell it from another."""
        device = self._devices[label]
        is_alone = sum(other.memory == device.memory for other in self._devices) == 1
        return device.memory if is_alone else device

    def reason(self, place: Place) -> str:
        if pins := place.root().pins:
            return f"{pins[0]} says so"
        return self._reasons.get(place.root(), "that moves the fewest bytes")

    def _label_for(self, device: Device) -> int:
        """Devices that do not contradict each other share a label."""
        device = completed(device, self._default)
        for label, known in enumerate(self._devices):
            if joined := known.join(device):
                self._devices[label] = joined
                return label
        self._devices.append(device)
        return len(self._devices) - 1

    def _fix(self, place: Place, label: int, reason: str) -> None:
        """The first rule that speaks of a place decides it."""
        if (root := place.root()) not in self._labels:
            self._labels[root], self._reasons[root] = label, reason

    def _fix_pinned(self) -> None:
        for place in self.wiring.pinned:
            if (root := place.root()).pins and root not in self._labels:
                self._labels[root] = self._label_for(root.device)

    def _fix_data(self) -> None:
        """With no pin to follow, a few bytes of shape must not draw the real work to the host."""
        reason = "all but shape computations stay on the default device"
        for var, domain in self.wiring.domains.items():
            if isinstance(domain, Place) and not _is_small(var.type, floats=False):
                self._fix(domain, DEFAULT, reason)
        for use in self.wiring.uses:
            if not _is_small(use.value.type, floats=False):
                self._fix(use.place, DEFAULT, reason)

    def _cut(self, run_once: set[Block]) -> None:
        wiring, host = self.wiring, Place()
        self._labels[host] = self.host
        wanted = [(use.value, use.place.root()) for use in wiring.uses]
        wanted += [(wiring.origins.get(var, var), host) for var in wiring.host_reads]
        numbers: dict[Place, int] = {}
        members: dict[Var, set[int]] = {}
        for value, place in wanted:
            if value not in wiring.constants:
                for member in (wiring.place(value), place):
                    members.setdefault(value, set()).add(numbers.setdefault(member, len(numbers)))
        nets = []
        for value, nodes in members.items():
            turns = 1 if self.scopes.binder(value) in run_once else _ASSUMED_TURNS
            nets.append(Net(turns * _weight(value.type), tuple(nodes)))
        fixed = {n: self._labels[place] for place, n in numbers.items() if place in self._labels}
        self._labels.update(zip(numbers, cheapest_labels(len(numbers), fixed, nets)))


def _finished_wiring(program: Program, entry: str) -> Wiring | None:
    """The wiring of a program that is planned already: it says where all is and lacks no copy."""
    functions = program.functions
    for function in [functions[entry]] if entry in functions else functions.values():
        said = [(param.type, param.device) for param in function.params]
        said.append((function.result_type, function.result_device))
        if any(_is_open(device) and not isinstance(type, FunctionType) for type, device in said):
            return None
    for binding in all_bindings(program):
        op = binding.expr.op if isinstance(binding.expr, Apply) else None
        if isinstance(op, OnDevice) and not (op.constrain_result and op.constrain_body):
            return None
    wiring = Wiring(program)
    forbid_copies(wiring)
    return None if wiring.clashes else wiring


def _is_open(device: Device | None) -> bool:
    return device is None or device.kind is None


def _open_wiring(program: Program) -> Wiring:
    wiring = Wiring(program)
    if wiring.clashes:  # the program was checked, but a pass since then may have merged values
        raise Error(dict.fromkeys(wiring.clashes))
    # A copy after a call in tail position would make a loop grow the stack.
    for var, result in wiring.tails:
        for one, other in paired_places(wiring.domains[var], result):
            if not one.clash(other.root().pins):
                one.absorb(other)
    return wiring


def _shape_values(program: Program, wiring: Wiring) -> Iterator[Var]:
    """Shapes, and the small values that are computed from them and from constants alone."""
    shapes = {binding.var for binding in wiring.host_results}
    yield from [binding.var for binding in wiring.host_results]
    if not shapes:
        return
    # Tuples of constants, for one, are no more tied to a device than constants are.
    neutral = set(wiring.constants)
    for binding in all_bindings(program):
        expr, var = binding.expr, binding.var
        if not isinstance(expr, Apply | Tuple | Project | Alias) or var in shapes:
            continue
        operands = [expr.operands[position] for position in tied_positions(expr)]
        if all(value in shapes or value in neutral for value in operands) and _is_small(var.type):
            if any(value in shapes for value in operands):
                shapes.add(var)
                yield var
            else:
                neutral.add(var)


def _is_small(type: Type, floats: bool = True) -> bool:
    """Whether values of this type could be shapes or sizes."""
    return is_plain(type) and all(
        tensor.rank <= 1
        and tensor.is_static
        and math.prod(tensor.sizes) <= MAX_RANK
        and (floats or not tensor.dtype.is_float)
        for tensor in tensors_in(type)
    )


def _weight(type: Type) -> int:
    """The bytes that a copy moves. An empty tensor counts, so that it is not copied for nothing."""
    return max(1, sum(_assumed_bytes(tensor) for tensor in tensors_in(type)))


def _assumed_bytes(tensor: TensorType) -> int:
    sizes = [dim if isinstance(dim, int) else _ASSUMED_SIZE for dim in tensor.shape]
    return math.prod(sizes) * tensor.dtype.size
