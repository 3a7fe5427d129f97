"""Modules as people paste them."""

import json
import textwrap

import pytest

from relaylite.errors import Error, collect_notices
from relaylite.syntax.printer import print_program
from relaylite.syntax.reader import decode, parse_bytes, parse_text

VERSION = '#[version = "0.0.5"]\n'
BODY = """\
def @half(%a: Tensor[(2, 3), float32] /* ty=Tensor[(2, 3), float32] */) {
  multiply(%a, 0.5f /* ty=float32 */) /* ty=Tensor[(2, 3), float32] */
}

def @main(%input.1: Tensor[(2, 3), float32] /* ty=Tensor[(2, 3), float32] */) {
  %0 = @half(%input.1) /* ty=Tensor[(2, 3), float32] span=a/b;c:0:0 */;
  %1 = cast(%0, dtype="uint8") /* ty=Tensor[(2, 3), uint8] */;
  cast(%1, dtype="int32") /* ty=Tensor[(2, 3), int32] */
}
"""
WEIGHTED = print_program(parse_text("def @main(%x: float32) { add(%x, nanf) }"))
OTHER = "def @main(%y: int32 /* ty=int32 */) {\n  negative(%y)\n}\n"


def prefixed(prefix):
    return lambda text: "".join(
        prefix.format(n=n) + line for n, line in enumerate(text.splitlines(True), 8)
    )


def folded(text):
    lines = [textwrap.fill(line, 44, break_long_words=False) for line in text.splitlines()]
    return "\n".join(lines) + "\n"


def cut(text):
    rows = [line[at : at + 41] for line in text.splitlines() for at in range(0, len(line), 41)]
    return "\n".join(rows) + "\n"


def fenced(text):
    return f"It's here (see def @main(%x) below):\n\n```python\n{text}```\n\nIs %0 = wrong?\n"


def logged(text):
    return f"[10:00:01] /src/ir/transform.cc:655: PrintIR(a):\n{text}[10:00:02] b.cc:7: done\n"


quoted = prefixed("> ")
STEPS = {
    "fence": fenced,
    "tildes": lambda text: f"~~~\n{text}~~~\n",
    "fence closed on the last line": lambda text: f"```{text.rstrip()}```",
    "prose": lambda text: f"Hello all,\n\n{text}\nThanks in advance!\n-- \nAda\n",
    "label": lambda text: f"INFO:compile:module: {text}",
    "python": lambda text: f'SOURCE = """{text}"""\nmod = parse(SOURCE)\n',
    "quote": quoted,
    "tight quote": prefixed(">>"),
    "hash": prefixed("# "),
    "slashes": prefixed("// "),
    "log": logged,
    "log on every line": prefixed("[12:00:{n:02}] src/relay/pass.cc:{n}: "),
    "python log": prefixed("2021-03-04 10:11:{n:02},123 INFO relay "),
    "pytest": prefixed("E     "),
    "numbered": prefixed("{n:3}  "),
    "diff": prefixed("+"),
    "folded": folded,
    "cut": cut,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "nbsp": lambda text: text.replace("  ", "\u00a0\t"),
    "repr": lambda text: f"Out[3]: {text!r}",
    "json": json.dumps,
}
MIXTURES = [
    ("fence", "quote"),
    ("fence", "quote", "prose", "quote", "crlf"),
    ("log", "fence"),
    ("log", "hash"),
    ("label", "quote"),
    ("folded", "quote", "prose"),
    ("quote", "folded"),
    ("cut", "quote"),
    ("cut", "crlf"),
    ("cut", "fence"),
    ("log on every line", "fence", "quote", "cr"),
    ("hash", "quote", "nbsp"),
    ("slashes", "fence"),
    ("hash", "label"),
    ("numbered", "python"),
    ("label", "diff"),
    ("fence", "python log"),
    ("slashes", "fence closed on the last line"),
]


def read(text):
    with collect_notices() as notices:
        return print_program(parse_text(text)), [notice.message for notice in notices]


@pytest.mark.parametrize("steps", [(name,) for name in STEPS] + MIXTURES, ids="+".join)
def test_a_paste_is_the_same_module(steps):
    for module in (VERSION + BODY, BODY, *[WEIGHTED] * (steps[0] not in ("json", "cut"))):
        text = module
        for step in steps:
            text = STEPS[step](text)
        assert read(text)[0] == read(module)[0]


