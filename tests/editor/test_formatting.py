"""`relaylite fmt`."""

import io
import random
import sys

import pytest

import relaylite
from relaylite.cli import main
from relaylite.editor.formatting.formatter import format_text
from relaylite.errors import Error
from relaylite.syntax.definitions import prelude
from relaylite.syntax.reader import read_tree
from tests.properties.programs import generate

CANONICAL = """\
// The head of the file.
#[version = "0.0.5"]
type Shape[A] { Point, Box(A, A) }
extern type Handle

// About @area.
def @area[A](%shape: Shape[float32], %f: fn (A) -> (A,), %r: ref(int32)) -> float32 {
  match (%shape) {
    Point => 0f, // flat

    Box(%w, %h: float32) => {
      let %half = -%w / 2.0;
      %half * (%h + 1f)
    },
  }
}

def @main(
  %input.1 {virtual_device="cpu:0"}: Tensor[(batch, ?, 4), float32],
  %pair: (Tensor[(4), float32], int32),
  %c: bool,
) {
  %0 = sum(%input.1, axis=[0, -1], keepdims=True) /* ty=float32 */;
  %1 = nn.conv2d(
    %0, meta[relay.Constant][0], strides=[2, 2], padding=[3, 3, 3, 3], kernel_size=[7, 7]
  );

  /* Comments /* nest */ too. */
  let %step = fn (%n) { if (%n == 0) { (%n,) } else if (%c) { (1,) } else { %step(%n - 1) } };
  let %inner =
    let %y = (%pair).0;
    %y;
  if (%c) {
    ref_write(ref(1), 2);
    @area(/* unit */ Box(1f, 1f), %step).0
  } else {
    %1
    // The end.
  }
}
"""
UNTIDY = "def @main(%x:float32){%0=%x*2f;%0+1f}"
TIDY = "def @main(%x: float32) {\n  %0 = %x * 2f;\n  %0 + 1f\n}\n"


def body(text):
    """The formatted body of a @main, without its indent."""
    lines = format_text(f"def @main() {{\n{text}\n}}").splitlines()[1:-1]
    return "\n".join(line[2:] for line in lines)


def comments(text):
    return [text[start:end].rstrip() for start, end in read_tree(text).comments]


def test_the_canonical_style_is_left_alone():
    assert format_text(CANONICAL) == CANONICAL


def test_the_style_does_not_depend_on_the_spacing():
    scattered = CANONICAL.replace(", ", "  ,\t").replace("\n  ", "\n").replace("(%", "(\n %")
    assert format_text(scattered.replace(" = ", "=").replace(" {\n", "\n{\n\n")) == CANONICAL


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("f( %x , k = [ 1 , - 2 , ] , )", "f(%x, k=[1, -2])"),
        ("( %x , )", "(%x,)"),
        ("%a;\n\n\n\n%b", "%a;\n\n%b"),
        ("- - %x", "--%x"),
        ("%t .0 .1", "%t .0.1"),
        ("f ( %x ) .0", "f(%x).0"),
        ("meta [ relay.Constant ]\n[ 0 ]", "meta[relay.Constant][0]"),
        ("f(d = Target(id=0a, keys = { 'cpu' }))", "f(d=Target(id=0a, keys={'cpu'}))"),
        ("f(%a, // first\n%b)", "f(\n  %a, // first\n  %b,\n)"),
        ("%a // first\n+ %b", "%a // first\n  + %b"),
        ("if(%c){1}// no\nelse{2}", "if (%c) {\n  1\n} // no\nelse {\n  2\n}"),
    ],
)
def test_details(written, expected):
    assert body(written) == expected


def test_long_chains_and_lists_are_broken_to_the_width():
    chain = body(" + ".join(["%alpha * %beta"] * 9))
    assert chain == "%alpha * %beta" + "\n  + %alpha * %beta" * 8
    lines = body(f"f(k={list(range(80))})").splitlines()
    assert 90 < max(map(len, lines)) <= 98
    assert len(lines) == 8


def test_definitions_stand_apart_with_their_comments():
    text = "def @f() { 1 } // f\n// g\ndef @g() { 2 }"
    assert format_text(text) == "def @f() {\n  1\n} // f\n\n// g\ndef @g() {\n  2\n}\n"


@pytest.mark.parametrize(
    "call", ["f(meta[relay.Constant][0] // ty=int8\n)", "f(meta[relay.Constant][0], /* ty=int8 */)"]
)
def test_no_comma_comes_or_goes_before_a_type_comment(call):
    assert "".join(body(call).split()) == "".join(call.split())


