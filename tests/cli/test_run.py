import io
import re
import sys

import numpy as np
import pytest

from relaylite.formats.tensors import save_tensors
from tests.cli.harness import SAMPLES, call, succeed, written
from tests.support import assert_same, function_of, normal

AFFINE = "def @main(%x: Tensor[(2, 3), float32], %w: Tensor[(4, 3), float32]) { nn.dense(%x, %w) }"
X, W = normal(2, 3), normal(4, 3)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, AFFINE)
    np.save("x.npy", X)
    np.savez("w.npz", w=W)


def results(*words):
    succeed("run", "-O0", *words, "--output", "out.npz")
    with np.load("out.npz") as saved:
        assert list(saved) == [f"out.{index}" for index in range(len(saved))]
        return tuple(saved.values())


@pytest.mark.parametrize("level", ["-O0", "-O1", pytest.param("-O2", marks=pytest.mark.slow)])
def test_results_go_to_stdout_with_their_types(level):
    ending = succeed("run", SAMPLES / "hello.rly", level, "--input", "x=[[1, -2, 3], [-4, 5, 0]]")
    assert ending.out == "out.0: Tensor[(2, 3), float32]\n[[ 3.,  1.,  7.],\n [ 1., 11.,  1.]]\n"
    assert ending.err == ""


@pytest.mark.parametrize("suffix", ["npz", "safetensors", "params"])
@pytest.mark.parametrize("flag", ["--inputs", "--params"])
def test_values_from_files(flag, suffix):
    save_tensors(f"weights.{suffix}", {"w": W})
    found = results("m.rly", "--input", "%x=x.npy", flag, f"weights.{suffix}")
    assert_same(found, (X @ W.T,), 1e-6)


@pytest.mark.parametrize(
    ("type", "literal", "expected"),
    [
        ("float32", "-2.5e1", np.float32(-25)),
        ("Tensor[(3), float32]", "[2f, -inff, nan]", np.float32([2, -np.inf, np.nan])),
        ("Tensor[(?), int64]", "9007199254740993i64, 0x1f", np.int64([2**53 + 1, 31])),
        ("Tensor[(2), bool]", "[true, False]", np.array([True, False])),
        ("Tensor[(?), uint8]", "[]", np.uint8([])),
    ],
)
def test_literals(tmp_path, type, literal, expected):
    file = written(tmp_path, f"def @main(%x: {type}) {{ %x }}")
    assert_same(results(file, "--input", f"x={literal}"), (expected,))


def test_tuples_go_in_whole_or_by_field_and_come_out_flat(tmp_path):
    file = written(tmp_path, "def @main(%t: (int32, (int8, bool))) { (%t.1, (), %t.0) }")
    expected = (np.int8(2), np.True_, np.int32(1))
    assert_same(results(file, "--input", "t=(1, (2, True))"), expected)
    fields = ["--input=t.0=1", "--input=t.1.0=2", "--input=t.1.1=True"]
    assert_same(results(file, *fields), expected)


def test_a_bare_run_draws_the_same_inputs_for_the_same_seed():
    first, again = succeed("run", "m.rly", "-O0"), succeed("run", "m.rly", "-O0")
    assert first == again
    assert first.err == "note: drew random values for %x, %w (seed 0)\n"
    assert succeed("run", "m.rly", "-O0", "--seed", 1).out != first.out


@pytest.mark.parametrize("given", [("--input", "x=x.npy"), ("--params", "w.npz")])
def test_once_a_value_is_given_the_rest_are_drawn_only_on_request(given):
    refused = call("run", "m.rly", "-O0", *given)
    assert (refused.status, refused.out) == (1, "")
    assert re.search(r"m.rly:1:\d+: error: no value for %[xw];.* --random", refused.err)
    assert re.search(
        "drew random values for %[xw] ", succeed("run", "m.rly", "-O0", *given, "--random").err
    )


