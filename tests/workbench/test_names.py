"""Values keep their names and layers: through passes and files, and in all that is shown."""

import dataclasses
import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import relaylite
from relaylite.passes.pipeline import STANDARD
from tests.cli.harness import call, succeed, written
from tests.passes.harness import PATTERNS, pass_calls
from tests.properties.programs import examples, generate
from tests.support import assert_same, checked, normal
from tests.workbench.programs import INPUTS, LAYERED, LAYERED_VALUES, PARTITIONED, ROW, W, X


def by_name(module):
    return {value.name: value for value in module.values() if value.name}


def test_values_in_order():
    values = relaylite.parse(LAYERED).values()
    computed = [(v.name, v.layer, v.line, v.op, v.shape) for v in values if v.op]
    assert computed == [
        ("10", "net/fc", 2, "nn.dense", (2, 4)),
        ("11", "net/fc", 3, "add", (2, 4)),
        ("act", "net/act", 4, "tanh", (2, 4)),
        ("12", None, 5, "split", None),
        ("14", None, 7, "multiply", (2, 2)),
        (None, None, 8, "exp", (2, 2)),
        (None, None, 8, "subtract", (2, 2)),
    ]
    x, w, dense, one, added = values[:5]
    assert (x.name, x.op, x.dtype, x.args, x.constant, dict(x.attrs)) == (
        "x",
        None,
        "float32",
        (),
        None,
        {},
    )
    assert (dense.args, added.args) == ((x, w), (dense, one))
    assert (one.name, one.constant) == (None, 1)
    assert dict(by_name(checked(LAYERED))["12"].attrs) == {"indices_or_sections": 2, "axis": 1}


def test_values_are_read_only_and_plain():
    text = 'def @f(%x: Tensor[(n, ?), int8]) { cast(%x, dtype="float32") + 2f }'
    x, cast, two, _ = relaylite.parse(text).values(entry="f")
    assert isinstance(x, relaylite.Value)
    assert x.shape == ("n", None)
    assert type(cast.attrs["dtype"]) is str
    with pytest.raises(dataclasses.FrozenInstanceError):
        x.name = "y"
    with pytest.raises(TypeError):
        cast.attrs["dtype"] = "int8"
    with pytest.raises(ValueError, match="read-only"):
        two.constant[...] = 3


def test_values_are_seen_within_partitioned_functions():
    named = by_name(checked(PARTITIONED))
    assert {name: value.op for name, value in named.items()} == {
        **{"x": None, "w": None, "2": "nn.dense", "4": "negative", "0": "sin", "1": "abs"}
    }
    assert named["2"].args == (named["x"], named["w"])


@pytest.mark.parametrize("name", [*pass_calls(), STANDARD])
def test_names_and_layers_survive_every_pass(name):
    module = relaylite.transform(relaylite.parse(LAYERED + PATTERNS), name)
    named, traced = by_name(module), relaylite.trace(module, INPUTS)
    assert [named[key].layer for key in ("10", "11", "act")] == ["net/fc", "net/fc", "net/act"]
    assert named["14"].line == 7
    for key in ("10", "11", "act", "13", "14"):
        assert_same(traced[key].astype("float32"), LAYERED_VALUES[key], 1e-2)


def test_a_name_goes_to_the_last_step_of_a_decomposition_and_to_what_stays_of_equal_values():
    text = f"""def @main(%x: {ROW}, %g: Tensor[(4), float32]) {{
      let %normed = nn.layer_norm(%x, %g, %g);
      %1 = exp(%normed); %2 = exp(%normed); %3 = copy(%1 + %2); %3
    }}"""
    inputs, before = {"x": X, "g": W[0]}, checked(text)
    after = relaylite.trace(relaylite.transform(before, STANDARD), inputs)
    normed = (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 1e-5) * W[0] + W[0]
    for key, expected in {
        "normed": normed,
        "1": np.exp(normed),
        "2": np.exp(normed),
        "3": 2 * np.exp(normed),
    }.items():
        assert_same(after[key], expected, 1e-5)
    assert [value.name for value in before.values() if value.op == "add"] == [None]