def test_early_prints_and_a_semicolon_after_the_result_are_formatted():
    early = "fn (%a) {\n%0 = abs(%a)   # why\n%0\n}\n"
    assert format_text(early) == "fn (%a) {\n  %0 = abs(%a); # why\n  %0\n}\n"
    assert format_text("def @main(%a) { abs(%a) ; }") == "def @main(%a) {\n  abs(%a);\n}\n"


def test_old_versions_get_their_semicolons():
    text = "v0.0.1\nfn (%x: float32) {\n%0 = exp(%x) # ty=float32\n%0\n}"
    expected = "v0.0.1\nfn (%x: float32) {\n  %0 = exp(%x); # ty=float32\n  %0\n}\n"
    assert format_text(text) == expected


def test_line_ends_and_metadata_are_kept():
    tail = '#[metadata]\n{ "root":  0,\n"nodes": [] }\n'
    assert format_text(f"{UNTIDY}  {tail}\n\n") == f"{TIDY}\n{tail}"
    assert format_text(UNTIDY + "\r\n") == TIDY.replace("\n", "\r\n")


@pytest.mark.parametrize("seed", range(8))
def test_generated_programs_stay_the_same(seed):
    text = relaylite.to_text(generate(seed).module(), types=seed % 2)
    formatted = format_text(text)
    assert format_text(formatted) == formatted
    assert str(relaylite.parse(formatted)) == str(relaylite.parse(text))


@pytest.mark.parametrize("text", [CANONICAL, prelude().tree.text[:1500].rpartition("\ndef")[0]])
def test_comments_survive_wherever_they_are(text):
    draw = random.Random(0)
    nodes = [node for item in read_tree(text).items for node in item.walk()]
    places = sorted({edge for node in nodes for edge in (node.start, node.end)})
    extras = [" /* a */", " /* b\n c */ ", " // d\n", "\n", "\n\n"]
    for _ in range(25):
        noisy = text
        for place in sorted(draw.sample(places, 12), reverse=True):
            noisy = noisy[:place] + "".join(draw.choices(extras, k=2)) + noisy[place:]
        formatted = format_text(noisy)
        assert comments(formatted) == comments(noisy)
        assert format_text(formatted) == formatted


@pytest.mark.slow
@pytest.mark.parametrize("code", ["exp(" * 19_000 + "1f" + ")" * 19_000, "1" + " + 1" * 50_000])
def test_depth_and_length_are_no_obstacle(code):
    assert "".join(body(code).replace(",", "").split()) == "".join(code.split())


def test_a_pasted_dump_is_refused():
    with pytest.raises(Error, match="pasted dump"):
        format_text(f"Look at this:\n```\n{TIDY}```\n")


def test_files_are_rewritten_or_checked(tmp_path, capsys):
    path = tmp_path / "a.rly"
    path.write_text(UNTIDY)
    assert main(["fmt", "--check", str(path)]) == 1
    assert path.read_text() == UNTIDY
    assert main(["fmt", str(path)]) == 0
    assert path.read_text() == TIDY
    before = path.stat().st_ino
    assert main(["fmt", "--check", str(path)]) == main(["fmt", str(path)]) == 0
    assert path.stat().st_ino == before
    assert capsys.readouterr().out == f"{path}: would be formatted\n{path}: formatted\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"def @main() {  (1 + }", "bad.rly:1:21: error"),
        (b"// caf\xe9\n" + UNTIDY.encode(), "not in UTF-8"),
        (UNTIDY.encode() + b'\n#[metadata]\n{"root": ', "metadata is damaged"),
    ],
)
def test_a_bad_file_is_untouched_and_the_others_are_done(tmp_path, capsys, data, message):
    bad, good = tmp_path / "bad.rly", tmp_path / "good.rly"
    bad.write_bytes(data)
    good.write_text(UNTIDY)
    assert main(["fmt", str(bad), str(tmp_path / "missing.rly"), str(good)]) == 1
    assert (bad.read_bytes(), good.read_text()) == (data, TIDY)
    assert message in capsys.readouterr().err


def test_standard_input_goes_to_standard_output_unescaped(monkeypatch, capsys):
    comment = "// a\tb é\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((comment + UNTIDY).encode())))
    assert main(["fmt", "-"]) == 0
    assert capsys.readouterr().out == comment + TIDY
