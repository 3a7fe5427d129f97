"""From a .tflite file to a function, gathering all that cannot be imported."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relaylite.formats.files import FilePath
from relaylite.formats.store import Store
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.program import Imported
from relaylite.importing.report import MALFORMED, Report, misfit, quoted, reporting
from relaylite.importing.rules import Node
from relaylite.ir.builder import Value
from relaylite.ir.names import Names
from relaylite.ir.operator import OperandError
from relaylite.limits import collector_paused
from relaylite.syntax.reader import read_bytes
from relaylite.tflite import (  # noqa: F401  (they register their rules)
    activations,
    conversions,
    elementwise,
    indexing,
    products,
    recurrent,
    reductions,
    resize,
    shapes,
    transposed,
    windows,
)
from relaylite.tflite.reading import Graph, Operator, read_graph
from relaylite.tflite.rules import RULES
from relaylite.tflite.tensors import Output, Tensor, constant_of, input_type, output_of


def import_model(path: FilePath) -> Imported:
    name = os.fspath(path)
    with Store() as store, reporting(name) as report, collector_paused():
        content = store.copy(np.frombuffer(read_bytes(path), "uint8"))
        return _Walk(read_graph(content, name), report).run()


class _Walk:
    def __init__(self, graph: Graph, report: Report) -> None:
        self.b, self._graph, self._report = Builder(), graph, report
        # By a tensor's number. None stands for one that was refused, as the user will be told.
        self._values: dict[int, Tensor | None] = {}
        self._problems: dict[str, None] = {}
        self._states: set[int] = set()

    def run(self) -> Imported:
        names = Names()
        inputs = [self._input(number, names) for number in self._graph.inputs]
        for operator, used in _live(self._graph):
            self._node(operator, used)
        results = [self._tensor(number) for number in self._graph.outputs]
        self._report.close(self._problems)
        for end in filter(None, [*inputs, *results]):
            if end.quantization:
                self.b.note_scale(end, end.quantization.scale, end.quantization.zero)
        return Imported.of(self.b, filter(None, inputs), list(filter(None, results)))

    def _refuse(self, number: int, role: str, problem: Exception | str) -> None:
        self._problems[f"the {role} {quoted(self._graph.tensors[number].name)}: {problem}"] = None
        self._values[number] = None

    def _input(self, number: int, names: Names) -> Tensor | None:
        declared = self._graph.tensors[number]
        try:
            value = self.b.parameter(names.unused(declared.name), input_type(declared))
            self._values[number] = Tensor.of(value, output_of(declared).quantization)
        except Refusal as problem:
            self._refuse(number, "input", problem)
        return self._values[number]

    def _tensor(self, number: int) -> Tensor | None:
        if number not in self._values:
            declared = self._graph.tensors[number]
            try:
                if declared.is_variable:
                    raise Refusal("state that lasts from call to call is not supported")
                if declared.data is None and 0 not in declared.shape:
                    raise Refusal("it has no data, and nothing before its use gives it")
                data = np.empty(0, "uint8") if declared.data is None else declared.data
                name = _short(declared.name, "/folded")  # a bias starts as its layer's result does
                value = self.b.literal(constant_of(declared, data), name=name)
                self._values[number] = Tensor.of(value, output_of(declared).quantization)
            except Refusal as problem:
                self._refuse(number, "tensor", problem)
        return self._values[number]

    def _state(self, number: int) -> int:
        """The number for no tensor, if this one is a state that only one node has."""
        declared = self._graph.tensors[number]
        if number < 0 or not declared.is_variable or number in self._states:
            raise Refusal("its state has to be in variables of its own")
        self._states.add(number)
        return -1

    def _node(self, operator: Operator, used: tuple[bool, ...]) -> None:
        outputs, inputs = (
            [self._graph.tensors[n].name if n >= 0 else "" for n in numbers]
            for numbers in (operator.outputs, operator.inputs)
        )
        layer = _short(outputs[0])  # a node has no name but that of its result
        span = self.b.span = self._report.listed(outputs, operator.kind, inputs, layer, layer)
        results: Sequence[Tensor] = ()
        try:
            with np.errstate(all="ignore"):
                results, problems = self._import(operator, used)
        except OperandError as problem:
            problems = [str(problem)]
        except MALFORMED as problem:
            problems = [misfit(problem)]
        for text in problems:
            self._report.refuse(operator.kind, f"for {quoted(outputs[0])}", text)
        self._values |= dict.fromkeys(operator.outputs) | dict(zip(operator.outputs, results))
        for name, result in zip(outputs, results):
            for spelling in filter(None, dict.fromkeys([_short(name), name])):
                self.b.note_origin(result, span._replace(name=spelling))
            if result.var and result.var.name is None:
                result.var.name, result.var.span = _short(name), self.b.span

    def _import(self, operator: Operator, used: tuple[bool, ...]) -> tuple[list[Tensor], list[str]]:
        """The node's results, if its inputs could be imported; or else all that is wrong."""
        if (entry := RULES.get(operator.kind)) is None:
            raise Refusal("this operator is not supported")
        outputs = [output_of(self._graph.tensors[number]) for number in operator.outputs]
        given = {
            name: value
            for name, value in operator.options.items()
            if entry.rule.takes(name) or value != operator.defaults.get(name)
        }
        node = Node(operator.kind, operator.version, used)
        options, problems = entry.rule.read(node, given, out=outputs[0], last=outputs[-1])
        numbers = [
            self._state(n) if i in entry.states else n for i, n in enumerate(operator.inputs)
        ]
        inputs = [None if number < 0 else self._tensor(number) for number in numbers]
        if entry.quantized == "refused" and any(x and x.quantization for x in [*inputs, *outputs]):
            problems.append("quantized tensors are not supported")
        if problems or any(n >= 0 and not x for n, x in zip(numbers, inputs)):
            return [], problems
        while inputs and inputs[-1] is None:
            inputs.pop()
        results = entry.rule(self.b, inputs, options)
        if any(used[len(results) :]):
            raise Refusal(f"its output {used.index(True, len(results))} is not supported")
        for result, out in zip(results, outputs):
            if result.dtype is not out.dtype:
                raise Refusal(f"it gives {result.dtype}, but its output is declared {out.dtype}")
        return list(map(_result, results, outputs)), []


def _result(value: Value, out: Output) -> Tensor:
    """A constant that was folded takes the name of the tensor that it stands for."""
    return Tensor.of(replace(value, name=value.name or _short(out.name)), out.quantization)


def _short(name: str, mark: str = "") -> str:
    """The converter joins the names of all that it fused, that of the last operator first."""
    first, _, others = name.partition(";")
    return first + mark if first and others else name


def _live(graph: Graph) -> list[tuple[Operator, tuple[bool, ...]]]:
    """The operators that the outputs need, each with which of its own are read."""
    needed, live = set(graph.outputs), []
    for operator in reversed(graph.operators):
        used = tuple([number in needed for number in operator.outputs])
        if any(used):
            needed.update(operator.inputs)
            live.append((operator, used))
    return live[::-1]