@pytest.mark.filterwarnings("ignore:.*simulated on the host")
@examples(15)
@given(st.integers(0, 2**32))
def test_a_name_means_the_same_value_after_passes(seed):
    sample = generate(seed)
    before = relaylite.trace(sample.module(), sample.inputs)
    sample.assert_gives(tuple(before[f"out.{i}"] for i in range(len(sample.results))))
    after = relaylite.trace(
        relaylite.transform(sample.module(), "inline,eliminate-common-subexpr,fuse-ops"),
        sample.inputs,
    )
    for key in before.keys() & after.keys():
        if "#" not in key and f"{key}#2" not in before:
            assert after[key].shape == before[key].shape, key
            assert after[key].tobytes() == before[key].tobytes(), key


def test_types_and_written_files_keep_numbers_layers_and_names(tmp_path):
    succeed("passes", written(tmp_path, LAYERED), "-o", tmp_path / "out.rly")
    traced = relaylite.trace(relaylite.load(tmp_path / "out.rly"), INPUTS)
    for key in ("10", "11", "act", "14"):
        assert_same(traced[key], LAYERED_VALUES[key], 1e-6)
    typed = succeed("passes", tmp_path / "m.rly", "--types").out
    assert re.search(
        r"%10 = nn.dense\(.*/\* ty=Tensor\[\(2, 4\), float32\] span=net/fc:0:0 \*/;", typed
    )
    assert relaylite.to_text(relaylite.parse(typed), types=True) == typed
    assert "span=" not in str(relaylite.parse(LAYERED))


def test_pickles_keep_names():
    assert by_name(pickle.loads(pickle.dumps(checked(LAYERED))))["11"].layer == "net/fc"


@pytest.mark.parametrize(
    ("comment", "layer"),
    [
        ("/* ty=float32 span=aten::add_3:0:0 */", "aten::add_3"),
        ("/* ty=float32 */ /* span=a;b [fused]:0:0 */", "a;b [fused]"),
        ("/* ty=float32 span=wrapped\n   line:0:0 */", "wrapped line"),
        ("/* ty=float32 span=from_string:2:3 */", None),
        ("/* the span=of this */", None),
    ],
)
def test_which_comments_give_a_layer(comment, layer):
    assert (
        relaylite.parse(f"def @main(%x: float32) {{ exp(%x) {comment} }}").values()[1].layer
        == layer
    )


def test_errors_name_the_layer_and_a_value_that_the_line_does_not_show():
    text = """def @main(%x: Tensor[(?), float32], %y: Tensor[(?), float32]) {
      let %total =
        add(exp(%x), %y) /* span=block/sum:0:0 */;
      abs(%total)
    }"""
    with pytest.raises(relaylite.Error, match="in %total of layer block/sum"):
        relaylite.compile(relaylite.parse(text), opt_level=1)(normal(2), normal(3))


def test_profiles_reasons_and_pictures_have_names(tmp_path):
    file = written(tmp_path, LAYERED)
    assert "%10 of layer net/fc" in succeed("run", file, "-O1", "--profile").out
    err = succeed("passes", file, "--explain").err
    assert "[kernel nn.dense+add+tanh at %act of layer net/act]" in err
    assert re.search(r"the kernel rl_product runs \[nn.dense\S* at %10 of layer net/fc\]", err)
    succeed("view", file, "-p", "fuse-ops", "-o", tmp_path / "g.dot")
    assert {"%10", "net/fc", "%act", "net/act"} <= set(
        re.findall(r">([^<>]+)<", (tmp_path / "g.dot").read_text())
    )


