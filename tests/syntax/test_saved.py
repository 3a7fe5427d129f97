"""Modules from `tvm.ir.save_json`. The graphs are built here as TVM lays them out."""

import base64
import json
import random

import numpy as np
import pytest

import relaylite
from relaylite.formats.records import encode_tensor
from tests.cli.harness import succeed, written
from tests.support import assert_same, normal


class Graph:
    def __init__(self):
        self.nodes, self.tensors = [{"type_key": ""}], []

    def add(self, key, **parts):
        self.nodes.append({"type_key": key, **parts})
        return len(self.nodes) - 1

    def node(self, key, **fields):
        """A list becomes an array, and bytes a string."""
        return self.add(key, attrs={name: str(self.held(x)) for name, x in fields.items()})

    def held(self, value):
        if isinstance(value, bytes):
            return self.add("runtime.String", repr_str=value.decode())
        return self.add("Array", data=value) if isinstance(value, list) else value

    def number(self, value):
        return self.node("IntImm", dtype="int32", value=value)

    def tensor(self, *shape, dtype="float32"):
        sizes = [self.node("tir.Any") if n is None else self.number(n) for n in shape]
        return self.node("relay.TensorType", dtype=dtype, shape=sizes)

    def var(self, name, type=0):
        return self.node(
            "relay.Var", vid=self.node("relay.Id", name_hint=name), type_annotation=type
        )

    def constant(self, array):
        self.tensors.append(base64.b64encode(encode_tensor(np.asarray(array))).decode())
        return self.node("relay.Constant", data=len(self.tensors) - 1)

    def call(self, callee, *args, attrs=0, type=0, span=0):
        op = self.add("Op", repr_str=callee) if isinstance(callee, str) else callee
        parts = {"attrs": attrs, "_checked_type_": type, "span": span}
        return self.node("relay.Call", op=op, args=list(args), **parts)

    def function(self, params, body, attrs=0):
        parts = {"ret_type": 0, "type_params": [], "attrs": attrs}
        return self.node("relay.Function", params=params, body=body, **parts)

    def module(self, functions, types=()):
        maps = [self.add("Map", data=list(pairs)) for pairs in (functions, types)]
        return self.node("IRModule", functions=maps[0], type_definitions=maps[1])

    def text(self, root):
        return json.dumps(
            {"root": root, "nodes": self.nodes, "b64ndarrays": self.tensors}, indent=2
        )


def run(text, *args, **named):
    return relaylite.compile(relaylite.parse(text), opt_level=0)(*args, **named)


def network(kind="module"):
    g = Graph()
    x = g.var(b"input:0 a", g.tensor(None, 3))
    attrs = g.node("relay.attrs.DenseAttrs", out_dtype="", units=g.number(4))
    span = g.node("Span", source_name=g.add("SourceName", repr_str="fc */ 1"))
    dense = g.call("nn.dense", x, g.constant(normal(4, 3)), attrs=attrs, span=span)
    halves = g.node("relay.attrs.SplitAttrs", indices_or_sections=g.number(2), axis=1)
    body = g.node("relay.TupleGetItem", tuple_value=g.call("split", dense, attrs=halves), index=1)
    roots = {"expression": body, "function": (function := g.function([x], body))}
    return g.text(roots.get(kind) or g.module([g.node("GlobalVar", name_hint=b"main"), function]))


@pytest.mark.parametrize("kind", ["module", "function", "expression"])
def test_a_network(kind, tmp_path):
    found = run(network(kind), **{"input:0 a": normal(2, 3)})
    assert_same(found, (normal(2, 3) @ normal(4, 3).T)[:, 2:], 1e-6)
    (file := tmp_path / "m.json").write_bytes(network(kind).replace("\n", "\r\n").encode("utf-16"))
    assert [v.layer for v in relaylite.load(file).values() if v.op == "nn.dense"] == ["fc _/ 1"]


def test_a_field_of_a_fork_counts_only_if_it_is_not_the_default():
    g = Graph()
    attrs = g.node("relay.attrs.LRNAttrs", size=3, norm_region="ACROSS_CHANNELS")
    text = g.text(g.call("nn.lrn", g.var(b"x", g.tensor(1, 4)), attrs=attrs))
    assert "nn.lrn(%x, size=3)" in str(relaylite.parse(text))
    with pytest.raises(relaylite.Error, match="norm_region: no such attribute"):
        relaylite.parse(text.replace("ACROSS_CHANNELS", "WITHIN_CHANNEL"))


def test_in_a_fence():
    assert str(relaylite.parse(f"```json\n{network()}\n```\n")) == str(relaylite.parse(network()))


