"""Walking graphs and functions node by node, and gathering all that cannot be imported."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper

from relaylite.errors import Error, Span
from relaylite.importing.builder import Builder, Refusal
from relaylite.importing.report import MALFORMED, Report, misfit, quoted
from relaylite.importing.rules import Ints, Node, Rule
from relaylite.ir.builder import Value
from relaylite.ir.operator import OperandError
from relaylite.onnx.importing import (  # noqa: F401  (they register their rules)
    control,
    elementwise,
    indexing,
    microsoft,
    norms,
    older,
    products,
    quantized,
    randomness,
    recurrent,
    reductions,
    resize,
    shapes,
    signals,
    vision,
    windows,
)
from relaylite.onnx.importing.rules import NIBBLE_INPUTS, RULES, Expand, Nibbles, Subgraph
from relaylite.onnx.importing.standard import (
    OLDEST_OPSET,
    defaults_of,
    defining_function,
    is_defined_by_function,
    is_extension,
    kind_of,
    schema_of,
    versions,
)
from relaylite.onnx.importing.tensors import NIBBLE_DTYPES, TensorReader
from relaylite.onnx.importing.upgrade import has_old_form, upgraded

_MAX_DEPTH = 100


@dataclass(frozen=True)
class Unusable:
    """Stands for a value that could not be imported. With no `reason`, the user has been told."""

    reason: str | None = None
    nibbles: Nibbles | None = None  # for the few rules that can use it after all


class _Refusals(Exception):
    """All that is wrong with a node. It has nothing to say if the fault lies with another."""


@dataclass(frozen=True)
class _Scope:
    values: ChainMap[str, Any]
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any]  # of the function call that this is the body of
    is_standard: bool  # in the standard's definition of a node, which then takes the blame
    depth: int


class Walk:
    def __init__(self, model: ModelProto, tensors: TensorReader, report: Report) -> None:
        self.builder, self._model, self._tensors = Builder(), model, tensors
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._report = report
        self._reported: set[Unusable] = set()

    def run(self, inputs: Mapping[str, Any]) -> list[Value]:
        """The values of the model's outputs, or an Error that lists all refusals."""
        graph, opsets = self._model.graph, versions(self._model.opset_import)
        results = self._graph(graph, inputs, _Scope(ChainMap(), opsets, {}, False, 0))
        ends = [value for value in [*inputs.values(), *results] if isinstance(value, Unusable)]
        problems = [*{end.reason: 0 for end in ends if end.reason and end not in self._reported}]
        for output, value in zip(graph.output, results):
            if isinstance(value, list):
                problems.append(f"the output {output.name!r} is a sequence, which is not supported")
        self._report.close(problems)
        return results

    def _graph(self, graph: GraphProto, inputs: Mapping[str, Any], outer: _Scope) -> list[Any]:
        values = {tensor.name: self._initializer(tensor) for tensor in graph.initializer}
        for sparse in graph.sparse_initializer:
            name = sparse.values.name
            values[name] = Unusable(f"the initializer {name!r}: sparse tensors are not supported")
        scope = replace(outer, values=outer.values.new_child({**values, **inputs}))
        return self._nodes(graph.node, [output.name for output in graph.output], scope)

    def _initializer(self, tensor: Any) -> Value | Unusable:
        self._report.show("the weights")
        subject = f"the initializer {tensor.name!r}"
        try:
            if tensor.data_type not in NIBBLE_DTYPES:
                return self.builder.literal(self._tensors.read(tensor), name=tensor.name)
            value = self.builder.literal(self._tensors.read_nibbles(tensor), name=tensor.name)
        except Refusal as problem:
            return Unusable(f"{subject}: {problem}")
        return Unusable(
            f"{subject}: 4-bit integers can only be dequantized", Nibbles(**vars(value))
        )

    def _nodes(self, nodes: Sequence[NodeProto], outputs: list[str], scope: _Scope) -> list[Any]:
        needed, live = set(outputs) - {""}, []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.output):
                needed.update(filter(None, _names_read([node])))
                live.append(node)
        for node in reversed(live):
            results = self._node(node, tuple(name in needed for name in node.output), scope)
            scope.values.update((name, x) for name, x in zip(node.output, results) if name)
        return [_look_up(scope, name) for name in outputs]

    def _node(self, node: NodeProto, used: tuple[bool, ...], scope: _Scope) -> list[Any]:
        outer_span = self.builder.span
        span = self._list(node, scope)
        try:
            results = self._import(node, used, scope)
            if any(used[len(results) :]):
                raise Refusal(f"its output {used.index(True, len(results))} is not supported")
            for value, name in zip(results, () if scope.is_standard else node.output):
                if name and isinstance(value, Value):
                    self.builder.note_origin(value, span._replace(name=str(name)))
            return [_named(value, name) for value, name in zip(results, node.output)]
        except _Refusals as refusals:
            problems = list(refusals.args)
        except OperandError as problem:
            problems = [str(problem)]
        except MALFORMED as problem:
            problems = [misfit(problem)]
        finally:
            self.builder.span = outer_span
        kind = kind_of(node)
        if scope.is_standard:
            raise _Refusals(*[f"{kind} in its definition: {text}" for text in problems])
        label = quoted(node.name) if node.name else f"for {quoted(next(filter(None, node.output)))}"
        for text in problems:
            self._report.refuse(kind, label, text)
        return [Unusable()] * len(used)

    def _list(self, node: NodeProto, scope: _Scope) -> Span:
        if scope.depth > _MAX_DEPTH:
            limit = f"{_MAX_DEPTH} levels of functions and subgraphs"
            raise Error(f"cannot import the model: the limit is {limit}")
        first = str(next(filter(None, node.output), ""))
        span = self._report.listed(node.output, node.op_type, node.input, first, str(node.name))
        if not scope.is_standard:
            self.builder.span = span
        return span

    def _import(self, node: NodeProto, used: tuple[bool, ...], scope: _Scope) -> list[Any]:
        inputs = [_look_up(scope, name) for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        given = dict(_resolved(node.attribute, scope))
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            defaults = {default.name: (default, scope) for default in function.attribute_proto}
            return self._call(function, inputs, defaults | given, scope)

        kind = kind_of(node)
        inputs = _with_nibbles(inputs, NIBBLE_INPUTS.get(kind, ()))
        if kind in RULES and is_extension(node, scope.opsets):
            options, problems = self._options(RULES[kind], Node(kind, 1, used), given)
            self._require_usable(node, inputs, problems, scope)
            return RULES[kind](self.builder, inputs, options)
        return self._standard(node, inputs, given, used, scope)

    def _standard(
        self,
        node: NodeProto,
        inputs: list[Any],
        given: Mapping[str, Any],
        used: tuple[bool, ...],
        scope: _Scope,
    ) -> list[Any]:
        """By its rule, or else in its form of a later opset, or else by its definition."""
        schema, kind = schema_of(node, scope.opsets), kind_of(node)
        is_old = has_old_form(schema)
        rule = RULES.get(f"{kind}-{schema.since_version}", None if is_old else RULES.get(kind))
        if not (rule or is_old or is_defined_by_function(schema)):
            raise Refusal("this operator is not supported")
        problems = [f"{n}: ONNX has no such attribute" for n in given if n not in schema.attributes]
        if rule:
            declared = {name: given[name] for name in given if name in schema.attributes}
            options, wrong = self._options(rule, Node(kind, schema.since_version, used), declared)
            problems += wrong
        self._require_usable(node, inputs, problems, scope)
        if rule:
            with suppress(Expand):
                return rule(self.builder, inputs, options)

        protos = {name: attribute for name, (attribute, _) in given.items()}
        inner = replace(scope, is_standard=True)
        if is_old:
            return self._upgraded(upgraded(schema, node, protos, inputs), inputs, used, inner)
        function = defining_function(schema, node, protos, inputs)
        defaults = {name: (default, scope) for name, default in defaults_of(schema).items()}
        return self._call(function, inputs, {**defaults, **given}, inner, used)

    def _options(
        self, rule: Rule, node: Node, given: Mapping[str, Any]
    ) -> tuple[dict[str, Any], list[str]]:
        return rule.read(node, {name: self._attribute(*given[name]) for name in given})

    def _upgraded(
        self, graph: GraphProto, inputs: list[Any], used: tuple[bool, ...], scope: _Scope
    ) -> list[Any]:
        """The graph's last node stands for the user's, so its faults are that one's own."""
        values = {tensor.name: self._initializer(tensor) for tensor in graph.initializer}
        values |= {formal.name: value for formal, value in zip(graph.input, filter(None, inputs))}
        inner = replace(scope, values=ChainMap(values), opsets={"": OLDEST_OPSET})
        *constants, last = graph.node
        self._nodes(constants, list(last.input), inner)
        return self._import(last, used, inner)

    def _require_usable(
        self, node: NodeProto, inputs: list[Any], problems: list[str], scope: _Scope
    ) -> None:
        """Stop at a node that cannot be imported, but find what else its subgraphs lack."""
        unusable = [value for value in inputs if isinstance(value, Unusable)]
        if not (problems or unusable):
            return
        self._reported.update(unusable)
        for attribute in node.attribute:
            formals = {value.name: Unusable() for value in attribute.g.input}
            self._graph(attribute.g, formals, replace(scope, depth=scope.depth + 1))
        raise _Refusals(*problems, *[value.reason for value in unusable if value.reason])

    def _call(
        self,
        function: FunctionProto,
        inputs: list[Any],
        attributes: Mapping[str, Any],
        scope: _Scope,
        used: Sequence[bool] | None = None,
    ) -> list[Any]:
        if len(inputs) > len(function.input):
            raise Refusal(f"expected at most {len(function.input)} inputs, found {len(inputs)}")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs))
        opsets = {**scope.opsets, **versions(function.opset_import)}
        inner = _Scope(ChainMap(values), opsets, attributes, scope.is_standard, scope.depth + 1)
        wanted = used or [True] * len(function.output)
        outputs = [name if needed else "" for name, needed in zip(function.output, wanted)]
        return self._nodes(function.node, outputs, inner)

    def _attribute(self, attribute: AttributeProto, scope: _Scope) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                return Subgraph(lambda inputs: self._subgraph(attribute.g, inputs, scope))
            case AttributeProto.TENSOR:
                return self.builder.literal(self._tensors.read(attribute.t))
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return tuple(text.decode(errors="replace") for text in attribute.strings)
        value = helper.get_attribute_value(attribute)
        return tuple(value) if isinstance(value, list) else value

    def _subgraph(self, graph: GraphProto, inputs: Sequence[Any], scope: _Scope) -> list[Any]:
        if len(inputs) != len(graph.input):
            raise Refusal(f"expected a subgraph of {len(inputs)} inputs, found {len(graph.input)}")
        named = {formal.name: value for formal, value in zip(graph.input, inputs)}
        results = self._graph(graph, named, replace(scope, depth=scope.depth + 1))
        for value in results:
            if isinstance(value, Unusable) or value is None:
                reason = value.reason if value else "a subgraph's output is missing"
                raise Refusal(reason) if reason else _Refusals
        return results


def _look_up(scope: _Scope, name: str) -> Any:
    if not name:
        return None
    return scope.values.get(name, Unusable(f"the value {name!r}: nothing before its use gives it"))


def _with_nibbles(inputs: list[Any], positions: Ints) -> list[Any]:
    return [
        x.nibbles if i in positions and isinstance(x, Unusable) and x.nibbles else x
        for i, x in enumerate(inputs)
    ]


def _named(value: Any, name: str) -> Any:
    unnamed = isinstance(value, Value) and value.array is not None and value.name is None
    return replace(value, name=name) if unnamed else value


def _resolved(
    attributes: Iterable[AttributeProto], scope: _Scope
) -> Iterator[tuple[str, tuple[AttributeProto, _Scope]]]:
    """Each attribute with the scope that it was written in, which a graph among them sees."""
    for attribute in attributes:
        if not attribute.ref_attr_name:
            yield attribute.name, (attribute, scope)
        elif attribute.ref_attr_name in scope.attributes:
            yield attribute.name, scope.attributes[attribute.ref_attr_name]


def _names_read(nodes: Iterable[NodeProto]) -> Iterator[str]:
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from (output.name for output in attribute.g.output)
            yield from _names_read(attribute.g.node)