def test_pictures_show_regions_and_label_scales(tmp_path):
    succeed("view", written(tmp_path, PARTITIONED), "-o", tmp_path / "g.dot")
    assert "Compiler=&quot;npu&quot;" in (picture := (tmp_path / "g.dot").read_text())
    assert "Composite=&quot;npu.dense&quot;" in picture
    text = "def @main(%x: Tensor[(4), int32]) { qnn.requantize(%x, 0.5f, 0, 0.25f, 3) }"
    succeed("view", written(tmp_path, text), "-o", tmp_path / "g.dot")
    labels = re.findall(r">([^<>]+)<", (tmp_path / "g.dot").read_text())
    assert {"out scale 0.25f", "out zero point 3"} <= set(labels)


def test_hovers_have_the_name_and_the_layer():
    from relaylite.editor.server.analysis import Analysis
    from relaylite.editor.server.describing import hover

    for place in ("nn.dense", "%10, 1f"):
        markdown = hover(Analysis(LAYERED), LAYERED.index(place) + 1).markdown
        assert "%10: Tensor[(2, 4), float32]" in markdown
        assert "in layer `net/fc`" in markdown


def test_imported_nodes_keep_their_names_whatever_is_in_them(tmp_path):
    onnx = pytest.importorskip("onnx")
    helper, odd = onnx.helper, '*/ abs(%x) /* "\n'
    nodes = [
        helper.make_node("Identity", ["x"], ["same"]),
        helper.make_node("Softplus", ["same"], ["/a/out:0"], name="/a/Softplus"),
        helper.make_node("Neg", ["/a/out:0"], [odd], name=odd),
    ]
    ends = [[helper.make_tensor_value_info(name, 1, [2, 4])] for name in ("x", odd)]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", *ends)), tmp_path / "m.onnx")
    succeed("import", tmp_path / "m.onnx", "-o", tmp_path / "m.rly")
    for module in (relaylite.from_onnx(tmp_path / "m.onnx"), relaylite.load(tmp_path / "m.rly")):
        traced = relaylite.trace(module, {"x": X})
        assert_same(traced["x"], X)
        assert_same(traced["/a/out:0"], np.logaddexp(0, X), 1e-6)
        assert_same(traced[odd], -np.logaddexp(0, X), 1e-6)
        part = relaylite.compile(relaylite.extract(module, ["/a/Softplus"]), opt_level=0)
        assert_same(part(X), np.logaddexp(0, X), 1e-6)


def test_quantized_values_keep_their_names_unless_they_are_clamped_early():
    text = f"""def @main(%x: {ROW}, %w: Tensor[(4, 4), float32]) {{
      %0 = nn.dense(%x, %w); %1 = nn.dense(%0, %w); %2 = %0 + %1; %3 = nn.relu(%2); nn.dense(%3, %w)
    }}"""
    named = by_name(relaylite.quantize(relaylite.parse(text), [{"x": X}], params={"w": W}))
    assert {name: value.dtype for name, value in named.items()} == {
        "x": "float32",
        **dict.fromkeys("013", "uint8"),
    }


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("%akt", "did you mean %act?"),
        ("net/fcc", "did you mean net/fc?"),
        ("12.2", "there is no value or layer 12.2"),
    ],
)
def test_an_unknown_value_gets_a_hint(tmp_path, word, message):
    ending = call("run", written(tmp_path, LAYERED), "--show", word)
    assert (ending.status, ending.out) == (1, "")
    assert message in ending.err


def test_an_ambiguous_value_lists_words_that_are_not(tmp_path):
    text = """def @twice(%y: float32) { let %d = %y * 2f; %d + 1f }
    def @main(%x: float32) {
      %0 = exp(%x) /* span=same:0:0 */;
      %1 = @twice(@twice(%0 * 0f));
      abs(%1) /* span=same:0:0 */
    }"""
    run = ("run", written(tmp_path, text), "-O0", "--input", "x=0", "--show")
    assert "choose among %0 (line 3), out.0 (line 5)" in call(*run, "same").err
    assert "choose among %d#1 (line 1), %d#2 (line 1)" in call(*run, "d").err
    assert [succeed(*run, word).out.split()[2] for word in ("%d#1", "%d#2")] == ["0.", "2."]
