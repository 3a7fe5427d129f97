"""Syntax errors in words: what was expected, what was found, and the likely slip."""

import re
from typing import NamedTuple

from relaylite.errors import Diagnostic, Error, Source, Span, did_you_mean
from relaylite.syntax.lexer import Token
from relaylite.syntax.tables import END
from relaylite.syntax.tree import INFIX, Node, Tree

_TOKEN_WORDS = {
    END: "the end of the text",
    "VARIABLE": "a variable such as %x",
    "GLOBAL": "a function's name such as @main",
    "WORD": "a name",
    "NUMBER": "a number",
}
# Tokens that begin one thing are listed as that thing, which a token peculiar to it gives away.
_PHRASES = {"ref_read": "an expression", "STRING": "a value", "Tensor": "a type", "_": "a pattern"}
_CONTINUATIONS = frozenset([*INFIX.values(), "FIELD", "(", "["])
_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_OPENING_WORDS = ("def", "let", "type", "match", "free_var")
# TVMScript, by the decorators of its functions. A module with both kinds is a Relax one.
_OTHER_LANGUAGES = {
    r"@(?:R|relax|tvm\.script\.relax)\.function\b": "Relax",
    r"@(?:T|tir|tvm\.script\.tir)\.prim_func\b|@tvm\.script\.tir\b": "TensorIR",
    r"@(?:I|tvm\.script)\.ir_module\b": "TVMScript",
}


class Stop(NamedTuple):
    """Where the parser could not go on."""

    token: Token
    expected: set[str]
    previous_end: int
    previous: Node | None  # what ends there, unless that is punctuation
    bracket: int | None  # the offset of the innermost one that is open


def explain(stop: Stop, tree: Tree) -> Error:
    (kind, start, end), text = stop.token, tree.text
    message = f"expected {_listed(stop.expected)}, found {_describe(kind, text[start:end])}"
    # What is missing at the end of a line is missing there, and not on the next.
    unfinished = bool(stop.expected & {";", "else"}) and kind not in ("stray", "}")
    new_line = "\n" in text[stop.previous_end : start]
    if stop.previous_end and (kind == END or (unfinished and new_line)):
        start, end = stop.previous_end, stop.previous_end + 1
    span = Span(tree.source, start, end)
    at = stop.bracket
    if at is None or _BRACKETS[text[at]] not in stop.expected or kind not in (END, "def", *")]}"):
        return Error(message + _hint(stop, text), span)
    bracket = Span(tree.source, at, at + 1)
    if text[at] == "{":
        note = Diagnostic("this `{` is still open", bracket, "note")
        return Error([Diagnostic(message, span, related=(note,))])
    # The statements that follow are taken for an argument, so the parser may have run far.
    note = Diagnostic(message, span, "note")
    return Error([Diagnostic(f"this `{text[at]}` is never closed", bracket, related=(note,))])


def other_language(source: Source) -> Diagnostic | None:
    """The refusal of a text in one of TVM's other languages."""
    for pattern, language in _OTHER_LANGUAGES.items():
        if found := re.search(pattern, source.text):
            way_out = "print the module that a `relay.frontend` gives, or import the model as ONNX"
            problem = f"this is {language}, not Relay: relaylite does not read TVMScript; {way_out}"
            return Diagnostic(problem, Span(source, *found.span()))
    return None


def _hint(stop: Stop, text: str) -> str:
    kind, start, _ = stop.token
    word = stop.previous.text if stop.previous and stop.previous.kind == "WORD" else None
    within = text[max(0, (stop.bracket or 0) - len("Tensor")) : stop.bracket or 0]
    if kind == "}" and text[stop.previous_end - 1] == ";":
        return "; a block ends with its result, and not with a binding"
    if stop.expected == {"else"}:
        return "; an `if` has a value, so it needs both branches"
    if word == "custom" and kind == "[":
        return "; relaylite has no custom dtypes"
    if within == "Tensor" or text.endswith("Tensor", 0, stop.previous_end):
        return "; a tensor's type is written Tensor[(2, 3), float32]"
    if kind == "stray" and text[start] == "#":
        return "; a comment starts with `//`"
    if word and stop.expected == {"="}:
        return f"; did you mean %{word}?"
    if word == "return":
        return "; a block's result is its last expression, with no `return`"
    return did_you_mean(word, _OPENING_WORDS) if word else ""


def _describe(kind: str, text: str) -> str:
    if kind == END:
        return "the metadata" if text else _TOKEN_WORDS[END]
    if kind == "stray" and text in "\"'":
        return "a string that is not closed on its line"
    if kind == "PRIMFN":
        return "a primfn"
    if not text.isprintable():
        return f"the character U+{ord(text):04X}" if len(text) == 1 else repr(text[:40])
    return f"`{text[:40]}`" if text else "the end of the line"


def _listed(expected: set[str]) -> str:
    """A short list of what could come next."""
    if "def" in expected:
        return "a definition (`def` or `type`)"
    phrases = [words for kind, words in _PHRASES.items() if kind in expected][:1]
    if phrases:
        expected = expected & set(")]}")
    elif len(expected) > 2:  # nearly anything could go on; say how it could end
        expected = expected - _CONTINUATIONS - ({"="} if ";" in expected else set())
    *others, last = phrases + [_TOKEN_WORDS.get(kind, f"`{kind}`") for kind in sorted(expected)]
    return f"{', '.join(others)} or {last}" if others else last
