"""Pickles lose nothing, name nothing internal, and load in every later version."""

import dataclasses
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import relaylite
from relaylite.api import pickling
from relaylite.ir import attributes, nodes, types
from relaylite.ir.traversal import all_bindings
from tests.support import assert_same, checked, function_of, normal
from tests.syntax.test_metadata import constant

# Each file has `program.rly` as a module and as an executable, written by the code of its version.
STORED = Path(__file__).with_name("pickles")
PROGRAM = (STORED / "program.rly").read_text()
SAMPLES = sorted(Path(__file__).parents[2].glob("samples/*.rly"))
X = normal(3, 2)


def carried(value, protocol=None):
    return pickle.loads(pickle.dumps(value, protocol))


def with_weights(body, **arrays):
    return relaylite.transform(relaylite.parse(function_of(body, **arrays)), "", params=arrays)


def constants(module):
    exprs = [binding.expr for binding in all_bindings(module._program)]
    return [expr.value for expr in exprs if isinstance(expr, nodes.Constant)]


@pytest.mark.parametrize(("version", "exact"), [("1", False), ("1-exact", True), ("2", True)])
def test_stored_pickles_load_and_can_be_pickled_again(version, exact):
    stored = pickle.loads((STORED / f"version-{version}.pickle").read_bytes())
    for module, exe in (stored, carried(stored)):
        assert str(module) == str(relaylite.parse(PROGRAM))
        assert_same(relaylite.compile(module, opt_level=0)(X, True), X * 2 + 1)
        assert_same(exe(X, True), X * 2 + 1)
        options = exe._runner.options
        assert (options.opt_level, options.threads, options.exact) == (1, 1, exact)
        with pytest.raises(relaylite.Error, match="input %x") as caught:
            exe(X[0], True)
        assert caught.value.line == 3


def test_a_pickle_names_only_the_public_module():
    module = checked(PROGRAM)
    data = pickle.dumps((module, relaylite.compile(module, opt_level=1)))
    words = {word for _, word, _ in pickletools.genops(data) if isinstance(word, str)}
    assert {word for word in words if "relaylite" in word} == {"relaylite.api"}


def test_every_class_of_the_ir_has_a_kind():
    named = vars(nodes) | vars(types) | vars(attributes)
    classes = {c for name, c in named.items() if name[0].isupper() and isinstance(c, type)}
    assert set(filter(dataclasses.is_dataclass, classes)) - {*pickling.RECORDS.values()} == {
        nodes.Expr
    }


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
@pytest.mark.parametrize("pipeline", ["", "plan-devices,to-mixed-precision,fuse-ops"])
def test_text_types_and_places_are_kept(path, pipeline):
    def seen(module):
        places = [str(binding.span) for binding in all_bindings(module._program)]
        return relaylite.to_text(module, types=True), places

    module = relaylite.transform(relaylite.load(path), pipeline)
    assert seen(carried(module)) == seen(module)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "text",
    [
        "def @main(%x: float32) { npu.odd(%x, by=[1, ?]) /* ty=float32 */ }",
        "def @main() { meta[relay.Constant][3] /* ty=Tensor[(2), float32] */ }",
        constant().replace("() {", "(lut=meta[relay.Constant][0]) {"),
    ],
)
def test_what_cannot_run_is_kept(text):
    module = relaylite.parse(text)
    assert str(carried(module)) == str(module)


def test_an_error_found_on_arrival_quotes_the_file(tmp_path):
    (path := tmp_path / "wrong.rly").write_text("def @main() {\n  1 + 1f // here\n}")
    data = pickle.dumps(relaylite.load(path))
    path.unlink()
    with pytest.raises(relaylite.Error, match=r"(?s)wrong\.rly:2:.*// here"):
        relaylite.check(pickle.loads(data))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_bit_of_a_constant_is_kept(dtype, protocol):
    every_nan_too = np.arange(1 << 16, dtype="uint16").view(dtype)
    (found,) = constants(carried(with_weights("%w", w=every_nan_too), protocol))
    assert (found.dtype, found.tobytes()) == (every_nan_too.dtype, every_nan_too.tobytes())


def test_a_shared_constant_stays_shared():
    text = constant().replace("def @main", "def @other() { meta[relay.Constant][0] } def @main")
    first, second = constants(carried(relaylite.parse(text)))
    assert first is second


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_weights_can_travel_out_of_band(dtype):
    module, buffers = with_weights("%w + %w", w=normal(256, 256, dtype=dtype)), []
    data = pickle.dumps(module, 5, buffer_callback=buffers.append)
    assert len(data) < 4000
    assert np.shares_memory(*constants(pickle.loads(data, buffers=buffers)), *constants(module))


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "VERSION", pickling.VERSION + 1)
        data = pickle.dumps(checked(PROGRAM))
    with pytest.raises(relaylite.Error, match="use the relaylite that wrote it"):
        pickle.loads(data)


def test_an_operator_that_is_missing_on_arrival_is_named():
    data = pickle.dumps(checked("def @main(%x: float32) { nn.relu(%x) }"))
    with pytest.raises(relaylite.Error, match=r"the operator my\.relu"):
        pickle.loads(data.replace(b"nn.relu", b"my.relu"))
