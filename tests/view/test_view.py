"""`relaylite view`."""

import html
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import relaylite
from relaylite.api import checked_program
from relaylite.cli import main
from relaylite.view.dot import draw
from relaylite.view.graph import NodeKind, build_graph
from relaylite.view.weights import fold_weights
from tests.properties.programs import generate

SAMPLES = Path(__file__).parents[2] / "samples"
ROW = "Tensor[(1, 4), float32]"
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def program(text, pipeline=""):
    return checked_program(relaylite.transform(relaylite.parse(text), pipeline))


def graph(text, pipeline=""):
    fold_weights(built := build_graph(program(text, pipeline)))
    return built


def edges(drawn):
    return [(e.source.title + e.path, node.title) for node in drawn.nodes for e in node.inputs]


def sample(name):
    return (SAMPLES / f"{name}.rly").read_text()


def test_fused_groups_are_boxes_wired_to_their_operands():
    drawn, boxes = graph(sample("fusion"), "fuse-ops"), {}
    for node in drawn.nodes:
        boxes.setdefault(node.box and node.box.label, []).append(node.title)
    assert boxes == {
        None: ["%x", "result"],
        "kernel 1": ["nn.dense", "add", "sigmoid", "multiply", "add"],
        "kernel 2": ["abs", "max"],
        "kernel 3": ["add", "divide"],
    }
    assert {("%x", "nn.dense"), ("%x", "add"), ("max", "add")} <= set(edges(drawn))
    assert [w.name for node in drawn.nodes for w in node.weights] == ["%w", "%b", "0.001f"]


def test_devices_and_copies_have_colours_of_their_own():
    source = draw(program(sample("devices"), "plan-devices{default=cuda:0}"), "dot").decode()
    fills = {
        title: fill
        for fill, title in re.findall(r'fillcolor="(#\w+)".*?<td>(?:<b>)?([\w.]+)', source)
    }
    assert fills["nn.dense"] == fills["nn.softmax"]
    assert len({fills["nn.dense"], fills["topk"], fills["device_copy"]}) == 3
    assert "cuda:0 \N{RIGHTWARDS ARROW} cpu:0" in source
    assert "float32[16\N{MULTIPLICATION SIGN}64]" in source


def test_edges_pass_through_tuples():
    text = f"""def @main(%x: {ROW}, %y: {ROW}) {{
      let %halves = split(%x, indices_or_sections=2, axis=1);
      let %all = (%halves.1, cast(%y, dtype="float16"));
      (concatenate((%all.0, %y), axis=1), %all.1)
    }}"""
    assert edges(drawn := graph(text)) == [
        ("%x", "split"),
        ("%y", "cast"),
        ("split.1", "concatenate"),
        ("%y", "concatenate"),
        ("concatenate", "result"),
        ("cast", "result"),
    ]
    assert [node.title for node in drawn.nodes if node.kind is NodeKind.CAST] == ["cast"]


@pytest.mark.parametrize(("layers", "casts"), [(2, 2), (40, 0)])
def test_work_on_weights_is_folded_only_in_large_graphs(layers, casts):
    params = "".join(f", %w{n}: Tensor[(4, 4), float16]" for n in range(layers))
    lines = [f'let %x = nn.dense(%x, cast(%w{n}, dtype="float32"));' for n in range(layers)]
    drawn = graph(f"def @main(%x: {ROW}{params}) {{ {' '.join(lines)} %x }}")
    assert len(drawn.nodes) == 2 + layers + casts
    weights = [weight for node in drawn.nodes for weight in node.weights]
    assert [weight.name for weight in weights] == [f"%w{n}" for n in range(layers)]
    assert all((NodeKind.CAST in weight.derivation) == (not casts) for weight in weights)


def test_functions_and_branches_are_frames():
    drawn = graph("""
        def @count(%n: int32) -> int32 { if (%n == 0) { 0 } else { @count(%n - 1) } }
        def @main() { let %f = fn (%k) { @count(%k) }; match (Some(%f(2))) { _ => 1 } }""")
    homes = [(node.title, node.box.label) for node in drawn.nodes]
    assert {("@count", "else"), ("if", "@count"), ("@count", "%f"), ("%f", "@main")} <= set(homes)
    assert all(edge.source in drawn.nodes for node in drawn.nodes for edge in node.inputs)


@needs_dot
def test_names_reach_the_picture_as_plain_text():
    name = r'%"<b>&\\N\"]"'
    picture = ElementTree.fromstring(draw(program(f"def @main({name}: int8) {{ {name} }}"), "svg"))
    assert name in [html.unescape(text) for text in picture.itertext()]


@needs_dot
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_graphviz_takes_generated_programs(seed):
    fused = relaylite.transform(generate(seed).module(), "plan-devices,fuse-ops")
    assert b"result" in draw(checked_program(fused), "svg")


@needs_dot
@pytest.mark.parametrize(("suffix", "start"), [("svg", b"<?xml"), ("PNG", b"\x89PNG")])
def test_the_suffix_chooses_the_format(tmp_path, suffix, start):
    picture = tmp_path / f"graph.{suffix}"
    assert main(["view", str(SAMPLES / "fusion.rly"), "-p", "fuse-ops", "-o", str(picture)]) == 0
    assert picture.read_bytes().startswith(start)


def test_without_graphviz_only_dot_is_written(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    view = ["view", str(SAMPLES / "fusion.rly"), "-o"]
    assert [main([*view, str(tmp_path / f"g.{end}")]) for end in ("dot", "svg", "pdf")] == [0, 1, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["g.dot"]
    assert "install Graphviz" in capsys.readouterr().err


def test_regions_are_drawn_at_their_calls_in_their_compilers_colours():
    text = f"def @npu.f(%x) {{ exp(-%x) }} def @main(%x: {ROW}) {{ sin(abs(cos(exp(-%x)))) }}"
    steps = "merge-composite{compiler=npu},partition{compiler=npu, ops=sin}"
    steps += ",partition{compiler=dsp, ops=abs}"
    assert edges(graph(text, steps)) == edges(graph(text))
    source = draw(program(text, steps), "dot").decode()
    fills = {title: fill for fill, title in re.findall(r'fillcolor="(#\w+)".*?<td>(\w+)<', source)}
    assert fills["negative"] == fills["exp"] == fills["sin"]
    assert len({fills["exp"], fills["abs"], fills["cos"]}) == 3
    assert "@tvmgen_default_npu_main_1" in source