@pytest.mark.parametrize("step", ["fence", "quote", "log on every line", "crlf", "cr", "hash"])
@pytest.mark.parametrize(("old", "new"), [("%1,", "%oops,"), ("%1,", "$oops,")])
def test_positions_are_those_of_the_users_file(step, old, new):
    text = STEPS[step](VERSION + BODY.replace(old, new))
    with pytest.raises(Error) as caught:
        parse_text(text)
    line = text.splitlines()[caught.value.line - 1]
    assert line[caught.value.column - 1 :].startswith(new)


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("first", ["", "// Größe\n", "\x1b[32mINFO\x1b[0m\n" * 9])
def test_encodings(encoding, first):
    for module in (
        BODY.replace("input.1", "größe").replace('"uint8"', "“uint8”"),
        "fn (%a) { %a*%a }",
    ):
        text = first + module.replace("  ", "\u00a0 ")
        assert print_program(parse_bytes(text.encode(encoding), "f")) == read(module)[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["é", "Ã", "вход", "输入", "→", "───", "\u00a0"])
def test_unicode_is_never_taken_for_anything_else(encoding, word):
    dense = "def @main(%x: int32) { " + "*".join(["%x"] * 400) + " }\n"
    around = [f"{word}\n{dense}", f"{dense}// {word}", f"{word}\n{dense}{word}\n"]
    for text in (*around, dense.replace("%x", f"%{word}"), "1", ""):
        assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize(
    "first",
    [
        "你好 我的模型有问题 请看下面:\n".encode("gbk"),
        "// こんにちは、\n".encode("shift_jis"),
        b"\xef\xbb\xbf// edited later: \xe9\n",
        b"// cut short: \xe4\xbd\n",
    ],
)
@pytest.mark.parametrize("last", ["", "\n"])
def test_other_bytes_around_a_module_do_no_harm(first, last):
    assert print_program(parse_bytes(first + (OTHER + last).encode(), "f")) == read(OTHER)[0]


@pytest.mark.parametrize(
    "text",
    [
        VERSION + OTHER + VERSION + BODY,
        logged(VERSION + OTHER[:30] + "...\n") + logged(VERSION + BODY),
        logged(OTHER) + logged(BODY),
        quoted(fenced(OTHER)) + fenced(BODY),
        logged(VERSION + OTHER) + logged(BODY),
        "fn (%y: int32) {\n  %y\n}\n" + BODY,
        BODY + BODY,
        fenced(OTHER) + f"Out[3]: {BODY!r}",
        logged(OTHER[:30] + "...\n") + logged(BODY),
    ],
)
def test_of_several_modules_the_last_is_read(text):
    printed, notes = read(text)
    assert printed == read(BODY)[0]
    assert any("2 modules; reading the last" in note for note in notes)


FIRST = "fn (%a: int32) { abs(%a) }"
LAST = "fn (%a: int32) { %0 = fn (%b: int32) { -%b }; %0(%a) }"
JOINED = [
    "Before I have: ``` {} ``` and after it: ``` {} ``` Is that expected?",
    "With %a as the input and @you in copy, I get ``` {} ``` which becomes {} instead.",
    "Before: {} After: {}",
    "I have {} and after it: {}. Why?",
    "> Before: `{}` becomes `{}`",
    "Words, " * 80 + "first: ~~~ {} ~~~ " + "words, " * 80 + "then: ~~~ {} ~~~",
    "``` {} // meta data omitted ``` see https://example.org/a ``` {} ```",
    "Before:\n```\n{}\n``` and after: ``` {} ```",
    "Before:\n{}\n\nAfter:\n{}\n",
]
FORMS = ["fn", "def @main", VERSION.strip() + " def @main", "v0.0.4 fn"]


@pytest.mark.parametrize("line", JOINED, ids=range(len(JOINED)))
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("first", [FIRST, FIRST.replace("%a) }", "%a, ) ) }"), FIRST[:-6] + " ..."])
def test_of_several_modules_on_one_line_the_last_is_read(line, form, first):
    text = line.format(*(module.replace("fn", form, 1) for module in (first, LAST)))
    printed, notes = read(f"Subject: a pass\n{text}")
    assert printed == read(LAST)[0]
    assert any("2 modules; reading the last" in note for note in notes)


@pytest.mark.parametrize("line", JOINED, ids=range(len(JOINED)))
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("last", [LAST.replace("%0(", "%0 $("), LAST[:38], LAST[:11]])
def test_an_earlier_module_never_stands_in_for_a_faulty_last_one(line, form, last):
    with pytest.raises(Error):
        parse_text(line.format(*(module.replace("fn", form, 1) for module in (FIRST, last))))


@pytest.mark.parametrize(
    "line",
    [
        "Look: ``` {} ``` Is def @main(%a) the right name, or fn (%a)?",
        "Look: ``` {} ``` where `%0 = fn (%b: int32) {{ -%b }}` is wrong",
        "Look: {} /* was: fn (%a: int32) {{ %a }} */",
        "Look: {} // was: fn (%a: int32) {{ %a }}",
    ],
)
def test_a_mention_after_a_module_is_not_another(line):
    assert read(line.format(LAST)) == read(LAST)