def test_weights_beside_the_program_are_used_unless_others_are_given():
    save_tensors("m.safetensors", {"w": W * 2})
    assert "note: using the weights in m.safetensors" in succeed("run", "m.rly", "-O0").err
    x = ("--input", "x=x.npy")
    assert_same(results("m.rly", *x), (X @ W.T * 2,), 1e-6)
    assert_same(results("m.rly", *x, "--params", "w.npz"), (X @ W.T,), 1e-6)
    assert_same(results("m.rly", *x, "--inputs", "w.npz"), (X @ W.T,), 1e-6)
    for command in ("passes", "emit"):
        assert "using the weights in m.safetensors" in succeed(command, "m.rly").err


def test_weights_beside_the_program_that_it_has_no_use_for():
    save_tensors("m.safetensors", {"v": W})
    assert "warning: not used from m.safetensors" in succeed("run", "m.rly", "-O0").err


def test_shapes_by_input_and_by_named_size(tmp_path):
    params = "%a: Tensor[(n, ?), int8], %b: Tensor[(n), int8], %c: Tensor[(m), int8]"
    file = written(tmp_path, f"def @main({params}) {{ (%a, %b, %c) }}")
    found = results(file, "--shape", "a=5,0", "--shape", "m=7")
    assert [array.shape for array in found] == [(5, 0), (5,), (7,)]
    assert results(file, "--input", "b=[1, 2]", "--random")[0].shape[0] == 2
    assert "n is already 2" in call("run", file, "--input=b=1,2", "--shape=a=3,3", "--random").err


def test_omitted_constants_get_stand_ins(tmp_path):
    weight = "meta[relay.Constant][3]"
    body = f"(nn.dense(%x, {weight}, units=4), {weight})"
    file = written(tmp_path, f"def @main(%x: Tensor[(2, 3), float32]) {{ {body} }}")
    product, drawn = results(file, "--input", "x=x.npy")
    assert drawn.std() > 0.1
    assert_same(product, X @ drawn.T, 1e-6)
    assert "stand-ins for 1 omitted constant " in succeed("run", file, "-O1").err


def test_entry_pipeline_and_standard_input(monkeypatch):
    text = AFFINE.replace("@main", "@layer")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    given = ("--input", "x=x.npy", "--params", "w.npz")
    (found,) = results("-", "--entry", "layer", "-p", "to-mixed-precision", *given)
    assert_same(found, found.astype("float16").astype("float32"))
    assert_same(found, X @ W.T, 5e-3)


def profile_rows(ending):
    rows = [re.split(r"\s{2,}", line.strip()) for line in ending.out.splitlines()]
    header = next(row for row in rows if row[0] == "line")
    return {row[1]: dict(zip(header, row)) for row in rows if len(row) == len(header)}


@pytest.mark.parametrize(("rows", "skipped"), [("0,1,2,3", "yes"), ("3,1,2,0", "no")])
def test_the_profile_shows_what_was_skipped(rows, skipped):
    file = SAMPLES / "skipping.rly"
    ending = succeed("run", file, "-O1", "--profile", "--random", f"--input=rows={rows}")
    take = profile_rows(ending)["take"]
    assert "take(" in file.read_text().splitlines()[int(take["line"]) - 1]
    assert (take["device"], take["skipped"]) == ("cpu:0", skipped)
    assert take["bytes"] == f"{2 * 4 * 8 * 4 + 4 * 4} B"


def test_the_profile_warns_of_weights_that_are_not_bound():
    words = ("run", "m.rly", "-O1", "--profile", "--random")
    assert "weights such as %w are inputs" in succeed(*words).err
    assert "are inputs" not in succeed(*words, "--params", "w.npz").err