def test_lets_branches_references_and_recursion():
    g = Graph()
    n, i, loop, cell = (g.var(b"n", g.tensor(dtype="int32")) for _ in range(4))
    for untyped in (loop, cell):
        g.nodes[untyped]["attrs"]["type_annotation"] = "0"
    one, total = g.constant(np.int32(1)), g.node("relay.RefRead", ref=cell)
    write = g.node("relay.RefWrite", ref=cell, value=g.call("add", total, i))
    again = g.node(
        "relay.Let", var=g.var(b""), value=write, body=g.call(loop, g.call("subtract", i, one))
    )
    done = g.node("relay.RefRead", ref=cell)
    step = g.node("relay.If", cond=g.call("less", i, one), true_branch=done, false_branch=again)
    body = g.node("relay.Let", var=loop, value=g.function([i], step), body=g.call(loop, n))
    body = g.node("relay.Let", var=cell, value=g.node("relay.RefCreate", value=one), body=body)
    assert run(g.text(g.function([n], body)), 4) == 11


def test_data_types():
    g = Graph()
    name, item = g.node("GlobalTypeVar", name_hint=b"Box"), g.node("TypeVar", name_hint=b"A")
    full, empty = (
        g.node("relay.Constructor", name_hint=w, inputs=i)
        for w, i in ((b"Full", [item]), (b"Empty", []))
    )
    box = g.node("relay.TypeData", header=name, type_vars=[item], constructors=[full, empty])
    x, y = g.var(b"x", g.tensor()), g.var(b"x")
    pattern = g.node(
        "relay.PatternConstructor", constructor=full, patterns=[g.node("relay.PatternVar", var=y)]
    )
    arms = (pattern, g.call("add", x, y)), (g.node("relay.PatternWildcard"), x)
    clauses = [g.node("relay.Clause", lhs=lhs, rhs=rhs) for lhs, rhs in arms]
    body = g.node("relay.Match", data=g.call(full, g.call("exp", x)), clauses=clauses, complete=1)
    main = [g.node("GlobalVar", name_hint=b"main"), g.function([x], body)]
    assert run(g.text(g.module(main, [name, box])), 0) == 1


def test_a_variable_and_a_value_in_two_functions():
    g = Graph()
    x = g.var(b"x", g.tensor())
    square, marks = g.call("multiply", x, x), g.add("Map", keys=["Primitive"], data=[g.number(1)])
    inner = g.function([x], square, g.node("DictAttrs", __dict__=marks))
    text = g.text(g.function([x], g.call("add", g.call(inner, square), square)))
    assert run(text, 3) == 90
    assert "Primitive=1" in str(relaylite.parse(text))


def test_an_unknown_operator_has_its_checked_type(tmp_path):
    g = Graph()
    text = g.text(g.call("npu.scale", g.var(b"x", g.tensor(2)), type=g.tensor(5)))
    assert "npu.scale has the type" in succeed("check", written(tmp_path, text)).err


def test_a_long_chain():
    g = Graph()
    value = g.var(b"x", g.tensor())
    for _ in range(20_001):
        value = g.call("negative", value)
    assert str(relaylite.parse(g.text(value))).count("negative") == 20_001


def cyclic():
    g = Graph()
    return g.text(g.node("relay.TupleGetItem", tuple_value=1, index=0))


def doubling():
    g = Graph()
    type = g.tensor()
    for _ in range(100):
        type = g.node("TupleType", fields=[type, type])
    return g.text(g.var(b"x", type))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (network()[:-200], "damaged or cut short"),
        (network().replace('"root": ', '"root": 9'), "refers to entry"),
        (network().replace('"nn.dense"', '"abs(%x); nn.dense"'), "cannot be a name"),
        (network().replace("P6G0", "AAAA"), "magic number"),
        (cyclic(), "a part of itself"),
        (doubling(), "without end"),
        ('{"root": 0, "nodes": [{"type_key": "Map"}]}', "expected a Relay module or expression"),
        ('{"nodes": [], "arg_nodes": [], "heads": []}', "graph executor"),
    ],
    ids=lambda text: text[:20],
)
def test_damage(text, message):
    with pytest.raises(relaylite.Error, match=message):
        relaylite.parse(text)


def test_any_changed_field_is_read_or_refused():
    generator, refused = random.Random(0), 0
    for _ in range(400):
        graph = json.loads(network())
        node = generator.choice(graph["nodes"][1:])
        holder = node.get("attrs") if node.get("attrs") and generator.random() < 0.8 else node
        other = generator.choice([str(generator.randrange(-1, 40)), None, [], 1.5, "x", {}])
        holder[generator.choice(list(holder))] = other
        try:
            relaylite.check(relaylite.parse(json.dumps(graph)))
        except relaylite.Error:
            refused += 1
    assert refused > 200