@pytest.mark.parametrize(
    ("text", "language"),
    [
        (
            "@I.ir_module\nclass M:\n  @T.prim_func\n  def f(): ...\n  @R.function\n  def g(): ...",
            "Relax",
        ),
        (
            "# from tvm.script import tir as T\n\n@T.prim_func\ndef main(a: T.handle): ...",
            "TensorIR",
        ),
    ],
)
def test_tvmscript_is_called_by_its_name(text, language):
    with pytest.raises(Error, match=f"this is {language}, not Relay") as caught:
        parse_text(text)
    assert text.splitlines()[caught.value.line - 1].lstrip().startswith("@")
    assert read(f"{text}\n\nAnd in Relay:\n{BODY}") == read(BODY)


def test_a_name_may_be_wrapped_at_its_hyphen():
    assert read("> fn (%serving-\n> default) { %serving-default }") == read(
        "fn (%serving-default) { %serving-default }"
    )


def test_definitions_in_separate_fences_are_one_module():
    first, second = BODY.split("\n\n")
    assert read(fenced(first + "\n") + fenced(second)) == read(BODY)


def test_text_after_an_unmarked_module_is_not_dropped_silently():
    assert "ignored" in read(BODY + "What is wrong here?\n")[1][0]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (OTHER + "}\n", 4),
        ("// a\n/* b */\n" + OTHER + "oops\n", 6),
        ("let %k = 1;\n" + OTHER, 2),
        (OTHER + "$$$\n", 4),
        (OTHER + "oops\n", 4),
        (OTHER + "%1 = exp(%y);\n", 4),
        (OTHER + "deff @f(%z: int32) {\n  %z\n}\n", 4),
        ("deff @f(%z: int32) {\n  %0 = abs(%z);\n  %0\n}\n" + OTHER, 1),
        ("def main(%z: int32) {\n  %z\n}\n", 1),
        ("def @main(%z: int32) {\n  not a statement\n  %z\n}\n", 2),
        ("// def @main(%z: int32) { %z }\ndef @main(%z: int32) { %z + }\n", 2),
        ("def @main(%z: int32) { %z + }\n// def @main(%z: int32) { %z }\n", 1),
        (VERSION + OTHER + VERSION + OTHER[:-3], 7),
        ("```\n" + OTHER[:-2] + "```\n", 4),
        (VERSION + "The rest was lost.\n", 1),
        ("1\n2\n3\n", 1),
        ('#[version = "0.0.4]\n' + OTHER, 1),
        ("Dear all,\nthere is no program here.\n", 1),
    ],
)
def test_a_mistake_is_not_taken_for_prose(text, line):
    with pytest.raises(Error) as caught:
        parse_text(text)
    assert caught.value.line == line


@pytest.mark.parametrize("step", ["fence", "quote", "hash", "prose", "pytest"])
@pytest.mark.parametrize(
    "text",
    [
        "fn (%x: float32) {\n  %0 = split(%x, indices_or_sections=2);\n  (%0, %x)\n}\n",
        "free_var %x: float32;\n%0 = split(%x, indices_or_sections=2);\n(%0, %x)\n",
        "v0.0.4\nfree_var %x: float32\n%0 = split(%x, indices_or_sections=2);\n(%0, %x)\n",
        "v0.0.1\n%1 = fn (%x: float32)\n    -> _ {\n"
        "  %0 = split(%x, indices_or_sections=int64(2)) # ty=(float32,)\n  (%0, %x)\n}\n%1\n",
        "fn (%x: float32) {\n  %0 = split(%x, indices_or_sections=2) # ty=_\n  (%0, %x)\n}\n",
        "fn (%x: float32) {\n  %0 = split(%x, indices_or_sections=2)\n  (%0, %x)\n}\n",
        "fn (%x: float32) {\n  %0 = split(%x, indices_or_sections=2); # why\n  (%0, %x)\n}\n",
        "free_var %x: float32\n%0 = split(%x, indices_or_sections=2);\n(%0, %x)\n",
        "fn (%x: float32) {\n  %0 = split(%x, indices_or_sections=2);\n  (%0, %x);\n}\n",
    ],
)
def test_bare_and_old_forms(text, step):
    modern = "def @main(%x: float32) { (split(%x, indices_or_sections=2), %x) }"
    assert read(text) == read(modern)
    assert read(STEPS[step](text))[0] == read(modern)[0]