def test_the_profile_counts_repeats_and_copies(tmp_path):
    body = 'device_copy(%x, src_virtual_device="cpu:0", dst_virtual_device="vulkan:0")'
    loop = "def @f(%x: float32, %n: int32) { if (%n == 0) { %x } else { @f(sin(%x), %n - 1) } }"
    file = written(tmp_path, f"{loop} def @main(%y: float32) {{ let %x = @f(%y, 5); {body} }}")
    ending = succeed("run", file, "-O0", "--profile")
    assert profile_rows(ending)["sin"]["calls"] == "5"
    assert "copies: 1 (4 B)\npeak memory: " in ending.out


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("absent.rly", 1, "cannot read absent.rly"),
        ("m.rly --input xx=1", 1, "no parameter named 'xx'; did you mean x?"),
        ("m.rly --input x=3 --random", 1, "input %x: expected shape (2, 3), found ()"),
        ("m.rly --input x=absent.npy", 1, "cannot read absent.npy"),
        ("m.rly --input x=print(1)", 1, "expected an .npy file or a literal"),
        ("m.rly --inputs m.rly", 1, "expected an .npz"),
        ("m.rly --shape x=3,3", 1, "--shape x: expected shape (2, 3), found (3, 3)"),
        ("m.rly --shape y=3", 1, "no input or size named 'y'"),
        ("m.rly --entry mian", 1, "did you mean @main?"),
        ("m.rly --output absent/out.npz", 1, "cannot write absent/out.npz"),
        ("", 2, "Missing argument"),
        ("m.rly --input x", 2, "expected NAME=VALUE"),
        ("m.rly --input x=1 --input x=2", 2, "x is given twice"),
        ("m.rly --shape x=2,-3", 2, "expected sizes between commas"),
        ("m.rly -O3", 2, "-O"),
        ("m.rly --threads 0", 2, "--threads"),
        ("m.rly --seed -1", 2, "--seed"),
        ("m.rly --device gpu", 2, "did you mean cuda?"),
        ("m.rly -p fuse-op", 2, "did you mean fuse-ops?"),
        ("m.rly --output out.npy", 2, "expected the name of an .npz file"),
        ("m.rly --output out.CSV", 2, "expected the name of an .npz file"),
        ("m.rly --params w.npz --random --output ./w.npz", 2, "would be lost"),
    ],
)
def test_refusals(words, status, message):
    ending = call("run", "-O0", *words.split())
    assert (ending.status, ending.out) == (status, "")
    assert message in ending.err


@pytest.mark.parametrize("flag", ["--input=x=", "--inputs="])
@pytest.mark.parametrize(
    ("content", "way_out"),
    [
        (b"1,2,3\r\n4,5,6\r\n", "such as CSV; read it with numpy.loadtxt"),
        ("a;b;c\n1;2;3\n".encode("utf-8-sig"), "such as CSV"),
        ("1\t2\n".encode("utf-16"), "such as CSV"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "a picture; decode, scale and normalise it"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF\0", "a picture"),
    ],
)
def test_a_table_or_a_picture_is_refused_with_the_way_out(tmp_path, flag, content, way_out):
    (tmp_path / "given").write_bytes(content)
    ending = call("run", "m.rly", "--random", f"{flag}given")
    assert ending.status == 1
    assert way_out in ending.err


def test_a_file_of_another_dtype_is_refused_with_the_way_out():
    np.save("wide.npy", X.astype("float64"))
    ending = call("run", "m.rly", "--random", "--input=x=wide.npy")
    assert ending.status == 1
    assert (
        'found float64; nothing converts implicitly, so pass or save array.astype("float32")'
        in ending.err
    )


@pytest.mark.usefixtures("c_compiler")
def test_exact_folds_no_scale_into_weights(tmp_path):
    x, w, scale = np.rint(4 * normal(5, 40)), np.rint(4 * normal(9, 40)), normal(9)
    file = written(tmp_path, function_of("nn.dense(%x, %w) * %s", x=x, w=w, s=scale))
    np.savez("w.npz", w=w, s=scale)
    np.save("x.npy", x)
    given = ("--params", "w.npz", "--input", "x=x.npy", "-O2")
    assert_same(results(file, *given, "--exact")[0], x @ w.T * scale)


def test_an_input_past_the_size_limit_is_not_drawn(tmp_path):
    file = written(tmp_path, "def @main(%x: Tensor[(1000000, 1000000), float32]) { %x }")
    ending = call("run", file)
    assert ending.status == 1
    assert "cannot draw %x" in ending.err