@pytest.mark.parametrize(
    ("old", "modern"),
    [
        ("nn.pad(%x, pad_width=[[1, 1]])", "nn.pad(%x, 0f, pad_width=[[1, 1]])"),
        ("nn.pad(%x, pad_value=0.5f, pad_width=[[1, 1]])", "nn.pad(%x, 0.5f, pad_width=[[1, 1]])"),
        ("nn.batch_matmul(%x, %x)", "nn.batch_matmul(%x, %x, transpose_b=True)"),
        ("nn.upsampling(%x, scale=2)", "nn.upsampling(%x, scale_h=2f, scale_w=2f)"),
        ("contrib.ndarray_size(%x)", "ndarray_size(%x)"),
        ("sum(%x, axis=(nullptr))", "sum(%x)"),
        ("add(%x, %x, Tensor[(2), int8], (float32, int8))", "add(%x, %x)"),
    ],
)
def test_old_spellings(old, modern):
    assert read(f"v0.0.4\nfn (%x) {{ {old} }}") == read(f"fn (%x) {{ {modern} }}")


def test_an_early_print_without_its_version_is_not_guessed_at():
    text = "fn (%x) {{\n  %0 = nn.batch_matmul(%x, %x){}\n  %0\n}}"
    assert "transpose_b=True" in read(text.format(" # ty=Tensor[(1, 2, 2), float32]"))[0]
    with pytest.raises(Error, match="transpose_b: this text may be from before version"):
        parse_text(text.format(""))


def test_of_two_early_prints_the_last_is_read():
    printed, notes = read("fn (%a) {\n  %0 = abs(%a)\n  %0\n}\nfn (%a) {\n  %0 = exp(%a)\n  %0\n}")
    assert printed == read("fn (%a) { exp(%a) }")[0]
    assert "2 modules" in notes[0]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("fn (%a) {\n  %0 = abs(%a);\n  %1 = abs(%0)\n  %1\n}", 3, "expected `;`"),
        (VERSION + "fn (%a) {\n  %0 = abs(%a)\n  %0\n}", 3, "expected `;`"),
        (VERSION + "fn (%a) {\n  %a # why\n}", 3, "a comment starts with `//`"),
        ("fn (%a) {\n  %0 = abs(%a) # ty=int8\n  %1 = abs(%0, $)\n  %1\n}", 3, "found `\\$`"),
        ("fn (%a) {\n  %0 = abs(%a);\n}", 3, "a block ends with its result"),
        ("fn (%a) {\n  let %b = 1;\n  let %c = %b\n  fn (%y) { %c }\n}", 3, "expected `;`"),
    ],
)
def test_leniency_hides_no_slip(text, line, message):
    with pytest.raises(Error, match=message) as caught:
        parse_text(text)
    assert caught.value.line == line


CPU, GPU = 'virtual_device="cpu"', 'virtual_device="cuda"'
TARGET = "Target(kind='llvm', attrs={'link-params': VALUE})"
WITH_OPTION = f"on_device(%x, virtual_device=VirtualDevice(target={TARGET}))"


@pytest.mark.parametrize(
    ("old", "modern"),
    [
        ("on_device(%x, device_type=2)", f"on_device(%x, {GPU})"),
        (
            "on_device(%x, device_type=1, is_fixed=1)",
            f"on_device(%x, {CPU}, constrain_result=True)",
        ),
        ("on_device(%x, se_scope=SEScope(device_type=2))", f"on_device(%x, {GPU})"),
        (
            "device_copy(%x, src_dev_type=1, dst_dev_type=2)",
            f"device_copy(%x, src_{CPU}, dst_{GPU})",
        ),
        (
            "device_copy(%x, src_se_scope=SEScope(device_type=2), dst_se_scope=SEScope(?))",
            f"device_copy(%x, src_{GPU})",
        ),
        (WITH_OPTION.replace("VALUE", "(bool)0"), WITH_OPTION.replace("VALUE", "0")),
        (WITH_OPTION.replace("VALUE", "(int64)-1"), WITH_OPTION.replace("VALUE", "-1")),
        (WITH_OPTION.replace("VALUE", "T.bool(True)"), WITH_OPTION.replace("VALUE", "1")),
    ],
)
def test_old_spellings_of_devices(old, modern):
    assert read(f"fn (%x) {{ {old} }}") == read(f"fn (%x) {{ {modern} }}")


def test_what_a_dump_omits_keeps_its_type():
    text = """def @main(%x: float32) {
      %0 = npu.lut(%x, meta[relay.Constant][4] /* ty=Tensor[(2), int8] */, bank=2) /* ty=int8 */;
      cumsum(%0, meta[relay.attrs.ScanopAttrs][0]) /* ty=Tensor[(1), int8] span=a:0:0 */
    }"""
    printed, notes = read(text)
    assert printed.splitlines()[2:4] == [
        text.splitlines()[1][4:],
        "  cumsum(%0, meta[relay.attrs.ScanopAttrs][0]) /* ty=Tensor[(1), int8] */",
    ]
    assert "no such operator" in notes[0]
    assert "omitted metadata" in notes[1]
    assert read(printed)[0] == printed
